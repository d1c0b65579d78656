"""Transliteration between Latin and five Indic scripts."""

import re
from functools import cache, lru_cache
from typing import Any, ClassVar

from .._core.base import draw_seed
from .._core.params import NONE, SEED, STRING, Rule, one_of
from ._base import TextToText
from .characters import chars, having, ranges
from .patterns import token_pattern
from .tidying import check_texts, normalize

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
# Inside a word, "r" and "l" take their chillus before a consonant, unless doubled or before "y".
_BEFORE_CONSONANT = re.compile("(?<=.)([രലള])്(?!\\1|യ)(?=[ക-ഹ])")
# Letters that the library passes through, and the nearest that it knows.
_NEAREST = str.maketrans("ॉऑॅऍ", "ोओेए")
# Groups of letters that people type by their sound, and not letter by letter.
_SOUNDS = {"ന്റ": "ന്ത", "റ്റ": "ട്ട", "ങ്ങ": "ന്ഗ", "ஞ்ச": "ன்ஜ", "ற்ற": "ட்ர"}
_FOREIGN = {"q": "k", "f": "ph", "z": "s"}


class Transliterator(TextToText):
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
    #: False in models of format 1, which were trained on spellings without them.
    _inner_chillus = True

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

    def transform(self, X: Any) -> Any:
        """Return the converted texts, as a one-dimensional array of `str` objects."""
        self._check_params()
        X = self._with_fitted_names(X)
        texts = check_texts(X)
        skipped = self._already_in_language(texts) if self.rule == "langdetect" else set()
        runs = _run_pattern(self.script)
        converted = [text if text in skipped else runs.sub(self._convert, text) for text in texts]
        return self._wrap([normalize("NFC", text) for text in converted], X)

    def _convert(self, match: Any) -> str:
        source = match.lastgroup
        if source is None:
            return match.group()
        return _convert(match.group(), source, self.script, self._inner_chillus)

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


@cache
def _run_pattern(target: str) -> re.Pattern[str]:
    """Matches what must be left alone, or a run of letters in a group named after its script."""
    options = [token_pattern(kind) for kind in ("urls", "emoji", "emoticons", "users")]
    if target == "latin":
        letters = {name: ranges(having(name) & having("letter", "mark")) for name in _LANGUAGES}
        options += [rf"(?P<{name}>(?:[{run}][\u200c\u200d]*)+)" for name, run in letters.items()]
    else:
        word = chars("word")
        options += [
            rf"(?<![{word}.+-])[{word}.+-]++@[{word}]++\.[{word}.]+",
            rf"_(?<![{word}]_)(?:url|usr|num|htag|email)(?![{word}])",
            rf"(?P<latin>[{chars('latin')}]+)",
        ]
    return re.compile("|".join(options))


@lru_cache(maxsize=2**16)
def _convert(word: str, source: str, target: str, inner_chillus: bool) -> str:
    if target == "latin":
        # Unicode's own spelling of "nta" has a chillu and a virama, where the older has a letter.
        return _to_latin(word.replace("ൻ്", "ന്") if inner_chillus else word, source)
    word = _from_latin(word, target)
    if inner_chillus:
        return _BEFORE_CONSONANT.sub(lambda match: _FINAL_FORMS[match.group()], word)
    return word


def _to_latin(word: str, script: str) -> str:
    from indic_transliteration.sanscript import transliterate

    source = "tamil_superscripted" if script == "tamil" else script
    word = word.translate(_EXPAND).translate(_NEAREST)
    for letters, sound in _SOUNDS.items():
        word = word.replace(letters, sound)
    latin = transliterate(word, source, "itrans_dravidian")
    if script == "devanagari":  # Hindi drops a last short "a", and ends on a nasal as "n".
        if re.search("[aeiouAEIOU]", latin[:-2]):
            latin = re.sub("(?<![^aeiouAEIOU][ry])a$", "", latin)
        latin = re.sub("M(?![pbm])", "n", latin)
    latin = re.sub("M(?=[kgcjTDtd])", "n", latin)
    return re.sub(r"[\d.~^{}']", "", latin).lower()


def _from_latin(word: str, script: str) -> str:
    from indic_transliteration.sanscript import transliterate

    # The schemes read capitals as other letters, and know no accents.
    word = re.sub(f"[{chars('mark')}]", "", normalize("NFD", word.lower()))
    if script == "devanagari":
        # Hindi leaves a final consonant unmarked.
        return transliterate(word, "itrans", script).removesuffix("\u094d")
    word = re.sub("q|f|z(?!h)", lambda match: _FOREIGN[match.group()], word)
    word = transliterate(word, "itrans_dravidian", script)
    word = re.sub("(?<=.)ந(?!்த)", "ன", word)  # Tamil's other "n".
    return word[:-2] + _FINAL_FORMS.get(word[-2:], word[-2:])
