"""Run lists of tasks. joblib, Dask and the progress bar appear only here."""

from collections.abc import Iterator
from typing import Any, Self

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from .._core.budget import ENDLESS, Budget, Stopwatch
from .._core.compiled import default_threads
from .._core.foreign import naming_errors
from .._core.params import is_integer
from .._core.progress import Verbose, progress
from .._reuse.store import Store
from ._tasks import Features, FitResult, FitTask

#: With less time left than this, tasks run in this process.
_SECONDS_TO_START_WORKERS = 10


class Runner:
    """A context manager. Its bar counts `n_tasks`, or the seconds of a `time_limit`."""

    def __init__(
        self,
        store: Store,
        n_jobs: int | None,
        verbose: Verbose,
        n_tasks: int,
        time_limit: Any = None,
    ) -> None:
        self.store, self.n_jobs = store, n_jobs
        self._watch = Stopwatch() if time_limit else None
        self._bar = progress(round(time_limit or n_tasks), "Fitting members", verbose)
        if time_limit:
            self._bar.bar_format = "{l_bar}{bar}| {elapsed}, at most {postfix[0]} s left"
            self._bar.postfix = [self._bar.total]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._watch is None:
            self._bar.total = self._bar.n  # Pruning may have saved some tasks.
        self._bar.close()

    def run(self, tasks: list[FitTask], budget: Budget = ENDLESS) -> list[FitResult]:
        """Give the result of each task, from the cache if it is there."""
        results = [self.store.load(task.key) for task in tasks]
        todo = [place for place, result in enumerate(results) if result is None]
        self._advance(len(tasks) - len(todo))
        # A neural member already fills this machine, and shares its states within a process.
        here = [place for place in todo if tasks[place].uses_all_cores and not _is_on_cluster()]
        sent = [place for place in todo if place not in here]

        def finished() -> Iterator[FitResult]:
            yield from self._in_parallel([tasks[place] for place in sent], budget)
            yield from (tasks[place].run(budget, self.store) for place in here)

        for place, result in zip(sent + here, finished(), strict=True):
            results[place] = result
            if result.is_reproducible and not self.store.folder:
                self.store.save(tasks[place].key, result)
            self._advance(1)
        return results

    def _in_parallel(self, tasks: list[FitTask], budget: Budget) -> Iterator[FitResult]:
        """Native members release the GIL, so they take threads even when no jobs are asked for."""
        prefer, n_jobs = "threads" if all(t.is_native for t in tasks) else None, self.n_jobs
        backend, configured = get_active_backend(prefer=prefer)
        has_threads = getattr(backend, "supports_sharedmem", False) and not _is_on_cluster()
        # Unseeded members would draw from the global generator in any order.
        seeded = all(is_integer(vars(task.estimator).get("random_state")) for task in tasks)
        if (
            n_jobs is None
            and configured in (None, 1)
            and prefer
            and seeded
            and not _is_on_cluster()
        ):
            n_jobs = default_threads()
        is_late = budget.seconds_left < _SECONDS_TO_START_WORKERS and not has_threads
        if len(tasks) < 2 or is_late or effective_n_jobs(n_jobs) == 1:
            yield from (task.run(budget, self.store) for task in tasks)
            return
        return_as = "generator" if backend.supports_return_generator else "list"
        parallel = Parallel(n_jobs, prefer=prefer, batch_size=1, return_as=return_as)
        if not has_threads:  # Or each task would compute its member's features again.
            waiting = {
                id(task.source): task
                for task in tasks
                if task.is_native and task.source.value is None and not task.uses_all_cores
            }
            computed = list(parallel(map(delayed(_featurise), waiting.values())))
            for task, features in zip(waiting.values(), computed, strict=True):
                task.source.value, task.source._seconds = features.value, features.seconds
        yield from parallel(delayed(FitTask.run)(task, budget, self.store) for task in tasks)

    def _advance(self, n_tasks: int) -> None:
        if self._watch is None:
            self._bar.update(n_tasks)
        else:
            elapsed = min(self._watch.seconds, self._bar.total)
            self._bar.postfix = [round(self._bar.total - elapsed)]
            self._bar.update(elapsed - self._bar.n)


def _is_on_cluster() -> bool:
    return "dask" in type(get_active_backend()[0]).__name__.lower()


def _featurise(task: FitTask) -> Features:
    with naming_errors(task.name):
        task.source.get()
    return task.source
