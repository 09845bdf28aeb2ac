"""Columns used as labels: their levels, and a code for each row."""
