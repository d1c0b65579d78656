"""Stratified splits that keep groups whole, at any size and with classes of one row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .evidence import Evidence, rarest_stratum

#: The number of folds, wherever the user has not chosen one.
N_FOLDS = 5

#: The row numbers to train on, and those to test on.
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Splitter:
    """Splits rows so that no group, and no set of duplicates, is on both sides.

    `strata` has a number for each row's stratum, in shape (n_rows,).
    """

    strata: np.ndarray
    evidence: Evidence
    seed: int

    def k_fold(self, n_folds: int, n_used: int | None = None) -> list[Split]:
        """The first `n_used` folds. With few groups there are fewer, or none."""
        folds = assign_folds(self.strata, self.evidence.units, n_folds, self.seed)
        return self._splits([folds == fold for fold in range(n_folds)[:n_used]])

    def hold_out(self, share: float) -> list[Split]:
        """One split that tests about a share of the groups, or none if there are too few."""
        places = _places(self.strata, self.evidence.units, self.seed)
        held = np.floor((places + 1) * share) > np.floor(places * share)
        if share and not held.any():  # Few groups: the nearest that can be done.
            held = places == places.max()
        return self._splits([held])

    def split(self, cv: float) -> list[Split]:
        """A number of folds, or a share to hold out."""
        return self.hold_out(cv) if cv < 1 else self.k_fold(int(cv))

    def _splits(self, tests: list[np.ndarray]) -> list[Split]:
        splits = []
        for held in tests:
            train, test = np.flatnonzero(~held), np.flatnonzero(held)
            if self.evidence.groups is not None:  # A text may occur in several groups.
                train, test = self.evidence.separate(train, test, self.seed)
            # A model that has seen no row of a class says nothing about one that has.
            is_seen = np.isin(self.strata[test], self.strata[train])
            if is_seen.any():
                splits.append((np.sort(np.append(train, test[~is_seen])), test[is_seen]))
        return splits


def assign_folds(strata: np.ndarray, groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Give each row a fold, by dealing out the groups of each stratum in turn."""
    return _places(strata, groups, seed) % n_folds


def stratified_order(strata: np.ndarray, seed: int) -> np.ndarray:
    """A random order of the rows, of which any prefix holds the strata in proportion."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(strata))
    ranks = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
    return order[np.argsort(ranks / np.bincount(strata)[strata[order]], kind="stable")]


def _places(strata: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """The place of each row's group, in order of stratum, then size, then chance.

    Every array has shape (n_rows,).
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    chance = np.random.default_rng(seed).permutation(len(sizes))
    return np.lexsort((chance, -sizes, rarest_stratum(strata, group_of))).argsort()[group_of]
