"""Find the text that a fitted model reads, which need not be all of X or X as it was given."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .._core.persistence import Record
from .._core.validation import as_pandas, holds_text, take
from ..features.copies import prose_names
from ..features.corpus import Corpus
from ..features.text_keys import texts_in
from ._dataset import Dataset
from ._held_out import ask
from ._unwrapping import innermost_input, leading_steps

#: The training rows on which the model is tried.
_PROBE_ROWS = 20


@dataclass(frozen=True)
class TextSource(Record, tag="text source"):
    """What `n_steps` of a model's transformers make of X; or some `columns` of X, joined."""

    n_steps: int
    columns: list[Any]

    @classmethod
    def find(cls, model: Any, data: Dataset) -> Self | None:
        """Take the last stage that is text. None if the model reads no text."""
        rows = data.with_weight(data.all)
        X = take(data.X, rows[:: max(1, len(rows) // _PROBE_ROWS)])
        stages = [X]
        for step in leading_steps(model):
            stages.append(step.transform(stages[-1]))
        if numbers := [number for number, stage in enumerate(stages) if holds_text(stage)]:
            return cls(numbers[-1], [])
        if not data.key_columns:
            return None
        words = as_pandas(data.X).select_dtypes(exclude=["number", "bool"])
        scores = ask(model, X, data.target)[0]
        # A column is read if the answers change when its cells are put in other rows.
        read = [
            name
            for name in words.columns
            if not np.allclose(ask(model, _with_reversed(X, name), data.target)[0], scores)
        ]
        columns = prose_names(words[read]) if read else []
        return cls(0, columns) if columns else None

    def read(self, model: Any, X: Any) -> Corpus:
        if self.columns:
            return Corpus(texts_in(X, self.columns))
        return Corpus.read(innermost_input(model, X, self.n_steps))


def _with_reversed(frame: Any, column: Any) -> Any:
    if not isinstance(frame, pd.DataFrame):
        return frame.with_columns(frame[column].reverse())
    mixed = frame.copy()
    mixed[column] = frame[column].array[::-1]
    return mixed
