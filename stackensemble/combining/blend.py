"""The linear part of the combiner: a weight for each input, and a bias for each class.

With a few classes it also learns a mixing matrix: what each class's score says of the others. So
it finds by itself that the neighbours of a rating are likelier than the far end of the scale.

Every parameter has a Gaussian prior, centred on the members' own predictions. The prior matters
with tens of rows, where it prevents overfitting, and fades with thousands.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.optimize import minimize

from .._core.persistence import Record
from .._core.target import Target

#: A mixing matrix has a weight for each pair of classes, so it needs few classes and many rows.
MOST_CLASSES_TO_MIX, MOST_TAGS_TO_MIX = 20, 40
_FEWEST_ROWS_TO_MIX, _ROWS_PER_CLASS_TO_MIX = 200, 20

# The precisions (1 / variance) of the Gaussian priors.
_PULL_TO_UNIT_TOTAL = 1.0  # The inputs' weights sum to 1,
_PULL_TO_PRIOR_SHARES = 3.0  # and are in proportion to their prior weights.
_PULL_TO_NO_TREND = 1.0  # The biases do not follow the classes' frequencies,
_PULL_TO_NO_BIAS = 4.0  # and are otherwise the inputs' own.
_PULL_TO_NO_MIXING = 10.0  # The mixing matrix is the identity.

#: An input whose skill is within about this share of the best one's keeps its prior weight.
_SKILL_TOLERANCE = 0.15
#: Added to the variance of a gap in skill, over the rows: a few rows can agree by chance.
_PRIOR_VARIANCE = 4
#: The best input has skill if that is this many standard errors above 0.
_Z_OF_SKILL = 4
#: Lower bounds on the weights: that of the best input; and the prior weights in full, up to so
#: many rows. On few rows, folds unbalance the classes, and good members can look worse than none.
_LEAST_TOTAL, _ROWS_TO_KEEP_THE_PRIOR = 0.1, 20
#: With few rows, the factors on the logits that are equally likely beforehand.
_SHARPNESSES = np.geomspace(0.1, 2, 31)
#: With one row a class nothing can be held out, so that factor follows the number of classes, as
#: it did on the benchmark sets. A task of very few classes is often one of tone, and hard.
_ONE_SHOT_CLASSES, _ONE_SHOT_SHARPNESSES = (3, 20, 80), (1.5, 2.8, 1.85)
#: An input is constant if its variance is under this share of its squared mean.
_LEAST_RELATIVE_VARIANCE = 1e-5
#: Lower logits would give subnormal floats, which are slow.
_LOWEST_LOGIT = -60
#: The typical second derivative of a row's loss, which scales the variables for L-BFGS.
_ROWS_PER_CURVATURE, _LBFGS_OPTIONS = 3, {"ftol": 1e-6, "maxiter": 100}


@dataclass(frozen=True)
class Blend(Record, tag="blend"):
    """A fitted blend of `n_inputs` sets of logits.

    Attributes
    ----------
    seen : ndarray or None
        The classes that had rows to learn from, on whose mean each row is centred. None for tags.
    centre, scale : ndarray
        Of shapes that broadcast to (n_inputs, 1, n_classes). They put all inputs on one scale.
    weights : ndarray of shape (n_inputs,)
    mixing : ndarray of shape (n_classes, n_classes) or None
    bias : ndarray of shape (n_classes,)
    loss : float
        The log loss of the rows that it was fitted on, summed.
    ceiling, slope_above_ceiling : float
        Only a model of format 2 has a ceiling. Each unit of score above it adds so many logits.
    """

    seen: np.ndarray | None
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    mixing: np.ndarray | None
    bias: np.ndarray
    loss: float
    ceiling: float | None = None
    slope_above_ceiling: float = 0.0

    @property
    def shares(self) -> np.ndarray:
        return self.weights / (self.weights.sum() or 1)

    def standardise(self, logits: np.ndarray) -> np.ndarray:
        """Shape (n_inputs, n_rows, n_classes), in and out."""
        return (_centre_rows(logits, self.seen) - self.centre) * self.scale

    def logits(self, standardised: np.ndarray) -> np.ndarray:
        summed = np.einsum("m,mnk->nk", self.weights, standardised)
        logits = (summed if self.mixing is None else summed @ self.mixing) + self.bias
        if self.ceiling is None:
            return logits
        excess = np.maximum(summed / self.weights.sum() - self.ceiling, 0)
        return logits + self.slope_above_ceiling * excess

    @classmethod
    def fit(
        cls, logits: np.ndarray, target: Target, weights: np.ndarray, priors: np.ndarray, mix: bool
    ) -> Self:
        """Minimise the log loss, given logits of shape (n_inputs, n_rows, n_classes).

        A class without rows here is left as the inputs score it.
        """
        k, totals = target.n_classes, target.counts(weights)
        seen = None if target.multilabel else np.flatnonzero(totals)
        if seen is not None and len(seen) < 2:
            seen, weights = np.arange(k), 0 * weights
        columns = slice(None) if seen is None or len(seen) == k else seen
        counted = weights if weights.any() else np.ones(len(weights))
        mean = (counted / max(counted.sum(), 1e-12)).astype(np.float32)

        inputs = _centre_rows(logits.astype(np.float32, copy=False), seen)
        centre = np.zeros((len(inputs), 1, k), dtype=np.float32)
        centre[:, 0, columns] = (mean @ inputs)[:, columns]
        inputs = (inputs - centre)[:, :, columns]
        variance = (mean @ np.square(inputs))[:, None]
        pooled = variance.mean(axis=2, keepdims=True)
        # A rare tag's scores vary less than a common one's, and mean as much.
        spread = np.sqrt((variance + pooled) / 2 if target.multilabel else pooled).astype(float)
        # A constant input still differs by rounding, or a little from fold to fold.
        varies = pooled > 1e-12 + _LEAST_RELATIVE_VARIANCE * np.square(centre).mean(
            axis=2, keepdims=True
        )
        scale = varies / np.where(varies, spread, 1)
        inputs *= scale.astype(np.float32)

        trend = np.log(totals + 1)
        if seen is None:
            trend -= np.log(weights.sum() - totals + 1)
        else:
            trend = np.maximum(trend, trend[seen].min()) - trend[seen].mean()
        limit = MOST_TAGS_TO_MIX if target.multilabel else MOST_CLASSES_TO_MIX
        is_plenty = weights.sum() >= max(_FEWEST_ROWS_TO_MIX, _ROWS_PER_CLASS_TO_MIX * k)
        own_bias = (centre * scale)[:, 0]
        problem = _Problem(
            inputs,
            target.indicator(columns),
            weights,
            priors * varies.ravel(),
            own_bias[:, columns],
            trend[columns],
            target.multilabel,
            mix and is_plenty and (1 if target.multilabel else 2) < inputs.shape[2] <= limit,
        )
        best = problem.solve()
        shares, slope, learnt_bias, learnt_mixing = problem.unpack(best)
        bias = shares @ own_bias + slope[0] * trend + slope[1]
        bias[columns] = learnt_bias
        mixing = None
        if learnt_mixing is not None:
            mixing, places = np.eye(k), np.arange(k)[columns]
            mixing[np.ix_(places, places)] = learnt_mixing
        loss, sharpness = problem.log_loss(best)[0], problem.sharpness(best)
        return cls(
            seen, centre.astype(float), scale, sharpness * shares, mixing, sharpness * bias, loss
        )


def _centre_rows(logits: np.ndarray, seen: np.ndarray | None) -> np.ndarray:
    """Subtract each row's mean over the `seen` classes. Shape (n_inputs, n_rows, n_classes)."""
    if seen is None:
        return logits
    known = logits if len(seen) == logits.shape[2] else logits[:, :, seen]
    return logits - np.einsum("mnk->mn", known)[:, :, None] / len(seen)  # Quicker than mean.


class _Problem:
    """The penalised log loss, as a function of one vector.

    The vector holds the m inputs' weights; a slope on the classes' log frequency, and an
    intercept; the k biases; and the k * k departures of the mixing matrix from the identity.

    The shapes are: `inputs` (m, n_rows, k), `truth` (n_rows, k), `weights` (n_rows,), `priors`
    (m,), `own_bias` (m, k) and `trend` (k,).
    """

    def __init__(
        self,
        inputs: np.ndarray,
        truth: np.ndarray,
        weights: np.ndarray,
        priors: np.ndarray,
        own_bias: np.ndarray,
        trend: np.ndarray,
        multilabel: bool,
        mix: bool,
    ) -> None:
        self.m, self.n, self.k = inputs.shape
        # Classes before rows, since NumPy is slow along a short last axis.
        self.inputs = inputs.transpose(0, 2, 1).reshape(self.m, -1)
        self.weights, self.multilabel = weights.astype(np.float32), multilabel
        self.hits = np.nonzero(truth.T)
        self.basis = np.vstack([own_bias, trend, np.ones(self.k)])
        self.varies = priors > 0
        self.prior_shares, self.has_skill = _shares_by_skill(inputs, truth, weights, priors)
        self.mix = mix and self.has_skill  # Or it would scramble the scores of known texts.

    def unpack(
        self, point: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        shares, slope, bias, rest = np.split(point, np.cumsum([self.m, 2, self.k]))
        mixing = np.eye(self.k) + rest.reshape(self.k, self.k) if self.mix else None
        return shares, slope, bias, mixing

    def log_loss(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""
        shares, _, bias, mixing = self.unpack(point.astype(np.float32))
        mixing = None if mixing is None else mixing.astype(np.float32)
        summed = (shares @ self.inputs).reshape(self.k, self.n)
        scores = (summed if mixing is None else mixing.T @ summed) + bias[:, None]
        if self.multilabel:
            normalisers = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
            errors = np.exp(scores - normalisers) * self.weights
            normalisers = normalisers.sum(axis=0)
        else:
            scores -= scores.max(axis=0)
            errors = np.exp(np.maximum(scores, _LOWEST_LOGIT))
            totals = errors.sum(axis=0)
            errors *= self.weights / totals
            normalisers = np.log(totals)
        weights, hit_rows = self.weights.astype(float), self.hits[1]
        loss = weights @ normalisers - weights[hit_rows] @ scores[self.hits]
        errors[self.hits] -= self.weights[hit_rows]
        back = errors if mixing is None else mixing @ errors
        slopes = [self.inputs @ back.ravel(), np.zeros(2), errors.sum(axis=1)]
        if self.mix:
            slopes.append((summed @ errors.T).ravel())
        return float(loss), np.concatenate(slopes)

    def penalty(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log prior and its gradient."""
        m, k = self.m, self.k
        shares, slope, bias, _ = self.unpack(point)
        total, mixing = shares.sum(), point[m + 2 + k :]
        stray_shares = shares - self.prior_shares * total
        stray_bias = bias - point[: m + 2] @ self.basis
        pull = _PULL_TO_PRIOR_SHARES * m
        gradient = np.concatenate(
            [
                pull * (stray_shares - self.prior_shares @ stray_shares)
                + _PULL_TO_UNIT_TOTAL * (total - 1),
                _PULL_TO_NO_TREND * slope,
                _PULL_TO_NO_BIAS * stray_bias,
                _PULL_TO_NO_MIXING * mixing,
            ]
        )
        gradient[: m + 2] -= _PULL_TO_NO_BIAS * self.basis @ stray_bias
        value = (
            pull * stray_shares @ stray_shares
            + _PULL_TO_UNIT_TOTAL * (total - 1) ** 2
            + _PULL_TO_NO_TREND * slope @ slope
            + _PULL_TO_NO_BIAS * stray_bias @ stray_bias
            + _PULL_TO_NO_MIXING * mixing @ mixing
        )
        return value / 2, gradient

    def sharpness(self, point: np.ndarray) -> float:
        """A factor for all the logits, which calibrates a blend of few rows and keeps its labels.

        The priors that keep such a blend's ranking sound also fix its confidence. So that is
        estimated apart, as the posterior mean over `_SHARPNESSES`.
        """
        if self.multilabel or self.weights.sum() >= _FEWEST_ROWS_TO_MIX:
            return 1.0
        if not self.weights.any():
            return np.interp(np.log(self.k), np.log(_ONE_SHOT_CLASSES), _ONE_SHOT_SHARPNESSES)
        losses = np.array([self.log_loss(factor * point)[0] for factor in _SHARPNESSES])
        return float(special.softmax(-losses) @ _SHARPNESSES)

    def solve(self) -> np.ndarray:
        m, k, size = self.m, self.k, max(float(self.weights.sum()), 1)
        start = np.zeros(m + 2 + k + k * k * self.mix)
        start[:m] = self.prior_shares
        bias = self.basis[m] if self.weights.any() else start[:m] @ self.basis[:m]
        start[m + 2 : m + 2 + k] = bias
        # Each variable in units of its rough curvature, which L-BFGS would take long to learn.
        rows = np.bincount(self.hits[0], self.weights[self.hits[1]], k) / _ROWS_PER_CURVATURE
        curvature = np.concatenate(
            [
                np.repeat([rows.sum() / 2 + _PULL_TO_PRIOR_SHARES * m, _PULL_TO_NO_TREND], [m, 2])
                + _PULL_TO_NO_BIAS * np.square(self.basis).sum(axis=1),
                rows + _PULL_TO_NO_BIAS,
                np.tile(2 * rows + _PULL_TO_NO_MIXING, k * self.mix),
            ]
        )
        units = np.sqrt(size / curvature)

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slope = self.log_loss(scaled * units)
            cost, force = self.penalty(scaled * units)
            return (loss + cost) / size, (slope + force) * units / size

        least = self.prior_shares * min(1, _ROWS_TO_KEEP_THE_PRIOR / size)
        least += self.prior_shares * _LEAST_TOTAL * (self.prior_shares == self.prior_shares.max())
        bounds = [
            (low / unit, None if varies else 0)
            for low, unit, varies in zip(least, units, self.varies, strict=False)
        ]
        bounds += [(None, None)] * (len(start) - m)
        best = minimize(objective, start / units, jac=True, bounds=bounds, options=_LBFGS_OPTIONS)
        return best.x * units


def _shares_by_skill(
    inputs: np.ndarray, truth: np.ndarray, weights: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The prior shares, less for inputs clearly worse than the best; and whether that has skill.

    An input's skill is the mean of its standardised scores for the true classes. The shapes are
    as in `_Problem`.
    """
    rows, columns = np.nonzero(truth)
    weights, scores = weights[rows], inputs[:, rows, columns].astype(float)
    if not priors.any():
        return priors, False
    log_shares, has_skill = np.log(np.maximum(priors, 1e-300)), False
    if weights.any():
        skill = scores @ weights / weights.sum()
        best = np.where(priors > 0, skill, -np.inf).argmax()
        gaps = skill[best] - skill
        variance = np.square(scores[best] - scores - gaps[:, None]) @ weights / weights.sum()
        noise = (variance + _PRIOR_VARIANCE / weights.sum()) / weights.sum()
        log_shares -= gaps**2 / (2 * (noise + (_SKILL_TOLERANCE * skill[best]) ** 2))
        has_skill = bool(skill[best] * np.sqrt(weights.sum()) > _Z_OF_SKILL)
    return special.softmax(log_shares) * (priors > 0), has_skill
