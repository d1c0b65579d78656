"""One model for each of several disjoint subsets."""

from typing import Any, ClassVar, Self

import numpy as np

from .._base import Classifier, atomic, draw_seed, row_chunks
from .._cache import Cache, Memory
from .._params import (
    BOOLEAN,
    MEMORY,
    N_JOBS,
    SCORING,
    SEED,
    VERBOSE,
    Rule,
    estimator_with,
    integer,
    one_of,
)
from .._scoring import Metric
from .._splitting import assign_folds
from .._validation import metric_labels
from ._member_io import as_logits, as_probabilities, class_scores, pick_method
from ._parts import Part
from ._rows import Rows
from ._tasks import Result, run_tasks

_VALIDATION_ROWS = 2_000


class SubsetBaggingWrapper(Classifier):
    """Cut the training rows into disjoint stratified subsets, and fit one model on each.

    The models' probabilities are averaged. It trades a little accuracy for smaller fits, which
    can run side by side.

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
    _method_: str

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": estimator_with("fit", "predict", "get_params"),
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
    def fit(self, X: Any, y: Any, strata: Any = None, sample_weight: Any = None) -> Self:
        """Fit one model on each subset.

        Parameters
        ----------
        X : list, array, Series or frame
            Whatever the estimator takes. Only its rows are selected.
        y : array of shape (n_rows,)
            The labels.
        strata : array or frame, default=None
            One or more columns, such as other targets. Subsets are stratified on y and these
            together.
        sample_weight : array of shape (n_rows,), default=None
            Passed on to the estimator.
        """
        data = Rows(X, y, sample_weight, None, strata, Cache(self.memory))
        bag = Bag(self, "estimator", data)
        tasks = [p.task(data.all, bag.validation(p, data.all), keep_model=True) for p in bag.parts]
        bag.fill(self, data.all, run_tasks(tasks, data.cache, self.n_jobs, self.verbose))
        return self

    def _class_scores(self, X: Any) -> np.ndarray:
        labels, method = metric_labels(self.classes_), self._method_
        averages = [
            average(
                [class_scores(m, rows, method, labels) for m in self.estimators_],
                method,
                self.weights_,
            )
            for rows in row_chunks(X)
        ]
        return np.concatenate(averages or [np.empty((0, len(labels)))])


def average(scores: list[np.ndarray], method: str, weights: np.ndarray) -> np.ndarray:
    """The logarithm of the weighted mean probability."""
    mean = np.average([as_probabilities(part, method) for part in scores], 0, weights)
    return np.log(np.maximum(mean, 1e-12))


class Bag:
    """A wrapper's work on some data, laid out so that a stack can run it among its own tasks."""

    def __init__(
        self, wrapper: SubsetBaggingWrapper, name: str, data: Rows, method: str = ""
    ) -> None:
        if wrapper.n_subsets > len(data.all):
            raise ValueError(
                f"'n_subsets' must be at most the number of rows, {len(data.all)}. "
                f"Got {wrapper.n_subsets} instead."
            )
        self.data, self.seed = data, draw_seed(wrapper.random_state)
        self.metric = None
        if wrapper.weighting == "validation" and wrapper.n_subsets > 1:
            self.metric = Metric(wrapper.scoring, data.labels)
            self.metric.check(weighted=data.weights is not None)
        self.own_method = pick_method(
            wrapper.estimator, ("predict_proba", "decision_function", "predict")
        )
        strata = data.codes if data.strata is None else data.codes * len(data.all) + data.strata
        subset_of = assign_folds(strata, data.all, wrapper.n_subsets, self.seed)
        self.parts = [
            Part(name, wrapper.estimator, method or self.own_method, data, subset_of == i)
            for i in range(wrapper.n_subsets)
        ]

    def validation(self, part: Part, train: np.ndarray) -> list[np.ndarray]:
        """The rows on which a part earns its weight, in a list; an empty list if there are none."""
        if self.metric is None:
            return []
        twins, train = self.data.duplicates, self.data.weighed(train)
        unseen = train[~np.isin(twins[train], twins[part.owns])]
        rows = np.random.default_rng(self.seed).permutation(unseen)[:_VALIDATION_ROWS]
        return [rows] if len(rows) else []

    def weights(self, train: np.ndarray, results: list[Result]) -> np.ndarray:
        """Weigh the parts by their results, whose last scores are for the validation rows."""
        scores = np.zeros(len(self.parts))
        for i, (part, result) in enumerate(zip(self.parts, results, strict=True)):
            for rows in self.validation(part, train):
                assert self.metric is not None
                weights = None if self.data.weights is None else self.data.weights[rows]
                logits = as_logits(result.scores[-1], part.method)
                scores[i] = self.metric(self.data.codes[rows], logits, weights)
        if not (scores >= 0).all():
            raise ValueError(f"'scoring' must give weights of at least 0, and gave {scores}.")
        return scores / scores.sum() if scores.any() else np.full(len(scores), 1 / len(scores))

    def fill(self, wrapper: SubsetBaggingWrapper, train: np.ndarray, results: list[Result]) -> None:
        """Make a wrapper the fitted model that these results amount to."""
        wrapper.classes_ = self.data.classes
        wrapper.estimators_ = [result.model for result in results]
        wrapper.subsets_ = [train[part.owns[train]].astype(np.int32) for part in self.parts]
        wrapper.weights_ = self.weights(train, results)
        wrapper._method_ = self.own_method
