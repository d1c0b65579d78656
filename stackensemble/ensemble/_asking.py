"""Ask fitted members for their scores, a bounded batch of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.foreign import class_scores, naming_errors
from .._core.target import Target
from .._core.validation import CHUNK_ROWS, check_rows, row_chunks, text_columns
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..features.text_keys import text_keys
from ..members.base import is_native, score_texts
from ._dataset import input_for

#: The most scores, of rows by classes, in one batch.
_MOST_CELLS = 2_000_000


class Question(NamedTuple):
    """A fitted model, the method to call, and the one text column that it reads, if any."""

    name: str
    model: Any
    method: str
    column: str | None = None


class Batch:
    """Some rows of X. Their texts are tidied once, for all who read them."""

    def __init__(self, X: Any, like: Target, store: Store) -> None:
        self.X, self.like, self.store = X, like, store
        self._corpora: dict[str | None, Corpus] = {}

    def corpus(self, column: str | None = None) -> Corpus:
        if column not in self._corpora:
            self._corpora[column] = Corpus.read(self.X if column is None else self.X[column])
        return self._corpora[column]

    def keys(self, columns: list[Any]) -> np.ndarray:
        return text_keys(self.X, columns) if columns else self.corpus().keys

    def scores(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """For each question, an array of shape (n_rows, n_classes)."""
        scores: list[Any] = [None] * len(questions)
        natives: dict[str | None, list[int]] = {}
        for place, (name, model, method, column) in enumerate(questions):
            if is_native(model):
                natives.setdefault(column if text_columns(self.X) else None, []).append(place)
            else:
                with naming_errors(name), self.store.for_members():
                    scores[place] = class_scores(model, input_for(model, self.X), method, self.like)
        for column, places in natives.items():
            raw = score_texts([questions[i].model for i in places], self.corpus(column), self.store)
            for place, own in zip(places, raw, strict=True):
                _, model, method, _ = questions[place]
                scores[place] = model._answer(own, method, self.like.classes)
        return scores


def batches(X: Any, like: Target, store: Store) -> Iterator[Batch]:
    """`like` gives the classes that the scores will have."""
    size = min(CHUNK_ROWS, _MOST_CELLS // like.n_classes)
    return (Batch(rows, like, store) for rows in row_chunks(check_rows(X), size))
