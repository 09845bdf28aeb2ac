"""`--explain`: the interpretation of a fit in words."""
