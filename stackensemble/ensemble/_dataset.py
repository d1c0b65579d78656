"""The training rows of an ensemble, and the ways in which they are split."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import check_cv
from sklearn.preprocessing import FunctionTransformer

from .._core.base import Classifier, named_columns
from .._core.evidence import Evidence
from .._core.foreign import fit_clone
from .._core.nesting import nested
from .._core.params import is_integer
from .._core.splitting import N_FOLDS, Split, Splitter
from .._core.target import Target, check_learnable, check_target
from .._core.validation import (
    check_column,
    check_groups,
    check_rows,
    holds_text,
    is_frame,
    n_rows,
    read_texts,
    take,
    text_columns,
)
from .._core.weights import check_weights, relative_weights
from .._reuse.fingerprint import digest, names_files
from .._reuse.store import Store
from ..features.copies import find_evidence, find_evidence_in, prose_names
from ..features.corpus import Corpora, Corpus
from ..features.text_keys import fingerprints, text_keys
from ..members.training_set import TrainingSet

#: With cv="auto", no more folds are run than it takes to score this many rows, or cells.
ENOUGH_SCORED_ROWS = 50_000
ENOUGH_SCORED_CELLS = 3_000_000
#: A costly member's one hold-out: its share of the rows, and bounds on their number.
_HOLD_OUT_SHARE, FEWEST_HELD_OUT_ROWS, _MOST_HELD_OUT_ROWS = 0.1, 400, 1_500


@dataclass(frozen=True)
class RelabelledSplits:
    """A ``cv`` in which each split trains on labels of its own, as pseudo-labels need."""

    splits: list[Split]
    values: list[np.ndarray]

    def __iter__(self) -> Iterator[Split]:
        return iter(self.splits)


class Dataset:
    """The checked arguments of a fit. X is only ever selected from, never converted.

    `models` are the estimators that will be given X.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        strata: Any,
        store: Store,
        models: list[Any],
    ) -> None:
        self.X, self.store, self._models = check_rows(X), store, models
        self.all = np.arange(n_rows(self.X))
        self.target = check_target(y, len(self.all))
        weights = check_weights(sample_weight, len(self.all))
        # Rounded, so that weights in any unit give the very same fits.
        self.weights = (
            None
            if weights is None
            else relative_weights(weights, self.target.strata()).astype(np.float32)
        )
        self.groups = check_groups(groups, len(self.all))
        self.strata = None if strata is None else _joint_codes(strata, len(self.all))
        self._corpora = Corpora(self.X, store)

    def corpus(self, column: str | None = None) -> Corpus:
        """The tidy texts, or those of one text column."""
        return self._corpora[column]

    @cached_property
    def _is_text(self) -> bool:
        return holds_text(self.X)

    def check_learnable(self) -> None:
        """Refuse texts that cannot be meant, unless X has more for a member to learn from."""
        n_marked = len(text_columns(self.X))
        if self._is_text and (not n_marked or self.X.shape[1] == 2 * n_marked):
            check_learnable(self.corpus().texts, self.target)

    def training_set(self, rows: np.ndarray, full_size: int, target: Target) -> TrainingSet:
        """Those of the rows that have any weight, with their labels in `target`."""
        rows = self.with_weight(rows)
        weights = None if self.weights is None else self.weights[rows].astype(float)
        return TrainingSet(rows, target.take(rows), weights, take(self.groups, rows), full_size)

    def fit_rows(self, estimator: Any, X: Any, rows: np.ndarray) -> Any:
        """Fit a clone on some rows of X, with their groups and weights."""
        training = self.training_set(rows, len(rows), self.target)
        metadata = {"groups": training.groups, "sample_weight": training.sample_weight}
        return fit_clone(estimator, take(X, training.rows), training.target, metadata)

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
    def models_read_only_text(self) -> bool:
        return all(map(self.reads_only_text, self._models))

    @cached_property
    def evidence(self) -> Evidence:
        if self.models_read_only_text:
            return find_evidence(self.corpus(), self.all, self.target, self.groups, self.weights)
        return find_evidence_in(self.X, self.target, self.groups, self.weights, self.store)

    def reads_only_text(self, estimator: Any) -> bool:
        return not _reads_other_columns(estimator) if text_columns(self.X) else self._is_text

    @cached_property
    def key_columns(self) -> list[Any]:
        """The columns by which a text is known again, where X is a frame without marked text."""
        if self._is_text or not is_frame(self.X):
            return []
        names = list(self.X.columns)
        chosen = [name for name in named_columns(self._models, "columns") if name in names]
        return prose_names(self.X, chosen)

    @cached_property
    def keys(self) -> np.ndarray | None:
        """The hash of each row's text, if it has one. Shape (n_rows,)."""
        if self._is_text:
            return self.corpus().keys
        return text_keys(self.X, self.key_columns) if self.key_columns else None

    def fingerprints(self) -> np.ndarray | None:
        """Of the texts that are trained on."""
        rows = self.with_weight(self.all)
        return fingerprints(self.corpus().keys[rows]) if self._is_text else None

    def splitter(self, seed: int) -> Splitter:
        if self.groups is not None and (self.groups == self.groups[0]).all():
            raise ValueError("groups has only one value, so no group can be held out.")
        return Splitter(self.target.strata(), self.evidence, seed)

    def splits(self, cv: Any, seed: int) -> list[Split]:
        if isinstance(cv, str):
            enough = min(ENOUGH_SCORED_ROWS, ENOUGH_SCORED_CELLS / self.target.n_classes)
            n_used = math.ceil(N_FOLDS * enough / len(self.all))
            return self.splitter(seed).k_fold(self._folds_of_size(enough), n_used)
        if is_integer(cv) or isinstance(cv, float):
            return self.splitter(seed).split(cv)
        if isinstance(cv, RelabelledSplits):
            return cv.splits
        strata = self.target.strata()
        given = list(check_cv(cv, strata, classifier=True).split(self.X, strata, self.groups))
        if not given:
            raise ValueError("'cv' gave no splits.")
        splits = [self._separated(self.all[train], self.all[test], seed) for train, test in given]
        return [(train, test) for train, test in splits if len(train) and len(test)]

    def _separated(self, train: np.ndarray, test: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        """One of the user's splits. If it tests its own training rows, that was meant."""
        is_in_sample = np.isin(test, train).any()
        return (train, test) if is_in_sample else self.evidence.separate(train, test, seed)

    def small_hold_out(self, seed: int) -> list[Split]:
        """For a member that is trained once: a tenth of the rows, inside the first fold."""
        wanted = np.clip(_HOLD_OUT_SHARE * len(self.all), FEWEST_HELD_OUT_ROWS, _MOST_HELD_OUT_ROWS)
        return self.splitter(seed).k_fold(self._folds_of_size(wanted), 1)

    def _folds_of_size(self, n_rows: float) -> int:
        """A multiple of `N_FOLDS`, so that these folds nest in the usual ones."""
        return N_FOLDS * max(1, round(len(self.all) / n_rows / N_FOLDS))


def input_for(estimator: Any, X: Any) -> Any:
    """X for a foreign member. Of a frame with marked text, it gets that unless it picks columns."""
    if not text_columns(X) or isinstance(estimator, Classifier):
        return X
    return X if _picks_from_a_frame(estimator) else np.array(read_texts(X), dtype=object)


def _picks_from_a_frame(estimator: Any) -> bool:
    first = estimator
    while hasattr(first, "steps"):
        first = first.steps[0][1]
    return _needs_a_frame(first) or any(map(_picks_columns, nested(estimator)))


def _reads_other_columns(estimator: Any) -> bool:
    """Whether, in a frame with marked text, it may read more than that."""
    return _picks_from_a_frame(estimator) or bool(named_columns(estimator, "features"))


def _picks_columns(step: Any) -> bool:
    return isinstance(step, ColumnTransformer) or vars(step).get("columns") is not None


def _needs_a_frame(step: Any) -> bool:
    """Whether it is a function that fails on texts, as ``lambda frame: frame[["age"]]`` does."""
    try:
        if isinstance(step, FunctionTransformer) and step.func is not None:
            step.func(np.array(["a text"], dtype=object), **step.kw_args or {})
    except IndexError, TypeError, AttributeError, KeyError:
        return True
    return False


def _joint_codes(values: Any, length: int) -> np.ndarray:
    """Number the distinct rows of one or more columns."""
    table = np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    joint = np.zeros(length, dtype=np.intp)
    for column in table.T if table.ndim == 2 else [table]:
        codes = pd.factorize(check_column(column, "strata", length))[0]
        joint = pd.factorize(joint * length + codes)[0]
    return joint
