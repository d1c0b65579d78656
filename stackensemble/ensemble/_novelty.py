"""How far to lower the confidence in a text, because it is unlike the training rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from .._core.persistence import Record
from .._core.splitting import N_FOLDS, assign_folds, stratified_order
from .._core.validation import take
from .._reuse.store import Store
from ..features.familiarity import ClassMeans, Outlines, SeenNgrams
from ..features.text_keys import is_among
from ._dataset import Dataset
from ._frozen import is_frozen
from ._text_source import TextSource
from ._unwrapping import first_encoder

#: The most rows whose n-grams, and whose vectors, are learnt. Each class may add so many vectors.
_MOST_ROWS, _MOST_VECTORS, _VECTORS_A_CLASS = 50_000, 1_500, 30
#: A fold knows fewer n-grams than all the rows do, so new texts would seem more familiar than
#: held-out ones. That matters on few rows, where many folds are cheap.
_MOST_FOLDS, _ROWS_OVER_ALL_FOLDS = 25, 100_000
#: Of the standard scores of a text's share of its class's n-grams, of all n-grams, and its cosine.
_WEIGHTS, _WEIGHTS_WITH_VECTORS = (0.75, 0.3, 0.0), (0.45, 0.1, 0.65)
#: The share of in-scope texts whose confidence is lowered. More would cost coverage, for no gain.
_SHARE_LOWERED = 1 / 2
#: A text is foreign if its share of known n-grams is under this fraction of the usual share.
_FOREIGN_SHARE = 0.4
#: In standard deviations: how much further from its class an encoder puts a translated text; and
#: the distance from which a foreign text is nonsense to it.
_TRANSLATION_DISTANCE, _NONSENSE_DISTANCE = 1.5, 3.5
#: An encoder knows a language only if each token covers so many letters. Of the benchmark sets'
#: texts, over 93% pass; of random letters, under 18%.
_LEAST_LETTERS_A_TOKEN = 2
#: A class is one for foreign texts if it was given to so many, and they are most of its texts.
_FEWEST_FOREIGN_TEXTS = 10
#: The least standard deviation of a share or a cosine. Made-up texts may not vary at all.
_LEAST_SPREAD = 0.02
#: The share of held-out texts that may seem to be an encoder's training texts, as hashes collide.
_MOST_COLLISIONS = 0.01


@dataclass(frozen=True)
class Novelty(Record, tag="novelty"):
    """The training texts as a router knows them.

    Attributes
    ----------
    means : ClassMeans or None
        None if the model has no encoder.
    usual, spread : ndarray of shape (3,)
        The median and the standard deviation of each of three measures, in held-out texts.
    takes_foreign : boolean ndarray of shape (n_classes,)
        The classes, such as "gibberish", whose own texts are all unlike each other.
    weights, share_lowered, foreign_share, translation_distance, nonsense_distance, least_letters
        The constants above, as they were at the fit.
    """

    source: TextSource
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
    least_letters: float = _LEAST_LETTERS_A_TOKEN

    @classmethod
    def fit(
        cls, data: Dataset, model: Any, held: np.ndarray, said: np.ndarray, seed: int
    ) -> tuple[Self | None, np.ndarray]:
        """Also give the `log_factors` of the rows `held`, which were predicted as `said`.

        There is no novelty for a model that reads no text.
        """
        if (source := TextSource.find(model, data)) is None:
            return None, np.zeros(len(held))
        sample, k = _Sample(data, model, source, held, seed), data.target.n_classes
        measures = sample.cross_validate(said)
        distinct = np.unique(data.evidence.duplicates[held], return_index=True)[1]
        usual = np.median(measures[:, distinct], axis=1)
        spread = np.maximum(measures[:, distinct].std(axis=1), _LEAST_SPREAD)
        is_foreign = measures[1, distinct] <= _FOREIGN_SHARE * usual[1]
        n_foreign, n_said = (np.bincount(said[distinct], w, k) for w in (is_foreign, None))
        takes_foreign = (n_foreign >= _FEWEST_FOREIGN_TEXTS) & (2 * n_foreign > n_said)
        weights = np.array(_WEIGHTS_WITH_VECTORS if sample.has_fair_vectors else _WEIGHTS)
        learnt = sample.learn(np.ones(len(data.all), dtype=bool))
        novelty = cls(source, *learnt, usual, spread, takes_foreign, weights)
        return novelty, novelty._log_factors(measures, sample.texts(held), said)

    def log_factors(self, model: Any, X: Any, said: np.ndarray) -> np.ndarray:
        """What to add to the log-odds of each row's answer `said`. It is from -infinity to 0."""
        corpus = self.source.read(model, X)
        texts = _Texts(Outlines.of(corpus.texts), np.arange(len(said)))
        if self.means is not None:
            encoder = first_encoder(model)
            vectors = encoder._text_vectors(corpus, Store(None))
            texts = texts._replace(vectors=vectors, letters=encoder._letters_a_token(corpus.texts))
        return self._log_factors(texts.measure(self.ngrams, self.means, said), texts, said)

    def _log_factors(self, measures: np.ndarray, texts: _Texts, said: np.ndarray) -> np.ndarray:
        """`measures` has shape (3, n_rows)."""
        scores = (measures - self.usual[:, None]) / self.spread[:, None]
        is_foreign = measures[1] <= self.foreign_share * self.usual[1]
        # N-grams know nothing of another language, but an encoder may.
        is_language = texts.outlines.has_words[texts.rows] & (texts.letters >= self.least_letters)
        is_understood = is_language & (scores[2] > -self.nonsense_distance)
        translated = np.where(is_understood, scores[2] + self.translation_distance, -np.inf)
        # Not a matrix product, whose rounding would depend on the batch.
        z = np.where(is_foreign, translated, (self.weights[:, None] * scores).sum(axis=0))
        # The odds fall in proportion to the text's p-value, once that is among the lowest.
        logs = np.minimum(special.log_ndtr(z) - np.log(self.share_lowered), 0)
        return np.where(self.takes_foreign[said], 0, logs)


class _Texts(NamedTuple):
    """Some `rows` of the outlines, and an encoder's vectors and letters a token for those."""

    outlines: Outlines
    rows: np.ndarray
    vectors: np.ndarray | None = None
    letters: np.ndarray | float = 0.0

    def measure(self, ngrams: SeenNgrams, means: ClassMeans | None, said: np.ndarray) -> np.ndarray:
        """Their two `SeenNgrams.shares`, and their cosine. Shape (3, n_rows)."""
        cosines = np.zeros(len(said))
        if means is not None and self.vectors is not None:
            cosines = means.cosines(self.vectors, said)
        return np.vstack([ngrams.shares(self.outlines.counts, self.rows, said), cosines])


class _Sample:
    """The n-grams of some training `rows`, and the vectors of those that are `embedded`.

    Attributes
    ----------
    has_fair_vectors : bool
        Whether the rows `held` have vectors like those of new texts. If the encoder was tuned on
        them, their cosines would give their labels away. It then only vouches for other languages.
    """

    def __init__(
        self, data: Dataset, model: Any, source: TextSource, held: np.ndarray, seed: int
    ) -> None:
        self.data, self.held, self.seed = data, held, seed
        order = data.with_weight(stratified_order(data.target.values, seed))
        n_vectors = max(_MOST_VECTORS, _VECTORS_A_CLASS * data.target.n_classes)
        self.rows, self.embedded = (np.union1d(order[:n], held) for n in (_MOST_ROWS, n_vectors))
        corpus = source.read(model, take(data.X, known := np.union1d(self.rows, self.embedded)))
        self.outlines = Outlines.of(corpus.take(known.searchsorted(self.rows)).texts)
        self.vectors, self.has_fair_vectors = None, False
        if (encoder := first_encoder(model)) is None:
            return
        corpus = corpus.take(known.searchsorted(self.embedded))
        self.vectors = encoder._text_vectors(corpus, data.store)
        self.letters = encoder._letters_a_token(corpus.texts)
        self.has_fair_vectors = not encoder._tunes_text_vectors
        if not self.has_fair_vectors and encoder._training_texts_ is not None:
            seen = is_among(corpus.texts, encoder._training_texts_)
            is_held = np.isin(self.embedded, held)
            # If it does not know the others either, a transformer of its own may respell them.
            can_tell = is_frozen(model) or 2 * seen[~is_held].sum() > (~is_held).sum()
            self.has_fair_vectors = bool(can_tell and seen[is_held].mean() < _MOST_COLLISIONS)

    def cross_validate(self, said: np.ndarray) -> np.ndarray:
        """Measure each held-out row against the other folds. Shape (3, n_held_rows)."""
        n_folds = int(np.clip(_ROWS_OVER_ALL_FOLDS / len(self.rows), N_FOLDS, _MOST_FOLDS))
        folds = assign_folds(self.data.target.values, self.data.evidence.units, n_folds, self.seed)
        measures = np.zeros((3, len(self.held)))
        for fold in np.unique(folds[self.held]):
            tested = folds[self.held] == fold
            texts = self.texts(self.held[tested])
            measures[:, tested] = texts.measure(*self.learn(folds != fold), said[tested])
        return measures

    def learn(self, is_used: np.ndarray) -> tuple[SeenNgrams, ClassMeans | None]:
        """`is_used` is a mask over all the training rows, of shape (n_rows,)."""
        target, used = self.data.target, np.flatnonzero(is_used[self.rows])
        ngrams = SeenNgrams.fit(self.outlines.counts, used, target.take(self.rows[used]))
        if self.vectors is None:
            return ngrams, None
        own = is_used[self.embedded]
        return ngrams, ClassMeans.fit(self.vectors[own], target.take(self.embedded[own]))

    def texts(self, held: np.ndarray) -> _Texts:
        texts = _Texts(self.outlines, self.rows.searchsorted(held))
        if self.vectors is None:
            return texts
        places = self.embedded.searchsorted(held)
        return texts._replace(vectors=self.vectors[places], letters=self.letters[places])
