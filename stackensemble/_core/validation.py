"""Turn what users pass as X and as weights into one clean form, or say what is wrong."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

MAX_TEXT_LENGTH = 1_000_000
#: In a frame with other columns, those whose names start with this are the text.
TEXT_PREFIX = "text__"
CHUNK_ROWS = 10_000
CHUNK_CHARACTERS = 500_000

_WHAT_TO_PASS = "Pass a list, array, Series or one-column frame of texts"


class Expanded(str):
    """A text that was within the length limit until this package rewrote it."""


def exempt(texts: list[str]) -> list[str]:
    """Mark those of some rewritten texts that have outgrown the length limit."""
    return [text if len(text) <= MAX_TEXT_LENGTH else Expanded(text) for text in texts]


def check_rows(X: Any) -> Any:
    """Return X, unchanged if possible, as something whose rows `take` can select."""
    if type(X) is list or (type(X) is np.ndarray and X.ndim):
        return X
    if isinstance(X, str | bytes):
        raise ValueError(f"X is a single string. {_WHAT_TO_PASS}, such as [text].")
    if sparse.issparse(X):
        return X.tocsr()
    if type(X).__name__ == "LazyFrame":
        raise ValueError(f"X is a LazyFrame. {_WHAT_TO_PASS}, such as X.collect().")
    if _is_arrow_table(X):
        raise ValueError("X is a pyarrow Table. Pass a pandas or Polars frame: X.to_pandas().")
    if isinstance(X, dict) or not hasattr(X, "__getitem__") or getattr(X, "ndim", 1) == 0:
        raise ValueError(f"X is of type {type(X).__name__}. {_WHAT_TO_PASS}.")
    return X if hasattr(X, "shape") else list(X)


def n_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take(X: Any, rows: np.ndarray) -> Any:
    """Select rows by position, keeping the kind of container. None stays None."""
    return None if X is None else _safe_indexing(X, rows)


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns") and not _is_arrow_table(X)


def _is_arrow_table(X: Any) -> bool:
    """Its ``columns`` are the data, and not their names."""
    return type(X).__module__.startswith("pyarrow") and hasattr(X, "column_names")


def is_numeric_matrix(X: Any) -> bool:
    return sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biufc")


def as_pandas(frame: Any) -> pd.DataFrame:
    """A pandas or Polars frame as the former. Polars' own conversion would need pyarrow."""
    if isinstance(frame, pd.DataFrame):
        return frame
    arrays = {name: frame[name].to_numpy() for name in frame.columns}
    table = pd.DataFrame({n: a if a.ndim == 1 else frame[n].to_list() for n, a in arrays.items()})
    for name in frame.columns:
        if zone := getattr(frame[name].dtype, "time_zone", None):
            table[name] = table[name].dt.tz_localize("UTC").dt.tz_convert(zone)
    return table


def are_positions(names: Collection[Any]) -> bool:
    """Spark and MLflow number the columns that have no names: "0", "1" and so on."""
    return all(str(name) == str(place) for place, name in enumerate(names))


def named_by_position(X: Any, names: list[Any]) -> Any:
    """If a frame has as many numbered columns as there are names, give it those names."""
    is_named = any(str(name) in map(str, X.columns) for name in names)
    fits = len(X.columns) == len(names) and are_positions(X.columns) and not is_named
    return as_pandas(X).set_axis(names, axis=1) if fits else X


def require_columns(parameter: str, names: Collection[Any], frame: Any) -> None:
    if absent := [name for name in names if name not in list(frame.columns)]:
        given = [name for name in frame.columns if not str(name).startswith(TEXT_PREFIX)]
        raise ValueError(f"{parameter!r} names {absent}, but X has only {given}.")


def text_columns(X: Any) -> list[str]:
    """The columns of a frame that `TextNormalizer` has marked as the text."""
    names = X.columns if is_frame(X) else ()
    return [name for name in names if str(name).startswith(TEXT_PREFIX)]


def holds_text(X: Any) -> bool:
    """Whether it is one column of strings, or a frame with marked text."""
    if text_columns(X):
        return True
    if getattr(X, "shape", ())[1:] not in ((), (1,)) or sparse.issparse(X):
        return False
    cells = X if isinstance(X, list) else np.asarray(X, dtype=object).ravel()
    return all(
        isinstance(cell, str) or (pd.api.types.is_scalar(cell) and pd.isna(cell)) for cell in cells
    )


def join_columns(columns: Sequence[list[str]]) -> list[str]:
    return exempt([" ".join(filter(None, cells)) for cells in zip(*columns, strict=True)])


def read_texts(X: Any) -> list[str]:
    """Return the cells of X as strings, exactly as they were typed."""
    X = check_rows(X)
    if len(getattr(X, "shape", ())) > 1:
        if names := text_columns(X):
            return join_columns([read_texts(X[name]) for name in names])
        if is_numeric_matrix(X):
            raise ValueError(f"X is a numeric matrix of shape {X.shape}. {_WHAT_TO_PASS}.")
        if X.shape[1:] != (1,):
            raise ValueError(
                f"X has {X.shape[1]} columns. {_WHAT_TO_PASS}, or name the text columns with "
                "make_ensemble(columns=[...]) or TextNormalizer(columns=[...])."
            )
        X = np.asarray(X, dtype=object)[:, 0]
    cells = X.tolist() if hasattr(X, "tolist") else X
    texts = [cell if type(cell) is str else cell_text(cell) for cell in cells]
    if max(map(len, texts), default=0) > MAX_TEXT_LENGTH:
        for row, text in enumerate(texts):
            if len(text) > MAX_TEXT_LENGTH and not isinstance(text, Expanded):
                raise ValueError(
                    f"Text {row} has {len(text):,} characters, and the limit is "
                    f"{MAX_TEXT_LENGTH:,}. Split or shorten it."
                )
    return texts


def cell_text(cell: Any) -> str:
    if isinstance(cell, Expanded):
        return cell
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, list | tuple) and len(cell) == 1 and not isinstance(cell[0], Number):
        return cell_text(cell[0])
    if not pd.api.types.is_scalar(cell):
        raise ValueError(
            f"X holds a {type(cell).__name__} where one text belongs, as a matrix or several "
            f"columns would. {_WHAT_TO_PASS}."
        )
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating):
        # One empty cell makes pandas read a column of whole numbers as floats.
        return np.format_float_positional(cell, trim="-")
    return str(cell)


def chunks(texts: Sequence[str], characters: int = CHUNK_CHARACTERS) -> Iterator[slice]:
    """Cut a list into runs that are bounded in rows and in characters."""
    ends, start = [0, *accumulate(map(len, texts))], 0
    while start < len(texts):
        most = min(start + CHUNK_ROWS, len(texts))
        end = bisect_left(ends, ends[start] + characters, start + 1, most)
        yield slice(start, end)
        start = end


def row_chunks(X: Any, size: int) -> Iterator[Any]:
    """Cut any kind of X into runs of at most `size` rows."""
    length = n_rows(X)
    if 0 < length <= size:
        yield X
        return
    for start in range(0, length, size):
        yield take(X, np.arange(start, min(start + size, length)))


def check_column(values: Any, name: str, length: int) -> np.ndarray:
    """Return one value a row, none missing, as an array of their natural type."""
    if isinstance(values, str):
        raise ValueError(f"{name} is the string {values!r:.50}. Pass the column, and not its name.")
    column = np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"{name} must hold one value a row, got shape {column.shape}.")
    check_length(len(column), name, length)
    refuse_missing(pd.isna(column), name)
    if column.dtype == object:
        kind = pd.api.types.infer_dtype(column)
        if kind in ("mixed", "mixed-integer"):
            types = sorted({type(value).__name__ for value in column})
            raise ValueError(f"{name} mixes values of type {', '.join(types)}. Pass one type.")
        if kind != "string":
            column = np.array(column.tolist())
    return column


def check_length(found: int, name: str, length: int) -> None:
    if found != length:
        raise ValueError(f"{name} has {found} rows, but there are {length} samples.")


def refuse_missing(missing: Any, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} is missing in {missing.sum()} of {len(missing)} rows, first in row "
            f"{missing.argmax()}. Pass a value for every row, or drop those rows."
        )


def check_groups(groups: Any, length: int) -> np.ndarray | None:
    return None if groups is None else check_column(groups, "groups", length)
