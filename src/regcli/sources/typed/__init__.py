"""Readers for inputs that carry their own types or structure, unlike delimited text.

These are Parquet and Arrow files, tables in memory, JSON, Stata, SPSS and SAS files, and
spreadsheet workbooks. Each reader returns an `OpenedInput`. `arrow_types` holds the conversions
that they share.
"""
