"""The small set of reviews that ships with the package."""

from importlib.resources import files
from typing import Any

import pandas as pd
from sklearn.utils import Bunch

from .._core.params import BOOLEAN, check_params, one_of

_DESCRIPTION = (
    "300 invented tourist reviews in Spanish, English and a mix of the two. They are "
    "model-written and model-labelled: good for trying code, and no measure of accuracy."
)


def load_sample_reviews(*, target: str = "polarity", return_X_y: bool = False) -> Any:
    """Load 300 tourist reviews in Spanish, English and a mix of the two.

    They are model-written and model-labelled: good for trying code, and no measure of accuracy.

    Parameters
    ----------
    target : {"polarity", "type", "country", "language"}, default="polarity"
        The labels to return. Polarity runs from 1 to 5.
    return_X_y : bool, default=False
        Return ``(data, target)`` and not a Bunch.

    Returns
    -------
    Bunch or tuple
        ``data``, a list of texts (title and review, joined); ``target``, an array of labels;
        ``frame``, with ``title``, ``review`` and all four targets; and ``DESCR``.

    Examples
    --------
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(return_X_y=True)
    >>> len(texts), sorted(set(labels.tolist()))
    (300, [1, 2, 3, 4, 5])
    """
    rules = {"target": one_of("polarity", "type", "country", "language"), "return_X_y": BOOLEAN}
    check_params("load_sample_reviews", rules, locals())
    with files("stackensemble.datasets").joinpath("sample_reviews.csv").open("rb") as file:
        frame = pd.read_csv(file, keep_default_na=False)
    texts = (frame["title"] + " " + frame["review"]).str.strip().tolist()
    labels = frame[target].to_numpy(copy=True)
    if return_X_y:
        return texts, labels
    return Bunch(data=texts, target=labels, frame=frame, DESCR=_DESCRIPTION)
