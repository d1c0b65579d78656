"""A quick student that learns from a costly teacher's labels for unlabelled texts."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from ._core.base import (
    atomic,
    clone_member,
    draw_seed,
    is_fitted,
    named_columns,
    share_right,
    with_index_of,
)
from ._core.foreign import (
    can_be_weighted,
    class_scores,
    end_of_pipelines,
    fit_clone,
    labels_for,
    last_step,
    predicted_values,
    refuse_regressor,
)
from ._core.nesting import nested
from ._core.params import CLASSIFIER, NONE, SCORING, SEED, Rule
from ._core.scoring import Metric
from ._core.splitting import Split
from ._core.target import Target
from ._core.validation import (
    as_pandas,
    check_rows,
    is_frame,
    is_numeric_matrix,
    n_rows,
    read_texts,
    take,
)
from ._reuse.store import Store
from .ensemble._dataset import Dataset, RelabelledSplits
from .ensemble._frozen import are_most_rows, is_frozen, seen_rows, thawed
from .ensemble._wrapping import Wrapper, model_has
from .ensemble.stacking import StackingXGBClassifier
from .features.copies import main_text
from .presets import make_ensemble

#: The weights that a pseudo-label may get, against 1 for a real one.
_TRUSTS = (0.0, 0.1, 1.0)
#: Each fold costs a fit of the teacher, so only enough of them are run to score so many rows.
_N_FOLDS, _ENOUGH_SCORED_ROWS = 4, 2_500


class DistilledClassifier(Wrapper):
    """Distil a teacher into a student, through pseudo-labels for unlabelled texts.

    The student trains on both kinds of label, and only it is kept. Unlabelled texts from another
    source can do harm, so held-out labelled rows decide the pseudo-labels' weight, which may be 0.

    Parameters
    ----------
    teacher : classifier
        The better and slower model. It is not pickled, unless it is a ``FrozenEstimator``.
    student : classifier, default=None
        None is ``make_ensemble("fast")``, with the teacher's ``columns`` and ``features``.
    scoring : str or scorer, default=None
        The metric of labels that decides. None is the teacher's own, or else macro-F1.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and the default student.

    Attributes
    ----------
    classes_ : ndarray
        The labels or tags.
    student_ : classifier
        The fitted student.
    trust_ : float
        The weight of each of the teacher's labels: 1, 0.1 or 0. A student that takes no weights
        gets that share of them.
    scores_ : dict
        Those of the "teacher", the "student" and the "student alone", on real labels that none
        had seen. Empty if there were no unlabelled texts, or no rows could be held out.

    Examples
    --------
    >>> from stackensemble import DistilledClassifier, NBSVMClassifier, make_ensemble
    >>> from stackensemble.datasets import load_sample_reviews
    >>> texts, labels = load_sample_reviews(target="type", return_X_y=True)
    >>> small = DistilledClassifier(make_ensemble("fast"), NBSVMClassifier())
    >>> sorted(small.fit(texts[:90], labels[:90], X_unlabeled=texts[90:]).scores_)
    ['student', 'student alone', 'teacher']
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"X_unlabeled": True, "groups": True}
    _stored = ("student_", "trust_", "scores_", "_like_")
    _rules: ClassVar[dict[str, Rule]] = {
        "teacher": CLASSIFIER,
        "student": CLASSIFIER | NONE,
        "scoring": SCORING | NONE,
        "random_state": SEED,
    }

    def __init__(
        self, teacher: Any, student: Any = None, *, scoring: Any = None, random_state: Any = 0
    ) -> None:
        self.teacher = teacher
        self.student = student
        self.scoring = scoring
        self.random_state = random_state

    @atomic
    def fit(self, X: Any, y: Any, X_unlabeled: Any = None, groups: Any = None) -> Self:
        """Cross-validate the weight of the pseudo-labels, and then fit the student.

        Parameters
        ----------
        X : list, array, Series or frame
            The labelled texts.
        y : array of shape (n_rows,) or (n_rows, n_tags), or a list of tags for each row
            Their labels, or their tags.
        X_unlabeled : list, array, Series or frame, default=None
            More texts, like X. Without any, the student learns from X alone.
        groups : array of shape (n_rows,), default=None
            Labelled rows of one group are never on both sides of a fold.
        """
        data = Dataset(X, y, None, groups, None, Store(), [self.teacher, self.student])
        for model in (self.teacher, self.student):
            refuse_regressor(model)
        job = _Distillation(data, X_unlabeled, self.teacher, self._template())
        self.trust_ = 0.0
        self.scores_: dict[str, float] = {}
        folds: list[_Fold] = []
        if len(job.unlabelled):
            n_used = math.ceil(_N_FOLDS * _ENOUGH_SCORED_ROWS / len(data.all))
            splits = job.unseen(
                data.splitter(draw_seed(self.random_state)).k_fold(_N_FOLDS, n_used)
            )
            folds = [_Fold(train, test, job.pseudo_label(train, test)) for train, test in splits]
            self.trust_ = self._choose_trust(job, folds) if folds else 1.0
        pseudo_labels = job.pseudo_label(data.all, data.all[:0]) if self.trust_ else None
        self.student_ = job.fit_student(data.all, pseudo_labels, self.trust_, folds)
        self.classes_, self._like_ = data.target.classes, data.target.take(data.all[:0])
        return self

    def _choose_trust(self, job: _Distillation, folds: list[_Fold]) -> float:
        metric = Metric(self._scoring(), job.data.target)
        metric.check(weighted=False)
        if not metric.needs_only_labels:
            metric = Metric("f1_macro", job.data.target)
        answers: dict[Any, list[np.ndarray]] = {key: [] for key in ("teacher", *_TRUSTS)}
        for train, test, pseudo_labels in folds:
            answers["teacher"].append(pseudo_labels[len(job.unlabelled) :])
            for trust in _TRUSTS:
                answers[trust].append(
                    job.predict(job.fit_student(train, pseudo_labels, trust, []), test)
                )
        tested = np.concatenate([fold.test for fold in folds])
        rows, weights = job.data.evidence.take(tested).as_rows(metric.takes_weights)
        truth = job.data.target.values[tested[rows]]
        scores = {
            key: metric.of_predictions(truth, np.concatenate(said)[rows], weights)
            for key, said in answers.items()
        }
        trust = max(_TRUSTS, key=scores.__getitem__)
        self.scores_ = {
            "teacher": scores["teacher"],
            "student": scores[trust],
            "student alone": scores[0.0],
        }
        return trust

    def _scoring(self) -> Any:
        return self.scoring or getattr(last_step(self.teacher), "scoring", "f1_macro")

    def _template(self) -> Any:
        if self.student is not None:
            return self.student

        def of_teacher(name: str) -> Any:
            found = (vars(part).get(name) for part in nested(self.teacher))
            return next((value for value in found if value is not None), None)

        return make_ensemble(
            columns=of_teacher("columns"),
            features=of_teacher("features"),
            class_prior=of_teacher("class_prior"),
            scoring=self._scoring(),
            random_state=self.random_state,
        )

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        """A fitted teacher is only a parameter, and no prediction needs it."""
        return [{"teacher": (thawed if is_frozen(self.teacher) else clone)(self.teacher)}]

    def _model(self) -> Any:
        return self.student_ if hasattr(self, "student_") else self._template()

    def predict(self, X: Any) -> Any:
        """Give the student's labels or tags."""
        X = self._with_fitted_names(X)
        if not self._translates:
            return self._fitted_model().predict(X)
        return with_index_of(X, self._predicted(X).to_user())

    @property
    def _translates(self) -> bool:
        """Whether the student was given y in another form than the user's."""
        student, like = self._fitted_model(), self._like_
        if like is None:
            return False
        return like.multilabel or labels_for(student, like.classes) is not like.classes

    def _predicted(self, X: Any) -> Target:
        return replace(self._like_, values=predicted_values(self.student_, X, self._like_))

    @available_if(model_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the student's probability of each class or tag, in the order of ``classes_``."""
        X = self._with_fitted_names(X)
        if not self._translates:
            return self.student_.predict_proba(X)
        return class_scores(self.student_, X, "predict_proba", self._like_)

    @available_if(model_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Give the student's scores."""
        return self._fitted_model().decision_function(self._with_fitted_names(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of texts whose label, or whole set of tags, is right."""
        student, X = self._fitted_model(), self._with_fitted_names(X)
        if self._like_ is None:
            return student.score(X, y, sample_weight=sample_weight)
        return share_right(y, self._predicted(X), sample_weight)

    def __getstate__(self) -> dict[str, Any]:
        bare = self.__copy__()
        if is_fitted(self.teacher):  # Its weights would never be used.
            bare.teacher = clone_member(self.teacher)
        return super(DistilledClassifier, bare).__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    #: What `_Distillation.pseudo_label` gave for them.
    pseudo_labels: np.ndarray


class _Distillation:
    """The labelled rows, followed by the unlabelled ones that are not among them."""

    def __init__(self, data: Dataset, X_unlabeled: Any, teacher: Any, student: Any) -> None:
        self.data, self.teacher, self.student = data, teacher, student
        self.X, self.unlabelled = data.X, data.all[:0]
        if X_unlabeled is not None and n_rows(more := check_rows(X_unlabeled)):
            if is_frame(data.X) and is_frame(more) and len(data.X.columns) > 1:
                named = named_columns([teacher, student], "columns", "features")
                if absent := [n for n in named or data.X.columns if n not in list(more.columns)]:
                    raise ValueError(f"X_unlabeled lacks the columns {absent} of X.")
            self.X = _joined(data.X, more)
            self.unlabelled = np.arange(len(data.all), n_rows(self.X))
            if texts := main_text(self.X):
                column = pd.Series(texts, dtype=object)
                is_new = ~column.duplicated() & (column != "")
                self.unlabelled = self.unlabelled[is_new.to_numpy()[self.unlabelled]]

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether the teacher is frozen, and was trained on each labelled row."""
        data = self.data
        return seen_rows(self.teacher, data.X, data) if is_frozen(self.teacher) else data.all < 0

    @cached_property
    def fold_teacher(self) -> Any:
        """If a frozen teacher has seen most of the rows, too few are left to judge it on."""
        return thawed(self.teacher) if are_most_rows(self.seen, self.data) else self.teacher

    def unseen(self, splits: list[Split]) -> list[Split]:
        """The splits, without the test rows whose labels the `fold_teacher` would leak."""
        if self.fold_teacher is self.teacher:
            splits = [(train, test[~self.seen[test]]) for train, test in splits]
        return [(train, test) for train, test in splits if len(test)]

    def pseudo_label(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """A new teacher's `Target.values` for the unlabelled rows, and then for the test rows."""
        teacher = self.data.fit_rows(
            self.fold_teacher if len(test) else self.teacher, self.X, train
        )
        return self.predict(teacher, np.append(self.unlabelled, test))

    def predict(self, model: Any, rows: np.ndarray) -> np.ndarray:
        return predicted_values(model, take(self.X, rows), self.data.target)

    def fit_student(
        self, train: np.ndarray, pseudo_labels: np.ndarray | None, trust: float, folds: list[_Fold]
    ) -> Any:
        """Fit a student. `folds` may be given only if `train` is all the labelled rows."""
        target, groups = self.data.target, self.data.evidence.groups
        if not trust or pseudo_labels is None:
            return self.data.fit_rows(self.student, self.X, train)
        step = 1 if can_be_weighted(self.student, target) else round(1 / trust)
        rows = np.append(train, self.unlabelled[::step])

        def labels(pseudo_labels: np.ndarray) -> np.ndarray:
            return np.concatenate(
                [target.values[train], pseudo_labels[: len(self.unlabelled) : step]]
            )

        is_real, metadata = np.arange(len(rows)) < len(train), {}
        if trust < 1:
            metadata["sample_weight"] = np.where(is_real, 1, trust)
        if groups is not None:  # Each unlabelled row is a group of its own.
            metadata["groups"] = np.append(groups[train], rows[~is_real])
        # A stack is calibrated on real labels, under teachers that had not seen those.
        splits = [(np.append(f.train, np.flatnonzero(~is_real)), f.test) for f in folds]
        cv = RelabelledSplits(splits, [labels(fold.pseudo_labels) for fold in folds])
        student = clone_member(self.student)
        stack = end_of_pipelines(student)
        if takes_cv := bool(folds) and _chooses_its_own_folds(stack):
            stack.set_params(cv=cv)
        y = replace(target, values=labels(pseudo_labels))
        student = fit_clone(student, take(self.X, rows), y, metadata)
        if takes_cv:
            end_of_pipelines(student).set_params(cv="auto")
        return student


def _chooses_its_own_folds(model: Any) -> bool:
    is_stack = isinstance(model, StackingXGBClassifier)
    return is_stack and model._cv_is("auto") and model.refit in (True, "auto")


def _joined(X: Any, more: Any) -> Any:
    if is_frame(X) and is_frame(more) and len(X.columns) > 1:
        X, more = as_pandas(X), as_pandas(more)
        return pd.concat([X, more.reindex(columns=X.columns)], ignore_index=True)
    if is_frame(X) and len(X.columns) > 1:
        raise ValueError(f"X_unlabeled must be a frame like X, which has {list(X.columns)}.")
    if is_numeric_matrix(X):
        return sparse.vstack([X, more], "csr") if sparse.issparse(X) else np.concatenate([X, more])
    texts = read_texts(X) + read_texts(more)
    return pd.DataFrame({X.columns[0]: texts}) if is_frame(X) else texts
