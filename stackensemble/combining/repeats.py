"""Answer a text that was repeated in the training rows from the labels that it had there.

Held-out rows are always new texts, so the combiner knows nothing of repeated ones. For those, its
probabilities are only a prior, to which their label counts are added.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._core.budget import Budget
from .._core.foreign import as_logits
from .._core.persistence import Record
from .._core.splitting import N_FOLDS, assign_folds
from .._core.target import probabilities
from ..features.side_columns import MISSING
from .combiner import CombinerParams
from .label_counts import Counts, LeftOut, PriorRows
from .side_effects import Validation, fit_side_effects
from .trees import fit_trees, side_inputs, tree_logits

#: The trees can tell apart the commonest texts, if these have so many rows.
_MOST_TEXTS_FOR_TREES, _FEWEST_ROWS_OF_A_TEXT = 100, 20


@dataclass(frozen=True)
class RepeatRule(Record, tag="repeat rule"):
    """How a repeated text's counts, the combiner's logits and the side columns are joined.

    Attributes
    ----------
    prior_rows : pair of float
        How many rows the combiner's probabilities count for, as in `Counts.posterior`.
    common : ndarray
        The places of the texts that the trees can tell apart, sorted.
    side_effects, trees
        What the side columns add for repeated texts, as the amount of a "card payment" does.
    """

    prior_rows: PriorRows
    common: np.ndarray
    side_effects: dict[int, np.ndarray] = field(default_factory=dict)
    trees: bytes | None = None

    def logits(
        self, prior: np.ndarray, counts: Counts, places: np.ndarray, side: np.ndarray, tags: bool
    ) -> np.ndarray:
        """Both `prior` and the result are logits of shape (n_rows, n_classes)."""
        chances = counts.posterior(probabilities(prior, tags), self.prior_rows)
        return self._refined(as_logits(chances, "predict_proba", tags), places, side)

    def _refined(self, logits: np.ndarray, places: np.ndarray, side: np.ndarray) -> np.ndarray:
        """Add what the side columns say.

        The shapes are: `logits` (n_rows, n_classes), `places` (n_rows,), and `side` (n_rows,
        n_side_columns).
        """
        for number, table in self.side_effects.items():
            logits = logits + table[side[:, number]]
        if self.trees is None:
            return logits
        return tree_logits(self.trees, self._tree_inputs(places, side), logits)

    def _tree_inputs(self, places: np.ndarray, side: np.ndarray) -> np.ndarray:
        """The side columns, and the text as one more category.

        The counts are no input: those that leave a row out would give its label away.

        The shapes are as in `_refined`.
        """
        text = np.where(np.isin(places, self.common), self.common.searchsorted(places) + 1, MISSING)
        return side_inputs(np.column_stack([side, text]))

    @classmethod
    def fit(
        cls,
        left_out: LeftOut,
        prior: np.ndarray,
        is_held_out: np.ndarray,
        side: np.ndarray,
        params: CombinerParams,
        budget: Budget,
    ) -> tuple[Self, np.ndarray]:
        """Also give each row's logits, from a rule that has not seen its label.

        `prior` is the combiner's logits for the rows. Where not `is_held_out`, it knows nothing
        of the text.
        """
        tags, places = left_out.target.multilabel, left_out.places
        usable = is_held_out | ~is_held_out.any()
        sizes = np.bincount(places)
        common = np.argsort(-sizes, kind="stable")[:_MOST_TEXTS_FOR_TREES]
        plain = cls(
            left_out.best_prior_rows(probabilities(prior, tags), usable),
            np.sort(common[sizes[common] >= _FEWEST_ROWS_OF_A_TEXT]),
        )
        logits = plain.logits(prior, left_out.counts, places, side, tags)
        if not params.side_columns:
            return plain, logits
        weights = left_out.evidence.weights
        rule = plain._with_side(left_out, logits, side, weights, params, budget)
        if rule.side_effects or rule.trees:
            folds = assign_folds(left_out.target.strata(), left_out.evidence.units, N_FOLDS, 1)
            margin, logits = logits, logits.copy()
            for held in (folds == fold for fold in np.unique(folds)):
                rival = plain._with_side(left_out, margin, side, weights * ~held, params, budget)
                logits[held] = rival._refined(margin[held], places[held], side[held])
        return rule, logits

    def _with_side(
        self,
        left_out: LeftOut,
        margin: np.ndarray,
        side: np.ndarray,
        weights: np.ndarray,
        params: CombinerParams,
        budget: Budget,
    ) -> Self:
        """Fit the side effects and the trees, on top of the logits `margin`.

        The shapes are as in `_refined`, and `weights` has shape (n_rows,).
        """
        target, places, columns = left_out.target, left_out.places, params.side_columns
        copies = left_out.evidence.units
        side, folds = params.usable_side(side, assign_folds(target.strata(), copies, N_FOLDS, 0))
        rows = Validation(weights, folds, copies)
        effects = fit_side_effects(margin, target, rows, side, columns)
        rule = replace(self, side_effects=effects)
        if not params.allows_trees(target):
            return rule
        trees = fit_trees(
            self._tree_inputs(places, side),
            rule._refined(margin, places, side),
            target,
            rows,
            [*(column.is_ordered for column in columns), False],
            params.tree_params,
            budget,
        )
        return replace(rule, trees=trees)
