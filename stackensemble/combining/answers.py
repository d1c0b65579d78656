"""A model's answers for rows whose labels it had not seen."""

from dataclasses import dataclass

import numpy as np

from .._core.evidence import Evidence
from .._core.persistence import Record
from .._core.target import Target, decide, probabilities

#: A model of all the rows has logits about so much larger than a fold's. It is seldom better by
#: as much, so a threshold on the folds' own scores would let too many errors through.
SHARPENING = 1.1


@dataclass(frozen=True)
class Answers(Record, tag="answers"):
    """`logits` has shape (n_rows, n_classes), and the decision rule's `offsets` broadcast to it."""

    logits: np.ndarray
    offsets: np.ndarray
    truth: Target
    evidence: Evidence

    @property
    def probabilities(self) -> np.ndarray:
        return probabilities(self.logits.astype(float), self.truth.multilabel)

    @property
    def predicted(self) -> np.ndarray:
        """As `Target.values`."""
        return decide(self.logits + self.offsets, self.truth.multilabel)
