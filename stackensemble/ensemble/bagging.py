"""One model for each of several disjoint subsets."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._core.base import Classifier, atomic, draw_seed, keep_pretrained
from .._core.foreign import PROBABILITIES_FIRST, as_logits, as_probabilities, pick_method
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
from ._dataset import Dataset
from ._members import Member, Whole, ask_models, in_chunks
from ._schedule import fit_members
from ._tasks import Result, Runner

_VALIDATION_ROWS = 2_000
#: The largest share of the rows that rare classes may have, and still be kept whole.
_MOST_RARE_ROWS = 0.2


class SubsetBaggingWrapper(Classifier):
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

    estimators_: list[Any]
    subsets_: list[np.ndarray]
    weights_: np.ndarray
    _knows_class_: np.ndarray
    _method_: str
    _member_classes_: np.ndarray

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
        member = Member("estimator", self, "auto", data)
        with Runner(data.store, self.n_jobs, self.verbose) as runner:
            fit_members([member], runner, None, search_once=False)
        self.__dict__.update({k: v for k, v in vars(member.model()).items() if k.endswith("_")})
        self._training_texts_ = data.fingerprints()
        return self

    def _as_parts(self, data: Dataset) -> _Subsets:
        """Lay out the fits, so that a stack can run them among its own."""
        self._check_params()
        return _Subsets(self, data)

    def _models_with_columns(self) -> list[Any]:
        """The models whose scores a stack sees."""
        return self.estimators_ if self.separate_columns else [self]

    def _decision_scores(self, X: Any) -> np.ndarray:
        like = Target(self._member_classes_, np.empty(0), self._target_form_)
        models = [("estimator", model, self._method_, None) for model in self.estimators_]
        store = Store(self.memory and self._is_being_scored())
        weights = self.weights_[:, None] * self._knows_class_
        averages = [
            _average(ask_models(models, rows, like, store), self._method_, weights, like)
            for rows in in_chunks(X, like.n_classes)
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


class _Subsets(Whole):
    """A wrapper's parts on some data."""

    def __init__(self, wrapper: SubsetBaggingWrapper, data: Dataset) -> None:
        if wrapper.n_subsets > len(data.all):
            raise ValueError(
                f"'n_subsets' must be at most the number of rows, {len(data.all)}. "
                f"Got {wrapper.n_subsets} instead."
            )
        self.wrapper, self.data, self.seed = wrapper, data, draw_seed(wrapper.random_state)
        self.estimator, self.separate = wrapper.estimator, wrapper.separate_columns
        self.metric = None
        if wrapper.weighting == "validation" and wrapper.n_subsets > 1:
            self.metric = Metric(wrapper.scoring, data.target)
            self.metric.check(weighted=data.weights is not None)
        self.own_method = self.method = pick_method(wrapper.estimator, PROBABILITIES_FIRST)
        strata = data.target.strata()
        # A class that cannot be in every subset stays whole, since one row teaches little. That
        # needs common classes, against which each subset's scores for it are comparable.
        is_rare = np.bincount(strata)[strata] < wrapper.n_subsets
        is_rare &= is_rare.mean() < _MOST_RARE_ROWS
        if data.strata is not None:
            strata = np.where(is_rare, 0, data.strata) + strata * len(data.all)
        units = np.where(is_rare, -1 - strata, data.all)
        strata = pd.factorize(strata, sort=True)[0]
        subset_of = assign_folds(strata, units, wrapper.n_subsets, self.seed)
        self.masks = [subset_of == subset for subset in range(wrapper.n_subsets)]

    def part_method(self, method: str) -> str:
        if self.separate and hasattr(self.estimator, method):
            self.method = method
        return self.method

    def extra_test_rows(self, part: int, train: np.ndarray) -> np.ndarray:
        """The rows on which a part earns its weight."""
        if self.metric is None:
            return train[:0]
        copies, train = self.data.evidence.duplicates, self.data.with_weight(train)
        unseen = train[~np.isin(copies[train], copies[self.masks[part]])]
        return np.random.default_rng(self.seed).permutation(unseen)[:_VALIDATION_ROWS]

    def _weights(self, split: Split, results: list[Result]) -> np.ndarray:
        scores, target = np.zeros(len(results)), self.data.target
        for part, result in enumerate(results):
            logits = as_logits(result.scores[len(split[1]) :], self.method, target.multilabel)
            if self.metric and len(rows := self.extra_test_rows(part, split[0])):
                weights = take(self.data.weights, rows)
                scores[part] = self.metric(target.values[rows], np.nan_to_num(logits), weights)
        if not (scores >= 0).all():
            raise ValueError(f"'scoring' must give weights of at least 0, and gave {scores}.")
        return scores / scores.sum() if scores.any() else np.full(len(scores), 1 / len(scores))

    def _knows_class(self, train: np.ndarray) -> np.ndarray:
        """Shape (n_parts, n_classes). A part that never saw a class has no vote on it."""
        target, train = self.data.target, self.data.with_weight(train)
        knows = np.array([target.take(train[mask[train]]).counts() > 0 for mask in self.masks])
        return knows | ~knows.any(axis=0)

    def merge(self, split: Split, results: list[Result], method: str) -> np.ndarray:
        scores, target = super().merge(split, results, method), self.data.target
        if self.separate:
            return scores
        weights = self._weights(split, results)[:, None] * self._knows_class(split[0])
        logits = _average(list(scores), self.method, weights, target)
        if method == "predict":
            chosen = Target(target.classes, decide(logits, target.multilabel), target.form)
            return np.where(np.isnan(logits), np.nan, chosen.indicator())[None]
        return (probabilities(logits, target.multilabel) if method == "predict_proba" else logits)[
            None
        ]

    def assemble(self, split: Split, results: list[Result]) -> SubsetBaggingWrapper:
        wrapper, train = clone(self.wrapper), split[0]
        wrapper._adopt_classes(self.data.target)
        wrapper.estimators_ = [result.model for result in results]
        wrapper.subsets_ = [train[mask[train]].astype(np.int32) for mask in self.masks]
        wrapper.weights_ = self._weights(split, results)
        wrapper._knows_class_ = self._knows_class(train)
        wrapper._method_, wrapper._member_classes_ = self.own_method, wrapper.classes_
        return wrapper
