"""How far to lower the confidence in a text, because it is unlike the training rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from .._core.persistence import Record
from .._core.splitting import N_FOLDS, assign_folds, stratified_order
from .._core.validation import take
from .._reuse.store import Store
from ..features.corpus import Corpus
from ..features.familiarity import ClassMeans, SeenNgrams, count_ngrams
from ..features.ngrams import Counts
from ..features.text_keys import texts_in
from ..members._neural import EncoderMixin
from ..members.base import is_native
from ._dataset import Dataset
from ._frozen import innermost, innermost_input
from .stacking import StackingXGBClassifier

#: The most rows whose n-grams, and whose vectors, are learnt. Each class may add so many vectors.
_MOST_ROWS, _MOST_VECTORS, _VECTORS_A_CLASS = 50_000, 1_500, 30
#: A fold knows fewer n-grams than all the rows do, so new texts would seem more familiar than
#: held-out ones. That matters on few rows, where many folds are cheap.
_MOST_FOLDS, _ROWS_OVER_ALL_FOLDS = 25, 100_000
#: Of the standard scores of a text's share of its class's n-grams, of all n-grams, and its cosine.
_WEIGHTS, _WEIGHTS_WITH_VECTORS = (0.75, 0.3, 0.0), (0.45, 0.1, 0.65)
#: The share of in-scope texts whose confidence is lowered. More would cost coverage, for no gain.
_SHARE_LOWERED = 1 / 8
#: A text is foreign if its share of known n-grams is under this fraction of the usual share.
_FOREIGN_SHARE = 0.4
#: In standard deviations: how much further from its class an encoder puts a translated text; and
#: the distance from which a foreign text is nonsense to it.
_TRANSLATION_DISTANCE, _NONSENSE_DISTANCE = 1.5, 3.5
#: A class is one for foreign texts if it was given to so many, and they are most of its texts.
_FEWEST_FOREIGN_TEXTS = 10
#: The least standard deviation of a share or a cosine. Made-up texts may not vary at all.
_LEAST_SPREAD = 0.02


@dataclass(frozen=True)
class Novelty(Record, tag="novelty"):
    """The training texts as a router knows them.

    Attributes
    ----------
    columns : list
        Those of a frame that hold the text.
    means : ClassMeans or None
        None if the model has no encoder.
    usual, spread : ndarray of shape (3,)
        The median and the standard deviation of each of three measures, in held-out texts.
    takes_foreign : boolean ndarray of shape (n_classes,)
        The classes, such as "gibberish", whose own texts are all unlike each other.
    weights, share_lowered, foreign_share, translation_distance, nonsense_distance
        The constants above, as they were at the fit.
    """

    columns: list[Any]
    ngrams: SeenNgrams
    means: ClassMeans | None
    usual: np.ndarray
    spread: np.ndarray
    takes_foreign: np.ndarray
    weights: np.ndarray
    share_lowered: float = _SHARE_LOWERED
    foreign_share: float = _FOREIGN_SHARE
    translation_distance: float = _TRANSLATION_DISTANCE
    nonsense_distance: float = _NONSENSE_DISTANCE

    @classmethod
    def fit(
        cls, data: Dataset, model: Any, held: np.ndarray, said: np.ndarray, seed: int
    ) -> tuple[Self, np.ndarray]:
        """Also give the `log_factors` of the rows `held`, which were predicted as `said`."""
        sample, k = _Sample(data, model, held, seed), data.target.n_classes
        n_folds = int(np.clip(_ROWS_OVER_ALL_FOLDS / len(sample.rows), N_FOLDS, _MOST_FOLDS))
        folds = assign_folds(data.target.values, data.evidence.units, n_folds, seed)
        measures = np.zeros((3, len(held)))
        for fold in np.unique(folds[held]):
            tested = folds[held] == fold
            (ngrams, means), texts = sample.learn(folds != fold), sample.texts(held[tested])
            measures[:, tested] = _measure(ngrams, means, *texts, said[tested])

        distinct = np.unique(data.evidence.duplicates[held], return_index=True)[1]
        usual = np.median(measures[:, distinct], axis=1)
        spread = np.maximum(measures[:, distinct].std(axis=1), _LEAST_SPREAD)
        is_foreign = measures[1, distinct] <= _FOREIGN_SHARE * usual[1]
        n_foreign, n_said = (np.bincount(said[distinct], w, k) for w in (is_foreign, None))
        takes_foreign = (n_foreign >= _FEWEST_FOREIGN_TEXTS) & (2 * n_foreign > n_said)
        ngrams, means = sample.learn(folds >= 0)
        weights = np.array(_WEIGHTS if means is None else _WEIGHTS_WITH_VECTORS)
        novelty = cls(data.key_columns, ngrams, means, usual, spread, takes_foreign, weights)
        return novelty, novelty._log_factors(measures, said)

    def log_factors(self, model: Any, X: Any, said: np.ndarray) -> np.ndarray:
        """What to add to the log-odds of each row's answer `said`. It is from -infinity to 0."""
        counts, rows = count_ngrams(texts_in(X, self.columns)), np.arange(len(said))
        vectors = None if self.means is None else _vectors(model, X, Store(None))
        measures = _measure(self.ngrams, self.means, counts, rows, vectors, said)
        return self._log_factors(measures, said)

    def _log_factors(self, measures: np.ndarray, said: np.ndarray) -> np.ndarray:
        """`measures` is from `_measure`, in shape (3, n_rows)."""
        scores = (measures - self.usual[:, None]) / self.spread[:, None]
        is_foreign = measures[1] <= self.foreign_share * self.usual[1]
        # N-grams know nothing of another language, but an encoder may.
        is_understood = (self.means is not None) & (scores[2] > -self.nonsense_distance)
        translated = np.where(is_understood, scores[2] + self.translation_distance, -np.inf)
        z = np.where(is_foreign, translated, self.weights @ scores)
        # The odds fall in proportion to the text's p-value, once that is among the lowest.
        logs = np.minimum(special.log_ndtr(z) - np.log(self.share_lowered), 0)
        return np.where(self.takes_foreign[said], 0, logs)


class _Sample:
    """The n-grams of the training `rows`, and the vectors of those that are `embedded`."""

    def __init__(self, data: Dataset, model: Any, held: np.ndarray, seed: int) -> None:
        self.target = target = data.target
        order = data.with_weight(stratified_order(target.values, seed))
        n_vectors = max(_MOST_VECTORS, _VECTORS_A_CLASS * target.n_classes)
        self.rows, self.embedded = (np.union1d(order[:n], held) for n in (_MOST_ROWS, n_vectors))
        self.counts = count_ngrams(texts_in(take(data.X, self.rows), data.key_columns))
        self.vectors = _vectors(model, take(data.X, self.embedded), data.store)

    def learn(self, is_used: np.ndarray) -> tuple[SeenNgrams, ClassMeans | None]:
        """`is_used` is a mask over all the training rows, of shape (n_rows,)."""
        used, own = np.flatnonzero(is_used[self.rows]), is_used[self.embedded]
        ngrams = SeenNgrams.fit(self.counts, used, self.target.take(self.rows[used]))
        if self.vectors is None:
            return ngrams, None
        return ngrams, ClassMeans.fit(self.vectors[own], self.target.take(self.embedded[own]))

    def texts(self, held: np.ndarray) -> tuple[Counts, np.ndarray, np.ndarray | None]:
        """Some held-out rows, as `_measure` takes them."""
        vectors = take(self.vectors, self.embedded.searchsorted(held))
        return self.counts, self.rows.searchsorted(held), vectors


def _measure(
    ngrams: SeenNgrams,
    means: ClassMeans | None,
    counts: Counts,
    rows: np.ndarray,
    vectors: np.ndarray | None,
    said: np.ndarray,
) -> np.ndarray:
    """The two `SeenNgrams.shares` of some `rows` of the counts, and their cosine. Shape (3, n)."""
    cosines = (
        np.zeros(len(said)) if means is None or vectors is None else means.cosines(vectors, said)
    )
    return np.vstack([ngrams.shares(counts, rows, said), cosines])


def _vectors(model: Any, X: Any, store: Store) -> np.ndarray | None:
    """Those of the model's first encoder, in shape (n_rows, width). None if it has no encoder."""
    classifier = innermost(model)
    members = (
        classifier.estimators_ if isinstance(classifier, StackingXGBClassifier) else [classifier]
    )
    for member in members:
        if isinstance(member, EncoderMixin) and is_native(member):
            return member._text_vectors(Corpus.read(innermost_input(model, X)), store)
    return None
