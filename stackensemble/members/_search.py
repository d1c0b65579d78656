"""The search that a member runs over its own parameters: at random, then climbing from the best."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._core.base import draw_seed
from .._core.evidence import Evidence
from .._core.params import FRACTION, NONE, POSITIVE, SCORING, SEED, VERBOSE, integer
from .._core.progress import progress
from .._core.scoring import Metric
from .._core.splitting import Split, Splitter
from ..features.corpus import Corpus
from .base import TextClassifier, TrainingSet

Params = dict[str, Any]

SEARCH_RULES = {
    "n_trials": integer(0),
    "scoring": SCORING,
    "cv": integer(2) | FRACTION,
    "time_limit": POSITIVE | NONE,
    "random_state": SEED,
    "verbose": VERBOSE,
}


class UnusableParamsError(ValueError):
    """These parameters cannot be trained. A search moves on to others."""


class SearchingClassifier(TextClassifier):
    """A member that can try many settings. Each trial is a twin of it that does not search.

    With a search, its features are the corpus itself, since each trial has its own.
    """

    n_trials: int
    scoring: Any
    cv: Any
    time_limit: float | None
    random_state: Any
    verbose: bool | str

    def _featurise_as_set(self, corpus: Corpus) -> Any:
        raise NotImplementedError

    def _learn_as_set(self, features: Any, training: TrainingSet) -> None:
        raise NotImplementedError

    def _score_as_set(self, features: Any, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _draw(self, generator: np.random.Generator) -> Params:
        """A random point of the search space."""
        raise NotImplementedError

    def _neighbours(self, point: Params) -> Iterator[Params]:
        """Changes that make one small step from a point."""
        raise NotImplementedError

    def _featurise(self, corpus: Corpus) -> Any:
        return corpus if self.n_trials else self._featurise_as_set(corpus)

    def _learn(self, features: Any, training: TrainingSet) -> None:
        if not self.n_trials:
            self._learn_as_set(features, training)
            return
        corpus = features.take(training.rows)
        training = replace(training, rows=np.arange(len(corpus)))
        self.trials_ = self._search(corpus, training)
        self.best_params_, self.best_score_ = map(self.trials_[0].get, ("params", "score"))
        best = self._trial(self.trials_[0]["params"])
        best._train(best._featurise(corpus), training)
        self.__dict__.update({name: value for name, value in vars(best).items() if name[-1] == "_"})

    def _score(self, features: Any, rows: np.ndarray) -> np.ndarray:
        if isinstance(features, Corpus):
            features, rows = self._read(features.take(rows)), np.arange(len(rows))
        return self._score_as_set(features, rows)

    def settled_params(self) -> Params:
        """Give the parameters with which a clone repeats this model without searching."""
        return self.trials_[0]["params"] | {"n_trials": 0} if hasattr(self, "trials_") else {}

    def _trial(self, point: Params) -> Self:
        return self._blank().set_params(**point, n_trials=0)

    def _search(self, corpus: Corpus, training: TrainingSet) -> list[dict[str, Any]]:
        """Run the trials, and rank them. The first tries the estimator's own parameters."""
        metric, seed = Metric(self.scoring, training.target), draw_seed(self.random_state)
        metric.check(weighted=training.weights is not None)
        splitter = Splitter(training.target.strata(), training.evidence(corpus), seed)
        splits, generator = splitter.split(self.cv), np.random.default_rng(seed)
        start, given = time.time(), (training.deadline - time.time()) / 2
        seconds = min(self.time_limit or math.inf, given)
        trials: list[dict[str, Any]] = []
        with progress(self.n_trials, "Searching", self.verbose) as bar:
            while len(trials) < self.n_trials and (not trials or time.time() < start + seconds):
                point, began = self._draw(generator), time.time()
                if not trials:
                    point = {name: getattr(self, name) for name in point}
                elif len(trials) >= self.n_trials / 2 or began > start + seconds / 2:
                    point = self._climb(trials, generator) or point
                score = self._trial(point)._cross_validate(
                    corpus, training, splits, splitter.evidence, metric
                )
                trials.append({"params": point, "score": score, "seconds": time.time() - began})
                trials.sort(key=lambda trial: -trial["score"])
                bar.update()
        if len(trials) < self.n_trials and seconds == given:
            self._note_cut(f"{len(trials)} of {self.n_trials} trials")
        return trials

    def _climb(self, trials: list[dict[str, Any]], generator: np.random.Generator) -> Params:
        """An untried neighbour of the best trial: a parameter at random, then a change to it."""
        best, tried = trials[0]["params"], [trial["params"] for trial in trials]
        steps: dict[str, list[Params]] = {}
        for change in self._neighbours(best):
            if best | change not in tried:
                steps.setdefault(next(iter(change)), []).append(best | change)
        return pick(pick(list(steps.values()), generator), generator) if steps else {}

    def _cross_validate(
        self,
        corpus: Corpus,
        training: TrainingSet,
        splits: list[Split],
        evidence: Evidence,
        metric: Metric,
    ) -> float:
        """The score of all held-out rows together, or minus infinity if there is none."""
        training = replace(training, is_fold=True)
        splits = [split for split in splits if self.has_a_choice(training.take(split[0]))]
        if not splits:
            return -math.inf
        try:
            features = self._featurise(corpus)
            scores = [
                self._fit_and_score(features, training.take(train), test, "decision_function")[1]
                for train, test in splits
            ]
        except UnusableParamsError:
            return -math.inf
        held = np.concatenate([test for _, test in splits])
        rows, weights = evidence.take(held).as_rows(metric.takes_weights)
        score = metric(training.target.values[held[rows]], np.concatenate(scores)[rows], weights)
        return -math.inf if math.isnan(score) else score


def pick(options: Any, generator: np.random.Generator) -> Any:
    """One of the options, as it is. `Generator.choice` would turn it into a NumPy value."""
    return options[generator.integers(len(options))]
