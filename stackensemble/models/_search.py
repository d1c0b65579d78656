"""The search that a member runs over its own settings: at random, then climbing from the best."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import TextClassifier, draw_seed, widen
from .._params import FRACTION, NONE, POSITIVE, SCORING, SEED, VERBOSE, integer
from .._progress import progress
from .._scoring import Metric
from .._splitting import Split, hold_out, k_fold, text_groups
from .._validation import metric_labels

Settings = dict[str, Any]

SEARCH_RULES = {
    "n_trials": integer(0),
    "scoring": SCORING,
    "cv": integer(2) | FRACTION,
    "time_limit": POSITIVE | NONE,
    "random_state": SEED,
    "verbose": VERBOSE,
}


class UnusableSettingsError(ValueError):
    """These settings cannot be trained. A search moves on to others."""


class SearchingClassifier(TextClassifier):
    """A member whose training is a function of its settings, so that it can try many.

    `_prepare` uses no labels, so a trial calls it once and its folds `take` their rows.
    """

    n_trials: int
    scoring: Any
    cv: Any
    time_limit: float | None
    random_state: Any
    verbose: bool | str

    def _settings(self) -> Settings:
        raise NotImplementedError

    def _draw(self, generator: np.random.Generator) -> Settings:
        """A random point of the search space."""
        raise NotImplementedError

    def _neighbours(self, point: Settings) -> Iterator[Settings]:
        """Changes that make one small step from a point."""
        raise NotImplementedError

    def _prepare(self, texts: list[str], settings: Settings, *, remember: bool = False) -> Any:
        raise NotImplementedError

    def _learn(self, inputs: Any, codes: np.ndarray, weights: Any, settings: Settings) -> Any:
        raise NotImplementedError

    def _apply(self, model: Any, inputs: Any) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, texts: list[str], codes: np.ndarray, weights: np.ndarray | None) -> None:
        settings = self._settings() | {"seed": draw_seed(self.random_state)}
        if self.n_trials:
            self.trials_ = self._search(texts, codes, weights, settings)
            self.best_params_, self.best_score_ = map(self.trials_[0].get, ("params", "score"))
            settings |= self.trials_[0]["params"]
        self.settings_ = settings
        self.model_ = self._learn(
            self._prepare(texts, settings, remember=True), codes, weights, settings
        )

    def _score_texts(self, texts: list[str]) -> np.ndarray:
        return self._apply(self.model_, self._prepare(texts, self.settings_))

    def settled_params(self) -> Settings:
        """Give the parameters with which a clone repeats this model without searching."""
        return self.trials_[0]["params"] | {"n_trials": 0} if hasattr(self, "trials_") else {}

    def _search(
        self, texts: list[str], codes: np.ndarray, weights: Any, settings: Settings
    ) -> list[dict[str, Any]]:
        """Run the trials, and rank them. The first tries the estimator's own settings."""
        metric = Metric(self.scoring, metric_labels(self.classes_))
        metric.check(weighted=self._user_weights(codes, weights) is not None)
        splits = self._splits(texts, codes, settings["seed"])
        generator = np.random.default_rng(settings["seed"])
        deadline = time.monotonic() + (self.time_limit or math.inf)
        halfway = time.monotonic() + (self.time_limit or math.inf) / 2
        trials: list[dict[str, Any]] = []
        with progress(self.n_trials, "Searching", self.verbose) as bar:
            while len(trials) < self.n_trials and (not trials or time.monotonic() < deadline):
                point = self._draw(generator)
                if not trials:
                    point = {name: settings[name] for name in point}
                elif len(trials) >= self.n_trials / 2 or time.monotonic() > halfway:
                    point = self._climb(trials, generator) or point
                start = time.monotonic()
                score = self._cross_validate(
                    texts, codes, weights, settings | point, splits, metric
                )
                trials.append(
                    {"params": point, "score": score, "seconds": time.monotonic() - start}
                )
                trials.sort(key=lambda trial: -trial["score"])
                bar.update()
        return trials

    def _climb(self, trials: list[dict[str, Any]], generator: np.random.Generator) -> Settings:
        """An untried neighbour of the best trial: a setting at random, then a change to it."""
        best, tried = trials[0]["params"], [trial["params"] for trial in trials]
        steps: dict[str, list[Settings]] = {}
        for change in self._neighbours(best):
            if best | change not in tried:
                steps.setdefault(next(iter(change)), []).append(best | change)
        return pick(pick(list(steps.values()), generator), generator) if steps else {}

    def _splits(self, texts: list[str], codes: np.ndarray, seed: int) -> list[Split]:
        arguments = codes, text_groups(texts), self.cv, seed
        splits = [hold_out(*arguments)] if self.cv < 1 else k_fold(*arguments)
        return [(train, test) for train, test in splits if len(test) and len(set(codes[train])) > 1]

    def _cross_validate(
        self,
        texts: list[str],
        codes: np.ndarray,
        weights: Any,
        settings: Settings,
        splits: list[Split],
        metric: Metric,
    ) -> float:
        """The score of all held-out rows together, or minus infinity if there is none."""
        inputs, scores = self._prepare(texts, settings), []
        for train, test in splits:
            present, train_codes = np.unique(codes[train], return_inverse=True)
            train_weights = None if weights is None else weights[train]
            try:
                model = self._learn(inputs.take(train), train_codes, train_weights, settings)
            except UnusableSettingsError:
                return -math.inf
            scores.append(widen(self._apply(model, inputs.take(test)), present, len(self.classes_)))

        if not splits:
            return -math.inf
        rows = np.concatenate([test for _, test in splits])
        given = self._user_weights(codes, weights)
        score = metric(codes[rows], np.concatenate(scores), None if given is None else given[rows])
        return -math.inf if math.isnan(score) else score

    def _user_weights(self, codes: np.ndarray, weights: Any) -> np.ndarray | None:
        """The rows' own weights. Those of the classes steer training, and not the score."""
        given = 1 if weights is None else weights / self.class_weight_[codes]
        return None if np.all(given == 1) else np.asarray(given)


def pick(options: Any, generator: np.random.Generator) -> Any:
    """One of the options, as it is. `Generator.choice` would turn it into a NumPy value."""
    return options[generator.integers(len(options))]
