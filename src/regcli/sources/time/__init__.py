"""Time: the parts of a date, the periods of --time, and rows in their order."""
