"""Replace what identifies a person, such as an e-mail address or a phone number."""

from dataclasses import dataclass

from .._core.persistence import Record
from .characters import compile_pattern


@dataclass(frozen=True)
class Mask(Record, tag="mask"):
    """One kind of identifier. A fitted normalizer stores its masks, so they may change here.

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

    def apply(self, text: str) -> tuple[str, int]:
        """The masked text, and the number of matches."""
        if not compile_pattern(self.hint).search(text):
            return text, 0
        return compile_pattern(self.pattern).subn(f" {self.placeholder} ", text)


_LETTER = r"\p{word-han_kana-southeast_asian}"

MASKS = [
    Mask(
        r"@(?<=\S@)\S",
        rf"(?<![{_LETTER}.%+'-])[{_LETTER}.%+'-]++@[{_LETTER}-]++(?:\.[{_LETTER}-]++)+",
        "_email",
    ),
    Mask(
        r"(?s)[\p{~digit}](?:.{0,3}?[\p{~digit}]){2}",
        r"[\p{digit}](?:[\s\p{punctuation}]{0,3}+[\p{digit}]){8,}+",
        "_num",
    ),
]
