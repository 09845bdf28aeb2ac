"""Solving least squares: Cholesky, QR, refinement, and absorbing fixed effects."""
