"""Group tasks into jobs, so that a worker is sent their rows once and featurises them once."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from .._core.budget import Budget
from .._reuse.store import Store
from ._tasks import FitResult, FitTask

#: With about so many jobs for each worker, none waits long for the others at the end.
_JOBS_A_WORKER = 2


@dataclass(frozen=True)
class Job:
    """Tasks with one source, which run one after another.

    It is one opaque object so that Dask keeps it in the task graph. Large arguments would be
    scattered instead, and lost with the worker that held them.
    """

    tasks: list[FitTask]

    def run(self, budget: Budget, store: Store) -> list[FitResult]:
        tasks = self.tasks
        if tasks[0].is_of_a_subset:  # Its features last only as long as the job, to bound memory.
            source = copy.copy(tasks[0].source)
            tasks = [replace(task, source=source) for task in tasks]
        return [task.run(budget, store) for task in tasks]


def group_tasks(tasks: list[FitTask], n_workers: int, *, are_sent: bool) -> list[list[int]]:
    """The places of each job's tasks. In this process, all threads can share a whole corpus."""
    groups: dict[int, list[int]] = {}
    for place, task in enumerate(tasks):
        is_grouped = task.is_of_a_subset or (are_sent and task.is_native)
        groups.setdefault(id(task.source if is_grouped else task), []).append(place)
    n_each = math.ceil((_JOBS_A_WORKER * n_workers - 1) / max(len(groups), 1))
    parts = (np.array_split(group, min(n_each, len(group))) for group in groups.values())
    return [places.tolist() for own in parts for places in own]
