"""An exported encoder's view of a corpus."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.graph import require, window_inputs
from ..runtime.pooling import Pooling, apply_steps
from .corpus import Corpus
from .tokenized import Reading, Tokenized

if TYPE_CHECKING:
    from ..neural.exporting import ExportedEncoder


class Exported(Tokenized):
    """One run of the graph gives the vectors of all the encoders that were exported together."""

    def __init__(self, corpus: Corpus, encoder: ExportedEncoder, reading: Reading) -> None:
        require("onnxruntime", "tokenizers")
        super().__init__(corpus, encoder, reading)
        self._outputs: dict[bytes, list[np.ndarray]] = {}

    def vectors(
        self, rows: np.ndarray, encoder: ExportedEncoder, pooling: Pooling, *, frozen: bool = True
    ) -> np.ndarray:
        if (key := rows.tobytes()) not in self._outputs:
            texts = self.windows(rows)
            shares = np.concatenate([text.shares for text in texts], dtype=np.float32)[:, None]
            starts = np.cumsum([0, *(len(text.ids) for text in texts[:-1])])
            inputs = partial(window_inputs, self.encoder["table"], self.encoder["table_scales"])
            found = self.encoder["graph"].run(inputs, [ids for text in texts for ids in text.ids])
            self._outputs[key] = [np.add.reduceat(shares * own, starts) for own in found]
        return apply_steps(self._outputs[key][encoder["output"]], pooling)
