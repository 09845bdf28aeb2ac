"""What is reported of a fit. One file an analysis, each listed in `registry`."""
