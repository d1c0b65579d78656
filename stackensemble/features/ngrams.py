"""Count character, word and skip-grams.

Each n-gram becomes a 64-bit key. Keys are part of the stored format: changing them breaks pickles.

Tokenisers are written as in microtc: q > 0 is every window of q characters, -n is n words in a
row, and (n, k) is n words with k skipped between each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._core.compiled import kernel, subroutine
from .._core.params import Rule, integer, list_of
from .._core.validation import chunks
from ..text.characters import code_points
from ..text.microtc import SYMBOLS
from .sparse_rows import SparseRows
from .vocabulary import Vocabulary, VocabularyBuilder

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
NO_TOKENS = np.uint64(1)  # The key of "~", which stands in for a text without tokens.
IS_LETTER = np.array([not (c in SYMBOLS or c.isspace()) for c in map(chr, range(0x3100))])
_CHUNK_CHARACTERS = 30_000  # Few enough for their keys to stay in the processor's cache.


def plain_tokenizers(token_list: Sequence[Any]) -> list[Tokenizer]:
    """The same tokenisers in built-in types, whether they came from NumPy or from JSON."""
    return [(int(t[0]), int(t[1])) if isinstance(t, list | tuple) else int(t) for t in token_list]


class Counts(NamedTuple):
    """How often each key of a vocabulary occurs in each text."""

    matrix: SparseRows
    vocabulary: Vocabulary

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes + self.vocabulary.keys.nbytes

    def compact(self) -> Counts:
        return Counts(self.matrix.compact(), self.vocabulary)

    def presence(self) -> Counts:
        return Counts(self.matrix.presence(), self.vocabulary)

    def select(self, rows: np.ndarray, vocabulary: Vocabulary) -> SparseRows:
        """Some rows, with the columns of a model's vocabulary, for the caller to overwrite."""
        if vocabulary is self.vocabulary:  # Counted for this model alone, to be scored once.
            return self.matrix
        return self.matrix.select(rows, vocabulary.find(self.vocabulary.keys), len(vocabulary))


class Scratch(dict[str, np.ndarray]):
    """Arrays that one chunk after another uses.

    A Dask worker gives freed memory back to the system at once, and gets new memory slowly.
    """

    def array(self, name: str, size: int, dtype: type) -> np.ndarray:
        if name not in self or len(self[name]) < size:
            self[name] = np.empty(size, dtype=dtype)
        return self[name][:size]


@dataclass(frozen=True)
class NgramCounter:
    """Counts the n-grams of strings that are already normalised."""

    tokenizers: Sequence[Tokenizer]
    #: Take character grams inside each ``~word~``, and not across words.
    within_words: bool = False
    #: Given some strings and their `hash`, whether to count each occurrence.
    select: Callable[[list[str], np.ndarray], np.ndarray] | None = None

    def count(self, strings: list[str], vocabulary: Vocabulary | None = None) -> Counts:
        """Count the keys of a vocabulary, or else all."""
        columns: Any = VocabularyBuilder() if vocabulary is None else vocabulary
        runs = [*chunks(strings, _CHUNK_CHARACTERS)] or [slice(0)]
        scratch = Scratch()
        parts = (self._count_chunk(strings[run], columns.find, scratch) for run in runs)
        matrix = SparseRows.stack(parts) if len(runs) > 1 else next(parts)
        found = columns.build() if vocabulary is None else vocabulary
        return Counts(SparseRows(*matrix[:3], len(found)), found)

    def _count_chunk(self, strings: list[str], find: Any, scratch: Scratch) -> SparseRows:
        keys, ends = self.hash(strings, scratch)
        ends = ends[:: len(self.tokenizers)].copy()
        if self.select is not None:
            kept = np.flatnonzero(self.select(strings, keys))
            keys, ends = keys[kept], kept.searchsorted(ends)
        distinct = scratch.array("distinct", len(keys) + len(strings), np.uint64)
        counts = scratch.array("counts", len(distinct), np.float32)
        slots = scratch.array("slots", 8 * len(keys) + 8, np.int32)  # Little of it is touched.
        size = _tally(keys, ends, slots, distinct, counts)
        columns = find(distinct[:size])
        size = _drop_unknown(ends, columns, counts)
        return SparseRows(ends, columns[:size], counts[:size], 0)

    def hash(self, strings: list[str], scratch: Scratch) -> tuple[np.ndarray, np.ndarray]:
        """The key of every occurrence, and where those of each string's each tokeniser end."""
        codes = code_points("".join(strings))
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        shapes, longest = _shapes(tuple(self.tokenizers)), max(map(len, strings), default=0)
        growth = 3 if self.within_words else 1
        keys = scratch.array("keys", growth * len(codes) * len(shapes), np.uint64)
        ends = np.zeros(len(strings) * len(shapes) + 1, dtype=np.int64)
        units = np.empty((3, 3 * longest + 1), dtype=np.uint64)
        _hash_ngrams(codes, lengths, shapes, self.within_words, IS_LETTER, units, keys, ends)
        return keys[: ends[-1]], ends


@cache
def _shapes(tokenizers: tuple[Tokenizer, ...]) -> np.ndarray:
    return np.array(list(map(shape_of, tokenizers)), dtype=np.int64)


def shape_of(tokenizer: Tokenizer) -> tuple[int, int, int]:
    """Whether its units are words, how many it takes, and the step between them."""
    if isinstance(tokenizer, int):
        return tokenizer < 0, abs(tokenizer), 1
    return True, tokenizer[0], tokenizer[1] + 1


@subroutine
def _scramble(value: np.uint64) -> np.uint64:
    """The SplitMix64 mixer: a bijection that spreads every bit over the result."""
    value += _MULTIPLIER
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@subroutine
def _windows(units: np.ndarray, size: int, step: int, keys: np.ndarray) -> int:
    """Write the key of each window of hashed units, and return how many there are.

    `units` has shape (n_characters,) or (n_words,), and `keys` is at least as long.
    """
    n_windows = max(0, len(units) - (size - 1) * step)
    for start in range(n_windows):
        key = np.uint64(0)
        for place in range(size):
            key = key * _MULTIPLIER + units[np.uint64(start + place * step)]
        keys[start] = key
    return n_windows


@kernel
def _hash_ngrams(
    codes: np.ndarray,
    lengths: np.ndarray,
    shapes: np.ndarray,
    within_words: bool,
    is_letter: np.ndarray,
    units: np.ndarray,
    keys: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Fill `keys` with the hash of every n-gram, and `ends`, of shape
    (n_texts * n_tokenizers + 1,), with where each text's keys from each tokenizer end.

    `codes` is the texts' code points, joined, and `lengths` has shape (n_texts,). `shapes` has a
    row (is_words, size, step) for each tokenizer. `is_letter` is by code point, and `units` is
    scratch space.
    """
    characters, words, segment_ends = units[0], units[1], units[2]
    tilde, start, size = _scramble(np.uint64(126)), 0, 0
    for row in range(len(lengths)):
        n_characters = n_words = place = 0
        word = np.uint64(0)
        for position in range(lengths[row] + 1):
            code = codes[start + position] if position < lengths[row] else np.uint32(32)
            in_word = code >= len(is_letter) or is_letter[code]
            if within_words and in_word != (place > 0):
                characters[n_characters] = tilde
                n_characters += 1
            if in_word or (not within_words and position < lengths[row]):
                characters[n_characters] = _scramble(np.uint64(code))
                n_characters += 1
            if in_word:  # A word's hash is the sum of a hash of each (place in it, letter).
                place += 1
                word += _scramble(np.uint64(place << 21 | code))
            elif place:
                words[n_words], segment_ends[n_words] = _scramble(word), n_characters
                n_words, place, word = n_words + 1, 0, np.uint64(0)
        if not within_words:
            segment_ends[0] = n_characters
        for tokenizer in range(len(shapes)):
            span, step, first = shapes[tokenizer, 1], shapes[tokenizer, 2], 0
            if shapes[tokenizer, 0]:
                size += _windows(words[:n_words], span, step, keys[size:])
            else:
                for segment in range(n_words if within_words else 1):
                    last = int(segment_ends[segment])
                    size += _windows(characters[first:last], span, step, keys[size:])
                    first = last
            ends[row * len(shapes) + tokenizer + 1] = size
        start += lengths[row]


@kernel
def _tally(
    keys: np.ndarray, ends: np.ndarray, slots: np.ndarray, distinct: np.ndarray, counts: np.ndarray
) -> int:
    """Merge each row's repeated keys, through a small hash table, and move `ends` to match.

    `ends` has shape (n_rows + 1,). It fills `distinct` and `counts`, both of shape
    (n_keys,), and gives how many it wrote. `slots` is scratch space.
    """
    size = start = 0
    for row in range(1, len(ends)):
        n_slots = 8
        while n_slots < 4 * (ends[row] - start):
            n_slots *= 2
        for slot in range(n_slots):
            slots[slot] = -1
        mask = np.uint64(n_slots - 1)
        for place in range(np.uint64(start), np.uint64(ends[row])):
            key = keys[place]
            probe = key & mask
            while slots[probe] >= 0 and distinct[np.uint32(slots[probe])] != key:
                probe = (probe + np.uint64(1)) & mask
            if slots[probe] < 0:
                slots[probe], distinct[size], counts[size] = size, key, 1
                size += 1
            else:
                counts[np.uint32(slots[probe])] += 1
        if ends[row] == start:
            distinct[size], counts[size] = NO_TOKENS, 1
            size += 1
        start, ends[row] = ends[row], size
    return size


@kernel
def _drop_unknown(ends: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> int:
    """Drop, in place, the cells of a CSR matrix whose column is -1.

    `ends` has shape (n_rows + 1,), and the others (n_cells,).
    """
    size = start = np.uint64(0)
    for row in range(1, len(ends)):
        for place in range(start, np.uint64(ends[row])):
            column = columns[place]
            columns[size], counts[size] = column, counts[place]
            size += np.uint64(column >= 0)
        start, ends[row] = np.uint64(ends[row]), size
    return int(size)
