"""A corpus as an encoder's tokens, in windows."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.pooling import Pooling
from .corpus import Corpus

if TYPE_CHECKING:
    from ..runtime.tokenizing import Windows

#: It warns if this share of a sample of so many texts is cut at ``max_length``.
_SHARE_OF_CUT_TEXTS_TO_WARN, _SAMPLE_ROWS = 0.1, 500


@dataclass(frozen=True)
class Reading:
    """How an estimator has an encoder read texts."""

    prompt: str
    max_length: int
    max_windows: int


class Tokenized(ABC):
    """Each text is tokenised when it is first asked for. A subclass runs the encoder."""

    def __init__(self, corpus: Corpus, encoder: dict[str, Any], reading: Reading) -> None:
        self.corpus, self.encoder, self.reading = corpus, encoder, reading
        self._windows: dict[int, Windows] = {}

    @abstractmethod
    def vectors(
        self, rows: np.ndarray, encoder: dict[str, Any], pooling: Pooling, *, frozen: bool = True
    ) -> np.ndarray:
        """Shape (n_rows, width). Those of a `frozen` encoder may be kept for other fits."""

    def windows(self, rows: np.ndarray) -> list[Windows]:
        """Each text's tokens. One that fits in a single window is read whole."""
        from ..runtime.tokenizing import Windows, tokenize, tokenize_in_windows

        reading, tokenizer = self.reading, self.encoder["tokenizer"]
        if new := [row for row in rows.tolist() if row not in self._windows]:
            texts = [reading.prompt + self.corpus.texts[row] for row in new]
            full = min(reading.max_length, tokenizer["limit"])
            for row, ids in zip(new, tokenize(tokenizer, texts, full), strict=True):
                self._windows[row] = Windows([np.array(ids, np.int32)], [1.0])
                if len(ids) >= full and reading.max_windows > 1 and self.corpus.texts[row]:
                    self._windows[row] = tokenize_in_windows(
                        tokenizer, self.corpus.parts(row), reading.prompt, full, reading.max_windows
                    )
        return [self._windows[row] for row in rows.tolist()]

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """The tokens of each text, over all its windows. Shape (n_rows,)."""
        return np.array([sum(map(len, text.ids)) for text in self.windows(rows)], dtype=np.intp)

    def warn_of_cut_texts(self) -> None:
        from ..runtime.tokenizing import tokenize

        if self.reading.max_windows > 1:
            return
        limit, tokenizer = self.reading.max_length, self.encoder["tokenizer"]
        sample = self.corpus.texts[:: max(1, len(self.corpus) // _SAMPLE_ROWS)]
        share = np.mean(
            [len(ids) > limit for ids in tokenize(tokenizer, sample, limit + 1)] or [False]
        )
        if share >= _SHARE_OF_CUT_TEXTS_TO_WARN:
            warnings.warn(
                f"About {share:.0%} of the texts are cut at the encoder's max_length of {limit} "
                f"tokens. To read more, raise max_windows, or that up to {tokenizer['limit']:,}.",
                stacklevel=2,
            )
