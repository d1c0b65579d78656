"""Bases of the transformers that learn nothing."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from .._core.base import Estimator, atomic
from .._core.validation import exempt, read_texts


class StatelessMixin(Estimator):
    """For transformers that work without a fit."""

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and the texts. Nothing is learnt."""
        self._fit(X)
        return self

    def _fit(self, X: Any) -> None:
        read_texts(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class TextToText(TransformerMixin, StatelessMixin, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Its result stays one-dimensional under any ``set_output``, as vectorisers expect."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None)

    _output: str | None = None

    def set_output(self, *, transform: Any = None) -> Self:
        """With "pandas", give a Series that has the index of X."""
        self._output = transform or self._output
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the one output, "text"."""
        return np.array(["text"], dtype=object)

    def _wrap(self, texts: list[str], X: Any) -> Any:
        result = np.array(exempt(texts), dtype=object)
        if (self._output or get_config()["transform_output"]) != "pandas":
            return result
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.Series(result, index, dtype=object, name="text")

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._output)
