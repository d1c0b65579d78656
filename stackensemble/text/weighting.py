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
    weights = weighting["weights"][matrix.indices]
    if weighting["scheme"] == "entropy":
        matrix.data = weights
    elif weighting["scheme"] == "tfidf" and weighting["unit"]:
        matrix.data = np.multiply(weights, matrix.data, out=weights)
        _divide_rows(matrix, np.sqrt(_row_sums(matrix, np.square(weights))))
    else:
        totals = _row_sums(matrix, matrix.data)
        matrix.data = np.multiply(weights, matrix.data, out=weights)
        _divide_rows(matrix, totals)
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
    """The sum of `values`, one for each stored cell, over each row."""
    filled = matrix.indptr[1:] > matrix.indptr[:-1]
    sums = np.zeros(len(filled))
    sums[filled] = np.add.reduceat(values, matrix.indptr[:-1][filled])
    return sums


def _divide_rows(matrix: sparse.csr_array, divisors: np.ndarray) -> None:
    matrix.data /= divisors.repeat(matrix.indptr[1:] - matrix.indptr[:-1])
