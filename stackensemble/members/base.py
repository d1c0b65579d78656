"""The shape of every member: featurise a corpus, learn from some rows, score others."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._core.base import Classifier, atomic, widen
from .._core.evidence import Evidence
from .._core.target import (
    Target,
    check_class_weight,
    check_learnable,
    check_target,
    class_factors,
    probabilities,
)
from .._core.validation import CHUNK_CHARACTERS, check_groups, chunks, read_texts, take
from .._core.weights import capped, check_weights
from .._reuse.store import Store
from ..features.copies import find_evidence
from ..features.corpus import Corpus
from ..features.text_keys import fingerprints
from ..text.tidying import check_texts, tidy

_ANSWERS = ("fit", "predict", "predict_proba", "decision_function")


class OutOfTimeError(Exception):
    """Nothing usable can be learnt before the deadline."""


@dataclass(frozen=True)
class TrainingSet:
    """Some rows of a corpus to learn from.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Their numbers in the corpus. `target`, `weights` and `groups` hold only these rows.
    full_size : int
        The number of rows of the final fit. Defaults that follow the size of the data follow
        this, so that a fold's model is like the final one.
    deadline : float
        When to be done, on the clock of `time.time`.
    is_fold : bool
        Whether the model is wanted only for its out-of-fold scores.
    follows_folds : bool
        Whether a combiner will read it as it learnt to read the models of the folds.
    """

    rows: np.ndarray
    target: Target
    weights: np.ndarray | None
    groups: np.ndarray | None
    full_size: int
    deadline: float = math.inf
    is_fold: bool = False
    follows_folds: bool = False

    @property
    def capped_weights(self) -> np.ndarray | None:
        """The weights, for sums that one enormous weight must not take over."""
        return None if self.weights is None else capped(self.weights, self.target.strata())

    def evidence(self, corpus: Corpus) -> Evidence:
        return find_evidence(corpus, self.rows, self.target, self.groups, self.weights)

    def take(self, places: np.ndarray) -> Self:
        return replace(
            self,
            rows=self.rows[places],
            target=self.target.take(places),
            weights=take(self.weights, places),
            groups=take(self.groups, places),
        )


class TextClassifier(Classifier):
    """A member. Subclasses see only a `Corpus`, row numbers and a `Target`."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    class_weight: Any
    #: It fills the machine by itself, and watches `TrainingSet.deadline` as it goes.
    uses_all_cores = False
    #: Its training, and not its features, is too slow to repeat for every fold.
    _is_costly = False
    _chunk_characters = CHUNK_CHARACTERS
    #: What a deadline took from this fit, in words.
    _cut_ = ""
    _has_all_rows_ = True

    def _featurise(self, corpus: Corpus) -> Any:
        """Do the work that needs no labels, for all folds."""
        raise NotImplementedError

    def _learn(self, features: Any, training: TrainingSet) -> None:
        """Set the fitted attributes. Every class of a single-label target has a row."""
        raise NotImplementedError

    def _read(self, corpus: Corpus) -> Any:
        """The features that this fitted model needs, to score the whole of a new corpus."""
        raise NotImplementedError

    def _score(self, features: Any, rows: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_classes), from what `_featurise` or `_read` gave."""
        raise NotImplementedError

    def _prior_weight(self, rows_a_class: float) -> float:
        """Its say in a blend, against 1 for an unknown member, until the evidence speaks."""
        return 1.0

    def _note_cut(self, what: str) -> None:
        self._cut_ = ", ".join(filter(None, [self._cut_, what]))

    def _check_classes(self, classes: np.ndarray) -> None:
        """Check the parameters that name classes, against those of all the rows."""
        check_class_weight(self.class_weight, classes)

    def _startup_seconds(self) -> float:
        """Roughly how long it needs before it can look at the clock."""
        return 0.0

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from texts X and their labels or tags y.

        Parameters
        ----------
        X : list, array, Series or one-column frame
            The texts.
        y : array of shape (n_rows,) or (n_rows, n_tags), or a list of tags for each row
            The labels, or the tags.
        sample_weight : array of shape (n_rows,), default=None
            A row whose weight is 0 is left out.
        groups : array of shape (n_rows,), default=None
            Rows of one group stay on one side of any split that it makes, as in a search.
        """
        texts = check_texts(X)
        target = check_target(y, len(texts))
        check_learnable(texts, target)
        self._check_classes(target.classes)
        weights = check_weights(sample_weight, len(texts))
        rows = np.arange(len(texts))
        training = TrainingSet(rows, target, weights, check_groups(groups, len(rows)), len(rows))
        training = self._with_weight(training)
        if not self.has_a_choice(training):
            raise ValueError(
                "The rows that have any weight hold only one class. Pass at least two."
            )
        corpus = Corpus([texts[row] for row in training.rows.tolist()], Store())
        training = replace(training, rows=np.arange(len(corpus)), full_size=len(corpus))
        self._train(self._featurise(corpus), training)
        self._training_texts_ = fingerprints(corpus.keys)
        return self

    def _with_weight(self, training: TrainingSet) -> TrainingSet:
        """A row of no weight is not there."""
        weights = training.weights
        if isinstance(self.class_weight, dict) and not training.target.multilabel:
            factors = class_factors(self.class_weight, training.target, None)
            weights = factors[training.target.values] * (1 if weights is None else weights)
        return training if weights is None else training.take(np.flatnonzero(weights))

    @staticmethod
    def has_a_choice(training: TrainingSet) -> bool:
        target = training.target
        return bool(len(target) if target.multilabel else np.count_nonzero(target.counts()) > 1)

    def _train(self, features: Any, training: TrainingSet) -> Self:
        training = replace(training, target=training.target.observed())
        self._adopt_classes(training.target)
        self.class_weight_ = class_factors(
            self.class_weight, training.target, training.capped_weights
        )
        self._learn(features, training)
        return self

    def _fit_and_score(
        self, features: Any, training: TrainingSet, test: np.ndarray, method: str
    ) -> tuple[Self, np.ndarray, float]:
        """Train a twin. Give it, its answers for the test rows, and the seconds that those took.

        The answers have all the classes. Rows that a deadline leaves no time for get NaN.
        """
        deadline, classes = training.deadline, training.target.classes
        if self.uses_all_cores and len(test) and deadline < math.inf:
            reserve = min(0.25, 0.7 * len(test) / len(training.rows)) * (deadline - time.time())
            training = replace(training, deadline=deadline - reserve)
        model = self._blank()._train(features, training)
        answers, done = np.full((len(test), len(classes)), np.nan, dtype=np.float32), 0
        start = time.perf_counter()
        for rows in paced(test, deadline if self.uses_all_cores else math.inf):
            answers[done : done + len(rows)] = model._answer(
                model._score(features, rows), method, classes
            )
            done += len(rows)
        return model, answers, time.perf_counter() - start

    def _loss_weights(self, training: TrainingSet, *, cap: bool = True) -> np.ndarray:
        """Sample weights times class weights: shape (n_rows, 1), or (n_rows, n_tags)."""
        values = training.target.values
        if not training.target.multilabel:
            factors = self.class_weight_[values, None]
        elif self.class_weight == "balanced":  # Each tag's rows weigh as much as the others.
            present = (self.class_weight_ + 1) / 2
            factors = np.where(values, present, present / self.class_weight_)
        else:
            factors = np.where(values, self.class_weight_, 1)
        weights = training.capped_weights if cap else training.weights
        return factors if weights is None else factors * weights[:, None]

    def _answer(self, scores: np.ndarray, method: str, classes: np.ndarray) -> np.ndarray:
        """What a method gives for `_score`'s output, with a column for each of the classes."""
        if method == "predict_proba":
            scores = probabilities(self._to_logits(scores), self._multilabel)
        elif method == "predict":
            scores = self._decide(scores).indicator().astype(float)
        if len(self.classes_) == len(classes):
            return scores
        return widen(scores, self.classes_, classes, method == "decision_function")

    def _decision_scores(self, X: Any) -> np.ndarray:
        store = Store(self._is_being_scored())
        return score_texts([self], read_texts(X), store)[0]


def is_native(estimator: Any) -> bool:
    """Whether an ensemble may bypass its public methods, which a subclass may have changed."""
    kind = type(estimator)
    return issubclass(kind, TextClassifier) and all(
        getattr(kind, name) is vars(TextClassifier if name == "fit" else Classifier)[name]
        for name in _ANSWERS
    )


def score_texts(models: Sequence[TextClassifier], texts: list[str], store: Store) -> list[Any]:
    """Each model's scores. They read each chunk together, so that they share what they can."""
    results = [np.empty((len(texts), len(model.classes_))) for model in models]
    for chunk in chunks(texts, min(model._chunk_characters for model in models)):
        corpus = Corpus(list(map(tidy, texts[chunk])), store)
        rows = np.arange(len(corpus))
        read = [model._read(corpus) for model in models]
        for model, features, scores in zip(models, read, results, strict=True):
            scores[chunk] = model._score(features, rows)
    return results


def part_way(deadline: float, share: float) -> float:
    """The moment at which a share of the time that is left will have passed."""
    return time.time() + share * (deadline - time.time())


def paced(rows: np.ndarray, deadline: float) -> Iterator[np.ndarray]:
    """Leading pieces of the rows, for as long as the work on each is likely to end in time."""
    if deadline == math.inf:
        yield from [rows] if len(rows) else []
        return
    start, done, size = time.time(), 0, 4
    while size > 0 and done < len(rows) and start < deadline:
        yield rows[done : done + size]
        done, now = done + size, time.time()
        size = min(2 * done, math.ceil((deadline - now) * done / max(now - start, 1e-6) / 2 - 1))
