"""A classifier that keeps a required precision or recall for one class."""

import math
import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import precision_recall_curve
from sklearn.utils import Tags

from .._core.base import atomic, decision_values, draw_seed, share_right, with_index_of
from .._core.foreign import end_of_pipelines
from .._core.params import CLASSIFIER, FRACTION, NONE, SEED, Rule
from .._core.target import Target, decide
from .._core.validation import check_rows, take
from .._reuse.store import Store
from ..combining.answers import SHARPENING
from ..combining.tag_rules import overruled
from ._confidence import Assured, Confidences, threshold_for_precision, threshold_for_recall
from ._dataset import Dataset
from ._held_out import HeldOut, Trial, ask
from ._thresholding import ThresholdWrapper
from ._unwrapping import innermost
from .stacking import StackingXGBClassifier

#: The chance that one threshold misses its bound. It is half of the 5% that is promised, since
#: the best of many is taken, and the fitted model is not quite that of the folds.
_RISK = 0.025
#: The multiples of the rows that are tried, to say how many are enough.
_MULTIPLES = np.geomspace(1.1, 1e4, 60)
#: Bounds on a probability, and on a margin in logits, that keep them finite and prevent ties.
_LEAST_PROBABILITY, _LEAST_MARGIN, _LARGEST_MARGIN = 1e-15, 1e-9, 100
_ROUNDING, _POINTS_OF_THE_CURVE = 1e-14, 200


class OperatingPointClassifier(ThresholdWrapper):
    """Give one label from the threshold that assures a precision or a recall.

    The threshold is chosen on held-out rows and allows for their sampling error, so the bound
    holds on new texts at least 95 times in 100. Within that, the other figure is as high as it
    can be. A stack supplies its own held-out rows, weighted by its ``class_prior``. Any other
    estimator is cross-validated.

    If the bound cannot be promised, `fit` warns and says how many rows it needs. No new text then
    gets the label under ``min_precision``, and every one does under ``min_recall``.

    Parameters
    ----------
    estimator : classifier
        It needs ``predict_proba`` or ``decision_function``.
    label : scalar
        The class or the tag that the bound is for.
    min_precision : float, default=None
        Of the texts that are given ``label``, the share that must truly have it.
    min_recall : float, default=None
        Of the texts that truly have ``label``, the share that must be given it. Set exactly one
        of the two bounds.
    random_state : int, RandomState or None, default=0
        Seeds the folds.

    Attributes
    ----------
    classes_ : ndarray
        The labels or the tags.
    estimator_ : classifier
        The estimator, fitted on all rows.
    threshold_ : float
        The least probability of ``label`` at which it is given; or without probabilities, the
        least decision value.
    precision_, recall_ : float
        Those of the held-out new texts at that threshold. The precision is NaN if it gave none.
    repeated_threshold_ : float
        The least probability for a text that was repeated in the training rows.

    Examples
    --------
    >>> from stackensemble import OperatingPointClassifier, make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> flagger = OperatingPointClassifier(make_ensemble(), "Hotel", min_recall=0.9)
    >>> flagger = flagger.fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> flagger.recall_ > 0.9
    True
    """

    _stored = ("precision_", "recall_", "_like_", "_column_", "_curve_")
    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": CLASSIFIER,
        "label": Rule("one class or tag", pd.api.types.is_scalar),
        "min_precision": FRACTION | NONE,
        "min_recall": FRACTION | NONE,
        "random_state": SEED,
    }

    def __init__(
        self,
        estimator: Any,
        label: Any,
        min_precision: float | None = None,
        min_recall: float | None = None,
        *,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.label = label
        self.min_precision = min_precision
        self.min_recall = min_recall
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the estimator, and choose the threshold on rows that it had not seen.

        Parameters
        ----------
        X : list, array, Series or frame
            Whatever the estimator takes.
        y : array of shape (n_rows,) or (n_rows, n_tags), or a list of tags for each row
            The labels, or the tags.
        sample_weight : array of shape (n_rows,), default=None
            Passed on to the estimator. The bound is then for the weighted figure.
        groups : array of shape (n_rows,), default=None
            Rows of one group are never on both sides of a split.
        """
        if (self.min_precision is None) == (self.min_recall is None):
            raise ValueError("Set exactly one of 'min_precision' and 'min_recall'.")
        data = Dataset(X, y, sample_weight, groups, None, Store(), [self.estimator])
        if self.label not in (classes := data.target.classes.tolist()):
            raise ValueError(f"'label' must be one of {classes!r:.500}. Got {self.label!r}.")
        self.classes_, self._like_ = data.target.classes, data.target.take(data.all[:0])
        self._column_ = classes.index(self.label)
        trial = Trial.run(self.estimator, data, draw_seed(self.random_state))
        self.estimator_, self._repeated_ = trial.model, trial.repeats

        held = self._of_label(trial.new, self._has_probabilities)
        threshold = self._assured(held).threshold
        if math.isinf(threshold):
            warnings.warn(self._why_not(held, len(data.all)), stacklevel=3)
        elif trial.new.is_of_folds:
            threshold = self._for_the_refit(threshold, held, trial.new, data)
        self._describe(held, threshold)
        self.threshold_ = (
            _as_probability(threshold) if self._has_probabilities else float(threshold)
        )
        self.repeated_threshold_ = self._threshold_of_repeated(trial.repeated, threshold)
        return self

    @property
    def _like(self) -> Target:
        return self._like_

    def _of_label(self, held: HeldOut, are_probabilities: bool) -> Confidences:
        scores = _on_logit_scale(held.scores[:, self._column_], are_probabilities)
        return Confidences(scores, held.truth.indicator([self._column_])[:, 0], held.evidence)

    def _assured(self, held: Confidences, times: float = 1) -> Assured:
        if self.min_recall is not None:
            return threshold_for_recall(held, self.min_recall, _RISK, times=times)
        assert self.min_precision is not None
        return threshold_for_precision(held, self.min_precision, _RISK, times=times)

    def _for_the_refit(
        self, threshold: float, held: Confidences, new: HeldOut, data: Dataset
    ) -> float:
        """Make the folds' threshold safe for the model of all rows, whose scores differ."""
        centre = held.confidence.mean()
        thresholds = [threshold, centre + SHARPENING * (threshold - centre)]
        is_stack = isinstance(end_of_pipelines(self.estimator_), StackingXGBClassifier)
        if new.rows is not None and not is_stack:
            # A tree's few scores may all move. So the bound must hold on its own rows too.
            scores = ask(self.estimator_, take(data.X, new.rows), self._like_)[0]
            own = self._of_label(new._replace(scores=scores), self._has_probabilities)
            thresholds += filter(math.isfinite, [self._assured(own).threshold])
        return min(thresholds) if self.min_precision is None else max(thresholds)

    def _why_not(self, held: Confidences, n_rows: int) -> str:
        name, outcome = (
            ("min_precision", "no") if self.min_recall is None else ("min_recall", "every")
        )
        n_found = held.evidence.take(held.is_right).n_pieces
        times = next((m for m in _MULTIPLES if math.isfinite(self._assured(held, m).threshold)), 0)
        advice = "More rows like these may not help. Lower the bound, or improve the model."
        if times:
            advice = (
                f"They are too few. About {math.ceil(times * n_rows):,} training rows are needed."
            )
        elif not n_found:
            fewest = math.ceil(math.log(_RISK) / math.log(getattr(self, name)))
            advice = f"It takes at least {fewest:,} such rows."
        label = self.label.item() if isinstance(self.label, np.generic) else self.label
        return (
            f"A {name!r} of {getattr(self, name)} cannot be promised, so {outcome} new text will "
            f"be given {label!r}. Of the held-out rows, {n_found:,} have that label, "
            f"and they assure at most {self._assured(held).best:.3f}. {advice}"
        )

    def _describe(self, held: Confidences, threshold: float) -> None:
        """Set the held-out figures, and the curve that they lie on."""
        weights, is_given = held.evidence.weights, held.confidence >= threshold
        hits, given, true = (
            weights @ v for v in (is_given & held.is_right, is_given, held.is_right)
        )
        self.precision_ = float(hits / given) if given else np.nan
        self.recall_ = float(hits / true) if true else np.nan
        self._curve_ = np.empty((2, 0))
        if true:
            curve = precision_recall_curve(held.is_right, held.confidence, sample_weight=weights)
            recalls = np.linspace(1, 0, _POINTS_OF_THE_CURVE)
            places = np.unique((-curve[1]).searchsorted(-recalls, side="right") - 1)
            self._curve_ = np.array(curve[:2])[:, np.append(0, places[:-1])]

    def _threshold_of_repeated(self, repeated: HeldOut | None, of_new: float) -> float:
        """Traffic may repeat texts in other proportions, so each must also pass by itself."""
        if repeated is None:
            return self.threshold_
        assured = self._assured(self._of_label(repeated, are_probabilities=True)).threshold
        if self.min_recall is not None:
            return 1 - self.min_recall if assured == -np.inf else _as_probability(min(assured, 0))
        if assured == np.inf and of_new < np.inf:  # They are too few to assure anything.
            assured = -np.inf
        return max(_as_probability(assured), self.min_precision or 0)

    def decision_function(self, X: Any) -> np.ndarray:
        """Give scores that `predict` follows. For two classes, above 0 means ``classes_[1]``."""
        decisions = self._decisions(X)
        return decisions if self._like_.multilabel else decision_values(decisions)

    def predict(self, X: Any) -> Any:
        """Give ``label`` from ``threshold_`` on, and otherwise the best other answer."""
        return with_index_of(X, self._predicted(X).to_user())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of texts whose label, or whole set of tags, is right."""
        return share_right(y, self._predicted(X), sample_weight)

    def _predicted(self, X: Any) -> Target:
        decisions = self._decisions(X)
        return replace(self._like_, values=decide(decisions, self._like_.multilabel))

    def _decisions(self, X: Any) -> np.ndarray:
        """Shape (n_rows, n_classes)."""
        model, column, X = (
            self._fitted_model(),
            self._column_,
            self._with_fitted_names(check_rows(X)),
        )
        scores, decisions = ask(model, X, self._like_)
        decisions = decisions.astype(float)
        margins = _margins(scores[:, column], self.threshold_, self._has_probabilities)
        if self._repeated_ is not None:
            rows, chances = self._repeated_.probabilities(X, scores)
            margins[rows] = _margins(chances[:, column], self.repeated_threshold_, True)
        if not self._like_.multilabel:
            decisions[:, column] = np.delete(decisions, column, axis=1).max(axis=1) + margins
            return decisions
        decisions[:, column], stack = margins, innermost(model)
        if isinstance(stack, StackingXGBClassifier) and (rules := stack._combiner_.tag_rules):
            is_label = np.arange(len(self.classes_)) == column
            first = np.where(is_label & (decisions > 0), np.inf, decisions)
            kept = rules.enforce(first, banned=is_label & (decisions <= 0))
            return overruled(decisions, kept > 0)
        return decisions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _on_logit_scale(scores: Any, are_probabilities: bool) -> np.ndarray:
    if not are_probabilities:
        return scores
    return special.logit(np.clip(scores, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))


def _as_probability(threshold: float) -> float:
    """Rounded down, so that the scores which were equal to the threshold still reach it."""
    return np.inf if threshold == np.inf else max(float(special.expit(threshold)) - _ROUNDING, 0)


def _margins(scores: np.ndarray, threshold: float, are_probabilities: bool) -> np.ndarray:
    """How far each score is above the threshold, in logits. One that is on it is just above."""
    gaps = _on_logit_scale(scores, are_probabilities) - _on_logit_scale(
        threshold, are_probabilities
    )
    signs = np.where(scores >= threshold, 1, -1)
    return signs * np.abs(gaps, dtype=float).clip(_LEAST_MARGIN, _LARGEST_MARGIN)
