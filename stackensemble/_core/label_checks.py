"""Catch labels that were damaged on their way through a file or a cast to `str`."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

#: What `str` makes of a missing cell. "None" is left out, as it is a common name for a class.
_MISSING = ("nan", "NaN", "<NA>", "NaT")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_COLLECTION = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)|(?:frozen)?set\((.*)\)", re.DOTALL)
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|[\d.]+|True|False|[^,\s][^,]*""")


def check_spellings(labels: list[str], *, are_tags: bool) -> None:
    """Refuse classes that cannot be meant, and warn of those that probably are not."""
    if missing := [label for label in labels if label in _MISSING]:
        raise ValueError(
            f"y has the label {missing[0]!r}, which is how astype(str) writes a missing cell. "
            "Drop those rows; or, if it is the name of a class, rename it."
        )
    if twins := _groups(labels, _without_decimals):
        raise ValueError(
            f"The labels {', '.join(map(str, twins))} are one number, written in two ways. "
            "Write each class in one way, for example with pd.to_numeric(y)."
        )
    if twins := _groups(labels, _plain):
        warnings.warn(
            "These labels differ only in case or spacing, and are kept as separate classes: "
            + ", ".join(map(str, twins)),
            stacklevel=5,
        )
    if not are_tags:
        _refuse_printed_tags(labels)
        _warn_of_joined_tags(labels)


def refuse_respelt_labels(unknown: Iterable[Any], known: Iterable[Any]) -> None:
    """Such a label would count as a class of its own, on which every answer is wrong."""
    by_spelling = {_plain(label): label for label in known}
    if pairs := [(new, by_spelling[_plain(new)]) for new in unknown if _plain(new) in by_spelling]:
        listed = ", ".join(f"{new!r} and {old!r}" for new, old in pairs[:5])
        raise ValueError(
            f"Some labels of y and of the model differ only in case, spacing or type: {listed}. "
            "Write y as it was written for fit."
        )


def _without_decimals(label: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else label


def _plain(label: Any) -> str:
    visible = "".join(c for c in str(label) if c.isprintable() or c.isspace())
    return _without_decimals(unicodedata.normalize("NFC", " ".join(visible.split())).casefold())


def _groups(labels: list[str], key: Callable[[str], str]) -> list[list[str]]:
    """The labels that share their key with another."""
    by_key = defaultdict(list)
    for label in labels:
        by_key[key(label)].append(label)
    return [group for group in by_key.values() if len(group) > 1]


def _refuse_printed_tags(labels: list[str]) -> None:
    """Lists, sets and arrays, as a CSV file holds them. Ranges and pairs are ordinary labels."""
    matches = [_COLLECTION.fullmatch(label.strip()) for label in labels]
    items = [_ITEM.findall(match[match.lastindex or 0]) for match in matches if match]
    if len(items) < len(labels):
        return
    is_quoted = any(label.lstrip()[:2] in ("['", '["', "{'") for label in labels)
    cells = {item.rstrip("0.") for row in items for item in row}
    is_indicator = len(items[0]) > 1 and cells <= {"", "1", "True", "False"}
    if is_quoted or is_indicator or len(set(map(len, items))) > 1:
        raise ValueError(
            f"y holds tags that were saved as text, such as {max(labels, key=len)!r:.80}. Turn "
            "each into a list first, for example with ast.literal_eval; or, for the text of a "
            """NumPy array, with re.findall(r"'([^']*)'", text)."""
        )


def _warn_of_joined_tags(labels: list[str]) -> None:
    known = set(labels)
    for label in labels:
        if separator := re.search(r"\s*[,;|+]\s*", label):
            parts = label.split(separator.group())
            if len(known.intersection(parts)) > 1:
                warnings.warn(
                    f"The label {label!r} looks like the tags {parts} joined, but is learnt as a "
                    f"class of its own. To learn tags, pass [label.split({separator.group()!r}) "
                    "for label in y].",
                    stacklevel=6,
                )
                return
