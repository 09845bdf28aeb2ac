"""Formats that have types or a structure of their own."""
