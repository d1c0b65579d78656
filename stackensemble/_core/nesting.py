"""Look inside an estimator, at the values and the other estimators among its parameters."""

from collections.abc import Iterator
from typing import Any

#: A longer list is data, such as stop words, and is not searched.
_LONGEST_LIST = 1_000


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def leaves(value: Any) -> Iterator[Any]:
    """A value and all within it, through estimators, steps and grids."""
    yield value
    if is_estimator(value):
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple) and len(value) <= _LONGEST_LIST:
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)


def nested(estimator: Any) -> list[Any]:
    """The estimator and every estimator among its parameters, at any depth."""
    return list(filter(is_estimator, leaves(estimator)))
