"""Any classifier's answers for rows that it had not seen, on which to choose a threshold."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._core.base import widen
from .._core.evidence import Evidence
from .._core.foreign import (
    as_logits,
    best_scores,
    check_takes_weights,
    end_of_pipelines,
    predicted_values,
    refuse_regressor,
)
from .._core.persistence import Record
from .._core.target import Target, decide
from .._core.validation import check_rows, take
from ..combining.answers import Answers
from ..combining.class_prior import ClassPrior, as_live_traffic
from ..combining.label_counts import LabelCounts, PriorRows
from ..combining.tag_rules import overruled
from ..features.text_keys import text_keys
from ._dataset import Dataset
from ._frozen import are_most_rows, is_frozen, seen_rows, thawed
from ._unwrapping import innermost, innermost_input
from .stacking import StackingXGBClassifier


class HeldOut(NamedTuple):
    """Answers for rows whose labels the model had not seen.

    Attributes
    ----------
    scores : ndarray of shape (n_rows, n_classes)
        Probabilities, or decision values if the model has none.
    said : ndarray
        The predictions, as `Target.values`.
    evidence : Evidence
        Its weights are for live traffic, if the model has a class prior.
    rows : ndarray of shape (n_rows,) or None
        Their positions in X, where those are known.
    is_of_folds : bool
        Whether they come from models of fewer rows than the fitted one.
    """

    scores: np.ndarray
    said: np.ndarray
    truth: Target
    evidence: Evidence
    rows: np.ndarray | None = None
    is_of_folds: bool = False


class Trial(NamedTuple):
    """An estimator that is fitted on all rows, and its answers for new and for repeated texts."""

    model: Any
    new: HeldOut
    repeats: RepeatedTexts | None
    repeated: HeldOut | None

    @classmethod
    def run(cls, estimator: Any, data: Dataset, seed: int) -> Self:
        refuse_regressor(estimator)
        if not any(hasattr(estimator, m) for m in ("predict_proba", "decision_function")):
            raise ValueError("'estimator' has neither predict_proba nor decision_function.")
        if data.weights is not None:
            check_takes_weights("'estimator'", estimator, data.target)
        model = data.fit_rows(estimator, data.X, data.all)
        seen = seen_rows(model, data.X, data) if is_frozen(estimator) else None
        is_leaked = seen is not None and are_most_rows(seen, data)
        stack = innermost(model) if is_leaked else end_of_pipelines(model)
        own_repeated = None
        if isinstance(stack, StackingXGBClassifier) and stack._held_out_ is not None:
            answers, positions = stack._held_out_answers()
            new = _of_answers(answers, data.target)._replace(is_of_folds=True)
            if seen is None:
                new = new._replace(rows=data.with_weight(data.all)[positions])
            own_repeated = stack._reported_branch.repeated
        elif seen is None or is_leaked:
            new = _cross_validate(thawed(estimator) if is_leaked else estimator, data, seed)
        else:
            new = _held_out(data, [(model, data.with_weight(np.flatnonzero(~seen)))])
        repeats, repeated = RepeatedTexts.fit(data, trusts_model=own_repeated is not None)
        if repeated is not None and own_repeated is not None:
            repeated = _of_answers(own_repeated, data.target)
        prior = _prior_for(model, new)
        return cls(model, _under(prior, new), repeats, repeated and _under(prior, repeated))


def ask(model: Any, X: Any, like: Target) -> tuple[np.ndarray, np.ndarray]:
    """A model's scores, as in `HeldOut`; and scores that its predictions follow.

    Both have shape (n_rows, n_classes). Under a tuned decision rule they rank classes differently.
    """
    stack = end_of_pipelines(model)
    if type(stack) is StackingXGBClassifier and np.array_equal(stack.classes_, like.classes):
        return stack._probabilities_and_decisions(innermost_input(model, X))  # In one pass.
    said, (scores, method) = predicted_values(model, X, like), best_scores(model, X, like)
    decisions = as_logits(scores, method, like.multilabel).copy()
    if like.multilabel:
        return scores, overruled(decisions, said)
    rows = np.flatnonzero(decisions.argmax(axis=1) != said)
    decisions[rows, said[rows]] = np.nextafter(decisions[rows].max(axis=1), np.inf)
    return scores, decisions


def _cross_validate(estimator: Any, data: Dataset, seed: int) -> HeldOut:
    splits = [(train, data.with_weight(test)) for train, test in data.splits("auto", seed)]
    fits = ((data.fit_rows(estimator, data.X, train), test) for train, test in splits if len(test))
    return _held_out(data, fits)._replace(is_of_folds=True)


def _held_out(data: Dataset, fits: Any) -> HeldOut:
    """`fits` is pairs of a fitted model and the rows to ask it about."""
    like = data.target
    parts = [(data.all[:0], *np.empty((2, 0, like.n_classes)))]
    parts += [(rows, *ask(model, take(data.X, rows), like)) for model, rows in fits]
    rows, scores, decisions = map(np.concatenate, zip(*parts, strict=True))
    said = decide(decisions, like.multilabel)
    return HeldOut(scores, said, like.take(rows), data.evidence.take(rows), rows)


def _of_answers(answers: Answers, like: Target) -> HeldOut:
    """In the classes of `like`. A stack lacks any whose rows all had weight 0."""
    held = HeldOut(answers.probabilities, answers.predicted, answers.truth, answers.evidence)
    if like.multilabel or like.n_classes <= answers.truth.n_classes:
        return held
    columns = pd.Index(like.classes).get_indexer(answers.truth.classes)
    scores = widen(held.scores, answers.truth.classes, like.classes, margins=False)
    truth = Target(like.classes, columns[held.truth.values])
    return HeldOut(scores, columns[held.said], truth, held.evidence)


def _prior_for(model: Any, held: HeldOut) -> ClassPrior | None:
    """The model's class prior, if it has one, as it applies to these rows."""
    stack = innermost(model)
    if not isinstance(stack, StackingXGBClassifier) or stack._params_.prior is None:
        return None
    shares = stack._params_.prior.shares
    if not held.truth.multilabel:
        shares = pd.Series(shares, stack.classes_).reindex(held.truth.classes).fillna(shares.min())
    return (
        ClassPrior.fit(np.asarray(shares), held.truth, held.evidence.weights)
        if len(held.said)
        else None
    )


def _under(prior: ClassPrior | None, held: HeldOut) -> HeldOut:
    return held._replace(evidence=as_live_traffic(held.evidence, held.truth, prior))


@dataclass(frozen=True)
class RepeatedTexts(Record, tag="repeated texts of a router"):
    """The texts that were repeated in the training rows.

    Attributes
    ----------
    columns : list
        Those of a frame that hold the text.
    shares : ndarray of shape (n_classes,)
        The share of each class among their rows.
    prior_rows : pair of float, or None
        How many rows those shares count for, beside a text's own labels. None if the model's
        own probabilities are used instead.
    reads_only_text : bool
        If not, other columns may explain why a text's labels differ, so it is treated as new.
    """

    labels: LabelCounts
    columns: list[Any]
    shares: np.ndarray
    prior_rows: PriorRows | None
    reads_only_text: bool

    @classmethod
    def fit(cls, data: Dataset, *, trusts_model: bool) -> tuple[Self, HeldOut] | tuple[None, None]:
        """Also give what the counts would answer for each of their rows, if it were left out."""
        if data.keys is None:
            return None, None
        labels, left_out = LabelCounts.fit(data.keys, data.target, data.evidence)
        if labels is None or left_out is None:
            return None, None
        truth, weights = left_out.target, left_out.evidence.weights
        totals = truth.counts(weights) + 1
        shares = totals / (weights.sum() + 2 if truth.multilabel else totals.sum())
        prior_rows = left_out.best_prior_rows(shares)
        chances = left_out.counts.posterior(shares, prior_rows)
        said = chances > 1 / 2 if truth.multilabel else chances.argmax(axis=1)
        return cls(
            labels,
            data.key_columns,
            shares,
            None if trusts_model else prior_rows,
            data.models_read_only_text,
        ), HeldOut(chances, said, truth, left_out.evidence)

    def probabilities(self, X: Any, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of X that are repeated texts, and their probability of each class.

        `own` is the model's scores for all the rows, in shape (n_rows, n_classes).
        """
        places = self.labels.texts.find(text_keys(check_rows(X), self.columns))
        rows = np.flatnonzero(places >= 0)
        if self.prior_rows is None or not len(rows):
            return rows, own[rows]
        counts = self.labels.counts(places[rows], len(self.shares))
        kept = counts.is_unanimous | self.reads_only_text
        return rows[kept], counts.posterior(self.shares, self.prior_rows)[kept]
