"""Hints for a formula that hides what its columns are, so that the findings would mislead."""

from collections.abc import Mapping, Sequence

from regcli.diagnostics.row_order import words_of
from regcli.diagnostics.stored_terms import Product
from regcli.explain.predictors import Predictor
from regcli.explain.sentences import Context
from regcli.formula.syntax import quote_name

# Counts and ratings are small whole numbers too, so only a column's name can mark it as codes.
_CATEGORY_WORDS = {
    *("category", "cat", "code", "group", "grp", "type", "id"),
    *("race", "ethnicity", "ethnic", "religion", "marital", "party", "nationality"),
    *("region", "state", "country", "county", "district", "site", "location", "origin"),
    *("occupation", "occ", "industry", "sector", "department", "brand", "colour", "color"),
    *("treatment", "trt", "arm", "condition", "method", "diet", "block", "species", "variety"),
}
_COUNT_WORDS = {"n", "num", "number", "count", "per", "in", "age", "size"}
_MAX_CODE_RANGE = 60


def hint_at_codes(predictors: Sequence[Predictor], context: Context) -> list[str]:
    """Point out the numeric predictors whose names and values suggest codes for categories."""
    sentences = []
    for predictor in predictors:
        if not _is_plain_number(predictor) or not _names_a_category(predictor.name):
            continue
        distribution = context.distributions[predictor.name]
        low = distribution.minimum[context.group]
        high = distribution.maximum[context.group]
        if distribution.is_whole[context.group] and low >= 0 and 2 <= high - low <= _MAX_CODE_RANGE:
            sentences.append(
                f"The model treats {context.name(predictor)} as a number ({low:.0f} to "
                f"{high:.0f}). If its values are codes for categories, write "
                f"C({quote_name(predictor.name)}) in the formula."
            )
    return sentences


def _is_plain_number(predictor: Predictor) -> bool:
    return predictor.has_slope and predictor.variables[0].column == predictor.name


def _names_a_category(name: str) -> bool:
    words = words_of(name)
    return bool(words) and words[-1] in _CATEGORY_WORDS and _COUNT_WORDS.isdisjoint(words)


def hint_at_products(
    predictors: Sequence[Predictor], products: Mapping[str, Product], context: Context
) -> list[str]:
    """Point out the predictors that are stored products, whose factors cannot change alone."""
    sentences = []
    for predictor in predictors:
        product = products.get(predictor.name)
        if product is None or product.first == product.second:
            continue
        first = context.labels(product.first)
        second = context.labels(product.second)
        sentences.append(
            f"The column {context.name(predictor)} is the interaction of {first} and {second}, so "
            "the estimate for each of those two applies only where the other is 0. To have them "
            f"interpreted together, write {quote_name(product.first)}:{quote_name(product.second)} "
            "in its place."
        )
    return sentences
