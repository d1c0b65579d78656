"""Replace what identifies a person, such as an e-mail address or a phone number.

A fitted normalizer stores its masks, so their patterns may change here. How a `NumberMask` divides
and spells numbers is part of the stored format.
"""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from .._core.persistence import Record
from .characters import compile_pattern

Span = tuple[int, int]


@dataclass(frozen=True)
class Mask(Record, tag="mask"):
    """One kind of identifier.

    Attributes
    ----------
    hint, pattern : str
        Sources for `compile_pattern`. Only a text in which the quick `hint` is found is
        searched for the `pattern`.
    placeholder : str
        What is written in place of each match.
    """

    hint: str
    pattern: str
    placeholder: str

    def find(self, text: str) -> list[Span]:
        """The (start, end) of each identifier."""
        if not compile_pattern(self.hint).search(text):
            return []
        matches = compile_pattern(self.pattern).finditer(text)
        return [span for match in matches for span in self._divide(match)]

    def apply(self, text: str) -> tuple[str, int]:
        """The masked text, and the number of identifiers."""
        spans, pieces, done = self.find(text), [], 0
        for start, end in spans:
            pieces += [text[done:start], self._replacement(text[start:end])]
            done = end
        return " ".join([*pieces, text[done:]]), len(spans)

    def _divide(self, match: re.Match[str]) -> Iterator[Span]:
        yield match.span()

    def _replacement(self, identifier: str) -> str:
        return self.placeholder


#: The digits of a local phone number, and of a number that is masked however it is written.
_LOCAL_DIGITS, _LONG_DIGITS = 7, 9
#: By a number's digits, the bits of its digest. About 10,000 numbers or more share each digest.
_DIGEST_BITS, _MOST_DIGEST_BITS = {7: 10, 8: 13}, 16
_DIGEST_LETTERS = "bcdfghjklmnpqrst"

_DIGIT = r"[\p{digit}]"
_UNSPACED_NUMBER = rf"{_DIGIT}(?:\S*{_DIGIT})?"
_DIALLING_PREFIX = rf"(?<=[+＋(（]){_DIGIT}{{1,4}}(?!{_DIGIT})"
_END_OF_A_CODE = r"(?<=[A-Z])|(?<=[A-Z]-)"
_LIST_SEPARATORS = frozenset(",;，、")


@dataclass(frozen=True)
class NumberMask(Mask, tag="number mask"):
    """Writes a short digest after the placeholder, so that different codes stay different.

    Its `pattern` finds runs of digits and gaps, which may hold several numbers. `ordinary` finds
    the dates, times and prices, which are kept and are never joined to their neighbours.
    """

    ordinary: str

    def _divide(self, match: re.Match[str]) -> Iterator[Span]:
        text, ordinary = match.string, compile_pattern(self.ordinary)
        joined: list[re.Match[str]] = []
        parts = list(compile_pattern(_UNSPACED_NUMBER).finditer(text, *match.span()))
        for place, part in enumerate(parts):
            found = ordinary.match(text, part.start())
            if found and found.end() == part.end():
                yield from _as_one_number(joined)
                joined = []
            elif _stands_alone(part[0], [*joined[-1:], *parts[place + 1 : place + 2]]):
                start = part.start()
                while joined and compile_pattern(_DIALLING_PREFIX).match(text, joined[-1].start()):
                    start = joined.pop().start()
                yield from _as_one_number(joined)
                yield start, part.end()
                joined = []
            else:
                joined.append(part)
        yield from _as_one_number(joined)

    def _replacement(self, identifier: str) -> str:
        digits = "".join(str(int(digit)) for digit in _digits(identifier))
        digest = zlib.crc32(digits.encode()) % 2 ** _DIGEST_BITS.get(len(digits), _MOST_DIGEST_BITS)
        letters = (_DIGEST_LETTERS[digest >> shift & 15] for shift in (0, 4, 8, 12))
        return f"{self.placeholder} {''.join(letters)}"


def _digits(text: str) -> list[str]:
    return compile_pattern(_DIGIT).findall(text)


def _stands_alone(part: str, neighbours: list[re.Match[str]]) -> bool:
    """Whether digits without a space among them are a whole number, and not its end or middle."""
    n_digits = len(_digits(part))
    has_area_code = any(other[0].isdecimal() and len(other[0]) > 2 for other in neighbours)
    may_go_on = has_area_code and not part.isdecimal()
    return n_digits >= (_LONG_DIGITS if may_go_on else _LOCAL_DIGITS)


def _as_one_number(parts: list[re.Match[str]]) -> list[Span]:
    """The span of some short groups of digits, if together they are an identifier."""
    if not parts:
        return []
    text, start, end = parts[0].string, parts[0].start(), parts[-1].end()
    n_digits = len(_digits(text[start:end]))
    if len(parts) > 1 and compile_pattern(_END_OF_A_CODE).match(text, start):
        # A code such as E1042 stays, unless that would leave a long number readable.
        rest = len(_digits(text[parts[1].start() : end]))
        if n_digits < _LONG_DIGITS or rest >= _LONG_DIGITS:
            start, n_digits = parts[1].start(), rest
    is_list = not _LIST_SEPARATORS.isdisjoint(text[start:end])
    return [(start, end)] if n_digits >= (_LONG_DIGITS if is_list else _LOCAL_DIGITS) else []


def _email_mask() -> Mask:
    letter = r"\p{word-han_kana-southeast_asian}"
    local, label = f"[{letter}.．%+'’-]", f"[{letter}-]++"
    at, dot = (rf"\s?[(\[{{<]\s?(?i:{word})\s?[)\]}}>]\s?" for word in ("at|@", "dot"))
    dots = rf"[.．]|{dot}|\s(?i:dot)\s"
    ending = rf"(?:(?:{dots}){label})+"
    forms = [
        rf"{local}++(?:{dot}{local}++){{0,4}}+(?:[@＠﹫]|{at}){label}{ending}",
        # With spaces, "@" may be the word "at", so the last part must be a top-level domain.
        rf"{local}++\s[@＠﹫]\s{label}(?:(?:{dots}){label}){{0,4}}(?:{dots})[a-zA-Z]{{2,}}",
        rf"{local}++\s(?i:at)\s{label}\s(?i:dot)\s{label}(?:\s(?i:dot)\s{label})*",
        rf"(?:(?!%40){local})++%40{label}{ending}",
    ]
    hints = [  # What follows the first character of an "@" or a "dot", however it is written.
        r"(?<=\S[@＠﹫])",
        r"(?<=[@＠﹫])\s[^\s.．(\[{<]++(?:[.．]\S|\s?[(\[{<]\s?[dD]|\s(?i:dot)\s)",
        r"(?<=%)40",
        r"(?<=[(\[{<])\s?(?i:at|@)\s?[)\]}>]",
        r"(?<=\sd)ot\s",
    ]
    hint = rf"[@＠﹫%(\[{{<d](?:{'|'.join(hints)})"
    return Mask(hint, rf"(?<!{local})(?:{'|'.join(forms)})", "_email")


def _number_mask() -> Mask:
    day, month, year = r"(?:[0-2]?\d|3[01])", r"(?:0?\d|1[0-2])", r"(?:19|20)\d\d"
    ordinary = [
        rf"{year}([-/.]){month}\1{day}",
        rf"{day}([-/.]){day}\2{year}",
        rf"{day}/{day}/\d\d",
        r"[0-2]?\d:[0-5]\d(?::[0-5]\d)?",
        r"\d{1,2}(?:[,.]\d{3}){1,2}(?:[.,]\d\d)?(?![.,]?\d)",
        r"\d{1,6}[.,]\d\d?",
        r"(?<=[$€£¥₹])\d{1,6}",
        r"\d{1,6}(?=\s?[%€])",
    ]
    return NumberMask(
        r"(?s)[\p{~digit}](?:.{0,5}?[\p{~digit}]){6}",
        rf"{_DIGIT}(?:[\s\p{{punctuation}}]{{0,5}}+{_DIGIT}){{6,}}+",
        "_num",
        rf"(?:{'|'.join(ordinary)})(?!\d)",
    )


MASKS = [_email_mask(), _number_mask()]
