"""The documented limits. Input that exceeds a limit is refused before memory is taken for it."""

# Input
LINE_BYTES = 16 * 2**20
JSON_KEY_BYTES = 8 * 2**20  # how much of a JSON Lines file is searched for column names
KEY_DEPTH = 32  # the levels of nested objects or structs whose keys are columns

# Formulas
FORMULA_CHARACTERS = 100_000
FORMULA_NESTING = 100
SPLINE_DF = 100
POLY_DEGREE = 30
LAGS = 2_000
INTERACTION_LEVELS = 1_000_000  # the product of the numbers of levels in interaction(a, b)

# The design matrix
DESIGN_COLUMNS = 5_000
ABSORB_HINT = (
    "To absorb a categorical column with many levels as fixed effects, "
    "put it after | in the formula, as in y ~ x | firm."
)
# The number of groups times the square of the number of columns. One model of the widest design
# needs this many cells.
GROUP_CELLS = (DESIGN_COLUMNS + 2) ** 2

# Rows for each level of a fixed effect. Under the first number a biased fit gets a warning, and
# under the second a logit or probit is refused.
SHORT_PANEL = 20
TOO_SHORT_PANEL = 5

# Quantile regression
QUANTILE_RANGE = (0.000001, 0.999999)
QUANTILES = 100  # in one command
QUANTILE_COLUMNS = 300  # coefficients

# Standard errors
CLUSTER_COLUMNS = 10  # columns whose combinations are the clusters, as in a:b
JACKKNIFE_CELLS = 25_000_000  # the number of clusters times the square of the number of columns

# Results
SCENARIOS = 2_000  # scenarios of marginal means, and also pairwise comparisons of them
CONTROL_COMPARISONS = 100  # with one control, which Dunnett's method adjusts together
DUNNETT_TESTS = 2_000  # comparisons with a control, in all groups and at all values of --at
MARGINAL_EFFECTS = 500  # predictors of --slopes
MARGIN_ROWS = 2_000_000  # of a table of means, pairs, slopes or expressions, in all groups
TABLE_COLUMNS = 50  # groups that are shown side by side
CORRELATED_COLUMNS = 1_000  # columns whose correlations are computed

# Subsets of the terms, for --select and --importance. The limits are for all groups together.
SUBSET_COLUMNS = 500  # The number of groups times the cube of the columns is at most its cube.
SUBSETS = 2**22  # the subsets that are all fitted
SUBSET_OPERATIONS = 1_000_000_000  # the entries of matrices that fitting them all may update

# Forecasts
FORECAST_PERIODS = 2_000
FORECAST_ROWS = 500_000  # series times periods
FORECAST_WINDOW_ROWS = 10_000_000  # the same, with the past periods that the lags reach
FORECAST_CELLS = 50_000_000  # periods times lags of the response times columns of the design
FORECAST_PLOTS = 6  # series that are drawn

# Figures
FIGURE_INCHES = (2, 40)  # the shortest and the longest side
FIGURE_DPI = (50, 1200)
FIGURE_PIXELS = 50_000_000  # Each takes four bytes. This allows 7 by 4.5 inches at 1200 dpi.
PLOTTED_COLUMNS = 20  # in the plot of `describe`
PLOTTED_LEVELS = 20  # A categorical column with more levels is left out of that plot.


def sparse_cells(filled: int) -> int:
    """Return how many cells, empty ones included, a table with `filled` filled cells may span."""
    return max(5_000_000, 50 * filled)
