"""The target: one label for each row, or any number of tags."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from .label_checks import check_spellings
from .persistence import Record
from .validation import check_column, check_length, is_frame, refuse_missing

MAX_CLASSES = 2_000
#: The form of a single-label y. Those of tags are "array", "sparse", "frame", "lists" and "sets".
LABELS = "labels"

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
#: More fractional labels than this are a regression. Half steps, as from 0 to 10, may be more.
_MOST_FRACTIONAL_CLASSES, _MOST_HALF_STEPS = 10, 21
#: Over this many labels, in this share of the rows, y is taken for an id column.
_MANY_CLASSES, _SHARE_OF_IDS = 200, 0.95


@dataclass(frozen=True)
class Target(Record, tag="target"):
    """A checked y.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels or the tags, as the user wrote them.
    values : ndarray of shape (n_rows,), or boolean (n_rows, n_classes) for tags
        Each row's position in `classes`, or whether it has each tag.
    form : str
        How y was given, and so how predictions are returned.
    ranks : ndarray of shape (n_classes,) or None
        Each class's place in the order that an ordered categorical y gave.
    """

    classes: np.ndarray
    values: np.ndarray
    form: str = LABELS
    ranks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def multilabel(self) -> bool:
        return self.form != LABELS

    @property
    def names_its_tags(self) -> bool:
        return self.form not in (LABELS, "array", "sparse")

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    def take(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])

    def indicator(self, columns: Any = slice(None)) -> np.ndarray:
        """Whether each row has each of some classes, of shape (n_rows, n_columns)."""
        if self.multilabel:
            return self.values[:, columns]
        return self.values[:, None] == np.arange(self.n_classes)[columns]

    def sparse_indicator(self) -> sparse.csr_array:
        if self.multilabel:
            return sparse.csr_array(self.values, dtype=float)
        cells = np.ones(len(self)), self.values, np.arange(len(self) + 1)
        return sparse.csr_array(cells, (len(self), self.n_classes))

    def counts(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The number of rows, or their total weight, in each class."""
        if self.multilabel:
            return self.values.sum(axis=0) if weights is None else weights @ self.values
        return np.bincount(self.values, weights, self.n_classes)

    def observed(self) -> Self:
        """Without the labels that no row has. A tag stays even if no row has it."""
        if self.multilabel:
            return self
        present, codes = np.unique(self.values, return_inverse=True)
        ranks = None if self.ranks is None else self.ranks[present]
        return replace(self, classes=self.classes[present], values=codes, ranks=ranks)

    def strata(self) -> np.ndarray:
        """A number for each row to stratify on: its label, or its rarest tag."""
        if not self.multilabel:
            return self.values
        order = np.argsort(self.counts(), kind="stable")
        ranked = self.values[:, order]
        return np.where(ranked.any(axis=1), ranked.argmax(axis=1), self.n_classes)

    def to_user(self) -> Any:
        """The rows in the form in which y was given."""
        if not self.multilabel:
            return self.classes[self.values]
        if self.form in ("lists", "sets"):
            kind = list if self.form == "lists" else set
            return [kind(self.classes[row].tolist()) for row in self.values]
        cells = self.values.astype(int)
        if self.form == "frame":
            return pd.DataFrame(cells, columns=self.classes)
        return sparse.csr_matrix(cells) if self.form == "sparse" else cells

    def to_sklearn(self) -> np.ndarray:
        """The rows as scikit-learn's estimators and metrics take them."""
        return self.values.astype(int) if self.multilabel else self.classes[self.values]


def probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    return special.expit(logits) if multilabel else special.softmax(logits, axis=-1)


def decide(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    """The `Target.values` that scores of shape (n_rows, n_classes) favour."""
    return scores > 0 if multilabel else scores.argmax(axis=1)


def log_losses(logits: np.ndarray, target: Target) -> np.ndarray:
    """The log loss of each row, of shape (n_rows,)."""
    if target.multilabel:
        return -special.log_expit(np.where(target.values, logits, -logits)).sum(axis=1)
    return -special.log_softmax(logits, axis=1)[np.arange(len(target)), target.values]


def is_fractional(classes: np.ndarray) -> bool:
    """Whether these are labels such as 3.5, which scikit-learn takes for a regression."""
    return classes.dtype.kind == "f" and bool((classes % 1).any())


def check_target(y: Any, length: int) -> Target:
    """Read a y to learn from."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if length == 0:
        raise ValueError("X has no rows. Pass at least one text of each of two classes.")
    target = read_target(y, length)
    classes = target.classes
    if target.multilabel and (target.values == target.values[0]).all():
        raise ValueError("Every row of y has the same tags. Pass rows that differ.")
    if isinstance(classes[0], str):
        blank = np.flatnonzero([not label.strip() for label in classes])
        if target.multilabel and len(blank):
            raise ValueError('y has a blank tag, as "".split(",") gives. Pass [] for no tags.')
        refuse_missing(target.indicator(blank).any(axis=1), "y")
        check_spellings(classes.tolist(), are_tags=target.multilabel)
    if not target.multilabel:
        _check_labels(classes, length)
    return target


def read_target(y: Any, length: int) -> Target:
    """Read any y, whatever classes it has."""
    if sparse.issparse(y):
        _limit_tags(y.shape[1])
        return _read_indicator(y.toarray(), np.arange(y.shape[1]), "sparse", length)
    shape: Any = getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        if is_frame(y):
            return _read_indicator(
                np.asarray(y), np.array(list(y.columns), object), "frame", length
            )
        return _read_indicator(np.asarray(y), np.arange(shape[1]), "array", length)
    column = y[y.columns[0]] if is_frame(y) and shape[1] else y
    rows = column.to_list() if hasattr(column, "to_list") else column
    if isinstance(rows, _COLLECTIONS) and _holds_tags(rows):
        return _read_tags(list(rows), length)
    labels = check_column(y, "y", length)
    codes, classes = pd.factorize(labels, sort=True)
    return Target(np.asarray(classes, dtype=labels.dtype), codes, ranks=_ranks(column, classes))


def _ranks(column: Any, classes: np.ndarray) -> np.ndarray | None:
    """From pandas' ordered categorical, or Polars' Enum."""
    dtype: Any = getattr(column, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return pd.Index(list(dtype.categories)).get_indexer(classes)
    return None


def _holds_tags(rows: Any) -> bool:
    """Lists of exactly one label each are a column of labels, as in scikit-learn."""
    if getattr(rows, "ndim", 1) != 1 or getattr(rows, "dtype", object) != np.dtype(object):
        return False
    return any(
        isinstance(row, _COLLECTIONS) and (len(row) != 1 or isinstance(row, set | frozenset))
        for row in rows
    )


def _read_tags(rows: list[Any], length: int) -> Target:
    check_length(len(rows), "y", length)
    for number, row in enumerate(rows):
        if not isinstance(row, _COLLECTIONS):
            raise ValueError(
                f"y holds lists of tags, but row {number} is {row!r:.50}. Pass a list for every "
                "row, and [] for one without tags."
            )
    sizes = [len(row) for row in rows]
    tags = check_column([tag for row in rows for tag in row], "A tag", sum(sizes))
    form = "sets" if isinstance(rows[0], set | frozenset) else "lists"
    is_table = form == "lists" and min(sizes) == max(sizes) > 1 and tags.dtype.kind in "biuf"
    if is_table and np.isin(tags, (0, 1)).all():
        return _read_indicator(tags.reshape(length, -1), np.arange(sizes[0]), "array", length)
    codes, classes = pd.factorize(tags, sort=True)
    _limit_tags(len(classes))
    values = np.zeros((length, len(classes)), dtype=bool)
    values[np.arange(length).repeat(sizes), codes] = True
    return Target(np.asarray(classes, dtype=tags.dtype), values, form)


def _read_indicator(cells: np.ndarray, classes: np.ndarray, form: str, length: int) -> Target:
    """`cells` has shape (n_rows, n_tags)."""
    check_length(len(cells), "y", length)
    _limit_tags(len(classes))
    refuse_missing(pd.isna(cells).any(axis=1), "y")
    if cells.dtype.kind in "US" or not ((cells == 0) | (cells == 1)).all():
        raise ValueError(
            f"y has {len(classes)} columns, so they must be tags, holding only 0 and 1. For "
            "several targets use MultiOutputClassifier."
        )
    return Target(classes, cells.astype(bool), form)


def _limit_tags(n_tags: int) -> None:
    if n_tags > MAX_CLASSES:
        raise ValueError(f"y has {n_tags:,} different tags, and the limit is {MAX_CLASSES:,}.")


def _check_labels(classes: np.ndarray, length: int) -> None:
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. Pass at least two.")
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError("y holds infinity, which is not a label.")
    if is_fractional(classes):
        most = _MOST_FRACTIONAL_CLASSES if (classes % 0.5).any() else _MOST_HALF_STEPS
        if len(classes) > most:
            raise ValueError(
                f"y looks continuous: it has {len(classes)} different values, from {classes[0]} "
                f"to {classes[-1]}. Use a regressor, or round them to fewer classes. If they are "
                "the names of classes, pass them as strings."
            )
    if len(classes) > MAX_CLASSES or len(classes) > max(_MANY_CLASSES, _SHARE_OF_IDS * length):
        raise ValueError(
            f"y has {len(classes):,} different labels in {length:,} rows: is it an id column, or "
            f"are X and y swapped? The limit is {MAX_CLASSES:,} classes and, above 200, 95% of "
            "the rows."
        )


def check_learnable(texts: list[str], target: Target) -> None:
    """Refuse tidy texts that cannot be what the caller meant."""
    distinct = set(texts)
    if distinct == {""}:
        raise ValueError("Every text in X is empty or missing. Is it the right column?")
    if not target.multilabel and 1 < len(distinct) < target.n_classes:
        raise ValueError(
            f"y has {target.n_classes} classes, but X has only {len(distinct)} different texts: "
            "is it an id column, or are X and y swapped?"
        )


def check_class_weight(class_weight: Any, classes: np.ndarray) -> None:
    """As in scikit-learn, an unknown name is wrong only if some class is left without a weight."""
    if isinstance(class_weight, dict):
        known = classes.tolist()
        if (unknown := class_weight.keys() - known) and known - class_weight.keys():
            raise ValueError(f"'class_weight' names {unknown}, but the classes are {known}.")


def class_factors(class_weight: Any, target: Target, weights: np.ndarray | None) -> np.ndarray:
    """The weight of each class; for a tag, of a row that has it against one that does not."""
    if class_weight != "balanced":
        given = class_weight or {}
        return np.array([given.get(label, 1) for label in target.classes.tolist()], dtype=float)
    totals = target.counts(weights)
    if target.multilabel:
        others = (len(target) if weights is None else weights.sum()) - totals
        return (others + 1) / (totals + 1)
    return totals[totals > 0].mean() / np.where(totals > 0, totals, 1)
