"""What people are shown, as blocks that are the same in every format."""
