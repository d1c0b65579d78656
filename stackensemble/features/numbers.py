"""Read numbers as people write them: "1.234,50", "$12", "12 kg", "12%" or "2:30 PM"."""

import datetime
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.persistence import Record

#: The share of the cells with a digit that must be written in one way, for that to be the column's.
MOST_CELLS = 0.9

_CLOCK = re.compile(
    r"(-?\d+ days?,? \+?)?(\d{1,3}:[0-5]\d)(:[0-5]\d(?:\.\d+)?)? ?([ap]\.?m\.?)?", re.I
)
_SIGNS = str.maketrans("−٫٬", "-.,")  # The minus sign, and the two Arabic separators.
# A word before the number needs a space or a full stop, or it is more likely a code such as A12.
_UNIT = re.compile(r"^[^\W\d]+(?:\.|(?= ))|(?<=[\d ])(?![eE][+-]?\d)[°/]?[^\W\d]\S*$")
_ROUGHLY = re.compile(r"^[<>~≈≤≥]=? ?|(?<=\d)\+$")


@dataclass(frozen=True)
class NumberFormat(Record, tag="number format"):
    """How a column writes its numbers.

    Attributes
    ----------
    decimal : {".", ",", None}
        None if the training rows did not show it.
    unit : str
        A word that stands before or after them, such as "kg".
    """

    decimal: str | None = None
    unit: str = ""

    @classmethod
    def detect(cls, texts: list[str]) -> Self:
        """From a column's distinct cells that are text and have a digit."""
        units = Counter(unit for text in texts for unit in _UNIT.findall(_without_symbols(text)))
        unit = next((u for u, n in units.most_common(1) if n >= MOST_CELLS * len(texts)), "")
        bare = [_bare(text, unit) for text in texts]
        point, comma = ([_digits(text, mark) for text in bare] for mark in ".,")
        only_point, only_comma = (
            sum(1 for own, other in zip(*pair, strict=True) if own and not other)
            for pair in [(point, comma), (comma, point)]
        )
        if only_point or only_comma:
            return cls("." if only_point >= only_comma else ",", unit)
        # What is left is like 1.234. Beside 950, that is over a thousand. Alone, either reading
        # puts the cells in the same order.
        if any("." in text for text in bare):
            return cls("," if any(text.isdecimal() for text in bare) else ".", unit)
        return cls("." if any("," in text for text in bare) else None, unit)

    def spell(self, text: str) -> str | None:
        """The number as Python writes it, or None if the text is no number in this format."""
        bare = _bare(text, self.unit)
        if self.decimal is not None:
            return _digits(bare, self.decimal)
        point, comma = _digits(bare, "."), _digits(bare, ",")
        return None if point and comma and "," in bare else point or comma

    def conflicts_with(self, text: str) -> bool:
        """Whether a text is a number, but one that this format cannot be sure of."""
        bare = _bare(text, self.unit)
        return self.spell(text) is None and any(_digits(bare, mark) for mark in ".,")

    def read(self, cell: Any) -> float:
        """A time of day or a duration is its seconds. What is no number is NaN."""
        if isinstance(cell, datetime.time):
            cell = cell.replace(tzinfo=None).isoformat()
        if isinstance(cell, datetime.timedelta | np.timedelta64):
            return pd.Timedelta(cell).total_seconds()
        if not isinstance(cell, str):
            return float(cell) if hasattr(cell, "__float__") else np.nan
        if clock := _CLOCK.fullmatch(" ".join(cell.split())):
            days, minutes, seconds, half = clock.groups("")
            total = pd.Timedelta(f"{days}{minutes}{seconds or ':00'}").total_seconds()
            noon = 12 * 3600
            return total % noon + noon * (half[0] in "pP") if half else total
        return float(self.spell(cell) or "nan")


def currencies(text: str) -> set[str]:
    return {character for character in text if unicodedata.category(character) == "Sc"}


def _without_symbols(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    for symbol in {"%", *currencies(text)}:
        text = text.replace(symbol, " ")
    return _ROUGHLY.sub("", " ".join(text.split()))


def _bare(text: str, unit: str) -> str:
    text = _without_symbols(text).removeprefix(unit).removesuffix(unit).strip()
    is_negative = text.startswith("(") and text.endswith(")")  # As accountants write it.
    return f"-{text[1:-1]}" if is_negative else text


def _digits(text: str, decimal: str) -> str | None:
    if not (match := _number_pattern(decimal).fullmatch(text)):
        return None
    sign, whole, fraction, exponent = match.groups("")
    return sign + "".join(filter(str.isdecimal, whole)) + fraction.replace(",", ".") + exponent


@cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    gap = f"[{'.' if decimal == ',' else ','} '’]"
    grouped = rf"(?!0)\d{{1,3}}(?:{gap}\d{{2,3}})*{gap}\d{{3}}"  # India groups by two.
    return re.compile(rf"(?=.*\d)([+-]?) ?({grouped}|\d*)([{decimal}]\d*)?((?<=\d)[eE][+-]?\d+)?")
