"""The rules that turn the text of cells into typed columns, for every input format.

`spelling` classifies single cells, `spelling_counts` counts the classes over a whole column,
`kinds` and `date_formats` decide what the column holds, and `conversion` turns its cells into
numbers. `missing_codes`, `value_labels` and `totals` look for values that should not be fitted.
"""
