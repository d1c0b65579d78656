"""Counts that describe how a text mixes languages."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from sklearn.base import TransformerMixin

from .._core.base import is_fitted
from .._core.params import NONE, Rule, estimator_with
from ._base import StatelessMixin
from .characters import chars
from .patterns import token_pattern
from .tidying import check_texts
from .words import split_marks

_NAMES = ("first_language", "second_language", "other", "ratio", "punctuation", "capitals", "emoji")


class RuleFeatures(TransformerMixin, StatelessMixin):
    """The rule-based features of Team Swift's SentiMix system.

    There are seven: the counts of tokens in each of two languages and in neither; the ratio
    (first + 1) / (second + 1); and the counts of punctuation marks, capitals and emoji.

    Parameters
    ----------
    tagger : fitted classifier, default=None
        Predicts the language of single words. It stays fitted through `clone`. With None the
        script decides: Latin words are the first language and all other words the second.
    languages : pair of labels, default=("Eng", "Hin")
        The tagger's labels for the first and the second language.

    Examples
    --------
    >>> from stackensemble import RuleFeatures
    >>> RuleFeatures().transform(["Very good फ़िल्म!! 😍"]).tolist()
    [[2.0, 1.0, 3.0, 1.5, 2.0, 1.0, 1.0]]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "tagger": Rule(
            "a fitted classifier",
            lambda value: estimator_with("predict").accepts(value) and is_fitted(value),
        )
        | NONE,
        "languages": Rule(
            "a pair of labels", lambda value: isinstance(value, list | tuple) and len(value) == 2
        ),
    }
    _pretrained = ("tagger",)

    def __init__(self, tagger: Any = None, *, languages: Sequence[Any] = ("Eng", "Hin")) -> None:
        self.tagger = tagger
        self.languages = languages

    def transform(self, X: Any) -> np.ndarray:
        """Return the features, of shape (n_texts, 7)."""
        self._check_params()
        X = self._with_fitted_names(X)
        texts = check_texts(X)
        tokens = [text.split() for text in split_marks(texts)]
        language_of = self._tag(list({token for row in tokens for token in row}))
        emoji, mark, capital = (
            re.compile(token_pattern("emoji")),
            _class("punctuation"),
            _class("capital"),
        )
        features = np.empty((len(texts), len(_NAMES)))
        for row, text in enumerate(texts):
            found = [language_of[token] for token in tokens[row]]
            first, second, other = map(found.count, range(3))
            rest, n_emoji = emoji.subn("", text)
            marks, capitals = len(mark.findall(rest)), len(capital.findall(rest))
            features[row] = (
                first,
                second,
                other,
                (first + 1) / (second + 1),
                marks,
                capitals,
                n_emoji,
            )
        return features

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the seven columns."""
        return np.array(_NAMES, dtype=object)

    def _tag(self, tokens: list[str]) -> dict[str, int]:
        """0 for a token of the first language, 1 for the second and 2 for the rest."""
        words = list(filter(_class("letter").search, tokens))
        if self.tagger is None:
            tags = [0 if _class("latin").search(word) else 1 for word in words]
        else:
            known = list(self.tagger.classes_)
            if not set(self.languages) <= set(known):
                raise ValueError(
                    f"'languages' must be two of the tagger's labels, {np.array(known).tolist()}. "
                    f"Got {self.languages!r} instead."
                )
            place = {label: place for place, label in enumerate(self.languages)}
            tags = [place.get(tag, 2) for tag in (self.tagger.predict(words) if words else [])]
        return dict.fromkeys(tokens, 2) | dict(zip(words, tags, strict=True))


@cache
def _class(name: str) -> re.Pattern[str]:
    return re.compile(f"[{chars(name)}]")
