"""What a stack's held-out mistakes say of the class shares behind its mean probabilities."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from .._core.persistence import Record
from .answers import SHARPENING, Answers
from .meta_learner import Branch, Memory

#: The fitted model is not that of the folds. As standard deviations: the error that this adds, as
#: a part of the shift in a share; and as a part of the sampling error.
_DRIFT_OF_SHIFT, _DRIFT_OF_NOISE = 0.1, 0.7
#: The Dirichlet prior on shifted shares counts for so many rows. It steadies a weak classifier.
_PRIOR_ROWS = 4
#: The variances depend on the shares, so both are estimated in turn.
_ROUNDS = 4


class Labelled(NamedTuple):
    """Held-out rows, as they would come in traffic.

    `chances` and `truth` have shape (n_rows, n_classes). `weights` and `units`, which numbers the
    rows that are not independent, have shape (n_rows,).
    """

    chances: np.ndarray
    truth: np.ndarray
    weights: np.ndarray
    units: np.ndarray

    @classmethod
    def of(
        cls, answers: Answers, positions: np.ndarray | None, branch: Branch, memory: Memory | None
    ) -> Labelled:
        """`answers` are for new texts, and `positions`, of shape (n_rows,), are theirs in X."""

        def read(answers: Answers, sharpening: float) -> Labelled:
            logits = answers.logits - branch.combiner.shift
            plain = replace(
                answers, logits=logits + (sharpening - 1) * (logits - logits.mean(axis=0))
            )
            weights = answers.evidence.sample_weight
            weights = np.ones(len(answers.truth)) if weights is None else weights.astype(float)
            return cls(
                plain.probabilities, answers.truth.indicator(), weights, answers.evidence.units
            )

        new = read(answers, SHARPENING)
        if branch.repeated is None or memory is None:
            return new
        # Traffic has the repeated texts too, and those are answered from their label counts.
        known, is_copy = read(branch.repeated, 1), np.isin(np.asarray(positions), memory.positions)
        known = known._replace(
            weights=known.weights * new.weights[is_copy].sum() / known.weights.sum(),
            units=known.units + new.units.max() + 1,
        )
        kept = (np.concatenate([own[~is_copy], more]) for own, more in zip(new, known, strict=True))
        return cls(*kept) if is_copy.any() else new

    def of_tag(self, tag: int) -> Self:
        """As two classes: without the tag, and with it."""
        chances, truth = self.chances[:, tag], self.truth[:, tag]
        return self._replace(
            chances=np.column_stack([1 - chances, chances]), truth=np.column_stack([~truth, truth])
        )

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Add up the rows of `values`, of shape (n_rows, n_classes), within each unit."""
        units = pd.factorize(self.units)[0]
        return sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units))))) @ values


@dataclass(frozen=True)
class Confusion(Record, tag="confusion"):
    """The probabilities that the texts of each class get.

    Attributes
    ----------
    trained, n_rows : ndarray of shape (n_classes,)
        Each class's share of the held-out rows, and their effective number.
    centre : ndarray of shape (n_classes,)
        The shares to expect: halfway from the trained ones to even ones.
    means, variances : ndarray of shape (n_classes, n_classes)
        For each true class, of each probability.
    covariance : ndarray of shape (n_classes, n_classes)
        The sampling error of ``centre @ means``.
    """

    trained: np.ndarray
    n_rows: np.ndarray
    centre: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, held: Labelled, even: np.ndarray) -> Self:
        """`even`, of shape (n_classes,), is the shares if all classes or tags were as common."""
        totals, labels = held.weights @ held.truth, held.truth.argmax(axis=1)
        within, trained = held.weights / totals[labels], totals / totals.sum()
        centre = (trained + even) / 2
        averaging = sparse.csr_array(held.truth).T * within
        means = averaging @ held.chances
        means[totals == 0] = np.eye(len(totals))[totals == 0]  # A class of one row is not held out.
        residuals = held.chances - means[labels]
        errors = held.by_unit((centre[labels] * within)[:, None] * residuals)
        n_rows = (totals > 0) / np.maximum(averaging @ within, 1e-300)
        matrices = means, averaging @ residuals**2, errors.T @ errors
        return cls(trained, n_rows, centre, *(matrix.astype(np.float32) for matrix in matrices))

    def unmix(self, means: np.ndarray, size: int) -> np.ndarray:
        """The shares under which the classes mix to these `means`, and their variances, as rows.

        That is a linear system with noise on both sides, so it is solved as a Gaussian model.
        """
        shares = centre = self.centre
        for _ in range(_ROUNDS):
            mix = shares.clip(0, 1)
            scale = (centre + mix / mix.sum()) / 2
            prior = (np.diag(scale) - np.outer(scale, scale)) / (_PRIOR_ROWS + 1)
            cross = self.means.T @ prior
            gain = linalg.solve(
                cross @ self.means + self._noise(mix, size), cross, assume_a="sym"
            ).T
            shares = centre + gain @ (means - centre @ self.means)
        drift = np.square(_DRIFT_OF_SHIFT * (shares - self.trained))
        variances, is_held_out = np.diag(prior - gain @ cross).clip(0) + drift, self.n_rows > 0
        is_known = is_held_out & (is_held_out.sum() > 1)  # Of the others, any share is possible.
        return np.array([shares, np.where(is_known, variances, np.inf)])

    def _noise(self, mix: np.ndarray, size: int) -> np.ndarray:
        """The covariance of the error in the mean probabilities of `size` texts of this `mix`."""
        inflation, n_rows = 1 + _DRIFT_OF_NOISE**2, np.maximum(self.n_rows, 1)
        usual = self.centre**2 / n_rows @ self.variances
        now = (inflation * mix**2 / n_rows + mix / size) @ self.variances
        scale = np.sqrt(now / np.maximum(usual, 1e-300))
        unseen = np.square(mix / (self.n_rows + 1))  # One more row could have been wrong.
        return self.covariance * np.outer(scale, scale) + np.diag(inflation * unseen + 1e-12)


@dataclass(frozen=True)
class Mistakes(Record, tag="mistakes"):
    """A summary of the held-out rows, whose size does not depend on their number.

    Attributes
    ----------
    bias, variance_of_bias, variance : ndarray of shape (n_classes,)
        The mean of the truth less the probability; its sampling variance; and that of one row.
    confusions : list of Confusion
        One; or one for each tag.
    """

    bias: np.ndarray
    variance_of_bias: np.ndarray
    variance: np.ndarray
    confusions: list[Confusion]
    multilabel: bool

    @classmethod
    def of(cls, held: Labelled, multilabel: bool) -> Self:
        weights, residuals = held.weights / held.weights.sum(), held.truth - held.chances
        centred = residuals - (bias := weights @ residuals)
        sampling = np.square(held.by_unit(weights[:, None] * centred)).sum(axis=0)
        unseen = np.square(weights).sum() ** 2  # One more row could have been wrong.
        rate = np.mean(weights @ held.truth)
        even = np.array([1 - rate, rate]) if multilabel else np.full(len(bias), rate)
        parts = map(held.of_tag, range(len(bias))) if multilabel else [held]
        confusions = [Confusion.of(part, even) for part in parts]
        return cls(bias, sampling + unseen, weights @ centred**2, confusions, multilabel)

    def shares(self, means: np.ndarray, size: int, random_sample: bool) -> np.ndarray:
        """The shares and their variances, as two rows, from some texts' mean probabilities."""
        if random_sample:
            variances = (1 + _DRIFT_OF_NOISE**2) * self.variance_of_bias + self.variance / size
            return np.array([means + self.bias, variances])
        if not self.multilabel:
            return self.confusions[0].unmix(means, size)
        pairs = zip(self.confusions, means, strict=True)
        return np.array(
            [tag.unmix(np.array([1 - mean, mean]), size)[:, 1] for tag, mean in pairs]
        ).T
