"""A member as its parts: one for each subset, or just itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from .._identity import settings_digest
from ._member_io import blaming, fit_keyword
from ._rows import Rows
from ._tasks import Task


@dataclass
class Part:
    name: str
    estimator: Any
    method: str
    data: Rows
    #: Whether each row is this part's to train on.
    owns: np.ndarray

    def __post_init__(self) -> None:
        if self.data.weights is not None and not fit_keyword(self.estimator, "sample_weight"):
            raise ValueError(
                f"Member {self.name!r} ({type(self.estimator).__name__}) cannot take "
                "sample_weight. Fit without weights, or leave this member out."
            )
        with blaming(self.name):
            self.estimator = clone(self.estimator)
            self._digest = settings_digest(self.estimator) if self.data.cache.enabled else None

    def task(self, train: np.ndarray, tests: list[np.ndarray], *, keep_model: bool) -> Task:
        return Task(
            self.name,
            self.estimator,
            self._digest,
            self.data.sample(self.data.weighed(train[self.owns[train]])),
            [self.data.sample(test) for test in tests],
            self.method,
            self.data.labels,
            keep_model,
        )
