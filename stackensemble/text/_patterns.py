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
_HAN_AND_KANA = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
# In these scripts, the next word follows a link or a name with no space between.
_UNSPACED = _HAN_AND_KANA + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SPACED_LETTER = rf"[^\W{_UNSPACED}]"
_NOT_IN_URL = rf"\s{_UNSPACED}\u3000-\u303f\uff00-\uff65"
_URL_START = r"(?i:https?://|www\.|(?<![.-])(?:[a-z\d-]++\.){1,4}(?:com|org|net|be|co|gl|ly)/)"
_WORD_OR_MARK = rf"[^\W{_HAN_AND_KANA}]+|\S[\ufe0f\p{{Emoji_Modifier}}]*"
#: In order of precedence.
TOKENS = {
    "urls": rf"(?<!{_SPACED_LETTER}){_URL_START}[^{_NOT_IN_URL}]*[^{_NOT_IN_URL}.,;:!?)\]\"']",
    "emoji": rf"{_PICTURE}(?:\u200d{_PICTURE})*|\p{{Regional_Indicator}}{{2}}|[#*0-9]\ufe0f?\u20e3",
    "emoticons": rf"(?<!\S){any_of(_EMOTICONS)}(?!\S)",
    "users": rf"(?<!{_SPACED_LETTER})@(?:{_SPACED_LETTER}+|\w+)",
    "hashtags": rf"(?<!{_SPACED_LETTER})#\w+",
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
    """Put spaces around punctuation, emoji, and each Chinese or Japanese character."""
    return " ".join(compiled(_WORD_OR_MARK).findall(text))


def script_pattern(script: str) -> str:
    return rf"\p{{Script={script}}}"


def is_script(name: Any) -> bool:
    import regex

    try:
        return isinstance(name, str) and name.isalpha() and bool(compiled(script_pattern(name)))
    except regex.error:
        return False
