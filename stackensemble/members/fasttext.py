"""Supervised fastText."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from .._core.base import draw_seed
from .._core.params import BOOLEAN, CLASS_WEIGHT, NONE, PATH, POSITIVE, Rule, integer, one_of
from ..features.corpus import Corpus
from ..features.subwords import Layout, Subwords, defuse, word_keys
from ..features.vocabulary import Vocabulary
from ..text.words import split_marks
from ._fasttext_model import RULES, FastTextModel, bucket_count, check_lengths, train
from ._search import SEARCH_RULES, Params, SearchingClassifier, UnusableParamsError, pick
from ._vec_files import read_vectors
from .training_set import TrainingSet

_SPACE: dict[str, tuple[Any, ...]] = {
    "epoch": (2, 3, 5, 8, 12, 20, 35, 60),
    "lr": (0.05, 0.1, 0.2, 0.35, 0.6, 1.0, 2.0),
    "dim": (8, 16, 32, 64),
    "wordNgrams": (1, 2, 3, 4),
    "minn": (1, 2, 3),
    "maxn": (0, 3, 4, 5, 6),
    "bucket": (50_000, 100_000, 250_000, 500_000, 1_000_000, 2_000_000),
}
# A text's vector is the mean of its rows, so one with few rows takes huge steps: a handful of
# empty texts ruins the model. Short texts are filled out with the end of these nonsense words.
_FILLER = " ¤a¦ ¤b¦ ¤c¦ ¤d¦"
#: By default, passes stop when they have read this many rows of the input matrix.
_MOST_ROWS_READ = 30_000_000
#: The default updates for up to so many classes (more with more), and the most passes for them.
_UPDATES, _CLASSES_FOR_UPDATES, _MOST_PASSES = 10_000, 5, 100
#: What is learnt goes by the rate times the updates. So the default rate is the first number at
#: the default updates, and falls with more, within these bounds. If it diverges it is halved.
_RATE, _LOWEST_RATE, _HIGHEST_RATE, _N_RATES = 2.5, 0.3, 2.0, 6
#: The default size of the vectors, doubled if there are more classes than that; the most buckets.
_DIM, _MOST_BUCKETS = 16, 1_000_000
#: It needs more rows than an SVM. At this many per class, its prior weight is half of an SVM's.
_ROWS_FOR_HALF_WEIGHT = 5


class FastTextClassifier(SearchingClassifier):
    """Supervised fastText, with defaults that follow the size of the data.

    Its hashing and its updates are those of the fastText library, on one thread, so results
    repeat. Sample weights are applied by repeating rows in proportion.

    Parameters
    ----------
    epoch : int, default=None
        Passes over the rows. None makes about 10,000 updates (more with many classes), within
        2 to 100 passes, and fewer on long documents.
    lr : float, default=None
        The learning rate. None falls from 2 to 0.3 as the updates grow in number, and is
        halved for as long as training diverges.
    dim : int, default=None
        The size of the vectors. None is that of ``pretrainedVectors``; or 16, or 32 with over
        16 classes.
    wordNgrams : int, default=2
        The longest run of words with a vector of its own.
    minn, maxn : int, default=3 and 5
        The lengths of subwords. ``maxn=0`` uses none.
    minCount : int, default=1
        The fewest times that a word must occur to have a vector of its own.
    bucket : int, default=None
        Hash buckets for subwords and runs of words. None sizes them to the corpus.
    loss : {"softmax", "ova"}, default="softmax"
        fastText's loss. Probabilities sum to 1 with either. Tags always use "ova".
    pretrainedVectors : path, default=None
        A ``.vec`` text file of word vectors to start from.
    preprocess : bool, default=True
        Lower the case, and set punctuation, emoji and Chinese and Japanese characters apart.
    quantize : bool, default=False
        Store about a quarter as much: a byte for each weight, and the strongest words only.
    max_memory_mb : float, default=2048
        The most memory that the vectors may take in training. A search skips larger settings.
    class_weight : dict or "balanced", default=None
        A weight for each class.
    n_trials : int, default=0
        Settings to try: the given ones, then random ones for half of the trials, then steps
        from the best so far. They cover epoch, lr, dim, wordNgrams, minn, maxn and bucket.
    scoring, time_limit, random_state, verbose
        As in `MicroTCClassifier`.
    cv : int or float, default=0.2
        The search's number of folds, or its share of rows to hold out.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    trials_, best_params_, best_score_
        As in `MicroTCClassifier`.

    Examples
    --------
    >>> from stackensemble import FastTextClassifier
    >>> from stackensemble.datasets import load_sample_reviews
    >>> model = FastTextClassifier().fit(*load_sample_reviews(target="type", return_X_y=True))
    >>> model.predict(["La comida y el mesero, delicious tacos"]).tolist()
    ['Restaurant']
    """

    model_: FastTextModel

    _stored = ("model_", "preprocess_", "filler_")
    _rules: ClassVar[dict[str, Rule]] = {
        **RULES,
        **SEARCH_RULES,
        "lr": POSITIVE | NONE,
        "dim": integer(1) | NONE,
        "wordNgrams": integer(1),
        "loss": one_of("softmax", "ova"),
        "pretrainedVectors": PATH | NONE,
        "preprocess": BOOLEAN,
        "quantize": BOOLEAN,
        "max_memory_mb": POSITIVE,
        "class_weight": CLASS_WEIGHT,
    }

    def __init__(
        self,
        *,
        epoch: int | None = None,
        lr: float | None = None,
        dim: int | None = None,
        wordNgrams: int = 2,
        minn: int = 3,
        maxn: int = 5,
        minCount: int = 1,
        bucket: int | None = None,
        loss: str = "softmax",
        pretrainedVectors: str | os.PathLike[str] | None = None,
        preprocess: bool = True,
        quantize: bool = False,
        max_memory_mb: float = 2048,
        class_weight: Any = None,
        n_trials: int = 0,
        scoring: Any = "f1_macro",
        cv: float = 0.2,
        time_limit: float | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.epoch = epoch
        self.lr = lr
        self.dim = dim
        self.wordNgrams = wordNgrams
        self.minn = minn
        self.maxn = maxn
        self.minCount = minCount
        self.bucket = bucket
        self.loss = loss
        self.pretrainedVectors = pretrainedVectors
        self.preprocess = preprocess
        self.quantize = quantize
        self.max_memory_mb = max_memory_mb
        self.class_weight = class_weight
        self.n_trials = n_trials
        self.scoring = scoring
        self.cv = cv
        self.time_limit = time_limit
        self.random_state = random_state
        self.verbose = verbose

    def _featurise(self, corpus: Corpus) -> Subwords:
        check_lengths(self.minn, self.maxn)
        bucket = self.bucket or bucket_count(corpus.texts, most=_MOST_BUCKETS)
        bucket = int(bucket) if self.maxn or self.wordNgrams > 1 else 0
        self._check_memory(bucket, self.dim or _DIM)
        sizes = bucket, int(self.minn), int(self.maxn), int(self.wordNgrams)
        layout = Layout(Vocabulary(np.empty(0, dtype=np.uint64)), *sizes)
        return corpus.features(
            ("subwords", sizes, self.preprocess),
            lambda texts: layout.text_rows(
                _lines(texts, self.preprocess, _FILLER), learn_words=True
            ),
        )

    def _learn(self, features: Subwords, training: TrainingSet) -> None:
        target, generator = training.target, np.random.default_rng(draw_seed(self.random_state))
        keys = features.layout.vocabulary.keys
        counts = features.matrix.frequencies(training.rows, once_a_row=False)[: len(keys)]
        keys = keys[counts >= min(self.minCount, len(target))]  # The end of a text always stays.
        dim, pretrained = self.dim or (_DIM if target.n_classes <= _DIM else 2 * _DIM), None
        if self.pretrainedVectors is not None:
            words, vectors = read_vectors(self.pretrainedVectors)
            dim, pretrained = vectors.shape[1], (word_keys(words), vectors)
            if self.dim not in (None, dim):
                raise ValueError(f"'dim' must be None or {dim}, as in the vectors.")
            keys = np.union1d(keys, pretrained[0])
        layout = replace(features.layout, vocabulary=Vocabulary(keys))
        self._check_memory(layout.n_rows, dim)

        texts = features.shares(training.rows, layout)
        order = self._order(training, generator)
        updates = _UPDATES * math.sqrt(max(1, target.n_classes / _CLASSES_FOR_UPDATES))
        most_passes = min(_MOST_PASSES, _MOST_ROWS_READ / len(texts.indices))
        epoch = self.epoch or max(2, round(min(updates / len(order), most_passes)))
        rate = float(np.clip(_RATE * updates / (epoch * len(order)), _LOWEST_RATE, _HIGHEST_RATE))
        rate = _HIGHEST_RATE if target.multilabel else rate  # Most steps of a tag are tiny.
        self.preprocess_, self.filler_ = bool(self.preprocess), _FILLER
        self.model_ = train(
            texts,
            target,
            layout,
            order,
            dim=int(dim),
            epoch=int(epoch),
            rates=[float(self.lr)] if self.lr else [rate / 2**i for i in range(_N_RATES)],
            one_vs_all=target.multilabel or self.loss == "ova",
            tag_weights=self.class_weight_ if target.multilabel else np.ones(target.n_classes),
            pretrained=pretrained,
            generator=generator,
        )
        if self.quantize:
            self.model_ = self.model_.with_strongest_words().quantized()

    def _order(self, training: TrainingSet, generator: np.random.Generator) -> np.ndarray:
        """The rows of one pass, shuffled; with weights, repeated in proportion."""
        rows, target = generator.permutation(len(training.rows)), training.target
        # The weights of tags act on the gradient instead.
        given = training.capped if target.multilabel else training.weights[:, 0]
        weights = np.ones(len(rows)) if given is None else given
        # Evenly spaced draws along the running total give each row its share, to within one.
        drawn = rows[
            weights[rows].cumsum().searchsorted((np.arange(len(rows)) + 0.5) * weights.mean())
        ]
        strata = target.strata()
        one_of_each = np.unique(strata, return_index=True)[1]
        unseen = one_of_each[~np.isin(strata[one_of_each], strata[drawn])]
        return generator.permutation(np.concatenate([drawn, unseen]))

    def _check_memory(self, n_rows: int, dim: int) -> None:
        megabytes = 2 * n_rows * dim * 4 / 2**20  # The matrix, and what is kept of it.
        if megabytes > self.max_memory_mb:
            raise UnusableParamsError(
                f"These settings need {megabytes:,.0f} MB, and 'max_memory_mb' is "
                f"{self.max_memory_mb}. Raise it, or lower 'dim' or 'bucket'."
            )

    def _read(self, corpus: Corpus) -> Subwords:
        return self.model_.layout.text_rows(_lines(corpus.texts, self.preprocess_, self.filler_))

    def _score(self, features: Subwords, rows: np.ndarray) -> np.ndarray:
        return self.model_.logits(features.shares(rows, self.model_.layout), len(self.classes_))

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        return [{"model_": self.model_.quantized()}, {}]

    def _prior_weight(self, rows_per_class: float) -> float:
        return rows_per_class / (rows_per_class + _ROWS_FOR_HALF_WEIGHT)

    def _draw(self, generator: np.random.Generator) -> Params:
        return {name: pick(values, generator) for name, values in self._space().items()}

    def _neighbours(self, point: Params) -> Iterator[Params]:
        for name, values in self._space().items():
            if point[name] in values:
                place = values.index(point[name])
                values = values[max(place - 1, 0) : place + 2]
            yield from ({name: value} for value in values)

    def _space(self) -> dict[str, tuple[Any, ...]]:
        fixed = () if self.pretrainedVectors is None else ("dim",)
        return {name: values for name, values in _SPACE.items() if name not in fixed}


def _lines(texts: list[str], preprocess: bool, filler: str) -> list[str]:
    if preprocess:
        texts = split_marks([text.lower() for text in texts])
    return [f"{defuse(text)} {filler[len(text) :]}" for text in texts]
