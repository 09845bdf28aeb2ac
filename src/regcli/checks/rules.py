"""Find what is unusual in a batch of new data, by comparing it with what is usual for the feed.

With a *history* of batches, each statistic has a usual range. A statistic may leave that range by a
share of the range's width, and by more if there were few batches. Without a history, a statistic
has a wide tolerance around its saved value. In both cases, a small batch is also allowed its
sampling error.

A backtest judges many batches at once, each against its own history. So every array here has an
entry for each batch that is judged. docs/reference/checks.md gives the same rules for users.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats
from regcli.persist.history import COMMON_SHARE, Range, Usual, lowest_plausible_minimum
from regcli.persist.profiling import Statistics
from regcli.persist.schema import UsualRange

# The two subjects of findings that are not columns. No column's name can clash with them.
ROWS = "\0rows"
PREDICTIONS = "\0predictions"


class NewLevels(NamedTuple):
    """The share of the rows in the levels of one column that the history does not have."""

    total: Floats
    by_label: Mapping[str, Floats]  # the largest of them


class Evidence(NamedTuple):
    """What was measured in the batches that are judged, and what is usual for each."""

    statistics: Statistics[Floats]
    usual: Usual
    is_repeated: Bools  # whether the rows are those of a batch in the history
    new_levels: Mapping[str, NewLevels]
    absent: Mapping[str, Bools]  # by column: whether the batch's file lacks it
    # These columns advance with every batch, so their values are not judged.
    period_columns: Collection[str]


class Finding(NamedTuple):
    """A statistic of one batch that is too far from what is usual."""

    code: str  # the rule, as --allow names it
    subject: str  # a column, ROWS or PREDICTIONS
    statistic: str  # its name, or a level's label if the statistic is that level's share
    value: float
    usual: UsualRange | None
    severity: float  # A severity above 1 fails the check.


class _Judgement(NamedTuple):
    """One rule's outcome for every batch. The fields are those of `Finding`."""

    code: str
    subject: str
    statistic: str
    value: Floats
    usual: Range | None
    severity: Floats  # NaN if the rule cannot be applied


class _Tolerance(NamedTuple):
    """How far a statistic may be from its usual range or its saved value."""

    minimum: float  # with a history
    without_history: float
    maximum: float = math.inf  # with a long history, however wide its range is


_MEAN = _Tolerance(0.4, 3)  # in SDs of the column
_EXTREME_VALUE = _Tolerance(3, 8)  # in widths of the column's whole range
_MISSING_SHARE = _Tolerance(0.15, 0.6)  # in shares of the rows
_DUPLICATE_SHARE = _Tolerance(0.02, 0.3)  # in shares of the rows
_LEVEL_SHARE = _Tolerance(0.15, 0.5)  # in shares of the rows
_BIAS = _Tolerance(0.5, 3)  # in SDs of the errors

# These statistics are compared on a log scale, so their tolerances are logs of ratios.
_SMALLER_MEAN = _Tolerance(math.log(2), math.inf, maximum=math.log(2.5))
_LARGER_SD = _Tolerance(math.log(2), math.log(6))
_SMALLER_SD = _Tolerance(math.log(3), math.log(30))
_MORE_ROWS = _Tolerance(math.log(1.25), math.inf, maximum=math.log(1.25))
_FEWER_ROWS = _Tolerance(math.log(1.15), math.inf, maximum=math.log(1.15))
_ERROR_SD = _Tolerance(math.log(1.6), math.log(3))
_WORST_GROUP = _Tolerance(math.log(2), math.log(6))

_WIDTH_FACTOR = 0.6  # With a long history, the tolerance is this share of the usual range's width.
_STANDARD_ERRORS = 4  # the allowance for sampling error

_ENOUGH_EVENTS = 12  # If so many changes of value are expected, their absence is not chance.
_RESCALING_RATIO = 1.35
_SPORADIC_LENIENCY = 5
_MAX_NEW_MISSING_SHARE = 0.04  # in a column that never had a missing value
_MIN_MISSING_ROWS = 2
_MIN_DUPLICATE_ROWS = 3
_MIN_DOUBLED_ROWS = 10

_MAX_NEW_LEVEL_SHARE = 0.1  # for one new level
_MAX_NEW_LEVELS_SHARE = 0.5  # for all of a column's new levels together
_MIN_NEW_LEVEL_ROWS = 3
_WELL_MIXED = 0.85  # of the changes of level that shuffled rows would have
_LARGE_LEVEL_SHARE = 0.25


def find_anomalies(evidence: Evidence) -> list[list[Finding]]:
    """Return, for each batch, a finding for each statistic that is beyond its tolerance."""
    rules = _Rules(evidence)
    judgements = [*rules.rows(), *rules.predictions()]
    # A baseline of version 1 has levels for columns of which it has no statistics.
    for name in dict.fromkeys([*evidence.usual.ranges.columns, *evidence.new_levels]):
        judgements += _ColumnRules(evidence, name).judge()

    findings: list[list[Finding]] = [[] for _ in evidence.is_repeated]
    for code, subject, statistic, value, usual, severity in judgements:
        for batch in np.flatnonzero(severity > 1).tolist():
            in_window = usual.of_window(batch) if usual else None
            finding = Finding(
                code, subject, statistic, float(value[batch]), in_window, float(severity[batch])
            )
            findings[batch].append(finding)
    return [_without_consequences(of_batch) for of_batch in findings]


def _without_consequences(findings: list[Finding]) -> list[Finding]:
    """Leave out that rows are lost if a column's missing values explain it, and so on."""
    absent = {finding.subject for finding in findings if finding.code == "absent"}
    has_missing_values = any(finding.statistic == "gaps" for finding in findings)
    return [
        finding
        for finding in findings
        if not (has_missing_values and (finding.code, finding.statistic) == ("gaps", "used"))
        and (finding.subject not in absent or finding.code == "absent")
    ]


def _fails_if(condition: Bools) -> Floats:
    return np.where(condition, np.inf, 0)


def _share_std_error(n_rows: Floats) -> Floats:
    """Return half of the largest standard error that a share of so many rows can have."""
    return 0.25 / np.sqrt(np.maximum(n_rows, 1))


def _fisher_z(correlation: Floats) -> Floats:
    """Return atanh(r), whose standard error is 1 / √(n - 3). It is kept finite at ±1."""
    return np.arctanh(np.clip(correlation, -0.999, 0.999))


class _Rules:
    """The rules for the rows and for the predictions."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.whole = evidence.statistics.whole
        self.usual_whole = evidence.usual.ranges.whole
        self.n_used = self.whole["n_used"]
        self.has_history = bool(evidence.usual.n_batches.all())
        # The range of a few batches says little about the next one.
        self.width_factor = _WIDTH_FACTOR + 8 / np.maximum(evidence.usual.n_batches - 1, 1)

    def deviation(
        self,
        value: Floats,
        usual: Range | None,
        tolerance: _Tolerance,
        *,
        unit: Floats | float = 1,
        std_error: Floats | float = 0,
        scale: Callable[[Floats], Floats] = np.asarray,
    ) -> Floats:
        """Return how many tolerances a value lies above its usual range, or below it if negative.

        The comparison is made after applying `scale`. On that scale, `unit` is what the tolerance
        is counted in, and `std_error` is the value's standard error.
        """
        if usual is None:
            return np.zeros(len(value))
        if self.has_history:
            low = scale(usual.low)
            high = scale(usual.high)
            width = np.where(np.isfinite(low), high - low, 0)
            allowed = np.maximum(self.width_factor * width, tolerance.minimum * unit)
            allowed = np.fmin(allowed, tolerance.maximum * unit * self.width_factor / _WIDTH_FACTOR)
            # The range already reflects the usual sampling error, so the two are not added.
            allowed = np.maximum(allowed, _STANDARD_ERRORS * std_error)
        else:
            low = scale(usual.value)
            high = low
            allowed = tolerance.without_history * unit + _STANDARD_ERRORS * np.asarray(std_error)

        scaled = scale(value)
        distance = np.where(scaled > high, scaled - high, np.where(scaled < low, scaled - low, 0))
        return np.where(distance == 0, 0, distance / allowed)

    # The rows

    def rows(self) -> Iterator[_Judgement]:
        """Judge the number of rows, the share that can be used, and whether they are duplicates."""
        n_rows = self.whole["rows"]
        has_rows = self.n_used > 0
        yield _Judgement("empty", ROWS, "used", self.n_used, None, _fails_if(~has_rows))

        usual_rows = self.usual_whole.get("rows")
        if usual_rows and self.has_history:
            # A count n has a relative standard error of 1/√n, of which the range reflects a part.
            std_error = usual_rows.low**-0.5 / 3
            compare = partial(self.deviation, n_rows, usual_rows, std_error=std_error, scale=np.log)
            severity = np.where(has_rows, np.maximum(compare(_MORE_ROWS), -compare(_FEWER_ROWS)), 0)
            yield _Judgement("rows", ROWS, "rows", n_rows, usual_rows, severity)

        used = self.whole["used"]
        usual_used = self.usual_whole.get("used")
        std_error = _share_std_error(n_rows)
        deviation = self.deviation(used, usual_used, _MISSING_SHARE, std_error=std_error)
        yield _Judgement("gaps", ROWS, "used", used, usual_used, -deviation * has_rows)

        is_repeated = self.evidence.is_repeated
        yield _Judgement(
            "repeated", ROWS, "repeated", is_repeated.astype(float), None, _fails_if(is_repeated)
        )
        yield from self._duplicates()

    def _duplicates(self) -> Iterator[_Judgement]:
        share = self.whole["duplicates"]
        usual = self.usual_whole.get("duplicates")
        if usual is None:
            # A baseline of version 4 or earlier says only whether every row ever came twice.
            if paired := self.usual_whole.get("paired"):
                is_doubled = (share == 0.5) & (self.n_used >= _MIN_DOUBLED_ROWS)
                is_new = (paired.value == 0) & (paired.high != 1)
                severity = _fails_if(is_doubled & is_new)
                yield _Judgement("doubled", ROWS, "duplicates", share, None, severity)
            return

        # Rows of a few discrete columns repeat by chance, and more often in a larger batch.
        rows = self.usual_whole["rows"]
        highest = usual.high if self.has_history else usual.value
        usual_size = (rows.high if self.has_history else rows.value) * self.usual_whole[
            "used"
        ].value
        by_chance = np.minimum(highest * np.maximum(self.n_used / usual_size, 1), 1)
        std_error = np.sqrt(by_chance * (1 - by_chance) / self.n_used)
        expected = Range(by_chance, np.minimum(usual.low, by_chance), by_chance)
        deviation = self.deviation(share, expected, _DUPLICATE_SHARE, std_error=std_error / 2)
        is_enough = np.rint(share * self.n_used) >= _MIN_DUPLICATE_ROWS
        yield _Judgement("doubled", ROWS, "duplicates", share, usual, deviation * is_enough)

    # The predictions

    def predictions(self) -> Iterator[_Judgement]:
        """Judge the errors that the model makes in predicting each batch."""
        current = self.whole
        usual = self.usual_whole
        if "noise" not in current:
            return
        n_undefined = current["n_undefined"]
        yield _Judgement(
            "undefined", ROWS, "undefined", n_undefined, None, _fails_if(n_undefined > 0)
        )
        if "noise" not in usual:
            return

        # The SD of the residuals understates the errors on new rows, which σ corrects for.
        error_sd = np.fmax(np.fmax(usual["noise"].value, current["sigma"]), math.ulp(0))
        yield from self._judge_bias(error_sd)
        yield from self._judge_error_sd(error_sd)
        if "correlation" in usual:
            yield self._of_predictions("correlation", "correlation", self._lost_correlation())

    def _of_predictions(self, code: str, name: str, severity: Floats) -> _Judgement:
        """Return the judgement on one statistic of the predictions."""
        current = self.whole[name]
        return _Judgement(code, PREDICTIONS, name, current, self.usual_whole[name], severity)

    def _judge_bias(self, error_sd: Floats) -> Iterator[_Judgement]:
        """Judge the mean error, and the ratio of the mean response to the mean prediction."""
        current = self.whole
        usual = self.usual_whole
        row_sd = error_sd / np.sqrt(current["weight"])
        std_error = np.hypot(row_sd / np.sqrt(current["n_scored"]), current["new_level_sd"])
        deviation = self.deviation(
            current["bias"], usual["bias"], _BIAS, unit=row_sd, std_error=std_error
        )
        yield self._of_predictions("bias", "bias", np.abs(deviation))

        if "ratio" in usual:
            mean_prediction = current["response_mean"] - current["bias"]
            deviation = self.deviation(
                current["ratio"],
                usual["ratio"],
                _SMALLER_MEAN,
                std_error=std_error / mean_prediction,
                scale=np.log,
            )
            yield self._of_predictions("bias", "ratio", -deviation)

    def _judge_error_sd(self, error_sd: Floats) -> Iterator[_Judgement]:
        """Judge the size of the errors, in the whole batch and in its worst group."""
        current = self.whole
        usual = self.usual_whole
        new_level_sd = current["new_level_sd"]
        # The growth that σ and the new levels of fixed effects account for is divided out.
        expected_sd = np.hypot(error_sd, new_level_sd * np.sqrt(current["weight"]))
        usual_sd = np.where(usual["noise"].value > 0, usual["noise"].value, error_sd)
        deviation = self.deviation(
            current["noise"] * usual_sd / expected_sd,
            usual["noise"],
            _ERROR_SD,
            std_error=current["n_scored"] ** -0.5 / 2,
            scale=np.log,
        )
        yield self._of_predictions("noisier", "noise", deviation)

        if "worst_group" in current and "worst_group" in usual:
            deviation = self.deviation(
                current["worst_group"], usual["worst_group"], _WORST_GROUP, scale=np.log
            )
            yield self._of_predictions("noisier", "worst_group", deviation * (new_level_sd == 0))

    def _lost_correlation(self) -> Floats:
        """Return more than 1 if the correlation of fitted and observed values has collapsed.

        It must be under half of the lowest usual correlation, and the fall must be more than
        sampling error explains.
        """
        current = self.whole
        usual = self.usual_whole
        correlation = current["correlation"]
        lowest = usual["correlation"].low if self.has_history else usual["correlation"].value
        # The model cannot explain the variance that comes from new levels of fixed effects.
        unexplained = (current["new_level_sd"] / usual["response_sd"].value) ** 2
        lowest = np.where(lowest > 0, np.sqrt(lowest**2 - unexplained), np.nan)

        is_judged = (lowest > 0) & (current["n_scored"] >= _ENOUGH_EVENTS)
        if not self.has_history:
            # A batch that spans less than the baseline correlates less, with errors no larger.
            is_judged &= current["noise"] > usual["noise"].value
        halves_lost = (lowest - correlation) / (lowest / 2)
        z_score = (_fisher_z(lowest) - _fisher_z(correlation)) * np.sqrt(current["n_scored"] - 3)
        critical_z = 1.5 if self.has_history else 3
        return np.where(is_judged, np.minimum(halves_lost, z_score / critical_z), 0)


class _ColumnRules(_Rules):
    """The rules for one column of the history."""

    def __init__(self, evidence: Evidence, name: str) -> None:
        super().__init__(evidence)
        self.name = name
        self.current = evidence.statistics.columns.get(name, {})
        self.usual = evidence.usual.ranges.columns.get(name, {})

    def judge(self) -> Iterator[_Judgement]:
        """Yield a judgement for each rule that applies to the column, whether or not it fails."""
        is_absent = self.evidence.absent.get(self.name)
        if is_absent is not None:
            # It may be a column that was dropped long ago, or that only some files have.
            was_always_there = self.usual["gaps"].high < 1
            severity = _fails_if(is_absent & was_always_there)
            yield _Judgement("absent", self.name, "absent", is_absent.astype(float), None, severity)
        if self.current:
            yield self._missing_values()
        if self.name in self.evidence.period_columns:
            return
        if "min" in self.current and "min" in self.usual:
            judgements = list(self._extreme_values())
            if "sd" in self.usual:
                judgements += self._mean_and_sd()
            leniency = np.where(self._is_sporadic(), _SPORADIC_LENIENCY, 1)
            for judgement in judgements:
                yield judgement._replace(severity=judgement.severity / leniency)
        yield from self._common_levels()
        if self.name in self.evidence.new_levels:
            yield from self._new_levels(self.evidence.new_levels[self.name])

    def _judgement(self, code: str, statistic: str, severity: Floats) -> _Judgement:
        value = self.current[statistic]
        return _Judgement(code, self.name, statistic, value, self.usual.get(statistic), severity)

    def _is_sporadic(self) -> Bools:
        """Return whether the column has zeros in every batch, and nothing else in some, like rain.

        Such a column has a long tail, of which the history shows little.
        """
        maxima = self.usual["max"]
        is_sporadic: Bools = (maxima.low == 0) & (maxima.high != 1) & (self.usual["min"].high == 0)
        return is_sporadic

    def _missing_values(self) -> _Judgement:
        share = self.current["gaps"]
        usual = self.usual.get("gaps")
        n_rows = self.whole["rows"]
        severity = self.deviation(share, usual, _MISSING_SHARE, std_error=_share_std_error(n_rows))
        if usual and self.has_history:
            # Where missing values have been rare, far fewer of them are a sign of a fault.
            allowed = _MAX_NEW_MISSING_SHARE + (2 + self.width_factor) * usual.high
            is_enough = np.rint(share * n_rows) >= _MIN_MISSING_ROWS
            severity = np.fmax(severity, share / allowed * is_enough)
        return self._judgement("gaps", "gaps", severity)

    def _extreme_values(self) -> Iterator[_Judgement]:
        low = self.usual["min"].value
        high = self.usual["max"].value
        widths = _EXTREME_VALUE.minimum if self.has_history else _EXTREME_VALUE.without_history
        # A column that was constant may move by a tenth of its value, and a flag may be raised.
        if_constant = np.where((low == 0) | (low == 1), 1, np.abs(high) / 10)
        allowed = np.where(high > low, widths * (high - low), if_constant)
        # An infinite value makes a term undefined, which is reported as such.
        minimum = self.current["min"]
        maximum = self.current["max"]
        if "noise" in self.whole:
            allowed = np.where(np.isfinite(maximum - minimum), allowed, np.nan)
        yield self._judgement("range", "min", (low - minimum) / allowed)
        yield self._judgement("range", "max", (maximum - high) / allowed)

        if self.has_history:
            minima = self.usual["min"]
            floor = lowest_plausible_minimum(minima.low, minima.high)
            severity = _fails_if((low >= 0) & (minimum < floor))
            yield _Judgement("negative", self.name, "min", minimum, minima, severity)

    def _mean_and_sd(self) -> Iterator[_Judgement]:
        mean = self.current["mean"]
        usual_sd = self.usual["sd"].value
        # The range is not finite if there are no rows, or if some value is infinite.
        is_judged = (usual_sd > 0) & np.isfinite(self.current["max"] - self.current["min"])
        std_error = usual_sd / np.sqrt(self.current["count"])
        shift = self.deviation(mean, self.usual["mean"], _MEAN, unit=usual_sd, std_error=std_error)
        severity = np.fmax(np.fmax(np.abs(shift), self._growth()), self._fall())
        yield self._judgement("mean", "mean", np.where(is_judged, severity, 0))

        yield self._judgement(
            "spread", "sd", np.where(is_judged, self._sd_deviation(_LARGER_SD), 0)
        )
        must_vary = is_judged & self._must_vary()
        is_stuck = self.current["sd"] == 0
        yield self._judgement("stuck", "min", _fails_if(must_vary & is_stuck))
        shrinking = -self._sd_deviation(_SMALLER_SD)
        yield self._judgement("spread", "sd", np.where(must_vary & ~is_stuck, shrinking, 0))

    def _growth(self) -> Floats:
        """Return more than 1 if the mean, the SD and the maximum have all grown by a third."""
        ratios = []
        for statistic in ("mean", "sd", "max"):
            usual = self.usual[statistic]
            highest = usual.high if self.has_history else usual.value
            ratios.append(np.where(highest > 0, self.current[statistic] / highest, 0))
        is_judged = (self.usual["min"].value >= 0) & (self.current["count"] >= 2 * _ENOUGH_EVENTS)
        return np.where(is_judged, np.min(ratios, axis=0) / _RESCALING_RATIO, 0)

    def _fall(self) -> Floats:
        """Return more than 1 if the mean of a positive column has fallen to a fraction.

        On the ordinary scale, a wide range of means would allow any fall, even to zero.
        """
        usual = self.usual["mean"]
        relative_sd = self.usual["sd"].value / usual.value
        std_error = relative_sd / np.sqrt(self.current["count"])
        deviation = self.deviation(
            self.current["mean"], usual, _SMALLER_MEAN, std_error=std_error, scale=np.log
        )
        # A column that comes near zero, such as rainfall, may fall to any fraction.
        stays_positive = (self.usual["min"].value >= 0) & (usual.low > usual.value / 20)
        return np.where(stays_positive & (self.current["mean"] > 0), -deviation, 0)

    def _sd_deviation(self, tolerance: _Tolerance) -> Floats:
        std_error = self.current["count"] ** -0.5
        return self.deviation(
            self.current["sd"], self.usual["sd"], tolerance, std_error=std_error, scale=np.log
        )

    def _must_vary(self) -> Bools:
        """Return whether the column is sure to have several values in a batch of this size.

        That is not so for a rare flag, or for a column that has had one value in some batch.
        """
        change_rate = self.usual.get("changes")
        if change_rate is None or "rows" not in self.usual_whole:
            return np.zeros(len(self.n_used), dtype=bool)
        n_usual = self.usual_whole["rows"].value * self.usual_whole["used"].value
        enough_changes = np.clip(change_rate.value * n_usual / 2, 1, _ENOUGH_EVENTS)
        expected_changes = change_rate.value * self.current.get("count", self.n_used)
        must_vary: Bools = (expected_changes >= enough_changes) & (change_rate.low != 0)
        return must_vary

    def _common_levels(self) -> Iterator[_Judgement]:
        """Judge the share of each level that was common in the history."""
        std_error = _share_std_error(self.n_used)
        must_vary = self._must_vary()
        for label, usual in self.evidence.usual.ranges.levels.get(self.name, {}).items():
            share = self.evidence.statistics.levels.get(self.name, {}).get(label)
            if share is None:
                continue
            is_common = usual.value >= COMMON_SHARE
            was_never_alone = (usual.value < 1) & (usual.high != 1)
            is_stuck = is_common & (share == 1) & was_never_alone & must_vary
            yield _Judgement("stuck", self.name, label, share, usual, _fails_if(is_stuck))

            is_expected = self._is_in_every_batch(usual, must_vary)
            severity = np.abs(self.deviation(share, usual, _LEVEL_SHARE, std_error=std_error))
            lowest_share = usual.low if self.has_history else usual.value / 2
            vanishing = self.n_used * lowest_share / _ENOUGH_EVENTS * 2
            severity = np.where(is_expected & (share == 0), np.fmax(severity, vanishing), severity)
            is_judged = is_common & ~is_stuck & (is_expected | self.has_history)
            yield _Judgement("levels", self.name, label, share, usual, severity * is_judged)

    def _is_in_every_batch(self, share: Range, must_vary: Bools) -> Bools:
        """Return whether every batch should have a level whose usual share this is.

        Without a history, a level that comes in runs may be seasonal. It is then expected only if
        it is large, or if the batch is about as long as the baseline.
        """
        if self.has_history:
            return share.low > share.value / 4

        common_levels = self.evidence.usual.ranges.levels[self.name].values()
        change_rate_if_shuffled = 1 - sum(level.value**2 for level in common_levels)
        is_well_mixed = self.usual["changes"].value > _WELL_MIXED * change_rate_if_shuffled
        is_long_batch = 2 * self.whole["rows"] > self.usual_whole["rows"].value
        is_large = share.value >= _LARGE_LEVEL_SHARE
        return must_vary & (is_well_mixed | is_long_batch | is_large)

    def _new_levels(self, new: NewLevels) -> Iterator[_Judgement]:
        """Judge the levels that the history lacks. In a column of names, that is usual."""
        usual_share = np.zeros(1)
        if "new" in self.usual:
            usual_share = np.nan_to_num(self.usual["new"].high) * (1 + self.width_factor)
        together = new.total / np.maximum(_MAX_NEW_LEVELS_SHARE, usual_share)
        together = together * (np.rint(new.total * self.n_used) >= _MIN_NEW_LEVEL_ROWS)
        for label, share in new.by_label.items():
            alone = share / np.maximum(_MAX_NEW_LEVEL_SHARE, usual_share)
            alone = alone * (np.rint(share * self.n_used) >= _MIN_NEW_LEVEL_ROWS)
            severity = np.where(share > 0, np.maximum(alone, together), 0)
            yield _Judgement("levels", self.name, label, share, None, severity)
