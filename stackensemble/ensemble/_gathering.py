"""Gather the members' out-of-fold scores for the combiner, and look them over."""

import warnings

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._core.foreign import as_logits, end_of_pipelines
from .._core.splitting import assign_folds
from .._core.target import decide
from .._core.validation import capped
from ..combining.out_of_fold import OutOfFold
from ._dataset import Dataset
from ._members import Member


def gather(
    members: list[Member], *, data: Dataset, side: np.ndarray, seed: int, in_sample: bool
) -> OutOfFold:
    target = data.target
    tested, informative = np.zeros((2, len(data.all)), dtype=bool)
    for member in members:
        for (train, test), _ in member.done.values():
            tested[test] = True
            if len(train) < len(data.all) or in_sample:
                seen = target.take(data.with_weight(train)).counts() > 0
                informative[test] |= target.multilabel or (
                    seen[target.values[test]] & (seen.sum() > 1)
                )
    rows = np.flatnonzero(tested)
    weights = np.ones(len(data.all)) if data.weights is None else capped(data.weights.astype(float))
    copies = data.all if in_sample or data.texts_recur else data.copies
    units = copies if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
    distinct = np.unique(data.copies * len(data.all) + target.strata(), return_index=True)[1]
    held = OutOfFold(
        scores={member.name: member.out_of_fold_scores(rows) for member in members},
        methods={member.name: member.method for member in members},
        priors={member.name: member.prior for member in members},
        target=target.take(rows),
        sample_weight=weights[rows],
        copies=copies[rows].astype(np.int32),
        folds=assign_folds(target.strata()[rows], units[rows], 5, seed + 1).astype(np.int8),
        informative=informative[rows],
        side=side[rows],
        positions=rows.astype(np.int32),
        class_sizes=target.counts() if data.texts_recur else target.take(distinct).counts(),
    )
    return held.take(held.sample_weight > 0)


def warn_of_frozen_leaks(members: list[Member], held: OutOfFold) -> None:
    """A frozen member that is far better than those that learn has probably seen the rows."""
    frozen = [m.name for m in members if m.done and _predicts_frozen(m.parts.estimator)]
    if not frozen:
        return
    errors, target = {}, held.target
    for name, scores in held.scores.items():
        rows = held.scored_by([name])
        logits = as_logits(scores[:, rows], held.methods[name], target.multilabel).mean(axis=0)
        errors[name] = np.mean(decide(logits, target.multilabel) != target.values[rows])
    best_learner = min((e for name, e in errors.items() if name not in frozen), default=0.06)
    for name in frozen:
        if errors[name] < best_learner / 3 and (best_learner - errors[name]) * len(held) >= 3:
            warnings.warn(
                f"The frozen member {name!r} is right on {1 - errors[name]:.0%} of the training "
                "rows, so it has probably seen them. The stack would then trust it too much, and "
                "the leaderboard would mislead. Fit the stack on other rows, or unfreeze it.",
                stacklevel=4,
            )


def _predicts_frozen(estimator: object) -> bool:
    return isinstance(end_of_pipelines(estimator), FrozenEstimator)
