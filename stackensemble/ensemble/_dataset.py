"""The training rows of an ensemble, and the ways in which they are split."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import check_cv
from sklearn.preprocessing import FunctionTransformer

from .._core.base import Classifier, nested
from .._core.foreign import fit_as_given
from .._core.params import is_integer
from .._core.splitting import Split, Splitter
from .._core.target import check_learnable, check_target
from .._core.validation import (
    check_column,
    check_groups,
    check_rows,
    check_weights,
    n_rows,
    read_texts,
    relative_weights,
    take,
    text_columns,
)
from .._reuse.fingerprint import digest, names_files
from .._reuse.store import Store
from ..features.copies import are_draws_from_a_list, find_copies, main_text
from ..features.corpus import Corpus
from ..members.base import TrainingSet
from ..text.tidying import check_texts

#: With cv="auto", no more folds are run than it takes to score this many rows, or cells.
ENOUGH_SCORED_ROWS = 50_000
ENOUGH_SCORED_CELLS = 3_000_000


class Dataset:
    """The checked arguments of a fit. X is only ever selected from, never converted."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, strata: Any, store: Store
    ) -> None:
        self.X, self.store = check_rows(X), store
        self.all = np.arange(n_rows(self.X))
        self.target = check_target(y, len(self.all))
        weights = check_weights(sample_weight, len(self.all))
        # Rounded, so that weights in any unit give the very same fits.
        self.weights = None if weights is None else relative_weights(weights).astype(np.float32)
        self.groups = check_groups(groups, len(self.all))
        self.strata = None if strata is None else _joint_codes(strata, len(self.all))
        self._corpora: dict[str | None, Corpus] = {}

    def corpus(self, column: str | None = None) -> Corpus:
        """The tidy texts, or those of one text column."""
        if column not in self._corpora:
            texts = check_texts(self.X if column is None else self.X[column])
            self._corpora[column] = Corpus(texts, self.store)
        return self._corpora[column]

    @cached_property
    def _is_text(self) -> bool:
        if text_columns(self.X):
            return True
        if getattr(self.X, "shape", ())[1:] not in ((), (1,)) or hasattr(self.X, "tocsr"):
            return False
        cells = self.X if isinstance(self.X, list) else np.asarray(self.X, dtype=object).ravel()
        return all(isinstance(cell, str) or _is_missing(cell) for cell in cells)

    def check_learnable(self) -> None:
        """Refuse texts that cannot be meant, unless X has more for a member to learn from."""
        n_marked = len(text_columns(self.X))
        if self._is_text and (not n_marked or self.X.shape[1] == 2 * n_marked):
            check_learnable(self.corpus().texts, self.target)

    def training_set(self, rows: np.ndarray, full_size: int) -> TrainingSet:
        """Those of the rows that have any weight."""
        rows = self.with_weight(rows)
        weights = None if self.weights is None else self.weights[rows].astype(float)
        return TrainingSet(
            rows, self.target.take(rows), weights, take(self.groups, rows), full_size
        )

    def fit_rows(self, estimator: Any, X: Any, rows: np.ndarray) -> Any:
        """Fit a clone on some rows of X, with their groups and with y as the user wrote it."""
        metadata = {} if self.groups is None else {"groups": self.groups[rows]}
        return fit_as_given(estimator, take(X, rows), self.target.take(rows).to_user(), metadata)

    def with_weight(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.weights is None else rows[self.weights[rows] > 0]

    @cached_property
    def labels_digest(self) -> str | None:
        return digest(self.target, self.weights, self.groups, self.strata)

    @cached_property
    def digest(self) -> str | None:
        """Of X as foreign members get it."""
        return None if not hasattr(self.X, "tocsr") and names_files(self.X) else digest(self.X)

    @cached_property
    def copies(self) -> np.ndarray:
        """A number for each row, equal for rows whose texts are much the same."""
        if self._is_text:
            return find_copies(self.corpus())
        texts = main_text(self.X)
        return self.all if texts is None else find_copies(Corpus(texts, self.store))

    @cached_property
    def texts_recur(self) -> bool:
        """Whether new rows will be copies too. Held-out rows must then be, to stand for them."""
        strata = self.target.strata()
        if self.copies.max() + 1 == len(self.all):
            return False
        one_text_a_class = len(np.unique(self.copies * len(self.all) + strata)) == len(set(strata))
        return one_text_a_class or are_draws_from_a_list(self.copies, strata)

    def splitter(self, seed: int) -> Splitter:
        if self.groups is not None and (self.groups == self.groups[0]).all():
            raise ValueError("groups has only one value, so no group can be held out.")
        copies = self.all if self.texts_recur else self.copies
        return Splitter(self.target.strata(), copies, self.groups, seed)

    def splits(self, cv: Any, seed: int) -> list[Split]:
        if isinstance(cv, str):
            enough = min(ENOUGH_SCORED_ROWS, ENOUGH_SCORED_CELLS / self.target.n_classes)
            n_folds = 5 * max(1, round(len(self.all) / enough / 5))
            return self.splitter(seed).k_fold(n_folds, math.ceil(5 * enough / len(self.all)))
        if is_integer(cv) or isinstance(cv, float):
            return self.splitter(seed).split(cv)
        strata = self.target.strata()
        given = check_cv(cv, strata, classifier=True).split(self.X, strata, self.groups)
        if splits := [(self.all[train], self.all[test]) for train, test in given]:
            return splits
        raise ValueError("'cv' gave no splits.")

    def small_hold_out(self, seed: int) -> list[Split]:
        """For a member that is trained once: a tenth of the rows, inside the first fold."""
        wanted = np.clip(len(self.all) / 10, 400, 1_500)
        return self.splitter(seed).k_fold(5 * max(1, round(len(self.all) / wanted / 5)), 1)


def input_for(estimator: Any, X: Any) -> Any:
    """X for a foreign member. Of a frame with marked text, it gets that unless it picks columns."""
    if not text_columns(X) or isinstance(estimator, Classifier):
        return X
    first = estimator
    while hasattr(first, "steps"):
        first = first.steps[0][1]
    if _needs_a_frame(first) or any(map(_picks_columns, nested(estimator))):
        return X
    return np.array(read_texts(X), dtype=object)


def _picks_columns(step: Any) -> bool:
    return isinstance(step, ColumnTransformer) or vars(step).get("columns") is not None


def _needs_a_frame(step: Any) -> bool:
    """Whether it is a function that fails on texts, as ``lambda frame: frame[["age"]]`` does."""
    try:
        if isinstance(step, FunctionTransformer) and step.func is not None:
            step.func(np.array(["a text"], dtype=object), **step.kw_args or {})
    except (IndexError, TypeError, AttributeError, KeyError):
        return True
    return False


def _is_missing(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _joint_codes(values: Any, length: int) -> np.ndarray:
    """Number the distinct rows of one or more columns."""
    table = np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    joint = np.zeros(length, dtype=np.intp)
    for column in table.T if table.ndim == 2 else [table]:
        codes = pd.factorize(check_column(column, "strata", length))[0]
        joint = pd.factorize(joint * length + codes)[0]
    return joint
