"""One linear SVM for each class, on sparse features."""

import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from .._base import TextClassifier, per_class
from ..text.weighting import class_totals

#: From this many rows on, a token must be in two of them: the rest triple the model for nothing.
#: On fewer they still help, and a refit without them would drift from folds that kept them.
ROWS_TO_DROP_SINGLETONS = 1_100

_MANY_CLASSES = 20
_MANY_ROWS = 50_000
_liblinear_lock = threading.Lock()  # It has one random generator for the whole process.


def fit_svms(
    features: sparse.csr_array,
    codes: np.ndarray,
    weights: np.ndarray | None,
    C: float,
    seed: int,
    column_scale: Callable[[int], np.ndarray] | None = None,
) -> dict[str, np.ndarray]:
    """Fit each class against the rest, on columns that may be scaled for that class."""
    n_classes = codes.max() + 1
    positives = [1] if n_classes == 2 else range(n_classes)
    rivals = _nearest_rows(features, codes) if n_classes > _MANY_CLASSES else None
    # The tolerance watches the worst row, so on many rows it runs long after the scores settle.
    passes = 100 if len(codes) <= _MANY_ROWS else math.ceil(4 + 5 * min(C, 19))
    coef = np.zeros((features.shape[1], len(positives)), dtype=np.float32)
    intercept = np.zeros(len(positives))
    for column, positive in enumerate(positives if features.shape[1] else []):
        rows = slice(None) if rivals is None else rivals[positive]
        X = features if rivals is None else features[rows]
        scale = None if column_scale is None else column_scale(positive)
        values = X.data if scale is None else scale[X.indices] * X.data
        X = sparse.csr_array((values.astype(float, copy=False), X.indices, X.indptr), X.shape)
        # liblinear's own default tolerance. scikit-learn's takes several times as long.
        svm = LinearSVC(C=C, dual=True, tol=0.1, max_iter=passes, random_state=seed)
        unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
        with _liblinear_lock, unchecked, warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            svm.fit(X, codes[rows] == positive, None if weights is None else weights[rows])
        coef[:, column] = svm.coef_[0] if scale is None else svm.coef_[0] * scale
        intercept[column] = svm.intercept_[0]
    return {"coef": coef, "intercept": intercept}


def svm_scores(model: dict[str, Any], features: sparse.csr_array) -> np.ndarray:
    features.data = features.data.astype(np.float32, copy=False)  # Or SciPy would widen coef.
    return per_class(features @ model["coef"] + model["intercept"])


class MarginClassifier(TextClassifier):
    """Its scores are SVM margins, whose softmax is roughly calibrated after a fixed scaling."""

    def _logits(self, X: Any) -> np.ndarray:
        n_classes = len(self.classes_)
        return self._class_scores(X) * (2.5 if n_classes == 2 else 1.2 * np.log(n_classes) + 0.8)


def _nearest_rows(features: sparse.csr_array, codes: np.ndarray) -> list[np.ndarray]:
    """For each class, its own rows and the others that could be mistaken for them.

    Rows far from a class lie outside its margin, where they have no effect on the solution.
    """
    centroids = class_totals(features, codes)
    sizes = np.bincount(codes)
    overall = features.mean(axis=0)
    chosen = []
    for code, size in enumerate(sizes):
        likeness = features @ (centroids[[code]].toarray()[0] / size - overall).astype(
            features.dtype
        )
        likeness[codes == code] = np.inf
        near = np.argsort(-likeness, kind="stable")[: 500 + 6 * size]
        chosen.append(np.union1d(near, np.arange(code % 20, len(codes), 20)))
    return chosen
