"""Count character, word and skip-grams for a whole corpus at once.

The corpus becomes one array of code points, and each n-gram a 64-bit key that is computed for
all positions together. Keys are part of the stored format: changing them breaks pickles.

Tokenisers are written as in microtc: q > 0 is every window of q characters, -n is n words in a
row, and (n, k) is n words with k skipped between each.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._base import chunks
from .._params import Rule, integer, list_of

Tokenizer = int | tuple[int, int]

_SIZE, _SKIP = integer(1, 32), integer(0, 32)
TOKEN_LIST = list_of(
    integer(-32, -1)
    | _SIZE
    | Rule(
        "a pair (words, skipped)",
        lambda v: (
            isinstance(v, list | tuple)
            and len(v) == 2
            and _SIZE.accepts(v[0])
            and _SKIP.accepts(v[1])
        ),
    )
)

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_NO_TOKENS = np.uint64(1)  # The key of "~", which stands in for a text without tokens.
_BREAKS = ";:,.@\\-\"'/…“・”’()[]¿?¡!{}~<>|"
_IS_LETTER = np.array([not (c in _BREAKS or c.isspace()) for c in map(chr, range(0x3100))])


def plain_tokenizers(token_list: Sequence[Any]) -> list[Tokenizer]:
    """The same tokenisers in built-in types, whether they came from NumPy or from JSON."""
    return [(int(t[0]), int(t[1])) if isinstance(t, list | tuple) else int(t) for t in token_list]


class Counts(NamedTuple):
    """How often each key occurs in each text. Keys, and the columns of each row, ascend."""

    matrix: sparse.csr_array
    keys: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.matrix.data.nbytes + self.matrix.indices.nbytes + self.keys.nbytes

    def take(self, rows: np.ndarray) -> "Counts":
        return Counts(self.matrix[rows], self.keys)

    def document_frequencies(self) -> np.ndarray:
        frequencies = np.zeros(len(self.keys), dtype=np.int64)
        np.add.at(frequencies, self.matrix.indices, 1)
        return frequencies

    def select(self, vocabulary: np.ndarray) -> sparse.csr_array:
        """A new matrix with one column for each key of a sorted vocabulary."""
        columns = find_keys(vocabulary, self.keys)[self.matrix.indices]
        known = np.flatnonzero(columns >= 0)
        row_starts = known.searchsorted(self.matrix.indptr).astype(self.matrix.indptr.dtype)
        return sparse.csr_array(
            (self.matrix.data.take(known), columns.take(known), row_starts),
            shape=(self.matrix.shape[0], len(vocabulary)),
        )


@dataclass(frozen=True)
class NgramCounter:
    """Counts strings that start and end with a word break, such as "~" or a space."""

    tokenizers: Sequence[Tokenizer]
    #: Take character grams inside each ``~word~``, and not across words.
    within_words: bool = False
    #: Given spelt-out tokens, returns those to count.
    select: Callable[[list[str]], list[str]] | None = None

    def count(self, strings: list[str]) -> Counts:
        parts = [self._count_chunk(strings[chunk]) for chunk in chunks(strings)]
        return concatenate(parts or [self._count_chunk([])])

    def spell(self, strings: list[str], vocabulary: np.ndarray) -> list[str]:
        """Write out, as microtc does, the tokens of a vocabulary that came from these strings."""
        names = np.full(len(vocabulary), "~", dtype=object)
        pending = np.ones(len(vocabulary) + 1, dtype=bool)
        pending[-1] = False  # Where unknown keys land.
        for chunk in chunks(strings):
            for grams in self._grams(strings[chunk]):
                keys, examples = grams.distinct()
                columns = find_keys(vocabulary, keys)
                new = pending[columns]
                names[columns[new]] = grams.spell(examples[new])
                pending[columns] = False
        return names.tolist()

    def _grams(self, strings: list[str]) -> Iterator["_Grams"]:
        characters = _Characters("".join(strings), [len(string) for string in strings])
        sizes = [size for size in self.tokenizers if isinstance(size, int) and size > 0]
        if self.within_words or len(sizes) < len(self.tokenizers):
            words = _Words(characters)
            for tokenizer in self.tokenizers:
                if not isinstance(tokenizer, int):
                    yield words.grams(tokenizer[0], step=tokenizer[1] + 1)
                elif tokenizer < 0:
                    yield words.grams(-tokenizer)
            if self.within_words:
                characters = words.characters()
        for size in sizes:
            yield characters.grams(size)

    def _count_chunk(self, strings: list[str]) -> Counts:
        found = [grams.selected(self.select) for grams in self._grams(strings)]
        rows = np.concatenate([grams.rows for grams in found])
        empty = np.flatnonzero(np.bincount(rows, minlength=len(strings)) == 0)
        keys, columns = _rank(
            np.concatenate([*(grams.keys for grams in found), np.full(len(empty), _NO_TOKENS)])
        )
        # One sort of (row, column) pairs packed into integers puts repeats side by side.
        cells = np.concatenate([rows, empty]) << 32
        cells |= columns
        cells.sort()
        starts = np.flatnonzero(_differs_from_previous(cells))
        repeats = np.empty(len(starts), dtype=np.float32)
        repeats[:-1] = starts[1:] - starts[:-1]
        repeats[-1:] = len(cells) - starts[-1:]
        cells = cells[starts]
        row_starts = cells.searchsorted(np.arange(len(strings) + 1) << 32)
        matrix = sparse.csr_array(
            (repeats, cells.astype(np.int32), row_starts.astype(np.int32)),
            shape=(len(strings), len(keys)),
        )
        return Counts(matrix, keys)


def concatenate(parts: list[Counts]) -> Counts:
    """Stack counts that have different keys."""
    if len(parts) == 1:
        return parts[0]
    keys = np.sort(np.concatenate([part.keys for part in parts]))
    keys = keys[_differs_from_previous(keys)]
    widened = [
        sparse.csr_array(
            (matrix.data, keys.searchsorted(own).astype(np.int32)[matrix.indices], matrix.indptr),
            shape=(matrix.shape[0], len(keys)),
        )
        for matrix, own in parts
    ]
    return Counts(sparse.vstack(widened, format="csr"), keys)


class _Grams(NamedTuple):
    """Every occurrence of one kind of n-gram."""

    keys: np.ndarray
    rows: np.ndarray
    spell: Callable[[np.ndarray], list[str]]

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted distinct keys, and one occurrence of each."""
        keys, ranks = _rank(self.keys)
        examples = np.empty(len(keys), dtype=np.intp)
        examples[ranks] = np.arange(len(ranks))
        return keys, examples

    def selected(self, select: Callable[[list[str]], list[str]] | None) -> "_Grams":
        if select is None:
            return self
        keys, examples = self.distinct()
        names = self.spell(examples)
        chosen = set(select(names))
        kept = np.isin(self.keys, keys[np.array([name in chosen for name in names], dtype=bool)])
        return self._replace(keys=self.keys[kept], rows=self.rows[kept])


class _Sequence:
    """Hashed units, characters or words, in segments that no n-gram may cross."""

    def __init__(self, hashes: np.ndarray, segments: np.ndarray, rows: np.ndarray) -> None:
        self.hashes, self.segments, self.rows = hashes, segments, rows
        self._windows: dict[tuple[int, int], np.ndarray] = {}

    def _spell(self, starts: np.ndarray, size: int, step: int) -> list[str]:
        raise NotImplementedError

    def _window_keys(self, size: int, step: int) -> np.ndarray:
        if size == 1:
            return self.hashes
        if (size, step) not in self._windows:
            shorter = self._window_keys(size - 1, step)[:-step]
            self._windows[size, step] = shorter * _MULTIPLIER + self.hashes[(size - 1) * step :]
        return self._windows[size, step]

    def grams(self, size: int, step: int = 1) -> _Grams:
        keys = self._window_keys(size, step)
        if size == 1:
            return _Grams(keys, self.rows, lambda chosen: self._spell(chosen, size, step))
        whole = self.segments[: len(keys)] == self.segments[(size - 1) * step :]
        return _Grams(
            keys[whole],
            self.rows[: len(keys)][whole],
            lambda chosen: self._spell(np.flatnonzero(whole)[chosen], size, step),
        )


class _Characters(_Sequence):
    def __init__(self, text: str, lengths: list[int], rows: np.ndarray | None = None) -> None:
        self.text = text
        self.codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")
        segments = np.arange(len(lengths)).repeat(lengths)
        super().__init__(
            _scramble(self.codes.astype(np.uint64)),
            segments,
            segments if rows is None else rows[segments],
        )

    def _spell(self, starts: np.ndarray, size: int, step: int) -> list[str]:
        return ["q:" + self.text[start : start + size] for start in starts.tolist()]


class _Words(_Sequence):
    def __init__(self, characters: _Characters) -> None:
        is_letter = _IS_LETTER.take(characters.codes, mode="clip")
        edges = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
        self.text, self.starts, self.ends = characters.text, edges[::2], edges[1::2]
        # A word's hash is the sum of a hash of each (place in the word, letter).
        lengths = self.ends - self.starts
        firsts = lengths.cumsum() - lengths
        letters = characters.codes[is_letter]
        places = np.arange(1, len(letters) + 1) - firsts.repeat(lengths)
        hashes = np.add.reduceat(_scramble((places << 21 | letters).view(np.uint64)), firsts)
        rows = characters.rows[self.starts]
        super().__init__(_scramble(hashes), rows, rows)

    @cached_property
    def _words(self) -> np.ndarray:
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return np.array([self.text[start:end] for start, end in spans], dtype=object)

    def _spell(self, starts: np.ndarray, size: int, step: int) -> list[str]:
        columns = [self._words[starts + place * step].tolist() for place in range(size)]
        return list(map("~".join, zip(*columns, strict=True)))

    def characters(self) -> _Characters:
        padded = [f"~{word}~" for word in self._words]
        return _Characters("".join(padded), [len(word) for word in padded], self.rows)


def _scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 mixer, in place: a bijection that spreads every bit over the result."""
    values += _MULTIPLIER
    values ^= values >> 30
    values *= 0xBF58476D1CE4E5B9
    values ^= values >> 27
    values *= 0x94D049BB133111EB
    values ^= values >> 31
    return values


def _differs_from_previous(values: np.ndarray) -> np.ndarray:
    differs = np.empty(len(values), dtype=bool)
    differs[:1] = True
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def _rank(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values, and the place of each value among them."""
    if len(values) < 2_000:
        ordered = np.sort(values)
        distinct = ordered[_differs_from_previous(ordered)]
        return distinct, distinct.searchsorted(values)
    # Hashing first leaves far fewer to sort.
    codes, distinct = pd.factorize(values)
    order = distinct.argsort()
    ranks = np.empty(len(order), dtype=np.int32)
    ranks[order] = np.arange(len(order))
    return distinct[order], ranks[codes]


def find_keys(vocabulary: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of each key in a sorted vocabulary, or -1."""
    if not len(vocabulary):
        return np.full(len(keys), -1, dtype=np.int32)
    places = vocabulary.searchsorted(keys).astype(np.int32)
    places[vocabulary.take(places, mode="clip") != keys] = -1
    return places
