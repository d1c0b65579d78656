"""One fit of one estimator on some rows: a frozen task goes in, and a frozen result comes out."""

import math
import threading
import uuid
from dataclasses import dataclass, field, replace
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
from ..features.text_keys import fingerprints
from ..members.base import TextClassifier, score_texts
from ..members.training_set import TrainingSet


class Features:
    """A native member's features of a corpus. The first task that needs them computes them."""

    def __init__(self, member: TextClassifier, corpus: Corpus) -> None:
        self.member, self.corpus, self.value, self._seconds = member, corpus, None, 0.0
        self._lock = threading.Lock()
        #: They are dropped after so many more tasks have ended.
        self.n_users: float = math.inf

    def release(self) -> None:
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                self.value, self.n_users = None, math.inf

    def get(self) -> Any:
        with self._lock:
            if self.value is None:
                watch = Stopwatch()
                self.value = self.member._prepare(self.corpus)
                self._seconds += watch.seconds
        return self.value

    @property
    def seconds(self) -> float:
        """The time spent on them so far. An encoder's are computed as rows are asked for."""
        return self._seconds + (self.value.seconds if isinstance(self.value, Encoded) else 0)

    def seconds_a_row(self, n_rows: int) -> float:
        value = self.value
        return value.seconds_a_row if isinstance(value, Encoded) else self.seconds / max(1, n_rows)

    def __reduce__(self) -> Any:
        """A copy has only the texts, which are a tenth of the size. A worker computes the rest."""
        return Features, (self.member, self.corpus)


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
    name : str
        It is unique to this fit, and the cache keeps it.
    """

    model: Any
    scores: np.ndarray
    cuts: tuple[Cut, ...]
    seconds: float = 0.0
    feature_seconds: float = 0.0
    predict_seconds: float = 0.0
    is_reproducible: bool = False
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def status(self) -> Status:
        return max((cut.status for cut in self.cuts), default=Status.COMPLETE)


_SKIPPED = FitResult(None, np.empty((0, 1)), (Cut(0, 1, "fits", Status.SKIPPED),))


@dataclass(frozen=True, eq=False)
class FitTask:
    """Fit a clone of one estimator on some rows, and score others.

    Attributes
    ----------
    source : Features or X
        The former for a native member, and the latter for a foreign one.
    test : ndarray of shape (n_test_rows,), or Corpus
        The rows to score, by `method`. They are given as texts if the source holds only a subset.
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
    test: Any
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

    @property
    def is_of_a_subset(self) -> bool:
        return isinstance(self.test, Corpus)

    def on_its_own_rows(self) -> Self:
        """The same task, whose source holds only the rows that it uses."""
        rows, test = self.training.rows, self.test
        training = replace(self.training, rows=np.arange(len(rows)))
        if not self.is_of_a_subset:
            rows, test = np.append(rows, test), len(rows) + np.arange(len(test))
        task = replace(self, training=training, test=test, strata=take(self.strata, rows))
        if self.is_native:
            return replace(task, source=Features(self.estimator, self.source.corpus.take(rows)))
        return replace(task, source=take(self.source, rows))

    def as_a_trial(self) -> Self:
        """For a few of a member's rows, as if there were no others. It is not cached."""
        task = self.on_its_own_rows() if self.is_native else self
        training = replace(task.training, full_size=len(task.training.rows))
        return replace(task, training=training, key=None)

    def run(self, budget: Budget, store: Store) -> FitResult:
        """A worker calls this. It uses only a store with a folder, which all workers can see."""
        try:
            is_late = self.expected_seconds > budget.seconds_left
            return _SKIPPED if is_late else self._load_or_compute(budget, store)
        finally:
            if self.is_native:
                self.source.release()

    def _load_or_compute(self, budget: Budget, store: Store) -> FitResult:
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
        if self.keep_model and isinstance(model, TextClassifier) and self.is_native:
            model._training_texts_ = fingerprints(self.source.corpus.keys[training.rows])
        model = model if self.keep_model else None
        return FitResult(model, scores, tuple(cuts), *seconds, is_reproducible)

    def _fit_and_score(self, training: TrainingSet) -> tuple[Any, np.ndarray, float]:
        """The model, its scores for the test rows, and the seconds that those took."""
        if self.is_native:
            training = training.without_zero_weights(self.estimator.class_weight)
        if self.is_native and training.is_learnable and not self.is_of_a_subset:
            features = self.source.get()
            return self.estimator._fit_and_score(features, training, self.test, self.method)
        model, watch = self._fit(training), Stopwatch()
        return model, self._score(model, training).astype(np.float32), watch.seconds

    def _fit(self, training: TrainingSet) -> Any:
        if not training.is_learnable:
            return _constant_model(training)
        if self.is_native:
            return self.estimator._blank()._train(self.source.get(), training)
        metadata = {"sample_weight": training.sample_weight, "groups": training.groups}
        metadata["strata"] = take(self.strata, training.rows)
        X = take(self.source, training.rows)
        return fit_clone(self.estimator, X, training.target, metadata)

    def _score(self, model: Any, training: TrainingSet) -> np.ndarray:
        target, n_rows = training.target, len(self.test)
        if not n_rows:
            return np.empty((0, target.n_classes))
        if not training.is_learnable:
            return class_scores(model, np.zeros((n_rows, 1)), self.method, target)
        if self.is_native:
            (scores,) = score_texts([model], self.test, Store(None))
            return model._answer(scores, self.method, target.classes)
        return class_scores(model, take(self.source, self.test), self.method, target)


def _constant_model(training: TrainingSet) -> DummyClassifier:
    """For rows of one class or none, where there is nothing to tell apart."""
    target = training.target
    if not len(target):
        every = np.arange(target.n_classes)
        target = replace(
            target, values=np.eye(2, len(every), dtype=bool) if target.multilabel else every
        )
    return fit_clone(DummyClassifier(), np.zeros((len(target), 1)), target, {})
