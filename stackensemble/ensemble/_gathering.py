"""Gather the members' out-of-fold scores for the combiner."""

from dataclasses import replace

import numpy as np

from .._core.splitting import assign_folds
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
    for member in members:
        informative &= ~member.seen
    evidence, strata = data.evidence, target.strata()
    distinct = np.unique(evidence.duplicates * np.int64(len(strata)) + strata, return_index=True)[1]
    if in_sample:
        evidence = replace(evidence, duplicates=data.all, pieces=data.all)
    rows = np.flatnonzero(tested)
    held = OutOfFold(
        scores={member.name: member.out_of_fold_scores(rows) for member in members},
        methods={member.name: member.method for member in members},
        priors={member.name: member.prior for member in members},
        target=target.take(rows),
        evidence=evidence.take(rows),
        folds=assign_folds(strata[rows], evidence.units[rows], 5, seed + 1).astype(np.int8),
        informative=informative[rows],
        side=side[rows],
        positions=rows.astype(np.int32),
        class_sizes=target.take(distinct).counts(),
    )
    return held if data.weights is None else held.take(data.weights[rows] > 0)
