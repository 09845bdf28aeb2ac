"""From a table and a formula to a design matrix: columns, rows, groups, lags and coding."""
