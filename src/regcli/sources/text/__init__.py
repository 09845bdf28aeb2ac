"""Read delimited text, such as CSV.

`layout` and `header_search` examine the top of a file, `framing` cuts the rest into chunks and
checks their quotes and lines, and `delimited` parses each chunk with pyarrow.
"""
