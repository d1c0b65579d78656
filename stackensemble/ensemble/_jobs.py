"""Group and order tasks, so that features are computed seldom and few are held at once."""

import math
from dataclasses import dataclass
from itertools import batched, chain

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
        return [task.run(budget, store) for task in self.tasks]


def group_tasks(tasks: list[FitTask], n_workers: int, *, are_sent: bool) -> list[list[int]]:
    """The places of each job's tasks.

    Another process gets a source's tasks together, and so its texts once. Threads share features,
    so they take single tasks, and finish a few sources before they start others.
    """
    groups: dict[int, list[int]] = {}
    for place, task in enumerate(tasks):
        groups.setdefault(id(task.source if task.is_native else task), []).append(place)
    if not are_sent:
        waves = batched(groups.values(), n_workers, strict=False)
        return [[place] for wave in waves for place in sorted(chain(*wave))]
    n_each = math.ceil(_JOBS_A_WORKER * n_workers / len(groups))
    parts = (np.array_split(group, min(n_each, len(group))) for group in groups.values())
    return [places.tolist() for own in parts for places in own]
