"""From the members' scores to the stack's: blend, trees and decision rule, or the user's own."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special
from threadpoolctl import ThreadpoolController

from .._core.base import widen
from .._core.budget import ENDLESS, Budget
from .._core.foreign import (
    PROBABILITIES_FIRST,
    as_logits,
    can_be_weighted,
    class_scores,
    fit_clone,
    pick_method,
)
from .._core.persistence import Record
from .._core.scoring import Metric
from .._core.target import Target
from ..features.side_columns import MISSING, SideColumn
from .blend import Blend
from .class_prior import ClassPrior
from .decision_rule import fit_offsets, lift_new_classes, lift_single_rows
from .out_of_fold import OutOfFold, Scores, side_by_side, stack_logits
from .side_effects import Validation, fit_side_effects
from .tag_rules import TagRules
from .trees import MOST_CLASSES_FOR_TREES, MOST_TAGS_FOR_TREES, fit_trees, tree_inputs, tree_logits


class _Pruning(NamedTuple):
    """When a member may be left out of a blend."""

    fewest_rows: int
    #: Its weight, as a fraction of an equal share.
    most_weight: float
    #: The rise in the summed log loss that is put down to chance.
    most_loss: float


_AFTER_ALL_FOLDS = _Pruning(fewest_rows=50, most_weight=0.5, most_loss=2)
#: Also for a member that has only a hold-out. A few hundred rows often hide a real gain.
_AFTER_ONE_FOLD = _Pruning(fewest_rows=200, most_weight=0.2, most_loss=0.4)
#: A member must also lower the log loss by this factor, to be worth its time.
_LEAST_LOSS_RATIO = 1.0005


@dataclass(frozen=True)
class CombinerParams(Record, tag="combiner parameters"):
    """The stack's parameters, as they apply to one target.

    `class_factors` has shape (n_classes,). `omitted` numbers the side columns to do without.
    `prior` is None if live traffic has the class shares of the training rows.
    """

    scoring: Any
    tune_rule: bool
    final_estimator: Any
    tree_params: dict[str, Any]
    prune: bool
    class_factors: np.ndarray
    side_columns: list[SideColumn]
    omitted: list[int]
    prior: ClassPrior | None = None
    tag_rules: TagRules | None = None

    @property
    def class_weight_shift(self) -> np.ndarray:
        return np.log(np.maximum(self.class_factors, 1e-30))

    def allows_trees(self, target: Target) -> bool:
        if self.final_estimator is not None or not self.tree_params["n_estimators"]:
            return False
        if target.multilabel:  # They pay only with columns beside the text.
            return bool(self.side_columns) and 1 < target.n_classes <= MOST_TAGS_FOR_TREES
        return target.n_classes <= MOST_CLASSES_FOR_TREES

    def usable_side(self, side: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The side columns with the omitted ones blank, and the folds in which to validate them.

        Without the time or the id, the folds are runs of it. Otherwise a month, or another column
        that drifts with it, would seem to help and then fail on later rows.
        """
        clocks = [number for number in self.omitted if self.side_columns[number].is_clock]
        if clocks:
            levels = side[:, clocks[0]]
            later = (levels.size - np.bincount(levels).cumsum())[levels]
            folds = later * len(np.unique(folds)) // levels.size
        return np.where(np.isin(np.arange(side.shape[1]), self.omitted), MISSING, side), folds


@dataclass(frozen=True)
class Stage(Record, tag="stage"):
    """A blend of some members, after the logits of the stage before it if there is one.

    Members that scored fewer rows join at a later stage, so that the others lose no evidence.
    """

    members: list[str]
    blend: Blend


@dataclass(frozen=True)
class FinalModel(Record, tag="final model"):
    """The user's estimator. It knows the classes at `columns`, as `labels`."""

    estimator: Any
    labels: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True)
class Combiner(Record, tag="combiner"):
    """A fitted combiner.

    Attributes
    ----------
    like : Target
        The classes and the form of y, without rows.
    methods : dict
        The members that it reads, and by which method.
    shares : dict
        Each one's share of the blend.
    side_effects, trees
        They follow the first stage.
    shift, offsets : ndarray of shape (n_classes,)
        What the class weights and the class prior add, which moves the probabilities; and the
        decision rule, which does not.
    """

    like: Target
    methods: dict[str, str]
    shift: np.ndarray
    offsets: np.ndarray
    shares: dict[str, float] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    side_effects: dict[int, np.ndarray] = field(default_factory=dict)
    trees: bytes | None = None
    final: FinalModel | None = None
    tag_rules: TagRules | None = None

    @property
    def is_low_capacity(self) -> bool:
        """Whether it is unlikely to overfit: it is only a blend, with few parameters."""
        return self.final is None and self.trees is None and not self.side_effects

    @property
    def first_members(self) -> list[str]:
        """Those without whose scores it cannot answer."""
        return self.stages[0].members if self.final is None else list(self.methods)

    def logits(self, scores: Scores, side: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_classes). A row that a later stage lacks keeps the earlier logits."""
        if self.final is None:
            return self._blended(scores, side) + self.shift
        estimator, known = self.final.estimator, replace(self.like, classes=self.final.labels)
        multilabel, method = self.like.multilabel, pick_method(estimator, *PROBABILITIES_FIRST)
        raw = class_scores(estimator, side_by_side(scores, self.methods, multilabel), method, known)
        own, columns = as_logits(raw, method, multilabel), self.final.columns
        if not self.stages:
            return widen(own, columns, np.arange(self.like.n_classes), margins=True) + self.shift
        # The blend scores the classes that the estimator never saw. The estimator divides the rest.
        logits = self._blended(scores, side)
        rest = special.logsumexp(logits[:, columns], axis=1, keepdims=True)
        logits[:, columns] = rest + special.log_softmax(own, axis=1)
        return logits + self.shift

    def rule(self, logits: np.ndarray) -> np.ndarray:
        """What the decision rule adds to these logits. It broadcasts to their shape."""
        if self.tag_rules is None:
            return self.offsets
        return self.tag_rules.enforce(logits + self.offsets) - logits

    def _blended(self, scores: Scores, side: np.ndarray) -> np.ndarray:
        """Logits of shape (n_rows, n_classes). `side` has shape (n_rows, n_side_columns)."""
        multilabel = self.like.multilabel
        first, *later = self.stages
        standardised = first.blend.standardise(
            stack_logits(scores, self.methods, first.members, multilabel)
        )
        logits = first.blend.logits(standardised)
        for number, table in self.side_effects.items():
            logits += table[side[:, number]]
        if self.trees is not None:
            inputs = tree_inputs(standardised, logits, side, multilabel)
            logits = tree_logits(self.trees, inputs, logits)
        for stage in later:
            joining = stack_logits(scores, self.methods, stage.members, multilabel)
            blended = stage.blend.logits(
                stage.blend.standardise(np.vstack([logits[None], joining]))
            )
            logits = np.where(np.isnan(blended), logits, blended)
        return logits

    @classmethod
    def fit(cls, held: OutOfFold, params: CombinerParams, budget: Budget = ENDLESS) -> Self:
        zeros, target = np.zeros(held.target.n_classes), held.target
        with _threads().limit(limits=1, user_api="blas"):  # These products are too thin for more.
            combiner = cls(target.take(np.arange(0)), {}, zeros, zeros)
            has_choice = target.multilabel or np.count_nonzero(target.counts()) > 1
            if params.final_estimator is None or not has_choice:
                combiner, held = combiner._with_stages(held, params, budget)
            else:
                combiner, held = combiner._with_final(held, params)
            shift = params.class_weight_shift
            if params.prior is not None:
                logits = combiner.logits(held.scores, held.side)
                shift += params.prior.shift(logits, held.target, held.weights)
            combiner = replace(combiner, shift=shift, tag_rules=params.tag_rules)
            return combiner._with_rule(held, params) if params.tune_rule else combiner

    def _with_stages(
        self, held: OutOfFold, params: CombinerParams, budget: Budget
    ) -> tuple[Self, OutOfFold]:
        """Also give the rows of the first stage."""
        first, *later = _by_coverage(held)
        held = held.take(held.scored_by(first))
        combiner = self._with_stage(held, _fit_stage(held, first, None, prune=params.prune))
        combiner = combiner._with_refinements(held, params, budget)
        for members in later:
            rows = held.take(held.scored_by([*combiner.methods, *members]))
            if len(rows):
                before = combiner.logits(rows.scores, rows.side), list(combiner.methods)
                stage = _fit_stage(rows, members, before, prune=params.prune, rule=_AFTER_ONE_FOLD)
                combiner = combiner._with_stage(rows, stage) if stage.members else combiner
        kept = [name for name in held.scores if name in combiner.methods]
        methods, shares = ({n: by[n] for n in kept} for by in (held.methods, combiner.shares))
        return replace(combiner, methods=methods, shares=shares), held  # type: ignore[arg-type]

    def _with_stage(self, held: OutOfFold, stage: Stage) -> Self:
        earlier = float(stage.blend.shares[0]) if self.stages else 0
        return replace(
            self,
            stages=[*self.stages, stage],
            methods=self.methods | {name: held.methods[name] for name in stage.members},
            shares={name: earlier * s for name, s in self.shares.items()} | _shares(stage, held),
        )

    def _with_refinements(self, held: OutOfFold, params: CombinerParams, budget: Budget) -> Self:
        target, weights, columns = held.target, held.weights, params.side_columns
        combiner, (side, folds) = self, params.usable_side(held.side, held.folds)
        rows = Validation(weights, folds, held.evidence.duplicates)
        if columns and weights.any():
            margin = self.logits(held.scores, side)
            effects = fit_side_effects(margin, target, rows, side, columns)
            combiner = replace(self, side_effects=effects)
        # Trees would learn that a class without rows here never occurs.
        if not (params.allows_trees(target) and target.counts(weights).all()):
            return combiner
        (stage,) = self.stages
        logits = stack_logits(held.scores, self.methods, stage.members, target.multilabel)
        margin = combiner.logits(held.scores, side)
        inputs = tree_inputs(stage.blend.standardise(logits), margin, side, target.multilabel)
        is_ordered = [column.is_ordered for column in columns]
        trees = fit_trees(inputs, margin, target, rows, is_ordered, params.tree_params, budget)
        return replace(combiner, trees=trees)

    def _with_final(self, held: OutOfFold, params: CombinerParams) -> tuple[Self, OutOfFold]:
        held = held.take(held.scored_by(held.scores))
        if params.prune:
            held = held.of(_fit_stage(held, list(held.scores), None, prune=True).members)
        takes_weights = can_be_weighted(params.final_estimator, held.target)
        rows, weights = held.evidence.as_rows(takes_weights)
        target, methods = held.target.take(rows), {name: held.methods[name] for name in held.scores}
        columns = np.flatnonzero((target.counts() > 0) | target.multilabel)
        inputs, target = side_by_side(held.scores, methods, target.multilabel), target.observed()
        metadata = {"sample_weight": weights}
        fitted = fit_clone(
            params.final_estimator, inputs[rows], target, metadata, self.like.classes
        )
        lacks_a_class = len(columns) < self.like.n_classes
        stages = [_fit_stage(held, list(methods), None, prune=False)] if lacks_a_class else []
        final = FinalModel(fitted, target.classes, columns)
        return replace(self, methods=methods, stages=stages, final=final), held

    def _with_rule(self, held: OutOfFold, params: CombinerParams) -> Self:
        target, weights = held.target, held.weights
        if params.prior is not None:
            weights = weights * params.prior.factors(target)
        if self.final is None:
            logits = self.logits(held.scores, held.side)
        else:  # Another estimator may have overfitted its rows.
            logits = cross_combine(held, replace(params, tune_rule=False))[0]
        metric = Metric(params.scoring, target)
        if target.multilabel:  # A tag's weight moves its threshold, from where the metric puts it.
            offsets = fit_offsets(logits - params.class_weight_shift, target, weights, metric)
            rules = self.tag_rules and self.tag_rules.tuned(
                logits, offsets, target, weights, metric
            )
            return replace(self, offsets=offsets, tag_rules=rules)
        factors = params.class_factors[target.values]
        weighted = weights * factors / (np.mean(factors) or 1)
        offsets = fit_offsets(logits, target, weighted, metric)
        if metric.needs_only_labels:
            offsets += lift_single_rows(
                logits + offsets - self.shift, held.weights, held.class_sizes
            )
        if params.scoring in ("f1_macro", "balanced_accuracy") and params.prior is None:
            offsets += lift_new_classes(logits + offsets, target, held.weights, held.class_sizes)
        return replace(self, offsets=offsets)


def cross_combine(held: OutOfFold, params: CombinerParams) -> tuple[np.ndarray, np.ndarray]:
    """Cross-validate the combiner: give logits and offsets, both of shape (n_rows, n_classes)."""
    logits, offsets = np.zeros((2, len(held), held.target.n_classes))
    folds = np.unique(held.folds)
    for fold in folds:
        rows = held.take(held.folds == fold)
        others = held.take(held.folds != fold)
        if len(folds) == 1:
            others = replace(held, informative=np.zeros(len(held), dtype=bool))
        combiner = Combiner.fit(others, params)
        scored = rows.scored_by(combiner.first_members)
        rows, places = rows.take(scored), np.flatnonzero(held.folds == fold)[scored]
        if len(places):
            logits[places] = combiner.logits(rows.scores, rows.side)
            offsets[places] = combiner.rule(logits[places])
    return logits, offsets


def hopeless_members(held: OutOfFold) -> list[str]:
    """Those that the first fold alone shows would be pruned: next to no weight, and no gain."""
    members = _by_coverage(held)[0]
    held = held.take(held.scored_by(members))
    if held.weights.sum() < _AFTER_ONE_FOLD.fewest_rows:
        return []
    with _threads().limit(limits=1, user_api="blas"):
        kept = _fit_stage(held, members, None, prune=True, rule=_AFTER_ONE_FOLD).members
    return [name for name in members if name not in kept]


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()  # Finding the libraries takes milliseconds.


def _by_coverage(held: OutOfFold) -> list[list[str]]:
    """The members in groups that scored the same rows, those with most rows first."""
    groups: dict[bytes, list[str]] = {}
    for name in sorted(held.scores, key=lambda name: -held.scored_by([name]).sum()):
        groups.setdefault(held.scored_by([name]).tobytes(), []).append(name)
    return list(groups.values())


def _fit_stage(
    held: OutOfFold,
    members: list[str],
    before: tuple[np.ndarray, list[str]] | None,
    *,
    prune: bool,
    rule: _Pruning = _AFTER_ALL_FOLDS,
) -> Stage:
    """`before` is the earlier stages' logits, in shape (n_rows, n_classes), and their members.

    Pruning leaves out copies, and then members of little weight whose absence costs next to
    nothing. The loss alone is not enough: on few rows it cannot tell which of two good members
    to keep, and their average beats either.
    """
    weights, target = held.weights, held.target

    def fit(names: list[str]) -> Stage:
        logits = [stack_logits(held.scores, held.methods, [n], target.multilabel) for n in names]
        priors = [held.priors[n] / len(held.scores[n]) for n in names for _ in held.scores[n]]
        if before is not None:
            logits.insert(0, before[0][None])
            priors.insert(0, sum(held.priors[name] for name in before[1]))
        inputs = np.concatenate(logits, dtype=np.float32)
        return Stage(names, Blend.fit(inputs, target, weights, np.array(priors), before is None))

    if not prune or weights.sum() < rule.fewest_rows:
        return fit(members)
    distinct = {held.scores[name].tobytes(): name for name in reversed(members)}
    stage = fit([name for name in members if name in distinct.values()])
    while len(stage.members) > (before is None):
        shares = _shares(stage, held)
        weakest = min(shares, key=shares.__getitem__)
        if shares[weakest] > rule.most_weight / (len(shares) + (before is not None)):
            break
        smaller = fit([name for name in stage.members if name != weakest])
        if smaller.blend.loss > _LEAST_LOSS_RATIO * stage.blend.loss + rule.most_loss:
            break
        stage = smaller
    return stage


def _shares(stage: Stage, held: OutOfFold) -> dict[str, float]:
    """Each member's share of a stage, over all its parts."""
    sizes = [len(held.scores[name]) for name in stage.members]
    parts = np.split(stage.blend.shares[len(stage.blend.shares) - sum(sizes) :], np.cumsum(sizes))
    return {name: float(part.sum()) for name, part in zip(stage.members, parts, strict=False)}
