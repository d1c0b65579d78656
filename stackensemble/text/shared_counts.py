"""Counts use no labels, so folds, subsets, trials and targets share them through the cache."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._cache import active_cache, process_store
from .ngrams import Counts, concatenate

_BYTES_PER_ROW = 150  # A text's object and its slot in the index.
_FEW_TEXTS = 32  # Counting these is quicker than finding them among a corpus's keys.


class _Corpus(NamedTuple):
    row_of: dict[str, int]
    counts: Counts
    seconds_a_text: float


def shared_counts(
    settings: Any, texts: list[str], count: Callable[[list[str]], Counts], *, remember: bool
) -> Counts:
    """Count the texts, taking the rows of the last corpus that was counted with these settings.

    Only training texts are remembered, so predicting does not fill the cache.
    """
    if len(texts) < _FEW_TEXTS or not active_cache().enabled:
        return count(texts)
    key = f"counts {settings!r}"
    corpus = process_store.get(key)
    missing = [text for text in texts if text not in corpus.row_of] if corpus else texts
    if len(missing) > len(texts) / 2 or (missing and not remember):
        start = time.perf_counter()
        counts = count(texts)
        if remember:
            seconds = (time.perf_counter() - start) / len(texts)
            _store(key, _Corpus({text: row for row, text in enumerate(texts)}, counts, seconds))
        return counts
    if missing:
        added = {text: row for row, text in enumerate(missing, corpus.counts.matrix.shape[0])}
        counts = concatenate([corpus.counts, count(missing)])
        corpus = corpus._replace(row_of=corpus.row_of | added, counts=counts)
        _store(key, corpus)
    active_cache().seconds_saved += corpus.seconds_a_text * (len(texts) - len(missing))
    return corpus.counts.take(np.array([corpus.row_of[text] for text in texts]))


def _store(key: str, corpus: _Corpus) -> None:
    index_bytes = _BYTES_PER_ROW * len(corpus.row_of) + 2 * sum(map(len, corpus.row_of))
    process_store.put(key, corpus, corpus.counts.nbytes + index_bytes)
