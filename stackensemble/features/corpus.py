"""Tidy texts, and the features that have been computed from them."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._core.validation import chunks, read_texts, text_columns
from .._reuse.fingerprint import data_digest
from .._reuse.store import Store
from ..text.tidying import tidy
from .subwords import word_keys


class _Texts(list[str]):
    @property
    def nbytes(self) -> int:
        return sys.getsizeof(self) + sum(map(sys.getsizeof, self))


class Corpus:
    """Texts that are tidied once, and then handed to every member.

    Parameters
    ----------
    texts : list of str
        The output of `check_texts`.
    store : Store, default=None
        Where features are kept for other fits. None keeps nothing.
    columns : list of list of str, default=()
        The cells of each text column, if the texts were joined from several.
    """

    def __init__(
        self, texts: list[str], store: Store | None = None, columns: Sequence[list[str]] = ()
    ) -> None:
        self.texts, self.store, self.columns = texts, store or Store(None), columns
        #: What the members that read this corpus share, whether or not there is a store.
        self.shared: dict[Any, Any] = {}

    @classmethod
    def read(cls, X: Any, store: Store | None = None) -> Self:
        """Each candidate of a search reads the same X, so a store keeps the tidy texts."""
        names, cells = text_columns(X), read_texts(X)
        if store and store.enabled:
            texts = list(store.features(_digest(cells), lambda: _Texts(map(tidy, cells))))
        else:
            texts = list(map(tidy, cells))
        return cls(texts, store, [read_texts(X[name]) for name in names if len(names) > 1])

    def __len__(self) -> int:
        return len(self.texts)

    def __reduce__(self) -> Any:
        return _unpack, (self._packed, len(self), self.store, self.columns)

    @cached_property
    def _packed(self) -> bytes:
        """So that many jobs can carry it at little cost. A tidy text has no line feed."""
        return "\n".join(self.texts).encode()

    def take(self, rows: np.ndarray, store: Store | None = None) -> Corpus:
        """Some of the texts. Without a store, their features are not cached."""
        places = rows.tolist()
        texts, *columns = ([cells[row] for row in places] for cells in (self.texts, *self.columns))
        return Corpus(texts, store, columns)

    def parts(self, row: int) -> list[str]:
        """One text, as the tidy cells that it was joined from."""
        return [tidy(cells[row]) for cells in self.columns] or [self.texts[row]]

    @cached_property
    def digest(self) -> str:
        return data_digest(*map(_digest, (self.texts, *self.columns)))

    @cached_property
    def keys(self) -> np.ndarray:
        """A 64-bit hash of each text."""
        return self.features("keys", word_keys)

    def features[T](self, settings: Any, compute: Callable[[list[str]], T]) -> T:
        """Compute features of all texts, unless the store has those of the same settings."""
        if not self.store.enabled:
            return compute(self.texts)
        return self.store.features(f"{self.digest} {settings!r}", lambda: compute(self.texts))


def _digest(texts: list[str]) -> str:
    """In chunks. Pickling the texts themselves would leave a second encoding in each one."""
    joined = (data_digest("".join(texts[chunk])) for chunk in chunks(texts))
    return data_digest(list(map(len, texts)), *joined)


def _unpack(packed: bytes, n_texts: int, store: Store, columns: Sequence[list[str]]) -> Corpus:
    return Corpus(packed.decode().split("\n")[:n_texts], store, columns)


class Corpora(dict[str | None, Corpus]):
    """The texts of X by text column, or by None for all of them. Each is read when it is needed."""

    def __init__(self, X: Any, store: Store) -> None:
        self.X, self.store = X, store

    def __missing__(self, column: str | None) -> Corpus:
        self[column] = Corpus.read(self.X if column is None else self.X[column], self.store)
        return self[column]
