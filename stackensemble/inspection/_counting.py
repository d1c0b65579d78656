"""The share of each class among unlabelled texts: quantification, or prevalence estimation."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils.validation import check_is_fitted

from .._core.params import BOOLEAN, check_params, estimator_with
from .._core.target import probabilities
from .._core.validation import check_rows, n_rows
from ..ensemble._unwrapping import innermost, innermost_input
from ..ensemble.stacking import StackingXGBClassifier

_Z = special.ndtri(0.975)


def class_shares(model: Any, X: Any, random_sample: bool = False) -> pd.DataFrame:
    """Estimate each class's share of some texts, allowing for the model's mistakes.

    Counting `predict` is biased, because mistakes move texts from common classes to rare ones,
    and towards the shares of the training rows. The model's held-out rows show by how much.

    Parameters
    ----------
    model : fitted stack
        A preset or a `StackingXGBClassifier`; also inside a Pipeline, a search or a wrapper.
    X : list, array, Series or frame
        The texts to count.
    random_sample : bool, default=False
        Whether the training rows were drawn at random from the same population as X. The
        intervals are then narrower (prediction-powered inference). False allows any shares, and
        assumes only that each class's texts are like its training rows.

    Returns
    -------
    DataFrame
        Indexed by class or tag: its ``share`` of X; and ``low`` and ``high``, a 95% interval.
        Unless ``random_sample``, that is from 0 to 1 for a class with no held-out row.

    Examples
    --------
    >>> from stackensemble import inspection, make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(target="type", return_X_y=True)
    >>> model = make_ensemble().fit(texts[:200], labels[:200])
    >>> hotels = [text for text, y in zip(texts[200:], labels[200:]) if y == "Hotel"]
    >>> inspection.class_shares(model, hotels)["share"].idxmax()
    'Hotel'
    """
    rules = {"model": estimator_with("predict"), "random_sample": BOOLEAN}
    check_params("class_shares", rules, locals())
    check_is_fitted(model)
    stack = innermost(model)
    if not isinstance(stack, StackingXGBClassifier):
        raise ValueError(
            f"class_shares needs a stack's held-out rows, and {type(stack).__name__} has none. "
            "Use a preset, or StackingXGBClassifier([('model', your_model)])."
        )
    if not (size := n_rows(X := check_rows(X))):
        raise ValueError("X has no rows to count.")
    if (mistakes := stack._mistakes()) is None:
        raise ValueError("The model has no held-out rows. It needs two different texts of a class.")
    X = stack._with_fitted_names(innermost_input(model, X))
    # Class weights and a class prior would only distort the scores, so they are taken out.
    logits = stack._logits_and_offsets(X)[0]
    means = probabilities(logits - stack._combiner_.shift, stack._multilabel).mean(axis=0)

    shares, variances = mistakes.shares(means, size, random_sample)
    shares, margins = shares.clip(0, 1), _Z * np.sqrt(variances)
    low, high = (shares - margins).clip(0, 1), (shares + margins).clip(0, 1)
    if not stack._multilabel:
        shares /= shares.sum()
    table = {"share": shares, "low": np.minimum(low, shares), "high": np.maximum(high, shares)}
    return pd.DataFrame(table, index=pd.Index(stack.classes_, name="class"))
