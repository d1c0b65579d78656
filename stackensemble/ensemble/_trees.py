"""XGBoost, started from the blend, to learn what a weighted sum cannot."""

from typing import Any

import numpy as np

from .._base import softmax
from .._cache import resident

#: Each class costs a tree a round, and with many classes the blend is not improved on.
MOST_CLASSES_FOR_TREES = 20

_FEWEST_VALIDATION_ROWS = 20


def fit_trees(
    standardised: np.ndarray,
    margin: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    is_validation: np.ndarray,
    params: dict[str, Any],
) -> bytes | None:
    """The booster in XGBoost's stable format, or None unless it beats the blend beyond noise."""
    params = dict(params)
    rounds, patience = params.pop("n_estimators"), params.pop("early_stopping_rounds")
    fewest = min(is_validation.sum(), (~is_validation).sum())
    # Trees would learn that a class without rows here never occurs.
    suits = len(np.unique(codes)) == margin.shape[1] <= MOST_CLASSES_FOR_TREES
    if not rounds or not suits or fewest < _FEWEST_VALIDATION_ROWS:
        return None
    import xgboost  # Late and on one thread: on macOS its OpenMP clashes with torch's.

    features = _features(standardised, margin)
    train, validation = (
        xgboost.DMatrix(
            features[rows], codes[rows], weight=weights[rows], base_margin=margin[rows], nthread=1
        )
        for rows in (~is_validation, is_validation)
    )
    fixed = {"objective": "multi:softprob", "num_class": margin.shape[1], "max_bin": 64}
    booster = xgboost.train(
        params | fixed | {"nthread": 1},
        train,
        rounds,
        evals=[(validation, "validation")],
        early_stopping_rounds=patience,
        verbose_eval=False,
    )
    booster = booster[: booster.best_iteration + 1]

    truth = np.arange(validation.num_row()), codes[is_validation]
    before = softmax(margin[is_validation])[truth]
    gains = weights[is_validation] * np.log(
        (booster.predict(validation)[truth] + 1e-9) / (before + 1e-9)
    )
    if gains.mean() <= 2 * gains.std() / np.sqrt(len(gains)):
        return None
    return bytes(booster.save_raw("ubj"))


def tree_logits(stored: bytes, standardised: np.ndarray, margin: np.ndarray) -> np.ndarray:
    def load() -> Any:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(stored))
        booster.set_param({"nthread": 1})
        return booster

    logits = resident("booster", stored, load).inplace_predict(
        _features(standardised, margin), predict_type="margin", base_margin=margin
    )
    return logits.astype(float)


def _features(standardised: np.ndarray, margin: np.ndarray) -> np.ndarray:
    first = 1 if margin.shape[1] == 2 else 0  # Two classes' scores mirror each other.
    centred = margin - margin.mean(axis=1, keepdims=True)
    return np.hstack([block[:, first:] for block in (*standardised, centred)], dtype=np.float32)
