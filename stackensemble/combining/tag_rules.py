"""Rules between tags that hold in every training row, and predictions that keep them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.persistence import Record
from .._core.scoring import Metric
from .._core.target import Target
from .decision_rule import fit_offsets

#: A pattern is a rule only if independent tags would have broken it in this many rows.
_BREAKS_BY_CHANCE = 8
#: The multiples of the tags' log rarity that are tried as head starts.
_HEAD_STARTS = (0, 0.25, 0.5, 1)
#: How far beyond 0 a score is moved, where a rule overturns it.
_MARGIN = 1e-5


@dataclass(frozen=True)
class TagRules(Record, tag="tag rules"):
    """Both matrices are boolean, of shape (n_tags, n_tags).

    Attributes
    ----------
    implies : ndarray
        Whether the tag of the row always comes with the tag of the column. Each implies itself.
    excludes : ndarray
        Whether two tags never come together.
    needs_a_tag : bool
        Whether every text has at least one.
    head_starts : ndarray of shape (n_tags,) or float
        What is added to the tags' scores to decide between two that exclude each other.
    """

    implies: np.ndarray
    excludes: np.ndarray
    needs_a_tag: bool
    head_starts: np.ndarray | float = 0.0

    @classmethod
    def fit(cls, target: Target, weights: np.ndarray) -> Self | None:
        """`weights`, of shape (n_rows,), is what each row counts for. None if there is no rule."""
        cells, n = target.sparse_indicator(), weights.sum()
        together = (cells.T @ sparse.diags_array(weights) @ cells).toarray()
        sizes, is_same = together.diagonal(), np.eye(target.n_classes, dtype=bool)
        rates, n_tags = sizes / n, target.values.sum(axis=1)

        is_always = np.isclose(together, sizes[:, None], rtol=1e-12, atol=0)
        implies = _closure(is_same | is_always & (np.outer(sizes, 1 - rates) >= _BREAKS_BY_CHANCE))
        # Tags with the same parent would meet by chance among the rows of that parent.
        rows_to_meet_in = np.full(together.shape, n)
        for parent in np.flatnonzero(implies.sum(axis=0) > 2):
            family = np.ix_(*[implies[:, parent]] * 2)
            rows_to_meet_in[family] = np.minimum(rows_to_meet_in[family], sizes[parent])
        excludes = (together == 0) & (np.outer(sizes, sizes) >= _BREAKS_BY_CHANCE * rows_to_meet_in)

        none_by_chance = np.prod(1 - rates)
        one_by_chance = none_by_chance * np.sum(rates / np.maximum(1 - rates, 1e-12))
        if n_tags.max() == 1 and n * (1 - none_by_chance - one_by_chance) >= _BREAKS_BY_CHANCE:
            excludes = ~is_same
        needs_a_tag = bool(n_tags.all() and n * none_by_chance >= _BREAKS_BY_CHANCE)
        if not (needs_a_tag or excludes.any() or (implies & ~is_same).any()):
            return None
        return cls(implies, _product(implies, excludes, implies.T), needs_a_tag)

    def tuned(
        self,
        logits: np.ndarray,
        offsets: np.ndarray,
        target: Target,
        weights: np.ndarray,
        metric: Metric,
    ) -> Self:
        """With the head starts that suit a metric. The arguments are as for `fit_offsets`."""
        if not (self.excludes.any() and metric.needs_only_labels and weights.any()):
            return self
        if metric.of_totals and (target.values.sum(axis=1) == 1).all():  # They are really labels.
            labels = Target(target.classes, target.values.argmax(axis=1))
            best = fit_offsets(logits, labels, weights, Metric(metric.scoring, labels))
            return replace(self, head_starts=best - offsets)
        rarity = -np.log(target.counts(weights) + 1)

        def score(rules: Self) -> float:
            said = rules.enforce(logits + offsets) > 0
            return metric.of_predictions(
                target.values, said, weights if metric.takes_weights else None
            )

        return max((replace(self, head_starts=times * rarity) for times in _HEAD_STARTS), key=score)

    def enforce(self, scores: np.ndarray, banned: np.ndarray | None = None) -> np.ndarray:
        """Move scores, of shape (n_rows, n_tags), across 0 where they would break a rule.

        Tags are given in order of score, each with those that it implies, unless an earlier one
        excludes it. `banned` marks more cells that must not be given.
        """
        is_given = np.zeros(scores.shape, dtype=bool)
        waiting = scores.astype(float) + self.head_starts
        if banned is not None:
            waiting[_product(banned, self.implies.T)] = -np.inf
        is_wanted = (scores > 0) & (waiting > -np.inf)
        if self.needs_a_tag:
            empty = np.flatnonzero(~is_wanted.any(axis=1))
            is_wanted[empty, waiting[empty].argmax(axis=1)] = True
        rows, waiting = np.arange(len(scores)), np.where(is_wanted, waiting, -np.inf)
        while len(rows := rows[waiting[rows].max(axis=1) > -np.inf]):
            best = waiting[rows].argmax(axis=1)
            is_given[rows] |= self.implies[best]
            is_settled = self.implies[best] | self.excludes[best]
            waiting[rows] = np.where(is_settled, -np.inf, waiting[rows])
        return overruled(scores, is_given)

    def to_rows(self, tags: np.ndarray) -> list[tuple]:
        names, different = tags.tolist(), ~np.eye(len(tags), dtype=bool)
        pairs = {"implies": self.implies & different, "excludes": np.triu(self.excludes)}
        rows = [(names[a], rule, names[b]) for rule in pairs for a, b in np.argwhere(pairs[rule])]
        return rows + [(None, "at least one tag", None)] * self.needs_a_tag


def as_table(rules: TagRules | None, tags: np.ndarray) -> pd.DataFrame:
    rows = [] if rules is None else rules.to_rows(tags)
    return pd.DataFrame(rows, columns=["tag", "rule", "other"], dtype=object)


def overruled(scores: np.ndarray, is_given: np.ndarray) -> np.ndarray:
    """The nearest scores that are above 0 exactly where `is_given`. The shapes are the same."""
    return np.where((scores > 0) == is_given, scores, np.where(is_given, _MARGIN, -_MARGIN))


def _closure(implies: np.ndarray) -> np.ndarray:
    """Add what follows from a chain of implications."""
    longer = _product(implies, implies)
    return implies if (longer == implies).all() else _closure(longer)


def _product(*matrices: np.ndarray) -> np.ndarray:
    """Of boolean matrices. NumPy is far quicker in floats."""
    return np.linalg.multi_dot([matrix.astype(np.float32) for matrix in matrices]) > 0
