"""The confidence from which answers are assured to keep an accuracy."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from .._core.evidence import Evidence
from .._core.persistence import Record
from .._core.target import Target
from .._core.validation import check_rows
from ..combining.label_counts import LabelCounts, PriorRows
from ..features.text_keys import text_keys
from ._dataset import Dataset

#: The chance that the answered rows' true accuracy is at least the target.
_ASSURANCE = 0.95


class Confidences(NamedTuple):
    """Held-out answers. Both arrays have shape (n_rows,)."""

    confidence: np.ndarray
    is_right: np.ndarray
    evidence: Evidence

    @classmethod
    def of(cls, scores: np.ndarray, said: np.ndarray, truth: Target, evidence: Evidence) -> Self:
        return cls(scores[np.arange(len(said)), said], said == truth.values, evidence)


def assured_threshold(held: Confidences, target: float) -> tuple[float, float, float]:
    """The lowest threshold that keeps the target; its coverage; and the best that any assures."""
    order = np.argsort(-held.confidence, kind="stable")
    confidence, weights = held.confidence[order], held.evidence.weights[order]
    answered, sizes = weights.cumsum(), held.evidence.effective_sizes(order)
    right = sizes * (weights * held.is_right[order]).cumsum() / np.maximum(answered, 1e-300)
    # Clopper and Pearson's lower bound, wherever a threshold can fall.
    assured = np.nan_to_num(special.betaincinv(right, sizes - right + 1, 1 - _ASSURANCE))
    assured[:-1][confidence[1:] == confidence[:-1]] = 0
    best = float(assured.max(initial=0))
    if not len(enough := np.flatnonzero(assured >= target)):
        return np.inf, 0.0, best
    return float(confidence[enough[-1]]), float(answered[enough[-1]] / answered[-1]), best


@dataclass(frozen=True)
class RepeatedTexts(Record, tag="repeated texts of a router"):
    """The texts that were repeated in a router's training rows.

    Attributes
    ----------
    columns : list
        Those of a frame that hold the text.
    shares : ndarray of shape (n_classes,)
        The share of each class among their rows.
    prior_rows : pair of float, or None
        How many rows those shares count for, beside a text's own labels. None if the model's
        own confidence is used instead.
    reads_only_text : bool
        If not, other columns may explain why a text's labels differ, so it is treated as new.
    """

    labels: LabelCounts
    columns: list[Any]
    shares: np.ndarray
    prior_rows: PriorRows | None
    reads_only_text: bool

    @classmethod
    def fit(
        cls, data: Dataset, *, trusts_model: bool
    ) -> tuple[Self, Confidences] | tuple[None, None]:
        """Also give what the counts would answer for each of their rows, if it were left out."""
        if data.keys is None:
            return None, None
        labels, left_out = LabelCounts.fit(data.keys, data.target, data.evidence)
        if labels is None or left_out is None:
            return None, None
        totals = left_out.target.counts(left_out.evidence.weights) + 1
        shares = totals / totals.sum()
        prior_rows = left_out.best_prior_rows(shares)
        chances = left_out.counts.posterior(shares, prior_rows)
        held = Confidences.of(chances, chances.argmax(axis=1), left_out.target, left_out.evidence)
        return cls(
            labels,
            data.key_columns,
            shares,
            None if trusts_model else prior_rows,
            data.models_read_only_text,
        ), held

    def confidence(
        self, X: Any, said: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of X that are repeated texts, and the confidence in the answers `said` there.

        `own` is the model's confidence, for all the rows.
        """
        places = self.labels.texts.find(text_keys(check_rows(X), self.columns))
        rows = np.flatnonzero(places >= 0)
        if self.prior_rows is None or not len(rows):
            return rows, own[rows]
        counts = self.labels.counts(places[rows], len(self.shares))
        chances = counts.posterior(self.shares, self.prior_rows)
        kept = counts.is_unanimous | self.reads_only_text
        return rows[kept], chances[np.flatnonzero(kept), said[rows[kept]]]
