"""The stated limits. Input past one is refused before the memory is taken."""

DESIGN_COLUMNS = 5_000
ABSORB_HINT = "Absorb a factor with many levels as fixed effects: y ~ x | effects."
LINE_BYTES = 16 * 2**20
FORMULA_CHARACTERS = 100_000
FORMULA_NESTING = 100
POLY_DEGREE = 30
LAGS = 2_000
# Groups times columns squared: as much as one model of the widest design needs.
GROUP_CELLS = (DESIGN_COLUMNS + 2) ** 2
