"""Turn what users pass as X, y and weights into one clean form, or say what is wrong."""

import re
import unicodedata
import warnings
from collections import defaultdict
from contextvars import ContextVar
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

MAX_TEXT_LENGTH = 1_000_000
MAX_CLASSES = 2_000

#: While an ensemble fits a member on some of its rows, the classes of all of them.
all_classes: ContextVar[tuple[Any, ...]] = ContextVar("all_classes", default=())

_WHAT_TO_PASS = "Pass a list, array, Series or one-column frame of texts"
# Controls, surrogates and invisible marks. The two joiners spell Indic and Persian words and
# emoji, so they go only after a space or a Latin, Greek or Cyrillic letter.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e"
    "\u2060-\u2069\ufeff\ud800-\udfff]"
)
_STRAY_JOINERS = re.compile(r"(?<![^\s\x00-\u052f])[\u200c\u200d]+")


def tidy(text: str, *, spaces: bool = True) -> str:
    """Compose the text, drop what is invisible and leave single spaces between words."""
    if not text.isprintable():
        text = _STRAY_JOINERS.sub("", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", " ".join(text.split()) if spaces else text)


def check_rows(X: Any) -> Any:
    """Return X, unchanged if possible, as something whose rows `take` can select."""
    if isinstance(X, str | bytes):
        raise ValueError(f"X is a single string. {_WHAT_TO_PASS}, such as [text].")
    if sparse.issparse(X):
        return X.tocsr()
    if type(X).__name__ == "LazyFrame":
        raise ValueError(f"X is a LazyFrame. {_WHAT_TO_PASS}, such as X.collect().")
    if isinstance(X, dict) or not hasattr(X, "__getitem__") or getattr(X, "ndim", 1) == 0:
        raise ValueError(f"X is of type {type(X).__name__}. {_WHAT_TO_PASS}.")
    return X if hasattr(X, "shape") else list(X)


def n_rows(X: Any) -> int:
    return len(X) if isinstance(X, list) else X.shape[0]


def take(X: Any, rows: np.ndarray) -> Any:
    """Select rows by position, keeping the kind of container."""
    if isinstance(X, list):
        return [X[row] for row in rows.tolist()]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def read_texts(X: Any) -> list[str]:
    """Return the cells of X as strings, exactly as they were typed."""
    X = check_rows(X)
    if len(getattr(X, "shape", ())) > 1:
        if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biufc"):
            raise ValueError(f"X is a numeric matrix of shape {X.shape}. {_WHAT_TO_PASS}.")
        if X.shape[1:] != (1,):
            raise ValueError(
                f"X has {X.shape[1]} columns. {_WHAT_TO_PASS}, or join several columns "
                "with TextNormalizer(columns=[...])."
            )
        X = np.asarray(X, dtype=object)[:, 0]
    cells = X.tolist() if hasattr(X, "tolist") else X
    texts = [cell if type(cell) is str else _cell_text(cell) for cell in cells]
    if max(map(len, texts), default=0) > MAX_TEXT_LENGTH:
        row = next(row for row, text in enumerate(texts) if len(text) > MAX_TEXT_LENGTH)
        raise ValueError(
            f"Text {row} has {len(texts[row]):,} characters, and the limit is "
            f"{MAX_TEXT_LENGTH:,}. Split or shorten it."
        )
    return texts


def check_texts(X: Any) -> list[str]:
    """Return the cells of X as tidy strings."""
    return [tidy(text) for text in read_texts(X)]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, list | tuple) and len(cell) == 1 and not isinstance(cell[0], Number):
        return _cell_text(cell[0])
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


def check_column(values: Any, name: str, length: int) -> np.ndarray:
    """Return one value a row, none missing, as an array of their natural type."""
    column = np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        hint = " For several targets use MultiOutputClassifier." if column.ndim == 2 else ""
        raise ValueError(f"{name} must hold one value a row, got shape {column.shape}.{hint}")
    if len(column) != length:
        raise ValueError(f"{name} has {len(column)} rows, but there are {length} samples.")
    _refuse_missing(pd.isna(column), name)
    if column.dtype == object:
        kind = pd.api.types.infer_dtype(column)
        if kind in ("mixed", "mixed-integer"):
            types = sorted({type(value).__name__ for value in column})
            raise ValueError(f"{name} mixes values of type {', '.join(types)}. Pass one type.")
        if kind != "string":
            column = np.array(column.tolist())
    return column


def _refuse_missing(missing: np.ndarray, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} is missing in {missing.sum()} of {len(missing)} rows, first in row "
            f"{missing.argmax()}. Pass a value for every row, or drop those rows."
        )


def check_labels(y: Any, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position among them."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if length == 0:
        raise ValueError("X has no rows. Pass at least one text of each of two classes.")
    labels = check_column(y, "y", length)
    codes, classes = pd.factorize(labels, sort=True)
    classes = np.asarray(classes, dtype=labels.dtype)
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. Pass at least two.")
    most = MAX_CLASSES if all_classes.get() else min(MAX_CLASSES, max(100, 0.95 * length))
    if len(classes) > most:
        raise ValueError(
            f"y has {len(classes):,} different labels in {length:,} rows: is it an id column, or "
            f"are X and y swapped? The limit is {MAX_CLASSES:,} classes and, above 100, 95% of "
            "the rows."
        )
    if isinstance(classes[0], str):
        _refuse_missing(np.array([not label.strip() for label in classes])[codes], "y")
        _warn_of_near_twins(classes.tolist())
    return classes, codes


def _warn_of_near_twins(labels: list[str]) -> None:
    spellings = defaultdict(list)
    for label in labels:
        spellings[tidy(label).casefold()].append(label)
    if twins := [group for group in spellings.values() if len(group) > 1]:
        warnings.warn(
            "These labels differ only in case or spacing, and are kept as separate classes: "
            + ", ".join(map(str, twins)),
            stacklevel=5,
        )


def check_weights(sample_weight: Any, length: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_column(sample_weight, "sample_weight", length)
    if weights.dtype.kind not in "biuf" or not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight must hold finite numbers that are not negative.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights.astype(float)


def metric_labels(classes: np.ndarray) -> np.ndarray:
    """The classes as scikit-learn can take them: it reads 0.5, 1.5, ... as a regression."""
    if classes.dtype.kind == "f" and (classes % 1).any():
        return np.arange(len(classes))
    return classes
