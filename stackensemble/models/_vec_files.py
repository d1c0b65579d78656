"""Word vectors in text form, which fastText would read without noticing any fault."""

import math
import os
from collections.abc import Iterator

from ._subwords import defuse


def checked_vectors(path: str | os.PathLike[str]) -> tuple[int, Iterator[str]]:
    """The dimension, and the file's lines as fastText wants them. Its header is optional."""
    rows = _rows(path)
    _, first = next(rows, (0, []))
    has_header = len(first) == 2 and all(field.isdecimal() for field in first)
    dim = int(first[1]) if has_header else len(first) - 1
    count = sum(1 for _ in rows) + (not has_header)
    if dim < 1 or (has_header and count != int(first[0])):
        raise ValueError(f"'pretrainedVectors' {path} is empty, or not as long as its header says.")

    def lines() -> Iterator[str]:
        yield f"{count} {dim}"
        for place, (number, fields) in enumerate(_rows(path)):
            if place or not has_header:
                if len(fields) != dim + 1 or not _are_numbers(fields[1:]):
                    raise ValueError(
                        f"'pretrainedVectors' {path}, line {number}: expected a word and "
                        f"{dim} numbers, as in a .vec text file."
                    )
                yield " ".join([defuse(fields[0]), *fields[1:]])

    return dim, lines()


def _rows(path: str | os.PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    with open(path, encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            # Not split(): words may hold spaces that are not ASCII.
            if fields := [
                field for field in line.rstrip("\n").replace("\t", " ").split(" ") if field
            ]:
                yield number, fields


def _are_numbers(fields: list[str]) -> bool:
    try:
        return math.isfinite(sum(map(float, fields)))
    except ValueError:
        return False
