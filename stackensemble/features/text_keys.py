"""Hashes of whole texts, by which a model knows a text again without storing it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.validation import is_frame, join_columns, read_texts
from ..text.tidying import check_texts
from .subwords import word_keys


def text_keys(X: Any, columns: Sequence[Any] = ()) -> np.ndarray:
    """A 64-bit hash of each tidy text; for a frame, of some `columns` joined, or 0 without them."""
    if is_frame(X) and not set(columns) <= set(X.columns):
        return np.zeros(len(X), dtype=np.uint64)
    return word_keys(texts_in(X, columns))


def texts_in(X: Any, columns: Sequence[Any]) -> list[str]:
    """The tidy texts; for a frame, those of some `columns` joined."""
    if is_frame(X) and columns:
        X = join_columns([read_texts(X[name]) for name in columns])
    return check_texts(X)


def fingerprints(keys: np.ndarray) -> np.ndarray:
    """The distinct keys, sorted and cut to 32 bits, which is enough to notice an overlap."""
    return np.unique(keys.astype(np.uint32))


def is_among(X: Any, known: np.ndarray) -> np.ndarray:
    """Whether each text of X has one of some `fingerprints`."""
    return np.isin(text_keys(X).astype(np.uint32), known)
