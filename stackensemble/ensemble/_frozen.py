"""Keep a frozen estimator from being judged on the rows that it was trained on."""

import warnings
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._core.base import clone_member
from .._core.foreign import (
    METHODS,
    as_logits,
    class_scores,
    end_of_pipelines,
    pick_method,
    predicted_values,
)
from .._core.target import decide
from .._core.validation import take
from ..combining.out_of_fold import OutOfFold
from ..features.text_keys import is_among
from ._dataset import Dataset
from ._wrapping import Wrapper

# Another library's model keeps no record of its rows, so its answers have to show them.
#: Below this accuracy it is not examined, since that takes two fits of an unfrozen copy.
_ACCURACY_TO_EXAMINE = 0.8
#: It has seen the rows if its scores are this near to those of a copy that has, as a share of the
#: distance of a copy that has not.
_NEARNESS_OF_A_COPY = 0.5
#: Or if it is this accurate, while models that have not seen them make this many times its errors.
_SUSPECT_ACCURACY, _SUSPECT_ERROR_RATIO = 0.97, 3


def is_frozen(estimator: Any) -> bool:
    return isinstance(end_of_pipelines(estimator), FrozenEstimator)


def thawed(estimator: Any) -> Pipeline:
    """An unfitted twin. Its held-out scores stand for those of the frozen one on new texts."""
    if isinstance(estimator, FrozenEstimator):
        return Pipeline([("thawed", clone_member(estimator.estimator))])
    name, last = estimator.steps[-1]
    return Pipeline([*estimator.steps[:-1], (name, thawed(last))])


def innermost(model: Any, steps: tuple[Any, ...] = ()) -> tuple[Any, tuple[Any, ...]]:
    """The classifier inside a fitted model, and the transformers that X passes to reach it."""
    if isinstance(model, FrozenEstimator):
        return innermost(model.estimator, steps)
    if isinstance(model, Pipeline):
        return innermost(model[-1], (*steps, model[:-1]) if len(model) > 1 else steps)
    if isinstance(model, Wrapper):
        return innermost(model._model(), steps)
    if hasattr(model, "best_estimator_"):
        return innermost(model.best_estimator_, steps)
    return model, steps


def knows_its_rows(model: Any) -> bool:
    return vars(innermost(model)[0]).get("_training_texts_") is not None


def seen_rows(model: Any, X: Any, data: Dataset) -> np.ndarray:
    """Whether a frozen model was trained on the text of each row. X is what the model takes."""
    if not knows_its_rows(model):
        return np.full(len(data.all), _seems_to_know_them_all(model, X, data))
    classifier, steps = innermost(model)
    for step in steps:
        X = step.transform(X)
    return is_among(X, classifier._training_texts_)


def are_most_rows(mask: np.ndarray, data: Dataset) -> bool:
    return bool(np.average(mask, weights=data.evidence.weights) > 0.5)


def _seems_to_know_them_all(model: Any, X: Any, data: Dataset) -> bool:
    def error(model: Any, rows: np.ndarray) -> float:
        wrong = predicted_values(model, take(X, rows), data.target) != data.target.values[rows]
        return float(wrong.reshape(len(rows), -1).any(axis=1).mean())

    splits = data.splitter(0).hold_out(0.2)
    if not splits or (own := error(model, data.all)) > 1 - _ACCURACY_TO_EXAMINE:
        return False
    train, test = splits[0]
    try:
        unaware = data.fit_rows(thawed(model), X, train)
    except Exception:  # It may be frozen because it cannot be fitted here.
        return False
    if (unaware_error := error(unaware, test)) <= own:
        return False
    suspect = own <= 1 - _SUSPECT_ACCURACY and _is_far_better(own, unaware_error, len(test))
    if not suspect:
        aware, method = data.fit_rows(thawed(model), X, data.all), pick_method(model, METHODS)
        scores = [
            class_scores(m, take(X, test), method, data.target) for m in (aware, model, unaware)
        ]
        near, far = (np.abs(other - scores[0]).mean() for other in scores[1:])
        suspect = bool(near < _NEARNESS_OF_A_COPY * far)
    if suspect:
        warnings.warn(
            f"A frozen model is right on {1 - own:.0%} of these rows, and has probably seen "
            "them. It is judged by cross-validating an unfrozen copy instead.",
            stacklevel=2,
        )
    return suspect


def _is_far_better(error: float, of_others: float, n_rows: int) -> bool:
    return _SUSPECT_ERROR_RATIO * error < of_others and (of_others - error) * n_rows >= 3


def warn_of_frozen_leaks(unknown: list[str], held: OutOfFold) -> None:
    """`unknown` names the frozen members of which it is not known what they were trained on."""
    errors, target = {}, held.target
    for name, scores in held.scores.items() if unknown else ():
        rows = held.scored_by([name])
        logits = as_logits(scores[:, rows], held.methods[name], target.multilabel).mean(axis=0)
        errors[name] = float(np.mean(decide(logits, target.multilabel) != target.values[rows]))
    best_learner = min((e for name, e in errors.items() if name not in unknown), default=0)
    for name in errors.keys() & unknown:
        if _is_far_better(errors[name], best_learner, len(held)):
            warnings.warn(
                f"The frozen member {name!r} is right on {1 - errors[name]:.0%} of the training "
                "rows, so it may have seen them. The stack would then trust it too much, and "
                "the leaderboard would mislead. If so, unfreeze it, or fit on other rows.",
                stacklevel=4,
            )
