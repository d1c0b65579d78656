"""A classifier that answers only where it is sure enough."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.frozen import FrozenEstimator

from .._core.base import atomic, draw_seed
from .._core.foreign import class_scores, end_of_pipelines, pick_method, refuse_regressor
from .._core.params import CLASSIFIER, FRACTION, SEED, Rule
from .._core.target import Target
from .._core.validation import check_column, check_weights, take
from .._reuse.store import Store
from ._dataset import Dataset
from ._wrapping import Wrapper

#: The chance that the answered rows' true accuracy is at least the target.
_ASSURANCE = 0.95
#: A model of all the rows has logits about so much larger than a fold's. It is seldom better by
#: as much, so a threshold on the folds' own confidence would let too many errors through.
_SHARPENING = 1.1


class RejectOptionClassifier(Wrapper):
    """Answer as many texts as possible while keeping an accuracy, and reject the others.

    The threshold is the lowest confidence at which held-out answers are, with 95% assurance,
    right that often. A stack supplies its own held-out predictions; any other estimator is
    cross-validated. If no threshold will do, `fit` warns, and everything is rejected.

    Parameters
    ----------
    estimator : classifier
        It needs ``predict_proba`` or ``decision_function``, and single labels.
    target_accuracy : float, default=0.95
        The share of the answered texts that must be right.
    reject_label : scalar, default="reject"
        What `predict` gives where it is unsure.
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
        The share of held-out texts that it answers.

    Examples
    --------
    >>> from stackensemble import RejectOptionClassifier, make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> router = RejectOptionClassifier(make_ensemble(), 0.85, reject_label="ask a person")
    >>> router = router.fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> router.predict(["La habitación del hotel y la cama, very clean room", "?"]).tolist()
    ['Hotel', 'ask a person']
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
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
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the estimator, and choose the threshold on rows that it had not seen.

        Parameters
        ----------
        X : list, array, Series or frame
            Whatever the estimator takes.
        y : array of shape (n_rows,)
            The labels.
        groups : array of shape (n_rows,), default=None
            Rows of one group are never on both sides of a split.
        """
        data = Dataset(X, y, None, groups, None, Store())
        refuse_regressor(self.estimator)
        if data.target.multilabel:
            raise ValueError("RejectOptionClassifier needs one label for each row, and y has tags.")
        if not any(hasattr(self.estimator, m) for m in ("predict_proba", "decision_function")):
            raise ValueError("'estimator' has neither predict_proba nor decision_function.")
        self.classes_ = data.target.classes
        self.estimator_ = data.fit_rows(self.estimator, data.X, data.all)
        rows, predicted, scores = self._held_out(data)
        if not isinstance(self.estimator, FrozenEstimator):
            scores = _sharpened(scores, are_probabilities=hasattr(self.estimator_, "predict_proba"))
        confidence, is_right = (
            scores[np.arange(len(rows)), predicted],
            predicted == data.target.values[rows],
        )
        # Copies of a text are one piece of evidence.
        firsts = np.unique(rows if data.texts_recur else data.copies[rows], return_index=True)[1]
        self._choose_threshold(confidence[firsts], is_right[firsts])
        return self

    def _held_out(self, data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows; the position of each one's predicted class; and its scores for all classes."""
        final, classes = end_of_pipelines(self.estimator_), pd.Index(self.classes_)
        if hasattr(type(final), "held_out_predictions") and final._held_out_ is not None:
            held = final.held_out_predictions()
            scores = held.iloc[:, -len(classes) :].to_numpy(float)
            return held.index.to_numpy(), classes.get_indexer(held.predicted), scores
        parts = [(data.all[:0], data.all[:0], np.empty((0, len(classes))))]
        for train, test in data.splits("auto", draw_seed(self.random_state)):
            model = data.fit_rows(self.estimator, data.X, train)
            parts.append((test, *self._answers(model, take(data.X, test))))
        rows, predicted, scores = map(np.concatenate, zip(*parts, strict=True))
        return rows, predicted, scores

    def _answers(self, model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The position of each predicted class, and all scores. It need not have the highest."""
        predicted = pd.Index(self.classes_).get_indexer(model.predict(X))
        method = pick_method(model, ("predict_proba", "decision_function"))
        return predicted, class_scores(model, X, method, Target(self.classes_, predicted))

    def _choose_threshold(self, confidence: np.ndarray, is_right: np.ndarray) -> None:
        order = np.argsort(-confidence, kind="stable")
        confidence, right = confidence[order], is_right[order].cumsum()
        answered = np.arange(1, len(order) + 1)
        # Clopper and Pearson's lower bound, wherever a threshold can fall.
        assured = np.nan_to_num(special.betaincinv(right, answered - right + 1, 1 - _ASSURANCE))
        assured[:-1][confidence[1:] == confidence[:-1]] = 0
        self.threshold_, self.coverage_ = np.inf, 0.0
        if len(enough := np.flatnonzero(assured >= self.target_accuracy)):
            self.threshold_ = float(confidence[enough[-1]])
            self.coverage_ = float(answered[enough[-1]] / len(order))
        else:
            warnings.warn(
                f"A 'target_accuracy' of {self.target_accuracy} cannot be met, so every text will "
                f"be rejected. The {len(order):,} held-out rows assure at most "
                f"{assured.max(initial=0):.3f}. Lower the target, or add rows.",
                stacklevel=4,
            )

    def _model(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    def predict(self, X: Any) -> np.ndarray:
        """Give the estimator's label where its confidence reaches ``threshold_``."""
        codes, scores = self._answers(self._fitted_model(), X)
        predicted, confidence = self.classes_[codes], scores[np.arange(len(codes)), codes]
        numbers = (
            predicted.dtype.kind in "iuf" and np.asarray(self.reject_label).dtype.kind in "iuf"
        )
        kind = np.result_type(predicted.dtype, np.asarray(self.reject_label)) if numbers else object
        answers = predicted.astype(kind)
        answers[confidence < self.threshold_] = self.reject_label
        return answers

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of all texts that are answered correctly."""
        predicted = self.predict(X)
        is_right = predicted == check_column(y, "y", len(predicted)).astype(object)
        return float(np.average(is_right, weights=check_weights(sample_weight, len(predicted))))


def _sharpened(scores: np.ndarray, *, are_probabilities: bool) -> np.ndarray:
    if are_probabilities:
        return special.softmax(_SHARPENING * np.log(np.maximum(scores, 1e-300)), axis=1)
    return _SHARPENING * scores
