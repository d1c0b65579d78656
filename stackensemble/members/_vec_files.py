"""Word vectors in fastText's text form."""

import os
from collections.abc import Iterator

import numpy as np

from .._reuse.fingerprint import file_state
from .._reuse.store import keep_loaded
from ..features.subwords import defuse


def read_vectors(path: str | os.PathLike[str]) -> tuple[list[str], np.ndarray]:
    """The words, and their vectors of shape (n_words, dim). The file's header is optional."""
    return keep_loaded("vectors", (os.fspath(path), repr(file_state(path))), lambda: _read(path))


def _read(path: str | os.PathLike[str]) -> tuple[list[str], np.ndarray]:
    words: list[str] = []
    vectors: list[np.ndarray] = []
    count = dim = None
    for number, fields in _rows(path):
        if dim is None and len(fields) == 2 and all(map(str.isdecimal, fields)):
            count, dim = map(int, fields)
            continue
        dim = len(fields) - 1 if dim is None else dim
        words.append(defuse(fields[0]))
        vectors.append(_numbers(fields[1:]))
        if len(vectors[-1]) != dim or not np.isfinite(vectors[-1]).all():
            raise ValueError(
                f"'pretrainedVectors' {path}, line {number}: expected a word and {dim} numbers, "
                "as in a .vec text file."
            )
    if not dim or not words or count not in (None, len(words)):
        raise ValueError(f"'pretrainedVectors' {path} is empty, or not as long as its header says.")
    return words, np.array(vectors)


def _rows(path: str | os.PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    with open(path, encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            # Not split(): words may hold spaces that are not ASCII.
            if fields := [
                field for field in line.rstrip("\n").replace("\t", " ").split(" ") if field
            ]:
                yield number, fields


def _numbers(fields: list[str]) -> np.ndarray:
    try:
        return np.array(fields, dtype=np.float32)
    except ValueError:
        return np.array([np.nan])
