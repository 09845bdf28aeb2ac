"""Read files, pipes and data frames into a `Table` of typed columns.

The steps are:

1. `opening` detects the format of each input, and reads its header.
2. `loading` parses the input in pieces, and stores each piece as a partition of the table.
3. `reading` decides the type of each column, converts its text, and finds its levels.

`text/` and `typed/` hold the file formats, and `cells/` holds the rules for interpreting cells.
Nothing in this package knows about statistical models.
"""
