"""What every estimator has in common: checked parameters, an all-or-nothing fit, its pickle."""

import copy
import pickle
import pkgutil
import sys
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from .label_checks import refuse_respelt_labels
from .nesting import nested
from .params import COLUMNS, Rule, as_names, check_params
from .persistence import seal, unseal
from .target import LABELS, Target, decide, probabilities, read_target
from .validation import are_positions, is_frame, named_by_position
from .weights import check_weights

_PACKAGE = __name__.partition(".")[0]


def atomic[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Check the parameters, then fit a blank copy and adopt its state only if that succeeds."""

    @wraps(fit)
    def atomic_fit(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        if self._is_optimized_:
            raise ValueError(
                f"This {type(self).__name__} came from optimize_for_inference, so it only "
                "predicts. Fit the original model, or sklearn.base.clone of this one."
            )
        self._check_params()
        draft = self._blank()
        fit(draft, *args, **kwargs)
        X = args[0] if args else kwargs.get("X")
        if is_frame(X) and all(isinstance(name, str) for name in X.columns):  # type: ignore[union-attr]
            draft.feature_names_in_ = np.array(list(X.columns), dtype=object)  # type: ignore[union-attr]
        draft._check_declared()
        draft._unscored_ = [True] * self._is_clone
        self.__dict__ = draft.__dict__
        return self

    return cast(Fit, atomic_fit)


class Estimator(BaseEstimator, metaclass=ABCMeta):
    """Base of all public estimators. Whatever a fit learns has a name that ends in "_"."""

    #: By parameter, what `fit` accepts.
    _rules: ClassVar[dict[str, Rule]] = {}
    #: The fitted attributes that this class adds to its bases'. They are its stored format.
    _stored: ClassVar[tuple[str, ...]] = ("feature_names_in_", "_is_optimized_")
    #: Parameters that may be given already fitted, and then stay so through `clone`.
    _pretrained: ClassVar[tuple[str, ...]] = ()
    #: Whether it fills the machine by itself, so that it must not run in a local pool of workers.
    #: A member that does so also watches `TrainingSet.budget` as it goes.
    _uses_all_cores = False
    _is_clone = False
    _is_optimized_ = False
    _unscored_: list[bool]
    #: A name for the fit that an ensemble gave it, under which its scores may be cached.
    _fit_name_: str | None = None
    feature_names_in_: np.ndarray

    def _download(self) -> None:
        """Fetch the files that a fit will need. A time limit does not count the wait."""

    def _keep_pretrained(self, fitted: Any) -> None:
        """Take over what a fitted twin learnt without labels, if an ensemble should keep that."""

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        """The ways to store it for predicting, smallest first. Each is the attributes to replace.

        The last one must keep its answers. The others are used only if they pass a check.
        """
        return [{}]

    @classmethod
    def _stored_names(cls) -> set[str]:
        return {name for base in cls.__mro__ for name in vars(base).get("_stored", ())}

    @classmethod
    def _is_ours(cls) -> bool:
        """False for a user's subclass."""
        return cls.__module__.startswith(f"{_PACKAGE}.")

    def _check_declared(self) -> None:
        """So that no attribute enters the stored format unnoticed."""
        fitted = {name for name in vars(self) if name.endswith("_")}
        if self._is_ours() and (unknown := fitted - self._stored_names()):
            raise TypeError(f"Add {sorted(unknown)} to {type(self).__name__}._stored.")

    def _check_params(self) -> None:
        check_params(type(self).__name__, self._rules, vars(self))

    def _blank(self) -> Self:
        """An unfitted twin that shares this one's parameters."""
        twin = object.__new__(type(self))
        twin.__dict__ = {name: v for name, v in vars(self).items() if not name.endswith("_")}
        return twin

    def _is_being_scored(self) -> bool:
        """True once: for the first prediction after the fit of a clone.

        That is how a search scores a candidate, on rows that its other candidates will get too, so
        an encoder's work on them is worth caching. A service's predictions must not fill the cache.
        scikit-learn passes nothing that tells the two apart, so this has to be inferred. A wrong
        guess costs only some time or some cache, and never changes an answer.
        """
        try:
            return self._unscored_.pop()
        except AttributeError, IndexError:
            return False

    def _with_fitted_names(self, X: Any) -> Any:
        """X, with names for any columns that have only positions. Another name is refused.

        They are those of the fit, in its order: all of them, or only its text columns.
        """
        fitted = list(vars(self).get("feature_names_in_", ()))
        if not fitted or are_positions(fitted) or not is_frame(X):
            return X
        if are_positions(X.columns):
            X = named_by_position(X, fitted)
            texts = named_columns(self, "columns")
            X = named_by_position(X, [name for name in fitted if name in texts])
        if len(fitted) == len(X.columns) == 1 and X.columns[0] != fitted[0]:
            raise ValueError(
                f"X has the column {X.columns[0]!r}, but this {type(self).__name__} was fitted on "
                f"{fitted[0]!r}. Rename it, or pass it as a Series if it holds the same texts."
            )
        return X

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        for name in self._pretrained:
            # A shallow copy is enough to isolate ours, since a fit replaces and never edits state.
            if is_fitted(helper := getattr(self, name)):
                copier = copy.copy if isinstance(helper, Estimator) else copy.deepcopy
                setattr(twin, name, copier(helper))
        return twin

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._is_ours():
            return super().__reduce_ex__(protocol)
        if getattr(sys.modules[_PACKAGE], type(self).__name__, None) is not type(self):
            raise pickle.PicklingError(f"Export {type(self).__name__} in {_PACKAGE}/__init__.py.")
        return object.__new__, (PublicName(type(self).__name__),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        passing = "_is_clone", "_unscored_", "_fit_name_"
        return seal({name: value for name, value in vars(self).items() if name not in passing})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(unseal(state, type(self)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        return tags


class PublicName:
    """Pickles as a class or function under its top-level name, so that its module can move."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"{_PACKAGE}:{self.name}",)


class Classifier(ClassifierMixin, Estimator):
    """A classifier defined by one score for each class, from which all its answers follow."""

    _stored: ClassVar[tuple[str, ...]] = ("classes_", "_target_form_", "_training_texts_")

    classes_: np.ndarray
    _target_form_: str
    #: The fingerprints of the texts that `fit` was given. They show when a frozen model is judged
    #: on its own training rows.
    _training_texts_: np.ndarray | None = None

    @abstractmethod
    def _decision_scores(self, X: Any) -> np.ndarray:
        """Shape (n_rows, n_classes). The largest wins; a tag is given if it is above 0."""

    def _to_logits(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _adopt_classes(self, target: Target) -> None:
        self.classes_, self._target_form_ = target.classes, target.form

    @property
    def _multilabel(self) -> bool:
        return self._target_form_ != LABELS

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each class. For two classes, one column: above 0 means ``classes_[1]``."""
        scores = self._checked_scores(X)
        return scores if self._multilabel else decision_values(scores)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each class or tag, in the order of ``classes_``."""
        return probabilities(self._to_logits(self._checked_scores(X)), self._multilabel)

    def predict(self, X: Any) -> Any:
        """Give the label, or the tags, that `decision_function` favours, in the form of y."""
        return with_index_of(X, self._decide(self._checked_scores(X)).to_user())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of texts whose label, or whole set of tags, is right."""
        return share_right(y, self._decide(self._checked_scores(X)), sample_weight)

    def _decide(self, scores: np.ndarray) -> Target:
        """`scores` has shape (n_rows, n_classes)."""
        return Target(self.classes_, decide(scores, self._multilabel), self._target_form_)

    def _checked_scores(self, X: Any) -> np.ndarray:
        self._require_fitted()
        X = self._with_fitted_names(X)
        return self._decision_scores(X)

    def _require_fitted(self) -> None:
        if "classes_" not in vars(self):  # The full check is slow for one text at a time.
            check_is_fitted(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def with_index_of(X: Any, predicted: Any) -> Any:
    if isinstance(predicted, pd.DataFrame) and isinstance(X, pd.DataFrame | pd.Series):
        predicted.index = X.index
    return predicted


def share_right(y: Any, predicted: Target, sample_weight: Any) -> float:
    truth, predicted = align(y, predicted)
    weights = check_weights(sample_weight, len(truth))
    return float(accuracy_score(truth.values, predicted.values, sample_weight=weights))


def align(y: Any, predicted: Target) -> tuple[Target, Target]:
    """The truth and some predictions over one list of classes: the model's, then any others."""
    truth, known = read_target(y, len(predicted)), predicted.classes
    if predicted.multilabel and not truth.multilabel and np.ndim(y) == 2:
        truth = Target(truth.classes, truth.indicator(), predicted.form)  # One tag in each row.
    if truth.multilabel != predicted.multilabel:
        kinds = "single labels", "tags"
        raise ValueError(
            f"y holds {kinds[truth.multilabel]}, but the model gives {kinds[predicted.multilabel]}."
        )
    by_position = truth.multilabel and not (truth.names_its_tags and predicted.names_its_tags)
    if by_position and truth.n_classes == len(known):
        return Target(known, truth.values, predicted.form), predicted
    if truth.n_classes and isinstance(truth.classes[0], str) != isinstance(known[0], str):
        given, own = truth.classes.tolist()[0], known.tolist()[0]
        raise ValueError(
            f"The labels of y and of the model are of different types: {given!r:.50} and {own!r}."
        )
    unknown = truth.classes[pd.Index(known).get_indexer(truth.classes) < 0]
    refuse_respelt_labels(unknown.tolist(), known.tolist())
    classes = np.concatenate([known, unknown]) if len(unknown) else known
    places = pd.Index(classes).get_indexer(truth.classes)
    if not truth.multilabel:
        return Target(classes, places[truth.values]), Target(classes, predicted.values)
    true, said = np.zeros((2, len(truth), len(classes)), dtype=bool)
    true[:, places], said[:, : len(known)] = truth.values, predicted.values
    return Target(classes, true, predicted.form), Target(classes, said, predicted.form)


def decision_values(scores: np.ndarray) -> np.ndarray:
    """Scores as `decision_function` gives them for labels: two classes share one value."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def per_class(scores: np.ndarray, n_classes: int) -> np.ndarray:
    """Spread the single column of a two-class model over both classes."""
    return scores * np.array([-0.5, 0.5]) if scores.shape[1] < n_classes else scores


def widen(scores: np.ndarray, own: np.ndarray, classes: np.ndarray, margins: bool) -> np.ndarray:
    """Give scores of the classes `own` a column for each of `classes`, with the others lowest."""
    if len(own) == len(classes) and (own == classes).all():
        return scores
    columns = pd.Index(classes).get_indexer(own)
    if (columns < 0).any():
        raise ValueError(f"It knows the classes {own.tolist()}, but y has {classes.tolist()}.")
    wide = np.zeros((len(scores), len(classes)))
    wide += scores.min(axis=1, keepdims=True) - 1 if margins else 0
    wide[:, columns] = scores
    return wide


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError, TypeError:
        return False
    return True


def nested_of[T](kind: type[T], estimator: Any) -> list[T]:
    """The estimators of one kind among `nested`."""
    return [part for part in nested(estimator) if isinstance(part, kind)]


def named_columns(estimator: Any, *parameters: str) -> list[Any]:
    """The columns that some parameters name, at any depth."""
    values = [vars(part).get(name) for part in nested(estimator) for name in parameters]
    return list(dict.fromkeys(name for v in values if COLUMNS.accepts(v) for name in as_names(v)))


def keep_pretrained(original: Any, twin: Any) -> Any:
    """Give a clone back whatever was pre-trained in the original, at any depth."""
    for old, new in zip(nested(original), nested(twin), strict=False):
        if new is not old and isinstance(new, Estimator) and is_fitted(old):
            new._keep_pretrained(old)
    return twin


def clone_member(estimator: Any) -> Any:
    return keep_pretrained(estimator, clone(estimator))
