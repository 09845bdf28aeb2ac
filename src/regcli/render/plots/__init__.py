"""Charts drawn in the terminal, or through matplotlib."""
