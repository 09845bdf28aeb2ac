"""Every option that a user can set, in the groups that are passed around together.

The command's flags and help, the checks on Python keywords and the keys of a config file are all
made from these fields; `regcli.declarations` explains how. Only the flags that say where output
goes are declared in `cli/`. Type checkers cannot read these declarations, so `api/signatures.py`
repeats the names and types, and a test keeps the two in step.

The command imports this module to print its help, so it must not import numpy.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args

from regcli import limits
from regcli.declarations import Option, Texts, build_options, no_such_choice
from regcli.errors import UsageError, join_words, quoted
from regcli.hints import Flag, Message

# Each set of choices is written once, as a Literal. The Python API is annotated with the Literal,
# and values are checked at run time against its arguments.
StandardErrorKind = Literal[
    "classical", "hc0", "hc1", "hc2", "hc3", "hac", "dk", "cluster", "jackknife"
]
BinomialFamily = Literal["logit", "probit"]
GlmFamily = Literal[BinomialFamily, "poisson", "negbin", "gamma"]
FamilyChoice = Literal[GlmFamily, "ols", "huber"]
CollinearChoice = Literal["drop", "pinv", "error"]
PeriodChoice = Literal["row"]
ShowChoice = Literal["estimates", "ratios", "slopes"]
RowsChoice = Literal["own", "common"]
UnseenChoice = Literal["error", "missing"]
AllowanceCode = Literal["short-panel", "outlying-batches"]
DecimalMark = Literal[".", ","]
ColumnKind = Literal["number", "text", "date"]
PlotKind = Literal[
    "fit",
    "residuals",
    "hist",
    "qq",
    "leverage",
    "coef",
    "effects",
    "added",
    "interaction",
    "observed",
    "main",
]

STANDARD_ERRORS: Texts = get_args(StandardErrorKind)
BINOMIAL_FAMILIES: Texts = get_args(BinomialFamily)
FAMILIES: Texts = get_args(GlmFamily)
LEAST_SQUARES = "ols"  # the --family of a least-squares fit in a table with other families
PLOTS: Texts = get_args(PlotKind)
ALL_PLOTS = PLOTS[: PLOTS.index("interaction")]  # what `all` stands for
LEAST_SQUARES_PLOTS = ("hist", "qq", "added")  # the plots that mean nothing with --family
# The options that choose an estimator, of which a fit has one.
ESTIMATOR_OPTIONS = ("family", "quantile", "huber")
EVERY_PREDICTOR = "\0all"  # --slopes all, in a spelling that no column can have
PER_FIT_OPTIONS = ("se", "family", "quantile")  # these may differ among the columns of a table

# The options that only some kinds of standard error use, each with those kinds.
_SE_THAT_USES = {"cluster": ("cluster", "jackknife"), "lags": ("hac", "dk")}

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_LINE_NUMBER = "[1-9][0-9]{0,17}"
_LINE_RANGE = f" *(?P<first>{_LINE_NUMBER})(?P<dash>-(?P<last>{_LINE_NUMBER})?)? *"
_PLOT_SIZE = r" *([0-9]{1,9}(?:\.[0-9]*)?) *[xX×,] *([0-9]{1,9}(?:\.[0-9]*)?) *"
_DEFAULT_STARS = "0.05,0.01,0.001"
_MOST_STARS = 4
_LATEX_LABEL = "[A-Za-z0-9:._/-]{1,100}"


class LineRange(NamedTuple):
    """Consecutive lines of a file, counted from 1 and including both ends."""

    first: int
    last: float  # infinite if the range runs to the end of the file


class ReadOptions(NamedTuple):
    """How to read the input."""

    sep: Annotated[
        str | None,
        Option(
            "Set the field separator (delimiter): one character, tab or space. Default: detected.",
            "CHAR",
        ),
    ] = None
    skip: Annotated[
        int | None,
        Option("Skip N lines above the header. Default: detected.", "N", bounds=(0, 10**6)),
    ] = None
    skip_footer: Annotated[
        int | None,
        Option(
            "Skip N lines at the end of the file. Use 0 to keep a last row that looks like totals.",
            "N",
            bounds=(0, 10**6),
        ),
    ] = None
    skip_lines: Annotated[
        Texts,
        Option("Skip the lines with these numbers, such as 9-11,40,408-. Repeatable.", "LINES"),
    ] = ()
    no_header: Annotated[
        bool, Option("Read the first row as data, and name the columns V1, V2 and so on.")
    ] = False
    encoding: Annotated[
        str | None,
        Option("Set the text encoding, such as cp1252 or utf-16. Default: UTF-8.", "NAME"),
    ] = None
    na: Annotated[
        Texts,
        Option(
            "Read TEXT as a missing value. NA then no longer counts as missing, unless you add "
            "--na NA. Write COLUMN=TEXT to add a code for one column only. Repeatable.",
            "TEXT",
            takes_numbers=True,
        ),
    ] = ()
    as_: Annotated[
        Texts,
        Option(
            "Set the type of a column to number, text or date. Repeatable.",
            "COLUMN=KIND",
            flag="--as",
        ),
    ] = ()
    decimal: Annotated[
        str | None,
        Option(
            "Set the decimal separator, '.' or ',', for ambiguous numbers such as 1,234.",
            "MARK",
            get_args(DecimalMark),
        ),
    ] = None
    date_format: Annotated[
        str | None, Option("Set the format of dates, such as %d/%m/%Y.", "FORMAT")
    ] = None
    sheet: Annotated[
        str | None,
        Option("Choose a sheet, a SAS dataset or a JSON array, by name or number.", "NAME"),
    ] = None
    block_size: Annotated[
        int | None,
        Option(
            "Set how many bytes of text a thread parses at a time.",
            "BYTES",
            bounds=(1, limits.LINE_BYTES),
        ),
    ] = None

    @property
    def separator(self) -> str | None:
        """The character that `sep` gives or names, or None if it is to be detected."""
        if self.sep is None:
            return None
        return _NAMED_SEPARATORS.get(self.sep, self.sep)

    @property
    def stated_kinds(self) -> dict[str, str]:
        """The kind that `as_` states for each column. If a column has two, the later one holds."""
        kinds = {}
        for assignment in self.as_:
            column, _, kind = assignment.rpartition("=")
            kinds[column.strip().strip("`")] = kind.strip().lower()
        return kinds

    @property
    def skipped_lines(self) -> Sequence[LineRange]:
        """The ranges in `skip_lines`, sorted by their first line."""
        ranges: list[LineRange] = []
        for text in self.skip_lines:
            ranges.extend(_parse_line_range(part) for part in text.split(","))
        return sorted(ranges)

    def validate(self) -> None:
        """Raise a `UsageError` if a value is malformed."""
        for column, kind in self.stated_kinds.items():
            if not column or kind not in get_args(ColumnKind):
                template = "{} must have the form COLUMN=number, COLUMN=text or COLUMN=date."
                raise UsageError(Message(template, Flag("--as")))

        skipped = self.skipped_lines
        if skipped and skipped[0] == LineRange(1, math.inf):
            raise UsageError(
                Message("{} would skip every line of the file.", Flag("--skip-lines", "1-"))
            )

        separator = self.separator
        if separator is not None and not _can_separate_fields(separator):
            raise UsageError(
                Message(
                    "{} must be one ASCII character, or the word `tab` or `space`.", Flag("--sep")
                )
            )


def _parse_line_range(text: str) -> LineRange:
    """Parse one line (`40`), a range (`9-11`) or a range with no end (`408-`)."""
    match = re.fullmatch(_LINE_RANGE, text)
    if match:
        first = int(match["first"])
        if match["last"]:
            last = float(match["last"])
        elif match["dash"]:
            last = math.inf
        else:
            last = float(first)
        if first <= last:
            return LineRange(first, last)
    template = "{} must list line numbers or ranges, such as 9-11,40,408-, but it contains {!r}."
    raise UsageError(Message(template, Flag("--skip-lines"), text))


def _can_separate_fields(separator: str) -> bool:
    return len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0'


class ModelOptions(NamedTuple):
    """What defines a model, apart from its formula. A saved model keeps these options."""

    family: Annotated[
        str | None,
        Option(
            "Choose the model: ols (linear regression, the default), logit (logistic regression) "
            "or probit for binary data, poisson or negbin for counts, or gamma for positive "
            "amounts.",
            "NAME",
            get_args(FamilyChoice),
        ),
    ] = None
    quantile: Annotated[
        float | None,
        Option(
            "Model this quantile of the response instead of its mean (quantile regression), such "
            "as 0.5 for the median or 0.95. Repeat it to compare several quantiles.",
            "Q",
        ),
    ] = None
    huber: Annotated[
        bool,
        Option(
            "Give less weight to outliers in the response (Huber's robust regression). To compare "
            "it with least squares, write --family ols --family huber instead."
        ),
    ] = False
    where: Annotated[
        str | None,
        Option(
            "Use only the subset of rows that meet a condition, such as \"x > 0 & site == 'b'\".",
            "EXPR",
        ),
    ] = None
    weights: Annotated[
        str | None,
        Option(
            "Weight the rows by a column or an expression, such as n or 1/x^2 (weighted least "
            "squares).",
            "EXPR",
        ),
    ] = None
    by: Annotated[
        Texts, Option("Fit a separate model to each group of this column. Repeatable.", "COLUMN")
    ] = ()
    time: Annotated[
        str | None,
        Option(
            "Order the rows by this time column, for lag(), diff() and --se hac or dk.", "COLUMN"
        ),
    ] = None
    panel: Annotated[
        str | None,
        Option(
            "Name the column that identifies the units of panel data, such as firm. Requires "
            "--time.",
            "COLUMN",
        ),
    ] = None
    period: Annotated[
        str | None,
        Option(
            "Treat consecutive rows as one period apart, even if their times are unevenly spaced. "
            "Requires --time.",
            "row",
            get_args(PeriodChoice),
        ),
    ] = None
    collinear: Annotated[
        str,
        Option(
            "Choose how to handle perfect multicollinearity: drop the later term (the default), "
            "use the pseudoinverse (pinv), or stop with an error.",
            "HOW",
            get_args(CollinearChoice),
        ),
    ] = "drop"
    se: Annotated[
        str | None,
        Option(
            "Choose the standard errors: classical, hc0 to hc3 for robust standard errors (hc1 is "
            "Stata's robust), hac for Newey-West, dk for Driscoll-Kraay, or jackknife for few "
            "clusters. The default is classical, but hc1 for Poisson models, and for logit or "
            "probit with sampling weights or with proportions without trials. Repeat --se to get "
            "a table column for each kind, as in --se jackknife:firm --se cluster:firm,year.",
            "KIND",
            STANDARD_ERRORS,
            takes_argument=_SE_THAT_USES["cluster"],
        ),
    ] = None
    lags: Annotated[
        int | None,
        Option(
            "Set the number of lags for --se hac or dk. Default: 4*(n/100)^(2/9) for hac, and "
            "periods^(1/4) for dk, rounded down.",
            "N",
            bounds=(0, limits.LAGS),
        ),
    ] = None
    cluster: Annotated[
        Texts,
        Option(
            "Use clustered standard errors. Give it twice for two-way clustering, or write a:b for "
            "combinations.",
            "COLUMN",
        ),
    ] = ()
    level: Annotated[
        float, Option("Set the level of the confidence intervals. Default: 0.95.", "P")
    ] = 0.95
    batch: Annotated[
        str | None,
        Option(
            "Name the column that identifies each batch of data, such as the day, or write `file` "
            "if each file is a batch. `regress check` compares the last batch with those before "
            "it. With --save, the model records how the batches vary.",
            "COLUMN",
        ),
    ] = None
    window: Annotated[
        int | None,
        Option(
            "Use only the last N batches of the history. Default: 60 in a check, and all with "
            "--save.",
            "N",
            bounds=(2, 10_000),
        ),
    ] = None

    @property
    def covariance(self) -> str:
        """The kind of standard error, which is "kernel" or one of `STANDARD_ERRORS`."""
        if self.quantile:
            return "kernel"
        return self.se or ("cluster" if self.cluster else "classical")

    @property
    def estimator_choice(self) -> dict[str, Any]:
        """The option that chooses the estimator, with its value. Least squares has none."""
        values = {name: getattr(self, name) for name in ESTIMATOR_OPTIONS}
        return {name: value for name, value in values.items() if value and value != LEAST_SQUARES}

    def normalized(self) -> "ModelOptions":
        """Return these options as the estimators expect them.

        The families `ols` and `huber` become None, and the latter sets `huber`. The columns of
        `se="cluster:a,b"` move to `cluster`.
        """
        options = self
        if self.family == LEAST_SQUARES:
            options = options._replace(family=None)
        if self.family == "huber":
            options = options._replace(family=None, huber=True)
        if self._clusters_in_se:
            kind, _, _ = (self.se or "").partition(":")
            options = options._replace(se=kind, cluster=self._clusters_in_se)
        return options

    @property
    def _clusters_in_se(self) -> Texts:
        """The columns that `se` lists after a colon. A comma in backticks is part of a name."""
        _, _, names = (self.se or "").partition(":")
        return tuple(name.strip() for name in re.findall(r"(?:`[^`]*`|[^,])+", names))

    def validate(self) -> None:
        """Raise a `UsageError` if a value is out of range or some options conflict."""
        _require_confidence_level(self.level)
        if self.quantile is not None:
            _require_quantile(self.quantile)
        flags = [Flag(f"--{name}") for name in ESTIMATOR_OPTIONS if getattr(self, name)]
        if len(flags) > 1:
            raise UsageError(Message("{} and {} both choose the model. Remove one.", *flags))
        self._validate_clusters()
        self._validate_time()
        if self.window and not self.batch:
            template = "{} counts batches, so it needs {}."
            raise UsageError(Message(template, Flag("--window"), Flag("--batch")))
        if self.lags is not None and self.se not in _SE_THAT_USES["lags"]:
            kinds = [Flag("--se", kind) for kind in _SE_THAT_USES["lags"]]
            raise UsageError(Message("{} can be used only with {} or {}.", Flag("--lags"), *kinds))

    def _validate_clusters(self) -> None:
        cluster = Flag("--cluster")
        if self.cluster and self.se is not None and self.se not in _SE_THAT_USES["cluster"]:
            clustered = "cluster:" + ",".join(self.cluster)
            raise UsageError(
                Message("{} and {} both choose the standard errors.", Flag("--se"), cluster),
                hint=Message(
                    "Remove one. To compare the two kinds, replace both options with {}.",
                    Flag("--se", [self.se, clustered]),
                ),
            )
        if self.se in _SE_THAT_USES["cluster"] and not self.cluster:
            se = Flag("--se", self.covariance)
            raise UsageError(
                Message("{} needs {} to name the column of the clusters.", se, cluster)
            )
        if self.se and ":" in self.se:
            names = self._clusters_in_se
            if len(names) not in (1, 2) or not all(names):
                template = "Name one or two columns after the colon, as in {} or {}."
                examples = [Flag("--se", f"cluster:{text}") for text in ("firm", "firm,year")]
                raise UsageError(Message(template, *examples))
        if len(self.cluster) > 2:
            raise UsageError(Message("{} accepts at most two columns.", cluster))
        if self.se == "jackknife" and len(self.cluster) > 1:
            raise UsageError(
                Message("{} does not support two-way clustering.", Flag("--se", "jackknife")),
                hint="Cluster by only one column, which is usually the one with fewer clusters.",
            )

    def _validate_time(self) -> None:
        time = Flag("--time")
        if self.se == "dk" and not self.time:
            raise UsageError(
                Message("{} needs {} to name the column of the periods.", Flag("--se", "dk"), time)
            )
        if self.panel and not self.time:
            raise UsageError(
                Message("{} needs {} to order the rows of each unit.", Flag("--panel"), time),
                hint=Message(
                    'For fixed effects, write "y ~ x | firm" instead. For clustered '
                    "standard errors, use {}.",
                    Flag("--cluster"),
                ),
            )
        if self.period and not self.time:
            period = Flag("--period")
            raise UsageError(
                Message("{} needs {} to name the column that orders the rows.", period, time)
            )


def _require_quantile(quantile: float) -> None:
    lowest, highest = limits.QUANTILE_RANGE
    if lowest <= quantile <= highest:
        return
    hint = None
    if 1 < quantile < 100:  # a percentile
        hint = Message("Did you mean {}?", Flag("--quantile", f"{quantile / 100:g}"))
    template = "{} must be from {:f} to {:f}, such as 0.5 for the median, but it is {:.10g}."
    raise UsageError(Message(template, Flag("--quantile"), lowest, highest, quantile), hint=hint)


def _require_confidence_level(level: float) -> None:
    if 0 < level < 1:
        return
    hint = None
    if 50 <= level < 100:  # a percentage, as in Stata
        hint = Message("Did you mean {}?", Flag("--level", f"{level / 100:g}"))
    template = "{} must be between 0 and 1, such as 0.95, but it is {:g}."
    raise UsageError(Message(template, Flag("--level"), level), hint=hint)


class Allowances(NamedTuple):
    """What a fit may do although it is refused by default."""

    allow: Annotated[
        Texts,
        Option(
            "Permit a fit that is refused by default. The code short-panel permits logit or "
            "probit with fewer than 5 rows for each level of a fixed effect. With --batch, "
            "outlying-batches keeps the batches that are unlike the others.",
            "CODE",
        ),
    ] = ()

    def validate(self) -> None:
        """Raise a `UsageError` for an unknown code."""
        known_codes = get_args(AllowanceCode)
        for code in self.allow:
            if code not in known_codes:
                raise no_such_choice(Flag("--allow"), code, known_codes)


class TableColumns(NamedTuple):
    """How the fits that are the columns of one table relate to each other."""

    rows: Annotated[
        str | None,
        Option(
            "Choose the rows for several models. With --rows own (the default), each model uses "
            "all the rows that it can. With --rows common, all models use the same rows.",
            "WHICH",
            get_args(RowsChoice),
        ),
    ] = None


def options_per_fit(
    formulas: Sequence[str], values: Mapping[str, Any]
) -> list[tuple[str, ModelOptions]]:
    """Return the formula and the options of each column of a table of fits.

    An option in `PER_FIT_OPTIONS` has either one value for all columns or one value for each. A
    single formula is repeated for as many columns as those options ask for.
    """
    choices = {name: _as_choices(values.get(name)) for name in PER_FIT_OPTIONS}
    n_columns = _count_columns(formulas, choices)

    columns = []
    for index in range(n_columns):
        column_values = dict(values)
        for name in PER_FIT_OPTIONS:
            column_values[name] = _for_column(choices[name], index)
        # An option such as `lags` applies only to the columns whose standard errors use it. If no
        # column uses it, it is left in place for `ModelOptions.validate` to judge.
        for name, kinds in _SE_THAT_USES.items():
            uses_option = [se in kinds for se in choices["se"]]
            if any(uses_option) and not _for_column(uses_option, index):
                column_values[name] = None
        options = build_options(ModelOptions, column_values).normalized()
        columns.append((_for_column(formulas, index), options))
    return columns


def _as_choices(value: Any) -> list[Any]:
    """Return one choice or several as a list. No choice at all gives `[None]`."""
    if hasattr(value, "tolist"):  # an array or a Series; this module must not import numpy
        value = value.tolist()
    choices = value if isinstance(value, list | tuple) else [value]
    if not choices:
        return [None]
    return [_in_lower_case(choice) if isinstance(choice, str) else choice for choice in choices]


def _in_lower_case(choice: str) -> str:
    """Put a choice in lower case, but not the columns that follow it, as in `cluster:Firm`."""
    name, colon, columns = choice.partition(":")
    return name.lower() + colon + columns


def _count_columns(formulas: Sequence[str], choices: Mapping[str, Sequence[Any]]) -> int:
    """Return the number of columns, and require each option to have one value or that many."""
    counts = {name: len(values) for name, values in choices.items()}
    if counts["quantile"] > limits.QUANTILES:
        template = "{} has {:,} values, but the limit is {}."
        raise UsageError(
            Message(template, Flag("--quantile"), counts["quantile"], limits.QUANTILES)
        )
    n_columns = len(formulas) if len(formulas) > 1 else max(counts.values())
    for name, count in counts.items():
        if count not in (1, n_columns):
            flag = Flag(f"--{name}")
            raise UsageError(
                Message("{} has {} values, but there are {} models.", flag, count, n_columns),
                hint="Give one value for all the models, or one value for each model.",
            )
    return n_columns


def _for_column(values: Sequence[Any], index: int) -> Any:
    return values[0] if len(values) == 1 else values[index]


class TableStyle(NamedTuple):
    """How results are shown to people."""

    label: Annotated[
        Texts, Option("Show a column, level or term under another name. Repeatable.", "NAME=TEXT")
    ] = ()
    keep: Annotated[
        Texts, Option("Show only these coefficients (a,b), in this order. Repeatable.", "TERM")
    ] = ()
    drop: Annotated[
        Texts, Option("Hide these coefficients. They stay in the model. Repeatable.", "TERM")
    ] = ()
    decimals: Annotated[
        int | None,
        Option("Round to N decimal places, instead of using --digits.", "N", bounds=(0, 15)),
    ] = None
    stars: Annotated[
        str | None,
        Option(
            "Set the p-values for significance stars, such as 0.1,0.05,0.01, or none. Default: "
            "0.05,0.01,0.001.",
            "LEVELS",
            comma_separated=True,
        ),
    ] = None
    stats: Annotated[
        str | None,
        Option(
            "Choose the statistics below the table, such as nobs,r_squared, or none.",
            "KEYS",
            comma_separated=True,
        ),
    ] = None
    title: Annotated[
        str | None,
        Option(
            "Put a title above the table or the plot. --title '' removes a plot's title.",
            "TEXT",
        ),
    ] = None
    side_by_side: Annotated[
        bool,
        Option(
            "Show a regression table as in a paper, with a column for each model or each group of "
            "--by."
        ),
    ] = False
    show: Annotated[
        str | None,
        Option(
            "Choose the cells of a regression table: estimates (the default), ratios for odds or "
            "rate ratios, or slopes for average marginal effects.",
            "WHAT",
            get_args(ShowChoice),
        ),
    ] = None
    latex_label: Annotated[
        str | None,
        Option("Give a LaTeX table this \\label, such as tab:wages. Requires --title.", "KEY"),
    ] = None

    @property
    def star_levels(self) -> list[float]:
        """The p-values that earn stars, starting with the largest, which earns one."""
        if self.stars == "none":
            return []
        parts = (self.stars or _DEFAULT_STARS).split(",")
        try:
            levels = sorted({float(part) for part in parts}, reverse=True)
        except ValueError:
            raise self._invalid_stars() from None
        if len(levels) > _MOST_STARS or not all(0 < level < 1 for level in levels):
            raise self._invalid_stars()
        return levels

    @property
    def statistics(self) -> list[str] | None:
        """The names of the statistics below the table, or None for the default ones."""
        if self.stats is None:
            return None
        if self.stats == "none":
            return []
        return [name.strip() for name in self.stats.split(",")]

    @property
    def needs_side_by_side(self) -> bool:
        """Whether some option calls for the side-by-side layout, even for a single fit."""
        return bool(self.side_by_side or self.stars or self.stats or self.show or self.latex_label)

    def validate(self) -> None:
        """Raise a `UsageError` if a value is malformed."""
        for assignment in self.label:
            if "=" not in assignment[1:]:
                template = "{} must have the form NAME=TEXT, but it is {}."
                raise UsageError(Message(template, Flag("--label"), quoted(assignment)))
        _ = self.star_levels  # Parsing the levels checks them.
        if self.latex_label is not None:
            self._validate_latex_label(self.latex_label)

    def _validate_latex_label(self, key: str) -> None:
        option = Flag("--latex-label")
        if not re.fullmatch(_LATEX_LABEL, key):
            template = (
                "{} must be 1 to 100 ASCII letters, digits or the characters :._/-, as in "
                "tab:wages, but it is {}."
            )
            raise UsageError(Message(template, option, quoted(key)))
        if not self.title:
            template = "{} needs {}, because LaTeX numbers only a table that has a caption."
            raise UsageError(Message(template, option, Flag("--title")))

    def _invalid_stars(self) -> UsageError:
        return UsageError(
            Message(
                "{} must be `none` or up to {} p-values, such as 0.1,0.05,0.01, but it is {!r}.",
                Flag("--stars"),
                _MOST_STARS,
                self.stars,
            )
        )


class AnalysisOptions(NamedTuple):
    """What to compute beyond the summary of a fit."""

    residuals: Annotated[
        bool,
        Option(
            "List each row's fitted value, residuals, leverage and Cook's distance.",
            shell_only=True,
            table="residuals",
        ),
    ] = False
    diagnose: Annotated[
        bool,
        Option(
            "Check for heteroskedasticity, nonlinearity, autocorrelation, multicollinearity (VIF) "
            "and outliers, and suggest what to try next.",
            table="diagnostics",
        ),
    ] = False
    explain: Annotated[bool, Option("Interpret the results in plain English.")] = False
    test: Annotated[
        Texts,
        Option(
            'Test a joint hypothesis (F or Wald test), such as "a = 0, b - 2*c = 1". '
            "To test all levels of a categorical column, give its name. Repeatable.",
            "EQUATIONS",
            table="tests",
        ),
    ] = ()
    estimate: Annotated[
        Texts,
        Option(
            'Estimate a function of the coefficients, such as "a / b", by the delta method. '
            "Repeatable.",
            "EXPR",
            table="estimates",
        ),
    ] = ()
    at: Annotated[
        Texts,
        Option(
            "Predict the response or probability at a value, such as --at x=98, averaged over "
            "any other predictors. Set every predictor to get a prediction interval. Repeatable.",
            "NAME=VALUE",
            table="means",
        ),
    ] = ()
    means: Annotated[
        str | None,
        Option(
            "Show the marginal mean of each level of a categorical column, or of each cell of "
            "a:b, with Tukey's pairwise comparisons and letters.",
            "COLUMN",
            table="means",
        ),
    ] = None
    versus: Annotated[
        str | None,
        Option(
            "With --means, compare each level only with this control, by Dunnett's method.",
            "LEVEL",
        ),
    ] = None
    slopes: Annotated[
        Texts,
        Option(
            "Show the average marginal effect of a predictor, of several (a,b) or of all. Add "
            "--at for chosen values.",
            "COLUMN",
            table="slopes",
        ),
    ] = ()
    cv: Annotated[bool, Option("Show the leave-one-out cross-validation error.")] = False
    anova: Annotated[
        bool,
        Option("Show the analysis of variance (ANOVA) table, with type II tests.", table="anova"),
    ] = False
    standardize: Annotated[bool, Option("Show standardised (beta) coefficients.")] = False
    select: Annotated[
        bool,
        Option(
            "Find the best subset of the predictors of each size, and the best models by AIC, BIC "
            "and adjusted R-squared (best subset or stepwise selection).",
            table="selection",
        ),
    ] = False
    importance: Annotated[
        bool,
        Option(
            "Rank the predictors by their shares of R-squared (relative importance, LMG).",
            table="importance",
        ),
    ] = False

    # The remaining fields are not options. They follow from the output that is requested.
    notable: bool = False  # list the most influential rows, in place of all rows
    plots: Texts = ()
    model: bool = False  # compute what a saved model needs, to save it or to predict
    residual_shape: bool = True  # whether the output can show the skewness, kurtosis and the like

    def validate(self) -> None:
        """Raise a `UsageError` if an option lacks another that it needs."""
        if self.versus is not None and not self.means:
            template = "{} names a control level, so it needs {}."
            raise UsageError(
                Message(template, Flag("--versus"), Flag("--means")),
                hint=Message("Name the column of that level with {}.", Flag("--means", "COLUMN")),
            )

    def for_table(self, style: TableStyle) -> "AnalysisOptions":
        """Add the marginal effects or the cross-validation that a table shows."""
        slopes = self.slopes
        if style.show == "slopes":
            if self.standardize:
                template = "{} applies to coefficients, so it cannot be used with {}."
                raise UsageError(Message(template, Flag("--standardize"), Flag("--show", "slopes")))
            slopes = slopes or (EVERY_PREDICTOR,)
        statistics = style.statistics or []
        shows_cv = any(name.startswith("cv_") for name in statistics)
        return self._replace(cv=self.cv or shows_cv, slopes=slopes)


class FigureOptions(NamedTuple):
    """The size, the resolution and the title of an image of some plots."""

    plot_size: Annotated[
        str | None,
        Option(
            "Set the width and height of the saved figure in inches, such as 3.4x2.6.",
            "WxH",
            comma_separated=True,
        ),
    ] = None
    dpi: Annotated[
        int | None,
        Option(
            "Set the resolution of the saved figure in dots per inch. Default: 300.",
            "N",
            bounds=limits.FIGURE_DPI,
        ),
    ] = None

    # This is not an option of the group, because tables share it. An empty title removes a plot's.
    title: str | None = None

    @property
    def inches(self) -> tuple[float, float] | None:
        """The width and the height, or None if they are to suit the plots."""
        if self.plot_size is None:
            return None
        shortest, longest = limits.FIGURE_INCHES
        match = re.fullmatch(_PLOT_SIZE, self.plot_size)
        if match and all(shortest <= float(side) <= longest for side in match.groups()):
            return float(match[1]), float(match[2])
        template = (
            "{} must be a width and a height in inches, each from {} to {}, such as 3.4x2.6, "
            "but it is {}."
        )
        raise UsageError(
            Message(template, Flag("--plot-size"), shortest, longest, quoted(self.plot_size))
        )

    def validate(self) -> None:
        """Raise a `UsageError` if the size is malformed, or the image would be too large."""
        inches = self.inches
        if inches:
            self.require_few_enough_pixels(*inches)

    def require_few_enough_pixels(self, width: float, height: float) -> None:
        """Raise a `UsageError` if a figure of this size has too many pixels at the chosen dpi."""
        highest_dpi = int(math.sqrt(limits.FIGURE_PIXELS / (width * height)))
        if self.dpi and self.dpi > highest_dpi:
            raise UsageError(
                f"A figure of {width:g} by {height:g} inches at {self.dpi} dpi exceeds the limit "
                f"of {limits.FIGURE_PIXELS:,} pixels.",
                hint=Message(
                    "Use {}, or a smaller {}.", Flag("--dpi", str(highest_dpi)), Flag("--plot-size")
                ),
            )


def require_plot(kind: str, family: str | None) -> None:
    """Raise a `UsageError` unless this kind of plot exists and suits the model's family."""
    if kind not in (*PLOTS, "all") and not kind.startswith("residuals:"):
        choices = (*PLOTS, "residuals:COLUMN", "all")
        raise no_such_choice(Flag("--plot"), kind, choices)
    if family and kind in LEAST_SQUARES_PLOTS:
        template = "{} is available only for least squares, and not with {}."
        raise UsageError(
            Message(template, Flag("--plot", kind), Flag("--family", family)),
            hint="The plots for this model are fit, residuals, leverage, coef, effects, "
            "interaction, observed and main.",
        )


class PredictOptions(NamedTuple):
    """How to predict from a fitted model."""

    unseen: Annotated[
        str,
        Option(
            "Choose what happens to a row with a level that the model was not fitted to: error "
            "(the default) stops, and missing leaves its prediction empty.",
            "HOW",
            get_args(UnseenChoice),
        ),
    ] = "error"
    level: Annotated[
        float | None,
        Option(
            "Set the confidence level of the intervals. Default: the level saved in the model.", "P"
        ),
    ] = None
    solve: Annotated[
        str | None,
        Option(
            "Find the value of this predictor that gives each row's response (inverse prediction, "
            "or calibration).",
            "COLUMN",
        ),
    ] = None
    replicates: Annotated[
        int | None,
        Option(
            "Treat each response as the mean of N readings. Requires --solve.",
            "N",
            bounds=(1, 10**9),
        ),
    ] = None
    ahead: Annotated[
        int | None,
        Option(
            "Forecast the N periods after the data. Future values of other predictors come from "
            "rows at its end with an empty response.",
            "N",
            bounds=(1, limits.FORECAST_PERIODS),
        ),
    ] = None

    def validate(self) -> None:
        """Raise a `UsageError` if a value is out of range or some options conflict."""
        if self.level is not None:
            _require_confidence_level(self.level)
        if self.ahead and self.solve:
            template = "{} cannot be used with {}, which needs a known response."
            raise UsageError(Message(template, Flag("--ahead"), Flag("--solve")))
        if self.replicates and not self.solve:
            raise UsageError(
                Message("{} can be used only with {}.", Flag("--replicates"), Flag("--solve"))
            )


class Conditions(NamedTuple):
    """What a check requires of the data and of the fit."""

    assertions: Annotated[
        Texts,
        Option(
            'Fail unless this condition is true, such as "r_squared > 0.8". It can use any JSON '
            "key; coef(), se() and p() of a term; mean(), sd(), min() and max() of a column; "
            "gaps() for a column's share of missing values; duplicates() of some columns; "
            "today(); and baseline() for a value in the saved model. Repeatable.",
            "EXPR",
            flag="--assert",
        ),
    ] = ()
    fail_on: Annotated[
        Texts,
        Option(
            "Fail if the fit has the note or diagnostic with this code, such as missing-values. "
            "Repeatable.",
            "CODE",
        ),
    ] = ()
    allow: Annotated[
        Texts,
        Option(
            "Accept the failure with this code, such as range. Write CODE:COLUMN for one column "
            "only. Repeatable.",
            "CODE",
        ),
    ] = ()
    baseline: Annotated[
        str | None,
        Option(
            "Fail if the data differs too much from the data that this saved model was fitted to.",
            "MODEL",
        ),
    ] = None
    max_drift: Annotated[
        Texts,
        Option(
            "Refit the baseline's model, and fail if a coefficient changes by more than this "
            "limit, such as 10% or x=0.5. Repeatable.",
            "[TERM=]N[%]",
        ),
    ] = ()
    bad_rows: Annotated[
        str | None,
        Option("Write the rows that cause a failure to this CSV file.", "FILE"),
    ] = None
    backtest: Annotated[
        bool,
        Option(
            "With --batch, check every batch against those before it, and print a line for each. "
            "This shows how often the check would have failed."
        ),
    ] = False
    each: Annotated[bool, Option("Check each file separately.")] = False

    def validate(self) -> None:
        """Raise a `UsageError` if some options conflict."""
        contradictory = set(self.fail_on) & set(self.allow)
        if contradictory:
            codes = join_words(sorted(contradictory))
            template = "{} and {} both name {}. Remove it from one of them."
            raise UsageError(Message(template, Flag("--fail-on"), Flag("--allow"), codes))


class RunOptions(NamedTuple):
    """Where the computation runs: on local threads or on a Dask cluster."""

    jobs: Annotated[
        int | None,
        Option("Use at most N threads. Default: one for each core.", "N", bounds=(1, 10**6)),
    ] = None
    scheduler: Annotated[
        str | None, Option("Run on the Dask cluster at this address.", "ADDRESS")
    ] = None

    def validate(self) -> None:
        """Raise a `UsageError` if both places are chosen."""
        if self.jobs is not None and self.scheduler:
            raise UsageError(
                Message(
                    "{} cannot be used with {}, because Dask workers set their own threads.",
                    Flag("--jobs"),
                    Flag("--scheduler"),
                )
            )


OPTION_GROUPS = (
    ReadOptions,
    ModelOptions,
    Allowances,
    TableColumns,
    TableStyle,
    AnalysisOptions,
    FigureOptions,
    PredictOptions,
    Conditions,
    RunOptions,
)
