"""The linear heart of the combiner: a weight for each member, and a bias for each class.

With a few classes it also learns what each class's score says of the others. That is how it
finds, untold, that the neighbours of a rating are likelier than the far end of the scale.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

FEWEST_ROWS = 20
MOST_CLASSES_TO_MIX = 20

# Gaussian priors, in nats, so they matter on a few hundred rows and fade on thousands.
_PULL_TO_PLAIN_AVERAGE = 2.0
_PULL_TO_EQUAL_SHARES = 15.0
_PULL_TO_NO_BIAS = 0.1
_PULL_TO_NO_MIXING = 10.0

#: Keys: taught, centre, scale, weights, mixing (or None), bias, and loss (in nats, summed).
Blend = dict[str, Any]


def fit_blend(logits: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> Blend:
    """Minimise the log loss, given logits of shape (members, rows, classes).

    Nothing can be learnt about a class without rows here, so it is treated as an average one.
    With hardly any rows at all, the members are simply averaged.
    """
    m, n, k = logits.shape
    taught, codes = np.unique(codes, return_inverse=True)
    blend: Blend = {"taught": np.arange(k), "centre": np.zeros((m, 1, k)), "mixing": None}
    if n < FEWEST_ROWS or len(taught) < 2:
        average = {"scale": np.ones((m, 1, 1)), "weights": np.full(m, 1 / m), "bias": np.zeros(k)}
        return blend | average | {"loss": 0.0}
    known = logits[:, :, taught]
    centred = known - known.mean(axis=2, keepdims=True, dtype=float)
    blend["centre"][:, :, taught] = centre = centred.mean(axis=1, keepdims=True)
    centred -= centre
    spread = centred.std(axis=(1, 2), keepdims=True)
    varies = spread > 1e-6
    scale = varies / np.where(varies, spread, 1)

    with threadpool_limits(1, "blas"):  # These products are too thin for threads to pay.
        shares, bias, mixing, loss = _minimise(centred * scale, codes, weights, varies.ravel())
    blend["bias"] = np.full(k, bias.mean())
    blend["bias"][taught] = bias
    if mixing is not None:
        blend["mixing"] = np.eye(k)
        blend["mixing"][np.ix_(taught, taught)] = mixing
    return blend | {"taught": taught, "scale": scale, "weights": shares, "loss": loss}


def _minimise(
    standardised: np.ndarray, codes: np.ndarray, weights: np.ndarray, varies: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, float]:
    m, n, k = standardised.shape
    # Classes before rows, since NumPy is slow along a short last axis.
    inputs = standardised.transpose(0, 2, 1).reshape(m, k * n)
    log_prior = np.log(np.bincount(codes, weights, k) + 1)
    n_mixing = k * k if 2 < k <= MOST_CLASSES_TO_MIX else 0
    start = np.concatenate([varies / max(1, varies.sum()), np.zeros(k + n_mixing)])
    pull = np.repeat(
        [_PULL_TO_PLAIN_AVERAGE * m, _PULL_TO_NO_BIAS, _PULL_TO_NO_MIXING], [m, k, n_mixing]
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
        force[:m] += _PULL_TO_EQUAL_SHARES * m * (point[:m] - start[:m] * point[:m].sum())
        return (loss + force @ (point - start) / 2) / n, (slope + force) / n

    def solve(least: np.ndarray) -> np.ndarray:
        bounds = [(low, None) for low in least] + [(None, None)] * (k + n_mixing)
        return minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x

    best = solve(np.zeros(m))
    # On few rows, folds unbalance the classes, and good members can look worse than none.
    if best[:m].sum() < FEWEST_ROWS / n:
        best = solve(start[:m] * FEWEST_ROWS / n)
    return *unpack(best), log_loss(best)[0]


def standardise(blend: Blend, logits: np.ndarray) -> np.ndarray:
    """Put all members on one scale, so that their weights can be compared."""
    centred = logits - logits[:, :, blend["taught"]].mean(axis=2, keepdims=True, dtype=float)
    return (centred - blend["centre"]) * blend["scale"]


def blend_logits(blend: Blend, standardised: np.ndarray) -> np.ndarray:
    summed = np.einsum("m,mnk->nk", blend["weights"], standardised)
    return (summed if blend["mixing"] is None else summed @ blend["mixing"]) + blend["bias"]
