"""The base of the classifiers that hand their answers on from one fitted model."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from .._core.base import Estimator, keep_pretrained


def model_has(method: str) -> Callable[[Wrapper], bool]:
    return lambda wrapper: hasattr(wrapper._model(), method)


class Wrapper(ClassifierMixin, Estimator):
    _stored: ClassVar[tuple[str, ...]] = ("classes_",)

    classes_: np.ndarray

    @abstractmethod
    def _model(self) -> Any:
        """The fitted model or, before a fit, what it will be a clone of."""

    def _fitted_model(self) -> Any:
        check_is_fitted(self, "classes_")
        return self._model()

    def __sklearn_clone__(self) -> Any:
        return keep_pretrained(self, super().__sklearn_clone__())
