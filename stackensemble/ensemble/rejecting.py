"""A classifier that answers only where it is sure enough."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils.metaestimators import available_if

from .._core.base import align, atomic, draw_seed
from .._core.foreign import (
    best_scores,
    check_takes_weights,
    class_scores,
    end_of_pipelines,
    predicted_values,
    refuse_regressor,
)
from .._core.params import CLASSIFIER, FRACTION, SEED, Rule
from .._core.target import Target
from .._core.validation import take
from .._core.weights import check_weights
from .._reuse.store import Store
from ._confidence import Confidences, RepeatedTexts, assured_threshold
from ._dataset import Dataset
from ._frozen import are_most_rows, innermost, is_frozen, seen_rows, thawed
from ._wrapping import Wrapper, model_has
from .stacking import StackingXGBClassifier

#: A model of all the rows has logits about so much larger than a fold's. It is seldom better by
#: as much, so a threshold on the folds' own confidence would let too many errors through.
_SHARPENING = 1.1


class RejectOptionClassifier(Wrapper):
    """Answer as many texts as possible while keeping an accuracy, and reject the others.

    The threshold is the lowest confidence at which held-out answers are, with 95% assurance,
    right that often. A stack supplies its own held-out predictions; any other estimator is
    cross-validated. If no threshold will do, `fit` warns, and every new text is rejected.

    A text that was repeated in the training rows has a threshold of its own, so the accuracy
    holds for any mix of new and repeated texts.

    Parameters
    ----------
    estimator : classifier
        It needs ``predict_proba`` or ``decision_function``, and single labels.
    target_accuracy : float, default=0.95
        The share of the answered texts that must be right.
    reject_label : scalar, default="reject"
        What `predict` gives where it is unsure. It must not be a class.
    random_state : int, RandomState or None, default=0
        Seeds the folds.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted, without ``reject_label``.
    estimator_ : classifier
        The estimator, fitted on all rows.
    threshold_ : float
        The least confidence that is answered: the probability of the predicted class, or
        without probabilities its decision value. Infinity if the target cannot be met.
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

    _repeated_: RepeatedTexts | None

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _stored = ("estimator_", "threshold_", "coverage_", "repeated_threshold_", "_repeated_")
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
    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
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
        refuse_regressor(self.estimator)
        if data.target.multilabel:
            raise ValueError("RejectOptionClassifier needs one label for each row, and y has tags.")
        if not any(hasattr(self.estimator, m) for m in ("predict_proba", "decision_function")):
            raise ValueError("'estimator' has neither predict_proba nor decision_function.")
        if not pd.isna(self.reject_label) and self.reject_label in data.target.classes.tolist():
            raise ValueError(
                f"The 'reject_label' {self.reject_label!r} is also a class in y, so an answer "
                "could not be told from a rejection. Choose another 'reject_label'."
            )
        if sample_weight is not None:
            check_takes_weights("'estimator'", self.estimator, data.target)
        self.classes_ = data.target.classes
        self.estimator_ = data.fit_rows(self.estimator, data.X, data.all)
        seen = seen_rows(self.estimator_, data.X, data) if is_frozen(self.estimator) else None
        stack = self._stack_that_held_out(data, seen)
        held = self._of_stack(stack) if stack else self._cross_validate(data, seen)
        self.threshold_, self.coverage_, best = assured_threshold(held, self.target_accuracy)
        self._fit_repeated(data, stack)
        if self.threshold_ == np.inf:
            texts = "text" if self._repeated_ is None else "text that was not repeated in X"
            warnings.warn(
                f"A 'target_accuracy' of {self.target_accuracy} cannot be met, so every {texts} "
                f"will be rejected. The {held.evidence.n_pieces:,} held-out texts assure at most "
                f"{best:.3f}. Lower the target, or add rows.",
                stacklevel=3,
            )
        return self

    def _stack_that_held_out(self, data: Dataset, seen: np.ndarray | None) -> Any:
        """The estimator's stack, if it has its own held-out answers for these rows; or None.

        `seen` is as in `_cross_validate`.
        """
        stack = end_of_pipelines(self.estimator_)
        if seen is not None and are_most_rows(seen, data):
            stack = innermost(stack)[0]
        is_stack = isinstance(stack, StackingXGBClassifier)
        return stack if is_stack and stack._held_out_ is not None else None

    def _of_stack(self, stack: StackingXGBClassifier) -> Confidences:
        answers = stack._held_out_answers()[0]
        scores = _sharpened(answers.probabilities, are_probabilities=True)
        return Confidences.of(scores, answers.predicted, answers.truth, answers.evidence)

    def _cross_validate(self, data: Dataset, seen: np.ndarray | None) -> Confidences:
        """Held-out answers. `seen`, of shape (n_rows,), marks a frozen model's training rows."""
        if seen is not None and not are_most_rows(seen, data):
            rows = data.with_weight(np.flatnonzero(~seen))
            predicted, scores = self._answers(self.estimator_, take(data.X, rows))
        else:
            estimator = self.estimator if seen is None else thawed(self.estimator)
            parts = [(data.all[:0], data.all[:0], np.empty((0, len(self.classes_))))]
            for train, test in data.splits("auto", draw_seed(self.random_state)):
                model = data.fit_rows(estimator, data.X, train)
                parts.append((test, *self._answers(model, take(data.X, test))))
            rows, predicted, scores = map(np.concatenate, zip(*parts, strict=True))
            scores = _sharpened(scores, are_probabilities=hasattr(estimator, "predict_proba"))
        return Confidences.of(scores, predicted, data.target.take(rows), data.evidence.take(rows))

    def _fit_repeated(self, data: Dataset, stack: Any) -> None:
        """A stack's probabilities hold for repeated texts. For others, their labels are counted."""
        answers = stack and stack._reported_branch.repeated
        self._repeated_, held = RepeatedTexts.fit(data, trusts_model=bool(answers))
        self.repeated_threshold_ = self.threshold_
        if held is not None:
            if answers:
                held = Confidences.of(
                    answers.probabilities, answers.predicted, answers.truth, answers.evidence
                )
            assured = assured_threshold(held, self.target_accuracy)[0]
            # Each text must reach the target by itself, since traffic may repeat them in other
            # proportions. That is also the only test where the repeated rows are too few.
            if assured == np.inf and self.threshold_ < np.inf:
                assured = 0
            self.repeated_threshold_ = max(assured, self.target_accuracy)

    def _answers(self, model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The position of each predicted class, and all scores. It need not have the highest."""
        like = Target(self.classes_, np.arange(0))
        return predicted_values(model, X, like), best_scores(model, X, like)[0]

    def _model(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    @available_if(model_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each class, in the order of ``classes_``."""
        model = self._fitted_model()  # It may lack a class whose rows all had weight 0.
        return class_scores(model, X, "predict_proba", Target(self.classes_, np.arange(0)))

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

    def _decide(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The position of each predicted class, and whether it is sure enough."""
        codes, scores = self._answers(self._fitted_model(), X)
        confidence = scores[np.arange(len(codes)), codes]
        is_answered = confidence >= self.threshold_
        if self._repeated_ is not None:
            rows, confidence = self._repeated_.confidence(X, codes, confidence)
            is_answered[rows] = confidence >= self.repeated_threshold_
        return codes, is_answered

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of all texts that are answered correctly."""
        codes, is_answered = self._decide(X)
        truth = align(y, Target(self.classes_, codes))[0]
        weights = check_weights(sample_weight, len(codes))
        return float(np.average(is_answered & (codes == truth.values), weights=weights))


def _sharpened(scores: np.ndarray, *, are_probabilities: bool) -> np.ndarray:
    """A fold's scores, as large as a refit's would be. Shape (n_rows, n_classes)."""
    if are_probabilities:
        return special.softmax(_SHARPENING * np.log(np.maximum(scores, 1e-300)), axis=1)
    return _SHARPENING * scores
