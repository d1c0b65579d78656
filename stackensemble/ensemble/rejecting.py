"""A classifier that answers only where it is sure enough."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from .._core.base import align, atomic, draw_seed
from .._core.params import CLASSIFIER, FRACTION, SEED, Rule
from .._core.target import Target
from .._core.validation import check_rows, row_chunks
from .._core.weights import check_weights
from .._reuse.store import Store
from ..combining.answers import SHARPENING
from ..members._neural import reusing_vectors
from ._confidence import Confidences, threshold_for_precision
from ._dataset import Dataset
from ._held_out import HeldOut, Trial, ask
from ._novelty import Novelty
from ._thresholding import ThresholdWrapper

#: The chance that the answered rows' true accuracy is below the target.
_RISK = 0.05
#: The threshold rejects at least this share of the held-out texts. A model that is accurate enough
#: to answer them all would otherwise answer most out-of-scope texts too.
_LEAST_REJECTED = 0.02
# Stored thresholds depend on the next two, so they are part of the stored format.
#: One unit of an SVM's decision value is worth about so many logits.
_LOGITS_A_MARGIN = 2.5
#: A probability's least distance from 1, at which novelty can still lower it.
_LEAST_DOUBT = 1e-12
#: The rows that are judged at once. A stack reads so many in one batch, whatever its classes.
_BATCH_ROWS = 1_000


class RejectOptionClassifier(ThresholdWrapper):
    """Answer as many texts as possible while keeping an accuracy, and reject the others.

    The threshold is the lowest confidence at which held-out answers are, with 95% assurance,
    right that often. A stack supplies its own held-out predictions; any other estimator is
    cross-validated. If no threshold will do, `fit` warns, and every new text is rejected.

    Confidence is the probability of the predicted class, lowered where a text is unlike the
    training rows of that class. That catches out-of-scope texts, with no examples of them. It is 0
    for nonsense, and for a language that the model does not know.

    A text that was repeated in the training rows has a threshold of its own, so the accuracy
    holds for any mix of new and repeated texts.

    Parameters
    ----------
    estimator : classifier
        It needs ``predict_proba`` or ``decision_function``, and single labels.
    target_accuracy : float, default=0.95
        The share of the answered texts that must be right.
    reject_label : scalar, default="reject"
        What `predict` gives where it is unsure. It must not be a class. For numeric labels, use a
        number such as -1, since scikit-learn's metrics refuse a mix of numbers and text.
    random_state : int, RandomState or None, default=0
        Seeds the folds.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted, without ``reject_label``.
    estimator_ : classifier
        The estimator, fitted on all rows.
    threshold_ : float
        The least `confidence` that is answered. Infinity if the target cannot be met. Setting it
        moves `predict`.
    coverage_ : float
        The share of held-out new texts that it answers.
    repeated_threshold_ : float
        The least confidence that is answered for a repeated text.

    Examples
    --------
    >>> from stackensemble import RejectOptionClassifier, make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> router = RejectOptionClassifier(make_ensemble(), 0.85, reject_label="ask a person")
    >>> router = router.fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> router.predict(["La habitación del hotel y la cama, very clean room", "?"]).tolist()
    ['Hotel', 'ask a person']
    """

    _novelty_: Novelty | None

    _stored = ("coverage_", "_novelty_")
    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": CLASSIFIER,
        "target_accuracy": FRACTION,
        "reject_label": Rule("a string, a number or None", pd.api.types.is_scalar),
        "random_state": SEED,
    }

    def __init__(
        self,
        estimator: Any,
        target_accuracy: float = 0.95,
        reject_label: Any = "reject",
        *,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.target_accuracy = target_accuracy
        self.reject_label = reject_label
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit the estimator, and choose the threshold on rows that it had not seen.

        Parameters
        ----------
        X : list, array, Series or frame
            Whatever the estimator takes.
        y : array of shape (n_rows,)
            The labels.
        groups : array of shape (n_rows,), default=None
            Rows of one group are never on both sides of a split.
        sample_weight : array of shape (n_rows,), default=None
            Passed on to the estimator. The target is then for the weighted accuracy.
        """
        data = Dataset(X, y, sample_weight, groups, None, Store(), [self.estimator])
        if data.target.multilabel:
            raise ValueError("RejectOptionClassifier needs one label for each row, and y has tags.")
        if not pd.isna(self.reject_label) and self.reject_label in data.target.classes.tolist():
            raise ValueError(
                f"The 'reject_label' {self.reject_label!r} is also a class in y, so an answer "
                "could not be told from a rejection. Choose another 'reject_label'."
            )
        seed = draw_seed(self.random_state)
        trial = Trial.run(self.estimator, data, seed)
        self.classes_, self.estimator_ = data.target.classes, trial.model
        self._repeated_ = trial.repeats
        held = self._fit_novelty(data, trial.new, seed)
        threshold, best = threshold_for_precision(held, self.target_accuracy, _RISK)
        if self._novelty_ is not None:
            least = np.quantile(held.confidence, _LEAST_REJECTED, method="lower")
            threshold = max(threshold, float(least))
        weights, is_answered = held.evidence.weights, held.confidence >= threshold
        self.threshold_ = threshold
        self.coverage_ = float(weights @ is_answered / (weights.sum() or 1))
        self.repeated_threshold_ = self._threshold_of_repeated(trial.repeated)
        if self.threshold_ == np.inf:
            texts = "text" if self._repeated_ is None else "text that was not repeated in X"
            advice = "Lower the target, or add rows." if best else "Add rows."
            warnings.warn(
                f"A 'target_accuracy' of {self.target_accuracy} cannot be met, so every {texts} "
                f"will be rejected. The {held.evidence.n_pieces:,} held-out texts assure at most "
                f"{best:.3f}. {advice}",
                stacklevel=3,
            )
        return self

    def _fit_novelty(self, data: Dataset, held: HeldOut, seed: int) -> Confidences:
        """Give the held-out rows' `confidence`, as the model of all rows would have it."""
        scores, factors = held.scores, np.zeros(len(held.said))
        if held.is_of_folds and self._has_probabilities:
            scores = special.softmax(SHARPENING * np.log(np.maximum(scores, 1e-300)), axis=1)
        elif held.is_of_folds:
            scores = SHARPENING * scores
        self._novelty_ = None
        if len(factors):
            if held.rows is not None:
                self._novelty_, factors = Novelty.fit(
                    data, self.estimator_, held.rows, held.said, seed
                )
            else:  # A frozen stack's held-out rows cannot be matched with these.
                rows = data.with_weight(data.all)
                labels = data.target.values[rows]
                self._novelty_ = Novelty.fit(data, self.estimator_, rows, labels, seed)[0]
        confidence = self._lowered(_chosen(scores, held.said), factors)
        confidence[factors == -np.inf] = -np.inf  # No threshold may fall as low as nonsense.
        return Confidences(confidence, held.said == held.truth.values, held.evidence)

    def _threshold_of_repeated(self, repeated: HeldOut | None) -> float:
        if repeated is None:
            return self.threshold_
        scores, said, truth, evidence, *_ = repeated
        held = Confidences(_chosen(scores, said), said == truth.values, evidence)
        assured = threshold_for_precision(held, self.target_accuracy, _RISK).threshold
        # Each text must reach the target by itself, since traffic may repeat them in other
        # proportions. That is also the only test where the repeated rows are too few.
        if assured == np.inf and self.threshold_ < np.inf:
            assured = 0
        return max(assured, self.target_accuracy)

    def _lowered(self, scores: np.ndarray, log_factors: np.ndarray) -> np.ndarray:
        """Both have shape (n_rows,)."""
        if not self._has_probabilities:
            return scores + log_factors / _LOGITS_A_MARGIN
        odds = special.logit(np.minimum(scores, 1 - _LEAST_DOUBT)) + log_factors
        return np.where(log_factors < 0, special.expit(odds), scores)

    def predict(self, X: Any) -> np.ndarray:
        """Give the estimator's label where its confidence reaches ``threshold_``."""
        codes, is_answered = self._decide(X)
        predicted = self.classes_[codes]
        numbers = (
            predicted.dtype.kind in "iuf" and np.asarray(self.reject_label).dtype.kind in "iuf"
        )
        kind = np.result_type(predicted.dtype, np.asarray(self.reject_label)) if numbers else object
        answers = predicted.astype(kind)
        answers[~is_answered] = self.reject_label
        return answers

    def confidence(self, X: Any) -> np.ndarray:
        """Give the score that is compared with ``threshold_``, from 0 to 1.

        For an estimator without probabilities it is a decision value, and minus infinity for
        nonsense. That of a repeated text is compared with ``repeated_threshold_``.
        """
        return self._judge(X)[1]

    def _decide(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The position of each predicted class, and whether it is sure enough."""
        codes, confidence, thresholds = self._judge(X)
        return codes, confidence >= thresholds

    def _judge(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: the position of its predicted class, the confidence, and its threshold."""
        self._fitted_model()
        X = self._with_fitted_names(check_rows(X))
        parts = map(self._judge_batch, [*row_chunks(X, _BATCH_ROWS)] or [X])
        codes, confidence, thresholds = map(np.concatenate, zip(*parts, strict=True))
        return codes, confidence, thresholds

    @reusing_vectors()  # Novelty needs those that the prediction has just computed.
    def _judge_batch(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model = self.estimator_
        scores, decisions = ask(model, X, self._like)
        codes = decisions.argmax(axis=1)
        confidence, thresholds = _chosen(scores, codes), np.full(len(codes), float(self.threshold_))
        if self._novelty_ is not None and len(codes):
            confidence = self._lowered(confidence, self._novelty_.log_factors(model, X, codes))
        if self._repeated_ is not None:
            rows, chances = self._repeated_.probabilities(X, scores)
            confidence[rows] = _chosen(chances, codes[rows])
            thresholds[rows] = self.repeated_threshold_
        return codes, confidence, thresholds

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of all texts that are answered correctly."""
        codes, is_answered = self._decide(X)
        truth = align(y, Target(self.classes_, codes))[0]
        weights = check_weights(sample_weight, len(codes))
        return float(np.average(is_answered & (codes == truth.values), weights=weights))


def _chosen(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row's score for one class. Under a tuned decision rule it need not be the highest."""
    return scores[np.arange(len(codes)), codes]
