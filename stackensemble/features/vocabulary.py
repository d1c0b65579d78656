"""A hash table from 64-bit keys to column numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.compiled import kernel, subroutine
from .._core.persistence import Record


@dataclass(eq=False)
class Vocabulary(Record, tag="vocabulary"):
    """Column j stands for ``keys[j]``. Keys are hashes, so their low bits serve as addresses."""

    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def sorted(self) -> tuple[Vocabulary, np.ndarray]:
        """The keys in ascending order, and the column that each had.

        The order of first sight is quickest to train in, but would spell out the texts.
        """
        order = self.keys.argsort()
        return Vocabulary(self.keys[order]), order

    @cached_property
    def _slots(self) -> np.ndarray:
        return _table(self.keys, len(self.keys))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The column of each key, or -1."""
        columns = np.empty(len(keys), dtype=np.int32)
        _find(self._slots, self.keys, keys, columns)
        return columns


class VocabularyBuilder:
    """Numbers keys in the order in which they are first seen."""

    def __init__(self) -> None:
        self._keys, self._size = np.empty(0, dtype=np.uint64), 0
        self._slots = _table(self._keys, 0)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The column of each key, which is a new one if the key is."""
        if (most := self._size + len(keys)) > len(self._keys):
            self._slots = _table(self._keys[: self._size], most)
            self._keys = np.resize(self._keys, len(self._slots) // 2)
        columns = np.empty(len(keys), dtype=np.int32)
        self._size = _add(self._slots, self._keys, self._size, keys, columns)
        return columns

    def build(self) -> Vocabulary:
        return Vocabulary(self._keys[: self._size].copy())


def _table(keys: np.ndarray, capacity: int) -> np.ndarray:
    """Slots for linear probing, at most half full, that hold the columns of distinct keys.

    `keys` has shape (n_keys,).
    """
    slots = np.full(2 << capacity.bit_length(), -1, dtype=np.int32)
    _place(slots, keys)
    return slots


@kernel
def _place(slots: np.ndarray, keys: np.ndarray) -> None:
    """Fill the hash table `slots`, of shape (n_slots,), with the places of `keys`."""
    mask = np.uint64(len(slots) - 1)
    for column in range(len(keys)):
        slot = keys[column] & mask
        while slots[slot] >= 0:
            slot = (slot + np.uint64(1)) & mask
        slots[slot] = column


@subroutine
def _slot_of(slots: np.ndarray, known: np.ndarray, key: np.uint64) -> np.uint64:
    """The slot that holds a key, or else a free one. `known`, of shape (n_known,), is the keys."""
    mask = np.uint64(len(slots) - 1)
    slot = key & mask
    while slots[slot] >= 0 and known[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _find(slots: np.ndarray, known: np.ndarray, keys: np.ndarray, columns: np.ndarray) -> None:
    """Write each key's place in `known`, or -1. `keys` and `columns` have shape (n_keys,)."""
    for place in range(len(keys)):
        columns[place] = slots[_slot_of(slots, known, keys[place])]


@kernel
def _add(
    slots: np.ndarray, known: np.ndarray, size: int, keys: np.ndarray, columns: np.ndarray
) -> int:
    """As `_find`, with the same shapes, but append new keys to `known`. Give its new size."""
    for place in range(len(keys)):
        slot = _slot_of(slots, known, keys[place])
        if slots[slot] < 0:
            slots[slot], known[size] = size, keys[place]
            size += 1
        columns[place] = slots[slot]
    return size
