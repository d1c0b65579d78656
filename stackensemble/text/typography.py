"""Write typographic forms as the plain characters that they stand for.

NFKC would do most of that, but it also takes apart emoji, Thai and Lao vowels, Korean letters,
fractions and exponents. These rules are part of the stored format.
"""

import re

from .tidying import normalize

_MARKS = {
    **dict.fromkeys("‘’‚‛ʼ′´", "'"),
    **dict.fromkeys("“”„‟″", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    "…": "...",
}
_STYLED = (
    "\uff01-\uff9f\uffe0-\uffe6\ufe50-\ufe6b"  # Full-width, half-width and small forms.
    "\U0001d400-\U0001d7ffℂℊ-ℎℐ-ℓℕℙ-ℝℤℨℬℭℯ-ℱℳℴ"  # Bold, italic, script and the like.
    "\u24b6-\u24e9\U0001f130-\U0001f149"  # Circled and squared letters.
    "\ufb00-\ufb06\ufb50-\ufdc7\ufe70-\ufefc"  # Ligatures, and Arabic letters by position.
)
# U+FE0F after a character asks for its emoji.
_FORMS = re.compile(f"[{''.join(_MARKS)}{_STYLED}](?!\ufe0f)")


def plain_typography(text: str) -> tuple[str, int]:
    """The plain text, and the number of characters that were replaced."""
    if text.isascii():
        return text, 0
    return _FORMS.subn(lambda match: _MARKS.get(match[0]) or normalize("NFKC", match[0]), text)
