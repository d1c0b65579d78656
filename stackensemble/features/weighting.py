"""microtc's token filters and its three weightings, on a matrix of counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from .._core.persistence import Record
from .._core.target import Target
from .ngrams import Counts
from .sparse_rows import SparseRows, renumbering
from .vocabulary import Vocabulary

_CLASSES_AT_ONCE = 64


@dataclass(frozen=True)
class Weighting(Record, tag="weighting"):
    """A vocabulary, and `weights` of shape (n_tokens,) under one of microtc's schemes."""

    vocabulary: Vocabulary
    weights: np.ndarray
    scheme: str
    unit_vector: bool

    def sorted(self) -> tuple[Weighting, np.ndarray]:
        """As `Vocabulary.sorted`."""
        vocabulary, order = self.vocabulary.sorted()
        return replace(self, vocabulary=vocabulary, weights=self.weights[order]), order

    def apply(self, counts: SparseRows) -> SparseRows:
        """Weigh, in place, counts that have this vocabulary's columns."""
        entropy = self.scheme == "entropy"
        norm = 0 if entropy else 2 if self.scheme == "tfidf" and self.unit_vector else 1
        return counts.rescale(self.weights, binary=entropy, norm=norm)


def fit_weighting(
    counts: Counts, rows: np.ndarray, options: dict[str, Any], target: Target | None
) -> tuple[Weighting, SparseRows]:
    """Choose and weigh the tokens of some rows, and return those rows' counts of them.

    Only entropy needs the rows' target.
    """
    frequencies = counts.matrix.frequencies(rows)
    present = np.flatnonzero(frequencies > 0)
    if options["max_dimension"]:  # Ties are broken by key, and not by the order of the rows.
        present = present[counts.vocabulary.keys[present].argsort()]
    kept = present[_passes_filters(frequencies[present], len(rows), options)]
    matrix = counts.matrix.select(rows, renumbering(kept, len(frequencies)), len(kept))
    scheme, weights = options["weighting"], np.ones(len(kept))
    if scheme == "tfidf":
        weights = np.log2(len(rows) / frequencies[kept])
    elif scheme == "entropy":
        assert target is not None
        weights -= _entropy(matrix, target)
    vocabulary = Vocabulary(counts.vocabulary.keys[kept])
    return Weighting(vocabulary, weights, scheme, bool(options["unit_vector"])), matrix


def _entropy(matrix: SparseRows, target: Target) -> np.ndarray:
    """How evenly each token is spread over the classes, from 0 to 1. Each starts from 3 texts."""
    size, spread = np.zeros((2, matrix.n_columns))
    for start in range(0, target.n_classes, _CLASSES_AT_ONCE):
        members = SparseRows.from_dense(target.indicator(slice(start, start + _CLASSES_AT_ONCE)))
        totals = matrix.presence_totals(members).astype(float) + 3
        size += totals.sum(axis=1)
        spread += special.entr(totals).sum(axis=1)
    return (spread / size + np.log(size)) / np.log(max(2, target.n_classes))


def _passes_filters(frequencies: np.ndarray, n_texts: int, options: dict[str, Any]) -> np.ndarray:
    """Whether each token is kept. `frequencies`, of shape (n_tokens,), counts its texts."""
    kept = frequencies < n_texts
    low, high = options["token_min_filter"], options["token_max_filter"]
    if options["max_dimension"]:
        kept[np.argsort(-frequencies * kept, kind="stable")[int(high) :]] = False
    elif low > 0 or high != 1:
        kept &= frequencies > (low if low >= 1 else max(1, int(n_texts * low)))
        if high != 1:
            kept &= frequencies < (high if high > 1 else int(n_texts * high))
    return kept
