"""fastText's supervised model: the mean of some rows of one matrix, times another.

The library trains only from a file, with a fixed cost of a fifth of a second and 120 MB a run,
and hashes every text again in every pass. So its few lines of updates are compiled here, where
they read features that all folds share. The tests hold them to the library's results.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core.base import per_class
from .._core.compiled import kernel
from .._core.params import NONE, POSITIVE, integer
from .._core.persistence import Record
from .._core.target import Target
from ..features.sparse_rows import SparseRows
from ..features.subwords import Layout
from ..features.vocabulary import Vocabulary
from ._quantized import Quantized, product
from ._search import UnusableParamsError

RULES = {
    "epoch": integer(1) | NONE,
    "lr": POSITIVE,
    "minCount": integer(1),
    "minn": integer(0),
    "maxn": integer(0),
    "bucket": integer(1) | NONE,
}
# A run that blows up can end on any finite number.
_LARGEST_SOUND_WEIGHT = 1_000
#: A quantised model keeps the strongest words: one in so many, but at least so many.
_WORDS_PER_KEPT_WORD, _FEWEST_KEPT_WORDS = 5, 500
_CHARACTERS_PER_BUCKET, _FEWEST_BUCKETS = 3, 2_000
_RANDOM_ROWS = 4_099


def bucket_count(texts: list[str], most: int) -> int:
    """Hash buckets in step with the corpus. The library's default is 2,000,000 for any size."""
    return int(np.clip(sum(map(len, texts)) // _CHARACTERS_PER_BUCKET, _FEWEST_BUCKETS, most))


def check_lengths(minn: int, maxn: int) -> None:
    if 0 < maxn < minn:
        raise UnusableParamsError("'maxn' must be at least 'minn', or 0 to use no subwords.")


@dataclass(frozen=True)
class FastTextModel(Record, tag="fasttext model"):
    """A trained model.

    Attributes
    ----------
    table : ndarray or Quantized, of shape (layout.n_rows, width)
        The input matrix. The model is linear, so with few classes each row holds its class
        scores directly, and `outputs` is None.
    outputs : ndarray of shape (width, n_classes) or None
    """

    layout: Layout
    table: np.ndarray | Quantized
    outputs: np.ndarray | None

    def logits(self, texts: SparseRows, n_classes: int) -> np.ndarray:
        means = product(texts, self.table)
        if self.outputs is None:
            return per_class(means, n_classes)
        return means.astype(float) @ self.outputs

    def quantized(self) -> Self:
        if isinstance(self.table, Quantized):
            return self
        return replace(self, table=Quantized.of(self.table))

    def with_strongest_words(self) -> Self:
        assert isinstance(self.table, np.ndarray)
        words = self.layout.vocabulary.keys
        strength = np.linalg.norm(self.table[: len(words)], axis=1)
        n_kept = max(_FEWEST_KEPT_WORDS, len(words) // _WORDS_PER_KEPT_WORD)
        kept = np.sort(np.argsort(-strength, kind="stable")[:n_kept])
        table = np.concatenate([self.table[kept], self.table[len(words) :]])
        layout = replace(self.layout, vocabulary=Vocabulary(words[kept]))
        return replace(self, layout=layout, table=table)


def train(
    texts: SparseRows,
    target: Target,
    layout: Layout,
    order: np.ndarray,
    *,
    dim: int,
    epoch: int,
    rates: list[float],
    one_vs_all: bool,
    tag_weights: np.ndarray,
    pretrained: tuple[np.ndarray, np.ndarray] | None,
    generator: np.random.Generator,
) -> FastTextModel:
    """Train at the first of the rates that does not diverge. `pretrained` is keys and vectors."""
    truth, tag_weights = SparseRows.from_dense(target.indicator()), tag_weights.astype(np.float32)
    for rate in rates:
        inputs = initial_inputs(layout, dim, generator)
        if pretrained is not None:
            inputs[layout.vocabulary.find(pretrained[0])] = pretrained[1]
        outputs = np.zeros((dim, target.n_classes), dtype=np.float32)
        for number in range(epoch):
            left = 1 - (number + np.arange(len(order)) / len(order)) / epoch
            _update(
                texts.indptr, texts.indices, texts.data, truth.indptr, truth.indices,
                order, rate * left, one_vs_all, tag_weights, inputs, outputs,
            )  # fmt: skip
            if not np.abs(outputs).max() < _LARGEST_SOUND_WEIGHT:
                break
        else:
            if target.n_classes > max(2, dim):
                return FastTextModel(layout, inputs, outputs)
            if target.n_classes == 2 and not target.multilabel:
                outputs = outputs[:, 1:] - outputs[:, :1]
            return FastTextModel(layout, inputs @ outputs, None)
    raise UnusableParamsError(f"fastText diverged at an 'lr' of {rates[-1]}. Lower it.")


def initial_inputs(layout: Layout, dim: int, generator: np.random.Generator) -> np.ndarray:
    """Uniform within 1 / dim. Rows are hashed, so a repeated block is as random, and quicker."""
    block = generator.uniform(-1 / dim, 1 / dim, (_RANDOM_ROWS, dim)).astype(np.float32)
    return np.resize(block, (layout.n_rows, dim))


@kernel
def _update(
    indptr: np.ndarray,
    indices: np.ndarray,
    shares: np.ndarray,
    truth_indptr: np.ndarray,
    truth: np.ndarray,
    order: np.ndarray,
    rates: np.ndarray,
    one_vs_all: bool,
    tag_weights: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """One pass of stochastic gradient descent.

    The first three arrays are a CSR matrix of texts by input rows, and the next two one of texts by
    classes. `order` and `rates` have shape (n_steps,), `tag_weights` (n_classes,), `inputs`
    (n_input_rows, dim) and `outputs` (dim, n_classes).
    """
    dim, n_classes = outputs.shape
    hidden, gradient = np.empty(dim, dtype=np.float32), np.empty(dim, dtype=np.float32)
    errors = np.empty(n_classes, dtype=np.float32)
    for step, row in enumerate(order):
        cells = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        hidden.fill(0)
        errors.fill(0)
        for cell in cells:
            share, column = shares[cell], np.uint32(indices[cell])
            for d in range(dim):
                hidden[d] += share * inputs[column, d]
        for d in range(dim):
            for k in range(n_classes):
                errors[k] += hidden[d] * outputs[d, k]
        highest, total = errors[0], np.float32(0)
        for k in range(n_classes):
            highest = max(highest, errors[k])
        for k in range(n_classes):
            if one_vs_all:
                errors[k] = 1 / (1 + math.exp(-max(errors[k], -30.0)))
            else:
                errors[k] = math.exp(max(errors[k] - highest, np.float32(-30)))
                total += errors[k]
        rate = np.float32(rates[step])
        factor = -rate if one_vs_all else -rate / total
        for k in range(n_classes):
            errors[k] *= factor
        for k in truth[truth_indptr[row] : truth_indptr[row + 1]]:
            errors[k] = (errors[k] + rate) * tag_weights[k]
        for d in range(dim):
            back, value = np.float32(0), hidden[d]
            for k in range(n_classes):
                back += errors[k] * outputs[d, k]
                outputs[d, k] += errors[k] * value
            gradient[d] = back
        for cell in cells:
            share, column = shares[cell], np.uint32(indices[cell])
            for d in range(dim):
                inputs[column, d] += share * gradient[d]
