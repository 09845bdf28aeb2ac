"""What a user can ask for, in the groups that travel together.

The command's flags and help, the keywords of the Python API and the keys of a config file are all
made from these fields. Only the flags that say where output goes are declared in `cli/`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from regcli import limits
from regcli.declarations import Option, Texts, no_such_choice, pick
from regcli.errors import UsageError, join_words, quoted

STANDARD_ERRORS = ("classical", "hc0", "hc1", "hc2", "hc3", "hac", "cluster")
BINOMIAL_FAMILIES = ("logit", "probit")
FAMILIES = (*BINOMIAL_FAMILIES, "poisson")
LEAST_SQUARES = "ols"  # as --family, where another column of a table has one
BY_COLUMN = ("se", "family")  # the options that may differ among the formulas of a table
_GOES_WITH = {"cluster": "cluster", "lags": "hac"}  # options, and their kinds of --se
_OTHER_FAMILIES = (
    *("tobit", "ologit", "oprobit", "mlogit", "mprobit", "clogit", "cloglog", "multinomial"),
    *("negative-binomial", "nbinomial", "beta-binomial", "inverse-gaussian", "zi-poisson"),
    *("log-binomial", "lognormal", "gls"),
)
STATED_KINDS = ("number", "text", "date")
PLOTS = ("fit", "residuals", "hist", "qq", "leverage", "coef", "effects", "added")
LEAST_SQUARES_PLOTS = ("hist", "qq", "added")  # that mean nothing with --family


class ReadOptions(NamedTuple):
    """How to read the input."""

    sep: Annotated[
        str | None, Option("The separator, or tab or space. Default: found.", "CHAR")
    ] = None
    skip: Annotated[
        int | None, Option("Lines above the header. Default: found.", "N", within=(0, 10**6))
    ] = None
    skip_footer: Annotated[
        int | None,
        Option(
            "Lines below the table; 0 keeps a row that looks like totals.", "N", within=(0, 10**6)
        ),
    ] = None
    skip_lines: Annotated[
        Texts, Option("Leave out these lines, such as 9-11,40,408-; repeatable.", "LINES")
    ] = ()
    no_header: Annotated[bool, Option("The columns have no names; call them V1, V2, ...")] = False
    encoding: Annotated[str | None, Option("Such as cp1252 or utf-16. Default: UTF-8.", "NAME")] = (
        None
    )
    na: Annotated[
        Texts,
        Option("Marks missing values in place of NA, or COLUMN=TEXT for one; repeatable.", "TEXT"),
    ] = ()
    as_: Annotated[
        Texts,
        Option("Read it as number, text or date; repeatable.", "COLUMN=KIND", flag="--as"),
    ] = ()
    decimal: Annotated[
        str | None, Option("Settles whether 1,234 has a decimal mark: . or ,", "MARK", (".", ","))
    ] = None
    date_format: Annotated[str | None, Option("Such as %d/%m/%Y.", "FORMAT")] = None
    sheet: Annotated[str | None, Option("A sheet or SAS dataset, by name or number.", "NAME")] = (
        None
    )
    block_size: Annotated[
        int | None,
        Option("How much text a thread parses at a time.", "BYTES", within=(1, limits.LINE_BYTES)),
    ] = None

    @property
    def separator(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.sep or "", self.sep)

    @property
    def stated_kinds(self) -> dict[str, str]:
        """By column. Of two for one column, the later holds."""
        pairs = (pair.rpartition("=") for pair in self.as_)
        return {name.strip().strip("`"): kind.strip().lower() for name, _, kind in pairs}

    @property
    def skipped_lines(self) -> list[tuple[int, float]]:
        """The first and last of each range, in order."""
        ranges = []
        for part in (part for text in self.skip_lines for part in text.split(",")):
            match = re.fullmatch(r" *([1-9][0-9]{0,17})(-([1-9][0-9]{0,17})?)? *", part)
            last = match and (float(match[3] or "inf") if match[2] else float(match[1]))
            if not match or not last or last < int(match[1]):
                raise UsageError(f"--skip-lines takes lines such as 9-11,40,408-; got {part!r}")
            ranges.append((int(match[1]), last))
        return sorted(ranges)

    def validate(self) -> None:
        if any(not name or kind not in STATED_KINDS for name, kind in self.stated_kinds.items()):
            raise UsageError("--as takes COLUMN=number, COLUMN=text or COLUMN=date")
        if self.skipped_lines and self.skipped_lines[0] == (1, float("inf")):
            raise UsageError("--skip-lines 1- would leave nothing")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise UsageError("--sep takes one ASCII character, `tab` or `space`")


class ModelOptions(NamedTuple):
    """What defines a model beside its formula. A saved model keeps these."""

    family: Annotated[
        str | None,
        Option(
            "logit or probit for 0/1, poisson for counts, or ols (default).",
            "NAME",
            (*FAMILIES, LEAST_SQUARES),
            aliases={"binomial": "logit", "logistic": "logit", "gaussian": LEAST_SQUARES}
            | dict.fromkeys(_OTHER_FAMILIES, ""),
        ),
    ] = None
    where: Annotated[
        str | None, Option("Use only the rows where this holds: \"x > 0 & site != 'b'\".", "EXPR")
    ] = None
    weights: Annotated[str | None, Option("Analytic weights, such as n or 1/x^2.", "EXPR")] = None
    by: Annotated[Texts, Option("One fit for each group; repeatable.", "COLUMN")] = ()
    time: Annotated[
        str | None, Option("Orders the rows, for lag(), diff() and --se hac.", "COLUMN")
    ] = None
    panel: Annotated[str | None, Option("With --time: each unit has its own times.", "COLUMN")] = (
        None
    )
    period: Annotated[
        str | None,
        Option("With --time: row makes the previous row one period earlier.", "row", ("row",)),
    ] = None
    collinear: Annotated[
        str, Option("drop (default), pinv or error.", "HOW", ("drop", "pinv", "error"))
    ] = "drop"
    se: Annotated[
        str | None,
        Option(
            "classical, hc0 to hc3, or hac. Default: classical, but hc1 for poisson, shares "
            "and sampling weights. In a table, one for each column.",
            "KIND",
            STANDARD_ERRORS,
            aliases={"robust": "hc1", "white": "hc0", "iid": "classical", "newey": "hac"},
        ),
    ] = None
    lags: Annotated[
        int | None, Option("For --se hac. Default: 4 (n/100)^(2/9).", "N", within=(0, limits.LAGS))
    ] = None
    cluster: Annotated[Texts, Option("Clustered errors; give it twice for two-way.", "COLUMN")] = ()
    level: Annotated[float, Option("Of the intervals. Default: 0.95.", "P")] = 0.95
    batch: Annotated[
        str | None, Option("With --save: each value is a past delivery, for check.", "COLUMN")
    ] = None

    @property
    def covariance(self) -> str:
        return "cluster" if self.cluster else self.se or "classical"

    @property
    def needs_leverage(self) -> bool:
        return self.se in ("hc2", "hc3")

    @property
    def clusterings(self) -> list[Texts]:
        """Each column of --cluster, and for two also their intersection."""
        alone: list[Texts] = [(name,) for name in self.cluster]
        return [*alone, self.cluster] if len(alone) == 2 else alone

    def plain(self) -> "ModelOptions":
        """Least squares has no family."""
        return self._replace(family=None) if self.family == LEAST_SQUARES else self

    def validate(self) -> None:
        _require_level(self.level)
        if self.cluster and self.se not in (None, "cluster"):
            hint = f"To compare them, give --se {self.se} --se cluster."
            raise UsageError("--se and --cluster each choose the standard errors", hint=hint)
        if self.se == "cluster" and not self.cluster:
            raise UsageError("--se cluster needs --cluster, with the column of the clusters")
        if len(self.cluster) > 2:
            raise UsageError("--cluster takes one or two columns")
        if self.panel and not self.time:
            hint = "For fixed effects write y ~ x | firm, and for clustered errors use --cluster."
            raise UsageError("--panel goes with --time, which orders each unit's rows", hint=hint)
        if self.period and not self.time:
            raise UsageError("--period needs --time, the column that puts the rows in order")
        if self.lags is not None and self.se != "hac":
            raise UsageError("--lags has a meaning only with --se hac")


class Allowances(NamedTuple):
    """What a fit may do although it is refused by default."""

    allow: Annotated[
        Texts,
        Option("short-panel: fit logit or probit with under 5 rows for each fixed effect.", "CODE"),
    ] = ()

    def validate(self) -> None:
        for code in self.allow:
            if code != "short-panel":
                raise no_such_choice("--allow", code, ["short-panel"])


class TableColumns(NamedTuple):
    """How several fits in one table go together."""

    rows: Annotated[
        str | None,
        Option(
            "own (default): each fit uses all the rows that it can. common: all use the same.",
            "WHICH",
            ("own", "common"),
        ),
    ] = None


def pick_columns(
    formulas: Sequence[str], given: Mapping[str, Any]
) -> list[tuple[str, ModelOptions]]:
    """Each formula with its options. Only those BY_COLUMN, and what goes with them, may differ."""
    each = {name: _once_or_more(given.get(name)) for name in BY_COLUMN}
    count = len(formulas) if len(formulas) > 1 else max(map(len, each.values()))
    for name, values in each.items():
        if len(values) not in (1, count):
            raise UsageError(f"--{name} is given {len(values)} times, for {count} columns")
    columns, kinds = [], each["se"]
    for number in range(count):
        chosen = {name: values[number % len(values)] for name, values in each.items()}
        of_others = [name for name, se in _GOES_WITH.items() if se != chosen["se"] and se in kinds]
        options = pick(ModelOptions, {**given, **chosen, **dict.fromkeys(of_others)})
        columns.append((formulas[number % len(formulas)], options.plain()))
    return columns


def _once_or_more(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [text.lower() if isinstance(text, str) else text for text in values] or [None]


class TableStyle(NamedTuple):
    """How results are shown to people."""

    label: Annotated[
        Texts, Option("Show a column, level or term under this name; repeatable.", "NAME=TEXT")
    ] = ()
    keep: Annotated[Texts, Option("Show only these rows, in this order; repeatable.", "TERM")] = ()
    drop: Annotated[Texts, Option("Leave out these rows; repeatable.", "TERM")] = ()
    decimals: Annotated[
        int | None, Option("Round to N decimals, in place of --digits.", "N", within=(0, 15))
    ] = None
    stars: Annotated[
        str | None,
        Option("Such as 0.1,0.05,0.01, or none. Default: 0.05,0.01,0.001.", "LEVELS", commas=True),
    ] = None
    stats: Annotated[
        str | None,
        Option("The figures below, such as nobs,r_squared, or none.", "KEYS", commas=True),
    ] = None
    title: Annotated[str | None, Option("Above the table.", "TEXT")] = None
    side_by_side: Annotated[bool, Option("A paper's table, also of one fit or of groups.")] = False

    @property
    def star_levels(self) -> list[float]:
        """The largest first, which earns one star."""
        parts = (self.stars or "0.05,0.01,0.001").split(",")
        with suppress(ValueError):
            levels = sorted({float(part) for part in parts if self.stars != "none"}, reverse=True)
            if len(levels) <= 4 and all(0 < level < 1 for level in levels):
                return levels
        raise UsageError(f"--stars takes p-values such as 0.1,0.05,0.01, or none; got {self.stars}")

    @property
    def statistics(self) -> list[str] | None:
        if self.stats is None:
            return None
        return [] if self.stats == "none" else [name.strip() for name in self.stats.split(",")]

    @property
    def asks_for_columns(self) -> bool:
        return bool(self.side_by_side or self.stars or self.stats)

    def validate(self) -> None:
        for pair in (pair for pair in self.label if "=" not in pair[1:]):
            raise UsageError(f"--label takes NAME=TEXT; got {quoted(pair)}")
        _ = self.star_levels


class Analyses(NamedTuple):
    """What to work out beyond the summary."""

    residuals: Annotated[
        bool,
        Option(
            "Each row's fit, residuals, leverage and Cook's distance.",
            shell_only=True,
            table="residuals",
        ),
    ] = False
    diagnose: Annotated[
        bool, Option("Test the assumptions, and say what to try next.", table="diagnostics")
    ] = False
    explain: Annotated[bool, Option("Read the fit in plain words.")] = False
    test: Annotated[
        Texts,
        Option(
            'An F test of "a = 0, b - 2*c = 1", or of a factor; repeatable.',
            "EQUATIONS",
            table="tests",
        ),
    ] = ()
    estimate: Annotated[
        Texts,
        Option(
            'An expression of the coefficients, such as "a / b"; repeatable.',
            "EXPR",
            table="estimates",
        ),
    ] = ()
    at: Annotated[
        Texts,
        Option("The mean there, averaged over the rest; repeatable.", "NAME=VALUE", table="means"),
    ] = ()
    means: Annotated[
        str | None, Option("Each level's mean, and Tukey's comparisons.", "COLUMN", table="means")
    ] = None
    slopes: Annotated[
        Texts,
        Option("The average marginal effect, at each --at; repeatable.", "COLUMN", table="slopes"),
    ] = ()
    cv: Annotated[bool, Option("The leave-one-out error.")] = False
    anova: Annotated[bool, Option("Type II analysis of variance.", table="anova")] = False
    standardize: Annotated[bool, Option("Add standardised coefficients.")] = False
    # These are no options. They follow from the output that is wanted.
    notable: bool = False  # the most influential rows, in place of all
    plots: Texts = ()
    model: bool = False  # it will be saved, or predict

    def for_report(self) -> "Analyses":
        plots = tuple(dict.fromkeys([*PLOTS, *self.plots]))
        return self._replace(diagnose=True, explain=True, plots=plots)

    def for_table(self, style: TableStyle) -> "Analyses":
        return self._replace(cv=self.cv or any(n.startswith("cv_") for n in style.statistics or ()))


class PredictOptions(NamedTuple):
    unseen: Annotated[
        str,
        Option(
            "For a level that was not fitted: error (default) or missing.",
            "HOW",
            ("error", "missing"),
        ),
    ] = "error"
    level: Annotated[float | None, Option("Of the intervals. Default: the model's.", "P")] = None

    solve: Annotated[
        str | None, Option("Find the value of this predictor that gives each response.", "COLUMN")
    ] = None
    replicates: Annotated[
        int | None,
        Option("With --solve: each response is a mean of N readings.", "N", within=(1, 10**9)),
    ] = None

    def validate(self) -> None:
        if self.level is not None:
            _require_level(self.level)
        if self.replicates and not self.solve:
            raise UsageError("--replicates has a meaning only with --solve")


class Conditions(NamedTuple):
    """What a check demands."""

    assertions: Annotated[
        Texts,
        Option(
            "Over JSON keys, coef() se() p() and the like, mean() sd() min() max() gaps() of a "
            "column, and baseline(); repeatable.",
            "EXPR",
            flag="--assert",
        ),
    ] = ()
    fail_on: Annotated[
        Texts, Option("Fail on this note, such as missing-values; repeatable.", "CODE")
    ] = ()
    allow: Annotated[
        Texts, Option("Lift a default condition, by the code that it fails with.", "CODE")
    ] = ()
    baseline: Annotated[
        str | None, Option("Fail if the data is unlike that of this saved model.", "MODEL")
    ] = None
    max_drift: Annotated[
        Texts, Option("Also refit it, and fail on a larger change; repeatable.", "[TERM=]N[%]")
    ] = ()
    bad_rows: Annotated[str | None, Option("Write the rows behind a failure, as CSV.", "FILE")] = (
        None
    )

    def validate(self) -> None:
        if self.max_drift and not self.baseline:
            raise UsageError("--max-drift needs --baseline")
        if both := set(self.fail_on) & set(self.allow):
            raise UsageError(f"--fail-on and --allow both name {join_words(sorted(both))}")


class RunOptions(NamedTuple):
    """Who does the work."""

    jobs: Annotated[
        int | None, Option("Most threads to use. Default: one a core.", "N", within=(1, 10**6))
    ] = None
    scheduler: Annotated[str | None, Option("Run on this Dask cluster.", "ADDRESS")] = None

    def validate(self) -> None:
        if self.jobs is not None and self.scheduler:
            raise UsageError("--jobs sets local threads; with --scheduler the workers set theirs")


def require_plot(kind: str, family: str | None) -> None:
    if kind not in (*PLOTS, "all") and not kind.startswith("residuals:"):
        aliases = {"scatter": "fit", "histogram": "hist", "cooks": "leverage", "qqplot": "qq"}
        raise no_such_choice("--plot", kind, (*PLOTS, "residuals:COLUMN", "all"), aliases)
    if family and kind in LEAST_SQUARES_PLOTS:
        hint = "Try fit, residuals, leverage or effects."
        raise UsageError(f"--plot {kind} is for least squares, not for --family", hint=hint)


def _require_level(level: float) -> None:
    if not 0 < level < 1:
        raise UsageError(f"--level lies between 0 and 1, as in 0.95; got {level:g}")
