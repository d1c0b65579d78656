"""fastText's input rows for words and texts, found without the library.

A fastText model neither pickles nor loads from memory, so a fitted estimator keeps only its
matrices, and this module repeats the library's hashing to index them.
"""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy import sparse

from ..text.ngrams import find_keys

END_OF_TEXT = "</s>"
#: Reads rows of the input matrix, however it is stored.
Fetch = Callable[[np.ndarray], np.ndarray]

_FNV_START, _FNV_PRIME = 2166136261, 16777619
_PAIR_MULTIPLIER = np.uint64(116049371)
# fastText widens bytes as signed numbers.
_SIGNED = [byte if byte < 128 else byte | 0xFFFFFF00 for byte in range(256)]
_SIGNED_ARRAY = np.array(_SIGNED, dtype=np.uint32)
_BYTES = np.arange(4)[:, None]


def defuse(text: str) -> str:
    """Respell what fastText would take for the end of a text, or for a label."""
    return text.replace(END_OF_TEXT, "<\\s>").replace("__label__", "__Label__")


def word_keys(words: list[str]) -> np.ndarray:
    """What a model stores in place of its words: without spaces, a word can be a whole text."""
    digests = b"".join([blake2b(word.encode(), digest_size=8).digest() for word in words])
    return np.frombuffer(digests, dtype="<u8")


def word_hashes(words: list[str]) -> np.ndarray:
    """fastText's 32-bit hash of each word, widened as it is before n-grams are formed."""
    hashes = []
    for word in words:
        value = _FNV_START
        for byte in word.encode():
            value = (value ^ _SIGNED[byte]) * _FNV_PRIME & 0xFFFFFFFF
        hashes.append(value)
    return np.array(hashes, dtype=np.uint32).view(np.int32).astype(np.int64).view(np.uint64)


def word_sums(
    words: list[str], layout: dict[str, Any], fetch: Fetch
) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the sum and the number of its rows: its own and its subwords'."""
    vocabulary = layout["keys"]
    padded = ["<>" if word == END_OF_TEXT else f"<{word}>" for word in words]
    lengths = np.array([len(word) for word in padded], dtype=np.intp)
    ends = lengths.cumsum()
    starts = ends - lengths
    sizes = np.arange(max(layout["minn"], 1), layout["maxn"] + 1)

    # One line for each character: the subwords that start there and, last, the word itself.
    room = ends.repeat(lengths) - np.arange(lengths.sum())
    rows = np.zeros((len(room), len(sizes) + 1), dtype=np.int32)
    used = np.zeros(rows.shape, dtype=bool)
    if len(sizes) and words:
        rows[:, :-1] = _window_hashes("".join(padded), sizes) % layout["bucket"] + len(vocabulary)
        used[:, :-1] = sizes <= room[:, None]
        used[starts[lengths == 2]] = False  # The end of a text has no subwords,
        if sizes[0] == 1:  # and a bracket alone is not one.
            used[starts, 0] = used[ends - 1, 0] = False
    rows[starts, -1] = own = find_keys(vocabulary, word_keys(words))
    used[starts, -1] = own >= 0
    places = np.flatnonzero(used)
    bounds = places.searchsorted(np.append(starts, len(rows)) * rows.shape[1])
    adder = sparse.csr_array(
        (np.ones(len(places), dtype=np.float32), np.arange(len(places)), bounds),
        shape=(len(words), len(places)),
    )
    return adder @ fetch(rows.take(places)), bounds[1:] - bounds[:-1]


def mean_rows(texts: list[str], layout: dict[str, Any], fetch: Fetch) -> np.ndarray:
    """Average the rows that each defused text uses, as a supervised model does."""
    ids: dict[str, int] = {}
    tokens: list[int] = []
    bounds = [0]
    for text in texts:
        tokens += [ids.setdefault(word, len(ids)) for word in (*text.split(), END_OF_TEXT)]
        bounds.append(len(tokens))
    words, token_ids, firsts = list(ids), np.array(tokens), np.array(bounds[:-1])

    sums, counts = (values[token_ids] for values in word_sums(words, layout, fetch))
    if layout["word_ngrams"] > 1:
        grams = hashes = word_hashes(words)[token_ids]
        whole = np.ones(len(tokens), dtype=bool)
        for extra in range(1, layout["word_ngrams"]):
            whole = whole[:-1] & (token_ids[extra - 1 : -1] != ids[END_OF_TEXT])
            grams = grams[:-1] * _PAIR_MULTIPLIER + hashes[extra:]
            places = np.flatnonzero(whole)
            buckets = (grams[places] % layout["bucket"]).astype(np.intp)
            sums[places] += fetch(buckets + len(layout["keys"]))
            counts[places] += 1
    totals = np.maximum(np.add.reduceat(counts, firsts), 1)
    return np.add.reduceat(sums, firsts, dtype=float) / totals[:, None]


def _window_hashes(text: str, sizes: np.ndarray) -> np.ndarray:
    """The FNV hash of the UTF-8 bytes of each window of characters, for consecutive sizes."""
    data = np.frombuffer((text + " " * sizes[-1]).encode(), dtype=np.uint8)
    offsets = np.flatnonzero(data & 0xC0 != 0x80)
    widths = offsets[1:] - offsets[:-1]
    places = _BYTES[: widths.max()]
    # For a byte that a character lacks, "xor 0, times 1" leaves the hash as it is.
    present = places < widths
    xors = _SIGNED_ARRAY[data.take(offsets[:-1] + places, mode="clip")] * present
    factors = np.where(present, np.uint32(_FNV_PRIME), np.uint32(1))
    state = np.full(len(text), _FNV_START, dtype=np.uint32)
    hashes = np.empty((len(text), sizes[-1]), dtype=np.uint32)
    for shift in range(sizes[-1]):
        for xor, factor in zip(xors, factors, strict=True):
            state ^= xor[shift : shift + len(text)]
            state *= factor[shift : shift + len(text)]
        hashes[:, shift] = state
    return hashes[:, sizes[0] - 1 :]
