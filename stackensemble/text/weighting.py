"""microtc's token filters and its three weightings, on a matrix of counts."""

from typing import Any

import numpy as np
from scipy import sparse

from .ngrams import Counts


def fit_weighting(counts: Counts, options: dict[str, Any], codes: Any = None) -> dict[str, Any]:
    """Choose the vocabulary and weigh its tokens. Entropy needs the class code of each row."""
    n_texts, frequencies = counts.matrix.shape[0], counts.document_frequencies()
    kept = _passes_filters(frequencies, n_texts, options)
    keys, scheme = counts.keys[kept], options["weighting"]
    weights = np.log2(n_texts / frequencies[kept]) if scheme == "tfidf" else np.ones(len(keys))
    if scheme == "entropy":
        presence = counts.select(keys)
        presence.data[:] = 1
        totals = class_totals(presence, codes)
        # Each class starts from three texts. Summed class by class, to stay sparse.
        size = frequencies[kept] + 3 * totals.shape[0]
        for code in range(totals.shape[0]):
            share = (totals[[code]].toarray()[0] + 3) / size
            weights += share * np.log2(share) / np.log2(totals.shape[0])
    return {"keys": keys, "weights": weights, "scheme": scheme, "unit": options["unit_vector"]}


def weigh(counts: Counts, weighting: dict[str, Any]) -> sparse.csr_array:
    matrix = counts.select(weighting["keys"])
    values = weighting["weights"][matrix.indices]
    if weighting["scheme"] != "entropy":
        values *= matrix.data
        if weighting["scheme"] == "tfidf" and weighting["unit"]:
            values /= np.sqrt(_row_sums(matrix, values * values))
        else:
            values /= _row_sums(matrix, matrix.data)
    matrix.data = values
    return matrix


def _passes_filters(frequencies: np.ndarray, n_texts: int, options: dict[str, Any]) -> np.ndarray:
    kept = (frequencies > 0) & (frequencies < n_texts)
    low, high = options["token_min_filter"], options["token_max_filter"]
    if options["max_dimension"]:
        kept[np.argsort(-frequencies * kept, kind="stable")[int(high) :]] = False
    elif low > 0 or high != 1:
        kept &= frequencies > (low if low >= 1 else max(1, int(n_texts * low)))
        if high != 1:
            kept &= frequencies < (high if high > 1 else int(n_texts * high))
    return kept


def class_totals(
    features: sparse.csr_array, codes: np.ndarray, weights: Any = None
) -> sparse.csr_array:
    """The sum of the rows of each class."""
    weights = np.ones(len(codes)) if weights is None else weights
    rows = np.arange(len(codes), dtype=np.int32)
    return (
        sparse.csr_array((weights.astype(features.dtype), (codes.astype(np.int32), rows)))
        @ features
    )


def _row_sums(matrix: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """For each stored cell, the sum of `values` over its row; 1 where that is 0."""
    lengths = matrix.indptr[1:] - matrix.indptr[:-1]
    filled = lengths > 0
    sums = np.add.reduceat(values, matrix.indptr[:-1][filled])
    sums[sums == 0] = 1
    return sums.repeat(lengths[filled])
