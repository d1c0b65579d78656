"""Cut tidy texts into words, marks, emoji and single Chinese or Japanese characters."""

from functools import cache

import numpy as np

from .._core.compiled import kernel
from .characters import code_points, from_code_points, having

_IN_WORD, _MODIFIER = 1, 2
_SPACE, _LINE_FEED = 32, 10


@cache
def _roles() -> np.ndarray:
    roles = (having("word") & ~having("han_kana")).astype(np.uint8)
    roles[having("skin_tone")] |= _MODIFIER
    roles[0xFE0F] |= _MODIFIER
    return roles


def split_marks(texts: list[str]) -> list[str]:
    """Put spaces around punctuation, emoji, and each Chinese or Japanese character."""
    codes = code_points("\n".join(texts))
    spaced = np.empty(2 * len(codes), dtype=np.uint32)
    length = _space_out(codes, _roles(), spaced)
    return from_code_points(spaced[:length]).split("\n") if texts else []


@kernel
def _space_out(codes: np.ndarray, roles: np.ndarray, out: np.ndarray) -> int:
    """Write the code points to `out`, with a space between tokens, and give their number.

    `codes` has shape (n_characters,), and `roles` is by code point.
    """
    length, continues, has_started = 0, 0, False
    for code in codes:
        if code == _SPACE:
            continues = 0
            continue
        if code == _LINE_FEED:
            continues, has_started = 0, False
        elif not roles[code] & continues:
            if has_started:
                out[length] = _SPACE
                length += 1
            continues, has_started = _IN_WORD if roles[code] & _IN_WORD else _MODIFIER, True
        out[length] = code
        length += 1
    return length
