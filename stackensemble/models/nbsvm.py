"""NB-SVM (Wang and Manning, 2012)."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from .._base import draw_seed
from .._params import BOOLEAN, CLASS_WEIGHT, NONE, POSITIVE, SEED, Rule, integer
from ..text.ngrams import TOKEN_LIST, Counts, NgramCounter, plain_tokenizers
from ..text.shared_counts import shared_counts
from ..text.weighting import class_totals
from ._linear import ROWS_TO_DROP_SINGLETONS, MarginClassifier, fit_svms, svm_scores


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
        The SVM's inverse regularisation. None is 0.4, and more below 3,000 rows.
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

    def _fit(self, texts: list[str], codes: np.ndarray, weights: np.ndarray | None) -> None:
        self.counting_ = plain_tokenizers(self.token_list), bool(self.lowercase)
        counts = self._count(texts, remember=True)
        min_df = self.min_df or (2 if len(texts) >= ROWS_TO_DROP_SINGLETONS else 1)
        self.keys_ = counts.keys[counts.document_frequencies() >= min_df]
        features = counts.select(self.keys_)
        del counts
        features.data[:] = 1
        totals = class_totals(features, codes, weights)
        overall = totals.sum(axis=0, dtype=float)

        def log_count_ratio(code: int) -> np.ndarray:
            inside = totals[[code]].toarray()[0].astype(float)
            outside = np.maximum(overall - inside, 0)
            share = np.clip(inside.sum() / overall.sum(), 1e-6, 1 - 1e-6)
            smoothing = 2 * self.alpha
            return np.log((inside / share + smoothing) / (outside / (1 - share) + smoothing))

        C = self.C or 0.4 * max(1, 3_000 / len(texts)) ** 0.5
        seed = draw_seed(self.random_state)
        self.svms_ = fit_svms(_unit_presence(features), codes, weights, C, seed, log_count_ratio)

    def _count(self, texts: list[str], *, remember: bool) -> Counts:
        tokenizers, lowercase = self.counting_

        def count(texts: list[str]) -> Counts:
            padded = [f" {text.lower() if lowercase else text} " for text in texts]
            return NgramCounter(tokenizers).count(padded)

        return shared_counts(self.counting_, texts, count, remember=remember)

    def _score_texts(self, texts: list[str]) -> np.ndarray:
        features = self._count(texts, remember=False).select(self.keys_)
        return svm_scores(self.svms_, _unit_presence(features))


def _unit_presence(features: sparse.csr_array) -> sparse.csr_array:
    lengths = features.indptr[1:] - features.indptr[:-1]
    features.data = (np.maximum(lengths, 1) ** -0.5).astype(np.float32).repeat(lengths)
    return features
