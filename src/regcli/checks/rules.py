"""What is unusual in a batch: how far each statistic may move, and a rule for each condition.

How far each figure of a delivery may move. docs/ci.md has the same rules in words.

With a history, a figure may leave its usual range by as much as that range is wide, or by more if
there were few deliveries. Without one, it has a wide margin around its saved value. Either way a
small delivery gets room for chance.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from regcli.persist.schema import BatchStatistics, Profile, UsualRange

_WIDENING = 0.6
_STANDARD_ERRORS = 4  # of room for chance

ROWS, ERRORS = "\0rows", "\0errors"  # subjects that are no columns
_SURE_CHANGES = 12  # expected between neighbouring rows, before their absence means something
_LEAST_PAIRED_ROWS = 10
_NEW_LEVEL, _NEW_LEVELS, _LEAST_NEW_ROWS = 0.1, 0.5, 3
_WELL_MIXED, _LARGE_SHARE = 0.85, 0.25
_UNIT_RATIO = 1.35


class Margin(NamedTuple):
    least: float  # with a history
    alone: float  # without one
    most: float = math.inf  # with a long history, however wide its range


MEAN = Margin(0.4, 3)  # in SDs of the column
EXTREME = Margin(3, 8)  # in widths of the column's whole range
WIDER, NARROWER = Margin(math.log(2), math.log(6)), Margin(math.log(3), math.log(30))  # of its SD
GAPS = Margin(0.15, 0.6)  # in shares of the rows
SHARE = Margin(0.15, 0.5)
ROW_COUNT = Margin(math.log(1.25), math.inf, most=math.log(1.25))
BIAS = Margin(0.5, 3)  # in SDs of the errors
NOISE = Margin(math.log(1.6), math.log(3))
WORST_GROUP = Margin(math.log(2), math.log(6))


def logarithm(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


class Judge(NamedTuple):
    deliveries: int

    def excess(
        self,
        value: float,
        usual: UsualRange | None,
        margin: Margin,
        *,
        unit: float = 1,
        chance: float = 0,
        scale: Callable[[float], float] = float,
    ) -> float:
        """How many margins the value lies above the usual range, or if negative below it.

        `unit` is what the margin counts in, and `chance` the value's standard error on `scale`.
        """
        if usual is None or math.isnan(value) or math.isnan(usual.value) or math.isnan(unit):
            return 0
        if math.isnan(usual.low):
            low = high = scale(usual.value)
            room = margin.alone * unit + _STANDARD_ERRORS * chance
        else:
            low, high = scale(usual.low), scale(usual.high)
            width = high - low if math.isfinite(low) else 0
            widest = margin.most * unit * self.widening / _WIDENING
            room = min(max(self.widening * width, margin.least * unit), widest)
            room = max(room, _STANDARD_ERRORS * chance)  # the range has the usual chance in it
        there = scale(value)
        beyond = there - high if there > high else there - low if there < low else 0
        return beyond / room if room else math.copysign(math.inf, beyond) if beyond else 0

    @property
    def widening(self) -> float:
        """A range of few deliveries says little of the next."""
        return _WIDENING + 8 / (self.deliveries - 1)


class Delivery(NamedTuple):
    figures: BatchStatistics[float]
    used: float  # the complete rows
    scored: float  # those that the model can predict
    undefined: float
    guessed: float  # the SD that new levels of fixed effects add to the errors
    is_repeated: bool
    new_levels: Mapping[str, Mapping[str, float]]  # of factors and groups, with their shares
    times: Sequence[str]  # dates, and the column of --time: they move on with every delivery
    sigma: float  # the model's own
    worst_group: str = ""


class Finding(NamedTuple):
    code: str
    subject: str  # a column, ROWS or ERRORS
    figure: str  # its name; for the code `levels`, a label
    value: float
    usual: UsualRange | None
    severity: float  # 1 is the limit


def findings(delivery: Delivery, profile: Profile) -> list[Finding]:
    judge = Judge(profile.deliveries)
    found = [*_of_rows(delivery, profile, judge), *_of_errors(delivery, profile, judge)]
    for name, usual in profile.columns.items():
        if name in delivery.figures.columns:
            column = _Column(name, delivery, profile, judge, usual)
            found += [*column.gaps(), *column.numbers(), *column.levels()]
    for name, shares in delivery.new_levels.items():
        found += _of_new_levels(name, shares, delivery.used)
    found = [finding for finding in found if finding.severity > 1]
    if any(own.figure == "gaps" for own in found):  # which is why rows are left out
        found = [own for own in found if (own.code, own.figure) != ("gaps", "used")]
    return found


def _of_rows(delivery: Delivery, profile: Profile, judge: Judge) -> Iterator[Finding]:
    now, usual = delivery.figures.whole, profile.whole
    rows, history = now["rows"], usual.get("rows")
    if not delivery.used:
        yield Finding("empty", ROWS, "used", 0, None, math.inf)
    elif history and profile.deliveries:
        excess = judge.excess(
            rows, history, ROW_COUNT, chance=history.low**-0.5 / 2, scale=logarithm
        )
        yield Finding("rows", ROWS, "rows", rows, history, abs(excess))
    used = -judge.excess(now["used"], usual.get("used"), GAPS, chance=_of_share(rows))
    yield Finding(
        "gaps", ROWS, "used", now["used"], usual.get("used"), used if delivery.used else 0
    )
    if delivery.is_repeated:
        yield Finding("repeated", ROWS, "repeated", 1, None, math.inf)
    paired = usual.get("paired")
    is_new = paired is not None and not paired.value and paired.high != 1
    if now["paired"] == 1 and is_new and delivery.used >= _LEAST_PAIRED_ROWS:
        yield Finding("doubled", ROWS, "paired", 1, None, math.inf)
    if delivery.undefined:
        yield Finding("undefined", ROWS, "undefined", delivery.undefined, None, math.inf)


class _Column(NamedTuple):
    name: str
    delivery: Delivery
    profile: Profile
    judge: Judge
    usual: Mapping[str, UsualRange]

    @property
    def now(self) -> Mapping[str, float]:
        return self.delivery.figures.columns[self.name]

    def finding(self, code: str, figure: str, severity: float) -> Finding:
        return Finding(code, self.name, figure, self.now[figure], self.usual.get(figure), severity)

    def gaps(self) -> Iterator[Finding]:
        chance = _of_share(self.delivery.figures.whole["rows"])
        excess = self.judge.excess(self.now["gaps"], self.usual.get("gaps"), GAPS, chance=chance)
        yield self.finding("gaps", "gaps", excess)

    def numbers(self) -> Iterator[Finding]:
        now, usual, judge, rows = self.now, self.usual, self.judge, self.delivery.used
        if "min" not in now or "min" not in usual or self.name in self.delivery.times:
            return
        if not math.isfinite(now["max"] - now["min"]):  # no rows, or undefined ones
            return
        low, high = usual["min"].value, usual["max"].value
        margin = EXTREME.least if self.profile.deliveries else EXTREME.alone
        room = margin * (high - low) or abs(high) / 10 or math.ulp(0)
        yield self.finding("range", "min", (low - now["min"]) / room)
        yield self.finding("range", "max", (now["max"] - high) / room)
        if "sd" not in usual or not (sd := usual["sd"].value) > 0:
            return
        excess = judge.excess(now["mean"], usual["mean"], MEAN, unit=sd, chance=sd / rows**0.5)
        yield self.finding("mean", "mean", max(abs(excess), self.rescaling()))
        wider = judge.excess(now["sd"], usual["sd"], WIDER, chance=rows**-0.5, scale=logarithm)
        yield self.finding("spread", "sd", wider)
        if self.must_vary() and now["sd"] == 0:
            yield self.finding("stuck", "min", math.inf)
        elif self.must_vary():
            narrower = judge.excess(
                now["sd"], usual["sd"], NARROWER, chance=rows**-0.5, scale=logarithm
            )
            yield self.finding("spread", "sd", -narrower)

    def rescaling(self) -> float:
        """Above 1 if the mean, the SD and the largest value have all grown by a third."""
        usual = {name: self.usual[name] for name in ("mean", "sd", "max")}
        if self.usual["min"].value < 0 or self.delivery.used < 2 * _SURE_CHANGES:
            return 0
        tops = {n: own.value if math.isnan(own.high) else own.high for n, own in usual.items()}
        return (
            min(self.now[name] / top for name, top in tops.items()) / _UNIT_RATIO
            if all(tops.values())
            else 0
        )

    def must_vary(self) -> bool:
        """Not so a rare flag, or a column that has one value in each delivery."""
        changes, whole = self.usual.get("changes"), self.profile.whole
        if changes is None or "rows" not in whole:
            return False
        in_all = changes.value * whole["rows"].value * whole["used"].value
        return changes.value * self.delivery.used >= min(_SURE_CHANGES, max(in_all / 2, 1))

    def is_steady(self, share: float) -> bool:
        """Without a history: whether every delivery should have a level of this share.

        One that comes in runs may be seasonal, unless the delivery is as long as the baseline.
        """
        whole, common = self.profile.whole, self.profile.levels[self.name]
        if_shuffled = 1 - sum(own.value**2 for own in common.values())
        mixed = self.usual["changes"].value > _WELL_MIXED * if_shuffled
        as_long = 2 * self.delivery.figures.whole["rows"] > whole["rows"].value
        return self.must_vary() and (mixed or as_long or share >= _LARGE_SHARE)

    def levels(self) -> Iterator[Finding]:
        rows, shares = self.delivery.used, self.delivery.figures.levels.get(self.name, {})
        common = self.profile.levels.get(self.name, {})
        for label, share in shares.items() if rows else ():
            usual = common[label]
            steady = (
                usual.low > usual.value / 4
                if self.profile.deliveries
                else self.is_steady(usual.value)
            )
            if share == 1 and usual.value < 1 and usual.high != 1 and self.must_vary():
                yield Finding("stuck", self.name, label, share, usual, math.inf)
            elif steady or self.profile.deliveries:
                excess = self.judge.excess(share, usual, SHARE, chance=_of_share(rows))
                expected = rows * (usual.low if self.profile.deliveries else usual.value / 2)
                gone = expected / _SURE_CHANGES * 2 if steady and not share else 0
                yield Finding("levels", self.name, label, share, usual, max(abs(excess), gone))


def _of_new_levels(name: str, shares: Mapping[str, float], rows: float) -> Iterator[Finding]:
    """The model cannot predict them."""
    together = sum(shares.values())
    for label, share in shares.items() if together * rows >= _LEAST_NEW_ROWS else ():
        severity = share / _NEW_LEVEL if share * rows >= _LEAST_NEW_ROWS else 0
        yield Finding("levels", name, label, share, None, max(severity, together / _NEW_LEVELS))


def _of_errors(delivery: Delivery, profile: Profile, judge: Judge) -> Iterator[Finding]:
    now, usual, rows = delivery.figures.whole, profile.whole, delivery.scored
    if not rows or "noise" not in usual:
        return

    def finding(code: str, figure: str, severity: float) -> Finding:
        return Finding(code, ERRORS, figure, now[figure], usual[figure], severity)

    # Residuals understate the errors on new rows, for which σ allows.
    noise, guessed = max(usual["noise"].value, delivery.sigma, math.ulp(0)), delivery.guessed
    of_row = noise / now["weight"] ** 0.5
    chance = math.hypot(of_row / rows**0.5, guessed)
    bias = judge.excess(now["bias"], usual["bias"], BIAS, unit=of_row, chance=chance)
    yield finding("bias", "bias", abs(bias))
    allowed_for = math.hypot(noise, guessed * now["weight"] ** 0.5) / (
        usual["noise"].value or noise
    )
    noisier = judge.excess(
        now["noise"] / allowed_for,
        usual["noise"],
        NOISE,
        chance=rows**-0.5 / 2,
        scale=logarithm,
    )
    yield finding("noisier", "noise", noisier)
    if "worst_group" in now and "worst_group" in usual and not guessed:
        worst = judge.excess(now["worst_group"], usual["worst_group"], WORST_GROUP, scale=logarithm)
        yield finding("noisier", "worst_group", worst)
    if "correlation" in usual:
        yield finding("correlation", "correlation", _lost_correlation(delivery, usual))


def _lost_correlation(delivery: Delivery, usual: Mapping[str, UsualRange]) -> float:
    """Above 1 if it is under half of the least that is usual, by more than chance explains."""
    now, own = delivery.figures.whole, usual["correlation"]
    least = own.value if math.isnan(own.low) else own.low
    response_sd = usual["response_sd"].value
    if not (least > 0 and response_sd > 0):  # as when the response is constant beside an offset
        return 0
    least = math.sqrt(max(least**2 - (delivery.guessed / response_sd) ** 2, 0))
    if math.isnan(now["correlation"]) or not least > 0 or delivery.scored < _SURE_CHANGES:
        return 0
    if math.isnan(own.low) and now["noise"] <= usual["noise"].value:
        return 0  # a delivery that spans less than the whole history correlates less
    fall = math.atanh(min(least, 0.999)) - math.atanh(max(min(now["correlation"], 0.999), -0.999))
    chances = 3 if math.isnan(own.low) else 1.5
    return min(
        (least - now["correlation"]) / (least / 2), fall * math.sqrt(delivery.scored - 3) / chances
    )


def _of_share(rows: float) -> float:
    """Half the largest standard error of a share."""
    return 0.25 / math.sqrt(max(rows, 1))
