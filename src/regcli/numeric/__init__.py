"""Arrays, double-double arithmetic, segments and tolerances. Knows no statistics."""
