"""One flat list of fits, each taken from the cache or run through joblib."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib.parallel import get_active_backend
from sklearn.dummy import DummyClassifier
from sklearn.utils.parallel import Parallel, delayed

from .._cache import Cache, using
from .._identity import digest, global_random_state, nested
from .._progress import Verbose, progress
from .._validation import all_classes
from ._member_io import blaming, class_scores, fit_clone
from ._rows import Sample


@dataclass
class Result:
    model: Any
    scores: list[np.ndarray]
    fit_seconds: float
    #: For one row, counting the shared work that it would have had to do alone.
    predict_seconds: float
    #: The name of this work, if doing it again would certainly give the same.
    key: str | None


@dataclass
class Task:
    """Fit one estimator on some rows, and score others.

    It is one opaque object so that Dask keeps it in the task graph. Large arguments would be
    scattered instead, and lost with the worker that held them.
    """

    name: str
    estimator: Any
    settings_digest: str | None
    train: Sample
    tests: list[Sample]
    method: str
    classes: np.ndarray
    keep_model: bool

    def key(self) -> str | None:
        parts = [self.settings_digest, self.train.digest, *(test.digest for test in self.tests)]
        method = self.method if self.tests else None
        return None if None in parts else digest(parts, method, self.keep_model)

    def run(self, key: str | None, cache: Cache) -> Result:
        with cache.lock(key):
            result = cache.load(key) if cache.folder else None
            if result is None:
                with using(cache), blaming(self.name):
                    result = self._compute(key, cache)
                if cache.folder:
                    cache.save(result.key, result)
        return result

    def _compute(self, key: str | None, cache: Cache) -> Result:
        random_state, start = global_random_state(), time.perf_counter()
        model = self._fit()
        fitted, saved = time.perf_counter(), cache.seconds_saved
        scores = [class_scores(model, test.X, self.method, self.classes) for test in self.tests]
        seconds = time.perf_counter() - fitted + cache.seconds_saved - saved
        return Result(
            model if self.keep_model else None,
            scores,
            fitted - start,
            seconds / max(1, sum(map(len, scores))),
            key if global_random_state() == random_state else None,
        )

    def _fit(self) -> Any:
        y = self.train.y
        if (y == y[:1]).all():  # One class or none: there is nothing to tell apart.
            y = y if len(y) else self.classes
            return DummyClassifier().fit(np.zeros((len(y), 1)), y)
        token = all_classes.set(tuple(self.classes.tolist()))
        try:
            return fit_clone(self.estimator, self.train.X, y, self.train.metadata)
        finally:
            all_classes.reset(token)


def run_tasks(
    tasks: list[Task], cache: Cache, n_jobs: int | None, verbose: Verbose
) -> list[Result]:
    keys = [task.key() if cache.enabled else None for task in tasks]
    results = [cache.load(key) for key in keys]
    todo = [i for i, result in enumerate(results) if result is None]
    # A neural member already fills this machine, and shares its embeddings within a process.
    backend = get_active_backend()[0]
    on_cluster = "dask" in type(backend).__name__.lower()
    here = [i for i in todo if not on_cluster and _uses_all_cores(tasks[i].estimator)]
    away = [i for i in todo if i not in here]

    def finished() -> Iterator[Result]:
        yield from (tasks[i].run(keys[i], cache) for i in here)
        if away:
            return_as = "generator" if backend.supports_return_generator else "list"
            parallel = Parallel(n_jobs, batch_size=1, return_as=return_as)
            yield from parallel(delayed(_run)(tasks[i], keys[i], cache) for i in away)

    with progress(len(todo), "Fitting members", verbose) as bar:
        for i, result in zip(here + away, finished(), strict=True):
            results[i] = result
            if not cache.folder:
                cache.save(result.key, result)
            bar.update()
    return results


def _run(task: Task, key: str | None, cache: Cache) -> Result:
    return task.run(key, cache)


def _uses_all_cores(estimator: Any) -> bool:
    return any(getattr(part, "uses_all_cores", False) for part in nested(estimator))
