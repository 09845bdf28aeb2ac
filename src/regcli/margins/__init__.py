"""Marginal means and marginal effects: --at, --means, --slopes, --estimate and --solve."""
