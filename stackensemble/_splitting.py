"""Stratified splits that keep groups whole, at any size and with classes of one row."""

import numpy as np
import pandas as pd

Split = tuple[np.ndarray, np.ndarray]


def text_groups(texts: list[str]) -> np.ndarray:
    """Number tidy texts so that those that differ at most in case get the same number."""
    return pd.factorize(np.array([text.lower() for text in texts], dtype=object))[0]


def assign_folds(strata: np.ndarray, groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Give each row a fold, by dealing out the groups of each stratum in turn."""
    return _places(strata, groups, seed) % n_folds


def k_fold(strata: np.ndarray, groups: np.ndarray, n_folds: int, seed: int) -> list[Split]:
    """Train and test rows of each fold. With few groups there are fewer folds."""
    folds = assign_folds(strata, groups, n_folds, seed)
    return [_split(folds == fold) for fold in range(folds.max() + 1)]


def hold_out(strata: np.ndarray, groups: np.ndarray, share: float, seed: int) -> Split:
    """Set aside about a share of the groups, but never the whole of a stratum."""
    places = _places(strata, groups, seed)
    held = np.floor((places + 1) * share) > np.floor(places * share)
    if share and not held.any():  # Few groups: the nearest that can be done.
        held = places == places.max()
    whole = np.bincount(strata, held) == np.bincount(strata)
    return _split(held & ~np.isin(groups, groups[whole[strata]]))


def _places(strata: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """The place of each row's group, in order of stratum, then size, then chance."""
    _, firsts, group_of, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    chance = np.random.default_rng(seed).permutation(len(firsts))
    return np.lexsort((chance, -sizes, strata[firsts])).argsort()[group_of]


def _split(is_test: np.ndarray) -> Split:
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)
