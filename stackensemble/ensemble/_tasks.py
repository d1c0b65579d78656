"""One fit of one estimator on some rows: a frozen task goes in, and a frozen result comes out."""

import math
import threading
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.dummy import DummyClassifier

from .._core.base import Estimator, nested_of
from .._core.budget import Budget, Cut, OutOfTimeError, Status, Stopwatch
from .._core.foreign import class_scores, fit_clone, naming_errors
from .._core.validation import take
from .._reuse.fingerprint import global_random_state
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..features.encoded import Encoded
from ..members.base import TextClassifier
from ..members.training_set import TrainingSet


class Features:
    """A native member's features of a corpus. The first task that needs them computes them."""

    def __init__(self, member: TextClassifier, corpus: Corpus) -> None:
        self.member, self.corpus, self.value, self._seconds = member, corpus, None, 0.0
        self._lock = threading.Lock()

    def get(self) -> Any:
        with self._lock:
            if self.value is None:
                watch = Stopwatch()
                self.value = self.member._prepare(self.corpus)
                self._seconds = watch.seconds
        return self.value

    @property
    def seconds(self) -> float:
        """The time spent on them so far. An encoder's are computed as rows are asked for."""
        return self._seconds + (self.value.seconds if isinstance(self.value, Encoded) else 0)

    def seconds_a_row(self, n_rows: int) -> float:
        value = self.value
        return value.seconds_a_row if isinstance(value, Encoded) else self.seconds / max(1, n_rows)

    def __getstate__(self) -> dict[str, Any]:
        """Send a worker either the finished features or the texts. An encoder's stay here."""
        is_sent = self.value is not None and not self.member._uses_all_cores
        left_out = {"corpus": None} if is_sent else {"value": None, "_seconds": 0.0}
        return vars(self) | left_out | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


@dataclass(frozen=True)
class FitResult:
    """What a `FitTask` gave.

    Attributes
    ----------
    model : estimator or None
        The fitted model, if the task asked to keep it.
    scores : ndarray of shape (n_test_rows, n_classes)
        NaN in the rows that there was no time for.
    cuts : tuple of Cut
        The work that the budget reduced.
    seconds, feature_seconds : float
        The time of the whole task, and the part of it that another fold would not repeat.
    predict_seconds : float
        The time to score one row, with the features that it would need alone.
    is_reproducible : bool
        Whether the same task would certainly give the same again, so that it may be cached.
    """

    model: Any
    scores: np.ndarray
    cuts: tuple[Cut, ...]
    seconds: float = 0.0
    feature_seconds: float = 0.0
    predict_seconds: float = 0.0
    is_reproducible: bool = False

    @property
    def status(self) -> Status:
        return max((cut.status for cut in self.cuts), default=Status.COMPLETE)


_SKIPPED = FitResult(None, np.empty((0, 1)), (Cut(0, 1, "fits", Status.SKIPPED),))


@dataclass(frozen=True, eq=False)
class FitTask:
    """Fit a clone of one estimator on some rows, and score others.

    It is one opaque object so that Dask keeps it in the task graph. Large arguments would be
    scattered instead, and lost with the worker that held them.

    Attributes
    ----------
    source : Features or X
        The former for a native member, and the latter for a foreign one.
    test : ndarray of shape (n_test_rows,)
        The rows to score, by `method`.
    strata : ndarray of shape (n_rows,) or None
        Of all the rows, for a foreign member that takes them.
    key : str or None
        Its name in the cache, or None if it must not be cached.
    expected_seconds : float
        It is skipped if less time than this is left. By default it always starts.
    """

    name: str
    estimator: Any
    source: Any
    training: TrainingSet
    test: np.ndarray
    method: str
    keep_model: bool
    strata: np.ndarray | None
    key: str | None
    expected_seconds: float = -math.inf

    @property
    def is_native(self) -> bool:
        return isinstance(self.source, Features)

    @property
    def uses_all_cores(self) -> bool:
        return any(part._uses_all_cores for part in nested_of(Estimator, self.estimator))

    def on_its_own_rows(self) -> Self:
        """The same task, which featurises only the rows that it uses, and is not cached."""
        if not self.is_native:
            return replace(self, key=None)
        n_train, rows = len(self.training.rows), np.append(self.training.rows, self.test)
        return replace(
            self,
            source=Features(self.estimator, self.source.corpus.take(rows)),
            training=replace(self.training, rows=np.arange(n_train), full_size=n_train),
            test=np.arange(n_train, len(rows)),
            key=None,
        )

    def run(self, budget: Budget, store: Store) -> FitResult:
        """A worker calls this. It uses only a store with a folder, which all workers can see."""
        if self.expected_seconds > budget.seconds_left:
            return _SKIPPED
        with store.lock(self.key):
            if store.folder and (saved := store.load(self.key)):
                return saved
            with naming_errors(self.name), store.for_members():
                result = self._compute(budget)
            if store.folder and result.is_reproducible:
                store.save(self.key, result)
        return result

    def _compute(self, budget: Budget) -> FitResult:
        random_state, watch = global_random_state(), Stopwatch()
        feature_seconds = self.source.seconds if self.is_native else 0.0
        cuts: list[Cut] = []
        try:
            training = replace(self.training, budget=budget, on_cut=cuts.append)
            model, scores, scoring_seconds = self._fit_and_score(training)
        except OutOfTimeError:
            return _SKIPPED
        if (n_scored := np.count_nonzero(~np.isnan(scores[:, 0]))) < len(scores):
            cuts.append(Cut(int(n_scored), len(scores), "held-out rows", Status.PARTIAL))
        per_row = scoring_seconds / max(1, len(self.test))
        if self.is_native:
            feature_seconds = self.source.seconds - feature_seconds
            per_row = max(per_row, self.source.seconds_a_row(len(training.rows) + len(self.test)))
        is_reproducible = not cuts and global_random_state() == random_state
        seconds = watch.seconds, feature_seconds, per_row
        model = model if self.keep_model else None
        return FitResult(model, scores, tuple(cuts), *seconds, is_reproducible)

    def _fit_and_score(self, training: TrainingSet) -> tuple[Any, np.ndarray, float]:
        """The model, its scores for the test rows, and the seconds that those took."""
        if self.is_native:
            training = training.without_zero_weights(self.estimator.class_weight)
        X: Any
        if not training.is_learnable:
            model, X = _constant_model(training), np.zeros((len(self.test), 1))
        elif self.is_native:
            features = self.source.get()
            return self.estimator._fit_and_score(features, training, self.test, self.method)
        else:
            metadata = {"sample_weight": training.sample_weight, "groups": training.groups}
            metadata["strata"] = take(self.strata, training.rows)
            X = take(self.source, training.rows)
            model = fit_clone(self.estimator, X, training.target, metadata)
            X = take(self.source, self.test) if len(self.test) else None
        watch, scores = Stopwatch(), np.empty((0, training.target.n_classes))
        if len(self.test):
            scores = class_scores(model, X, self.method, training.target)
        return model, scores.astype(np.float32), watch.seconds


def _constant_model(training: TrainingSet) -> DummyClassifier:
    """For rows of one class or none, where there is nothing to tell apart."""
    target = training.target
    if not len(target):
        every = np.arange(target.n_classes)
        target = replace(
            target, values=np.eye(2, len(every), dtype=bool) if target.multilabel else every
        )
    return fit_clone(DummyClassifier(), np.zeros((len(target), 1)), target, {})
