"""From sums to statistics, for all groups at once. Sees no file."""
