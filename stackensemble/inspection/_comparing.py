"""Which of some fitted models is better, and where."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._core.base import align
from .._core.evidence import Evidence
from .._core.foreign import as_logits, best_scores
from .._core.params import SCORING, Rule, check_params, estimator_with
from .._core.scoring import Metric
from .._core.target import Target, read_target
from .._core.validation import check_column, check_groups, check_rows, n_rows
from .._reuse.store import Store
from ..features.copies import find_evidence_in
from ._explaining import without_rejecting

_RESAMPLES, _MOST_SLICES = 1_000, 200

#: A metric, of the truth and of one model's answers.
_Measure = Callable[[np.ndarray, np.ndarray], float]


def compare(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    scoring: Any = "f1_macro",
    by: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Score fitted models on the same rows, and test each against the best.

    Parameters
    ----------
    models : dict
        Fitted classifiers, by name.
    X, y
        Rows that none of them was fitted on, and their labels or tags.
    scoring : str or scorer, default="f1_macro"
        The metric.
    by : array of shape (n_rows,), default=None
        The slice of each row, such as its language or its channel. Each is compared by itself.
    groups : array of shape (n_rows,), default=None
        Rows of one group, such as one author's, are resampled and swapped together. Without
        groups, the duplicates of a text are.

    Returns
    -------
    DataFrame
        Indexed by name, best first: ``score``; ``score_low`` and ``score_high``, a 95% bootstrap
        interval; and ``p_value``, the chance of so large a gap to the best if the two were
        alike, from 1,000 random swaps of their answers. It is not corrected for the number of
        models, and is 1 for the best. ``fixed`` counts the rows that it gets right and the first
        of ``models`` gets wrong, and ``broken`` the reverse. ``rows`` counts all. With ``by``, the
        index is the slice and then the name.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from stackensemble import NBSVMClassifier, inspection
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(target="type", return_X_y=True)
    >>> models = {"guess": DummyClassifier(), "nbsvm": NBSVMClassifier()}
    >>> models = {name: m.fit(texts[:200], labels[:200]) for name, m in models.items()}
    >>> inspection.compare(models, texts[200:], labels[200:]).p_value.round(2).to_dict()
    {'nbsvm': 1.0, 'guess': 0.0}
    """
    fitted = estimator_with("predict").accepts
    rule = Rule(
        "a dict from a name to a fitted classifier",
        lambda value: isinstance(value, Mapping) and value and all(map(fitted, value.values())),
    )
    check_params("compare", {"models": rule, "scoring": SCORING}, locals())
    if not n_rows(X := check_rows(X)):
        raise ValueError("X has no rows to compare the models on.")
    slices = None if by is None else _slices(by, n_rows(X))
    truth, said, answers, measure = _answers(models, X, read_target(y, n_rows(X)), scoring)
    evidence = find_evidence_in(X, truth, check_groups(groups, len(truth)), None, Store(None))
    is_right = np.array([(s == truth.values).reshape(len(s), -1).all(axis=1) for s in said])

    def table(rows: np.ndarray) -> pd.DataFrame:
        own = {name: values[rows] for name, values in answers.items()}
        right = is_right[:, rows]
        frame = _tests(truth.take(rows), own, measure, evidence.take(rows)).assign(
            fixed=(right & ~right[0]).sum(axis=1),
            broken=(~right & right[0]).sum(axis=1),
            rows=len(rows),
        )
        return frame.sort_values("score", ascending=False, kind="stable")

    if slices is None:
        return table(np.arange(len(truth)))
    return pd.concat({name: table(rows) for name, rows in slices.items()}, names=["slice"])


def _slices(by: Any, length: int) -> dict[Any, np.ndarray]:
    """The rows of each slice, in sorted order."""
    codes, names = pd.factorize(check_column(by, "by", length), sort=True)
    if len(names) > _MOST_SLICES:
        raise ValueError(
            f"'by' has {len(names):,} different values, and the limit is {_MOST_SLICES}. Group "
            "them first, as pd.cut does for numbers."
        )
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names.tolist())}


def _tests(
    truth: Target, answers: dict[Any, np.ndarray], measure: _Measure, evidence: Evidence
) -> pd.DataFrame:
    """Each model's score, its interval and its p-value, in the order of `answers`."""
    generator = np.random.default_rng(0)
    unit_of, units = pd.factorize(evidence.units)

    def score_of(said: np.ndarray, rows: np.ndarray) -> float:
        return measure(truth.values[rows], said[rows])

    scores = {name: measure(truth.values, said) for name, said in answers.items()}
    best = max(scores, key=scores.__getitem__)
    table = {}
    for name, said in answers.items():
        table[name] = evidence.interval(partial(score_of, said), truth.strata(), _RESAMPLES)
        as_large = 0
        for _ in range(0 if name == best else _RESAMPLES):
            swap = (generator.random(len(units)) < 0.5)[unit_of].reshape(-1, *[1] * (said.ndim - 1))
            pair = np.where(swap, said, answers[best]), np.where(swap, answers[best], said)
            gap = measure(truth.values, pair[0]) - measure(truth.values, pair[1])
            as_large += abs(gap) >= scores[best] - scores[name] - 1e-12
        table[name]["p_value"] = 1.0 if name == best else (as_large + 1) / (_RESAMPLES + 1)
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("model")


def _answers(
    models: Mapping[Any, Any], X: Any, truth: Target, scoring: Any
) -> tuple[Target, list[np.ndarray], dict[Any, np.ndarray], _Measure]:
    """The truth over every class that occurs; each model's predictions, as `Target.values`; what
    the metric needs of each, which is those or its logits; and the metric.
    """
    for name, model in models.items():
        if without_rejecting(model) is not model:
            raise ValueError(f"The model {name!r} can reject, so compare its estimator_ instead.")
    predictions = {name: model.predict(X) for name, model in models.items()}
    for predicted in predictions.values():
        truth = align(predicted, truth)[1]
    if not truth.multilabel:
        known = [np.asarray(getattr(model, "classes_", truth.classes)) for model in models.values()]
        classes = np.unique(np.concatenate([truth.classes, *known]))
        truth = replace(truth, classes=classes, values=classes.searchsorted(truth.to_user()))
    metric = Metric(scoring, truth)
    metric.check(weighted=False)
    said = [align(predicted, truth)[0].values for predicted in predictions.values()]
    if metric.needs_only_labels:
        return truth, said, dict(zip(models, said, strict=True)), metric.of_predictions
    logits = {}
    for name, model in models.items():
        logits[name] = as_logits(*best_scores(model, X, truth), truth.multilabel)
    return truth, said, logits, metric
