"""The formula language: parsing, expansion into terms, and evaluation on arrays.

`syntax` defines the tokens and the syntax tree, which `parser` builds. `terms` expands a parsed
formula into its terms. `expressions` and `transforms` compute the values of variables, and
`restrictions` reads linear hypotheses. `synonyms`, `factors`, `bins` and `constants` read the
arguments of calls. `unknown_functions`, `notations` and `pasted_calls` suggest what to write in
place of another package's notation. Nothing in this package reads an input file.
"""
