"""From the members' results to what the combiner learns from, and what the leaderboard shows."""

from dataclasses import replace

import numpy as np

from .._core.budget import Cut
from .._core.splitting import N_FOLDS, assign_folds
from ..combining.leaderboard import MemberReport, describe_cuts
from ..combining.out_of_fold import OutOfFold
from ._planning import REFIT
from ._results import MemberResults


def out_of_fold(
    members: list[MemberResults], *, side: np.ndarray, seed: int, in_sample: bool
) -> OutOfFold:
    """Gather the scores of members that have any. `side` has shape (n_rows, n_side_columns)."""
    data = members[0].plan.layout.data
    target, evidence, strata = data.target, data.evidence, data.target.strata()
    tested, informative = np.zeros((2, len(data.all)), dtype=bool)
    for (train, test), _ in (done for member in members for done in member.folds):
        tested[test] = True
        if len(train) < len(data.all) or in_sample:
            seen = target.take(data.with_weight(train)).counts() > 0
            informative[test] |= target.multilabel or (seen[target.values[test]] & (seen.sum() > 1))
    for member in members:
        informative &= np.logical_not(member.plan.seen)
    distinct = np.unique(evidence.duplicates * np.int64(len(strata)) + strata, return_index=True)[1]
    if in_sample:
        evidence = replace(evidence, duplicates=data.all, pieces=data.all)
    rows = np.flatnonzero(tested)
    held = OutOfFold(
        scores={member.name: _scores(member, rows) for member in members},
        methods={member.name: member.plan.layout.method for member in members},
        priors={member.name: member.plan.prior_weight for member in members},
        target=target.take(rows),
        evidence=evidence.take(rows),
        folds=assign_folds(strata[rows], evidence.units[rows], N_FOLDS, seed + 1).astype(np.int8),
        informative=informative[rows],
        side=side[rows],
        positions=rows.astype(np.int32),
        class_sizes=target.take(distinct).counts(),
    )
    return held if data.weights is None else held.take(data.weights[rows] > 0)


def _scores(member: MemberResults, rows: np.ndarray) -> np.ndarray:
    """Shape (n_inputs, len(rows), n_classes), for sorted rows that include all that it tested.

    A row that it tested twice gets the mean, and one that it never tested gets NaN.
    """
    totals, repeats = None, np.zeros((len(rows), 1), dtype=np.float32)
    for split, results in member.folds:
        places, merged = rows.searchsorted(split[1]), member.plan.layout.merge(split, results)
        if totals is None:
            totals = np.zeros((len(merged), len(rows), merged.shape[2]), dtype=np.float32)
        totals[:, places] += merged
        repeats[places] += 1
    assert totals is not None
    totals /= np.where(repeats, repeats, np.nan)
    totals[:, np.isnan(totals[:, :, 0]).any(axis=0)] = np.nan
    return totals


def report(member: MemberResults) -> MemberReport:
    folds, n_planned = member.folds, len(member.plan.splits)
    seconds = member.wasted_seconds + sum(done.seconds for done in member.rounds.values())
    per_row = sum(result.predict_seconds for result in folds[0].results) if folds else np.nan
    cuts = [cut for done in member.rounds.values() for cut in done.results[0].cuts]
    cuts += [Cut(len(folds), n_planned, "folds")] * (len(folds) < n_planned)
    lacks_refit = member.plan.refit and REFIT not in member.rounds
    words = describe_cuts(cuts, member.status, member.is_dropped, lacks_refit)
    return MemberReport(seconds, 1000 * per_row, member.is_usable, words)
