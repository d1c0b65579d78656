"""How much a text is like the training texts of a class, by its n-grams or by its vector."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.preprocessing import normalize

from .._core.persistence import Record
from .._core.target import Target
from ..text.characters import compile_pattern
from ..text.typography import plain_typography
from .ngrams import Counts, NgramCounter

# How texts are prepared and hashed here is part of the stored format.
#: Of UTF-8 bytes. That is a few Latin letters, and one or two Chinese ones, which say as much.
_NGRAMS = NgramCounter([3, 5])
_MOST_CHARACTERS = 1_000
_CLASS_SALT = np.uint32(0x9E3779B1)

#: The covariance of the vectors is shrunk towards a sphere, which counts for so many rows.
_PRIOR_ROWS_OF_COVARIANCE = 400


class Outlines(NamedTuple):
    """The n-grams of some texts, and whether each has a word or an emoji."""

    counts: Counts
    has_words: np.ndarray

    @classmethod
    def of(cls, texts: list[str]) -> Self:
        outlines = [_outline(text).encode().decode("latin-1") for text in texts]
        return cls(_NGRAMS.count(outlines), np.array([own[0] == " " for own in outlines], bool))


def _outline(text: str) -> str:
    """A text with each code and address reduced to its form, so that a new one is familiar too.

    Of a text without words, all that counts is whether it is blank, a number or punctuation.
    """
    text = plain_typography(text[:_MOST_CHARACTERS])[0].lower()
    masked_number, word, digit, address, code, letter = _patterns()
    text = masked_number.sub("0000000", text)
    if not word.search(text):
        return 3 * ("\x01" if digit.search(text) else "\x02" if text else "\x03")
    text = address.sub("a@a", digit.sub("0", text))
    return f" {code.sub(lambda found: letter.sub('a', found[0]), text)} "


@cache
def _patterns() -> list[Any]:
    sources = (
        r"(?<![a-z])_num(?: [b-df-hj-np-t]{4})?(?![a-z])",
        r"(?!_)[\p{word-digit}\p{pictograph}]",
        r"[\p{digit}]",
        r"(?<![a-z0._+-])[a-z0._+-]++@[a-z0.-]++",
        r"(?<![a-z0])[a-z]*+0[a-z0]*+",
        r"[a-z]",
    )
    return list(map(compile_pattern, sources))


@dataclass(frozen=True)
class SeenNgrams(Record, tag="seen n-grams"):
    """The n-grams of some labelled texts, as sorted 32-bit hashes.

    Attributes
    ----------
    keys, rarity : ndarray of shape (n_ngrams,)
        Each one's hash, and its inverse document frequency.
    rarity_of_unseen : float
    class_keys : ndarray
        A hash of each pair of an n-gram and a class that has it.
    """

    keys: np.ndarray
    rarity: np.ndarray
    rarity_of_unseen: float
    class_keys: np.ndarray

    @classmethod
    def fit(cls, counts: Counts, rows: np.ndarray, target: Target) -> Self:
        """`target` has the labels of these `rows` of the counts."""
        hashes = counts.vocabulary.keys.astype(np.uint32)
        by_class = (target.sparse_indicator().T @ _presence(counts, rows)).tocoo()
        keys, places = np.unique(hashes[by_class.col], return_inverse=True)
        rarity = np.log((len(rows) + 2) / (np.bincount(places, by_class.data) + 1))
        class_keys = np.sort(_with_class(hashes[by_class.col], by_class.row))
        return cls(keys, rarity.astype(np.float16), float(np.log(len(rows) + 2)), class_keys)

    def shares(self, counts: Counts, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The share of each row's n-grams that its class has seen, and that any class has.

        Rare n-grams count for more. `classes` has shape (n_rows,), and the result (2, n_rows).
        """
        cells = _presence(counts, rows).tocoo()
        hashes = counts.vocabulary.keys.astype(np.uint32)[cells.col]
        places, is_seen = _find(self.keys, hashes)
        weights = np.where(is_seen, self.rarity[places].astype(float), self.rarity_of_unseen)
        is_in_class = _find(self.class_keys, _with_class(hashes, classes[cells.row]))[1]
        parts = [np.bincount(cells.row, weights * hit, len(rows)) for hit in (is_in_class, is_seen)]
        return np.array(parts) / np.bincount(cells.row, weights, len(rows))


def _presence(counts: Counts, rows: np.ndarray) -> sparse.csr_matrix:
    """Cells keep their order, which `astype` would change. So sums do not depend on the batch."""
    matrix = counts.matrix.to_scipy()[rows]
    matrix.data = matrix.data > 0
    return matrix


def _with_class(hashes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return hashes + _CLASS_SALT * classes.astype(np.uint32)


def _find(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A place for each key in the sorted array `known`, and whether it is there."""
    places = np.minimum(known.searchsorted(keys), len(known) - 1)
    return places, known[places] == keys


@dataclass(frozen=True)
class ClassMeans(Record, tag="class means"):
    """The mean vector of each class, in a space where the classes' own spread is a sphere.

    `whitening` has shape (width, width), and `means` (n_classes, width).
    """

    whitening: np.ndarray
    means: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, target: Target) -> Self:
        """`vectors` has shape (n_rows, width)."""
        vectors = normalize(vectors.astype(float))
        means = target.sparse_indicator().T @ vectors / np.maximum(target.counts(), 1)[:, None]
        residuals = vectors - means[target.values]
        sphere = _PRIOR_ROWS_OF_COVARIANCE * max(np.square(residuals).mean(), 1e-12)
        variances, axes = linalg.eigh(residuals.T @ residuals)
        whitening = axes / np.sqrt(variances / sphere + 1)
        return cls(whitening.astype(np.float32), normalize(means @ whitening).astype(np.float32))

    def cosines(self, vectors: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Of each row's vector to the mean of its class, in shape (n_rows,)."""
        whitened = normalize(vectors.astype(float) @ self.whitening)
        return np.einsum("nw,nw->n", whitened, self.means[classes])
