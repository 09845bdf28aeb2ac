"""Text to expressions and terms. Knows no data."""
