"""Look inside a fitted model: for its classifier, its encoder, and the text that reaches them."""

from collections.abc import Iterator
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from ..members._neural import EncoderMixin
from ._wrapping import Wrapper


def innermost(model: Any) -> Any:
    """The classifier inside a fitted model."""
    return _nesting(model)[-1]


def innermost_input(model: Any, X: Any, n_steps: int | None = None) -> Any:
    """X as it reaches the `innermost` classifier, or as some of the `leading_steps` leave it."""
    for step in leading_steps(model)[:n_steps]:
        X = step.transform(X)
    return X


def leading_steps(model: Any) -> list[Any]:
    """The transformers that come before the `innermost` classifier."""
    pipelines = (outer for outer in _nesting(model) if isinstance(outer, Pipeline))
    steps = (step for pipeline in pipelines for _, step in pipeline.steps[:-1])
    return [step for step in steps if hasattr(step, "transform")]


def first_encoder(model: Any) -> Any:
    """The first classifier or embedder in it that has an encoder, or None."""
    return next((part for part in _fitted_parts(model) if isinstance(part, EncoderMixin)), None)


def _fitted_parts(model: Any) -> Iterator[Any]:
    for outer in _nesting(model):
        yield outer
        parts = []
        if isinstance(outer, Pipeline):
            parts = [step for _, step in outer.steps[:-1]]
        elif isinstance(outer, FeatureUnion):
            parts = list(outer.named_transformers.values())
        elif isinstance(outer, ColumnTransformer):
            parts = list(outer.named_transformers_.values())
        elif isinstance(getattr(outer, "estimators_", None), list):
            parts = outer.estimators_
        for part in parts:
            yield from _fitted_parts(part)


def _nesting(model: Any) -> list[Any]:
    """The model, the one that it hands its rows to, and so on."""
    if isinstance(model, FrozenEstimator):
        return [model, *_nesting(model.estimator)]
    if isinstance(model, Pipeline):
        return [model, *_nesting(model[-1])]
    if isinstance(model, Wrapper):
        return [model, *_nesting(model._model())]
    if hasattr(model, "best_estimator_"):
        return [model, *_nesting(model.best_estimator_)]
    return [model]
