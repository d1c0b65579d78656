"""Which words decided a prediction."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.pipeline import Pipeline

from .._core.base import named_columns
from .._core.foreign import best_scores
from .._core.nesting import nested
from .._core.params import check_params, estimator_with
from .._core.target import LABELS, Target
from .._core.validation import as_pandas, check_rows, is_frame, n_rows, read_texts
from ..ensemble.rejecting import RejectOptionClassifier
from ..text.characters import chars
from ..text.masking import Mask
from ..text.normalizer import TextNormalizer
from ..text.patterns import UNSPACED, token_pattern
from ..text.tidying import tidy

#: For one text in one round: bounds on the deletions that are tried, and on their total length.
_FEWEST_DELETIONS, _MOST_DELETIONS, _MOST_CHARACTERS = 8, 400, 2_000_000
#: A group of words that matters is split into this many for the next round.
_BRANCHES = 4
_WORDS_SET_ASIDE = 2

#: A word's place: its column (None without a frame), start and end.
_Span = tuple[Any, int, int]


def explain(model: Any, texts: Any, *, label: Any = None) -> pd.DataFrame:
    """Give each word's contribution: how far the log-odds of a class fall without it.

    Strong words hide each other, so the strongest stays deleted while the others are measured
    again, and then the second strongest too. Neither gets less than a word that it came before.

    An e-mail address or a number that the model masks counts as one word.

    A word that recurs is deleted everywhere at once, and its places share the result. Chinese
    and Japanese characters count singly, and Thai and its neighbours three letters at a time. In
    a long document words are deleted in groups, and only the strongest groups are split;
    the words of the others get equal shares.

    Parameters
    ----------
    model : fitted classifier
        Any that takes texts, with ``predict_proba`` or else ``decision_function``.
    texts : list, array, Series or frame
        What the model would be given.
    label : scalar, default=None
        The class or tag to explain. None is each text's predicted class, or its likeliest tag.

    Returns
    -------
    DataFrame
        One row for each word, in order: ``row``, the text's position; ``word``; its ``start``
        and ``end`` in the text as given; ``contribution``; and the ``label`` that was explained.
        For a frame there is also ``column``.

    Examples
    --------
    >>> from stackensemble import NBSVMClassifier, inspection
    >>> model = NBSVMClassifier().fit(["muy bueno", "so good", "muy malo", "so bad"], [1, 1, 0, 0])
    >>> words = inspection.explain(model, ["Muy malo, so"])
    >>> words.nlargest(1, "contribution")[["word", "start", "end"]].to_numpy().tolist()
    [['malo', 4, 8]]
    """
    check_params("explain", {"model": estimator_with("predict")}, locals())
    model, X = without_rejecting(model), check_rows(texts)
    cases = _Cases(model, as_pandas(X) if is_frame(X) else X)
    rows = list(range(n_rows(X)))
    classes = cases.classes_to_explain(label) if rows else []
    normalizers = (part for part in nested(model) if isinstance(part, TextNormalizer))
    masks = next(filter(None, (part._masks() for part in normalizers)), [])
    plans = [_Deletions(cases.cells(row), masks) for row in rows]
    while active := [(row, plan) for row, plan in zip(rows, plans, strict=True) if plan.pending]:
        for batch in _batches(active):
            asked = [(row, cells) for row, plan in batch for cells in plan.variants()]
            odds = iter(cases.log_odds(asked, [classes[row] for row, _ in asked]))
            for _, plan in batch:
                plan.record([next(odds) for _ in range(len(plan.pending) + 1)])
    found = [(row, *span, v) for row, plan in enumerate(plans) for span, v in plan.contributions()]
    numbers = np.array([(row, start, end) for row, _, start, end, _ in found], int).reshape(-1, 3)
    table = {"row": numbers[:, 0]} | ({"column": [f[1] for f in found]} if is_frame(X) else {})
    return pd.DataFrame(
        table
        | {
            "word": [plans[row].cells[column][start:end] for row, column, start, end, _ in found],
            "start": numbers[:, 1],
            "end": numbers[:, 2],
            "contribution": np.array([f[-1] for f in found], dtype=float),
            "label": np.asarray(model.classes_)[np.array(classes, int)[numbers[:, 0]]],
        }
    )


def without_rejecting(model: Any) -> Any:
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner = without_rejecting(last)
        return model if inner is last else Pipeline([*model.steps[:-1], (name, inner)])
    return model._fitted_model() if isinstance(model, RejectOptionClassifier) else model


def _batches(plans: list[tuple[int, _Deletions]]) -> list[list[tuple[int, _Deletions]]]:
    sizes = np.cumsum([plan.size * len(plan.pending) for _, plan in plans]) // _MOST_CHARACTERS
    starts = np.flatnonzero(np.diff(sizes, prepend=-1)).tolist()
    return [plans[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


class _Cases:
    """The user's rows, and a model's scores for altered copies of them."""

    def __init__(self, model: Any, X: Any) -> None:
        self.model, self.X = model, X
        self.predicted = model.predict(X) if n_rows(X) else np.empty(0)
        has_labels = isinstance(self.predicted, np.ndarray) and self.predicted.ndim == 1
        self.like = Target(
            np.asarray(model.classes_), np.empty(0), LABELS if has_labels else "array"
        )
        if not is_frame(X):
            self.texts = {None: read_texts(X)}
            return
        strings = [name for name in X.columns if any(isinstance(cell, str) for cell in X[name])]
        named = [name for name in named_columns(model, "columns") if name in X.columns]
        if not (names := named or (strings if len(X.columns) > 1 else list(X.columns))):
            raise ValueError("'texts' has no column of text to explain.")
        self.texts = {name: read_texts(X[name]) for name in names}

    def cells(self, row: int) -> dict[Any, str]:
        return {name: texts[row] for name, texts in self.texts.items()}

    def classes_to_explain(self, label: Any) -> list[int]:
        classes = self.like.classes.tolist()
        if label is not None:
            if label not in classes:
                raise ValueError(f"'label' must be one of {classes}. Got {label!r}.")
            return [classes.index(label)] * n_rows(self.X)
        if not self.like.multilabel:
            return list(map(classes.index, self.predicted.tolist()))
        return self._scores(self.X).argmax(axis=1).tolist()

    def log_odds(self, asked: list[tuple[int, dict[Any, str]]], classes: list[int]) -> np.ndarray:
        columns = {name: [cells[name] for _, cells in asked] for name in self.texts}
        if not is_frame(self.X):
            return self._scores(columns[None])[np.arange(len(asked)), classes]
        X = self.X.iloc[[row for row, _ in asked]].reset_index(drop=True)
        for name, cells in columns.items():
            X[name] = cells
        return self._scores(X)[np.arange(len(asked)), classes]

    def _scores(self, X: Any) -> np.ndarray:
        """The log-odds of each class or tag, in shape (n_rows, n_classes)."""
        scores, method = best_scores(self.model, X, self.like)
        if method == "predict_proba":
            return special.logit(np.clip(scores, 1e-300, 1 - 1e-15))
        return 2 * scores if self.like.n_classes == 2 and not self.like.multilabel else scores


class _Deletions:
    """The groups of one row's distinct words that are still to be tried, and what is known."""

    def __init__(self, cells: dict[Any, str], masks: list[Mask]) -> None:
        self.cells, self.size = cells, sum(map(len, cells.values())) + 1
        self.spans: list[_Span] = []
        places: dict[Any, list[int]] = {}
        for column, text in cells.items():
            for start, end in _words(text, masks):
                if word := tidy(text[start:end]).lower():
                    places.setdefault((column, word), []).append(len(self.spans))
                    self.spans.append((column, start, end))
        self.places, self.effects = list(places.values()), np.zeros(len(places))
        self.breadth = int(
            np.clip(_MOST_CHARACTERS // self.size, _FEWEST_DELETIONS, _MOST_DELETIONS)
        )
        #: The strongest words, which stay deleted.
        self.set_aside: list[int] = []
        words = np.arange(len(places))
        self.pending = np.array_split(words, min(self.breadth, len(words))) if len(words) else []

    def variants(self) -> list[dict[Any, str]]:
        """The row with the pending groups, and then without each."""
        groups: list[list[int]] = [[], *(words.tolist() for words in self.pending)]
        return [self._without(self.set_aside + words) for words in groups]

    def _without(self, words: list[int]) -> dict[Any, str]:
        pieces: dict[Any, list[str]] = {column: [] for column in self.cells}
        done = dict.fromkeys(self.cells, 0)
        for place in sorted(place for word in words for place in self.places[word]):
            column, start, end = self.spans[place]
            text = self.cells[column]
            pieces[column] += [
                text[done[column] : start],
                "" if _is_unspaced()(text[start]) else " ",
            ]
            done[column] = end
        return {c: "".join(pieces[c]) + text[done[c] :] for c, text in self.cells.items()}

    def record(self, odds: list[float]) -> None:
        effects = odds[0] - np.array(odds[1:])
        for words, effect in zip(self.pending, effects, strict=True):
            self.effects[words] = effect / len(words)
        if len(self.places) * (1 + _WORDS_SET_ASIDE) <= self.breadth:
            is_last = len(self.set_aside) == _WORDS_SET_ASIDE or len(effects) < 3
            if is_last or effects.max() <= 0:
                self.pending = []
            else:
                self.set_aside.append(self.pending.pop(effects.argmax())[0])
            return
        ranked = [self.pending[place] for place in np.argsort(-np.abs(effects), kind="stable")]
        strongest = [words for words in ranked if len(words) > 1][: self.breadth // _BRANCHES]
        self.pending = [
            part for w in strongest for part in np.array_split(w, min(_BRANCHES, len(w)))
        ]

    def contributions(self) -> list[tuple[_Span, float]]:
        values = np.zeros(len(self.spans))
        for rank, word in reversed(list(enumerate(self.set_aside))):
            later = np.delete(self.effects, self.set_aside[: rank + 1]).max()
            self.effects[word] = max(self.effects[word], later + 1e-9)
        for places, effect in zip(self.places, self.effects, strict=True):
            values[places] = effect / len(places)
        return list(zip(self.spans, values.tolist(), strict=True))


def _words(text: str, masks: list[Mask]) -> list[tuple[int, int]]:
    """The (start, end) of each word. What the model sees as one placeholder is one word."""
    spans = []
    for mask in masks:
        pieces, done = [], 0
        for start, end in mask.find(text):
            spans.append((start, end))
            pieces += [text[done:start], " " * (end - start)]
            done = end
        text = "".join(pieces) + text[done:]
    return sorted(spans + [found.span() for found in _word_pattern().finditer(text)])


@cache
def _word_pattern() -> re.Pattern[str]:
    letter, mark = f"[{chars('word', without=UNSPACED)}]", f"[{chars('mark')}]*+"
    syllable = f"(?:[{chars('southeast_asian')}]{mark}){{1,3}}"
    word = f"{letter}++(?:['’\u00ad\u200b]{letter}++)*+"
    return re.compile(
        rf"{token_pattern('emoji')}|{word}|{syllable}|[{chars('han_kana')}]{mark}|(\S)\1*"
    )


@cache
def _is_unspaced() -> Callable[[str], Any]:
    return re.compile(f"[{chars(*UNSPACED)}]").match
