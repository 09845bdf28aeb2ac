"""The stated limits. Input past one is refused before the memory is taken."""

DESIGN_COLUMNS = 5_000
ABSORB_HINT = "Absorb a factor with many levels as fixed effects: y ~ x | effects."
LINE_BYTES = 16 * 2**20
JSON_KEY_BYTES = 8 * 2**20  # of JSON Lines, in which the columns are looked for
FORMULA_CHARACTERS = 100_000
FORMULA_NESTING = 100
SPLINE_DF = 100
POLY_DEGREE = 30
CASES = 2_000  # combinations of --at and --means, and as many pairs
LAGS = 2_000
# Rows for each level of a fixed effect. Under the first number a biased fit gets a warning, and
# under the second a logit or probit is refused.
SHORT_PANEL = 20
TOO_SHORT_PANEL = 5
TABLE_COLUMNS = 50  # of groups side by side
# Groups times columns squared: as much as one model of the widest design needs.
GROUP_CELLS = (DESIGN_COLUMNS + 2) ** 2
DESCRIBED_PAIRS = 1_000  # columns, for their correlations


def sparse_cells(filled: int) -> int:
    """The most cells, empty ones included, that a table with so many filled ones may span."""
    return max(5_000_000, 50 * filled)
