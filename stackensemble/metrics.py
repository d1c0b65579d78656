"""The scores of the Rest-Mex shared task, as functions and as scorers."""

from typing import Any

import numpy as np
from sklearn.metrics import f1_score, make_scorer

from ._core.validation import check_column

__all__ = [
    "combine_restmex_scores",
    "restmex_country_score",
    "restmex_country_scorer",
    "restmex_polarity_score",
    "restmex_polarity_scorer",
    "restmex_sentiment_score",
    "restmex_sentiment_scorer",
    "restmex_type_score",
    "restmex_type_scorer",
]


def restmex_polarity_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Compute Res_P: the mean F1 of the true classes, each weighted by 1 minus its share.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_rows,)
        The true and the predicted labels.
    sample_weight : array of shape (n_rows,), default=None
        A weight for each row.

    Examples
    --------
    >>> from stackensemble.metrics import restmex_polarity_score
    >>> round(restmex_polarity_score([5, 5, 5, 1], [5, 5, 5, 5]), 3)
    0.214
    """
    y_true, y_pred = _pair(y_true, y_pred)
    classes, codes = np.unique(y_true, return_inverse=True)
    f1 = f1_score(y_true, y_pred, labels=classes, average=None, sample_weight=sample_weight)
    totals = np.bincount(codes, sample_weight)
    return float(np.average(f1, weights=totals.sum() - totals if len(classes) > 1 else None))


def restmex_type_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Compute Res_A, the macro-F1 of the type of place.

    Parameters
    ----------
    y_true, y_pred, sample_weight
        As in `restmex_polarity_score`.
    """
    return float(f1_score(*_pair(y_true, y_pred), average="macro", sample_weight=sample_weight))


def restmex_country_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Compute Res_C, the macro-F1 of the country.

    Parameters
    ----------
    y_true, y_pred, sample_weight
        As in `restmex_polarity_score`.
    """
    return restmex_type_score(y_true, y_pred, sample_weight=sample_weight)


def combine_restmex_scores(res_p: float, res_a: float, res_c: float) -> float:
    """Compute the Sentiment score from its parts, of which polarity counts twice.

    Parameters
    ----------
    res_p, res_a, res_c : float
        The scores for polarity, type and country.

    Examples
    --------
    >>> from stackensemble.metrics import combine_restmex_scores
    >>> round(combine_restmex_scores(0.44947, 0.94070, 0.73960), 5)
    0.64481
    """
    return (2 * res_p + res_a + res_c) / 4


def restmex_sentiment_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Compute the Sentiment score of predictions for all three targets.

    Parameters
    ----------
    y_true, y_pred : array or frame of shape (n_rows, 3)
        Polarity, type and country, in that order, as `MultiOutputClassifier` gives them.
    sample_weight : array of shape (n_rows,), default=None
        A weight for each row.
    """
    true, predicted = np.asarray(y_true, dtype=object), np.asarray(y_pred, dtype=object)
    if true.shape[1:] != (3,) or true.shape != predicted.shape:
        raise ValueError(
            "y_true and y_pred must both have the three columns polarity, type and country. "
            f"Got shapes {true.shape} and {predicted.shape}."
        )
    parts = restmex_polarity_score, restmex_type_score, restmex_country_score
    return combine_restmex_scores(
        *(f(true[:, i], predicted[:, i], sample_weight=sample_weight) for i, f in enumerate(parts))
    )


def _pair(y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
    return check_column(y_true, "y_true", len(y_true)), check_column(y_pred, "y_pred", len(y_true))


restmex_polarity_scorer = make_scorer(restmex_polarity_score)
restmex_type_scorer = make_scorer(restmex_type_score)
restmex_country_scorer = make_scorer(restmex_country_score)
restmex_sentiment_scorer = make_scorer(restmex_sentiment_score)
