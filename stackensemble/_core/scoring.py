"""Apply any scikit-learn scorer to predictions that were already made."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

from .base import decision_values
from .target import Target, decide, is_fractional, probabilities


def _mean_f1(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
    """The weighted mean F1, from totals of rows. Each array has shape (n_classes,)."""
    f1 = 2 * hits / np.maximum(true + predicted, 1e-12)
    return f1 @ weights / max(weights.sum(), 1e-12)


# Tuning and bootstrapping call a metric hundreds of times, and a scorer takes milliseconds.
# Each takes the totals of right, true and predicted rows of each class.
_FromTotals = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
_FOR_BOTH: dict[str, _FromTotals] = {
    "f1_micro": lambda hits, true, said: 2 * hits.sum() / max((true + said).sum(), 1e-12),
    "f1_weighted": lambda hits, true, said: _mean_f1(hits, true, said, true),
}
_FOR_LABELS = _FOR_BOTH | {
    "accuracy": lambda hits, true, said: hits.sum() / true.sum(),
    "balanced_accuracy": lambda hits, true, said: np.mean(hits[true > 0] / true[true > 0]),
    "f1_macro": lambda hits, true, said: _mean_f1(hits, true, said, true + said > 0),
}
_FOR_TAGS = _FOR_BOTH | {
    "f1_macro": lambda hits, true, said: _mean_f1(hits, true, said, np.ones(len(true))),
}
_SAMPLE_ROWS = 4_000
_PROBE_ROWS = 200


class Metric:
    """A scorer bound to the classes of a target. It is shown the user's own labels.

    Metrics such as weighted kappa go by the order of the labels, and scikit-learn sorts strings
    by alphabet. So for an ordered target, a scorer that needs no names is shown the ranks.
    """

    def __init__(self, scoring: Any, like: Target) -> None:
        self.scoring, self.classes, self.multilabel = scoring, like.classes, like.multilabel
        shortcuts = _FOR_TAGS if like.multilabel else _FOR_LABELS
        #: The metric as a function of totals by class, if it is one.
        self.of_totals = shortcuts.get(scoring) if isinstance(scoring, str) else None
        if like.ranks is not None and not self.of_totals and not self._needs_names():
            self.classes = like.ranks

    def _needs_names(self) -> bool:
        """Whether numbers in place of the labels, in the same order, would change its score."""
        truth, said = np.random.default_rng(0).integers(len(self.classes), size=(2, _PROBE_ROWS))
        scores = []
        for labels in (np.arange(len(self.classes)), self.classes):
            with suppress(ValueError, TypeError, LookupError, AttributeError):
                scores.append(self._ask(_Labels(labels, said), truth, None))
            if not scores:
                return True
        return not np.isclose(scores[0], scores[-1])

    def __call__(
        self,
        truth: np.ndarray,
        logits: np.ndarray,
        weights: np.ndarray | None = None,
        offsets: Any = 0.0,
    ) -> float:
        """Score logits of shape (n_rows, n_classes) against `Target.values`."""
        if self.needs_only_labels:
            return self.of_predictions(truth, decide(logits + offsets, self.multilabel), weights)
        classes = self.classes
        if not self.multilabel and 1 < len(present := np.unique(truth)) < len(classes):
            # Scorers of probabilities refuse a column for a class that does not occur.
            classes, truth = classes[present], present.searchsorted(truth)
            logits, offsets = logits[:, present], 0.0
        return self._ask(_Scores(classes, logits, offsets, self.multilabel), truth, weights)

    def of_predictions(self, truth: np.ndarray, said: np.ndarray, weights: Any = None) -> float:
        """Score one `Target.values` against another."""
        row_weights = np.ones(len(truth)) if weights is None else weights
        if self.multilabel and self.scoring == "f1_samples":
            sizes = np.maximum(truth.sum(axis=1) + said.sum(axis=1), 1)
            return float(np.average(2 * (truth & said).sum(axis=1) / sizes, weights=row_weights))
        if self.of_totals is None:
            return self._ask(_Labels(self.classes, said), truth, weights)
        if self.multilabel:
            return float(self.of_totals(*(row_weights @ v for v in (truth & said, truth, said))))
        k = len(self.classes)
        hits = np.bincount(truth, row_weights * (truth == said), k)
        return float(self.of_totals(hits, *(np.bincount(v, row_weights, k) for v in (truth, said))))

    def of_confusion(self, confusion: np.ndarray) -> float:
        """Score a matrix of (true, predicted) totals, which need not be whole numbers."""
        # Rounding the running total, and not each cell, keeps the many small cells' share.
        totals = np.rint(confusion.ravel().cumsum() * _SAMPLE_ROWS / confusion.sum()).astype(int)
        cells = np.arange(confusion.size).repeat(np.diff(totals, prepend=0))
        return self.of_predictions(*np.divmod(cells, len(confusion)))

    @cached_property
    def needs_only_labels(self) -> bool:
        try:
            self.of_predictions(self._one_of_each, self._one_of_each)
        except AttributeError:
            return False
        return True

    @cached_property
    def takes_weights(self) -> bool:
        try:
            self.check(weighted=True)
        except ValueError:
            return False
        return True

    @property
    def _one_of_each(self) -> np.ndarray:
        k = len(self.classes)
        return np.eye(k + 1, k, dtype=bool) if self.multilabel else np.arange(k)

    def check(self, *, weighted: bool) -> None:
        """Fail now, and not after the training, if the scorer does not suit these classes."""
        truth = self._one_of_each
        logits = np.eye(len(truth), len(self.classes)) - 0.5
        try:
            self(truth, logits, np.ones(len(truth)) if weighted else None)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(
                f"'scoring' {self.scoring!r} cannot be used here: {error} (A scorer is given "
                "predictions that were already made, and row numbers in place of X.)"
            ) from error

    def _ask(self, replay: _Labels, truth: np.ndarray, weights: np.ndarray | None) -> float:
        """Call the scorer. `truth` is `Target.values`, and `weights` has shape (n_rows,)."""
        extra = {} if weights is None else {"sample_weight": weights}
        scorer, rows = get_scorer(self.scoring), np.arange(len(truth))
        with config_context(enable_metadata_routing=False), warnings.catch_warnings():
            # Trial rules and resamples often leave a class unpredicted.
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            try:
                return float(scorer(replay, rows, replay.spell(truth), **extra))
            except ValueError:
                if not is_fractional(replay.classes_):
                    raise
            # Metrics of classes refuse a label such as 3.5, and do not care what it is called.
            replay.classes_ = np.arange(len(replay.classes_))
            return float(scorer(replay, rows, truth, **extra))


class _Labels(ClassifierMixin, BaseEstimator):
    """Answers a scorer from stored predictions. Its X is row numbers."""

    def __init__(self, classes: np.ndarray, predicted: np.ndarray) -> None:
        self._predicted = predicted
        # scikit-learn knows a model of tags by a pair of classes for each.
        self.classes_ = classes if predicted.ndim == 1 else np.tile([0, 1], (len(classes), 1))

    def spell(self, values: np.ndarray) -> np.ndarray:
        return self.classes_[values] if values.ndim == 1 else values.astype(int)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.spell(self._predicted[rows])


class _Scores(_Labels):
    def __init__(self, classes: np.ndarray, logits: np.ndarray, offsets: Any, tags: bool) -> None:
        self._logits, self._decisions, self._tags = logits, logits + offsets, tags
        super().__init__(classes, decide(self._decisions, tags))

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return probabilities(self._logits[rows].astype(float), self._tags)

    def decision_function(self, rows: np.ndarray) -> np.ndarray:
        return self._decisions[rows] if self._tags else decision_values(self._decisions[rows])
