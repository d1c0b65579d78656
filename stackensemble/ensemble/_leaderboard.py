"""Compare the members and the stack, on rows that none of them was fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ._combiner import Evidence, Settings, cross_combine
from ._member_io import as_logits, as_probabilities

_RESAMPLES = 200


def leaderboard(
    evidence: Evidence,
    settings: Settings,
    kept: list[str],
    weights: dict[str, float],
    costs: dict[str, dict[str, float]],
) -> pd.DataFrame:
    judge = _Judge(evidence, settings)
    whole = judge.summary(*cross_combine(evidence, settings))
    table = {}
    for name in evidence.scores:
        row = judge.summary(*_alone(evidence.members([name]), settings))
        row["loss_without"] = 0.0 if name not in kept else np.nan
        if name in kept and len(evidence.scores) > 1:
            without = cross_combine(evidence.without(name), settings)
            row["loss_without"] = whole["score"] - judge.score(*without)
        table[name] = row | {"weight": weights.get(name, 0.0 if weights else np.nan)} | costs[name]
    table["stack"] = whole | {
        "fit_seconds": sum(cost["fit_seconds"] for cost in costs.values()),
        "predict_ms": sum(costs[name]["predict_ms"] for name in kept),
    }
    frame = pd.DataFrame.from_dict(table, orient="index").rename_axis("model")
    return frame.assign(kept=frame.index.isin([*kept, "stack"]))


def _alone(evidence: Evidence, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """One member under the stack's rule: calibrated and tuned if the stack is, else as it is."""
    if settings.tune_rule:
        no_trees = settings.tree_params | {"n_estimators": 0}
        return cross_combine(
            evidence, replace(settings, final_estimator=None, tree_params=no_trees)
        )
    ((name, parts),) = evidence.scores.items()
    mean = np.mean([as_probabilities(part, evidence.methods[name]) for part in parts], axis=0)
    return as_logits(mean, "predict_proba"), np.zeros(mean.shape)


class _Judge:
    def __init__(self, evidence: Evidence, settings: Settings) -> None:
        self.codes, self.metric = evidence.codes, settings.metric
        self.weights = evidence.weights if settings.weighted else None

    def score(self, logits: np.ndarray, offsets: np.ndarray, rows: Any = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[rows]
        return self.metric(self.codes[rows], logits[rows], weights, offsets[rows])

    def summary(self, logits: np.ndarray, offsets: np.ndarray) -> dict[str, float]:
        """The score and its 95% interval. Resampling within classes loses none of them."""
        generator = np.random.default_rng(0)
        classes = [np.flatnonzero(self.codes == code) for code in np.unique(self.codes)]
        samples = [
            self.score(
                logits, offsets, np.concatenate([generator.choice(c, len(c)) for c in classes])
            )
            for _ in range(_RESAMPLES)
        ]
        low, high = np.quantile(samples, [0.025, 0.975])
        return {"score": self.score(logits, offsets), "score_low": low, "score_high": high}
