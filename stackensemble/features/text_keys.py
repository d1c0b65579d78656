"""Hashes of whole texts, by which a model knows a text again without storing it."""

from typing import Any

import numpy as np

from ..text.tidying import check_texts
from .subwords import word_keys


def text_keys(X: Any) -> np.ndarray:
    """A 64-bit hash of each tidy text."""
    return word_keys(check_texts(X))


def fingerprints(keys: np.ndarray) -> np.ndarray:
    """The distinct keys, sorted and cut to 32 bits, which is enough to notice an overlap."""
    return np.unique(keys.astype(np.uint32))


def is_among(X: Any, known: np.ndarray) -> np.ndarray:
    """Whether each text of X has one of some `fingerprints`."""
    return np.isin(text_keys(X).astype(np.uint32), known)
