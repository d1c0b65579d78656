"""The share of each class among unlabelled texts: quantification, or prevalence estimation."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special
from sklearn.utils.validation import check_is_fitted

from .._core.foreign import as_logits
from .._core.params import BOOLEAN, check_params, estimator_with
from .._core.target import probabilities
from .._core.validation import check_rows, n_rows
from ..combining.answers import SHARPENING, Answers
from ..ensemble._frozen import innermost, innermost_input
from ..ensemble.stacking import StackingXGBClassifier

_Z = special.ndtri(0.975)
#: The fitted model is not that of the folds. As standard deviations: the error that this adds, as
#: a part of the shift in a share; and as a part of the sampling error.
_DRIFT_OF_SHIFT, _DRIFT_OF_NOISE = 0.1, 0.7
#: The Dirichlet prior on shifted shares counts for so many rows. It steadies a weak classifier.
_PRIOR_ROWS = 4
#: The variances depend on the shares, so both are estimated in turn.
_ROUNDS = 4


def class_shares(model: Any, X: Any, random_sample: bool = False) -> pd.DataFrame:
    """Estimate each class's share of some texts, allowing for the model's mistakes.

    Counting `predict` is biased, because mistakes move texts from common classes to rare ones,
    and towards the shares of the training rows. The model's held-out rows show by how much.

    Parameters
    ----------
    model : fitted stack
        A preset or a `StackingXGBClassifier`; also inside a Pipeline, a search or a wrapper.
    X : list, array, Series or frame
        The texts to count.
    random_sample : bool, default=False
        Whether the training rows were drawn at random from the same population as X. The
        intervals are then narrower (prediction-powered inference). False allows any shares, and
        assumes only that each class's texts are like its training rows.

    Returns
    -------
    DataFrame
        Indexed by class or tag: its ``share`` of X; and ``low`` and ``high``, a 95% interval.

    Examples
    --------
    >>> from stackensemble import inspection, make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(target="type", return_X_y=True)
    >>> model = make_ensemble().fit(texts[:200], labels[:200])
    >>> hotels = [text for text, y in zip(texts[200:], labels[200:]) if y == "Hotel"]
    >>> inspection.class_shares(model, hotels)["share"].idxmax()
    'Hotel'
    """
    rules = {"model": estimator_with("predict"), "random_sample": BOOLEAN}
    check_params("class_shares", rules, locals())
    check_is_fitted(model)
    stack = innermost(model)
    if not isinstance(stack, StackingXGBClassifier):
        raise ValueError(
            f"class_shares needs a stack's held-out rows, and {type(stack).__name__} has none. "
            "Use a preset, or StackingXGBClassifier([('model', your_model)])."
        )
    if not (size := n_rows(X := check_rows(X))):
        raise ValueError("X has no rows to count.")
    held = _Labelled.of(stack)
    X = innermost_input(model, X)
    # Class weights and a class prior would only distort the scores, so they are taken out.
    logits = as_logits(stack.predict_proba(X), "predict_proba", stack._multilabel)
    means = probabilities(logits - stack._combiner_.shift, stack._multilabel).mean(axis=0)

    if random_sample:
        shares, variances = _from_random_sample(held, means, size)
    elif stack._multilabel:
        pairs = (
            _after_shift(held.of_tag(j), np.array([1 - m, m]), size) for j, m in enumerate(means)
        )
        shares, variances = np.array(list(pairs))[:, :, 1].T
    else:
        shares, variances = _after_shift(held, means, size)
    shares, margins = shares.clip(0, 1), _Z * np.sqrt(variances)
    low, high = (shares - margins).clip(0, 1), (shares + margins).clip(0, 1)
    if not stack._multilabel:
        shares /= shares.sum()
    table = {"share": shares, "low": np.minimum(low, shares), "high": np.maximum(high, shares)}
    return pd.DataFrame(table, index=pd.Index(stack.classes_, name="class"))


class _Labelled(NamedTuple):
    """Held-out rows, as they would come in traffic.

    `chances` and `truth` have shape (n_rows, n_classes). `weights` and `units`, which numbers the
    rows that are not independent, have shape (n_rows,).
    """

    chances: np.ndarray
    truth: np.ndarray
    weights: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, stack: StackingXGBClassifier) -> _Labelled:
        def read(answers: Answers, sharpening: float) -> _Labelled:
            logits = answers.logits - stack._combiner_.shift
            plain = replace(
                answers, logits=logits + (sharpening - 1) * (logits - logits.mean(axis=0))
            )
            weights = answers.evidence.sample_weight
            weights = np.ones(len(answers.truth)) if weights is None else weights.astype(float)
            return cls(
                plain.probabilities, answers.truth.indicator(), weights, answers.evidence.units
            )

        answers, positions = stack._held_out_answers()
        if not len(answers.truth):
            raise ValueError("The model has no held-out rows. It needs two rows of a class.")
        new, repeated = read(answers, SHARPENING), stack._reported_branch.repeated
        if repeated is None or (memory := stack._meta_learner_.memory) is None:
            return new
        # Traffic has the repeated texts too, and those are answered from their label counts.
        known, is_copy = read(repeated, 1), np.isin(np.asarray(positions), memory.positions)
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


def _from_random_sample(held: _Labelled, means: np.ndarray, size: int) -> np.ndarray:
    """The mean probability plus the mean residual. The shares and their variances, as two rows."""
    weights, residuals = held.weights / held.weights.sum(), held.truth - held.chances
    centred = residuals - (bias := weights @ residuals)
    sampling = np.square(held.by_unit(weights[:, None] * centred)).sum(axis=0)
    unseen = np.square(weights).sum() ** 2  # One more row could have been wrong.
    variances = (1 + _DRIFT_OF_NOISE**2) * (sampling + unseen) + weights @ centred**2 / size
    return np.array([means + bias, variances])


def _after_shift(held: _Labelled, means: np.ndarray, size: int) -> np.ndarray:
    """The shares under which the classes' mean probabilities mix to `means`, and their variances.

    That is a linear system with noise on both sides, so it is solved as a Gaussian model.
    """
    totals, labels = held.weights @ held.truth, held.truth.argmax(axis=1)
    k, n_rows_of = len(totals), held.truth.sum(axis=0)
    within = held.weights / totals[labels]
    confusion = sparse.csr_array(held.truth).T @ (within[:, None] * held.chances)
    confusion[totals == 0] = np.eye(k)[totals == 0]  # A class of one row cannot be held out.
    residuals, trained = held.chances - confusion[labels], totals / totals.sum()
    shares = centre = (trained + 1 / k) / 2
    for _ in range(_ROUNDS):
        mix = shares.clip(0, 1)
        weights = (mix[labels] * within)[:, None]
        sampling = held.by_unit(weights * residuals)
        unseen = np.square(mix / (n_rows_of + 1))  # One more row of a class could have been wrong.
        noise = (1 + _DRIFT_OF_NOISE**2) * (sampling.T @ sampling + np.diag(unseen))
        noise += residuals.T @ (weights * residuals) / size + 1e-12 * np.eye(k)
        scale = (centre + mix / mix.sum()) / 2
        prior = (np.diag(scale) - np.outer(scale, scale)) / (_PRIOR_ROWS + 1)
        cross = confusion.T @ prior
        gain = linalg.solve(cross @ confusion + noise, cross, assume_a="sym").T
        shares = centre + gain @ (means - centre @ confusion)
    variances = np.diag(prior - gain @ cross).clip(0) + np.square(
        _DRIFT_OF_SHIFT * (shares - trained)
    )
    return np.array([shares, variances])
