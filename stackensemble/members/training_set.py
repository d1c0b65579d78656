"""What a member learns from: some rows of a corpus, with their labels and weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core.budget import ENDLESS, Budget, Cut
from .._core.evidence import Evidence
from .._core.target import Target, class_factors
from .._core.validation import take
from .._core.weights import capped
from ..features.copies import find_evidence
from ..features.corpus import Corpus


def _ignore(cut: Cut) -> None:
    pass


@dataclass(frozen=True)
class TrainingSet:
    """Some rows of a corpus to learn from.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Their numbers in the corpus. Every other array holds only these rows.
    target : Target
        Their labels or tags. In `_learn`, every label has at least one row.
    sample_weight, groups : ndarray of shape (n_rows,), or None
        As the user gave them. To learn, use `weights`, which includes the class weights.
    full_size : int
        The number of rows of the final fit. Defaults that depend on the size of the data should
        use this, so that a fold's model is like the final one.
    budget : Budget
        The time that it may take.
    on_cut : callable
        A member that does less to keep to its budget calls this with a `Cut`.
    is_fold : bool
        Whether the model is wanted only for its out-of-fold scores.
    class_weight : ndarray of shape (n_rows, 1) or (n_rows, n_tags), or None
        The weight that its class gives each row. It is set before `_learn`.
    """

    rows: np.ndarray
    target: Target
    sample_weight: np.ndarray | None
    groups: np.ndarray | None
    full_size: int
    budget: Budget = ENDLESS
    on_cut: Callable[[Cut], None] = _ignore
    is_fold: bool = False
    class_weight: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        """Sample weights times class weights, in shape (n_rows, 1); for tags, (n_rows, n_tags)."""
        return self._times_class_weight(self.capped)

    @property
    def uncapped_weights(self) -> np.ndarray:
        """Like `weights`, but outliers are not lowered. An SVM's loss is robust to them."""
        return self._times_class_weight(self.sample_weight)

    @property
    def capped(self) -> np.ndarray | None:
        """`sample_weight`, with its outliers lowered."""
        weights = self.sample_weight
        return None if weights is None else capped(weights, self.target.strata())

    @property
    def is_learnable(self) -> bool:
        """Whether there is anything to tell apart."""
        target = self.target
        return bool(len(target) if target.multilabel else np.count_nonzero(target.counts()) > 1)

    def _times_class_weight(self, weights: np.ndarray | None) -> np.ndarray:
        """`weights` has shape (n_rows,)."""
        assert self.class_weight is not None
        return self.class_weight if weights is None else self.class_weight * weights[:, None]

    def weighted(self, factors: np.ndarray, is_balanced: bool) -> Self:
        """With class weights. `factors` is from `class_factors`, in shape (n_classes,)."""
        values = self.target.values
        if not self.target.multilabel:
            return replace(self, class_weight=factors[values, None])
        if not is_balanced:
            return replace(self, class_weight=np.where(values, factors, 1))
        present = (factors + 1) / 2  # A tag's rows then weigh as much as all the others.
        return replace(self, class_weight=np.where(values, present, present / factors))

    def without_zero_weights(self, class_weight: object) -> Self:
        weights = self.sample_weight
        if isinstance(class_weight, dict) and not self.target.multilabel:
            factors = class_factors(class_weight, self.target, None)
            weights = factors[self.target.values] * (1 if weights is None else weights)
        return self if weights is None else self.take(np.flatnonzero(weights))

    def evidence(self, corpus: Corpus) -> Evidence:
        return find_evidence(corpus, self.rows, self.target, self.groups, self.sample_weight)

    def take(self, places: np.ndarray) -> Self:
        """Some of these rows, by their places among them."""
        names = ("rows", "sample_weight", "groups", "class_weight")
        arrays = {name: take(getattr(self, name), places) for name in names}
        return replace(self, target=self.target.take(places), **arrays)
