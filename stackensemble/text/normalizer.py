"""Configurable clean-up of text."""

import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from .._base import Estimator, TextToTextMixin
from .._params import NONE, STRING, Rule, is_integer, list_of, one_of
from .._validation import check_rows, read_texts, tidy
from . import _patterns
from ._patterns import compiled

_KEEP_REPLACE_REMOVE = one_of("keep", "replace", "remove")
_PICTURES = one_of("keep", "space", "spell", "remove")
_COLUMN = Rule("a column's name", lambda value: isinstance(value, str) or is_integer(value))
_INDEX = Rule("a pandas Index", lambda value: isinstance(value, pd.Index) and len(value))


class TextNormalizer(TextToTextMixin, TransformerMixin, Estimator):
    """Clean texts, and join the text columns of a frame.

    Invisible characters are always dropped. The vowel signs and joiners that Indic, Thai and
    Arabic words are spelt with are never touched.

    Parameters
    ----------
    columns : str or list, default=None
        The columns of a pandas or Polars frame to join, in order. None expects one column.
    form : {"NFC", "NFD", "NFKC", "NFKD"}, default="NFC"
        The Unicode normal form of the result.
    case : {"keep", "lower", "upper"}, default="keep"
        Letter case.
    whitespace : {"collapse", "keep"}, default="collapse"
        "collapse" leaves single spaces between words, and none at the ends.
    punctuation : {"keep", "collapse", "remove"}, default="keep"
        "collapse" shortens a repeated mark to one. "remove" puts a space in place of
        each mark, except in kept URLs and emoji, and in placeholders.
    punctuation_set : str, default=None
        The characters that ``punctuation`` acts on. None means all punctuation and symbols.
    numbers, urls, users : {"keep", "replace", "remove"}, default="keep"
        "replace" writes ``_num``, ``_url`` or ``_usr``. A link or a Latin name ends where a
        script without spaces, such as Chinese or Thai, begins.
    hashtags : {"keep", "replace", "remove", "word"}, default="keep"
        "replace" writes ``_htag``, and "word" drops only the "#".
    emoji, emoticons : {"keep", "space", "spell", "remove"}, default="keep"
        "space" sets them apart from words, and "spell" writes their English names. An
        emoticon counts only as a whole token, so ``10:30`` holds none.

    Examples
    --------
    >>> from stackensemble import TextNormalizer
    >>> normalizer = TextNormalizer(case="lower", punctuation="collapse", users="replace")
    >>> normalizer.transform(["@ana  ¡¡Qué RICO!!!", None]).tolist()
    ['_usr ¡qué rico!', '']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "columns": STRING | list_of(_COLUMN) | _INDEX | NONE,
        "form": one_of("NFC", "NFD", "NFKC", "NFKD"),
        "case": one_of("keep", "lower", "upper"),
        "whitespace": one_of("collapse", "keep"),
        "punctuation": one_of("keep", "collapse", "remove"),
        "punctuation_set": STRING | NONE,
        "numbers": _KEEP_REPLACE_REMOVE,
        "urls": _KEEP_REPLACE_REMOVE,
        "users": _KEEP_REPLACE_REMOVE,
        "hashtags": one_of("keep", "replace", "remove", "word"),
        "emoji": _PICTURES,
        "emoticons": _PICTURES,
    }

    def __init__(
        self,
        *,
        columns: Any = None,
        form: str = "NFC",
        case: str = "keep",
        whitespace: str = "collapse",
        punctuation: str = "keep",
        punctuation_set: str | None = None,
        numbers: str = "keep",
        urls: str = "keep",
        users: str = "keep",
        hashtags: str = "keep",
        emoji: str = "keep",
        emoticons: str = "keep",
    ) -> None:
        self.columns = columns
        self.form = form
        self.case = case
        self.whitespace = whitespace
        self.punctuation = punctuation
        self.punctuation_set = punctuation_set
        self.numbers = numbers
        self.urls = urls
        self.users = users
        self.hashtags = hashtags
        self.emoji = emoji
        self.emoticons = emoticons

    def transform(self, X: Any) -> np.ndarray:
        """Return the cleaned texts, as a one-dimensional array of `str` objects."""
        self._check_params()
        texts = self._read(X)
        for step in self._steps():
            texts = list(map(step, texts))
        return np.array(texts, dtype=object)

    def _read(self, X: Any) -> list[str]:
        X = check_rows(X)
        if self.columns is None:
            return read_texts(X)
        names = [self.columns] if isinstance(self.columns, str) else list(self.columns)
        if isinstance(X, pd.Series) and any(isinstance(n, str) and n in X.index for n in names):
            raise ValueError("X is one row of a frame. Pass a frame of one row: frame.iloc[[0]].")
        if not hasattr(X, "columns"):  # Texts that are already joined.
            return read_texts(X)
        if absent := [name for name in names if name not in list(X.columns)]:
            raise ValueError(f"'columns' names {absent}, but X has only {list(X.columns)}.")
        rows = zip(*(read_texts(X[name]) for name in names), strict=True)
        return [" ".join(filter(None, cells)) for cells in rows]

    def _steps(self) -> Iterator[Callable[[str], str]]:
        collapse = self.whitespace == "collapse"
        yield tidy if collapse else partial(tidy, spaces=False)
        if "K" in self.form:
            yield partial(unicodedata.normalize, "NFKC")
        if pattern := self._pattern():
            yield partial(compiled(pattern).sub, self._rewrite)
            if collapse:
                yield lambda text: " ".join(text.split())
        if self.case != "keep":
            yield getattr(str, self.case)
        yield partial(unicodedata.normalize, self.form)  # type: ignore[arg-type]

    def _pattern(self) -> str:
        """One pass finds everything, so that no rule reaches inside what another matched."""
        kinds = _patterns.TOKENS
        if self.punctuation != "keep":
            kinds = kinds | {"punctuation": rf"(?P<mark>{self._mark()})(?P=mark)*"}
        changed = [kind for kind in kinds if getattr(self, kind) != "keep"]
        if changed in ([], ["emoji"]):
            kinds = {kind: kinds[kind] for kind in changed}
        return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())

    def _rewrite(self, match: Any) -> str:
        kind, text = match.lastgroup, match.group()
        action = getattr(self, kind)
        if action == "keep":
            # Removal is the stronger wish, for the marks in "10:30", "@ana" or ":)" too.
            stripped = self.punctuation == "remove" and kind not in ("urls", "emoji")
            return compiled(self._mark()).sub(" ", text) if stripped else text
        if action == "spell":
            return f" {_patterns.name_of(text)} "
        if action == "replace":
            return f" {_patterns.PLACEHOLDERS[kind]} "
        return {"remove": " ", "space": f" {text} ", "collapse": text[0], "word": text[1:]}[action]

    def _mark(self) -> str:
        if self.punctuation_set is None:
            return _patterns.PUNCTUATION
        return _patterns.any_of(self.punctuation_set)
