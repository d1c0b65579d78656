"""The training rows of an ensemble, and the ways in which they are split."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import check_cv

from .._cache import Cache
from .._identity import digest
from .._params import is_integer
from .._splitting import Split, hold_out, k_fold, text_groups
from .._validation import (
    check_column,
    check_labels,
    check_rows,
    check_texts,
    check_weights,
    metric_labels,
    n_rows,
    take,
)

#: With cv="auto", no more folds are run than it takes to score this many rows.
ENOUGH_SCORED_ROWS = 50_000


class Sample(NamedTuple):
    """Some rows, ready to be sent to a worker."""

    X: Any
    y: np.ndarray
    metadata: dict[str, np.ndarray]
    digest: str | None


class Rows:
    """The checked arguments of a fit. X is only ever selected from, never converted."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, strata: Any, cache: Cache
    ) -> None:
        self.cache = cache
        self.X = check_rows(X)
        self.all = np.arange(n_rows(self.X))
        self.classes, self.codes = check_labels(y, len(self.all))
        #: The classes as members and scorers see them.
        self.labels = metric_labels(self.classes)
        self.weights = check_weights(sample_weight, len(self.all))
        self.groups = None if groups is None else check_column(groups, "groups", len(self.all))
        self.strata = None if strata is None else _joint_codes(strata, len(self.all))
        self._samples: dict[bytes, Sample] = {}

    def sample(self, rows: np.ndarray) -> Sample:
        if (key := rows.tobytes()) not in self._samples:
            X, y = take(self.X, rows), self.labels[self.codes[rows]]
            given = {"sample_weight": self.weights, "strata": self.strata, "groups": self.groups}
            metadata = {name: values[rows] for name, values in given.items() if values is not None}
            name = (
                digest(X, self.labels, self.codes[rows], metadata) if self.cache.enabled else None
            )
            self._samples[key] = Sample(X, y, metadata, name)
        return self._samples[key]

    def weighed(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that have any weight."""
        return rows if self.weights is None else rows[self.weights[rows] > 0]

    @cached_property
    def duplicates(self) -> np.ndarray:
        """A number for each row, equal for rows that hold the same text."""
        key = self.sample(self.all).digest
        return self.cache.fetch(key and digest("duplicates", key), self._find_duplicates)

    def _find_duplicates(self) -> np.ndarray:
        columns = _text_columns(self.X)
        if not columns:
            return self.all
        return _joint_codes(np.column_stack([text_groups(c) for c in columns]), len(self.all))

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each row, equal for rows that no split may separate."""
        return self.duplicates if self.groups is None else pd.factorize(self.groups)[0]

    def splits(self, cv: Any, seed: int) -> list[Split]:
        if isinstance(cv, str):
            splits = k_fold(self.codes, self.units, 5, seed)
            splits = splits[: math.ceil(5 * ENOUGH_SCORED_ROWS / len(self.all))]
        elif is_integer(cv):
            splits = k_fold(self.codes, self.units, cv, seed)
        elif isinstance(cv, float):
            splits = [hold_out(self.codes, self.units, cv, seed)]
        else:
            given = check_cv(cv, self.codes, classifier=True).split(self.X, self.codes, self.groups)
            if splits := [(self.all[train], self.all[test]) for train, test in given]:
                return splits
            raise ValueError("'cv' gave no splits.")
        if self.groups is not None and not self.units.any():
            raise ValueError("groups has only one value, so no group can be held out.")
        # A text may occur in several groups. Then it is not trained on where it is tested.
        twins = self.duplicates
        return [(train[~np.isin(twins[train], twins[test])], test) for train, test in splits]


def _joint_codes(values: Any, length: int) -> np.ndarray:
    """Number the distinct rows of one or more columns."""
    table = np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    joint = np.zeros(length, dtype=np.intp)
    for column in table.T if table.ndim == 2 else [table]:
        codes = pd.factorize(check_column(column, "strata", length))[0]
        joint = pd.factorize(joint * length + codes)[0]
    return joint


def _text_columns(X: Any) -> list[list[str]]:
    """The columns of X that hold text. A member may want any other kind of X, too."""
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biufc"):
        return []
    table = np.asarray(X, dtype=object) if hasattr(X, "shape") else np.fromiter(X, object, len(X))
    columns = []
    for column in table.reshape(len(table), -1).T:
        if any(isinstance(cell, str) for cell in column):
            cells = [cell if pd.api.types.is_scalar(cell) else str(cell) for cell in column]
            columns.append(check_texts(cells))
    # An id or a date beside the text must not make two copies of it look different.
    return [c for c in columns if sum(text.count(" ") for text in c) > len(c)] or columns
