"""The contract of a member: featurise a corpus, learn from some rows, and score others."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs

from .._core.base import Classifier, atomic, widen
from .._core.budget import Stopwatch
from .._core.compiled import default_threads, map_on_threads
from .._core.target import (
    check_class_weight,
    check_learnable,
    check_target,
    class_factors,
    probabilities,
)
from .._core.validation import CHUNK_CHARACTERS, check_groups, chunks
from .._core.weights import check_weights
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..features.text_keys import fingerprints
from .training_set import TrainingSet

_PUBLIC_METHODS = ("fit", "predict", "predict_proba", "decision_function")
#: Under a time limit: the cost of scoring a row against that of training on one, and the largest
#: share of the time that is kept for scoring.
_COST_OF_SCORING, _MOST_TIME_FOR_SCORING = 0.7, 0.25
#: Fewer characters are scored sooner than threads can start.
_CHARACTERS_FOR_THREADS = 20_000


class TextClassifier(Classifier):
    """The abstract base of this package's members.

    A subclass writes `_featurise`, `_learn` and `_score`. It gets `fit` and the predictions from
    here, with all their checks. `_read` and the methods after it are optional.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    _stored: ClassVar[tuple[str, ...]] = ("class_weight_",)

    #: Make this a parameter to let users set it. It then reaches `TrainingSet.weights`.
    class_weight: Any = None
    #: Whether training is too slow to repeat for each fold. See the stack's ``refit="auto"``.
    _is_costly = False
    #: The most characters that it reads at once when it predicts.
    _chunk_characters = CHUNK_CHARACTERS

    @abstractmethod
    def _featurise(self, corpus: Corpus) -> Any:
        """Do the work that needs no labels. A stack calls this once, and shares it among folds."""

    @abstractmethod
    def _learn(self, features: Any, training: TrainingSet) -> None:
        """Set the fitted attributes, from the rows ``training.rows`` of the features."""

    @abstractmethod
    def _score(self, features: Any, rows: np.ndarray) -> np.ndarray:
        """Give the logits of some rows of the features, in shape (n_rows, n_classes)."""

    def _read(self, corpus: Corpus) -> Any:
        """Give the features of new texts, for `_score`. A fitted model may need fewer of them."""
        return self._featurise(corpus)

    def _check_classes(self, classes: np.ndarray) -> None:
        """Check the parameters that name classes, against the classes of all the rows."""
        check_class_weight(self.class_weight, classes)

    def _prior_weight(self, rows_per_class: float) -> float:
        """Its prior weight in the blend. That of any other library's member is 1."""
        return 1.0

    def _startup_seconds(self) -> float:
        """Roughly how long it needs before it can watch its budget."""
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
        corpus = Corpus.read(X)
        texts = corpus.texts
        target = check_target(y, len(texts))
        check_learnable(texts, target)
        self._check_classes(target.classes)
        weights = check_weights(sample_weight, len(texts))
        rows = np.arange(len(texts))
        training = TrainingSet(rows, target, weights, check_groups(groups, len(rows)), len(rows))
        training = training.without_zero_weights(self.class_weight)
        if not training.is_learnable:
            raise ValueError(
                "The rows that have any weight hold only one class. Pass at least two."
            )
        corpus = corpus.take(training.rows, Store())
        training = replace(training, rows=np.arange(len(corpus)), full_size=len(corpus))
        self._train(self._prepare(corpus), training)
        self._training_texts_ = fingerprints(corpus.keys)
        return self

    # Ensembles call the next three methods. A search overrides them.

    def _prepare(self, corpus: Corpus) -> Any:
        return self._featurise(corpus)

    def _train(self, features: Any, training: TrainingSet) -> Self:
        training = replace(training, target=training.target.observed())
        self._adopt_classes(training.target)
        self.class_weight_ = class_factors(self.class_weight, training.target, training.capped)
        self._learn(
            features, training.weighted(self.class_weight_, self.class_weight == "balanced")
        )
        return self

    def _score_prepared(self, features: Any, rows: np.ndarray) -> np.ndarray:
        return self._score(features, rows)

    def _fit_and_score(
        self, features: Any, training: TrainingSet, test: np.ndarray, method: str
    ) -> tuple[Self, np.ndarray, float]:
        """Train a clone. Return the clone, its answers for the test rows, and their time.

        The answers have shape (n_test_rows, n_classes), with the classes that it never saw too.
        Rows that the budget leaves no time for get NaN.
        """
        batches, classes = [test] if len(test) else [], training.target.classes
        if self._uses_all_cores:
            reserve = min(_MOST_TIME_FOR_SCORING, _COST_OF_SCORING * len(test) / len(training.rows))
            batches = training.budget.batches(test)  # type: ignore[assignment]
            training = replace(training, budget=training.budget.share(1 - reserve))
        model, watch = self._blank()._train(features, training), Stopwatch()
        answers, done = np.full((len(test), len(classes)), np.nan, dtype=np.float32), 0
        for rows in batches:
            scores = model._score_prepared(features, rows)
            answers[done : done + len(rows)] = model._answer(scores, method, classes)
            done += len(rows)
        return model, answers, watch.seconds

    def _answer(self, scores: np.ndarray, method: str, classes: np.ndarray) -> np.ndarray:
        """What a method gives for `_score`'s output, in shape (n_rows, len(classes))."""
        if method == "predict_proba":
            scores = probabilities(self._to_logits(scores), self._multilabel)
        elif method == "predict":
            scores = self._decide(scores).indicator().astype(float)
        if len(self.classes_) == len(classes):
            return scores
        return widen(scores, self.classes_, classes, method == "decision_function")

    def _decision_scores(self, X: Any) -> np.ndarray:
        store = Store(self._is_being_scored())
        return score_texts([self], Corpus.read(X), store)[0]


def is_native(estimator: Any) -> bool:
    """Whether an ensemble may bypass its public methods, which a subclass may have changed."""
    kind = type(estimator)
    return issubclass(kind, TextClassifier) and all(
        getattr(kind, name) is vars(TextClassifier if name == "fit" else Classifier)[name]
        for name in _PUBLIC_METHODS
    )


def score_texts(
    models: Sequence[TextClassifier], whole: Corpus, store: Store, n_jobs: int | None = 1
) -> list[Any]:
    """Each model's scores. They read each chunk together, to share what they can.

    N-gram members release the GIL, so they read a large chunk on `n_jobs` threads.
    """
    results = [np.empty((len(whole), len(model.classes_))) for model in models]
    may_thread = len(models) > 1 and not any(model._uses_all_cores for model in models)
    for chunk in chunks(whole.texts, min(model._chunk_characters for model in models)):
        corpus = whole.take(np.arange(chunk.start, chunk.stop), store)
        if may_thread and sum(map(len, corpus.texts)) >= _CHARACTERS_FOR_THREADS:
            n_threads = default_threads() if n_jobs is None else effective_n_jobs(n_jobs)
            found = map_on_threads(partial(_score_corpus, corpus), models, n_threads)
        else:
            read, rows = [model._read(corpus) for model in models], np.arange(len(corpus))
            found = [model._score(own, rows) for model, own in zip(models, read, strict=True)]
        for scores, own in zip(results, found, strict=True):
            scores[chunk] = own
    return results


def _score_corpus(corpus: Corpus, model: TextClassifier) -> np.ndarray:
    return model._score(model._read(corpus), np.arange(len(corpus)))
