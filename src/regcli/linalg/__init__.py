"""Solving weighted least squares: Cholesky, QR, iterative refinement and fixed effects.

Start with `least_squares.py`, which also describes the three bases of the coefficients.

All groups of a grouped fit are solved at once, so most arrays have a leading axis of groups. A fit
without groups has one. Shapes are written as (group, column), where the columns are all those of
the design: the constant comes first and the response last.
"""
