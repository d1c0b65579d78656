"""Tidy texts, and the features that have been computed from them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._reuse.fingerprint import data_digest
from .._reuse.store import Store
from .subwords import word_keys


class Corpus:
    """Texts that are tidied once, and then handed to every member.

    Parameters
    ----------
    texts : list of str
        The output of `check_texts`.
    store : Store, default=None
        Where features are kept for other fits. None keeps nothing.
    """

    def __init__(self, texts: list[str], store: Store | None = None) -> None:
        self.texts, self.store = texts, store or Store(None)
        #: What the members that read this corpus share, whether or not there is a store.
        self.shared: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.texts)

    def __reduce__(self) -> Any:
        return Corpus, (self.texts, self.store)

    def take(self, rows: np.ndarray) -> Corpus:
        """Some of the texts. Their features are not cached."""
        return Corpus([self.texts[row] for row in rows.tolist()])

    @cached_property
    def digest(self) -> str:
        return data_digest("\n".join(self.texts), len(self))

    @cached_property
    def keys(self) -> np.ndarray:
        """A 64-bit hash of each text."""
        return word_keys(self.texts)

    def features[T](self, settings: Any, compute: Callable[[list[str]], T]) -> T:
        """Compute features of all texts, unless the store has those of the same settings."""
        if not self.store.enabled:
            return compute(self.texts)
        return self.store.features(f"{self.digest} {settings!r}", lambda: compute(self.texts))
