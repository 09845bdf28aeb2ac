"""Coefficient tables, notes, hypothesis tests and model comparison."""
