"""What the columns beside the text add to the logits: a vector for each level of each column."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.target import Target, log_losses, probabilities
from ..features.side_columns import SideColumn

#: The ridge penalties that are tried, strongest first.
_PENALTIES = (8.0, 1.5, 0.3)
#: An ordered column has an effect for each of this many quantiles.
_COARSE_BINS = 8
#: Newton steps for a trial and for the final fit, and the largest step, in logits.
_TRIAL_STEPS, _FINAL_STEPS, _LARGEST_STEP = 3, 12, 1.5


class Validation(NamedTuple):
    """How to test a refinement on some rows. Each array has shape (n_rows,)."""

    weights: np.ndarray
    folds: np.ndarray
    #: A number that a row shares with its copies, which are no further proof.
    duplicates: np.ndarray

    def is_beyond_noise(self, gains: np.ndarray, rows: np.ndarray | slice = slice(None)) -> bool:
        """Whether the weighted mean of some rows' gains is over two standard errors."""
        totals = np.bincount(pd.factorize(self.duplicates[rows])[0], self.weights[rows] * gains)
        return bool(len(totals) and totals.mean() > 2 * totals.std() / np.sqrt(len(totals)))


def fit_side_effects(
    logits: np.ndarray,
    target: Target,
    validation: Validation,
    side: np.ndarray,
    columns: list[SideColumn],
) -> dict[int, np.ndarray]:
    """By column, effects of shape (n_levels, n_classes), if they help other folds beyond noise."""
    effects, (weights, folds, _) = {}, validation
    for number, column in enumerate(columns):
        groups = _groups(side[:, number], column)
        levels, before = groups[side[:, number]], log_losses(logits, target)
        gains = {}
        for penalty in _PENALTIES:
            tried = logits.copy()
            for fold in np.unique(folds):
                table = _fit(
                    logits, target, weights * (folds != fold), levels, penalty, _TRIAL_STEPS
                )
                tried[folds == fold] += table[levels[folds == fold]]
            gains[penalty] = before - log_losses(tried, target)
            if weights @ gains[penalty] <= 0:
                break
        penalty = max(gains, key=lambda penalty: weights @ gains[penalty])
        if validation.is_beyond_noise(gains[penalty]):
            table = np.zeros((groups.max() + 1, target.n_classes))
            table[: levels.max() + 1] = _fit(logits, target, weights, levels, penalty, _FINAL_STEPS)
            effects[number] = table[groups]
            logits = logits + table[levels]
    return effects


def _groups(levels: np.ndarray, column: SideColumn) -> np.ndarray:
    """For each level, its group. An ordered column has a few of equal size; trees refine them.

    `levels` has shape (n_rows,), and the result (n_levels,).
    """
    if not column.is_ordered or column.n_levels <= 2 * _COARSE_BINS:
        return np.arange(column.n_levels)
    counts = np.bincount(levels, minlength=column.n_levels)[1:]
    before = (counts.cumsum() - counts) / max(1, int(counts.sum()))
    return np.append(0, 1 + np.minimum(before * _COARSE_BINS, _COARSE_BINS - 1).astype(int))


def _fit(
    logits: np.ndarray,
    target: Target,
    weights: np.ndarray,
    levels: np.ndarray,
    penalty: float,
    n_steps: int,
) -> np.ndarray:
    """Damped Newton steps on the ridge-penalised log loss, for all levels and classes at once.

    `logits` has shape (n_rows, n_classes), and `weights` and `levels` (n_rows,). The result has
    shape (n_levels, n_classes).
    """
    totals = sparse.csr_array((weights, (levels, np.arange(len(levels)))))
    table, truth = np.zeros((totals.shape[0], target.n_classes)), target.indicator()
    for _ in range(n_steps):
        chances = probabilities(logits + table[levels], target.multilabel)
        slope = totals @ (truth - chances) - penalty * table
        curvature = 2 * totals @ (chances * (1 - chances)) + penalty
        table += np.clip(slope / curvature, -_LARGEST_STEP, _LARGEST_STEP)
    return table
