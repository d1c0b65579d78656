"""What kind of values a column beside the text holds, and how each kind is read.

These functions take a column's distinct cells, without the missing ones. They raise errors that
`SideColumn` completes with the column's name.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from .._core.validation import cell_text
from ..text.tidying import tidy
from .dates import DateFormat, looks_like_a_date, seconds_since_1970, units_a_second
from .numbers import MOST_CELLS, NumberFormat, currencies

CYCLES = ("month", "day_of_week", "hour")

Format = NumberFormat | DateFormat | None

# As people and spreadsheets in several languages write them.
_BOOLEANS = dict.fromkeys(
    ["1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "sim"], "1"
) | dict.fromkeys(
    ["0", "false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "não"], "0"
)
_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0*)?")
#: Floats cannot tell all the whole numbers above this apart.
_LARGEST_EXACT = 2**53
#: Whole numbers may be codes, such as those of shops, if each recurs so often on average.
_ROWS_OF_A_CODE = 10
#: So few numbers each get a level of their own anyway.
_FEW_NUMBERS = 8
#: A part of a number, a date or a time; and not of an IP address.
_MEASURED = re.compile(r"^(?!(?:\d+\.){3}\d+$).*\d[.,:/]\d|^\d{8}T\d{6}")
_has_digit = re.compile(r"\d").search


def detect_kinds(
    cells: pd.Index, counts: np.ndarray, *, is_categorical: bool
) -> tuple[tuple[str, ...], Format]:
    """The `SideColumn.kind` of each view of a column, and its format. `counts` is by cell."""
    if isinstance(cells, pd.DatetimeIndex):
        return ("time", *CYCLES), DateFormat.detect(cells)
    if len(cells) <= len(_BOOLEANS):
        words = [spell(cell, "category", None) for cell in cells]
        others = [word for word in words if word not in _BOOLEANS]
        has_both = len({_BOOLEANS[word] for word in words if word in _BOOLEANS}) == 2
        if has_both and len(others) < 2 and not any(map(_has_digit, others)):
            return ("boolean",), None
    is_text = np.array([isinstance(cell, str) for cell in cells], dtype=bool)
    is_word = np.array([isinstance(c, str) and not _has_digit(c) for c in cells], dtype=bool)
    if is_word.sum() >= (~is_word).sum():
        return ("category",), None
    enough = MOST_CELLS * counts[~is_word].sum()
    if counts[list(map(looks_like_a_date, cells))].sum() >= enough:
        return ("time", *CYCLES), DateFormat.detect(cells)
    if is_categorical:
        return ("category",), None

    written = NumberFormat.detect(cells[is_text & ~is_word].tolist())
    numbers = _numbers(cells, written)
    is_unread = np.isnan(numbers)
    conflicts = [
        isinstance(cell, str) and written.conflicts_with(cell) for cell in cells[is_unread]
    ]
    if counts[~is_unread].sum() + counts[is_unread][conflicts].sum() < enough:
        # As categories, cells that never recur would be of no use.
        unknown = [
            cell for cell in cells[is_text & is_unread & (counts == 1)] if _MEASURED.search(cell)
        ]
        if len(unknown) > counts.sum() / 2:
            raise ValueError(
                f"{unknown[0]!r} is in no known format. Convert it to numbers or dates."
            )
        return ("category",), None
    if len(symbols := currencies("".join(cells[is_text]))) > 1:
        examples = [next(c for c in cells[is_text] if symbol in c) for symbol in sorted(symbols)]
        raise ValueError(f"it mixes currencies, as in {examples}. Convert them to one.")
    numbers = numbers[np.isfinite(numbers)]
    is_whole = not (numbers % 1).any()
    is_long = np.abs(numbers).max(initial=0) > _LARGEST_EXACT
    # Nanoseconds since 1970 are as long, but they are whole seconds or they seldom recur.
    are_seconds = not (numbers % 10**9).any() and len(set(numbers)) == len(numbers)
    if is_long and not are_seconds and 2 * len(cells) < counts.sum():
        return ("code",), written
    recur = is_whole and len(cells) * _ROWS_OF_A_CODE < counts.sum()
    if recur and len(cells) <= _FEW_NUMBERS:
        return ("code",) if is_text.any() else ("number",), written
    return ("number", "code") if recur or is_unread.sum() > 1 else ("number",), written


def read_numbers(cells: pd.Index, written: NumberFormat, typical: float) -> np.ndarray:
    """NaN for what is no number, such as "n/a". `typical` is one of the training numbers."""
    numbers = _numbers(cells, written)
    unread = np.flatnonzero(np.isnan(numbers))
    for cell in cells[unread]:
        if isinstance(cell, str) and written.conflicts_with(cell):
            raise ValueError(
                f"it is not known whether the decimal mark of {cell!r} is a point or a comma, or "
                "its other cells have the other one. Convert the column to numbers."
            )
    dates = unread[list(map(looks_like_a_date, cells[unread]))]
    if len(dates) and not np.isnan(typical):
        if not (units := units_a_second(typical)):
            raise ValueError(f"it held numbers in fit, and {cells[dates[0]]!r} is a date.")
        numbers[dates] = units * seconds_since_1970(DateFormat(None, "UTC").read(cells[dates]))
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _numbers(cells: pd.Index, written: NumberFormat) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, copy=True)
    return np.array(list(map(written.read, cells)), dtype=float)


def spell(cell: Any, kind: str, written: Format) -> str:
    """One spelling for a category in any case or spacing; for 1, "1.0" and "01"; and for True."""
    text = tidy(cell_text(int(cell) if isinstance(cell, bool | np.bool_) else cell))
    if kind == "verbatim":
        return text.casefold()
    if isinstance(cell, float) and _LARGEST_EXACT < abs(cell) < np.inf and kind == "code":
        raise ValueError(
            f"its long codes were rounded to floats, such as {cell!r}. Read it with dtype=str."
        )
    if isinstance(cell, str) and isinstance(written, NumberFormat):
        text = written.spell(text) or text
    text = whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text.casefold()
    return _BOOLEANS.get(text, text) if kind == "boolean" else text
