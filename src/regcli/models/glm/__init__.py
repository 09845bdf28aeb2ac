"""Generalised linear models: logit, probit and Poisson."""
