"""Patterns for the parts of informal text. They need `regex`: in `re`, \\w splits Indic words."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

# fmt: off
_EMOTICONS_BY_NAME = {
    "smile": ":) :-) =) :] (: ^_^ ^^ :3", "grin": ":D :-D =D", "laugh": "xD XD xd",
    "wink": ";) ;-) ;D", "tongue": ":P :-P :p :-p ;P ;p", "kiss": ":* :-*", "heart": "<3",
    "frown": ":( :-( =( :[ ):", "cry": ":'( T_T ;_;", "angry": ">:( >.<", "broken heart": "</3",
    "doubt": ":/ :-/ :\\ :S :s", "straight face": ":| :-| -_-", "surprise": ":O :-O :o o_O O_o",
}
# fmt: on
_EMOTICONS = {face: name for name, faces in _EMOTICONS_BY_NAME.items() for face in faces.split()}


def any_of(options: Iterable[str]) -> str:
    return "(?:" + ("|".join(map(re.escape, options)) or "(?!)") + ")"


_PICTURE = r"\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*"
PUNCTUATION = r"[\p{P}\p{S}]"
#: In order of precedence.
TOKENS = {
    "urls": r"\b(?i:https?://|www\.)\S*[^\s.,;:!?)\]\"']",
    "emoji": rf"{_PICTURE}(?:\u200d{_PICTURE})*|\p{{Regional_Indicator}}{{2}}|[#*0-9]\ufe0f?\u20e3",
    "emoticons": rf"(?<!\S){any_of(_EMOTICONS)}(?!\S)",
    "users": r"(?<!\w)@\w+",
    "hashtags": r"(?<!\w)#\w+",
    # Digits inside a Latin word spell it ("gr8"); scripts without spaces abut their numbers.
    "numbers": r"(?<![\p{Latin}\d])\d++(?:[.,:]\d+)*+(?!\p{Latin})",
}
PLACEHOLDERS = {"urls": "_url", "users": "_usr", "hashtags": "_htag", "numbers": "_num"}


@cache
def compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


def name_of(picture: str) -> str:
    """The English name of an emoticon or an emoji."""
    if picture in _EMOTICONS:
        return _EMOTICONS[picture]
    import emoji

    return " ".join(re.split("[_ -]", emoji.demojize(picture, delimiters=(" ", " ")))).strip()


def split_marks(text: str) -> str:
    """Put spaces around punctuation and emoji, so that splitting at spaces gives clean words."""
    return " ".join(compiled(r"\w+|\S[\ufe0f\p{Emoji_Modifier}]*").findall(text))


def script_pattern(script: str) -> str:
    return rf"\p{{Script={script}}}"


def is_script(name: Any) -> bool:
    import regex

    try:
        return isinstance(name, str) and name.isalpha() and bool(compiled(script_pattern(name)))
    except regex.error:
        return False
