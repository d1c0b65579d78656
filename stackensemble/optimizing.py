"""A smaller and quicker copy of a fitted model, for predicting."""

import copy
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._core.base import Classifier, Estimator
from ._core.params import check_params, estimator_with
from ._core.shared import is_shared
from ._core.validation import check_rows, n_rows, take
from .datasets import load_sample_reviews
from .features.copies import main_text

#: A form with fewer bits is kept if the mean square of its errors is at most this share of the
#: variance of the original's outputs over the texts.
_MOST_NOISE = 0.03
#: That is measured on at most so many texts, and sample reviews make up at least so many.
_MOST_TEXTS, _FEWEST_TEXTS = 200, 100


def optimize_for_inference[Model](model: Model, X: Any = None) -> Model:
    """Make a smaller, quicker copy of a fitted model, which predicts without torch.

    Encoders and BiLSTMs are exported to ONNX Runtime, which needs the extra ``onnx``. Encoders and
    n-gram members get 8-bit weights. Each is checked against its original, and keeps 32 bits if
    they differ too much. A stack drops its held-out rows.

    The copy cannot be fitted, and has no leaderboard. The original is not changed.

    Parameters
    ----------
    model : fitted estimator
        Any of this package's, also inside a Pipeline, a search or another library's estimator.
    X : list, array, Series or frame, default=None
        Texts like those that it will get, on which to check it. They need no labels, and are not
        stored. None uses the sample reviews, which are in Spanish and English.

    Returns
    -------
    estimator
        The copy, of the same class as ``model``.

    Examples
    --------
    >>> from stackensemble import make_ensemble, optimize_for_inference
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(target="type", return_X_y=True)
    >>> light = optimize_for_inference(make_ensemble().fit(texts, labels), texts)
    >>> light.predict(["The room was limpia y la cama cómoda"]).tolist()
    ['Hotel']
    """
    check_params("optimize_for_inference", {"model": estimator_with("fit")}, locals())
    check_is_fitted(model)
    return _copy(model, _texts_to_check(X), {})


def _texts_to_check(X: Any) -> list[str]:
    texts: list[str] = []
    if X is not None and (size := n_rows(X := check_rows(X))):
        rows = np.linspace(0, size - 1, min(size, _MOST_TEXTS), dtype=int)
        texts = list(dict.fromkeys(main_text(take(X, rows)) or []))
    return texts + load_sample_reviews(return_X_y=True)[0][: max(0, _FEWEST_TEXTS - len(texts))]


def _copy(value: Any, texts: list[str], memo: dict[int, Any]) -> Any:
    """A deep copy in which our estimators are optimised. `memo` is that of `copy.deepcopy`."""
    for part in _parts(value, set()):
        if id(part) not in memo:
            memo[id(part)] = part if is_shared(part) else _optimized(part, texts, memo)
    return copy.deepcopy(value, memo)


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """The outermost estimators of this package within any object, and the shared arrays."""
    if id(value) in seen or isinstance(value, type | ModuleType | FunctionType):
        return
    seen.add(id(value))
    if isinstance(value, Estimator) or is_shared(value):
        yield value
        return
    inside = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", ())
    for item in inside.values() if isinstance(inside, dict) else inside:
        yield from _parts(item, seen)


def _optimized(model: Estimator, texts: list[str], memo: dict[int, Any]) -> Estimator:
    if model._is_optimized_:
        return _with(model, {})
    changes: dict[str, Any] = {}
    if any(name.endswith("_") for name in vars(model)):  # It is fitted, and not only a parameter.
        changes = _smallest_faithful_form(model, texts) | {"_is_optimized_": True}
    rest = {name: value for name, value in vars(model).items() if name not in changes}
    return _with(model, _copy(rest, texts, memo) | changes)


def _smallest_faithful_form(model: Estimator, texts: list[str]) -> dict[str, Any]:
    *lossy, exact = model._forms_for_inference()
    expected = _outputs(_with(model, {}), texts) if lossy else np.empty(0)
    for form in lossy:
        found = _outputs(_with(model, form), texts)
        if np.square(found - expected).mean() <= _MOST_NOISE * expected.var(axis=0).mean():
            return form
    return exact


def _with(model: Estimator, changes: dict[str, Any]) -> Estimator:
    twin = copy.copy(model)
    twin.__dict__ = vars(model) | changes
    twin.__dict__.pop("_unscored_", None)  # No search is scoring it.
    return twin


def _outputs(model: Any, texts: list[str]) -> np.ndarray:
    """A member's scores, or an embedder's vectors, in shape (n_texts, n_outputs)."""
    is_classifier = isinstance(model, Classifier)
    return np.asarray(model._decision_scores(texts) if is_classifier else model.transform(texts))
