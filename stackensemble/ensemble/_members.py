"""A member of an ensemble, while it is fitted and when it is asked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.base import clone_member, nested
from .._core.foreign import (
    METHODS,
    check_takes_weights,
    class_scores,
    last_step,
    naming_errors,
    pick_method,
    refuse_regressor,
)
from .._core.splitting import Split
from .._core.target import Target
from .._core.validation import CHUNK_ROWS, check_rows, read_texts, row_chunks, text_columns
from .._reuse.fingerprint import digest, settings_digest
from .._reuse.store import Store
from ..combining.leaderboard import MemberReport
from ..members.base import TextClassifier, is_native, score_texts
from ._dataset import Dataset, input_for
from ._tasks import Features, Result, Task

#: Among a member's rounds, which are otherwise numbered by split, the fit on all rows.
REFIT = -1

_MOST_CELLS_AT_ONCE = 2_000_000


class Whole:
    """How an ordinary member is fitted: as one part, on all the rows that it is given.

    A member of several parts offers ``_as_parts(data)``, which gives an object like this one.
    """

    #: Whether the stack sees each part's scores.
    separate = False

    def __init__(self, estimator: Any, data: Dataset) -> None:
        #: What each part is a clone of, and the rows that each may train on.
        self.estimator, self.masks = estimator, [np.ones(len(data.all), dtype=bool)]

    def part_method(self, method: str) -> str:
        return method

    def extra_test_rows(self, part: int, train: np.ndarray) -> np.ndarray:
        """Rows that a part must score after those of the split."""
        return train[:0]

    def merge(self, split: Split, results: list[Result], method: str) -> np.ndarray:
        """The member's scores for the test rows, of shape (n_parts seen, n_rows, n_classes)."""
        return np.array([result.scores[: len(split[1])] for result in results])

    def assemble(self, split: Split, results: list[Result]) -> Any:
        """The fitted member."""
        return results[0].model


class Member:
    """One member on its way through a fit.

    Its work is rounds. Each is one fit of every part: on one split, or on all rows.
    """

    def __init__(
        self, name: str, estimator: Any, method: str, data: Dataset, column: str | None = None
    ) -> None:
        self.name, self.data, self.column = name, data, column
        self.splits: list[Split] = []
        self.refit, self.finished, self.cut = True, True, ""
        #: By round, the rows that it really used, and a result for each part.
        self.done: dict[int, tuple[Split, list[Result]]] = {}
        self.spent_seconds = 0.0
        #: By round, labels to train on in place of the data's.
        self.labels: dict[int, np.ndarray] = {}
        #: A frozen model that is kept, and for which `estimator` only stands in the folds.
        self.frozen: Any = None
        #: The rows whose scores say nothing, since a frozen `estimator` was trained on them.
        self.seen = np.zeros(len(data.all), dtype=bool)
        with naming_errors(name):
            refuse_regressor(estimator)
            splits_up = hasattr(type(estimator), "_as_parts")
            self.parts = estimator._as_parts(data) if splits_up else Whole(estimator, data)
            asked = self.parts.estimator if self.parts.separate else estimator
            self.method = pick_method(asked, METHODS if method == "auto" else (method,))
            self._use(clone_member(self.parts.estimator))
        if data.weights is not None:
            check_takes_weights(f"Member {name!r}", self.parts.estimator, data.target)

    def _use(self, estimator: Any) -> None:
        self.is_native = is_native(estimator)
        if self.is_native:
            estimator._check_params()
            estimator._check_classes(self.data.target.classes)
        self._estimators = [estimator] * len(self.parts.masks)
        self._sources = [self._source(estimator)] * len(self.parts.masks)
        self._digests: dict[int, str | None] = {}

    def _source(self, estimator: Any) -> Any:
        if self.is_native:
            return Features(estimator, self.data.corpus(self.column))
        return input_for(estimator, self.data.X)

    @property
    def paces_itself(self) -> bool:
        return self.is_native and self._estimators[0].uses_all_cores

    @property
    def startup_seconds(self) -> float:
        final = last_step(self._estimators[0])
        return final._startup_seconds() if isinstance(final, TextClassifier) else 0.0

    @property
    def prior(self) -> float:
        final = last_step(self._estimators[0])
        if not isinstance(final, TextClassifier):
            return 1.0
        sizes = self.data.target.counts()
        weight = final._prior_weight(float(np.median(sizes)))
        return weight / 2 if self.column else weight

    @property
    def rounds(self) -> list[int]:
        return [*range(len(self.splits)), *[REFIT] * self.refit]

    def split(self, number: int) -> Split:
        return (self.data.all, self.data.all[:0]) if number == REFIT else self.splits[number]

    def download(self) -> float:
        """Fetch the encoders that it names, and give the seconds spent waiting for them."""
        with naming_errors(self.name):
            parts = nested(self._estimators[0])
            return sum(part._download() for part in parts if hasattr(type(part), "_download"))

    def announce(self) -> None:
        """Let members that share an encoder's layers know of each other, before any is fitted."""
        if self.paces_itself:
            with naming_errors(self.name):
                self._sources[0].get()

    def tasks(
        self, number: int, split: Split | None = None, deadline: float = math.inf
    ) -> list[Task]:
        train, test = split or self.split(number)
        # Under a deadline the refit may never come, so the first fold's model is kept as well.
        keep = number == REFIT or (number == 0 and (not self.refit or deadline < math.inf))
        tasks, method = [], self.parts.part_method(self.method)
        target = replace(self.data.target, values=self.labels.get(number, self.data.target.values))
        for part, mask in enumerate(self.parts.masks):
            full_size = len(self.data.with_weight(np.flatnonzero(mask)))
            training = self.data.training_set(train[mask[train]], full_size, target)
            training = replace(training, deadline=deadline, is_fold=self.refit and number != REFIT)
            training = replace(training, follows_folds=number == REFIT and bool(self.splits))
            rows = np.append(test, self.parts.extra_test_rows(part, train))
            asked = method if len(rows) else None
            name = self._digest(part)
            key = name and digest(
                name,
                training.rows,
                self.labels.get(number),
                rows,
                asked,
                full_size,
                training.is_fold,
                training.follows_folds,
                keep,
            )
            estimator, source = self._estimators[part], self._sources[part]
            tasks.append(
                Task(
                    self.name,
                    estimator,
                    source,
                    training,
                    rows,
                    method,
                    keep,
                    self.data.strata,
                    key,
                )
            )
        return tasks

    def _digest(self, part: int) -> str | None:
        """Of a part's estimator and of all the data, if both are known for certain."""
        estimator, data = self._estimators[part], self.data
        if data.store.enabled and id(estimator) not in self._digests:
            texts = data.corpus(self.column).digest if self.is_native else data.digest
            names = [settings_digest(estimator), texts, data.labels_digest]
            self._digests[id(estimator)] = None if None in names else digest(names)
        return self._digests.get(id(estimator))

    def settle(self) -> None:
        """Stop searching: later rounds use what the search of the latest one found."""
        for part, result in enumerate([*self.done.values()][-1][1]):
            if found := _settled_params(result.model):
                self._estimators[part] = clone_member(self._estimators[part]).set_params(**found)
                self._sources[part] = self._source(self._estimators[part])
        self._digests = {}

    def out_of_fold_scores(self, scored: np.ndarray) -> np.ndarray:
        """Shape (n_parts seen, n_rows, n_classes). A row that was tested twice gets the mean."""
        n_parts = len(self.parts.masks) if self.parts.separate else 1
        totals = np.zeros((n_parts, len(scored), self.data.target.n_classes), dtype=np.float32)
        repeats = np.zeros((len(scored), 1), dtype=np.float32)
        for split, results in self.done.values():
            if len(split[1]):
                places = scored.searchsorted(split[1])
                totals[:, places] += self.parts.merge(split, results, self.method)
                repeats[places] += 1
        totals /= np.where(repeats, repeats, np.nan)
        totals[:, np.isnan(totals[:, :, 0]).any(axis=0)] = np.nan
        return totals

    def model(self) -> Any:
        if self.frozen is not None:
            return self.frozen
        return self.parts.assemble(*self.done.get(REFIT) or self.done[0])

    def report(self) -> MemberReport:
        rounds = [results for _, results in self.done.values()]
        seconds = self.spent_seconds + sum(r.seconds for results in rounds for r in results)
        tested = [results for (_, test), results in self.done.values() if len(test)]
        per_row = sum(result.predict_seconds for result in tested[0]) if tested else np.nan
        return MemberReport(seconds, 1000 * per_row, self.finished, self.cut)


def _settled_params(model: Any) -> dict[str, Any]:
    """What every searching estimator in a fitted model found, as parameters of the whole."""
    inside = {f"{name}__": value for name, value in model.get_params(deep=True).items()}
    return {
        prefix + name: value
        for prefix, estimator in ({"": model} | inside).items()
        if hasattr(type(estimator), "settled_params")
        for name, value in estimator.settled_params().items()
    }


def in_chunks(X: Any, n_classes: int) -> Iterator[Any]:
    """Runs of rows whose scores take bounded memory."""
    return row_chunks(check_rows(X), min(CHUNK_ROWS, _MOST_CELLS_AT_ONCE // n_classes))


def ask_models(
    models: Sequence[tuple[str, Any, str, str | None]], X: Any, like: Target, store: Store
) -> list[np.ndarray]:
    """Scores of shape (n_rows, n_classes), for each (name, model, method, text column)."""
    scores: list[Any] = [None] * len(models)
    natives: dict[str | None, list[int]] = {}
    for place, (name, model, method, column) in enumerate(models):
        if is_native(model):
            natives.setdefault(column if text_columns(X) else None, []).append(place)
        else:
            with naming_errors(name), store.for_members():
                scores[place] = class_scores(model, input_for(model, X), method, like)
    for column, places in natives.items():
        texts = read_texts(X if column is None else X[column])
        raw = score_texts([models[place][1] for place in places], texts, store)
        for place, own in zip(places, raw, strict=True):
            scores[place] = models[place][1]._answer(own, models[place][2], like.classes)
    return scores
