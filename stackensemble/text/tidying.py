"""The clean-up that every text gets, so that how it was typed or saved does not matter.

Stored models were trained on texts that were tidied like this, so these rules are part of the
stored format. Put a new rule in `TextNormalizer`, which can store it.
"""

import re
import unicodedata
from functools import cache
from typing import Any

from .._core.validation import read_texts
from .characters import chars

# Controls, surrogates and invisible marks. The two joiners spell Indic and Persian words and
# emoji, so they go only after a space or a Latin, Greek or Cyrillic letter.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e"
    "\u2060-\u2069\ufeff\ud800-\udfff]"
)
_STRAY_JOINERS = re.compile(r"[\u200c\u200d](?<![^\s\x00-\u052f].)[\u200c\u200d]*")
_MOST_MARKS = 256
_SHORT_ENOUGH = 2_000


def normalize(form: Any, text: str) -> str:
    """Unicode normalisation in linear time.

    Sorting a run of combining marks is quadratic, so a very long one is broken by the grapheme
    joiner, as in Unicode's stream-safe format.
    """
    if len(text) > _SHORT_ENOUGH and not text.isascii():
        text = _long_runs().sub("\\g<0>\u034f", text)
    return unicodedata.normalize(form, text)


@cache
def _long_runs() -> re.Pattern[str]:
    mark = f"(?:(?!\u034f)[{chars('mark')}\uff9e\uff9f])"
    return re.compile(f"[^\x00-\u02ff](?<={mark}){mark}{{{_MOST_MARKS - 1}}}(?={mark})")


def tidy(text: str, *, spaces: bool = True) -> str:
    """Compose the text, drop what is invisible and leave single spaces between words."""
    if not text.isprintable():
        text = _STRAY_JOINERS.sub("", _INVISIBLE.sub("", text))
    elif "  " not in text:  # The common case, for which splitting would be wasted.
        return normalize("NFC", text.strip() if spaces else text)
    return normalize("NFC", " ".join(text.split()) if spaces else text)


def check_texts(X: Any) -> list[str]:
    """Return the cells of X as tidy strings."""
    return list(map(tidy, read_texts(X)))
