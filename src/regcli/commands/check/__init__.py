"""`check`: conditions on a fit or on a saved model, and files that list them."""
