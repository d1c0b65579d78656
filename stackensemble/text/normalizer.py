"""Configurable clean-up of text."""

import re
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from .._core.params import COLUMNS, NONE, STRING, Rule, as_names, one_of
from .._core.validation import (
    TEXT_PREFIX,
    as_pandas,
    check_rows,
    exempt,
    is_frame,
    join_columns,
    read_texts,
    require_columns,
)
from . import patterns
from ._base import TextToText
from .characters import chars, roughly
from .masking import MASKS, Mask
from .tidying import normalize, tidy
from .typography import plain_typography

_KEEP_REPLACE_REMOVE = one_of("keep", "replace", "remove")
_PICTURES = one_of("keep", "space", "spell", "remove")


class TextNormalizer(TextToText):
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
    identifiers : {"keep", "replace"}, default="keep"
        "replace" writes ``_email`` for an e-mail address, and ``_num`` for a number of seven or
        more digits, such as a phone, card or account number. Four letters follow ``_num``. They
        are the same for equal numbers, but are too few to give the number away. Dates, times
        and prices are kept.
    typography : {"keep", "plain"}, default="keep"
        "plain" writes full-width, bold and other styled letters as ordinary ones, and curly
        quotes, dashes and ellipses as in ASCII. Unlike NFKC, it leaves emoji and Thai alone.
    remainder : {"drop", "passthrough"}, default="drop"
        With "passthrough" and ``columns``, the result is the whole frame. Each text column is
        cleaned in place and repeated as ``text__<name>``, which marks it as the text for the
        estimators of this package.

    Examples
    --------
    >>> from stackensemble import TextNormalizer
    >>> normalizer = TextNormalizer(case="lower", punctuation="collapse", users="replace")
    >>> normalizer.transform(["@ana  ¡¡Qué RICO!!!", None]).tolist()
    ['_usr ¡qué rico!', '']
    """

    _stored = ("masks_",)
    _rules: ClassVar[dict[str, Rule]] = {
        "columns": COLUMNS,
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
        "identifiers": one_of("keep", "replace"),
        "typography": one_of("keep", "plain"),
        "remainder": one_of("drop", "passthrough"),
    }

    #: False in models of format 1, which could read numeric columns as text.
    _refuses_numbers = True

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if not self._refuses_numbers:
            twin._refuses_numbers = False
        return twin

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
        identifiers: str = "keep",
        typography: str = "keep",
        remainder: str = "drop",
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
        self.identifiers = identifiers
        self.typography = typography
        self.remainder = remainder

    def transform(self, X: Any) -> Any:
        """Return the cleaned texts, as a one-dimensional array of `str` objects."""
        self._check_params()
        X, names = self._with_fitted_names(check_rows(X)), as_names(self.columns)
        if not (names and is_frame(X)):
            self._check_single_column(X, names)
            return self._wrap(self._clean(read_texts(X)), X)
        require_columns("columns", names, X)
        if self.remainder == "drop":
            return self._wrap(self._clean(join_columns([read_texts(X[n]) for n in names])), X)
        frame = as_pandas(X).copy(deep=False)
        for name in names:
            cleaned = pd.Series(exempt(self._clean(read_texts(X[name]))), frame.index, object)
            frame[name] = frame[f"{TEXT_PREFIX}{name}"] = cleaned
        return frame

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the one output, "text"; or the columns of the frame that is passed through."""
        given = (
            getattr(self, "feature_names_in_", None) if input_features is None else input_features
        )
        if self.remainder == "drop" or self.columns is None or given is None:
            return super().get_feature_names_out()
        marked = [f"{TEXT_PREFIX}{name}" for name in as_names(self.columns)]
        return np.array([*given, *marked], dtype=object)

    def _fit(self, X: Any) -> None:
        self.masks_ = MASKS
        X, names = check_rows(X), as_names(self.columns)
        if not (names and is_frame(X)):
            self._check_single_column(X, names)
            read_texts(X)
            return
        require_columns("columns", names, X)
        for name, column in as_pandas(X[names]).items():
            if self._refuses_numbers and column.dtype.kind in "biufmM" and column.notna().any():
                raise ValueError(
                    f"'columns' names {name!r}, which holds {column.dtype} and not text. To learn "
                    f"from it as such, use make_ensemble(features=[{name!r}]); to read it as "
                    "text, convert it with astype(str)."
                )
            read_texts(column)

    def _check_single_column(self, X: Any, names: list[Any]) -> None:
        if isinstance(X, pd.Series) and any(isinstance(n, str) and n in X.index for n in names):
            raise ValueError("X is one row of a frame. Pass a frame of one row: frame.iloc[[0]].")
        if len(names) > 1 and "feature_names_in_" in vars(self) and len(X):
            fitted = f"This model was fitted on the columns {names}"
            if getattr(X, "name", None) in names:
                raise ValueError(f"{fitted}, but X is only {X.name!r}. Pass a frame with them all.")
            warnings.warn(
                f"{fitted}. X is not a frame, so it is read as them joined.", stacklevel=3
            )

    def _clean(self, texts: list[str]) -> list[str]:
        for step in self._steps():
            texts = list(map(step, texts))
        return texts

    def _steps(self) -> Iterator[Callable[[str], str]]:
        yield tidy if self.whitespace == "collapse" else partial(tidy, spaces=False)
        if "K" in self.form:
            yield partial(normalize, "NFKC")
        if self.typography == "plain":
            yield partial(self._substitute, plain_typography)
        for mask in self._masks():
            yield partial(self._substitute, mask.apply)
        changed = [kind for kind in (*patterns.KINDS, "punctuation") if vars(self)[kind] != "keep"]
        if changed == ["emoji"]:
            yield self._rewrite_emoji
        elif changed:
            pattern = _pattern(patterns.KINDS, self._mark() if "punctuation" in changed else None)
            yield partial(self._substitute, partial(pattern.subn, self._rewrite))
        if self.case != "keep":
            yield getattr(str, self.case)
        if self.case != "keep" or self.form != "NFC":
            yield partial(normalize, self.form)

    def _masks(self) -> list[Mask]:
        return vars(self).get("masks_", MASKS) if self.identifiers == "replace" else []

    def _substitute(self, replace: Callable[[str], tuple[str, int]], text: str) -> str:
        text, n_found = replace(text)
        if not n_found:
            return text
        return normalize("NFC", " ".join(text.split()) if self.whitespace == "collapse" else text)

    def _rewrite_emoji(self, text: str) -> str:
        if text.isascii() or not _may_hold_emoji()(text):
            return text
        return self._substitute(partial(_pattern(("emoji",), None).subn, self._rewrite), text)

    def _rewrite(self, match: Any) -> str:
        kind, text = match.lastgroup, match.group()
        action = getattr(self, kind)
        if action == "keep":
            # Removal is the stronger wish, for the marks in "10:30", "@ana" or ":)" too.
            stripped = self.punctuation == "remove" and kind not in ("urls", "emoji")
            return re.sub(self._mark(), " ", text) if stripped else text
        if action == "spell":
            return f" {patterns.name_of(text)} "
        if action == "replace":
            return f" {patterns.PLACEHOLDERS[kind]} "
        return {"remove": " ", "space": f" {text} ", "collapse": text[0], "word": text[1:]}[action]

    def _mark(self) -> str:
        if self.punctuation_set is None:
            return f"(?![ a-zA-Z])[{chars('punctuation')}]"
        return patterns.any_of(self.punctuation_set)


@cache
def _may_hold_emoji() -> Any:
    return re.compile(f"[{roughly('pictograph')}\u20e3]").search


@cache
def _pattern(kinds: tuple[str, ...], mark: str | None) -> re.Pattern[str]:
    """One pass finds everything, so that no rule reaches inside what another matched."""
    options = [f"(?P<{kind}>{patterns.token_pattern(kind)})" for kind in kinds]
    if mark is not None:
        options.append(f"(?P<punctuation>(?P<mark>{mark})(?P=mark)*)")
    return re.compile("|".join(options))
