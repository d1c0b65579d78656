"""The stacked ensemble."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Bunch

from .._base import Classifier, atomic, draw_seed, row_chunks
from .._cache import Cache, Memory
from .._params import (
    AUTO,
    BOOLEAN,
    FRACTION,
    MEMORY,
    N_JOBS,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    PROPORTION,
    SCORING,
    SEED,
    STRING,
    VERBOSE,
    Rule,
    estimator_with,
    integer,
    list_of,
    one_of,
)
from .._persistence import seal
from .._splitting import Split
from .._validation import check_rows, n_rows
from ._combiner import Evidence, Scores, Settings, combine, features, fit_combiner
from ._cross_fitting import Member, cross_fit, gather_evidence
from ._leaderboard import leaderboard
from ._member_io import METHODS, fit_keyword
from ._member_scores import member_scores
from ._rows import Rows
from .named_members import MEMBERS, NamedMembers, NamedMembersMixin, refuse_misspellings

_METHOD = one_of("auto", *METHODS)
_TREE_RULES = {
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
_ROWS_FOR_A_HOLD_OUT = 2_000
#: Batches of these sizes have their scores kept: a search's test folds, not a service's requests.
_REUSED_BATCHES = range(5, 200_001)


class StackingXGBClassifier(TransformerMixin, NamedMembersMixin, Classifier):
    """Combine classifiers by learning from their held-out scores.

    The default combiner has three steps. It blends the members, with one non-negative weight
    each. XGBoost then starts from that blend, and its trees are kept if they beat it on
    validation rows. Last, an offset for each class is tuned for ``scoring``. The offsets move
    `decision_function` and `predict`, while `predict_proba` stays calibrated.

    Parameters
    ----------
    estimators : list of (str, classifier or "drop")
        The members: any classifiers or Pipelines that take X.
    cv : "auto", int, float, splitter, list of splits or "in_sample", default="auto"
        How the members' scores are held out. An integer is that many stratified folds, and a
        float is one hold-out of that share; both keep identical texts together, and respect
        ``groups``. "auto" is five such folds, of which only enough are run to score 50,000
        rows. A splitter need not test every row. "in_sample" scores the very rows that were
        trained on, as the UMSNH system does, which misleads the combiner.
    scoring : str or scorer, default="f1_macro"
        What the decision rule is tuned for, and what `leaderboard` reports.
    refit : bool or list of str, default=True
        The members to fit again on all rows. The others keep the model of ``cv``'s one split,
        and so are trained only once. With ``cv="auto"`` that split is a 20% hold-out; but below
        2,000 rows, where so few would mislead, there are folds and every member is refitted.
    prune : bool, default=False
        Leave members that add nothing to the blend out of the fitted model.
    search_once : bool, default=False
        Let a member with ``n_trials`` search only on all rows, and use what it finds in every
        fold. That is several times quicker, and makes the leaderboard a little optimistic.
    stack_method : str or dict, default="auto"
        "decision_function", "predict_proba" or "predict", for all members or by name. "auto"
        takes the first of these that a member has.
    final_estimator : classifier, default=None
        Replaces the blend and the trees. It learns from the columns of `transform`.
    tune_rule : bool or "auto", default="auto"
        Tune the offsets. "auto" does so unless there is a ``final_estimator``.
    n_estimators : int, default=200
        The most boosting rounds. There are none with 0, or with over 20 classes.
    max_depth, learning_rate, min_child_weight, subsample, colsample_bytree
        XGBoost's parameters of these names.
    gamma, reg_alpha, reg_lambda, early_stopping_rounds
        XGBoost's parameters of these names.
    memory : bool, None or path, default=True
        Where fits, scores and embeddings are kept for reuse. True is this process; a folder is
        shared between workers and runs; None or False keeps nothing.
    n_jobs : int, default=None
        Fits of members, folds and subsets to run at once, through joblib.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the trees. Members keep their own seeds.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or a notebook.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    named_estimators_ : Bunch
        The fitted members by name, without those that were dropped or pruned.
    estimators_ : list of classifiers
        The same members, in order.
    weights_ : dict
        Each member's share of the blend. Empty with a ``final_estimator``.
    offsets_ : ndarray
        What the decision rule adds to each class's log-probability.
    final_estimator_ : classifier or None
        The fitted ``final_estimator``.

    Examples
    --------
    >>> from stackensemble import MicroTCClassifier, NBSVMClassifier, StackingXGBClassifier
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(target="type", return_X_y=True)
    >>> members = [("mtc", MicroTCClassifier()), ("nb", NBSVMClassifier())]
    >>> stack = StackingXGBClassifier(members).fit(texts, labels)
    >>> stack.predict(["La habitación del hotel, very clean"]).tolist()
    ['Hotel']
    >>> stack.leaderboard().index.tolist()
    ['mtc', 'nb', 'stack']
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _rules: ClassVar[dict[str, Rule]] = _TREE_RULES | {
        "estimators": MEMBERS,
        "cv": one_of("auto", "in_sample")
        | integer(2)
        | FRACTION
        | Rule(
            "a splitter or a list of splits",
            lambda cv: not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv)),
        ),
        "scoring": SCORING,
        "refit": BOOLEAN | list_of(STRING),
        "prune": BOOLEAN,
        "search_once": BOOLEAN,
        "stack_method": _METHOD
        | Rule(
            "a dict from a member's name to one of those",
            lambda value: isinstance(value, dict) and all(map(_METHOD.accepts, value.values())),
        ),
        "final_estimator": estimator_with("fit", "predict") | NONE,
        "tune_rule": AUTO | BOOLEAN,
        "memory": MEMORY,
        "n_jobs": N_JOBS,
        "random_state": SEED,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        estimators: NamedMembers,
        *,
        cv: Any = "auto",
        scoring: Any = "f1_macro",
        refit: bool | list[str] = True,
        prune: bool = False,
        search_once: bool = False,
        stack_method: str | dict[str, str] = "auto",
        final_estimator: Any = None,
        tune_rule: bool | str = "auto",
        n_estimators: int = 200,
        max_depth: int = 3,
        learning_rate: float = 0.1,
        min_child_weight: float = 5.0,
        subsample: float = 0.8,
        colsample_bytree: float = 1.0,
        gamma: float = 0.0,
        reg_alpha: float = 0.0,
        reg_lambda: float = 5.0,
        early_stopping_rounds: int = 5,
        memory: Memory = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.prune = prune
        self.search_once = search_once
        self.stack_method = stack_method
        self.final_estimator = final_estimator
        self.tune_rule = tune_rule
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.min_child_weight = min_child_weight
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.gamma = gamma
        self.reg_alpha = reg_alpha
        self.reg_lambda = reg_lambda
        self.early_stopping_rounds = early_stopping_rounds
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, strata: Any = None
    ) -> Self:
        """Fit the members on each split and on all rows, then the combiner.

        Parameters
        ----------
        X : list, array, Series or frame
            Whatever the members take. Only its rows are selected.
        y : array of shape (n_rows,)
            The labels.
        sample_weight : array of shape (n_rows,), default=None
            Used by every member, the combiner and the decision rule.
        groups : array of shape (n_rows,), default=None
            Rows of one group, such as one author's, are never on both sides of a split.
        strata : array or frame, default=None
            Passed to the members that are a `SubsetBaggingWrapper`.
        """
        cache, seed = Cache(self.memory), draw_seed(self.random_state)
        data = Rows(X, y, sample_weight, groups, strata, cache)
        settings = self._settings(data, seed)
        estimators = self._active_members()
        methods = self._methods(estimators)
        splits, refitted = self._plan(estimators, data, seed)
        members = [
            Member(name, estimator, methods[name], name in refitted, data, splits)
            for name, estimator in estimators.items()
        ]
        cross_fit(members, self.search_once, cache, self.n_jobs, self.verbose)
        evidence = gather_evidence(members, data, splits, seed)

        self.classes_ = data.classes
        self._combiner_ = fit_combiner(evidence, settings)
        self.weights_ = self._combiner_.get("shares", {})
        self.offsets_ = self._combiner_["offsets"]
        self.final_estimator_ = self._combiner_.get("estimator")
        kept = [member for member in members if member.name in self._combiner_["methods"]]
        self._members_ = {member.name: member.model() for member in kept}
        self._reuse_keys_ = {member.name: member.model_key() for member in kept}
        self._n_parts_ = {member.name: len(evidence.scores[member.name]) for member in kept}
        self._costs_ = {member.name: member.costs() for member in members}
        self._settings_ = vars(settings)
        self._evidence_ = None if self._cv_is("in_sample") else vars(evidence)
        return self

    def _settings(self, data: Rows, seed: int) -> Settings:
        final, weighted = self.final_estimator, data.weights is not None
        if weighted and final is not None and not fit_keyword(final, "sample_weight"):
            raise ValueError(f"The 'final_estimator' {final!r} cannot take sample_weight.")
        settings = Settings(
            labels=data.labels,
            scoring=self.scoring,
            tune_rule=final is None if self.tune_rule == "auto" else bool(self.tune_rule),
            final_estimator=final,
            tree_params={name: getattr(self, name) for name in _TREE_RULES} | {"seed": seed},
            weighted=weighted,
            prune=self.prune,
        )
        settings.metric.check(weighted=weighted)
        return settings

    def _methods(self, names: Collection[str]) -> dict[str, str]:
        if isinstance(self.stack_method, str):
            return dict.fromkeys(names, self.stack_method)
        refuse_misspellings("stack_method", self.stack_method, names)
        return dict.fromkeys(names, "auto") | self.stack_method

    def _plan(
        self, names: Collection[str], data: Rows, seed: int
    ) -> tuple[list[Split], Collection[str]]:
        """The splits, and the members to fit on all rows as well."""
        refitted = (
            self.refit if isinstance(self.refit, list | tuple) else names if self.refit else []
        )
        refuse_misspellings("refit", refitted, names)
        spared = [name for name in names if name not in refitted]
        if self._cv_is("in_sample"):
            return [(data.all, data.all)], []
        if spared and self._cv_is("auto"):
            if len(data.all) < _ROWS_FOR_A_HOLD_OUT:
                return data.splits("auto", seed), names
            return data.splits(0.2, seed), refitted
        splits = data.splits(self.cv, seed)
        if spared and len(splits) != 1:
            raise ValueError(
                f"'refit' leaves out {spared}, which needs a 'cv' of one split, such as 0.2. "
                f"This one has {len(splits)}."
            )
        return splits, refitted

    def _cv_is(self, word: str) -> bool:
        return isinstance(self.cv, str) and self.cv == word

    @property
    def named_estimators_(self) -> Bunch:
        members = Bunch(**self._members_)
        # Whoever holds a member can change it, so its scores are no longer shared with others.
        self._reuse_keys_.clear()
        return members

    @property
    def estimators_(self) -> list[Any]:
        return list(self.named_estimators_.values())

    def __getstate__(self) -> dict[str, Any]:
        # The keys describe this process's libraries, not those that will open the pickle.
        return seal({k: {} if k == "_reuse_keys_" else v for k, v in vars(self).items()})

    def _member_scores(self, X: Any) -> Iterator[Scores]:
        X = check_rows(X)
        keys = self._reuse_keys_ if self.memory and n_rows(X) in _REUSED_BATCHES else {}
        cache = Cache(self.memory if keys else bool(self.memory))
        methods, labels = self._combiner_["methods"], self._settings_["labels"]
        for rows in row_chunks(X):
            yield member_scores(self._members_, methods, keys, rows, labels, cache)

    def _logits(self, X: Any) -> np.ndarray:
        logits = [combine(self._combiner_, scores) for scores in self._member_scores(X)]
        return np.concatenate(logits or [np.empty((0, len(self.classes_)))])

    def _class_scores(self, X: Any) -> np.ndarray:
        return self._logits(X) + self.offsets_

    def transform(self, X: Any) -> np.ndarray:
        """Give the members' scores side by side, in the order of `get_feature_names_out`."""
        self._require_fitted()
        parts = [features(s, self._combiner_["methods"]) for s in self._member_scores(X)]
        return np.concatenate(parts or [np.empty((0, len(self.get_feature_names_out())))])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns ``member_class``, or ``member_subset0_class``.

        With two classes, a member or a subset has one column: that of the second class.
        """
        self._require_fitted()
        labels = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        names = [
            f"{name}_{label}" if n_parts == 1 else f"{name}_subset{part}_{label}"
            for name, n_parts in self._n_parts_.items()
            for part in range(n_parts)
            for label in labels
        ]
        return np.array(names, dtype=object)

    def leaderboard(self) -> pd.DataFrame:
        """Compare each member and the stack on held-out rows, under the same decision rule.

        Pruning, the combiner and the rule are cross-validated over the members' held-out
        scores, so no figure comes from rows that it was fitted to. No member is fitted again.

        Returns
        -------
        DataFrame
            One row for each member, then "stack". The columns are ``score``; ``score_low`` and
            ``score_high``, a 95% bootstrap interval; ``loss_without``, what the stack's score
            loses without the member; ``weight``, its share of the blend; ``fit_seconds``, over
            all its fits; ``predict_ms``, for one text in a batch; and ``kept``.
        """
        self._require_fitted()
        if self._evidence_ is None or not len(self._evidence_["codes"]):
            raise ValueError("There is no leaderboard, because this 'cv' held out no rows.")
        evidence, settings = Evidence(**self._evidence_), Settings(**self._settings_)
        return leaderboard(evidence, settings, list(self._members_), self.weights_, self._costs_)
