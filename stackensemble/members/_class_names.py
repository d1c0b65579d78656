"""What the names of the classes say of a text, which is much when the labelled rows are few."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.preprocessing import normalize

from .._core.params import NONE, STRING, Rule, list_of, one_of
from .._core.persistence import Record
from .._core.target import Target

_PHRASES = STRING | list_of(STRING)
DESCRIPTIONS = (
    one_of("labels")
    | Rule(
        "a dict from a label to a phrase or a list of phrases",
        lambda value: isinstance(value, dict) and all(map(_PHRASES.accepts, value.values())),
    )
    | NONE
)
#: The names' weight in the logits. It falls with the root of the rows per class.
_WEIGHT_AT_ONE_ROW = 1.2
#: The variance of the skill that one meaningless name has by chance.
_VARIANCE_OF_LUCK = 0.1
#: Trust is a half at this many standard errors of skill, and is reduced for a skill under this.
#: With less than the least trust, the names are not used.
_Z_OF_HALF_TRUST, _FULL_SKILL, _LEAST_TRUST = 1.5, 0.5, 0.1


def check_descriptions(descriptions: Any, classes: np.ndarray) -> None:
    if isinstance(descriptions, dict) and (unknown := descriptions.keys() - classes.tolist()):
        raise ValueError(f"'descriptions' names {unknown}, but the classes are {classes.tolist()}.")


def phrases_for(descriptions: Any, classes: np.ndarray) -> list[list[str]]:
    """Each class's phrases: those given, or else its label if that has a word in it."""
    given = descriptions if isinstance(descriptions, dict) else {}
    found = [given.get(label, _as_words(label)) for label in classes.tolist()]
    return [[phrases] if isinstance(phrases, str) else list(phrases) for phrases in found]


def _as_words(label: Any) -> list[str]:
    if not isinstance(label, str):
        return []
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\-./]+", " ", label).strip()
    is_wordy = sum(map(str.isalpha, words)) >= (2 if words.isascii() else 1)
    return [words.lower() if words.isupper() else words] if is_wordy else []


@dataclass(frozen=True)
class ClassNames(Record, tag="class names"):
    """Logits from the cosine of a text to each class's phrases, both centred.

    `centre` has shape (width,), and `directions` (width, n_classes).
    """

    centre: np.ndarray
    directions: np.ndarray

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return normalize(normalize(vectors.astype(float)) - self.centre) @ self.directions

    @classmethod
    def fit(
        cls,
        phrases: list[list[str]],
        embed: Callable[[list[str]], np.ndarray],
        vectors: np.ndarray,
        target: Target,
        rows_per_class: float,
    ) -> Self | None:
        """Weigh the names against so many rows a class. None if the rows contradict them.

        The names are not learnt from the rows, so even a few rows are a fair test of them.
        """
        named = np.array([bool(own) for own in phrases])
        embedded = normalize(embed([phrase for own in phrases for phrase in own]))
        ends = np.cumsum([len(own) for own in phrases if own])
        means = normalize([part.mean(axis=0) for part in np.split(embedded, ends[:-1])])
        directions = np.zeros((vectors.shape[1], len(phrases)))
        directions[:, named] = normalize(means - means.mean(axis=0)).T
        names = cls(normalize(vectors).mean(axis=0), directions)

        scores = names.logits(vectors)[:, named]
        spread, hits = scores.std(), scores[target.indicator(named)]
        if spread < 1e-6 or not len(hits):
            return None
        skill = hits.mean() / spread
        # Names that mean nothing still have some skill, by the luck of each class's one draw.
        luck = np.sqrt(_VARIANCE_OF_LUCK / named.sum() + 1 / len(hits))
        trust = special.expit(2 * (skill / luck - _Z_OF_HALF_TRUST)) * np.clip(
            skill / _FULL_SKILL, 0, 1
        )
        weight = trust * _WEIGHT_AT_ONE_ROW / np.sqrt(max(1, rows_per_class))
        return cls(names.centre, directions * weight / spread) if trust > _LEAST_TRUST else None
