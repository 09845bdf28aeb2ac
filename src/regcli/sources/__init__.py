"""Files, pipes and frames to typed blocks. Knows no statistics."""
