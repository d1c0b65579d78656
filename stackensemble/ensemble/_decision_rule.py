"""Per-class offsets that make the largest score the best choice under a metric."""

import numpy as np

from .._base import softmax
from .._scoring import Metric
from ._blend import FEWEST_ROWS

_MOST_CLASSES_TO_TUNE_SINGLY = 20
_TEMPERATURE = 0.15
_LARGEST_OFFSET = 6.0
_LEAST_GAIN = 1e-5


def fit_offsets(
    logits: np.ndarray, codes: np.ndarray, weights: np.ndarray, metric: Metric
) -> np.ndarray:
    """Climb a smoothed curve of the metric, whose raw form has a false peak at every few rows.

    Two things smooth it. A row near a boundary counts partly for both sides. And its truth is
    half its label and half its predicted probabilities, which steadies the rare classes.
    """
    n, k = logits.shape
    best = np.zeros(k)
    taught = np.unique(codes)
    if n < FEWEST_ROWS or len(taught) < 2 or not metric.needs_only_labels():
        return best
    truth = softmax(logits)
    truth[np.arange(n), codes] += 1
    truth = np.ascontiguousarray(truth.T) * weights
    odds = softmax(logits / _TEMPERATURE)

    def value(offsets: np.ndarray) -> float:
        boost = np.exp(offsets / _TEMPERATURE)
        return metric.of_confusion((truth / (odds @ boost)) @ odds * boost)

    best_value = value(best)

    def improves(offsets: np.ndarray) -> bool:
        nonlocal best, best_value
        offsets = np.where(np.isin(range(k), taught), offsets, offsets[taught].mean())
        if np.abs(offsets).max() > _LARGEST_OFFSET:
            return False
        if better := (new_value := value(offsets)) > best_value + _LEAST_GAIN:
            best, best_value = offsets, new_value
        return better

    # First undo part of the imbalance, which moves all classes at once; then each by itself.
    rarity = -np.log(np.bincount(codes, weights, k) + 1)
    for strength in np.linspace(0.1, 1.2, 12):
        improves(strength * (rarity - rarity[taught].mean()))
    if k <= _MOST_CLASSES_TO_TUNE_SINGLY:
        for step in (0.8, 0.4, 0.2, 0.1):
            for move in step * np.eye(k)[taught[1:] if len(taught) == 2 else taught]:
                while improves(best + move) or improves(best - move):
                    pass
    return best
