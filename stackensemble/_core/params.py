"""Rules for parameters, each able to say what it allows."""

import inspect
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer_names


@dataclass(frozen=True)
class Rule:
    allowed: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            f"{self.allowed} or {other.allowed}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def check_params(owner: str, rules: Mapping[str, Rule], values: Mapping[str, Any]) -> None:
    for name, rule in rules.items():
        if not rule.accepts(values[name]):
            raise ValueError(
                f"The {name!r} parameter of {owner} must be {rule.allowed}. "
                f"Got {values[name]!r:.200} instead."
            )


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(low: int, high: float = math.inf) -> Rule:
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(f"an integer {bounds}", lambda value: is_integer(value) and low <= value <= high)


def _number(bounds: str, within: Callable[[Any], bool]) -> Rule:
    return Rule(
        f"a number {bounds}",
        lambda value: isinstance(value, Real) and not isinstance(value, bool) and within(value),
    )


def one_of(*options: str) -> Rule:
    allowed = ", ".join(map(repr, options))
    return Rule(
        allowed if len(options) == 1 else f"one of {allowed}",
        lambda value: isinstance(value, str) and value in options,
    )


def estimator_with(*methods: str) -> Rule:
    return Rule(
        f"an estimator instance with {' and '.join(methods)}",
        lambda value: not isinstance(value, type) and all(hasattr(value, m) for m in methods),
    )


def list_of(rule: Rule) -> Rule:
    return Rule(
        f"a non-empty list, each item {rule.allowed}",
        lambda value: isinstance(value, list | tuple) and value and all(map(rule.accepts, value)),
    )


def as_names(columns: Any) -> list[Any]:
    """A parameter that `COLUMNS` accepts, as a list."""
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def _is_scoring(value: Any) -> bool:
    if isinstance(value, str):
        return value in get_scorer_names()
    # A scorer's first argument is the estimator. A bare metric's is the truth.
    return callable(value) and next(iter(inspect.signature(value).parameters), "") != "y_true"


NONE = Rule("None", lambda value: value is None)
AUTO = one_of("auto")
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
STRING = Rule("a string", lambda value: isinstance(value, str))
PATH = Rule("a path", lambda value: isinstance(value, str | os.PathLike) and str(value))
POSITIVE = _number("above 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE = _number("of at least 0", lambda value: 0 <= value < math.inf)
SHARE = _number("in [0, 1)", lambda value: 0 <= value < 1)
PROPORTION = _number("in (0, 1]", lambda value: 0 < value <= 1)
FRACTION = _number("in (0, 1)", lambda value: 0 < value < 1)
N_JOBS = Rule("a non-zero integer", lambda value: is_integer(value) and value != 0) | NONE
VERBOSE = AUTO | BOOLEAN | integer(0)
MEMORY = BOOLEAN | NONE | PATH
SEED = (
    integer(0, 2**32 - 1)
    | Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
    | NONE
)
SCORING = Rule(
    "a name from sklearn.metrics.get_scorer_names(), or a scorer such as make_scorer(metric)",
    _is_scoring,
)
CLASSIFIER = estimator_with("fit", "predict", "get_params")
COLUMNS = (
    STRING
    | list_of(Rule("a column's name", lambda value: isinstance(value, str) or is_integer(value)))
    | Rule("a pandas Index", lambda value: isinstance(value, pd.Index) and len(value))
    | NONE
)
CLASS_WEIGHT = (
    one_of("balanced")
    | Rule(
        "a dict from label to a weight of at least 0",
        lambda value: isinstance(value, dict) and all(map(NON_NEGATIVE.accepts, value.values())),
    )
    | NONE
)
