"""Delimited text: finding its layout, cutting it, and parsing the pieces."""
