"""Terms and blocks to matrices; levels and constants."""
