"""`regress check`: comparing new data with a baseline, and testing conditions on a fit."""
