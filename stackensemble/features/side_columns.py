"""Numbers, categories, booleans and dates beside the text, as small whole numbers."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.persistence import Record
from .._core.validation import as_pandas, is_frame, n_rows, require_columns
from .cells import CYCLES, Format, detect_kinds, read_numbers, spell
from .dates import DateFormat, seconds_since_1970
from .numbers import NumberFormat
from .subwords import word_keys
from .vocabulary import Vocabulary

#: The level of a missing value, and that of a rare or unseen category.
MISSING, UNSEEN = 0, 1
#: The level of a value outside a column's `bounds`.
BEYOND = -1
N_BINS = 128

_FEWEST_ROWS_OF_A_CATEGORY = 3
_MOST_CATEGORIES = 2_000
#: With a smaller share of missing values, there is nothing to learn about them.
_LEAST_SHARE_MISSING = 0.02
#: A batch of so many rows, none of which can be read, is probably written in another way.
_ROWS_TO_WARN = 100
#: A column runs one way if this share of its steps from row to row do.
_MOST_STEPS = 0.85
#: This share of ids differ. If shuffled, they also fill at least this share of their range.
_DISTINCT_IDS, _DENSITY_OF_IDS = 0.9, 1 / 3
_FEWEST_IDS = 10
#: So many repeats must be expected by chance, for their number to tell anything.
_FEWEST_REPEATS = 10
#: Up to this many ids and dates can each be left out without the others.
_MOST_SINGLE_COLUMNS = 6


@dataclass(frozen=True)
class SideColumn(Record, tag="side column"):
    """How one view of a column, such as the month of a date, is coded.

    Attributes
    ----------
    kind : str
        "number" and "time" are ordered. The others are "category", "code" (a number as a
        category), "boolean", "month", "day_of_week" and "hour"; and "verbatim", a category of
        format 2, for which "01" and "1" differ.
    format : NumberFormat, DateFormat or None
        How its cells are written.
    levels : ndarray
        The edges of an ordered column's bins, or the hashes of another's categories.
    bounds : pair of float, or None
        The training range of a column that may be an id or a date. Beyond it, it says nothing.
    knows_missing : bool
        If not, a missing value is beyond its `bounds` too.
    is_serial : bool
        Whether it counts up as an id or a time stamp does, so that new rows will be beyond them.
    """

    name: Any
    kind: str
    format: Format
    levels: np.ndarray
    bounds: tuple[float, float] | None = None
    knows_missing: bool = True
    is_serial: bool = False

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("number", "time")

    @property
    def is_clock(self) -> bool:
        """Whether it orders the rows in time."""
        return self.kind == "time" or self.is_serial

    @property
    def n_levels(self) -> int:
        return len(self.levels) + 2

    def fitted(self, values: np.ndarray, is_missing: np.ndarray) -> Self:
        """With the levels of what `read` gave for the training rows."""
        known = values[~is_missing]
        distinct, counts = np.unique(known, return_counts=True)
        if not self.is_ordered:
            order = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
            kept = order[counts[order] >= _FEWEST_ROWS_OF_A_CATEGORY]
            return replace(self, levels=np.sort(distinct[kept]))
        is_fine = len(distinct) > N_BINS - 2
        edges = (
            np.unique(np.quantile(known, np.linspace(0, 1, N_BINS - 2))) if is_fine else distinct
        )
        column = replace(self, levels=(edges[1:] + edges[:-1]) / 2)
        if len(distinct) < 2 or not (is_fine or self.kind == "time"):
            return column
        rises = np.diff(known)[np.diff(known) != 0] > 0
        runs_one_way = max(rises.mean(), 1 - rises.mean()) >= _MOST_STEPS
        if not (self.kind == "time" or runs_one_way or _may_be_ids(distinct, len(known))):
            return column
        return replace(
            column,
            bounds=(float(distinct[0]), float(distinct[-1])),
            knows_missing=bool(is_missing.mean() >= _LEAST_SHARE_MISSING),
            is_serial=bool(runs_one_way or _are_dense_ids(distinct, len(known))),
        )

    def encode(self, values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
        """The level of each of the values that `read` gave."""
        if not self.is_ordered:
            return np.where(is_missing, MISSING, Vocabulary(self.levels).find(values) + 2)
        levels = np.where(is_missing, MISSING, self.levels.searchsorted(values) + 1)
        if self.bounds is not None:
            low, high = self.bounds
            levels[(values < low) | (values > high)] = BEYOND
            levels[is_missing & (not self.knows_missing)] = BEYOND
        return levels

    def read(self, cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
        """For each row, a float or the hash of a category; and whether it is missing."""
        values: Any = cells.distinct
        if isinstance(self.format, DateFormat):
            times = cells.times(self.format)
            values = seconds_since_1970(times) if self.is_ordered else getattr(times, self.kind)
        elif isinstance(self.format, NumberFormat) and self.is_ordered:
            typical = self.levels[len(self.levels) // 2] if len(self.levels) else np.nan
            values = read_numbers(values, self.format, typical)
        if self.is_ordered:
            values = np.append(values, np.nan)[cells.codes]
            return values, np.isnan(values)
        codes = cells.codes
        if self.kind in CYCLES:
            places, values = pd.factorize(values)
            codes = np.append(places, -1)[codes]
        spellings = [*(spell(value, self.kind, self.format) for value in values), ""]
        return word_keys(spellings)[codes], (np.array(spellings, dtype=object) == "")[codes]


class _Cells:
    """A column as its `distinct` cells, and each row's place among them, or -1 if it is blank."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, self.distinct = pd.factorize(column)
        if isinstance(self.distinct, pd.CategoricalIndex):
            self.distinct = pd.Index(self.distinct.tolist())
        if self.distinct.dtype.kind == "O":
            is_kept = np.array(
                [not isinstance(c, str) or bool(c.strip()) for c in self.distinct], bool
            )
            places = np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)
            self.codes, self.distinct = places[self.codes], self.distinct[is_kept]
        self._times: pd.DatetimeIndex | None = None

    def times(self, written: DateFormat) -> pd.DatetimeIndex:
        """They are read once for all the views of a date."""
        if self._times is None:
            self._times = written.read(self.distinct)
        return self._times


def fit_side_columns(X: Any, names: list[Any]) -> list[SideColumn]:
    """Learn how the named columns are written, and their levels."""
    views = []
    for name, column in _columns(X, names).items():
        with _naming(name):
            cells = _Cells(column)
            counts = np.bincount(cells.codes + 1, minlength=len(cells.distinct) + 1)[1:]
            kinds, written = detect_kinds(
                cells.distinct, counts, is_categorical=column.dtype == "category"
            )
            for view in (SideColumn(name, kind, written, np.empty(0)) for kind in kinds):
                values, is_missing = view.read(cells)
                if view.kind == "number" and _only_counts_rows(column, values[~is_missing]):
                    warnings.warn(
                        f"The column {name!r} looks like an id, and is ignored. If it is a "
                        "measurement, convert it with astype(float).",
                        stacklevel=2,
                    )
                    break
                views.append(view.fitted(values, is_missing))
    return views


def encode_side_columns(X: Any, columns: list[SideColumn]) -> np.ndarray:
    """The level of each row in each column, of shape (n_rows, n_columns)."""
    side = np.empty((n_rows(X), len(columns)), dtype=np.int16)
    for name, column in _columns(X, list(dict.fromkeys(c.name for c in columns))).items():
        views = [number for number, view in enumerate(columns) if view.name == name]
        with _naming(name):
            cells = _Cells(column)
            read = [columns[number].read(cells) for number in views]
        for number, values in zip(views, read, strict=True):
            side[:, number] = columns[number].encode(*values)
        first, is_given = columns[views[0]], cells.codes >= 0
        is_unknown = read[0][1] if first.is_ordered else side[:, views[0]] == UNSEEN
        if is_given.sum() >= _ROWS_TO_WARN and len(first.levels) and is_unknown[is_given].all():
            warnings.warn(
                f"No cell of the column {name!r} is like those in fit, so it is of no use. "
                f"Is it written in another way? The first is {cells.distinct[0]!r}.",
                stacklevel=2,
            )
    return side


def hash_measurements(X: Any, columns: list[SideColumn]) -> np.ndarray | None:
    """A hash of each row's cells in the columns with so many values that few rows share one."""
    fine = [c.name for c in columns if c.is_ordered and c.n_levels > N_BINS / 2]
    if not fine:
        return None
    return pd.util.hash_pandas_object(as_pandas(X)[fine].astype(str), index=False).to_numpy()


def columns_to_do_without(columns: list[SideColumn]) -> list[list[int]]:
    """Sets of columns in which a new row may be `BEYOND`. A row takes the first that fits."""
    bounded = [number for number, column in enumerate(columns) if column.bounds]
    times = [number for number in bounded if columns[number].kind == "time"]
    clocks = [number for number in bounded if columns[number].is_clock]
    # Each set costs a fit of the combiner, so not every subset is there.
    singles = [[number] for number in clocks[:_MOST_SINGLE_COLUMNS]]
    others = [sorted({*clocks, number}) for number in bounded[:_MOST_SINGLE_COLUMNS]]
    sets = dict.fromkeys(map(tuple, [*singles, times, clocks, *others, bounded]))
    return [list(numbers) for numbers in sets if numbers]


def _columns(X: Any, names: list[Any]) -> dict[Any, pd.Series]:
    if not names:
        return {}
    if not is_frame(X):
        raise ValueError(f"'features' names {names}, so X must be a frame with those columns.")
    require_columns("features", names, X)
    frame = as_pandas(X)
    return {name: frame[name] for name in names}


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"The column {name!r} cannot be read: {error}") from error


def _repeats(distinct: np.ndarray, n_rows: int) -> tuple[int, float]:
    """How many rows repeat a whole number, and about how many would if they were drawn at random.

    `distinct`, of shape (n_distinct,), is a column's sorted values.
    """
    return n_rows - len(distinct), n_rows**2 / (2 * np.ptp(distinct))


def _may_be_ids(distinct: np.ndarray, n_rows: int) -> bool:
    """Ids are whole and seldom repeat. Amounts repeat often, or about as often as by chance.

    `distinct` is as for `_repeats`.
    """
    repeats, by_chance = _repeats(distinct, n_rows)
    is_random = by_chance >= _FEWEST_REPEATS and by_chance / 2 < repeats < 2 * by_chance
    return not ((distinct % 1).any() or len(distinct) < _DISTINCT_IDS * n_rows or is_random)


def _are_dense_ids(distinct: np.ndarray, n_rows: int) -> bool:
    """Shuffled or split ids still fill their range. `distinct` is as for `_repeats`."""
    is_dense = _DISTINCT_IDS * n_rows >= _DENSITY_OF_IDS * np.ptp(distinct)
    return is_dense and _may_be_ids(distinct, n_rows)


def _only_counts_rows(column: pd.Series, numbers: np.ndarray) -> bool:
    """Such numbers may start again in the next file, so even their range cannot be trusted.

    `numbers`, of shape (n_known,), is the cells that are not missing.
    """
    is_meant_as_float = column.dtype.kind == "f" and len(numbers) == len(column)
    if is_meant_as_float or len(distinct := np.unique(numbers)) < _FEWEST_IDS:
        return False
    steps = np.diff(numbers)
    if max(np.mean(steps == 1), np.mean(steps == -1)) >= _MOST_STEPS:
        return True
    # The rows may be shuffled or split. A measurement that is so dense would repeat far more often.
    repeats, by_chance = _repeats(distinct, len(numbers))
    return _are_dense_ids(distinct, len(numbers)) and by_chance >= _FEWEST_REPEATS * max(repeats, 1)
