"""Report on the members and the stack, from rows that none of them was fitted to."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._core.budget import Cut, Status
from .._core.foreign import as_logits, as_probabilities
from .._core.persistence import Record
from .._core.scoring import Metric
from .._core.target import Target
from .answers import Answers
from .class_prior import as_live_traffic
from .combiner import Combiner, CombinerParams, cross_combine
from .meta_learner import Branch
from .out_of_fold import OutOfFold

_UNSCORED = {"score": np.nan, "score_low": np.nan, "score_high": np.nan, "rows": 0}
_RESAMPLES = 200
#: A logit this far below the lowest one never wins, whatever the decision rule adds.
_FAR_BELOW = 50
#: From this many rows per class, a blend's answers for its own rows are as good as held out.
_ROWS_FOR_A_CLASS_TO_SKIP_REFITS = 30


@dataclass(frozen=True)
class MemberReport(Record, tag="member report"):
    """What a member cost, and what a time limit took from it, in words.

    `finished` is False for one that was skipped, or dropped after its first fold.
    """

    fit_seconds: float
    predict_ms: float
    finished: bool = True
    cut: str = ""


def describe_cuts(cuts: list[Cut], status: Status, is_dropped: bool, lacks_refit: bool) -> str:
    """The words of the ``cut`` column. No decision is based on them."""
    if is_dropped or status == Status.SKIPPED:
        return "dropped after one fold" if is_dropped else "skipped"
    words = [f"{cut.done:,} of {cut.wanted:,} {cut.unit}" for cut in cuts]
    return ", ".join(dict.fromkeys(words + ["no refit"] * lacks_refit))


def leaderboard(
    held: OutOfFold,
    params: CombinerParams,
    branch: Branch,
    reports: dict[str, MemberReport],
    scored_on: str,
) -> pd.DataFrame:
    combiner = branch.combiner
    kept = list(combiner.methods)
    rivals = held.of(name for name in held.scores if reports[name].finished)
    rows = held.informative & held.scored_by(kept)
    judge = _Judge(held, params, rows)
    whole = judge.summary(rivals, params)
    table = {}
    for name, report in reports.items():
        row = dict(_UNSCORED)
        if name in held.scores:
            own = _Judge(held, params, rows & held.scored_by([name]))
            row = own.summary(held.of([name]), _alone(params))
        row["loss_without"] = np.nan if name in kept else 0.0
        if name in kept and len(rivals.scores) > 1 and rows.any():
            others = rivals.of(other for other in rivals.scores if other != name)
            row["loss_without"] = whole["score"] - judge.score(*cross_combine(others, params))
        row["weight"] = combiner.shares.get(name, np.nan if combiner.final else 0.0)
        table[name] = row | {"fit_seconds": report.fit_seconds, "predict_ms": report.predict_ms}
    table["stack"] = whole | {
        "fit_seconds": sum(report.fit_seconds for report in reports.values()),
        "predict_ms": sum(reports[name].predict_ms for name in kept),
    }
    frame = pd.DataFrame.from_dict(table, orient="index").rename_axis("model")
    n_scored = np.count_nonzero(held.target.take(rows).counts())
    if n_scored < held.target.n_classes:
        scored_on += f" of {n_scored} of the {held.target.n_classes} classes"
    return frame.assign(
        kept=frame.index.isin([*kept, "stack"]),
        rows=frame.pop("rows"),
        scored_on=scored_on if rows.any() else "no rows",
        cut=[*(report.cut for report in reports.values()), ""],
        score_repeated=[*[np.nan] * len(reports), _score(branch.repeated, params)],
    )


def _score(answers: Answers | None, params: CombinerParams) -> float:
    if answers is None or np.count_nonzero(answers.truth.counts()) < 2:
        return np.nan
    metric = Metric(params.scoring, answers.truth)
    evidence = as_live_traffic(answers.evidence, answers.truth, params.prior)
    rows, weights = evidence.as_rows(metric.takes_weights)
    offsets = np.broadcast_to(answers.offsets, answers.logits.shape)[rows]
    return metric(answers.truth.values[rows], answers.logits[rows], weights, offsets)


def _alone(params: CombinerParams) -> CombinerParams | None:
    """For one member: calibrated and tuned if the stack is, or else None for as it is."""
    no_trees = params.tree_params | {"n_estimators": 0}
    plain = replace(params, final_estimator=None, tree_params=no_trees, side_columns=[], omitted=[])
    return plain if params.tune_rule else None


class _Judge:
    """Scores some of the held-out rows."""

    def __init__(self, held: OutOfFold, params: CombinerParams, mask: np.ndarray) -> None:
        self.target, self.metric = held.target, Metric(params.scoring, held.target)
        rows = np.flatnonzero(mask)
        evidence = as_live_traffic(held.evidence, held.target, params.prior)
        chosen, self.weights = evidence.take(rows).as_rows(self.metric.takes_weights)
        self.rows = rows[chosen]
        self.evidence = held.evidence.take(self.rows)

    def score(self, logits: np.ndarray, offsets: np.ndarray, sample: Any = slice(None)) -> float:
        """Both arrays have shape (n_held_out_rows, n_classes). `sample` indexes `self.rows`."""
        rows, weights = self.rows[sample], None if self.weights is None else self.weights[sample]
        return self.metric(self.target.values[rows], logits[rows], weights, offsets[rows])

    def summary(self, held: OutOfFold, params: CombinerParams | None) -> dict[str, float]:
        """The score and its 95% interval."""
        if not len(self.rows):
            return dict(_UNSCORED)
        logits, offsets = _as_it_is(held) if params is None else cross_combine(held, params)
        if not self.target.multilabel:
            # A class that cannot be held out would count as one whose every answer is wrong.
            is_absent = self.target.take(self.rows).counts() == 0
            logits = np.where(is_absent, logits.min() - _FAR_BELOW, logits)
        score, strata = partial(self.score, logits, offsets), self.target.strata()[self.rows]
        return self.evidence.interval(score, strata, _RESAMPLES) | {"rows": self.evidence.n_pieces}


def _as_it_is(held: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    ((name, parts),), multilabel = held.scores.items(), held.target.multilabel
    mean = as_probabilities(np.nan_to_num(parts), held.methods[name], multilabel).mean(axis=0)
    return as_logits(mean, "predict_proba", multilabel), np.zeros(mean.shape)


def held_out_answers(
    held: OutOfFold, params: CombinerParams, combiner: Combiner
) -> tuple[Answers, np.ndarray | None]:
    """The stack's answers for its held-out rows, as new texts; and their positions in X."""
    held = held.of(combiner.methods)
    mask = held.informative & held.scored_by(combiner.methods)
    rows = held.take(mask)
    is_plenty = rows.evidence.n_pieces >= _ROWS_FOR_A_CLASS_TO_SKIP_REFITS * held.target.n_classes
    if combiner.is_low_capacity and is_plenty:
        logits = combiner.logits(rows.scores, rows.side)
        offsets = combiner.rule(logits)
    else:
        logits, offsets = cross_combine(held, replace(params, prune=False))
        logits, offsets = logits[mask], offsets[mask]
    return Answers(logits, offsets, rows.target, rows.evidence), rows.positions


def as_frame(answers: Answers, positions: np.ndarray) -> pd.DataFrame:
    truth, chances = answers.truth, answers.probabilities
    said = replace(truth, values=answers.predicted)
    summary = {
        "label": _cells(truth),
        "predicted": _cells(said),
        "confidence": probability_of(said, chances),
        "label_proba": probability_of(truth, chances),
    }
    names = [f"{c} (class)" if c in summary else c for c in truth.classes.tolist()]
    frame = pd.DataFrame(summary).join(pd.DataFrame(chances, columns=pd.Index(names, dtype=object)))
    return frame.set_axis(pd.Index(positions, name="row"))


def probability_of(answers: Target, chances: np.ndarray) -> np.ndarray:
    """The probability of each row's label, or of its whole set of tags."""
    if answers.multilabel:
        return np.where(answers.values, chances, 1 - chances).prod(axis=1)
    return chances[np.arange(len(answers)), answers.values]


def _cells(target: Target) -> np.ndarray | list[list]:
    return (replace(target, form="lists") if target.multilabel else target).to_user()
