"""What counts as one piece of evidence, for splitting, fitting, thresholds and intervals.

Rows are not independent. A text may be repeated or retweeted, and one author may write many.
Everything that splits rows, weighs them or counts them asks an `Evidence`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from .persistence import Record
from .validation import take

_INTERVAL = (0.025, 0.975)


@dataclass(frozen=True)
class Evidence(Record, tag="evidence"):
    """How some rows depend on each other. Each array has shape (n_rows,).

    Attributes
    ----------
    duplicates : ndarray
        A number that a row shares with its duplicates and near-duplicates. They are never on
        both sides of a split.
    pieces : ndarray
        A number that rows share if together they count as one row. That is their `duplicates`,
        except where a small change to the text changes the label, as a "not" does.
    groups : ndarray or None
        A number for each of the user's groups.
    sample_weight : ndarray or None
        The user's weights, with outliers capped.
    """

    duplicates: np.ndarray
    pieces: np.ndarray
    groups: np.ndarray | None = None
    sample_weight: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.pieces)

    def take(self, rows: np.ndarray) -> Self:
        """Some rows, by number or by mask."""
        columns = self.duplicates, self.pieces, self.groups, self.sample_weight
        return type(self)(*(take(column, rows) for column in columns))

    @property
    def units(self) -> np.ndarray:
        """A number for each row, equal for rows that go into a fold or a resample together."""
        return self.duplicates if self.groups is None else self.groups

    @property
    def n_pieces(self) -> int:
        return len(np.unique(self.pieces))

    @property
    def weights(self) -> np.ndarray:
        """Each row's sample weight, divided among the rows of its piece."""
        shares = 1 / np.bincount(self.pieces)[self.pieces]
        return shares if self.sample_weight is None else shares * self.sample_weight

    def as_rows(self, takes_weights: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows and weights to give to a scorer or an estimator, so that each piece counts once.

        One that takes no weights gets a random row of each piece.
        """
        if self.n_pieces == len(self) or not takes_weights:
            rows = np.sort(_one_of_each(self.pieces, 0))
            return rows, take(self.sample_weight, rows) if takes_weights else None
        return np.arange(len(self)), self.weights

    def design_effect(self, values: np.ndarray) -> float:
        """How many times groups raise the variance of the mean of `values`, one for each row."""
        weights = self.weights
        residuals = weights * (values - np.average(values, weights=weights))
        by_group, by_piece = (np.bincount(ids, residuals) for ids in (self.units, self.pieces))
        n_groups = len(np.unique(self.units))
        variance = by_group @ by_group * n_groups / max(n_groups - 1, 1)
        return max(1.0, variance / max(by_piece @ by_piece, 1e-12))

    def separate(self, train: np.ndarray, test: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        """Keep each set of duplicates on one side of a split: that of a random one of its rows."""
        rows = np.append(train, test)
        sets, is_test = self.duplicates[rows], np.arange(len(rows)) >= len(train)
        order = np.random.default_rng(seed).permutation(len(self))[rows].argsort()
        side_of = np.zeros(sets.max(initial=0) + 1, dtype=bool)
        owners = order[np.unique(sets[order], return_index=True)[1]]
        side_of[sets[owners]] = is_test[owners]
        stays = side_of[sets] == is_test
        return rows[stays & ~is_test], rows[stays & is_test]

    def interval(
        self, score: Callable[[np.ndarray], float], strata: np.ndarray, n_resamples: int
    ) -> dict[str, float]:
        """A score, and its 95% bootstrap interval. `score` is given the row numbers of a sample.

        Whole units are drawn. Without groups they are drawn within their strata, so that no
        class is lost.
        """
        generator, unit_of = np.random.default_rng(0), pd.factorize(self.units)[0]
        strata = rarest_stratum(strata if self.groups is None else 0 * strata, unit_of)
        order = strata.argsort(kind="stable")
        _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
        low, high = starts.repeat(sizes), (starts + sizes).repeat(sizes)
        rows, samples = np.arange(len(self)), []
        for _ in range(n_resamples):
            draws = np.bincount(order[generator.integers(low, high)], minlength=len(order))
            samples.append(score(rows.repeat(draws[unit_of])))
        whole, (lower, upper) = score(rows), np.quantile(samples, _INTERVAL)
        return {"score": whole, "score_low": min(lower, whole), "score_high": max(upper, whole)}


def rarest_stratum(strata: np.ndarray, unit_of: np.ndarray) -> np.ndarray:
    """For each unit, numbered from 0, the rarest stratum among its rows. Shape (n_units,)."""
    order = np.lexsort((strata, np.bincount(strata)[strata]))
    return strata[order[np.unique(unit_of[order], return_index=True)[1]]]


def _one_of_each(numbers: np.ndarray, seed: int) -> np.ndarray:
    """A random row for each distinct value of `numbers`, which has shape (n_rows,)."""
    order = np.random.default_rng(seed).permutation(len(numbers))
    return order[np.unique(numbers[order], return_index=True)[1]]
