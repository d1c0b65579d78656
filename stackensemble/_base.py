"""What every estimator has in common: checked parameters, an all-or-nothing fit, its pickle."""

import copy
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ._params import Rule, check_params
from ._persistence import seal, unseal
from ._validation import (
    all_classes,
    check_column,
    check_labels,
    check_rows,
    check_texts,
    check_weights,
    n_rows,
    read_texts,
    take,
    tidy,
)

Fit = TypeVar("Fit", bound=Callable[..., Any])

CHUNK_ROWS = 10_000
CHUNK_CHARACTERS = 500_000


def atomic(fit: Fit) -> Fit:
    """Check the parameters, then fit a blank copy and adopt its state only if that succeeds."""

    @wraps(fit)
    def atomic_fit(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        self._check_params()
        draft = object.__new__(type(self))
        draft.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")}
        fit(draft, *args, **kwargs)
        self.__dict__ = draft.__dict__
        return self

    return cast(Fit, atomic_fit)


class Estimator(BaseEstimator):
    """Base of all public estimators. Whatever a fit learns has a name that ends in "_"."""

    _rules: ClassVar[dict[str, Rule]] = {}
    #: Parameters that may be given already fitted, and then stay so through `clone`.
    _pretrained: ClassVar[tuple[str, ...]] = ()

    def _check_params(self) -> None:
        check_params(type(self).__name__, self._rules, vars(self))

    def __sklearn_clone__(self) -> Self:
        kept = {name: getattr(self, name) for name in self._pretrained}
        kept = {name: helper for name, helper in kept.items() if is_fitted(helper)}
        twin = super().__sklearn_clone__()
        # A shallow copy is enough to isolate ours, since a fit replaces and never edits state.
        for name, helper in kept.items():
            copier = copy.copy if isinstance(helper, Estimator) else copy.deepcopy
            setattr(twin, name, copier(helper))
        return twin

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return seal(dict(vars(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(unseal(state, type(self).__name__))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        return tags


class StatelessMixin:
    """For transformers that learn nothing, and so work without a fit."""

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and the texts. Nothing is learnt."""
        self._read(X)
        return self

    def _read(self, X: Any) -> list[str]:
        return read_texts(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.requires_fit = False
        return tags


class TextToTextMixin(StatelessMixin):
    def set_output(self, *, transform: Any = None) -> Self:
        """Do nothing: the result stays one-dimensional, which is what vectorisers expect."""
        return self


class Classifier(ClassifierMixin, Estimator):
    """A classifier defined by one score a class, from which all its answers follow."""

    classes_: np.ndarray

    def _class_scores(self, X: Any) -> np.ndarray:
        """Scores of shape (n_texts, n_classes), of which the largest wins."""
        raise NotImplementedError

    def _logits(self, X: Any) -> np.ndarray:
        return self._class_scores(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each class. For two classes, one column: above 0 means ``classes_[1]``."""
        self._require_fitted()
        return decision_values(self._class_scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each class, in the order of ``classes_``."""
        self._require_fitted()
        return softmax(self._logits(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give the label that `decision_function` favours."""
        self._require_fitted()
        return self.classes_[self._class_scores(X).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of texts that are labelled correctly."""
        predicted = self.predict(X)
        y = check_column(y, "y", len(predicted))
        if len(y) and isinstance(y[0], str) != isinstance(predicted[0], str):
            raise ValueError(f"y holds {y[0]!r:.50}, but the classes are like {predicted[0]!r}.")
        return float(np.average(predicted == y, weights=check_weights(sample_weight, len(y))))

    def _require_fitted(self) -> None:
        if not hasattr(self, "classes_"):  # The full check is slow for one text at a time.
            check_is_fitted(self, "classes_")


class TextClassifier(Classifier):
    """A member. Subclasses see only tidy texts and class codes, and score them in chunks."""

    class_weight: Any

    def _fit(self, texts: list[str], codes: np.ndarray, weights: np.ndarray | None) -> None:
        raise NotImplementedError

    def _score_texts(self, texts: list[str]) -> np.ndarray:
        raise NotImplementedError

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from texts X and their labels y, optionally with a weight for each row."""
        texts = check_texts(X)
        self.classes_, codes = check_labels(y, len(texts))
        weights = check_weights(sample_weight, len(texts))
        factors = _class_factors(self.class_weight, self.classes_, codes, weights)
        if self.class_weight:
            weights = factors[codes] * (1 if weights is None else weights)
        if weights is not None and not weights.all():  # A row of no weight is not there.
            rows = np.flatnonzero(weights)
            texts, weights, factors = (
                take(texts, rows),
                weights[rows],
                factors[np.unique(codes[rows])],
            )
            self.classes_, codes = check_labels(self.classes_[codes[rows]], len(rows))
        self.class_weight_ = factors
        self._fit(texts, codes, weights)
        return self

    def _class_scores(self, X: Any) -> np.ndarray:
        texts = read_texts(X)
        scores = np.empty((len(texts), len(self.classes_)))
        for chunk in chunks(texts):
            scores[chunk] = self._score_texts([tidy(text) for text in texts[chunk]])
        return scores


def _class_factors(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    if not class_weight:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(codes, weights)
        return totals[totals > 0].mean() / np.where(totals > 0, totals, 1)
    # As in scikit-learn, an unknown name is wrong only if it leaves some class without a weight.
    labels = classes.tolist()
    known = list(all_classes.get()) or labels
    if (unknown := class_weight.keys() - known) and known - class_weight.keys():
        raise ValueError(f"'class_weight' names {unknown}, but the classes are {known}.")
    return np.array([class_weight.get(label, 1) for label in labels], dtype=float)


def chunks(texts: list[str]) -> Iterator[slice]:
    """Cut a list into runs that are bounded in rows and in characters."""
    start = characters = 0
    for end, text in enumerate(texts, 1):
        characters += len(text)
        if characters >= CHUNK_CHARACTERS or end - start == CHUNK_ROWS or end == len(texts):
            yield slice(start, end)
            start, characters = end, 0


def row_chunks(X: Any) -> Iterator[Any]:
    """Cut any kind of X into runs of rows."""
    X = check_rows(X)
    length = n_rows(X)
    if 0 < length <= CHUNK_ROWS:
        yield X
        return
    for start in range(0, length, CHUNK_ROWS):
        yield take(X, np.arange(start, min(start + CHUNK_ROWS, length)))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def decision_values(scores: np.ndarray) -> np.ndarray:
    """Scores as `decision_function` gives them: two classes share one value."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def per_class(scores: np.ndarray) -> np.ndarray:
    """Spread the single column of a two-class model over both classes."""
    return scores * np.array([-0.5, 0.5]) if scores.shape[1] == 1 else scores


def widen(
    scores: np.ndarray, columns: np.ndarray, n_classes: int, *, margins: bool = True
) -> np.ndarray:
    """Place margins, or probabilities, in their columns, with every other class below them."""
    unseen = scores.min(axis=1, keepdims=True) - 1 if margins else 0
    wide = np.zeros((len(scores), n_classes)) + unseen
    wide[:, columns] = scores
    return wide


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except (NotFittedError, TypeError):
        return False
    return True
