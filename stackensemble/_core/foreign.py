"""Talk to an arbitrary classifier: pass it labels and metadata, and read its scores."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn import config_context
from sklearn.base import is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from .base import Classifier, align, clone_member, per_class, widen
from .nesting import nested
from .target import Target, check_class_weight, is_fractional, probabilities
from .validation import n_rows

METHODS = ("decision_function", "predict_proba", "predict")
PROBABILITIES_FIRST = ("predict_proba", "decision_function", "predict")

#: Bounds that keep one certain answer from giving an infinite loss.
_LEAST_PROBABILITY, _LARGEST_LOGIT = 1e-7, 30
_ERROR_KINDS = (ImportError, OSError, MemoryError, ValueError, TypeError)


@contextmanager
def naming_errors(member: str) -> Iterator[None]:
    """Put a member's name on any error, keeping its broad kind."""
    try:
        yield
    except Exception as error:
        kind = next((kind for kind in _ERROR_KINDS if isinstance(error, kind)), RuntimeError)
        raise kind(f"Member {member!r} failed with {type(error).__name__}: {error}") from error


def end_of_pipelines(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def last_step(estimator: Any) -> Any:
    """What makes the predictions, inside any Pipelines, searches and frozen wrappers."""
    estimator = end_of_pipelines(estimator)
    if isinstance(estimator, FrozenEstimator) or _is_search(estimator):
        return last_step(estimator.estimator)
    return estimator


def _is_search(estimator: Any) -> bool:
    return all(hasattr(estimator, name) for name in ("estimator", "refit", "cv"))


def refuse_regressor(estimator: Any) -> None:
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        name = type(last_step(estimator)).__name__
        raise ValueError(f"{name} is a regressor, and a classifier is needed.")


def fit_keyword(estimator: Any, name: str) -> str | None:
    """The keyword under which the estimator's fit takes this metadata, if it does."""
    if isinstance(estimator, FrozenEstimator):  # It learns nothing, so weights cannot be lost.
        return name if name == "sample_weight" else None
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        inner = fit_keyword(last, name)
        return inner and f"{step}__{inner}"
    if has_fit_parameter(estimator, name):
        return name
    if _is_search(estimator):
        if name == "groups" and hasattr(estimator.cv, "get_metadata_routing"):
            return name if estimator.cv.get_metadata_routing().consumes("split", [name]) else None
        return fit_keyword(estimator.estimator, name)
    takes_any = any(
        parameter.kind is parameter.VAR_KEYWORD
        for parameter in inspect.signature(estimator.fit).parameters.values()
    )
    if takes_any and name == "sample_weight" and hasattr(estimator, "named_estimators"):
        voters = [voter for voter in estimator.named_estimators.values() if voter != "drop"]
        return name if all(fit_keyword(voter, name) == name for voter in voters) else None
    return None


def labels_for(estimator: Any, classes: np.ndarray) -> np.ndarray:
    """The user's own labels, or their positions for an estimator that would refuse them."""
    final = last_step(estimator)
    if isinstance(final, Classifier) and not any(map(_is_search, nested(estimator))):
        return classes
    return np.arange(len(classes)) if _is_xgboost(estimator) or is_fractional(classes) else classes


def _is_xgboost(estimator: Any) -> bool:
    return any(type(part).__module__.startswith("xgboost") for part in nested(estimator))


def fit_clone(
    estimator: Any, X: Any, target: Target, metadata: dict[str, Any], all_classes: Any = None
) -> Any:
    """Fit a clone on some rows of a target, with as much of the metadata as it takes.

    Its class weights may name `all_classes`, which default to the target's. Read its answers
    with `class_scores` or `predicted_values`, since it may have been given other labels.
    """
    model = clone_member(estimator)
    is_ours, positions = isinstance(last_step(model), Classifier), None
    if target.multilabel:
        names_reach_it = is_ours and target.names_its_tags
        y = replace(target, form="frame").to_user() if names_reach_it else target.to_sklearn()
        if not takes_tags(model):
            model = OneVsRestClassifier(model)
    elif isinstance(model, FrozenEstimator):
        y = target.to_sklearn()
    else:
        labels, is_present = labels_for(model, target.classes), target.counts() > 0
        if labels is not target.classes and not is_present.all():  # XGBoost allows no gaps.
            labels, positions = is_present.cumsum() - 1, np.flatnonzero(is_present)
        y = labels[target.values]
        if is_ours and target.ranks is not None:
            y = pd.Categorical(y, pd.unique(y[target.ranks[target.values].argsort()]), ordered=True)
        _translate_classes(model, target, labels, all_classes)
    given = {name: values for name, values in metadata.items() if values is not None}
    keywords = {key: v for name, v in given.items() if (key := fit_keyword(model, name))}
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **keywords)
    if positions is not None:
        model._class_positions_ = positions
    return model


def can_be_weighted(estimator: Any, target: Target) -> bool:
    is_wrapped = target.multilabel and not takes_tags(estimator)
    return not is_wrapped and fit_keyword(estimator, "sample_weight") is not None


def check_takes_weights(owner: str, estimator: Any, target: Target) -> None:
    if not can_be_weighted(estimator, target):
        is_wrapped = target.multilabel and not takes_tags(estimator)
        why = ", as it takes tags only through OneVsRestClassifier" * is_wrapped
        raise ValueError(
            f"{owner} ({type(estimator).__name__}) cannot take sample_weight{why}. "
            "Fit without weights, or use another estimator."
        )


def takes_tags(estimator: Any) -> bool:
    if isinstance(estimator, FrozenEstimator):
        return True
    tags = get_tags(estimator).classifier_tags if hasattr(estimator, "__sklearn_tags__") else None
    return bool(tags and tags.multi_label)


def _translate_classes(model: Any, target: Target, labels: np.ndarray, known: Any) -> None:
    """Key each `class_weight` and `class_prior` by the labels that the model will see here.

    `labels` has shape (n_classes,).
    """
    present = np.flatnonzero(target.counts())
    pairs = list(zip(target.classes[present].tolist(), labels[present].tolist(), strict=True))
    frozen = {id(p) for part in nested(model) for p in _frozen_parts(part)}
    known = target.classes if known is None else known
    for part in (part for part in nested(model) if id(part) not in frozen):
        if isinstance(given := vars(part).get("class_weight"), dict):
            check_class_weight(given, known)
            part.class_weight = {seen: given.get(label, 1) for label, seen in pairs}
        prior = vars(part).get("class_prior")
        # The stack itself refuses a prior that names other classes.
        if isinstance(prior, dict | pd.Series) and _are_the_same(list(prior.keys()), known):
            part.class_prior = {seen: dict(prior.items())[label] for label, seen in pairs}


def _are_the_same(names: list[Any], classes: np.ndarray) -> bool:
    return len(names) == len(classes) and set(names) == set(classes.tolist())


def _frozen_parts(estimator: Any) -> list[Any]:
    return nested(estimator) if isinstance(estimator, FrozenEstimator) else []


def pick_method(estimator: Any, *choices: str) -> str:
    """The first of some methods that gives a score for each class. "auto" is all of `METHODS`."""
    choices = METHODS if choices == ("auto",) else choices
    for method in choices:
        if method == "decision_function" and _scores_pairs(estimator):
            continue
        if hasattr(estimator, method):
            return method
    raise ValueError(f"It has no {' or '.join(choices)} by class; choose another 'stack_method'.")


def _scores_pairs(estimator: Any) -> bool:
    return any(getattr(part, "decision_function_shape", "") == "ovo" for part in nested(estimator))


def class_scores(model: Any, X: Any, method: str, like: Target) -> np.ndarray:
    """Shape (n_rows, n_classes), for the classes of `like`, even those the model never saw."""
    if isinstance(model, DummyClassifier) and not hasattr(model, method):
        raw = model.predict_proba(X)  # It stands in for a member that had only one class.
    elif method == "predict" and not like.multilabel:
        raw = np.asarray(model.predict(X)).reshape(-1, 1) == np.asarray(model.classes_)
    else:
        raw = getattr(model, method)(X)
    if method == "predict" and (isinstance(raw, list) or sparse.issparse(raw)):
        blank = np.zeros((n_rows(X), like.n_classes), dtype=bool)
        return align(raw, replace(like, values=blank))[0].values[:, : like.n_classes].astype(float)
    if like.multilabel and isinstance(raw, list):  # One two-class output for each tag.
        raw = np.column_stack([p @ c for p, c in zip(raw, model.classes_, strict=True)])
    raw, own = np.asarray(raw, dtype=float), _own_classes(model, like)
    if like.multilabel and len(own) == 1:  # One tag is taken for two classes.
        raw = raw.reshape(len(raw), -1)[:, -1:]
    if raw.ndim == 1:
        raw = per_class(raw[:, None], len(own))
    if raw.shape != (n_rows(X), len(own)) or np.isnan(raw).any():
        raise ValueError(
            f"Its {method} must give one number for each row and class, and no NaN. It gave "
            f"shape {raw.shape} for {n_rows(X)} rows and {len(own)} classes."
        )
    if np.isinf(raw).any():  # The logarithm of a probability of zero.
        raw = np.nan_to_num(raw, posinf=_LARGEST_LOGIT, neginf=-_LARGEST_LOGIT)
    if own.dtype == like.classes.dtype and np.array_equal(own, like.classes):
        return raw
    classes = like.classes if like.multilabel else labels_for(model, like.classes)
    return widen(raw, own, classes, method == "decision_function")


def best_scores(model: Any, X: Any, like: Target) -> tuple[np.ndarray, str]:
    """Its `class_scores` as probabilities, or else as decision values; and the method used."""
    method = pick_method(model, "predict_proba", "decision_function")
    return class_scores(model, X, method, like), method


def _own_classes(model: Any, like: Target) -> np.ndarray:
    """What its columns stand for. Those of tags go by position, unless both sides name them."""
    if like.multilabel and not (like.names_its_tags and isinstance(model.classes_[0], str)):
        return like.classes
    return np.asarray(vars(model).get("_class_positions_", model.classes_))


def predicted_values(model: Any, X: Any, like: Target) -> np.ndarray:
    """A model's predictions as `Target.values`, for the classes of `like`."""
    said = class_scores(model, X, "predict", like)
    return said > 0 if like.multilabel else said.argmax(axis=1)


def as_logits(scores: np.ndarray, method: str, multilabel: bool) -> np.ndarray:
    if method == "decision_function":
        return scores
    if multilabel:
        return special.logit(np.clip(scores, 10 * _LEAST_PROBABILITY, 1 - 10 * _LEAST_PROBABILITY))
    return np.log(np.maximum(scores, _LEAST_PROBABILITY))


def as_probabilities(scores: np.ndarray, method: str, multilabel: bool) -> np.ndarray:
    return probabilities(scores, multilabel) if method == "decision_function" else scores
