"""Patterns for the parts of informal text. Each takes time in proportion to the text.

They are part of the stored format: a change needs a migration that keeps the old pattern.
"""

import re
from collections.abc import Iterable
from functools import cache

from .characters import chars, table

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


#: The kinds of token, in order of precedence.
KINDS = ("urls", "emoji", "emoticons", "users", "hashtags", "numbers")
PLACEHOLDERS = {"urls": "_url", "users": "_usr", "hashtags": "_htag", "numbers": "_num"}
# In these scripts, the next word follows a link or a name with no space between.
UNSPACED = ("han_kana", "southeast_asian")

_LONGEST_EMOJI = 10


@cache
def token_pattern(kind: str) -> str:
    """The pattern of one of `KINDS`. Cheap tests come first, since the classes are large."""
    if kind == "emoji":
        picture = rf"[{chars('pictograph')}][\ufe0f{chars('skin_tone')}\U000e0020-\U000e007f]*"
        flag, keycap = r"[\U0001f1e6-\U0001f1ff]{2}", r"[#*0-9]\ufe0f?\u20e3"
        return rf"(?![ a-zA-Z])(?:{picture}(?:\u200d{picture})*|{flag}|{keycap})"
    if kind == "emoticons":
        return rf"(?<!\S){any_of(_EMOTICONS)}(?!\S)"
    word, letter = f"[{chars('word')}]", f"[{chars('word', without=UNSPACED)}]"
    digit, latin = chars("digit"), chars("latin")
    if kind == "urls":
        outside = rf"\s{chars(*UNSPACED)}\u3000-\u303f\uff00-\uff65"
        host = rf"(?<![.-])(?:[a-z{digit}-]++\.){{1,4}}(?:com|org|net|be|co|gl|ly)/"
        start = rf"(?<![a-z])(?<!{letter})(?i:https?://|www\.|{host})"
        return rf"{start}[^{outside}]*[^{outside}.,;:!?)\]\"']"
    return {
        "users": rf"@(?<!{letter}@)(?:{letter}+|{word}+)",
        "hashtags": rf"#(?<!{letter}#){word}+",
        # Digits inside a Latin word spell it ("gr8"); scripts without spaces abut their numbers.
        "numbers": rf"(?![ a-zA-Z])(?<![{latin}{digit}])[{digit}]++"
        rf"(?:[.,:][{digit}]++){{0,32}}+(?![{latin}])",
    }[kind]


def name_of(picture: str) -> str:
    """The English name of an emoticon or an emoji. A sequence without one is named by its parts."""
    if picture in _EMOTICONS:
        return _EMOTICONS[picture]
    names, words, start = table("emoji_names"), [], 0
    while start < len(picture):
        parts = (picture[start : start + size] for size in range(_LONGEST_EMOJI, 1, -1))
        part = next((part for part in parts if part in names), picture[start])
        if part != "\ufe0f":
            words.append(names.get(part, part))
        start += len(part)
    return " ".join(words)
