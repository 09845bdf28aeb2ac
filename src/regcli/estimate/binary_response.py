"""A response with two labels, such as Yes and No, which logit and probit read as 1 and 0."""

from collections.abc import Sequence

from regcli.errors import DataError, counted, listed, quoted
from regcli.formula.terms import ResponseLevels
from regcli.formula.tokens import quote_text
from regcli.formula.variables import Variable
from regcli.sources.keys.levels import success_label


def response_levels(response: Variable, labels: Sequence[str], family: str) -> ResponseLevels:
    """Decide which of a response's labels, given in level order, are 1 and which are 0."""
    success = success_label(labels)
    if success is None:
        raise _not_two_levels(response, labels, family)
    ones = tuple(label for label in labels if label.casefold() == success.casefold())
    zeros = tuple(label for label in labels if label not in ones)
    return ResponseLevels(ones, zeros)


def text_response_error(response: Variable, labels: Sequence[str]) -> DataError:
    """Return the error for a response of labels in a model that needs numbers."""
    message = f"the response {response.label} holds text, such as {quoted(labels[0])}"
    success = success_label(labels)
    if success is None:
        return DataError(message, hint=f"It must be numeric. {_one_against_the_rest(response)}")

    ones, _ = response_levels(response, labels, "logit")
    condition = " | ".join(f"{response.key} == {quote_text(label)}" for label in ones)
    hint = (
        f"To model the probability of {quoted(success)}, use --family logit.\n"
        f"To fit it as 1 and 0 instead, write the response as I({condition})."
    )
    return DataError(message, hint=hint)


def _not_two_levels(response: Variable, labels: Sequence[str], family: str) -> DataError:
    shown = listed(list(map(quoted, labels)))
    message = (
        f"--family {family} needs a response with two outcomes, but {response.label} has "
        f"{counted(len(labels), 'label')} in the rows used: {shown}"
    )
    if len(labels) < 3:
        return DataError(message)
    hint = (
        f"{_one_against_the_rest(response)}\n"
        f"To compare two levels A and B, choose their rows with --where "
        f"\"{response.key} %in% c('A', 'B')\"."
    )
    return DataError(message, hint=hint)


def _one_against_the_rest(response: Variable) -> str:
    return f"To model one level A against all the others, write I({response.key} == 'A')."
