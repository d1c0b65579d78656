"""Keep a frozen estimator from being judged on the rows that it was trained on."""

import warnings
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._core.base import clone_member
from .._core.foreign import (
    class_scores,
    end_of_pipelines,
    pick_method,
    predicted_values,
)
from .._core.splitting import N_FOLDS
from .._core.validation import take
from ..features.text_keys import is_among
from ._dataset import Dataset
from ._unwrapping import innermost, innermost_input

# Another library's model keeps no record of its rows, so its answers have to show them.
#: Below this accuracy it is not examined, since that takes two fits of an unfrozen copy.
_ACCURACY_TO_EXAMINE = 0.8
#: It has seen the rows if its scores are this near to those of a copy that has, as a share of the
#: distance of a copy that has not.
_NEARNESS_OF_A_COPY = 0.5
#: Failing that, it gets a warning if it is this accurate and a copy makes this many more errors.
_SUSPECT_ACCURACY, _SUSPECT_ERROR_RATIO = 0.97, 3


def is_frozen(estimator: Any) -> bool:
    return isinstance(end_of_pipelines(estimator), FrozenEstimator)


def thawed(estimator: Any) -> Pipeline:
    """An unfitted twin. Its held-out scores stand for those of the frozen one on new texts."""
    if isinstance(estimator, FrozenEstimator):
        return Pipeline([("thawed", clone_member(estimator.estimator))])
    name, last = estimator.steps[-1]
    return Pipeline([*estimator.steps[:-1], (name, thawed(last))])


def seen_rows(model: Any, X: Any, data: Dataset) -> np.ndarray:
    """Whether a frozen model was trained on the text of each row. X is what the model takes."""
    if (known := vars(innermost(model)).get("_training_texts_")) is None:
        return np.full(len(data.all), _seems_to_know_them_all(model, X, data))
    return is_among(innermost_input(model, X), known)


def are_most_rows(mask: np.ndarray, data: Dataset) -> bool:
    return bool(np.average(mask, weights=data.evidence.weights) > 0.5)


def _seems_to_know_them_all(model: Any, X: Any, data: Dataset) -> bool:
    def error(model: Any, rows: np.ndarray) -> float:
        wrong = predicted_values(model, take(X, rows), data.target) != data.target.values[rows]
        return float(wrong.reshape(len(rows), -1).any(axis=1).mean())

    splits = data.splitter(0).hold_out(1 / N_FOLDS)
    if not splits or (own := error(model, data.all)) > 1 - _ACCURACY_TO_EXAMINE:
        return False
    train, test = splits[0]
    try:
        unaware = data.fit_rows(thawed(model), X, train)
    except Exception:  # It may be frozen because it cannot be fitted here.
        return False
    if (unaware_error := error(unaware, test)) <= own:
        return False
    aware, method = data.fit_rows(thawed(model), X, data.all), pick_method(model, "auto")
    scores = [class_scores(m, take(X, test), method, data.target) for m in (aware, model, unaware)]
    near, far = (np.abs(other - scores[0]).mean() for other in scores[1:])
    finding = f"A frozen model is right on {1 - own:.0%} of these rows"
    if has_seen := bool(near < _NEARNESS_OF_A_COPY * far):
        warnings.warn(
            f"{finding}, and answers as if it had been trained on them. It is judged by "
            "cross-validating an unfrozen copy instead.",
            stacklevel=2,
        )
    elif own <= 1 - _SUSPECT_ACCURACY and _SUSPECT_ERROR_RATIO * own < unaware_error:
        warnings.warn(
            f"{finding}. If they were a part of its training rows, every figure from this fit is "
            "too high: unfreeze it, or use other rows.",
            stacklevel=2,
        )
    return has_seen
