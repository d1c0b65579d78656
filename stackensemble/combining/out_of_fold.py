"""What a combiner learns from: the members' scores for rows that they were not fitted on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core.base import decision_values
from .._core.evidence import Evidence
from .._core.foreign import as_logits
from .._core.persistence import Record
from .._core.target import Target

#: By member, its scores in shape (n_parts, n_rows, n_classes).
Scores = dict[str, np.ndarray]


@dataclass(frozen=True)
class OutOfFold(Record, tag="out of fold"):
    """The scored training rows.

    Attributes
    ----------
    scores : dict
        `Scores`, which are NaN in the rows that a member did not score.
    methods, priors : dict
        By member, the method that gave its scores, and its prior weight in the blend.
    evidence : Evidence
    folds : ndarray of shape (n_rows,)
        Five folds for validating the combiner, which keep copies and groups whole.
    informative : boolean ndarray of shape (n_rows,)
        False where the members had seen the row, or no row of its class.
    side : ndarray of shape (n_rows, n_side_columns)
        The levels of the columns beside the text.
    positions : ndarray of shape (n_rows,) or None
        The rows' positions in X. Format 1 did not always store them.
    class_sizes : ndarray of shape (n_classes,)
        The different training texts of each class, scored or not.
    """

    scores: Scores
    methods: dict[str, str]
    priors: dict[str, float]
    target: Target
    evidence: Evidence
    folds: np.ndarray
    informative: np.ndarray
    side: np.ndarray
    positions: np.ndarray | None
    class_sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.target)

    def take(self, mask: np.ndarray) -> Self:
        if mask.all():
            return self
        by_row = ("folds", "informative", "side", "positions")
        arrays = {name: getattr(self, name) for name in by_row}
        return replace(
            self,
            scores={name: scores[:, mask] for name, scores in self.scores.items()},
            target=self.target.take(mask),
            evidence=self.evidence.take(mask),
            **{name: array[mask] for name, array in arrays.items() if array is not None},
        )

    def of(self, members: Iterable[str]) -> Self:
        return replace(self, scores={name: self.scores[name] for name in members})

    def scored_by(self, members: Iterable[str]) -> np.ndarray:
        """Whether all these members scored each row."""
        mask = np.ones(len(self), dtype=bool)
        for name in members:
            mask &= ~np.isnan(self.scores[name][0, :, 0])
        return mask

    @property
    def weights(self) -> np.ndarray:
        """How much each row counts in fitting."""
        return self.evidence.weights * self.informative


def stack_logits(
    scores: Scores, methods: dict[str, str], members: Iterable[str], multilabel: bool
) -> np.ndarray:
    """Shape (n_parts of all the members, n_rows, n_classes)."""
    return np.concatenate([as_logits(scores[name], methods[name], multilabel) for name in members])


def side_by_side(scores: Scores, methods: dict[str, str], multilabel: bool) -> np.ndarray:
    """The scores as the columns of one matrix. Two classes take one, that of the second."""

    def columns(part: np.ndarray, method: str) -> np.ndarray:
        if multilabel or part.shape[1] != 2:
            return part
        return decision_values(part) if method == "decision_function" else part[:, 1]

    return np.column_stack([columns(p, methods[name]) for name in methods for p in scores[name]])
