"""Thresholds that keep a promise, allowing for the sampling error of the held-out rows."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from .._core.evidence import Evidence


class Confidences(NamedTuple):
    """Held-out answers. Both arrays have shape (n_rows,)."""

    confidence: np.ndarray
    is_right: np.ndarray
    evidence: Evidence

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.confidence[rows], self.is_right[rows], self.evidence.take(rows))


class Assured(NamedTuple):
    """A threshold, which is infinite if none keeps the target; and the best that any assures."""

    threshold: float
    best: float


def threshold_for_precision(
    held: Confidences, target: float, risk: float, *, times: float = 1
) -> Assured:
    """The lowest threshold from which a share `target` of the rows is right.

    `risk` is the chance that the true share is lower. `times` pretends that there are so many
    times the rows.
    """
    held = held.take(np.argsort(-held.confidence, kind="stable"))
    moments = _moments(held.evidence)
    right, wrong = ((moments * kind).cumsum(axis=1) for kind in (held.is_right, ~held.is_right))
    can_fall = held.confidence > np.append(held.confidence[1:], -np.inf)
    error = _typical_weight(moments), _typical_weight(moments[:, ~held.is_right])

    def bounds(inflation: float) -> np.ndarray:
        return _lower_bounds(right, wrong, max(error), inflation / times, risk) * can_fall

    enough = np.flatnonzero((assured := bounds(1)) >= target)
    if len(enough) and held.evidence.groups is not None:
        answered = held.take(np.arange(enough[-1] + 1))
        assured = bounds(answered.evidence.design_effect(answered.is_right))
        enough = np.flatnonzero(assured >= target)
    threshold = held.confidence[enough[-1]] if len(enough) else np.inf
    return Assured(float(threshold), float(assured.max(initial=0)))


def threshold_for_recall(
    held: Confidences, target: float, risk: float, *, times: float = 1
) -> Assured:
    """The highest threshold that a share `target` of the right rows reaches, or -infinity."""
    held = held.take(np.flatnonzero(held.is_right))
    held = held.take(np.argsort(-held.confidence, kind="stable"))
    moments = _moments(held.evidence)
    found = moments.cumsum(axis=1)
    missed = np.maximum(found[:, -1:] - found, 0)

    def bounds(inflation: float) -> np.ndarray:
        return _lower_bounds(found, missed, _typical_weight(moments), inflation / times, risk)

    enough = np.flatnonzero((assured := bounds(1)) >= target)
    if len(enough) and held.evidence.groups is not None:
        is_found = np.arange(len(assured)) < target * len(assured)
        enough = np.flatnonzero(
            (assured := bounds(held.evidence.design_effect(is_found))) >= target
        )
    threshold = held.confidence[enough[0]] if len(enough) else -np.inf
    return Assured(float(threshold), float(assured.max(initial=0)))


def _moments(evidence: Evidence) -> np.ndarray:
    """What each row adds to a total of weights, and to its variance. Shape (2, n_rows)."""
    weights = evidence.weights
    return np.array([weights, weights * np.bincount(evidence.pieces, weights)[evidence.pieces]])


def _typical_weight(moments: np.ndarray) -> float:
    """That of the piece which a random unit of weight belongs to."""
    return float(moments[1].sum() / max(moments[0].sum(), 1e-300))


def _lower_bounds(
    right: np.ndarray, wrong: np.ndarray, error: float, inflation: float, risk: float
) -> np.ndarray:
    """Bounds on the share that is right. Without weights they are Clopper and Pearson's.

    `right` and `wrong` are totals of `_moments`, in shape (2, n_thresholds). Each is taken for a
    gamma variable, after one more wrong row of weight `error` is added, as by Fay and Feuer. So a
    heavy class is not trusted just because none of its rows was seen to be wrong. `inflation`
    multiplies the variances.
    """
    error *= inflation
    means = np.maximum([right[0], wrong[0] + error], 1e-150)
    scales = np.maximum([inflation * right[1], inflation * wrong[1] + error**2], 1e-150) / means
    share = special.betaincinv(*(means / scales), risk)
    return share * scales[0] / (share * scales[0] + (1 - share) * scales[1])
