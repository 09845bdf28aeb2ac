"""The rules for cells: what they spell, and what that makes their column."""
