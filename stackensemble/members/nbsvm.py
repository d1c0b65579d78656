"""NB-SVM (Wang and Manning, 2012)."""

from typing import Any, ClassVar

import numpy as np

from .._core.base import draw_seed
from .._core.params import BOOLEAN, CLASS_WEIGHT, NONE, POSITIVE, SEED, Rule, integer
from ..features.corpus import Corpus
from ..features.ngrams import TOKEN_LIST, Counts, NgramCounter, Tokenizer, plain_tokenizers
from ..features.sparse_rows import SparseRows, renumbering
from ..features.vocabulary import Vocabulary
from ._linear import ROWS_TO_DROP_SINGLETONS, MarginClassifier, fit_svms
from .training_set import TrainingSet

#: The default C for labels and for tags. Below so many rows it grows, as one over their root.
_C_OF_LABELS, _C_OF_TAGS, _ROWS_FOR_C = 0.4, 0.15, 3_000


class NBSVMClassifier(MarginClassifier):
    """A linear SVM on the presence of n-grams, each scaled by its naive Bayes log-count ratio.

    Parameters
    ----------
    token_list : list, default=(-2, -1, 1, 2, 3, 4, 5)
        The n-grams, as in `MicroTCVectorizer`: here words, word pairs and 1 to 5 characters.
    lowercase : bool, default=True
        Ignore case.
    min_df : int, default=None
        The fewest texts that an n-gram must occur in. None is 2, or 1 below 1,100 rows.
    alpha : float, default=1.0
        Smoothing of the counts, which a class and the rest share in proportion to their sizes.
    C : float, default=None
        The SVM's inverse regularisation. None is 0.4 (0.15 for tags), and more below 3,000 rows.
    class_weight : dict or "balanced", default=None
        A weight for each class.
    random_state : int, RandomState or None, default=0
        Seeds the solver.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.

    Examples
    --------
    >>> from stackensemble import NBSVMClassifier
    >>> model = NBSVMClassifier().fit(["muy bueno", "so good", "muy malo", "so bad"], [1, 1, 0, 0])
    >>> model.predict(["buenísimo"]).tolist()
    [1]
    """

    _stored = ("vocabulary_", "counting_")
    _rules: ClassVar[dict[str, Rule]] = {
        "token_list": TOKEN_LIST,
        "lowercase": BOOLEAN,
        "min_df": integer(1) | NONE,
        "alpha": POSITIVE,
        "C": POSITIVE | NONE,
        "class_weight": CLASS_WEIGHT,
        "random_state": SEED,
    }

    def __init__(
        self,
        *,
        token_list: Any = (-2, -1, 1, 2, 3, 4, 5),
        lowercase: bool = True,
        min_df: int | None = None,
        alpha: float = 1.0,
        C: float | None = None,
        class_weight: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.token_list = token_list
        self.lowercase = lowercase
        self.min_df = min_df
        self.alpha = alpha
        self.C = C
        self.class_weight = class_weight
        self.random_state = random_state

    def _featurise(self, corpus: Corpus) -> Counts:
        counting = self._counting()
        return corpus.features(counting, lambda texts: _count(texts, *counting))

    def _counting(self) -> tuple[list[Tokenizer], bool]:
        return plain_tokenizers(self.token_list), bool(self.lowercase)

    def _learn(self, features: Counts, training: TrainingSet) -> None:
        size, target = training.full_size, training.target
        min_df = self.min_df or (2 if size >= ROWS_TO_DROP_SINGLETONS else 1)
        counts, rows = features.matrix, training.rows
        kept = np.flatnonzero(counts.frequencies(rows) >= min_df)
        presence = counts.select(rows, renumbering(kept, counts.n_columns), len(kept))
        weights = training.weights
        # A row counts for its own class, or for the rest, as much as it does in the loss.
        row_weights = weights if weights.shape[1] == 1 else np.ones((len(target), 1))
        overall = presence.presence_totals(SparseRows.from_dense(row_weights))
        total, smoothing = max(overall.sum(dtype=float), 1e-12), np.float32(2 * self.alpha)

        def squared_ratios(classes: np.ndarray, columns: Any) -> np.ndarray:
            members = SparseRows.from_dense(target.indicator(classes) * row_weights)
            inside = presence.presence_totals(members)[columns]
            share = members.to_scipy().T @ presence.lengths / total
            share = np.clip(share, 1e-6, 1 - 1e-6).astype(np.float32)
            outside = np.maximum(overall[columns] - inside, 0) / (1 - share) + smoothing
            inside /= share
            inside += smoothing
            inside /= outside
            return np.square(np.log(inside, out=inside), out=inside)

        C = (_C_OF_TAGS if target.multilabel else _C_OF_LABELS) * max(1, _ROWS_FOR_C / size) ** 0.5
        costs = (self.C or C) * training.uncapped_weights
        svms = fit_svms(presence, training, costs, draw_seed(self.random_state), squared_ratios)
        self.vocabulary_, order = Vocabulary(features.vocabulary.keys[kept]).sorted()
        self.counting_, self.svms_ = self._counting(), svms.reordered(order)

    def _read(self, corpus: Corpus) -> Counts:
        return _count(corpus.texts, *self.counting_, self.vocabulary_)

    def _score(self, features: Counts, rows: np.ndarray) -> np.ndarray:
        presence = features.select(rows, self.vocabulary_).with_data()
        return self.svms_.margins(presence, len(self.classes_))


def _count(
    texts: list[str],
    tokenizers: list[Tokenizer],
    lowercase: bool,
    vocabulary: Vocabulary | None = None,
) -> Counts:
    padded = [f" {text.lower() if lowercase else text} " for text in texts]
    return NgramCounter(tokenizers).count(padded, vocabulary).presence()
