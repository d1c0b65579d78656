"""Sample weights: check them, and keep one enormous weight from taking over."""

from typing import Any

import numpy as np
import pandas as pd

from .validation import check_column

#: How many times the heaviest ordinary row an outlier counts for.
_OUTLIER_FACTOR = 3
#: The heaviest ordinary row is the last of the top 1%, or of so many if that is more.
_FEWEST_TOP_ROWS = 3


def check_weights(sample_weight: Any, length: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_column(sample_weight, "sample_weight", length)
    if weights.dtype.kind not in "biuf" or not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight must hold finite numbers that are not negative.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights.astype(float)


def capped(weights: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Lower the outliers, of which 1% of the rows may be. Both arrays have shape (n_rows,).

    A weight that is usual in its class is no outlier, however rare the class is, unless the class
    would then outweigh all the rows several times.
    """
    positive = np.sort(weights[weights > 0])
    heaviest = positive[-min(max(_FEWEST_TOP_ROWS, len(positive) // 100), (len(positive) + 1) // 2)]
    if positive[-1] <= _OUTLIER_FACTOR * heaviest:
        return weights
    by_class = pd.Series(np.where(weights > 0, weights, np.nan)).groupby(strata)
    total = np.minimum(weights, heaviest).sum()
    usual = np.minimum(by_class.transform("median"), total / by_class.transform("count"))
    return np.minimum(weights, _OUTLIER_FACTOR * np.fmax(heaviest, usual.to_numpy()))


def relative_weights(weights: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Rescale weights so that ordinary rows average 1, whatever a few outliers weigh."""
    return weights / capped(weights, strata)[weights > 0].mean()
