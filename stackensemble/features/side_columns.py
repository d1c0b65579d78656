"""Numbers, categories, booleans and dates beside the text, as small whole numbers."""

import datetime
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.persistence import Record
from .._core.validation import as_pandas, cell_text, is_frame, n_rows, require_columns
from ..text.tidying import tidy
from .subwords import word_keys
from .vocabulary import Vocabulary

#: The level of a missing value. That of a rare or unseen category is 1.
MISSING = 0
N_BINS = 128

_FEWEST_ROWS_OF_A_CATEGORY = 3
_MOST_CATEGORIES = 2_000
_ORDERED = ("number", "time")
_CYCLES = ("month", "day_of_week", "hour")


@dataclass(frozen=True)
class SideColumn(Record, tag="side column"):
    """How one column, or one part of a date, is coded.

    Attributes
    ----------
    kind : {"number", "category", "time", "month", "day_of_week", "hour"}
        Numbers and times are ordered, and the others are not.
    levels : ndarray
        The edges of an ordered column's bins, or the hashes of another's categories.
    """

    name: Any
    kind: str
    levels: np.ndarray

    @property
    def is_ordered(self) -> bool:
        return self.kind in _ORDERED

    @property
    def n_levels(self) -> int:
        return len(self.levels) + 2

    @classmethod
    def fit(cls, name: Any, kind: str, column: pd.Series) -> Self:
        values, missing = _read(name, kind, column)
        distinct, counts = np.unique(values[~missing], return_counts=True)
        if kind not in _ORDERED:
            order = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            kept = order[counts[order] >= _FEWEST_ROWS_OF_A_CATEGORY]
            return cls(name, kind, np.sort(distinct[kept]))
        if len(distinct) > N_BINS - 2:
            distinct = np.unique(np.quantile(values[~missing], np.linspace(0, 1, N_BINS - 2)))
        return cls(name, kind, (distinct[1:] + distinct[:-1]) / 2)

    def encode(self, column: pd.Series) -> np.ndarray:
        values, missing = _read(self.name, self.kind, column)
        if self.is_ordered:
            return np.where(missing, MISSING, self.levels.searchsorted(values) + 1)
        return np.where(missing, MISSING, Vocabulary(self.levels).find(values) + 2)


def fit_side_columns(X: Any, names: list[Any]) -> list[SideColumn]:
    """Learn the coding of the named columns. One that only numbers the rows is left out."""
    return [
        SideColumn.fit(name, kind, column)
        for name, column in _columns(X, names).items()
        for kind in _kinds(column)
    ]


def encode_side_columns(X: Any, columns: list[SideColumn]) -> np.ndarray:
    """The level of each row in each column, of shape (n_rows, n_columns)."""
    if not columns:
        return np.empty((n_rows(X), 0), dtype=np.int16)
    given = _columns(X, list(dict.fromkeys(column.name for column in columns)))
    return np.array([c.encode(given[c.name]) for c in columns], dtype=np.int16).T


def _columns(X: Any, names: list[Any]) -> dict[Any, pd.Series]:
    if not names:
        return {}
    if not is_frame(X):
        raise ValueError(f"'features' names {names}, so X must be a frame with those columns.")
    require_columns("features", names, X)
    frame = as_pandas(X)
    return {name: frame[name] for name in names}


def _kinds(column: pd.Series) -> tuple[str, ...]:
    known = column[~_is_blank(column)]
    if isinstance(column.dtype, pd.CategoricalDtype) or not len(known):
        return ("category",)
    inferred = pd.api.types.infer_dtype(known)
    if inferred.startswith("date") or (inferred == "string" and _are_iso_dates(known)):
        return ("time", *_CYCLES)
    numbers = _numbers(known, errors="coerce")
    if inferred == "boolean" or np.isnan(numbers).any():
        return ("category",)
    is_whole = bool(np.isfinite(numbers).all() and not (numbers % 1).any())
    if is_whole and inferred in ("integer", "string") and _is_serial(numbers):
        warnings.warn(
            f"The column {column.name!r} looks like an id, and is ignored. If it is a measurement, "
            "convert it with astype(float).",
            stacklevel=2,
        )
        return ()
    # Whole numbers that recur may be codes, such as those of shops.
    n_distinct = len(np.unique(numbers))
    if is_whole and n_distinct < len(known) / 10:
        if n_distinct > 8:
            return ("number", "category")
        if inferred == "string":
            return ("category",)
    return ("number",)


def _is_blank(column: pd.Series) -> np.ndarray:
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    blank = [isinstance(cell, str) and not cell.strip() for cell in column]
    return column.isna().to_numpy() | np.array(blank, dtype=bool)


def _numbers(column: pd.Series, errors: Any) -> np.ndarray:
    if pd.api.types.infer_dtype(column).startswith("timedelta"):
        return pd.to_timedelta(column).dt.total_seconds().to_numpy(float)
    return pd.to_numeric(column, errors=errors).to_numpy(float, na_value=np.nan)


def _are_iso_dates(known: pd.Series) -> bool:
    return bool(known.astype(str).str.match(r"\s*\d{4}-\d\d-\d\d($|[ T])").all())


def _is_serial(numbers: np.ndarray) -> bool:
    """Whether whole numbers only count the rows. In a file sorted by class they would leak it."""
    if len(numbers) < 10 or len(np.unique(numbers)) < 0.98 * len(numbers):
        return False
    steps, gaps = np.diff(numbers), np.diff(np.sort(numbers))
    # Measurements would be in no order, would sometimes repeat, and would leave uneven gaps.
    expected_repeats = len(numbers) ** 2 / (2 * np.ptp(numbers))
    is_even = len(numbers) >= 50 and gaps.std() < 0.6 * gaps.mean()
    in_order = (steps > 0).all() or (steps < 0).all()
    return bool(in_order or is_even or expected_repeats > 4 + len(numbers) / 40)


def _read(name: Any, kind: str, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Floats, or the hashes of categories; and which rows are missing."""
    values: Any = column.mask(_is_blank(column))
    try:
        if kind == "number":
            values = _numbers(values, errors="raise")
            return values, ~np.isfinite(values)
        if kind != "category":
            times = pd.to_datetime(values, utc=True, format="ISO8601")
            if kind == "time":
                epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
                values = (times - epoch).dt.total_seconds().to_numpy(float)
                return values, np.isnan(values)
            values = getattr(times.dt, kind)
    except (ValueError, TypeError) as error:
        expected = "numbers" if kind == "number" else "dates"
        raise ValueError(f"The column {name!r} must hold {expected}: {error}") from error
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    spellings = [_spelling(value) for value in distinct]
    return word_keys(spellings)[codes], (np.array(spellings, dtype=object) == "")[codes]


def _spelling(value: Any) -> str:
    """One spelling for 1, 1.0 and True, and for a category in any case or spacing."""
    return tidy(cell_text(int(value) if isinstance(value, bool | np.bool_) else value)).casefold()
