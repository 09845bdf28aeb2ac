"""Numerical building blocks: arrays, double-double arithmetic, distributions and tolerances."""
