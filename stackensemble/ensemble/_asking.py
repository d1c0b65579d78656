"""Ask fitted members for their scores, a bounded batch of rows at a time."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.foreign import class_scores, naming_errors
from .._core.target import Target
from .._core.validation import CHUNK_ROWS, check_rows, row_chunks, text_columns
from .._reuse.store import Store
from ..features.corpus import Corpora, Corpus
from ..features.text_keys import text_keys
from ..members.base import is_native, score_texts
from ._dataset import input_for
from ._layout import MultiPartClassifier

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

    def __init__(self, X: Any, like: Target, store: Store, n_jobs: int | None) -> None:
        self.X, self.like, self.store, self.n_jobs = X, like, store, n_jobs
        self.corpora = Corpora(X, store)

    def keys(self, columns: list[Any]) -> np.ndarray:
        return text_keys(self.X, columns) if columns else self.corpora[None].keys

    def scores(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """For each question, an array of shape (n_rows, n_classes)."""
        scores: list[Any] = [None] * len(questions)
        natives: dict[str | None, list[int]] = {}
        for place, (name, model, method, column) in enumerate(questions):
            if is_native(model):
                natives.setdefault(column if text_columns(self.X) else None, []).append(place)
                continue
            asked: Any = model
            if isinstance(model, MultiPartClassifier):  # The ensemble's own n_jobs applies.
                asked = copy.copy(model)
                asked.n_jobs = self.n_jobs
            with naming_errors(name), self.store.for_members():
                scores[place] = class_scores(asked, input_for(model, self.X), method, self.like)
        for column, places in natives.items():
            raw = self._native_scores([questions[i].model for i in places], self.corpora[column])
            for place, own in zip(places, raw, strict=True):
                _, model, method, _ = questions[place]
                scores[place] = model._answer(own, method, self.like.classes)
        return scores

    def _native_scores(self, models: list[Any], corpus: Corpus) -> list[np.ndarray]:
        """The candidates of a search share members, whose scores for its test rows are kept."""
        if not self.store.enabled:
            return score_texts(models, corpus, self.store, self.n_jobs)
        keys = [m._fit_name_ and f"{m._fit_name_} {corpus.digest}" for m in models]
        scores = list(map(self.store.load, keys))
        if new := [place for place, own in enumerate(scores) if own is None]:
            found = score_texts([models[place] for place in new], corpus, self.store, self.n_jobs)
            for place, own in zip(new, found, strict=True):
                scores[place] = own
                self.store.save(keys[place], own)
        return scores


def batches(X: Any, like: Target, store: Store, n_jobs: int | None) -> Iterator[Batch]:
    """`like` gives the classes that the scores will have."""
    size = min(CHUNK_ROWS, _MOST_CELLS // like.n_classes)
    return (Batch(rows, like, store, n_jobs) for rows in row_chunks(check_rows(X), size))
