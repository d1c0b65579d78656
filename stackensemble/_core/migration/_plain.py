"""Find and make the plain data that a migration edits."""

from collections.abc import Iterator
from typing import Any

Attributes = dict[str, Any]


def record(tag: str, **fields: Any) -> Attributes:
    return {"__record__": tag} | fields


def records(value: Any, tag: str) -> Iterator[Attributes]:
    """Every record with this tag, at any depth. Edit them to add, drop or rename a field."""
    if type(value) is dict and value.get("__record__") == tag:
        yield value
    elif type(value) in (dict, list, tuple):
        for item in value.values() if type(value) is dict else value:
            yield from records(item, tag)


def is_fitted(attributes: Attributes) -> bool:
    return any(name.endswith("_") for name in attributes)
