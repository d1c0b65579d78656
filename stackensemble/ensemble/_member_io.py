"""Talk to an arbitrary classifier: pass it metadata, read its scores, and name it when it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._base import per_class, softmax, widen
from .._identity import nested
from .._validation import n_rows

METHODS = ("decision_function", "predict_proba", "predict")

_LEAST_PROBABILITY = 1e-7
_ERROR_KINDS = (ImportError, OSError, MemoryError, ValueError, TypeError)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a member's name on any error, keeping its broad kind."""
    try:
        yield
    except Exception as error:
        kind = next((kind for kind in _ERROR_KINDS if isinstance(error, kind)), RuntimeError)
        raise kind(f"Member {name!r} failed with {type(error).__name__}: {error}") from error


def fit_keyword(estimator: Any, name: str) -> str | None:
    """The keyword under which the estimator's fit takes this metadata, if it does."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        inner = fit_keyword(last, name)
        return inner and f"{step}__{inner}"
    if has_fit_parameter(estimator, name):
        return name
    if has_fit_parameter(estimator, "params") and hasattr(estimator, "refit"):  # A search.
        if name == "groups" and hasattr(estimator.cv, "get_metadata_routing"):
            return name if estimator.cv.get_metadata_routing().consumes("split", [name]) else None
        return fit_keyword(estimator.estimator, name)
    return None


def fit_clone(estimator: Any, X: Any, y: np.ndarray, metadata: dict[str, Any]) -> Any:
    """Fit a clone, with as much of the metadata as it takes, whatever the routing setting."""
    keywords = {key: v for name, v in metadata.items() if (key := fit_keyword(estimator, name))}
    model = clone(estimator)
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **keywords)
    return model


def pick_method(estimator: Any, choices: tuple[str, ...]) -> str:
    for method in choices:
        if method == "decision_function" and _scores_pairs(estimator):
            continue
        if hasattr(estimator, method):
            return method
    raise ValueError(f"It has no {' or '.join(choices)} by class; choose another 'stack_method'.")


def _scores_pairs(estimator: Any) -> bool:
    return any(getattr(part, "decision_function_shape", "") == "ovo" for part in nested(estimator))


def class_scores(model: Any, X: Any, method: str, classes: np.ndarray) -> np.ndarray:
    """One column for each of the classes, including those that the model never saw."""
    own = np.asarray(model.classes_)
    if isinstance(model, DummyClassifier) and not hasattr(model, method):
        raw = model.predict_proba(X)  # It stands in for a member that had only one class.
    elif method == "predict":
        raw = np.asarray(model.predict(X)).reshape(-1, 1) == own
    else:
        raw = getattr(model, method)(X)
    raw = np.asarray(raw, dtype=float)
    if raw.ndim == 1:
        raw = per_class(raw[:, None])
    if raw.shape != (n_rows(X), len(own)) or np.isnan(raw).any():
        raise ValueError(
            f"Its {method} must give one number for each row and class, and no NaN. It gave "
            f"shape {raw.shape} for {n_rows(X)} rows and {len(own)} classes."
        )
    if np.isinf(raw).any():  # The logarithm of a probability of zero.
        raw = np.nan_to_num(raw, posinf=30, neginf=-30)
    if len(own) == len(classes) and (own == classes).all():
        return raw
    if not np.isin(own, classes).all():
        raise ValueError(f"It knows the classes {own.tolist()}, but y has {classes.tolist()}.")
    return widen(
        raw, classes.searchsorted(own), len(classes), margins=method == "decision_function"
    )


def as_logits(scores: np.ndarray, method: str) -> np.ndarray:
    return (
        scores if method == "decision_function" else np.log(np.maximum(scores, _LEAST_PROBABILITY))
    )


def as_probabilities(scores: np.ndarray, method: str) -> np.ndarray:
    return softmax(scores) if method == "decision_function" else scores
