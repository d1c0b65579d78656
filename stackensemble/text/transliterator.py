"""Transliteration between Latin and five Indic scripts."""

import unicodedata
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np
from sklearn.base import TransformerMixin

from .._base import Estimator, TextToTextMixin, draw_seed
from .._params import NONE, SEED, STRING, Rule, one_of
from .._validation import check_texts
from ._patterns import TOKENS, compiled, script_pattern

_LANGUAGES = {"tamil": "ta", "malayalam": "ml", "kannada": "kn", "telugu": "te", "devanagari": "hi"}
_VIRAMA = "\u0d4d"
# A chillu is a Malayalam consonant with no vowel, which the library neither reads nor writes.
_CHILLUS = {
    "ൺ": "ണ",
    "ൻ": "ന",
    "ർ": "ര",
    "ൽ": "ല",
    "ൾ": "ള",
    "ൿ": "ക",
    "ൔ": "മ",
    "ൕ": "യ",
    "ൖ": "ഴ",
}
_EXPAND = str.maketrans(
    {chillu: letter + _VIRAMA for chillu, letter in _CHILLUS.items()}
    | {"\u200c": "", "\u200d": "", "ൗ": "ൌ"}
)
_FINAL_FORMS = {_CHILLUS[chillu] + _VIRAMA: chillu for chillu in "ൺൻർൽൾ"} | {"മ്": "ം"}
# Letters that the library passes through, and the nearest that it knows.
_NEAREST = str.maketrans("ॉऑॅऍ", "ोओेए")
# Groups of letters that people type by their sound, and not letter by letter.
_SOUNDS = {"ന്റ": "ന്ത", "റ്റ": "ട്ട", "ങ്ങ": "ന്ഗ", "ஞ்ச": "ன்ஜ", "ற்ற": "ட்ர"}
_FOREIGN = {"q": "k", "f": "ph", "z": "s"}


class Transliterator(TextToTextMixin, TransformerMixin, Estimator):
    """Write casual Latin in an Indic script, or five such scripts in plain lower-case Latin.

    The mapping goes letter by letter. It gives a consistent spelling, and often not the
    dictionary's; English words are converted like any other Latin word.

    Parameters
    ----------
    script : {"latin", "tamil", "malayalam", "kannada", "telugu", "devanagari"}, default="latin"
        The script to write.
    rule : {"runs", "langdetect"}, default="runs"
        "runs" converts each run of letters according to its Unicode script, and leaves digits,
        punctuation, URLs, @mentions and emoji alone. "langdetect" does the same, but skips
        every text that langdetect already takes for ``language``, as the UMSNH system does.
    language : str, default=None
        The langdetect code of texts to skip. None is the script's main language, or "en".
    random_state : int, RandomState or None, default=0
        Seeds langdetect.

    Examples
    --------
    >>> from stackensemble import Transliterator
    >>> Transliterator("malayalam").transform(["avan 2 @ravi"]).tolist()
    ['അവൻ 2 @ravi']
    >>> Transliterator("latin").transform(["അവൻ 2"]).tolist()
    ['avan 2']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "script": one_of("latin", *_LANGUAGES),
        "rule": one_of("runs", "langdetect"),
        "language": STRING | NONE,
        "random_state": SEED,
    }

    def __init__(
        self,
        script: str = "latin",
        *,
        rule: str = "runs",
        language: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.script = script
        self.rule = rule
        self.language = language
        self.random_state = random_state

    def transform(self, X: Any) -> np.ndarray:
        """Return the converted texts, as a one-dimensional array of `str` objects."""
        self._check_params()
        texts = check_texts(X)
        skipped = self._already_in_language(texts) if self.rule == "langdetect" else set()
        runs = compiled(_run_pattern(self.script))
        converted = [text if text in skipped else runs.sub(self._convert, text) for text in texts]
        return np.array([unicodedata.normalize("NFC", text) for text in converted], dtype=object)

    def _convert(self, match: Any) -> str:
        source = match.lastgroup
        return match.group() if source is None else _convert(match.group(), source, self.script)

    def _already_in_language(self, texts: list[str]) -> set[str]:
        language = self.language or _LANGUAGES.get(self.script, "en")
        if language not in (known := _detector_factory().get_lang_list()):
            raise ValueError(f"'language' must be one of {sorted(known)}. Got {language!r}.")
        seed = draw_seed(self.random_state)
        return {text for text in texts if _detect(text, seed) == language}


@lru_cache(maxsize=2**16)  # Every fold asks again, at milliseconds a text.
def _detect(text: str, seed: int) -> str | None:
    from langdetect import LangDetectException

    detector = _detector_factory().create()
    detector.seed = seed
    detector.append(text)
    try:
        return detector.detect()
    except LangDetectException:  # No letters.
        return None


@cache
def _detector_factory() -> Any:
    from langdetect import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    return factory


def _run_pattern(target: str) -> str:
    """Matches what must be left alone, or a run of letters in a group named after its script."""
    protected = [TOKENS[kind] for kind in ("urls", "emoji", "emoticons", "users")]
    if target != "latin":
        email = r"(?<![\w.+-])[\w.+-]++@\w+\.[\w.]+"
        return "|".join([*protected, email, r"\b_(?:url|usr|num|htag)\b", r"(?P<latin>\p{Latin}+)"])
    runs = [
        rf"(?P<{script}>(?:(?=[\p{{L}}\p{{M}}]){script_pattern(script)}[\u200c\u200d]*)+)"
        for script in _LANGUAGES
    ]
    return "|".join(protected + runs)


@lru_cache(maxsize=2**16)
def _convert(word: str, source: str, target: str) -> str:
    return _to_latin(word, source) if target == "latin" else _from_latin(word, target)


def _to_latin(word: str, script: str) -> str:
    from indic_transliteration.sanscript import transliterate

    source = "tamil_superscripted" if script == "tamil" else script
    word = word.translate(_EXPAND).translate(_NEAREST)
    for letters, sound in _SOUNDS.items():
        word = word.replace(letters, sound)
    latin = transliterate(word, source, "itrans_dravidian")
    if script == "devanagari":  # Hindi drops a last short "a", and ends on a nasal as "n".
        latin = compiled(r"(?<=[aeiouAEIOU].+)(?<![^aeiouAEIOU][ry])a$").sub("", latin)
        latin = compiled("M(?![pbm])").sub("n", latin)
    latin = compiled("M(?=[kgcjTDtd])").sub("n", latin)
    return compiled(r"[\d.~^{}']").sub("", latin).lower()


def _from_latin(word: str, script: str) -> str:
    from indic_transliteration.sanscript import transliterate

    # The schemes read capitals as other letters, and know no accents.
    word = compiled(r"\p{M}").sub("", unicodedata.normalize("NFD", word.lower()))
    if script == "devanagari":
        # Hindi leaves a final consonant unmarked.
        return transliterate(word, "itrans", script).removesuffix("\u094d")
    word = compiled("q|f|z(?!h)").sub(lambda match: _FOREIGN[match.group()], word)
    word = transliterate(word, "itrans_dravidian", script)
    word = compiled("(?<=.)ந(?!்த)").sub("ன", word)  # Tamil's other "n".
    return word[:-2] + _FINAL_FORMS.get(word[-2:], word[-2:])
