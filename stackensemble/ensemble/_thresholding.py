"""The base of the classifiers that choose a threshold on an estimator's held-out scores."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._core.foreign import class_scores
from .._core.target import Target
from ._held_out import RepeatedTexts
from ._wrapping import Wrapper, model_has


class ThresholdWrapper(Wrapper):
    """New texts and repeated ones each have a threshold, so a bound holds for any mix of them."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _stored: ClassVar[tuple[str, ...]] = (
        "estimator_",
        "threshold_",
        "repeated_threshold_",
        "_repeated_",
    )

    estimator: Any
    estimator_: Any
    _repeated_: RepeatedTexts | None

    @property
    def _like(self) -> Target:
        """The classes and the form of y. The estimator lacks any whose rows had no weight."""
        return Target(self.classes_, np.arange(0))

    @property
    def _has_probabilities(self) -> bool:
        return hasattr(self.estimator_, "predict_proba")

    def _model(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    @available_if(model_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the estimator's probability of each class or tag, in the order of ``classes_``."""
        X = self._with_fitted_names(X)
        return class_scores(self._fitted_model(), X, "predict_proba", self._like)
