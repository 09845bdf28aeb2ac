"""Whether the instruments can tell the instrumented terms' coefficients."""

from functools import partial

import numpy as np

from regcli.design.slots import Role
from regcli.errors import DataError, counted, listed
from regcli.estimate.failures import Failures
from regcli.formula.terms import term_label
from regcli.numeric.arrays import Bools, any_each
from regcli.stats.estimates import Dispersion, Estimates
from regcli.stats.first_stage import FirstStage
from regcli.words.collinearity import describe_dependency


def require_identified(first: FirstStage, failures: Failures) -> None:
    """An instrument of several columns, such as a factor, may lose some of them."""
    solution = first.solution
    design, kept = solution.problem.design, solution.decomposition.kept
    formula, names = design.formula, design.coding.names
    instrumented = design.active & (design.roles == Role.INSTRUMENTED)
    instruments = listed(list(map(term_label, formula.instruments)))
    others = "the other predictors" + (" and the fixed effects" if formula.effects else "")

    def named(slots: Bools) -> str:
        return listed([names[slot] for slot in np.flatnonzero(slots)])

    def collinear(slot: int, group: int) -> DataError:
        unit = Dispersion(np.ones(len(kept)), np.zeros(len(kept), dtype=bool))
        reason = describe_dependency(Estimates(solution, unit), group, slot)
        return DataError(f"the instrument {reason}", hint="Leave it out, or find another.")

    def absorbed(group: int) -> DataError:
        terms = named(first.absorbed[group] & instrumented[group])
        return DataError(f"{others} leave nothing of {terms} for an instrument to move")

    def too_few(group: int) -> DataError:
        have, need = first.instruments[group].sum(), instrumented[group].sum()
        return DataError(
            f"there {'is' if have == 1 else 'are'} {counted(have, 'instrument')} ({instruments}) "
            f"for {need} instrumented terms ({named(instrumented[group])})",
            hint="Each instrumented term needs an instrument of its own.",
        )

    def unmoved(group: int) -> DataError:
        terms = named(instrumented[group] & ~first.second_stage.kept[group])
        return DataError(f"the instruments ({instruments}) do not move {terms} apart from {others}")

    for term, slots in zip(formula.terms, design.coding.term_slots, strict=True):
        if term in formula.instruments:
            for slot in slots.tolist():
                lost = ~any_each(kept[:, slots]) & design.active[:, slot]
                failures.add(lost, partial(collinear, slot))
    failures.add(any_each(first.absorbed & instrumented), absorbed)
    failures.add(first.instruments.sum(axis=1) < instrumented.sum(axis=1), too_few)
    failures.add(any_each(instrumented & ~first.second_stage.kept), unmoved)
