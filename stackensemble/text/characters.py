"""Properties of characters, from tables that are frozen in this package.

Those of `re`, `regex` and `emoji` change between releases, and a stored model's answers would
change with them.
"""

import json
import re
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

_N_CODES = 0x110000
_ASTRAL = 0x10000


@cache
def table(name: str) -> Any:
    return json.loads(files(__package__).joinpath(f"{name}.json").read_bytes())


def having(*properties: str) -> np.ndarray:
    """Whether each code point has any of the properties, of shape (0x110000,)."""
    mask = np.zeros(_N_CODES, dtype=bool)
    for name in properties:
        runs = np.diff([0, *table("unicode_ranges")[name], _N_CODES])
        mask |= (np.arange(len(runs)) % 2 == 1).repeat(runs)
    return mask


def ranges(mask: np.ndarray) -> str:
    """The inside of a regular expression's character class."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    return "".join(f"{re.escape(chr(start))}-{re.escape(chr(end - 1))}" for start, end in edges)


@cache
def chars(*properties: str, without: tuple[str, ...] = ()) -> str:
    """The `ranges` of the characters that have any of some properties, and none of others."""
    return ranges(having(*properties) & ~having(*without))


@cache
def roughly(name: str) -> str:
    """The `ranges` for a quick first search, which include all characters with a property.

    `re` tries the ranges above U+FFFF one by one, so here they are merged into one.
    """
    mask = having(name)
    above = np.flatnonzero(mask[_ASTRAL:]) + _ASTRAL
    mask[above.min(initial=_N_CODES) : above.max(initial=0)] = True
    return ranges(mask)


@cache
def compile_pattern(source: str) -> re.Pattern[str]:
    r"""Compile a pattern whose character classes name properties in the frozen tables.

    ``\p{a}`` stands for the characters with property a, ``\p{a-b}`` for those with a but not b,
    and ``\p{~a}`` for `roughly` those with a.
    """

    def expand(match: re.Match[str]) -> str:
        name, *without = match[2].split("-")
        return roughly(name) if match[1] else chars(name, without=tuple(without))

    return re.compile(re.sub(r"\\p\{(~?)([\w-]+)\}", expand, source))


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)


def from_code_points(codes: np.ndarray) -> str:
    return codes.tobytes().decode("utf-32-le", "surrogatepass")
