"""XGBoost, started from the blend, to learn what a weighted sum cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._core.budget import Budget
from .._core.params import NON_NEGATIVE, POSITIVE, PROPORTION, integer
from .._core.target import Target, log_losses
from .._reuse.store import keep_loaded
from ..features.side_columns import MISSING, N_BINS
from .side_effects import Validation

#: The stack's parameters that only configure XGBoost.
TREE_RULES = {
    "n_estimators": integer(0),
    "max_depth": integer(1),
    "learning_rate": POSITIVE,
    "min_child_weight": NON_NEGATIVE,
    "subsample": PROPORTION,
    "colsample_bytree": PROPORTION,
    "gamma": NON_NEGATIVE,
    "reg_alpha": NON_NEGATIVE,
    "reg_lambda": NON_NEGATIVE,
    "early_stopping_rounds": integer(1),
}
#: Each class costs a tree a round, and with many classes the blend is not improved on.
MOST_CLASSES_FOR_TREES, MOST_TAGS_FOR_TREES = 20, 40

_FEWEST_VALIDATION_ROWS = 20
#: The histogram bins for scores alone. With side columns, each of their levels needs its own.
_SCORE_BINS = 64


def import_xgboost() -> Any:
    """Late, and for use on one thread: on macOS its OpenMP clashes with torch's."""
    try:
        import xgboost
    except Exception as error:  # It raises a ValueError of its own if its library won't load.
        raise ImportError(
            "XGBoost could not be loaded. It needs OpenMP: on macOS run `brew install libomp`, "
            "and on Windows install the Visual C++ Redistributable. To do without its trees, "
            f"pass n_estimators=0. The cause: {error}"
        ) from error
    return xgboost


@contextmanager
def _one_thread() -> Iterator[None]:
    """XGBoost starts OpenMP threads despite a booster's nthread=1. After a fork they would hang."""
    with import_xgboost().config_context(nthread=1):
        yield


def tree_inputs(
    standardised: np.ndarray,
    margin: np.ndarray,
    side: np.ndarray,
    multilabel: bool,
) -> np.ndarray:
    """The members' scores, the blend's and the side columns, side by side."""
    first = int(margin.shape[1] == 2 and not multilabel)  # Two classes' scores mirror each other.
    centred = margin if multilabel else margin - margin.mean(axis=1, keepdims=True)
    blocks = [block[:, first:] for block in (*standardised, centred)]
    return np.hstack([*blocks, side_inputs(side)], dtype=np.float32)


def side_inputs(side: np.ndarray) -> np.ndarray:
    return np.where(side == MISSING, np.nan, side).astype(np.float32)


@_one_thread()
def fit_trees(
    inputs: np.ndarray,
    margin: np.ndarray,
    target: Target,
    rows: Validation,
    is_ordered: list[bool],
    params: dict[str, Any],
    budget: Budget,
) -> bytes | None:
    """The booster in XGBoost's stable format, or None unless it beats the blend beyond noise.

    `is_ordered` describes the side columns, which are the last of the `inputs`. The first
    fold of `rows` is held out.
    """
    params, weights, is_validation = dict(params), rows.weights, rows.folds == rows.folds.min()
    rounds, patience = params.pop("n_estimators"), params.pop("early_stopping_rounds")
    fewest = min(weights[is_validation].sum(), weights[~is_validation].sum())
    if budget.is_spent or fewest < _FEWEST_VALIDATION_ROWS:
        return None
    xgboost = import_xgboost()

    class Deadline(xgboost.callback.TrainingCallback):  # type: ignore[name-defined]
        def after_iteration(self, *_: Any) -> bool:
            return budget.is_spent

    kinds = ["q"] * (inputs.shape[1] - len(is_ordered)) + ["q" if o else "c" for o in is_ordered]
    train, validation = (
        xgboost.DMatrix(
            inputs[mask],
            target.values[mask],
            weight=weights[mask],
            base_margin=margin[mask],
            feature_types=kinds,
            enable_categorical=True,
            nthread=1,
        )
        for mask in (~is_validation, is_validation)
    )
    params |= {"nthread": 1, "max_bin": 2 * N_BINS if is_ordered else _SCORE_BINS}
    if target.multilabel:
        params["objective"] = "binary:logistic"
    else:
        params |= {"objective": "multi:softprob", "num_class": target.n_classes}
    booster = xgboost.train(
        params,
        train,
        rounds,
        evals=[(validation, "validation")],
        callbacks=[xgboost.callback.EarlyStopping(rounds=patience), Deadline()],
        verbose_eval=False,
    )
    booster = booster[: int(booster.attr("best_iteration") or 0) + 1]
    truth, after = target.take(is_validation), booster.predict(validation, output_margin=True)
    gains = log_losses(margin[is_validation], truth) - log_losses(after.astype(float), truth)
    helps = rows.is_beyond_noise(gains, is_validation)
    return bytes(booster.save_raw("ubj")) if helps else None


def tree_logits(stored: bytes, inputs: np.ndarray, margin: np.ndarray) -> np.ndarray:
    def load() -> Any:
        booster = import_xgboost().Booster(model_file=bytearray(stored))
        booster.set_param({"nthread": 1})
        return booster

    with _one_thread():
        booster = keep_loaded("booster", stored, load)
        logits = booster.inplace_predict(inputs, predict_type="margin", base_margin=margin)
    return logits.astype(float)
