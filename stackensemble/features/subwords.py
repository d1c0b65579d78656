"""fastText's input rows for words and texts. The hashing is the library's, bit for bit.

The hashes and `defuse` are part of the stored format: changing them breaks pickles.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from .._core.compiled import kernel, subroutine
from .._core.persistence import Record
from .._core.validation import chunks
from .sparse_rows import SparseRows
from .vocabulary import Vocabulary

END_OF_TEXT = "</s>"

_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
_PAIR_MULTIPLIER = np.uint64(116049371)


def defuse(text: str) -> str:
    """Respell what fastText would take for the end of a text, or for a label."""
    return text.replace(END_OF_TEXT, "<\\s>").replace("__label__", "__Label__")


def word_keys(words: list[str]) -> np.ndarray:
    """What a model stores in place of its words: without spaces, a word can be a whole text."""
    digests = [blake2b(word.encode(), digest_size=8).digest() for word in words]
    return np.frombuffer(bytearray().join(digests), dtype=np.uint64)


@dataclass(frozen=True)
class Layout(Record, tag="subword layout"):
    """The rows of a fastText input matrix: one for each word, and then `bucket` hashed ones."""

    vocabulary: Vocabulary
    bucket: int
    minn: int
    maxn: int
    word_ngrams: int

    @property
    def n_rows(self) -> int:
        return len(self.vocabulary) + self.bucket

    def word_rows(self, words: list[str]) -> SparseRows:
        """For each word, its own row if it has one, and its subwords'."""
        return self._word_rows(words, word_keys(words))[0]

    def _word_rows(self, words: list[str], keys: np.ndarray) -> tuple[SparseRows, np.ndarray]:
        spelling = np.frombuffer(("<" + ">\n<".join(words) + ">\n").encode(), dtype=np.uint8)
        n_sizes = max(0, self.maxn - max(self.minn, 1) + 1)
        indices = np.empty(len(spelling) * n_sizes + len(words), dtype=np.int32)
        indptr, hashes = np.zeros(len(words) + 1, np.int64), np.empty(len(words), np.int32)
        end = words.index(END_OF_TEXT) if END_OF_TEXT in words else -1
        sizes = self.minn, self.maxn, len(self.vocabulary), self.bucket
        _hash_words(spelling, self.vocabulary.find(keys), end, *sizes, indptr, indices, hashes)
        ones = np.ones(indptr[-1], dtype=np.float32)
        return SparseRows(indptr, indices[: indptr[-1]], ones, self.n_rows), hashes

    def text_rows(self, lines: list[str], *, learn_words: bool = False) -> Subwords:
        """The rows that each defused text uses. With `learn_words`, every word gets its own."""
        ids = defaultdict(count(1).__next__, {END_OF_TEXT: 0})  # Each new word gets a number.
        runs = (f" {END_OF_TEXT} ".join([*lines[run], ""]).split() for run in chunks(lines))
        tokens = np.fromiter(map(ids.__getitem__, chain.from_iterable(runs)), np.int32)
        keys = word_keys(list(ids))
        layout = replace(self, vocabulary=Vocabulary(np.unique(keys))) if learn_words else self
        words, hashes = layout._word_rows(list(ids), keys)
        size = words.lengths[tokens].sum() + len(tokens) * (self.word_ngrams - 1)
        indptr, indices = np.zeros(len(lines) + 1, np.int64), np.empty(size, np.int32)
        sizes = self.word_ngrams, len(layout.vocabulary), self.bucket
        _gather_rows(tokens, words.indptr, words.indices, hashes, *sizes, indptr, indices)
        counts = np.ones(indptr[-1], dtype=np.float32)
        if learn_words:  # Training passes over them many times, so repeats are worth merging.
            _merge_repeats(indptr, indices, counts, np.full(layout.n_rows, -1, dtype=np.int64))
        cells = slice(indptr[-1])
        matrix = SparseRows(indptr, indices[cells], counts[cells], layout.n_rows)
        return Subwords(matrix.compact() if learn_words else matrix, layout)


class Subwords(NamedTuple):
    """How often each text uses each row of a layout."""

    matrix: SparseRows
    layout: Layout

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes + self.layout.vocabulary.keys.nbytes

    def shares(self, rows: np.ndarray, layout: Layout) -> SparseRows:
        """For some texts, the weights that average a model's rows into the text's vector."""
        matrix = self.matrix
        if layout is not self.layout:
            words = layout.vocabulary.find(self.layout.vocabulary.keys)
            buckets = np.arange(len(layout.vocabulary), layout.n_rows, dtype=np.int32)
            matrix = matrix.select(rows, np.concatenate([words, buckets]), layout.n_rows)
        return matrix.rescale(np.empty(0), binary=False, norm=1)


@subroutine
def _fnv(state: np.uint32, byte: np.uint8) -> np.uint32:
    """One step of fastText's hash, which widens bytes as signed numbers."""
    return np.uint32((state ^ np.uint32(np.int8(byte))) * _FNV_PRIME)


@kernel
def _hash_words(
    spelling: np.ndarray,
    own_rows: np.ndarray,
    end_of_text: int,
    minn: int,
    maxn: int,
    first_bucket: int,
    n_buckets: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    hashes: np.ndarray,
) -> None:
    """Fill a CSR matrix with each word's rows of the input matrix, and `hashes` with its hash.

    `spelling` is the UTF-8 of "<word>" and a line feed, for each word. `own_rows` (-1 for an
    unknown word) and `hashes` have shape (n_words,).
    """
    start = size = 0
    for word in range(len(own_rows)):
        end, state = start + 1, _FNV_START
        while spelling[end + 1] != 10:
            state = _fnv(state, spelling[end])
            end += 1
        end += 1
        hashes[word] = np.int32(state)
        if own_rows[word] >= 0:
            indices[size] = own_rows[word]
            size += 1
        for first in range(start, start if word == end_of_text or end - start == 2 else end):
            if spelling[first] & 0xC0 == 0x80:  # The middle of a character.
                continue
            state, place, length = _FNV_START, first, 0
            while place < end and length < maxn:
                state = _fnv(state, spelling[place])
                place += 1
                if spelling[place] & 0xC0 != 0x80:
                    length += 1
                    is_bracket = length == 1 and (first == start or place == end)
                    if length >= minn and not is_bracket:
                        indices[size] = first_bucket + state % np.uint32(n_buckets)
                        size += 1
        start, indptr[word + 1] = end + 1, size


@kernel
def _gather_rows(
    tokens: np.ndarray,
    word_indptr: np.ndarray,
    word_indices: np.ndarray,
    hashes: np.ndarray,
    word_ngrams: int,
    first_bucket: int,
    n_buckets: int,
    indptr: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Fill a CSR matrix with each text's rows of the input matrix.

    `tokens`, of shape (n_tokens,), numbers the words of all the texts; 0 ends a text. The next
    three arrays are from `_hash_words`.
    """
    row, size = 0, np.uint64(0)
    for place in range(len(tokens)):
        token = tokens[place]
        for cell in range(np.uint64(word_indptr[token]), np.uint64(word_indptr[token + 1])):
            indices[size] = word_indices[cell]
            size += np.uint64(1)
        gram = np.uint64(np.int64(hashes[token]))
        for last in range(place + 1, place + word_ngrams):
            if tokens[last - 1] == 0:
                break
            gram = gram * _PAIR_MULTIPLIER + np.uint64(np.int64(hashes[tokens[last]]))
            indices[size] = first_bucket + np.int64(gram % np.uint64(n_buckets))
            size += np.uint64(1)
        if token == 0:
            row += 1
            indptr[row] = size


@kernel
def _merge_repeats(
    indptr: np.ndarray, indices: np.ndarray, counts: np.ndarray, last_cell: np.ndarray
) -> None:
    """Merge, in place, the repeated columns in each row of a CSR matrix.

    `last_cell`, of shape (n_columns,), is scratch space.
    """
    size = start = 0
    for row in range(1, len(indptr)):
        for cell in range(start, indptr[row]):
            column = indices[cell]
            if last_cell[column] >= indptr[row - 1]:
                counts[last_cell[column]] += 1
            else:
                last_cell[column], indices[size] = size, column
                size += 1
        start, indptr[row] = indptr[row], size
