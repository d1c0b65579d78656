"""microtc's normalisation of text, repeated exactly, at many times its speed."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._core.compiled import kernel
from .._core.validation import chunks
from .characters import code_points, from_code_points
from .tidying import normalize

#: What microtc takes for punctuation.
SYMBOLS = ";:,.@\\-\"'/…“・”’()[]¿?¡!{}~<>|"

_SYMBOL, _SPACE, _DIACRITIC = 1, 2, 3
_ROLES = np.zeros(0x3100, dtype=np.uint8)
_ROLES[code_points(SYMBOLS)] = _SYMBOL
_ROLES[code_points("\n\r \t\xa0")] = _SPACE
_ROLES[0x300:0x370] = _DIACRITIC
_TILDE = ord("~")

_NAMES = re.compile(r"[@#A-Z]\S+")
_REWRITES = {
    "hashtag_option": (re.compile(r"#\S+"), "_htag"),
    "ent_option": (re.compile("[A-Z][a-z]+"), "_ent"),
    "num_option": (re.compile(r"[\d.](?:(?<=\d)\d*\.?\d*|\d+)"), "_num"),
    "url_option": (re.compile(r"https?://\S+"), "_url"),
    "usr_option": (re.compile(r"@\S+"), "_usr"),
}


def normalise(texts: list[str], options: Mapping[str, Any]) -> list[str]:
    """What ``TextModel.text_transformations`` gives. The options include `picture_tables`."""
    steps, result = list(_steps(options)), []
    switches = bool(options["del_diac"]), bool(options["del_dup"]), bool(options["del_punc"])
    for chunk in chunks(texts):
        part = texts[chunk]
        for step in steps:
            part = list(map(step, part))
        codes = code_points("".join(part))
        out = np.empty(len(codes) + 3 * len(part), dtype=np.uint32)
        lengths = np.fromiter(map(len, part), np.int64, len(part))
        size = _filter_characters(codes, lengths, _ROLES, *switches, out)
        result += from_code_points(out[: size - 1]).split("\n")
    return list(map(_emoji_splitter(options["emojis"]), result)) if options["emojis"] else result


def _steps(options: Mapping[str, Any]) -> Iterator[Callable[[str], str]]:
    if options["emoticons"]:
        yield _emoticon_replacer(options["emoticons"], options["emo_option"] == "group")
    if options["select_ent"]:
        yield lambda text: " ".join(_NAMES.findall(text))
    for name, (pattern, placeholder) in _REWRITES.items():
        if name == "num_option" and options["lc"]:
            yield str.lower
        if options[name] != "none":
            yield partial(pattern.sub, placeholder if options[name] == "group" else "")
    yield partial(normalize, "NFD")


@lru_cache(maxsize=4)
def _emoticon_replacer(table: str, group: bool) -> Callable[[str], str]:
    names = {face: name if group else "" for face, name in json.loads(table).items()}
    words = [(re.compile(rf"\b{w}\b", re.IGNORECASE), names[w]) for w in names if w.isalpha()]
    by_first: dict[str, list[str]] = {}
    for face in sorted((face for face in names if not face.isalpha()), key=len):
        by_first.setdefault(face[0], []).append(re.escape(face[1:]))
    # As in microtc, the shortest wins, and one at the very end of a text does not count.
    options = (f"{re.escape(first)}(?:{'|'.join(rests)})" for first, rests in by_first.items())
    faces = re.compile(f"(?:{'|'.join(options)})(?=.)", re.DOTALL)

    def replace(text: str) -> str:
        for pattern, name in words:
            text = pattern.sub(name, text)
        pieces, done = [], 0
        for found in faces.finditer(text.lower()):
            if found.start() < len(text):
                pieces += [text[done : found.start()], names[found.group()]]
                done = found.end()
        return "".join(pieces) + text[done:]

    return replace


@lru_cache(maxsize=2)
def _emoji_splitter(table: str) -> Callable[[str], str]:
    from microtc.emoticons import create_data_structure, replace_token

    tokens = json.loads(table)
    return partial(replace_token, tokens, create_data_structure(dict.fromkeys(tokens, True)))


@kernel
def _filter_characters(
    codes: np.ndarray,
    lengths: np.ndarray,
    roles: np.ndarray,
    del_diac: bool,
    del_dup: bool,
    del_punc: bool,
    out: np.ndarray,
) -> int:
    """Write each text with "~" for white space and at both ends, and then a line feed.

    `codes` is the texts' code points, joined, and `lengths` has shape (n_texts,). `roles` is by
    code point.
    """
    start = size = 0
    for length in lengths:
        out[size] = previous = _TILDE
        size += 1
        for place in range(start, start + length):
            code = int(codes[place])
            role = roles[code] if code < len(roles) else 0
            if del_diac and role == _DIACRITIC:
                continue
            if role == _SPACE:
                code = _TILDE
            if role == _SPACE or not (
                (del_dup and code == previous) or (del_punc and role == _SYMBOL)
            ):
                out[size] = code
                size += 1
            previous = code
        out[size], out[size + 1] = _TILDE, 10
        start, size = start + length, size + 2
    return size
