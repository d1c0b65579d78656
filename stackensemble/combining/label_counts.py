"""The labels that each repeated training text had, by the hash of the text."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.evidence import Evidence
from .._core.persistence import Record
from .._core.target import Target
from ..features.vocabulary import Vocabulary

#: The weight of a prior, in rows: beside labels that all agree, and beside labels that differ.
PriorRows = tuple[float, float]

#: The values that are tried for the weight of the prior, in rows.
_PRIOR_ROWS = np.logspace(-4, 5, 28)
#: The standard deviation of the Gaussian prior on its logarithm.
_SPREAD_OF_LOG_PRIOR_ROWS = 2.0
#: The most rows, and cells of rows by classes, that are used to choose it.
_MOST_ROWS, _MOST_CELLS = 20_000, 500_000


class Counts(NamedTuple):
    """For some rows, the weight of each class among the rows of their text, and of all those."""

    by_class: np.ndarray  # (n_rows, n_classes)
    total: np.ndarray  # (n_rows, 1)

    @property
    def is_unanimous(self) -> np.ndarray:
        """Whether all the rows of each text agree, in shape (n_rows,)."""
        return (np.minimum(self.by_class, self.total - self.by_class) < 1e-9).all(axis=1)

    def posterior(self, prior: np.ndarray, prior_rows: PriorRows) -> np.ndarray:
        """The probabilities, if the `prior` probabilities count for so many rows."""
        weight = np.where(self.is_unanimous, *prior_rows)[:, None]
        return (self.by_class + weight * prior) / (self.total + weight)


class LeftOut(NamedTuple):
    """Some rows of repeated texts, each with the counts of the other rows of its text."""

    rows: np.ndarray
    places: np.ndarray  # Of their texts, in the `LabelCounts`.
    counts: Counts
    target: Target
    evidence: Evidence

    def best_prior_rows(self, prior: np.ndarray, usable: np.ndarray | bool = True) -> PriorRows:
        """The weights of the `prior` under which these rows' own labels are likeliest."""
        truth, is_unanimous = self.target.indicator(), self.counts.is_unanimous
        weights = np.array([is_unanimous, ~is_unanimous]) * self.evidence.weights * usable

        def log_posteriors(prior_rows: float) -> np.ndarray:
            chances = self.counts.posterior(prior, (prior_rows, prior_rows))
            chances = np.where(truth, chances, 1 - chances if self.target.multilabel else 1)
            likelihoods = weights @ np.log(np.maximum(chances, 1e-300)).sum(axis=1)
            return likelihoods - (np.log(prior_rows) / _SPREAD_OF_LOG_PRIOR_ROWS) ** 2 / 2

        unanimous, mixed = _PRIOR_ROWS[np.argmax(list(map(log_posteriors, _PRIOR_ROWS)), axis=0)]
        return float(unanimous), float(mixed)


@dataclass(frozen=True)
class LabelCounts(Record, tag="label counts"):
    """`cells` is the arrays of a CSR matrix of shape (n_texts, n_classes); `totals` is by text."""

    texts: Vocabulary
    cells: tuple[np.ndarray, np.ndarray, np.ndarray]
    totals: np.ndarray

    def counts(self, places: np.ndarray, n_classes: int) -> Counts:
        table = sparse.csr_array(self.cells, (len(self.texts), n_classes))
        return Counts(table[places].toarray(), self.totals[places, None])

    @classmethod
    def fit(
        cls, keys: np.ndarray, target: Target, evidence: Evidence, cells: np.ndarray | None = None
    ) -> tuple[Self, LeftOut] | tuple[None, None]:
        """Count the texts that are in two rows or more; with groups, in two groups or more.

        A group has one vote on a text, however often it repeats it. So do rows that share
        their `cells` (a hash of the amounts or dates beside the text), if its other rows differ.
        """
        weights = np.ones(len(keys)) if evidence.sample_weight is None else evidence.sample_weight
        rows = np.flatnonzero(weights)
        rows = rows[pd.Series(keys[rows]).duplicated(keep=False)]
        group_of = rows if evidence.groups is None else evidence.groups[rows]
        distinct, text_of = np.unique(keys[rows], return_inverse=True)
        if evidence.groups is None and cells is not None:
            by_text = pd.DataFrame({"row": rows, "text": text_of, "cells": cells[rows]})
            varies = by_text.groupby("text")["cells"].transform("nunique") > 1
            group_of = np.where(
                varies, by_text.groupby(["text", "cells"]).row.transform("min"), rows
            )
        voters, voter_of = np.unique(text_of * len(keys) + group_of, return_inverse=True)
        is_repeated = np.bincount(voters // len(keys), minlength=len(distinct)) > 1
        kept = is_repeated[text_of]
        if not kept.any():
            return None, None
        rows, voter_of, places = rows[kept], voter_of[kept], is_repeated.cumsum()[text_of[kept]] - 1
        votes = weights[rows] / np.bincount(voter_of)[voter_of]
        truth = target.take(rows).sparse_indicator()

        def add_up(owners: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
            by_owner = sparse.csr_array((votes, (owners, np.arange(len(rows)))))
            return by_owner @ truth, np.bincount(owners, votes)

        (table, totals), (own, own_totals) = add_up(places), add_up(voter_of)
        size = min(_MOST_ROWS, _MOST_CELLS // target.n_classes)
        sample = np.sort(np.random.default_rng(0).permutation(len(rows))[:size])
        rows, places, voter_of = rows[sample], places[sample], voter_of[sample]
        others = Counts(
            np.maximum((table[places] - own[voter_of]).toarray(), 0),
            (totals[places] - own_totals[voter_of])[:, None],
        )
        # Given its text, each voter's label is new evidence.
        of_voters = Evidence(voter_of, voter_of, None, weights[rows])
        arrays = table.data, table.indices, table.indptr
        left_out = LeftOut(rows, places, others, target.take(rows), of_voters)
        return cls(Vocabulary(distinct[is_repeated]), arrays, totals), left_out
