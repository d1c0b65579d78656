"""One model for each of several disjoint subsets."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._core.base import atomic, draw_seed, keep_pretrained
from .._core.foreign import (
    PROBABILITIES_FIRST,
    as_logits,
    as_probabilities,
    naming_errors,
    pick_method,
)
from .._core.params import (
    BOOLEAN,
    CLASSIFIER,
    MEMORY,
    N_JOBS,
    SCORING,
    SEED,
    VERBOSE,
    Rule,
    integer,
    one_of,
)
from .._core.scoring import Metric
from .._core.splitting import Split, assign_folds
from .._core.target import Target, decide, probabilities
from .._core.validation import take
from .._reuse.store import Memory, Store
from ._asking import Question, batches
from ._dataset import Dataset
from ._layout import Layout, MultiPartClassifier, Template
from ._runner import Runner
from ._tasks import FitResult

#: The most rows on which a subset's model is scored for its weight.
_VALIDATION_ROWS = 2_000
#: The largest share of the rows that rare classes may have, and still be kept whole.
_MOST_RARE_ROWS = 0.2


class SubsetBaggingWrapper(MultiPartClassifier):
    """Cut the training rows into disjoint stratified subsets, and fit one model on each.

    The models' probabilities are averaged, each class's over the models that saw it. A class with
    fewer rows than there are subsets goes whole into one. Bagging trades a little accuracy for
    smaller fits, which can run side by side.

    Parameters
    ----------
    estimator : classifier
        Any classifier or Pipeline that takes X. Without ``predict_proba``, the softmax of its
        ``decision_function`` is used.
    n_subsets : int, default=4
        How many subsets.
    weighting : {"equal", "validation"}, default="equal"
        "validation" weights each model by its score on up to 2,000 rows of the other subsets.
    scoring : str or scorer, default="f1_macro"
        The score for that. It must not be negative.
    separate_columns : bool, default=False
        As a member of a stack, give each subset its own columns, and not their average.
    memory : bool, None or path, default=True
        Reuse of fits, as in `StackingXGBClassifier`.
    n_jobs : int, default=None
        Subsets to fit at once. As a member of a stack, the stack's ``n_jobs`` and ``memory``
        apply instead.
    random_state : int, RandomState or None, default=0
        Seeds the subsets.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or a notebook.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    estimators_ : list of classifiers
        The model of each subset. A subset with one class gets a `DummyClassifier`.
    subsets_ : list of ndarray
        The row numbers of each subset.
    weights_ : ndarray
        The weight of each model. They sum to 1.

    Examples
    --------
    >>> from stackensemble import NBSVMClassifier, SubsetBaggingWrapper
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(return_X_y=True)
    >>> bag = SubsetBaggingWrapper(NBSVMClassifier(), n_subsets=3).fit(texts, labels)
    >>> [len(rows) for rows in bag.subsets_]
    [100, 100, 100]
    """

    _stored = (
        "estimators_",
        "subsets_",
        "weights_",
        "_knows_class_",
        "_method_",
        "_member_classes_",
    )
    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": CLASSIFIER,
        "n_subsets": integer(1),
        "weighting": one_of("equal", "validation"),
        "scoring": SCORING,
        "separate_columns": BOOLEAN,
        "memory": MEMORY,
        "n_jobs": N_JOBS,
        "random_state": SEED,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        estimator: Any,
        n_subsets: int = 4,
        *,
        weighting: str = "equal",
        scoring: Any = "f1_macro",
        separate_columns: bool = False,
        memory: Memory = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.n_subsets = n_subsets
        self.weighting = weighting
        self.scoring = scoring
        self.separate_columns = separate_columns
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, strata: Any = None) -> Self:
        """Fit one model on each subset.

        Parameters
        ----------
        X : list, array, Series or frame
            Whatever the estimator takes. Only its rows are selected.
        y : array of shape (n_rows,) or (n_rows, n_tags), or a list of tags for each row
            The labels, or the tags.
        sample_weight : array of shape (n_rows,), default=None
            Passed on to the estimator, rescaled to a mean of about 1.
        strata : array or frame, default=None
            One or more columns, such as other targets. Subsets are stratified on y and these
            together.
        """
        data = Dataset(X, y, sample_weight, None, strata, Store(self.memory), [self.estimator])
        data.check_learnable()
        layout, split = self._layout("estimator", "auto", data), (data.all, data.all[:0])
        with Runner(data.store, self.n_jobs, self.verbose, self.n_subsets) as runner:
            results = runner.run(layout.tasks(split, keep_model=True))
        self._adopt_subsets(layout, data.all, results)
        self._training_texts_ = data.fingerprints()
        return self

    def _layout(self, name: str, method: str, data: Dataset) -> _Subsets:
        with naming_errors(name):
            self._check_params()
            seed, metric = draw_seed(self.random_state), None
            subset_of = _assign_subsets(data, self.n_subsets, seed)
            if self.weighting == "validation" and self.n_subsets > 1:
                metric = Metric(self.scoring, data.target)
                metric.check(weighted=data.weights is not None)
            method = pick_method(self.estimator if self.separate_columns else self, method)
            asked = (
                method
                if self.separate_columns
                else pick_method(self.estimator, *PROBABILITIES_FIRST)
            )
        masks = [subset_of == subset for subset in range(self.n_subsets)]
        templates = list(map(Template.checked(name, self.estimator, data).within, masks))
        return _Subsets(name, method, asked, templates, masks, self, metric, seed)

    def _adopt_subsets(self, layout: _Subsets, train: np.ndarray, results: list[FitResult]) -> Self:
        """Set the fitted attributes, from each subset's fit on its rows among `train`."""
        self._adopt_classes(layout.data.target)
        self.estimators_ = [result.model for result in results]
        self.subsets_ = [train[mask[train]].astype(np.int32) for mask in layout.masks]
        self.weights_, self._knows_class_ = (
            layout.weights(train, results),
            layout.knows_class(train),
        )
        self._method_ = pick_method(self.estimator, *PROBABILITIES_FIRST)
        self._member_classes_ = self.classes_
        return self

    def _inputs_of_a_stack(self) -> list[Any]:
        return self.estimators_ if self.separate_columns else [self]

    def _decision_scores(self, X: Any) -> np.ndarray:
        like = Target(self._member_classes_, np.empty(0), self._target_form_)
        questions = [Question("estimator", model, self._method_) for model in self.estimators_]
        weights = self.weights_[:, None] * self._knows_class_
        averages = [
            _average(batch.scores(questions), self._method_, weights, like)
            for batch in batches(
                X, like, Store(self.memory and self._is_being_scored()), self.n_jobs
            )
        ]
        return np.concatenate(averages or [np.empty((0, like.n_classes))])

    def __sklearn_clone__(self) -> Self:
        return keep_pretrained(self, super().__sklearn_clone__())


def _average(
    scores: list[np.ndarray], method: str, weights: np.ndarray, like: Target
) -> np.ndarray:
    """The logits of the weighted mean probability. `weights` has shape (n_parts, n_classes)."""
    chances = [as_probabilities(part.astype(float), method, like.multilabel) for part in scores]
    mean = np.einsum("pnk,pk->nk", chances, weights / np.maximum(weights.sum(axis=0), 1e-12))
    if like.multilabel:
        return as_logits(mean, "predict_proba", multilabel=True)
    return np.log(np.maximum(mean / mean.sum(axis=1, keepdims=True), 1e-12))


def _assign_subsets(data: Dataset, n_subsets: int, seed: int) -> np.ndarray:
    """The subset of each row, in shape (n_rows,)."""
    if n_subsets > len(data.all):
        raise ValueError(
            f"'n_subsets' must be at most the number of rows, {len(data.all)}. "
            f"Got {n_subsets} instead."
        )
    strata = data.target.strata()
    # A class that cannot be in every subset stays whole, since one row teaches little. That needs
    # common classes, against which each subset's scores for it are comparable.
    is_rare = np.bincount(strata)[strata] < n_subsets
    is_rare &= is_rare.mean() < _MOST_RARE_ROWS
    if data.strata is not None:
        strata = np.where(is_rare, 0, data.strata) + strata * len(data.all)
    units = np.where(is_rare, -1 - strata, data.all)
    return assign_folds(pd.factorize(strata, sort=True)[0], units, n_subsets, seed)


@dataclass(frozen=True)
class _Subsets(Layout):
    """A wrapper's parts. With a `metric`, each is weighted by its score on the others' rows."""

    wrapper: SubsetBaggingWrapper
    metric: Metric | None
    seed: int

    def extra_test_rows(self, part: int, train: np.ndarray) -> np.ndarray:
        """The rows on which a part is scored for its weight."""
        if self.metric is None:
            return train[:0]
        copies, train = self.data.evidence.duplicates, self.data.with_weight(train)
        unseen = train[~np.isin(copies[train], copies[self.masks[part]])]
        return np.random.default_rng(self.seed).permutation(unseen)[:_VALIDATION_ROWS]

    def weights(self, train: np.ndarray, results: list[FitResult]) -> np.ndarray:
        """Shape (n_parts,). They sum to 1."""
        scores, target = np.zeros(len(results)), self.data.target
        for part, result in enumerate(results):
            if self.metric and len(rows := self.extra_test_rows(part, train)):
                logits = as_logits(result.scores[-len(rows) :], self.part_method, target.multilabel)
                weights = take(self.data.weights, rows)
                scores[part] = self.metric(target.values[rows], np.nan_to_num(logits), weights)
        if not (scores >= 0).all():
            raise ValueError(f"'scoring' must give weights of at least 0, and gave {scores}.")
        return scores / scores.sum() if scores.any() else np.full(len(scores), 1 / len(scores))

    def knows_class(self, train: np.ndarray) -> np.ndarray:
        """Shape (n_parts, n_classes). A part that never saw a class has no vote on it."""
        target, train = self.data.target, self.data.with_weight(train)
        knows = np.array([target.take(train[mask[train]]).counts() > 0 for mask in self.masks])
        return knows | ~knows.any(axis=0)

    def merge(self, split: Split, results: list[FitResult]) -> np.ndarray:
        scores, target = super().merge(split, results), self.data.target
        if self.wrapper.separate_columns:
            return scores
        weights = self.weights(split[0], results)[:, None] * self.knows_class(split[0])
        logits = _average(list(scores), self.part_method, weights, target)[None]
        if self.method == "predict":
            chosen = replace(target, values=decide(logits[0], target.multilabel))
            return np.where(np.isnan(logits), np.nan, chosen.indicator())
        return (
            probabilities(logits, target.multilabel) if self.method == "predict_proba" else logits
        )

    def assemble(self, split: Split, results: list[FitResult]) -> SubsetBaggingWrapper:
        return clone(self.wrapper)._adopt_subsets(self, split[0], results)
