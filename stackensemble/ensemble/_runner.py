"""Run an ensemble's tasks: in this process, on threads or workers, or on a Dask cluster."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any, Self

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from .._core.budget import ENDLESS, Budget, Stopwatch
from .._core.compiled import default_threads
from .._core.params import is_integer
from .._core.progress import Verbose, progress
from .._reuse.store import Store
from ..members.base import TextClassifier
from ._jobs import Job, group_tasks
from ._tasks import FitResult, FitTask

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

    def run(
        self, tasks: list[FitTask], budget: Budget = ENDLESS, *, is_last: bool = False
    ) -> list[FitResult]:
        """Give the result of each task, from the cache if it is there.

        Features are dropped once they are used, if they are a subset's or this run `is_last`.
        """
        if not budget.is_endless:  # All subsets then take turns, so none may keep its features.
            tasks = [replace(t, source=copy(t.source)) if t.is_of_a_subset else t for t in tasks]
        results = [self.store.load(task.key) for task in tasks]
        todo = [place for place, result in enumerate(results) if result is None]
        self._advance(len(tasks) - len(todo))
        native = [tasks[place] for place in todo if tasks[place].is_native]
        for source, n in Counter(t.source for t in native if is_last or t.is_of_a_subset).items():
            source.n_users = n
        # A neural member already fills this machine, and shares its states within a process.
        here = [place for place in todo if tasks[place].uses_all_cores and not _is_on_cluster()]
        sent = [place for place in todo if place not in here]

        for places in (sent, here):
            for number, result in self._finished(
                [tasks[i] for i in places], budget, places is here
            ):
                results[places[number]] = result
                if result.is_reproducible and not self.store.folder:
                    self.store.save(tasks[places[number]].key, result)
                self._advance(1)
        for task, result in zip(tasks, results, strict=True):
            if task.key and isinstance(result.model, TextClassifier):
                result.model._fit_name_ = result.name
        return results

    def _finished(
        self, tasks: list[FitTask], budget: Budget, stay_here: bool
    ) -> Iterator[tuple[int, FitResult]]:
        """The place and the result of each task, as they come."""
        prefer = "threads" if all(task.is_native for task in tasks) else None
        backend = get_active_backend(prefer=prefer)[0]
        is_remote = _is_on_cluster() or not getattr(backend, "supports_sharedmem", False)
        is_too_late = is_remote and budget.seconds_left < _SECONDS_TO_START_WORKERS
        n_jobs = self._n_jobs(tasks)
        n_workers = 1 if stay_here or is_too_late or len(tasks) < 2 else effective_n_jobs(n_jobs)
        are_sent = is_remote and n_workers > 1
        groups = [[place] for place in range(len(tasks))]
        if budget.is_endless:  # Under a time limit, their order decides what is left undone.
            groups = group_tasks(tasks, n_workers, are_sent=are_sent)

        def job(places: list[int]) -> Job:
            own = [tasks[place] for place in places]
            return Job([own[0].on_its_own_rows()] if are_sent and not own[0].is_native else own)

        done = (job(places).run(budget, self.store) for places in groups)
        if n_workers > 1:
            return_as = "generator" if backend.supports_return_generator else "list"
            parallel = Parallel(n_jobs, prefer=prefer, batch_size=1, return_as=return_as)
            done = parallel(delayed(Job.run)(job(places), budget, self.store) for places in groups)
        for places, results in zip(groups, done, strict=True):
            yield from zip(places, results, strict=True)

    def _n_jobs(self, tasks: list[FitTask]) -> int | None:
        """Native members release the GIL, so they take threads even when no jobs are asked for."""
        is_unset = self.n_jobs is None and get_active_backend(prefer="threads")[1] in (None, 1)
        # Unseeded members would draw from the global generator in any order.
        seeded = all(is_integer(vars(task.estimator).get("random_state")) for task in tasks)
        if is_unset and seeded and all(task.is_native for task in tasks) and not _is_on_cluster():
            return default_threads()
        return self.n_jobs

    def _advance(self, n_tasks: int) -> None:
        if self._watch is None:
            self._bar.update(n_tasks)
        else:
            elapsed = min(self._watch.seconds, self._bar.total)
            self._bar.postfix = [round(self._bar.total - elapsed)]
            self._bar.update(elapsed - self._bar.n)


def _is_on_cluster() -> bool:
    return "dask" in type(get_active_backend()[0]).__name__.lower()
