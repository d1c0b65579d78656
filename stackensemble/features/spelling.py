"""Write out the n-grams behind some keys, as microtc spells them."""

import re
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.compiled import kernel
from .._core.validation import chunks
from ..text.characters import code_points, from_code_points
from ..text.microtc import SYMBOLS
from .ngrams import IS_LETTER, NO_TOKENS, NgramCounter, Scratch, Tokenizer, shape_of

_WORD = re.compile(rf"[^\s{re.escape(SYMBOLS)}]+")
_CHUNK_CHARACTERS = 150_000


class Lines(NamedTuple):
    """Lines as code points, since a string for each of a million tokens would be slow.

    Each has its line feed. `starts` and `lengths` have shape (n_lines,).
    """

    codes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def take(self, numbers: np.ndarray) -> Self:
        return type(self)(self.codes, self.starts[numbers], self.lengths[numbers])

    def joined(self) -> str:
        return from_code_points(_join_spans(*self)[:-1])


def spell(counter: NgramCounter, strings: list[str], keys: np.ndarray) -> Lines:
    """A line for each of some distinct `keys`, in the order in which `strings` first has them."""
    waiting = np.flatnonzero(keys != NO_TOKENS)
    wanted, n_tokenizers = keys[waiting], len(counter.tokenizers)
    pieces, size, scratch = [code_points("~\n")], 2, Scratch()
    starts, lengths = np.zeros(len(keys), dtype=np.int64), np.full(len(keys), size)
    for chunk in chunks(strings, _CHUNK_CHARACTERS):
        found, ends = counter.hash(strings[chunk], scratch)
        places = scratch.array("places", len(found), np.int64)
        n_new = _first_places(found, wanted, places)
        numbers, waiting, wanted = waiting[:n_new], waiting[n_new:], wanted[n_new:]
        runs = np.arange(len(ends) - 1).repeat(np.diff(places[:n_new].searchsorted(ends)))
        rows, kinds = np.divmod(runs, n_tokenizers)
        source = _Source(strings[chunk])
        for kind, tokenizer in enumerate(counter.tokenizers):
            own = np.flatnonzero(kinds == kind)
            offsets = places[own] - ends[runs[own]]
            codes, sizes = source.lines(tokenizer, counter.within_words, rows[own], offsets)
            starts[numbers[own]], lengths[numbers[own]] = size + sizes.cumsum() - sizes, sizes
            pieces.append(codes)
            size += len(codes)
    return Lines(np.concatenate(pieces), starts, lengths)


class _Source:
    """Some strings in one array of code points, which ends with the marks that spellings need."""

    def __init__(self, strings: list[str]) -> None:
        self.codes = code_points(" ".join(["", *strings, "q:~\n"]))
        self.firsts = np.cumsum([1, *(len(string) + 1 for string in strings)])
        self.strings, end = strings, len(self.codes)
        self.prefix, self.tilde, self.line_feed = (end - 4, 2), (end - 2, 1), (end - 1, 1)
        edges = np.flatnonzero(np.diff(IS_LETTER.take(self.codes, mode="clip"))) + 1
        self.word_starts, self.word_lengths = edges[::2], edges[1::2] - edges[::2]
        self.first_words = self.word_starts.searchsorted(self.firsts)

    def lines(
        self, tokenizer: Tokenizer, within_words: bool, rows: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Spell the n-gram at an offset in each of some rows. Give the codes, and each length."""
        of_words, size, step = shape_of(tokenizer)
        spans: list[tuple[Any, Any]]
        if of_words:
            words = self.first_words[rows] + offsets + step * np.arange(size)[:, None]
            pairs = ([(self.word_starts[w], self.word_lengths[w]), self.tilde] for w in words)
            spans = [span for pair in pairs for span in pair][:-1]
        elif within_words:
            strings = [f"~{word}~" for string in self.strings for word in _WORD.findall(string)]
            before = np.cumsum([0, *(max(0, len(word) - size + 1) for word in strings)])
            places = before[self.first_words[rows]] + offsets
            words = before.searchsorted(places, "right") - 1
            return _Source(strings).lines(tokenizer, False, words, places - before[words])
        else:
            spans = [self.prefix, (self.firsts[rows] + offsets, size)]
        starts, lengths = np.empty((2, len(rows), len(spans) + 1), dtype=np.int64)
        for place, span in enumerate([*spans, self.line_feed]):
            starts[:, place], lengths[:, place] = span
        return _join_spans(self.codes, starts.ravel(), lengths.ravel()), np.einsum("ns->n", lengths)


def _join_spans(codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    joined = np.empty(lengths.sum(), dtype=np.uint32)
    _copy_spans(codes, starts, lengths, joined)
    return joined


@kernel
def _copy_spans(
    codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray
) -> None:
    """Write spans of the codes one after another. `starts` and `lengths` have shape (n_spans,)."""
    size = np.uint64(0)
    for span in range(len(starts)):
        for place in range(starts[span], starts[span] + lengths[span]):
            out[size] = codes[np.uint64(place)]
            size += np.uint64(1)


@kernel
def _first_places(keys: np.ndarray, wanted: np.ndarray, places: np.ndarray) -> int:
    """Write where each of the leading `wanted` keys first occurs in `keys`, and say how many do.

    They are in the order of their first occurrences, so one pass finds them with no table.
    """
    n_found = 0
    for place in range(len(keys)):
        if n_found == len(wanted):
            break
        places[n_found] = place
        n_found += keys[place] == wanted[n_found]
    return n_found
