"""All that a stack learns above its members: its combiners, and its memory of repeated texts."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._core.budget import Budget
from .._core.persistence import Record
from ..features.side_columns import BEYOND, MISSING, columns_to_do_without
from .answers import Answers
from .combiner import Combiner, CombinerParams, cross_combine
from .label_counts import LabelCounts, LeftOut
from .out_of_fold import OutOfFold, Scores
from .repeats import RepeatRule


@dataclass(frozen=True)
class Branch(Record, tag="branch"):
    """A combiner that does without the side columns numbered in `omitted`.

    `repeated` holds its answers for the training rows of repeated texts, each left out in turn.
    """

    omitted: list[int]
    combiner: Combiner
    repeat_rule: RepeatRule | None = None
    repeated: Answers | None = None


class TextKeys(NamedTuple):
    """Each training row's hash; the `columns` hashed; and the members that read nothing else."""

    keys: np.ndarray
    columns: list[Any]
    readers: list[str]


@dataclass(frozen=True)
class Memory(Record, tag="repeated texts"):
    """The texts that were repeated in the training rows.

    The refitted members have seen them, so their scores would count the same labels again.
    Their held-out `scores` are used instead: a text's are in the row `score_rows[place]`, or that
    is -1 if it was never held out. Members that read more than the text keep their own scores.
    `columns` is as for `text_keys`. `positions` are those in X of their rows that were held out.
    """

    labels: LabelCounts
    scores: Scores
    score_rows: np.ndarray
    columns: list[Any]
    positions: np.ndarray

    def as_held_out(self, scores: Scores, places: np.ndarray) -> Scores:
        """The scores of some rows, given their texts' places in `labels`, or -1."""
        rows = np.where(places < 0, -1, self.score_rows[places])
        replaced = {name: scores[name].copy() for name in self.scores}
        for name, own in replaced.items():
            stored = self.scores[name][:, rows[rows >= 0]]
            own[:, rows >= 0] = np.where(np.isnan(stored), own[:, rows >= 0], stored)
        return scores | replaced


@dataclass(frozen=True)
class MetaLearner(Record, tag="meta-learner"):
    """Each row goes to the first branch that needs none of its `BEYOND` cells.

    What was learnt of an id or a date says nothing beyond its training range. So after the main
    branch, which has every side column, come those that were fitted without such columns.
    """

    branches: list[Branch]
    memory: Memory | None = None

    def branch_without(self, omitted: list[int]) -> Branch:
        return next(branch for branch in self.branches if set(omitted) <= set(branch.omitted))

    def predict(self, scores: Scores, side: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
        """The logits and the decision rule's offsets, in shape (2, n_rows, n_classes).

        `keys` are the hashes of the texts, which only a `memory` needs.
        """
        places = np.full(len(side), -1)
        if self.memory is not None and keys is not None:
            places = self.memory.labels.texts.find(keys)
            scores = self.memory.as_held_out(scores, places) if places.max() >= 0 else scores
        logits, offsets = both = np.empty((2, len(side), len(self.branches[0].combiner.offsets)))
        if not side.size:  # The common case, in which selecting rows would only cost time.
            main = self.branches[0]
            logits[:] = self._logits(main, scores, side, places)
            offsets[:] = main.combiner.rule(logits)
            return both
        waiting, is_beyond = np.ones(len(side), dtype=bool), side == BEYOND
        for branch in self.branches:
            lacks_a_cell = np.delete(is_beyond, branch.omitted, axis=1).any(axis=1)
            if (rows := waiting & ~lacks_a_cell).any():
                own = {name: parts[:, rows] for name, parts in scores.items()}
                levels = np.maximum(side[rows], MISSING)
                logits[rows] = self._logits(branch, own, levels, places[rows])
                offsets[rows], waiting = branch.combiner.rule(logits[rows]), waiting & ~rows
        return both

    def _logits(
        self, branch: Branch, scores: Scores, side: np.ndarray, places: np.ndarray
    ) -> np.ndarray:
        """`side` has shape (n_rows, n_side_columns).

        `places`, of shape (n_rows,), gives each text's place in the memory, or -1.
        """
        combiner, known = branch.combiner, places >= 0
        logits = combiner.logits(scores, side)
        if self.memory and branch.repeat_rule and known.any():
            counts = self.memory.labels.counts(places[known], logits.shape[1])
            prior, tags = logits[known] - combiner.shift, combiner.like.multilabel
            remembered = branch.repeat_rule.logits(prior, counts, places[known], side[known], tags)
            logits[known] = remembered + combiner.shift
        return logits

    @classmethod
    def fit(cls, held: OutOfFold, params: CombinerParams, budget: Budget) -> Self:
        main = Combiner.fit(held, replace(params, omitted=[]), budget)
        branches, held = [Branch([], main)], held.of(main.methods)
        for omitted in columns_to_do_without(params.side_columns):
            own = replace(params, omitted=omitted, prune=False)
            combiner = main if main.is_low_capacity else Combiner.fit(held, own, budget)
            branches.append(Branch(omitted, combiner))
        return cls(branches)

    def remembering(
        self,
        labels: LabelCounts,
        left_out: LeftOut,
        texts: TextKeys,
        side: np.ndarray,
        held: OutOfFold,
        params: CombinerParams,
        budget: Budget,
    ) -> Self:
        """With a memory of the repeated texts. `side` has a row for each training row."""
        main = self.branches[0].combiner
        held = held.of(main.methods)
        places = labels.texts.find(texts.keys[held.positions])
        usable = np.flatnonzero(
            (places >= 0) & held.informative & held.scored_by(main.first_members)
        )
        rows = usable[np.unique(places[usable], return_index=True)[1]]
        score_rows = np.full(len(labels.texts), -1, dtype=np.int32)
        score_rows[places[rows]] = np.arange(len(rows))
        scores = {name: s[:, rows] for name, s in held.scores.items() if name in texts.readers}
        positions = np.asarray(held.positions)[places >= 0]
        memory = Memory(labels, scores, score_rows, texts.columns, positions)

        # A left-out row takes its own held-out scores, or else those of another row of its text.
        own = np.append(usable, -1)[
            pd.Index(np.asarray(held.positions)[usable]).get_indexer(left_out.rows)
        ]
        held_rows = np.where(own >= 0, own, np.append(rows, -1)[score_rows[left_out.places]])
        branches = [
            _with_repeat_rule(b, left_out, side[left_out.rows], held, held_rows, params, budget)
            for b in self.branches
        ]
        return replace(self, branches=branches, memory=memory)


def _with_repeat_rule(
    branch: Branch,
    left_out: LeftOut,
    side: np.ndarray,
    held: OutOfFold,
    held_rows: np.ndarray,
    params: CombinerParams,
    budget: Budget,
) -> Branch:
    """`held_rows` is, for each left-out row, a row of `held` with the same text, or -1.

    It has shape (n_left_out,), and `side` (n_left_out, n_side_columns).
    """
    combiner, is_held_out = branch.combiner, held_rows >= 0
    params = replace(params, omitted=branch.omitted)
    scores = {
        name: np.where(is_held_out[:, None], own[:, held_rows], np.nanmean(own, 1, keepdims=True))
        for name, own in held.scores.items()
    }
    prior = combiner.logits(scores, side)
    if combiner.final is not None:  # The user's estimator may have overfitted its rows.
        unseen = cross_combine(held, replace(params, tune_rule=False, prune=False))[0]
        prior[is_held_out] = unseen[held_rows[is_held_out]]
    prior -= combiner.shift
    rule, logits = RepeatRule.fit(left_out, prior, is_held_out, side, params, budget)
    logits = (logits + combiner.shift).astype(np.float32)
    answers = Answers(logits, combiner.rule(logits), left_out.target, left_out.evidence)
    return replace(branch, repeat_rule=rule, repeated=answers)
