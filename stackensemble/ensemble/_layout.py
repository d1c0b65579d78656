"""How one member turns a split into tasks, and their results into scores and a model."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._core.base import Classifier, clone_member
from .._core.foreign import check_takes_weights, naming_errors, pick_method, refuse_regressor
from .._core.splitting import Split
from .._reuse.fingerprint import digest, settings_digest
from ..members._search import SearchingClassifier
from ..members.base import is_native
from ._dataset import Dataset, input_for
from ._frozen import is_frozen
from ._tasks import Features, FitResult, FitTask


@dataclass(frozen=True)
class Template:
    """An unfitted estimator, and the data that its clones learn from.

    `column` is the one text column that it reads, or None for all of X. `subset` is the sorted
    rows that it featurises, or None for all.
    """

    estimator: Any
    data: Dataset
    column: str | None
    subset: np.ndarray | None = None

    @classmethod
    def checked(cls, name: str, estimator: Any, data: Dataset, column: str | None = None) -> Self:
        """Raise now, and not in the middle of a fit, if the estimator does not suit the data."""
        with naming_errors(name):
            refuse_regressor(estimator)
            twin = clone_member(estimator)
            if is_native(twin):
                twin._check_params()
                twin._check_classes(data.target.classes)
        if data.weights is not None:
            check_takes_weights(f"Member {name!r}", estimator, data.target)
        return cls(twin, data, column)

    @cached_property
    def source(self) -> Any:
        if not is_native(self.estimator):
            return input_for(self.estimator, self.data.X)
        corpus = self.data.corpus(self.column)
        return Features(self.estimator, corpus if self.subset is None else corpus.take(self.subset))

    def within(self, mask: np.ndarray) -> Self:
        """For a part that trains only on some rows. An encoder's work is still shared by all."""
        if not is_native(self.estimator) or self.estimator._uses_all_cores or mask.all():
            return self
        return replace(self, subset=np.flatnonzero(mask))

    @cached_property
    def digest(self) -> str | None:
        """A hash of the estimator and of all the data, if both are known for certain."""
        data = self.data
        if not data.store.enabled:
            return None
        X = data.corpus(self.column).digest if is_native(self.estimator) else data.digest
        names = [settings_digest(self.estimator), X, data.labels_digest]
        return None if None in names else digest(names, self.subset)

    def settled(self, model: Any) -> Self:
        """With the hyperparameters that any search inside a fitted clone has found."""
        inside = {f"{name}__": value for name, value in model.get_params(deep=True).items()}
        found = {
            prefix + name: value
            for prefix, part in ({"": model} | inside).items()
            if isinstance(part, SearchingClassifier)
            for name, value in part.settled_params().items()
        }
        if not found or is_frozen(self.estimator):
            return self
        return replace(self, estimator=clone_member(self.estimator).set_params(**found))


@dataclass(frozen=True)
class Layout:
    """The parts of a member. This class is for one part; bagging has a subclass for several.

    Attributes
    ----------
    method, part_method : str
        The method whose scores the stack learns from, and the one that each part is asked.
    templates : list of Template
        What each part is a clone of.
    masks : list of boolean ndarray of shape (n_rows,)
        The rows that each part may train on.
    """

    name: str
    method: str
    part_method: str
    templates: list[Template]
    masks: list[np.ndarray]

    @staticmethod
    def of(name: str, estimator: Any, method: str, data: Dataset, column: Any = None) -> Layout:
        if isinstance(estimator, MultiPartClassifier):
            return estimator._layout(name, method, data)
        template = Template.checked(name, estimator, data, column)
        with naming_errors(name):
            method = pick_method(estimator, method)
        return Layout(name, method, method, [template], [np.ones(len(data.all), dtype=bool)])

    @property
    def data(self) -> Dataset:
        return self.templates[0].data

    def tasks(
        self, split: Split, *, keep_model: bool, labels: Any = None, **role: Any
    ) -> list[FitTask]:
        """One for each part. `labels` replace the data's, and `role` is flags of `TrainingSet`."""
        data, (train, test), tasks = self.data, split, []
        target = data.target if labels is None else replace(data.target, values=labels)
        held = None if self.templates[0].subset is None else data.corpus().take(test)
        for part, (template, mask) in enumerate(zip(self.templates, self.masks, strict=True)):
            full_size = len(data.with_weight(np.flatnonzero(mask)))
            training = replace(data.training_set(train[mask[train]], full_size, target), **role)
            rows = np.append(test, self.extra_test_rows(part, train))
            asked = self.part_method if len(rows) else None
            inputs = training.rows, labels, full_size, role, rows, asked, keep_model
            key = template.digest and digest(template.digest, inputs)
            scored: Any = rows
            if template.subset is not None:
                training = replace(training, rows=template.subset.searchsorted(training.rows))
                scored = held if len(rows) == len(test) else data.corpus().take(rows)
            job = template.estimator, template.source, training, scored, self.part_method
            tasks.append(FitTask(self.name, *job, keep_model, data.strata, key))
        return tasks

    def settled(self, results: list[FitResult]) -> Self:
        """Without further searches: each part keeps what its search found in these results."""
        pairs = zip(self.templates, results, strict=True)
        return replace(self, templates=[template.settled(r.model) for template, r in pairs])

    def extra_test_rows(self, part: int, train: np.ndarray) -> np.ndarray:
        """Rows that a part must score after those of the split."""
        return train[:0]

    def merge(self, split: Split, results: list[FitResult]) -> np.ndarray:
        """The scores that the stack learns from, in shape (n_inputs, n_test_rows, n_classes)."""
        return np.array([result.scores[: len(split[1])] for result in results])

    def assemble(self, split: Split, results: list[FitResult]) -> Any:
        """The fitted member."""
        return results[0].model


class MultiPartClassifier(Classifier):
    """A classifier made of several fits, which a stack runs among its own."""

    @abstractmethod
    def _layout(self, name: str, method: str, data: Dataset) -> Layout:
        """Lay out its fits. `method` is a value of the stack's ``stack_method``."""

    @abstractmethod
    def _inputs_of_a_stack(self) -> list[Any]:
        """The fitted models whose scores a stack reads: itself, or each of its parts."""
