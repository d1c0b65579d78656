"""Fit every member on every split, and gather the scores that the combiner learns from."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._cache import Cache
from .._identity import digest
from .._progress import Verbose
from .._splitting import Split, assign_folds
from ._combiner import Evidence
from ._member_io import METHODS, blaming, pick_method
from ._parts import Part
from ._rows import Rows
from ._tasks import Result, Task, run_tasks
from .bagging import Bag, SubsetBaggingWrapper, average


class Member:
    """One member on its way through a stack's fit.

    Its work is a list of rounds. Each is one fit of every part: on all rows, or on one split.
    """

    def __init__(
        self,
        name: str,
        estimator: Any,
        method: str,
        refit: bool,
        data: Rows,
        splits: list[Split],
    ) -> None:
        self.name, self.estimator, self.data = name, estimator, data
        self.bag, self.separate = None, False
        choices = METHODS if method == "auto" else (method,)
        with blaming(name):
            if isinstance(estimator, SubsetBaggingWrapper):
                estimator._check_params()
                self.separate = estimator.separate_columns
            self.method = pick_method(estimator.estimator if self.separate else estimator, choices)
        if isinstance(estimator, SubsetBaggingWrapper):
            self.bag = Bag(estimator, name, data, self.method if self.separate else "")
            self.parts = self.bag.parts
        else:
            everything = np.ones(len(data.all), dtype=bool)
            self.parts = [Part(name, estimator, self.method, data, everything)]
        # The first round gives the model that is kept. Its counts and embeddings cover all rows,
        # so the others find theirs in the cache.
        self.rounds = [(data.all, data.all[:0])] * refit + splits
        self.results: list[list[Result]] = []

    def tasks(self, number: int) -> list[Task]:
        train, test = self.rounds[number]
        tests = [test] if len(test) else []
        return [
            part.task(
                train,
                tests + (self.bag.validation(part, train) if self.bag else []),
                keep_model=number == 0,
            )
            for part in self.parts
        ]

    def settle(self) -> None:
        """Stop searching: later rounds use the settings that the first one found."""
        self.parts = [
            replace(part, estimator=clone(part.estimator).set_params(**found))
            if (found := _settled(result.model))
            else part
            for part, result in zip(self.parts, self.results[0], strict=True)
        ]

    def held_out_scores(self, scored: np.ndarray) -> np.ndarray:
        """Shape (parts with columns, rows, classes). A row that was tested twice gets the mean."""
        shape = len(self.parts) if self.separate else 1, len(scored), len(self.data.classes)
        totals, repeats = np.zeros(shape), np.zeros((len(scored), 1))
        for (train, test), results in zip(self.rounds, self.results, strict=True):
            if len(test):
                places = scored.searchsorted(test)
                totals[:, places] += self._merge(train, results)
                repeats[places] += 1
        return (totals / repeats).astype(np.float32)

    def _merge(self, train: np.ndarray, results: list[Result]) -> Any:
        """What the fitted member's method would give, from its parts' scores."""
        scores = [result.scores[0] for result in results]
        if self.bag is None or self.separate:
            return scores
        logits = average(scores, self.bag.own_method, self.bag.weights(train, results))
        if self.method == "predict":
            return np.eye(logits.shape[1])[logits.argmax(axis=1)]
        return np.exp(logits) if self.method == "predict_proba" else logits

    def model(self) -> Any:
        if self.bag is None:
            return self.results[0][0].model
        wrapper = clone(self.estimator)
        self.bag.fill(wrapper, self.rounds[0][0], self.results[0])
        wrapper.classes_ = self.data.labels
        return wrapper

    def model_key(self) -> str | None:
        keys = [result.key for result in self.results[0]]
        weights = self.bag and self.bag.weights(self.rounds[0][0], self.results[0])
        return None if None in keys else digest(keys, weights, self.method, self.separate)

    def costs(self) -> dict[str, float]:
        return {
            "fit_seconds": sum(result.fit_seconds for done in self.results for result in done),
            "predict_ms": 1000 * sum(result.predict_seconds for result in self.results[-1]),
        }


def cross_fit(
    members: list[Member], search_once: bool, cache: Cache, n_jobs: int | None, verbose: Verbose
) -> None:
    def run(rounds: slice) -> None:
        work = [(m, m.tasks(i)) for m in members for i in range(len(m.rounds))[rounds]]
        results = iter(run_tasks([t for _, tasks in work for t in tasks], cache, n_jobs, verbose))
        for member, tasks in work:
            member.results.append([next(results) for _ in tasks])

    if search_once:
        run(slice(1))
        for member in members:
            member.settle()
    run(slice(1 if search_once else 0, None))


def gather_evidence(members: list[Member], data: Rows, splits: list[Split], seed: int) -> Evidence:
    tested, teaches = np.zeros((2, len(data.all)), dtype=bool)
    for train, test in splits:
        tested[test] = True
        seen = np.bincount(data.codes[data.weighed(train)], minlength=len(data.classes)) > 0
        teaches[test] |= seen[data.codes[test]] & (seen.sum() > 1)
    rows = np.flatnonzero(tested)
    weights = np.ones(len(data.all)) if data.weights is None else data.weights
    evidence = Evidence(
        scores={member.name: member.held_out_scores(rows) for member in members},
        methods={member.name: member.method for member in members},
        codes=data.codes[rows],
        weights=weights[rows] / weights[weights > 0].mean(),
        folds=assign_folds(data.codes[rows], data.units[rows], 5, seed + 1).astype(np.int8),
        teaches=teaches[rows],
    )
    return evidence.rows(evidence.weights > 0)


def _settled(model: Any) -> dict[str, Any]:
    """What every searching estimator in a fitted model found, as parameters of the whole."""
    inside = {f"{name}__": value for name, value in model.get_params(deep=True).items()}
    return {
        prefix + name: value
        for prefix, estimator in ({"": model} | inside).items()
        if hasattr(type(estimator), "settled_params")
        for name, value in estimator.settled_params().items()
    }
