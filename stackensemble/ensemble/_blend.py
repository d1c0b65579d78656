"""The linear heart of the combiner: a weight for each member, and a bias for each class.

With a few classes it also learns what each class's score says of the others. That is how it
finds, untold, that the neighbours of a rating are likelier than the far end of the scale.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize

MOST_CLASSES_TO_MIX = 20

# Gaussian priors, in nats, so they matter on a few hundred rows and fade on thousands.
_PULL_TO_EQUAL_WEIGHTS = 2.0
_PULL_TO_NO_BIAS = 0.1
_PULL_TO_NO_MIXING = 10.0

#: Keys: centre, scale, weights, mixing (or None), bias, and loss (in nats, over all rows).
Blend = dict[str, Any]


def fit_blend(logits: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Blend:
    """Minimise the log loss, given logits of shape (members, rows, classes)."""
    m, n, k = logits.shape
    if n == 0:  # Too few rows to hold any out: average the members.
        ones = np.ones((m, 1, 1))
        blend = {"centre": 0 * ones, "scale": ones, "weights": np.full(m, 1 / m), "loss": 0.0}
        return blend | {"mixing": None, "bias": np.zeros(k)}
    centred = logits - logits.mean(axis=2, keepdims=True, dtype=float)
    centre = centred.mean(axis=1, keepdims=True)
    spread = (centred - centre).std(axis=(1, 2), keepdims=True)
    varies = spread > 1e-6
    blend = {"centre": centre, "scale": varies / np.where(varies, spread, 1)}
    # Classes before rows, since NumPy is slow along a short last axis.
    inputs = standardise(blend, logits).transpose(0, 2, 1).reshape(m, k * n)
    log_prior = np.log(np.bincount(codes, weights, k) + 1)
    n_mixing = k * k if 2 < k <= MOST_CLASSES_TO_MIX else 0
    start = np.concatenate([varies.ravel() / max(1, varies.sum()), np.zeros(k + n_mixing)])
    pull = np.repeat(
        [_PULL_TO_EQUAL_WEIGHTS * m, _PULL_TO_NO_BIAS, _PULL_TO_NO_MIXING], [m, k, n_mixing]
    )
    truth = codes, np.arange(n)

    def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        mixing = np.eye(k) + point[m + k :].reshape(k, k) if n_mixing else None
        return point[:m], point[m : m + k] + log_prior, mixing

    def log_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        shares, bias, mixing = unpack(point)
        summed = (shares @ inputs).reshape(k, n)
        scores = (summed if mixing is None else mixing.T @ summed) + bias[:, None]
        scores -= scores.max(axis=0)
        error = np.exp(scores)
        totals = error.sum(axis=0)
        error *= weights / totals
        error[truth] -= weights
        back = error if mixing is None else mixing @ error
        slopes = [inputs @ back.ravel(), error.sum(axis=1)]
        if n_mixing:
            slopes.append((summed @ error.T).ravel())
        return weights @ (np.log(totals) - scores[truth]), np.concatenate(slopes)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = log_loss(point)
        force = pull * (point - start)
        return (loss + force @ (point - start) / 2) / n, (slope + force) / n

    bounds = [(0, None)] * m + [(None, None)] * (k + n_mixing)
    best = minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x
    shares, bias, mixing = unpack(best)
    return blend | {"weights": shares, "bias": bias, "mixing": mixing, "loss": log_loss(best)[0]}


def standardise(blend: Blend, logits: np.ndarray) -> np.ndarray:
    """Put all members on one scale, so that their weights can be compared."""
    centred = logits - logits.mean(axis=2, keepdims=True, dtype=float)
    return (centred - blend["centre"]) * blend["scale"]


def blend_logits(blend: Blend, standardised: np.ndarray) -> np.ndarray:
    summed = np.einsum("m,mnk->nk", blend["weights"], standardised)
    return (summed if blend["mixing"] is None else summed @ blend["mixing"]) + blend["bias"]
