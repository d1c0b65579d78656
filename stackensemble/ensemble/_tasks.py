"""One fit of one estimator on some rows, and the running of many through joblib."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.dummy import DummyClassifier
from sklearn.utils.parallel import Parallel, delayed

from .._core.base import nested
from .._core.compiled import default_threads
from .._core.foreign import class_scores, fit_clone, naming_errors
from .._core.params import is_integer
from .._core.progress import Verbose, progress
from .._core.validation import take
from .._reuse.fingerprint import global_random_state
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..members.base import OutOfTimeError, TextClassifier, TrainingSet

_SECONDS_TO_START_WORKERS = 10


class Features:
    """A native member's features of a corpus. The first task that needs them computes them."""

    def __init__(self, member: TextClassifier, corpus: Corpus) -> None:
        self.member, self.corpus, self.value, self._seconds = member, corpus, None, 0.0
        self._lock = threading.Lock()

    def get(self) -> Any:
        with self._lock:
            if self.value is None:
                start = time.perf_counter()
                self.value = self.member._featurise(self.corpus)
                self._seconds = time.perf_counter() - start
        return self.value

    @property
    def seconds(self) -> float:
        """The time spent on them so far. An encoder's are computed as rows are asked for."""
        return self._seconds + getattr(self.value, "seconds", 0.0)

    def __getstate__(self) -> dict[str, Any]:
        if self.member.uses_all_cores or self.value is None:
            return {"member": self.member, "corpus": self.corpus, "value": None, "_seconds": 0.0}
        return {
            "member": self.member,
            "corpus": None,
            "value": self.value,
            "_seconds": self._seconds,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


class Result(NamedTuple):
    model: Any
    #: Shape (n_test_rows, n_classes).
    scores: np.ndarray
    seconds: float
    #: The part of that which another fold would not have to repeat.
    feature_seconds: float
    #: For one row, counting the features that it would have had to compute alone.
    predict_seconds: float
    #: What a deadline took from it, in words.
    cut: str
    #: Whether it learnt from, and scored, all the rows that it was given.
    has_all_rows: bool
    #: Whether doing it again would certainly give the same.
    repeats: bool


@dataclass
class Task:
    """Fit one estimator on some rows, and score others.

    It is one opaque object so that Dask keeps it in the task graph. Large arguments would be
    scattered instead, and lost with the worker that held them.
    """

    name: str
    estimator: Any
    #: `Features` for a native member, and X for a foreign one.
    source: Any
    training: TrainingSet
    test: np.ndarray
    method: str
    keep_model: bool
    strata: np.ndarray | None
    key: str | None
    #: It is not started if this much more time would pass the deadline.
    expected_seconds: float = -math.inf

    @property
    def is_native(self) -> bool:
        return isinstance(self.source, Features)

    @property
    def uses_all_cores(self) -> bool:
        return any(getattr(part, "uses_all_cores", False) for part in nested(self.estimator))

    def on_its_own_rows(self) -> Task:
        """The same task, which featurises only the rows that it uses."""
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

    def run(self, store: Store) -> Result | None:
        """None if there was no time."""
        if time.time() + self.expected_seconds > self.training.deadline:
            return None
        with store.lock(self.key):
            if store.folder and (saved := store.load(self.key)):
                return Result(*saved)
            with naming_errors(self.name), store.for_members():
                result = self._compute()
            if store.folder and result and result.repeats:
                store.save(self.key, tuple(result))
        return result

    def _compute(self) -> Result | None:
        random_state, start = global_random_state(), time.perf_counter()
        feature_seconds = self.source.seconds if self.is_native else 0.0
        try:
            model, scores, scoring_seconds = self._fit_and_score()
        except OutOfTimeError:
            return None
        predict_seconds = scoring_seconds / max(1, len(self.test))
        if self.is_native:
            feature_seconds = self.source.seconds - feature_seconds
            n_rows = len(self.training.rows) + len(self.test)
            shared = getattr(
                self.source.value, "seconds_a_row", self.source.seconds / max(1, n_rows)
            )
            predict_seconds = max(predict_seconds, shared)
        cut = getattr(model, "_cut_", "")
        has_all_rows = getattr(model, "_has_all_rows_", True) and not np.isnan(scores).any()
        repeats = not cut and has_all_rows and global_random_state() == random_state
        model, seconds = model if self.keep_model else None, time.perf_counter() - start
        return Result(
            model, scores, seconds, feature_seconds, predict_seconds, cut, has_all_rows, repeats
        )

    def _fit_and_score(self) -> tuple[Any, np.ndarray, float]:
        training = self.estimator._with_weight(self.training) if self.is_native else self.training
        target = training.target
        X: Any
        if not TextClassifier.has_a_choice(training):
            model, X = _constant_model(training), np.zeros((len(self.test), 1))
        elif self.is_native:
            return self.estimator._fit_and_score(
                self.source.get(), training, self.test, self.method
            )
        else:
            metadata = {"sample_weight": training.weights, "groups": training.groups}
            metadata["strata"] = take(self.strata, training.rows)
            model = fit_clone(self.estimator, take(self.source, training.rows), target, metadata)
            X = take(self.source, self.test) if len(self.test) else None
        start, scores = time.perf_counter(), np.empty((0, target.n_classes))
        if len(self.test):
            scores = class_scores(model, X, self.method, target)
        return model, scores.astype(np.float32), time.perf_counter() - start


def _constant_model(training: TrainingSet) -> DummyClassifier:
    """For rows of one class or none, where there is nothing to tell apart."""
    target = training.target
    if not len(target):
        every = np.arange(target.n_classes)
        target = replace(
            target, values=np.eye(2, len(every), dtype=bool) if target.multilabel else every
        )
    return fit_clone(DummyClassifier(), np.zeros((len(target), 1)), target, {})


class Runner:
    """Runs lists of tasks, or takes their results from the store, under one progress bar."""

    def __init__(
        self, store: Store, n_jobs: int | None, verbose: Verbose, deadline: float = math.inf
    ) -> None:
        self.store, self.n_jobs, self.deadline = store, n_jobs, deadline
        self._start, self._is_timed = time.time(), deadline < math.inf
        self._bar = progress(
            round(deadline - self._start) if self._is_timed else 0, "Fitting members", verbose
        )
        if self._is_timed:
            self._bar.bar_format = "{l_bar}{bar}| {elapsed}, at most {postfix[0]} s left"
            self._bar.postfix = [self._bar.total]

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()

    def postpone(self, seconds: float) -> None:
        """Move the deadline, for time that does not count against it."""
        self.deadline, self._start = self.deadline + seconds, self._start + seconds

    def expect(self, n_tasks: int) -> None:
        """Change the number of tasks that the bar waits for."""
        if not self._is_timed:
            self._bar.total += n_tasks

    def run(self, tasks: list[Task]) -> list[Result | None]:
        results: list[Any] = [self.store.load(task.key) for task in tasks]
        results = [saved and Result(*saved) for saved in results]
        todo = [place for place, result in enumerate(results) if result is None]
        self.expect(len(todo) - len(tasks))
        backend = get_active_backend()[0]
        # A neural member already fills this machine, and shares its states within a process.
        on_cluster = "dask" in type(backend).__name__.lower()
        here = [place for place in todo if not on_cluster and tasks[place].uses_all_cores]
        order = [place for place in todo if place not in here]

        def finished() -> Iterator[Result | None]:
            yield from self._in_parallel([tasks[place] for place in order], on_cluster)
            yield from (tasks[place].run(self.store) for place in here)

        for place, result in zip(order + here, finished(), strict=True):
            results[place] = result
            if result and result.repeats and not self.store.folder:
                self.store.save(tasks[place].key, tuple(result))
            self._tick()
        return results

    def _in_parallel(self, tasks: list[Task], on_cluster: bool) -> Iterator[Result | None]:
        """Native members release the GIL, so they take threads even when no jobs are asked for."""
        native, n_jobs = all(task.is_native for task in tasks), self.n_jobs
        # Draws from the global generator would come in any order.
        seeded = all(is_integer(vars(task.estimator).get("random_state")) for task in tasks)
        backend, configured = get_active_backend(prefer="threads" if native else None)
        if n_jobs is None and configured in (None, 1) and native and seeded and not on_cluster:
            n_jobs = default_threads()
        is_shared = getattr(backend, "supports_sharedmem", False) and not on_cluster
        is_late = self.deadline - time.time() < _SECONDS_TO_START_WORKERS and not is_shared
        if len(tasks) < 2 or is_late or effective_n_jobs(n_jobs) == 1:
            yield from (task.run(self.store) for task in tasks)
            return
        parallel = Parallel(
            n_jobs,
            prefer="threads" if native else None,
            batch_size=1,
            return_as="generator" if backend.supports_return_generator else "list",
        )
        if not is_shared:  # Or each task would compute its member's features again.
            waiting = {
                id(task.source): task
                for task in tasks
                if task.is_native and task.source.value is None and not task.uses_all_cores
            }
            computed = list(parallel(map(delayed(_featurise), waiting.values())))
            for task, features in zip(waiting.values(), computed, strict=True):
                task.source.value, task.source._seconds = features.value, features.seconds
        yield from parallel(delayed(_run)(task, self.store) for task in tasks)

    def _tick(self) -> None:
        if self._is_timed:
            elapsed = min(time.time() - self._start, self._bar.total)
            self._bar.postfix = [round(self._bar.total - elapsed)]
            self._bar.update(elapsed - self._bar.n)
        else:
            self._bar.update()


def _featurise(task: Task) -> Features:
    with naming_errors(task.name):
        task.source.get()
    return task.source


def _run(task: Task, store: Store) -> Result | None:
    return task.run(store)
