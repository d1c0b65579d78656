"""Apply any scikit-learn scorer to predictions that were already made."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

from ._base import decision_values, softmax


def _f1(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The F1 and the true total of each class that is present or predicted."""
    true = confusion.sum(axis=1)
    both = true + confusion.sum(axis=0)
    return 2 * confusion.diagonal()[both > 0] / both[both > 0], true[both > 0]


def _f1_weighted(confusion: np.ndarray) -> float:
    f1, true = _f1(confusion)
    return f1 @ true / true.sum()


def _balanced_accuracy(confusion: np.ndarray) -> float:
    true = confusion.sum(axis=1)
    return np.mean(confusion.diagonal()[true > 0] / true[true > 0])


# Tuning and bootstrapping call a metric hundreds of times, and a scorer takes milliseconds.
_FROM_CONFUSION: dict[Any, Callable[[np.ndarray], float]] = {
    "accuracy": lambda confusion: confusion.trace() / confusion.sum(),
    "balanced_accuracy": _balanced_accuracy,
    "f1_macro": lambda confusion: _f1(confusion)[0].mean(),
    "f1_weighted": _f1_weighted,
}
_SAMPLE_ROWS = 4_000


class Metric:
    """A scorer bound to a list of classes. Truth is given as positions in that list."""

    def __init__(self, scoring: Any, classes: np.ndarray) -> None:
        self.scoring, self.classes = scoring, classes
        self._shortcut = _FROM_CONFUSION.get(scoring) if isinstance(scoring, str) else None

    def __call__(
        self,
        codes: np.ndarray,
        logits: np.ndarray,
        weights: np.ndarray | None = None,
        offsets: Any = 0.0,
    ) -> float:
        k = len(self.classes)
        if self._shortcut:
            cells = np.bincount(codes * k + (logits + offsets).argmax(axis=1), weights, k * k)
            return float(self._shortcut(cells.reshape(k, k)))
        present, places = np.unique(codes, return_inverse=True)
        if 1 < len(present) < k and not self.needs_only_labels():
            # Scorers of probabilities refuse a column for a class that does not occur.
            return self._ask(_Scores(self.classes[present], logits[:, present], 0), places, weights)
        return self._ask(_Scores(self.classes, logits, offsets), codes, weights)

    def of_confusion(self, confusion: np.ndarray) -> float:
        """Score a matrix of (true, predicted) totals, which need not be whole numbers."""
        if self._shortcut:
            return float(self._shortcut(confusion))
        repeats = np.ceil(confusion.ravel() * _SAMPLE_ROWS / confusion.sum() - 0.5).astype(int)
        true, predicted = np.divmod(np.arange(confusion.size).repeat(repeats), len(confusion))
        return self._ask(_Labels(self.classes, predicted), true, None)

    def needs_only_labels(self) -> bool:
        try:
            self.of_confusion(np.eye(len(self.classes)) + 0.1)
        except AttributeError:
            return False
        return True

    def check(self, *, weighted: bool) -> None:
        """Fail now, and not after the training, if the scorer does not suit these classes."""
        codes = np.arange(len(self.classes))
        try:
            self(codes, np.eye(len(codes)), np.ones(len(codes)) if weighted else None)
        except (ValueError, TypeError) as error:
            raise ValueError(f"'scoring' {self.scoring!r} cannot be used here: {error}") from error

    def _ask(self, replay: "_Labels", codes: np.ndarray, weights: np.ndarray | None) -> float:
        extra = {} if weights is None else {"sample_weight": weights}
        scorer = get_scorer(self.scoring)
        with config_context(enable_metadata_routing=False), warnings.catch_warnings():
            # Trial rules and resamples often leave a class unpredicted.
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            return float(scorer(replay, np.arange(len(codes)), replay.classes_[codes], **extra))


class _Labels(ClassifierMixin, BaseEstimator):
    """Answers a scorer from stored predictions. Its X is row numbers."""

    def __init__(self, classes: np.ndarray, predicted: np.ndarray) -> None:
        self.classes_, self._predicted = classes, predicted

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.classes_[self._predicted[rows]]


class _Scores(_Labels):
    def __init__(self, classes: np.ndarray, logits: np.ndarray, offsets: Any) -> None:
        self._logits, self._decisions = logits, logits + offsets
        super().__init__(classes, self._decisions.argmax(axis=1))

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return softmax(self._logits[rows])

    def decision_function(self, rows: np.ndarray) -> np.ndarray:
        return decision_values(self._decisions[rows])
