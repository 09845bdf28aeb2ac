"""From a table and a formula to a fit, and to the model that predicts from it."""
