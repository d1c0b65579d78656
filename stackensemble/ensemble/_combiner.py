"""From the members' scores to the stack's: blend, trees and decision rule, or the user's own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base import decision_values, widen
from .._scoring import Metric
from ._blend import Blend, blend_logits, fit_blend, standardise
from ._decision_rule import fit_offsets
from ._member_io import as_logits, class_scores, fit_clone, pick_method
from ._trees import fit_trees, tree_logits

#: By member, its scores in shape (parts, rows, classes).
Scores = dict[str, np.ndarray]
#: Plain data. Keys: methods, offsets, and either blend, trees and shares, or estimator and present.
Combiner = dict[str, Any]

_FEWEST_ROWS_TO_PRUNE = 50


@dataclass(frozen=True)
class Evidence:
    """What a combiner learns from: the members' held-out scores, and the truth."""

    scores: Scores
    methods: dict[str, str]
    codes: np.ndarray
    weights: np.ndarray
    #: Five folds of these rows, which keep duplicates and groups whole.
    folds: np.ndarray
    #: False where the members had not seen the row's class, so its scores teach nothing.
    teaches: np.ndarray

    def rows(self, chosen: np.ndarray) -> "Evidence":
        return Evidence(
            {name: scores[:, chosen] for name, scores in self.scores.items()},
            self.methods,
            *(values[chosen] for values in (self.codes, self.weights, self.folds, self.teaches)),
        )

    def members(self, names: list[str]) -> "Evidence":
        return replace(
            self,
            scores={name: self.scores[name] for name in names},
            methods={name: self.methods[name] for name in names},
        )

    def without(self, name: str) -> "Evidence":
        return self.members([other for other in self.scores if other != name])


@dataclass(frozen=True)
class Settings:
    labels: np.ndarray
    scoring: Any
    tune_rule: bool
    final_estimator: Any
    tree_params: dict[str, Any]
    weighted: bool
    prune: bool

    @property
    def metric(self) -> Metric:
        return Metric(self.scoring, self.labels)


def fit_combiner(evidence: Evidence, settings: Settings) -> Combiner:
    if settings.prune:
        evidence = evidence.members(_useful_members(evidence))
    combiner: Combiner = {"methods": evidence.methods}
    if settings.final_estimator is None:
        evidence = evidence.rows(evidence.teaches)
        logits = _stacked_logits(evidence.scores, evidence.methods)
        blend = fit_blend(logits, evidence.codes, evidence.weights)
        standardised = standardise(blend, logits)
        trees = fit_trees(
            standardised,
            blend_logits(blend, standardised),
            evidence.codes,
            evidence.weights,
            evidence.folds == evidence.folds.min(initial=5),
            settings.tree_params,
        )
        shares = _shares(blend, evidence.scores)
        combiner |= {"blend": blend, "trees": trees, "shares": shares}
    else:
        combiner["estimator"], combiner["present"] = _fit_final(evidence, settings)
    combiner["offsets"] = np.zeros(len(settings.labels))
    if settings.tune_rule:
        # Ours is too stiff to overfit its rows. Another estimator may have learnt them by heart.
        logits = (
            combine(combiner, evidence.scores)
            if settings.final_estimator is None
            else cross_combine(evidence, replace(settings, tune_rule=False))[0]
        )
        combiner["offsets"] = fit_offsets(logits, evidence.codes, evidence.weights, settings.metric)
    return combiner


def combine(combiner: Combiner, scores: Scores) -> np.ndarray:
    """The stack's logits, before the decision rule's offsets."""
    if (estimator := combiner.get("estimator")) is not None:
        method = pick_method(estimator, ("predict_proba", "decision_function", "predict"))
        inputs, present = features(scores, combiner["methods"]), combiner["present"]
        raw = class_scores(estimator, inputs, method, np.arange(len(present)))
        return widen(as_logits(raw, method), present, len(combiner["offsets"]))
    standardised = standardise(combiner["blend"], _stacked_logits(scores, combiner["methods"]))
    margin = blend_logits(combiner["blend"], standardised)
    trees = combiner["trees"]
    return margin if trees is None else tree_logits(trees, standardised, margin)


def cross_combine(evidence: Evidence, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Each row's logits and offsets, from a combiner and a rule that were fitted without it."""
    logits, offsets = np.zeros((2, len(evidence.codes), len(settings.labels)))
    for fold in np.unique(evidence.folds):
        held = evidence.folds == fold
        combiner = fit_combiner(evidence.rows(~held), settings)
        logits[held] = combine(combiner, evidence.rows(held).scores)
        offsets[held] = combiner["offsets"]
    return logits, offsets


def _useful_members(evidence: Evidence) -> list[str]:
    """Leave out copies, and then members of little weight whose absence costs next to nothing.

    The loss alone is not enough: on few rows it cannot tell which of two good members to keep,
    and their average beats either.
    """
    evidence = evidence.rows(evidence.teaches)
    if len(evidence.codes) < _FEWEST_ROWS_TO_PRUNE:
        return list(evidence.scores)
    distinct = {scores.tobytes(): name for name, scores in reversed(evidence.scores.items())}
    evidence = evidence.members([name for name in evidence.scores if name in distinct.values()])

    def blend_of(kept: Evidence) -> Blend:
        return fit_blend(_stacked_logits(kept.scores, kept.methods), kept.codes, kept.weights)

    blend = blend_of(evidence)
    while len(evidence.scores) > 1:
        shares = _shares(blend, evidence.scores)
        weakest = min(shares, key=shares.__getitem__)
        if shares[weakest] > 0.5 / len(shares):
            break
        smaller = blend_of(evidence.without(weakest))
        if smaller["loss"] > 1.0005 * blend["loss"] + 2:  # Over 0.05%, and more than chance.
            break
        evidence, blend = evidence.without(weakest), smaller
    return list(evidence.scores)


def _shares(blend: Blend, scores: Scores) -> dict[str, float]:
    """The share of the blend of each of the members that it was fitted on."""
    ends = np.cumsum([len(block) for block in scores.values()])
    shares = np.split(blend["weights"] / (blend["weights"].sum() or 1), ends[:-1])
    return {name: float(parts.sum()) for name, parts in zip(scores, shares, strict=True)}


def features(scores: Scores, methods: dict[str, str]) -> np.ndarray:
    """The members' scores side by side. Two classes take one column, that of the second."""
    return np.column_stack(
        [
            decision_values(part)
            if method == "decision_function"
            else part[:, int(part.shape[1] == 2) :]
            for name, method in methods.items()
            for part in scores[name]
        ]
    )


def _stacked_logits(scores: Scores, methods: dict[str, str]) -> np.ndarray:
    return np.concatenate([as_logits(scores[name], method) for name, method in methods.items()])


def _fit_final(evidence: Evidence, settings: Settings) -> tuple[Any, np.ndarray]:
    """The fitted estimator, and the classes that its labels 0, 1, ... stand for."""
    present, codes = np.unique(evidence.codes, return_inverse=True)
    if len(present) < 2:
        raise ValueError("'final_estimator' needs held-out rows of at least two classes.")
    metadata = {"sample_weight": evidence.weights} if settings.weighted else {}
    inputs = features(evidence.scores, evidence.methods)
    return fit_clone(settings.final_estimator, inputs, codes, metadata), present
