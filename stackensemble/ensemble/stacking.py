"""The stacked ensemble."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Bunch

from .._core.base import Classifier, atomic, draw_seed
from .._core.budget import Budget, Status
from .._core.foreign import METHODS, fit_keyword, last_step, naming_errors, refuse_regressor
from .._core.params import (
    AUTO,
    BOOLEAN,
    CLASS_WEIGHT,
    COLUMNS,
    FRACTION,
    MEMORY,
    N_JOBS,
    NONE,
    POSITIVE,
    SCORING,
    SEED,
    STRING,
    VERBOSE,
    Rule,
    as_names,
    estimator_with,
    integer,
    list_of,
    one_of,
)
from .._core.scoring import Metric
from .._core.target import check_class_weight, class_factors, probabilities
from .._reuse.store import Memory, Store
from ..combining.answers import Answers
from ..combining.class_prior import CLASS_PRIOR, ClassPrior, check_class_prior
from ..combining.combiner import Combiner, CombinerParams, hopeless_members
from ..combining.label_counts import LabelCounts
from ..combining.leaderboard import as_frame, held_out_answers, leaderboard
from ..combining.meta_learner import Branch, MetaLearner, TextKeys
from ..combining.out_of_fold import OutOfFold, Scores, side_by_side
from ..combining.prevalence import Labelled, Mistakes
from ..combining.tag_rules import TagRules, as_table
from ..combining.trees import TREE_RULES, import_xgboost
from ..features.side_columns import (
    MISSING,
    encode_side_columns,
    fit_side_columns,
    hash_measurements,
)
from ..members.base import TextClassifier
from ._asking import Batch, Question, batches
from ._dataset import Dataset, RelabelledSplits
from ._gathering import out_of_fold, report
from ._layout import MultiPartClassifier
from ._planning import MemberPlan, plan_members
from ._results import MemberResults
from ._runner import Runner
from ._schedule import Scheduler, seconds_for_combiner
from .named_members import MEMBERS, NamedMembers, NamedMembersMixin

_METHOD = one_of("auto", *METHODS)


class StackingXGBClassifier(TransformerMixin, NamedMembersMixin, Classifier):
    """Combine classifiers with a meta-learner (the combiner), fitted on their held-out scores.

    The default combiner has three steps. It blends the members, with one non-negative weight
    each. XGBoost then starts from that blend, and its trees are kept if they beat it on
    validation rows. Last, an offset for each class is tuned for ``scoring``. The offsets move
    `decision_function` and `predict`, while `predict_proba` stays calibrated.

    All that is learnt on held-out texts that are new to the members. A text that was repeated in
    the training rows is also answered from the labels that it had there.

    Parameters
    ----------
    estimators : list of (str, classifier or "drop")
        The members: any classifiers or Pipelines that take X.
    cv : "auto", int, float, splitter, list of splits or "in_sample", default="auto"
        How the members' scores are held out. An integer is that many stratified folds, and a
        float is one hold-out of that share; both respect ``groups``. No split has duplicates or
        near-duplicates of a text on both sides. "auto" is five such folds, of which only enough
        are run to score 50,000 rows. A splitter need not test every row. "in_sample" scores the
        very rows that were trained on, as the UMSNH system does, which misleads the combiner.
    scoring : str or scorer, default="f1_macro"
        What the decision rule is tuned for, and what `leaderboard` reports.
    refit : bool, "auto" or list of str, default=True
        The members to fit again on all rows. The others keep the model of ``cv``'s one split,
        and so are trained only once. With ``cv="auto"`` they get a hold-out of about a tenth
        of the rows. Below 2,000 rows they get folds that score about 400, and are refitted too.
        "auto" leaves out only fine-tuned encoders and BiLSTMs, and only if ``cv`` allows that.
    prune : bool, default=False
        Leave members that add nothing to the blend out of the fitted model, and stop fitting
        one as soon as the first fold shows that.
    time_limit : float, default=None
        Seconds for `fit`. Cheap members go first, and the others get fewer rows, steps or folds,
        or are left out with a warning; `leaderboard` says what was cut. Waiting for a download
        does not count. The result then depends on the machine.
    class_weight : dict or "balanced", default=None
        A weight for each class or tag. It multiplies that class's odds, and its rows' weight in
        tuning the decision rule. The members are fitted without it. For tags, "balanced" changes
        nothing where the rule is tuned, since their thresholds already balance them.
    class_prior : dict or Series, default=None
        Each label's share of live traffic, or each tag's rate, if the training rows have others.
        The probabilities, the decision rule and the leaderboard are then for that traffic.
    features : str or list, default=None
        Numeric, categorical, boolean and date columns of a frame, for the combiner to learn from.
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
    memory : bool, None or path, default=True
        Where fits, scores and embeddings are kept for reuse. True is this process; a folder is
        shared between workers and runs; None or False keeps nothing.
    n_jobs : int, default=None
        Fits of members, folds and subsets to run at once, through joblib. With None, this
        package's n-gram members still use a thread for each core, up to 8.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the trees. Members keep their own seeds.
    verbose : bool or "auto", default="auto"
        Show progress. "auto" does so for long work in a terminal or a notebook.
    n_estimators, max_depth, learning_rate, min_child_weight, subsample
        These only configure XGBoost, under its own names. ``n_estimators`` is the most boosting
        rounds: there are none with 0, or with over 20 classes. Tags have trees only with
        ``features``, and if there are at most 40.
    colsample_bytree, gamma, reg_alpha, reg_lambda, early_stopping_rounds
        These too only configure XGBoost.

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
    tag_rules_ : DataFrame
        The rules that hold in every training row, and that `predict` keeps. In each row a ``tag``
        "implies" or "excludes" (the ``rule``) an ``other``; or every text has "at least one tag".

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
    _stored = (
        *("weights_", "offsets_", "final_estimator_", "_meta_learner_", "_params_", "_held_out_"),
        *("_members_", "_member_columns_", "_member_classes_", "_reports_", "_scored_on_"),
        "_mistakes_",
    )
    _rules: ClassVar[dict[str, Rule]] = TREE_RULES | {
        "estimators": MEMBERS,
        "cv": one_of("auto", "in_sample")
        | integer(2)
        | FRACTION
        | Rule(
            "a splitter or a list of splits",
            lambda cv: not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv)),
        ),
        "scoring": SCORING,
        "refit": AUTO | BOOLEAN | list_of(STRING),
        "prune": BOOLEAN,
        "time_limit": POSITIVE | NONE,
        "class_weight": CLASS_WEIGHT,
        "class_prior": CLASS_PRIOR,
        "features": COLUMNS,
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
        refit: bool | str | list[str] = True,
        prune: bool = False,
        time_limit: float | None = None,
        class_weight: Any = None,
        class_prior: Any = None,
        features: Any = None,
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
        self.time_limit = time_limit
        self.class_weight = class_weight
        self.class_prior = class_prior
        self.features = features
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
        y : array of shape (n_rows,) or (n_rows, n_tags), or a list of tags for each row
            The labels, or the tags.
        sample_weight : array of shape (n_rows,), default=None
            Used by every member, the combiner and the decision rule. Only their ratios matter.
        groups : array of shape (n_rows,), default=None
            Rows of one group, such as one author's, are never on both sides of a split.
        strata : array or frame, default=None
            Passed to the members that are a `SubsetBaggingWrapper`.
        """
        budget, seed = Budget.of(self.time_limit), draw_seed(self.random_state)
        models = list(self._active_members().values())
        data = Dataset(X, y, sample_weight, groups, strata, Store(self.memory), models)
        data.check_learnable()
        params, prior = self._combiner_params(data, seed), self.class_prior
        shares = None if prior is None else check_class_prior(prior, data.target)
        side = np.maximum(encode_side_columns(data.X, params.side_columns), MISSING)
        gather = partial(out_of_fold, side=side, seed=seed, in_sample=self._cv_is("in_sample"))
        reserved = seconds_for_combiner(data, len(params.side_columns), self.time_limit)

        plans = self._plan(data, seed)
        members, budget = self._fit_members(plans, budget.plus(-reserved), data.store, gather)
        held = gather([member for member in members if member.rounds])
        usable = held.of(member.name for member in members if member.is_usable)
        if shares is not None:
            params = replace(params, prior=ClassPrior.fit(shares, usable.target, usable.weights))
        readers = [plan.layout.name for plan in plans if data.reads_only_text(plan.estimator)]
        self._fit_meta_learner(usable, data, readers, side, params, budget.plus(reserved))

        self._adopt_classes(data.target)
        self._adopt_members(members)
        self._params_, self._held_out_ = params, None if self._cv_is("in_sample") else held
        self._scored_on_ = self._describe_held_out_rows(data, params)
        self._training_texts_ = data.fingerprints()
        return self

    def _fit_members(
        self,
        plans: list[MemberPlan],
        budget: Budget,
        store: Store,
        gather: Callable[..., OutOfFold],
    ) -> tuple[list[MemberResults], Budget]:
        """Give their results in the order of the plans, and the budget that is left."""
        # A member that is useless alone may still be of use to the trees, beside other columns.
        prunes_early = bool(self.prune) and self.features is None
        prunes_early &= any(len(plan.splits) > 1 for plan in plans)
        n_tasks = sum(len(plan.rounds) * len(plan.layout.masks) for plan in plans)
        done: dict[str, MemberResults] = {}
        with Runner(store, self.n_jobs, self.verbose, n_tasks, self.time_limit) as runner:
            scheduler = Scheduler(runner, budget, search_once=self.search_once)
            for tier in scheduler.tiers(plans):
                members = scheduler.start(tier, first_folds=prunes_early)
                rivals = [m for m in members if m.status == Status.COMPLETE and m.plan.splits[1:]]
                if prunes_early and len(rivals) > 1:
                    hopeless = hopeless_members(gather(rivals))
                    members = [replace(m, is_dropped=m.name in hopeless) for m in members]
                done |= {member.name: member for member in scheduler.finish(members)}
        return [done[plan.layout.name] for plan in plans], scheduler.budget

    def _fit_meta_learner(
        self,
        held: OutOfFold,
        data: Dataset,
        text_readers: list[str],
        side: np.ndarray,
        params: CombinerParams,
        budget: Budget,
    ) -> None:
        """`text_readers` read no other column. `side` has shape (n_rows, n_side_columns)."""
        learner = MetaLearner.fit(held, params, budget)
        if data.keys is not None and not self._cv_is("in_sample"):
            cells = hash_measurements(data.X, params.side_columns)
            labels, left_out = LabelCounts.fit(data.keys, data.target, data.evidence, cells)
            if labels is not None and left_out is not None:
                texts = TextKeys(data.keys, data.key_columns, text_readers)
                learner = learner.remembering(labels, left_out, texts, side, held, params, budget)
        self._meta_learner_ = learner
        self.weights_, self.offsets_ = self._combiner_.shares, self._combiner_.offsets
        self.final_estimator_ = self._combiner_.final and self._combiner_.final.estimator
        if self.final_estimator is not None and self.final_estimator_ is None:
            warnings.warn(
                "The held-out rows have only one class, so 'final_estimator' cannot be fitted. "
                "The members are averaged instead.",
                stacklevel=4,
            )

    def _adopt_members(self, members: list[MemberResults]) -> None:
        """Keep the models that the combiner reads, and a report on every member."""
        kept = [member for member in members if member.name in self._combiner_.methods]
        columns = {member.name: member.plan.layout.templates[0].column for member in kept}
        self._members_ = {member.name: member.model() for member in kept}
        self._member_columns_ = {name: column for name, column in columns.items() if column}
        self._member_classes_ = self.classes_
        self._reports_ = {member.name: report(member) for member in members}
        lost = [m.name for m in members if m.status != Status.COMPLETE and m.name not in columns]
        if listed := ", ".join(f"{name!r} ({self._reports_[name].cut})" for name in lost):
            warnings.warn(
                f"The 'time_limit' of {self.time_limit} s left too little time for {listed}, so "
                "the model does without. Raise it to use every member.",
                stacklevel=4,
            )

    def _check_params(self) -> None:
        if self._cv_is("prefit"):
            raise ValueError(
                "There is no cv='prefit'. Wrap each fitted member in "
                "sklearn.frozen.FrozenEstimator, and fit the stack on rows that they have not seen."
            )
        super()._check_params()

    def _combiner_params(self, data: Dataset, seed: int) -> CombinerParams:
        final, weighted, target = self.final_estimator, data.weights is not None, data.target
        if final is not None:
            with naming_errors("final_estimator"):
                refuse_regressor(final)
            if weighted and not fit_keyword(final, "sample_weight"):
                raise ValueError(f"The 'final_estimator' {final!r} cannot take sample_weight.")
            if self.features is not None:
                raise ValueError(
                    "'features' are learnt by the default combiner, which 'final_estimator' "
                    "replaces. Add a member that starts with a ColumnTransformer instead."
                )
        check_class_weight(self.class_weight, target.classes)
        metric = Metric(self.scoring, target)
        metric.check(weighted=weighted or self.class_prior is not None)
        tune_rule = final is None if self.tune_rule == "auto" else bool(self.tune_rule)
        # Each tag's tuned threshold already allows for its rarity.
        is_balanced = target.multilabel and tune_rule and metric.needs_only_labels
        class_weight = (
            None if is_balanced and self.class_weight == "balanced" else self.class_weight
        )
        columns = fit_side_columns(data.X, as_names(self.features))
        params = CombinerParams(
            scoring=self.scoring,
            tune_rule=tune_rule,
            final_estimator=final,
            tree_params={name: getattr(self, name) for name in TREE_RULES} | {"seed": seed},
            prune=bool(self.prune),
            class_factors=class_factors(class_weight, target, data.weights),
            side_columns=columns,
            # In the reports: rows that come later will be beyond the range of these.
            omitted=[number for number, column in enumerate(columns) if column.is_serial],
        )
        if target.multilabel:
            rows = data.with_weight(data.all)
            counted = replace(data.evidence.take(rows), sample_weight=None).weights
            params = replace(params, tag_rules=TagRules.fit(target.take(rows), counted))
        if params.allows_trees(target):
            import_xgboost()  # So that a missing library stops the fit now.
        return params

    def _plan(self, data: Dataset, seed: int) -> list[MemberPlan]:
        estimators = self._active_members()
        given: Any = self.stack_method
        methods = given if isinstance(given, dict) else dict.fromkeys(estimators, given)
        is_list = isinstance(self.refit, list | tuple)
        refitted: Any = self.refit if is_list else estimators if self.refit else []
        self._check_names("stack_method", methods)
        self._check_names("refit", refitted)
        methods = dict.fromkeys(estimators, "auto") | methods
        if self.refit == "auto" and (self._cv_is("auto") or isinstance(self.cv, float)):
            finals = {name: last_step(estimator) for name, estimator in estimators.items()}
            costly = [
                n for n, f in finals.items() if isinstance(f, TextClassifier) and f._is_costly
            ]
            refitted = estimators.keys() - costly
        return plan_members(estimators, methods, refitted, self.cv, data, seed)

    def _describe_held_out_rows(self, data: Dataset, params: CombinerParams) -> str:
        rows = "new texts" if data.groups is None else "new texts in new groups"
        if not isinstance(self.cv, str | float | int | np.integer | RelabelledSplits):
            rows = "the test rows of cv"
        rising = [repr(params.side_columns[number].name) for number in params.omitted]
        return f"{rows} beyond the range of {', '.join(rising)}" if rising else rows

    def _cv_is(self, word: str) -> bool:
        return isinstance(self.cv, str) and self.cv == word

    @property
    def _combiner_(self) -> Combiner:
        return self._meta_learner_.branches[0].combiner

    @property
    def _reported_branch(self) -> Branch:
        return self._meta_learner_.branch_without(self._params_.omitted)

    @property
    def named_estimators_(self) -> Bunch:
        return Bunch(**self._members_)

    @property
    def estimators_(self) -> list[Any]:
        return list(self._members_.values())

    @property
    def tag_rules_(self) -> pd.DataFrame:
        return as_table(self._combiner_.tag_rules, self.classes_)

    def _inputs_by_name(self) -> dict[str, list[Any]]:
        """By member, the fitted models whose scores the combiner reads."""
        return {
            name: model._inputs_of_a_stack() if isinstance(model, MultiPartClassifier) else [model]
            for name, model in self._members_.items()
        }

    def _member_scores(self, X: Any) -> Iterator[tuple[Scores, Batch]]:
        """The kept members' scores for each batch of X, and that batch."""
        methods, like, inputs = (
            self._combiner_.methods,
            self._combiner_.like,
            self._inputs_by_name(),
        )
        if self._member_classes_ is not like.classes:  # Format 1 gave members other labels.
            like = replace(like, classes=self._member_classes_)
        questions = [
            Question(name, model, methods[name], self._member_columns_.get(name))
            for name, models in inputs.items()
            for model in models
        ]
        store = Store(bool(self.memory) and self._is_being_scored())
        for batch in batches(X, like, store, self.n_jobs):
            scores = iter(batch.scores(questions))
            yield {name: np.array([next(scores) for _ in inputs[name]]) for name in inputs}, batch

    def _logits_and_offsets(self, X: Any) -> np.ndarray:
        """Shape (2, n_rows, n_classes)."""
        learner, columns = self._meta_learner_, self._params_.side_columns
        parts = [np.empty((2, 0, len(self.classes_)))]
        for scores, batch in self._member_scores(X):
            keys = None if learner.memory is None else batch.keys(learner.memory.columns)
            parts.append(learner.predict(scores, encode_side_columns(batch.X, columns), keys))
        return np.concatenate(parts, axis=1)

    def _decision_scores(self, X: Any) -> np.ndarray:
        return self._logits_and_offsets(X).sum(axis=0)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each class or tag, in the order of ``classes_``."""
        return self._probabilities_and_decisions(X)[0]

    def _probabilities_and_decisions(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Both have shape (n_rows, n_classes), from one pass through the members."""
        self._require_fitted()
        X = self._with_fitted_names(X)
        logits, offsets = self._logits_and_offsets(X)
        return probabilities(logits, self._multilabel), logits + offsets

    def transform(self, X: Any) -> np.ndarray:
        """Give the members' scores side by side, in the order of `get_feature_names_out`."""
        self._require_fitted()
        X = self._with_fitted_names(X)
        methods = self._combiner_.methods
        parts = [side_by_side(s, methods, self._multilabel) for s, _ in self._member_scores(X)]
        return np.concatenate(parts or [np.empty((0, len(self.get_feature_names_out())))])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns ``member_class``, or ``member_subset0_class``.

        With two classes, a member or a subset has one column: that of the second class.
        """
        self._require_fitted()
        labels = self.classes_[int(len(self.classes_) == 2 and not self._multilabel) :]
        names = [
            f"{name}_{label}" if len(parts) == 1 else f"{name}_subset{part}_{label}"
            for name, parts in self._inputs_by_name().items()
            for part in range(len(parts))
            for label in labels
        ]
        return np.array(names, dtype=object)

    def leaderboard(self) -> pd.DataFrame:
        """Compare each member and the stack on held-out rows, under the same decision rule.

        Pruning, the combiner and the rule are cross-validated over the members' out-of-fold
        scores, so no figure comes from rows that it was fitted to. No member is fitted again.

        Returns
        -------
        DataFrame
            One row for each member, then "stack". The columns are ``score``; ``score_low`` and
            ``score_high``, a 95% bootstrap interval; ``loss_without``, what the stack's score
            loses without the member; ``weight``, its share of the blend; ``fit_seconds``, over
            all its fits; ``predict_ms``, for one text in a batch; ``kept``; ``rows``, how many
            were scored; ``scored_on``, what kind they were; ``cut``, the work left undone; and
            ``score_repeated``. ``score`` is for new texts. ``score_repeated`` is the stack's for
            texts that were repeated in the training rows, if those have two classes or more.
        """
        held = self._require_held_out()
        return leaderboard(
            held, self._params_, self._reported_branch, self._reports_, self._scored_on_
        )

    def held_out_predictions(self) -> pd.DataFrame:
        """Give the stack's answer for each training row that it held out. No member is refitted.

        Returns
        -------
        DataFrame
            Indexed by position in X. The columns are ``label``; ``predicted``; ``confidence``,
            the probability of ``predicted``; ``label_proba``, that of ``label``; and one for
            each class, with its probability. For tags, the first four are for the whole set.
        """
        answers, positions = self._held_out_answers()
        if positions is None:
            raise ValueError("This model was saved without its rows' positions. Fit it again.")
        return as_frame(answers, positions)

    def _held_out_answers(self) -> tuple[Answers, np.ndarray | None]:
        held = self._require_held_out()
        return held_out_answers(held, self._params_, self._reported_branch.combiner)

    def _mistakes(self) -> Mistakes | None:
        """What `class_shares` needs of the held-out rows. None if there were none."""
        if self._held_out_ is None:
            return vars(self).get("_mistakes_")
        answers, positions = self._held_out_answers()
        if not len(answers.truth):
            return None
        held = Labelled.of(answers, positions, self._reported_branch, self._meta_learner_.memory)
        return Mistakes.of(held, self._multilabel)

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        branches = [replace(branch, repeated=None) for branch in self._meta_learner_.branches]
        learner = replace(self._meta_learner_, branches=branches)
        return [{"_held_out_": None, "_mistakes_": self._mistakes(), "_meta_learner_": learner}]

    def _require_held_out(self) -> OutOfFold:
        self._require_fitted()
        if self._is_optimized_:
            raise ValueError(
                "optimize_for_inference has dropped this model's held-out rows. Ask the original."
            )
        if self._held_out_ is None:
            raise ValueError("There is nothing to report, because this 'cv' held out no rows.")
        return self._held_out_
