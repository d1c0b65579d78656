"""The search that a member runs over its own parameters: at random, then climbing from the best."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from .._core.base import draw_seed
from .._core.budget import Budget, Cut, Stopwatch
from .._core.evidence import Evidence
from .._core.params import FRACTION, NONE, POSITIVE, SCORING, SEED, VERBOSE, integer
from .._core.progress import progress
from .._core.scoring import Metric
from .._core.splitting import Split, Splitter
from ..features.corpus import Corpus
from .base import TextClassifier
from .training_set import TrainingSet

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
    """A member that can search over its hyperparameters. Each trial is a twin that does not search.

    Each trial has its own features. So with a search, what `_prepare` gives is the corpus itself.
    """

    _stored: ClassVar[tuple[str, ...]] = ("trials_", "best_params_", "best_score_")

    n_trials: int
    scoring: Any
    cv: Any
    time_limit: float | None
    random_state: Any
    verbose: bool | str

    @abstractmethod
    def _draw(self, generator: np.random.Generator) -> Params:
        """A random point of the search space."""

    @abstractmethod
    def _neighbours(self, point: Params) -> Iterator[Params]:
        """Changes that make one small step from a point."""

    def _prepare(self, corpus: Corpus) -> Any:
        return corpus if self.n_trials else self._featurise(corpus)

    def _train(self, features: Any, training: TrainingSet) -> Self:
        if not self.n_trials:
            return super()._train(features, training)
        corpus = features.take(training.rows)
        training = replace(training, rows=np.arange(len(corpus)), target=training.target.observed())
        self.trials_ = self._search(corpus, training)
        self.best_params_, self.best_score_ = map(self.trials_[0].get, ("params", "score"))
        best = self._trial(self.trials_[0]["params"])
        best._train(best._featurise(corpus), training)
        self.__dict__.update({name: value for name, value in vars(best).items() if name[-1] == "_"})
        return self

    def _score_prepared(self, features: Any, rows: np.ndarray) -> np.ndarray:
        if self.n_trials:
            features, rows = self._read(features.take(rows)), np.arange(len(rows))
        return self._score(features, rows)

    def settled_params(self) -> Params:
        """Give the parameters with which a clone repeats this model without searching."""
        return self.trials_[0]["params"] | {"n_trials": 0} if hasattr(self, "trials_") else {}

    def _trial(self, point: Params) -> Self:
        return self._blank().set_params(**point, n_trials=0)

    def _search(self, corpus: Corpus, training: TrainingSet) -> list[dict[str, Any]]:
        """Run the trials, and rank them. The first tries the estimator's own parameters."""
        metric, seed = Metric(self.scoring, training.target), draw_seed(self.random_state)
        metric.check(weighted=training.sample_weight is not None)
        splitter = Splitter(training.target.strata(), training.evidence(corpus), seed)
        splits, generator = splitter.split(self.cv), np.random.default_rng(seed)
        given = training.budget.share(1 / 2)  # The rest is for the final fit.
        budget = min(Budget.of(self.time_limit), given, key=lambda budget: budget.deadline)
        random_phase = budget.share(1 / 2)
        trials: list[dict[str, Any]] = []
        with progress(self.n_trials, "Searching", self.verbose) as bar:
            while len(trials) < self.n_trials and not (trials and budget.is_spent):
                point, watch = self._draw(generator), Stopwatch()
                if not trials:
                    point = {name: getattr(self, name) for name in point}
                elif len(trials) >= self.n_trials / 2 or random_phase.is_spent:
                    point = self._climb(trials, generator) or point
                score = self._trial(point)._cross_validate(
                    corpus, training, splits, splitter.evidence, metric
                )
                trials.append({"params": point, "score": score, "seconds": watch.seconds})
                trials.sort(key=lambda trial: -trial["score"])
                bar.update()
        if len(trials) < self.n_trials and budget is given:
            training.on_cut(Cut(len(trials), self.n_trials, "trials"))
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
        splits = [split for split in splits if training.take(split[0]).is_learnable]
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
