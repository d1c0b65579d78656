"""One linear SVM for each class, on sparse features, by dual coordinate descent.

All classes are solved in the same passes over the rows, with the weights stored feature by
feature, so each row's cells are read once for all of them. The problem is liblinear's: squared
hinge loss, and an intercept that is regularised like a feature of value 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from .._core.base import per_class
from .._core.compiled import kernel, subroutine
from .._core.persistence import Record
from .._core.target import Target
from ..features.sparse_rows import SparseRows, renumbering
from ._quantized import Quantized, product
from .base import TextClassifier
from .training_set import TrainingSet

#: From this many rows on, a token must be in two of them: the rest triple the model for nothing.
ROWS_TO_DROP_SINGLETONS = 1_100

#: Given some classes and some columns, the square of the factor by which each class's SVM sees
#: each column, of shape (n_columns, n_classes).
SquaredScales = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]

#: The solver stops when the root mean square gradient is below this, or after so many passes.
_TOLERANCE, _MOST_PASSES = 0.015, 200
#: The errors of a stack's folds average out, so their models can stop sooner. With 77 classes,
#: that saves a quarter of the stack's time.
_FOLD_TOLERANCE = 0.06
#: With more classes than this, they are solved a block at a time, and each keeps so many weights.
_MOST_DENSE_CLASSES, _BLOCK, _WEIGHTS_FOR_A_CLASS = 200, 8, 1_000
#: A block then trains on each class's nearest rows (so many, and more for each of its own), and on
#: a sample of at least so many of the rest.
_NEAREST_ROWS, _NEAREST_PER_OWN_ROW, _FEWEST_SAMPLED_ROWS = 20, 4, 200
#: Margins times a scale are roughly logits. It is the first number for two classes, and otherwise
#: linear in the logarithm of the number of classes.
_BINARY_SCALE, _SCALE_SLOPE, _SCALE_INTERCEPT = 2.5, 1.2, 0.8
#: The floats that one vector instruction takes, at most.
_LANES = 16


@dataclass(frozen=True)
class LinearModel(Record, tag="linear model"):
    """`coef` has shape (n_features, n_outputs), or is the arrays of such a CSR matrix."""

    coef: np.ndarray | Quantized | tuple[np.ndarray, np.ndarray, np.ndarray]
    intercept: np.ndarray

    def reordered(self, order: np.ndarray) -> LinearModel:
        """The same model, for features in another order."""
        if isinstance(self.coef, np.ndarray):
            return LinearModel(self.coef.take(order, axis=0), self.intercept)
        coef = sparse.csr_array(self.coef, (len(order), len(self.intercept)))[order]
        return LinearModel((coef.data, coef.indices, coef.indptr), self.intercept)

    def margins(self, features: SparseRows, n_classes: int) -> np.ndarray:
        if not isinstance(self.coef, tuple):
            return per_class(product(features, self.coef) + self.intercept, n_classes)
        coef = sparse.csr_array(self.coef, (features.n_columns, len(self.intercept)))
        return (features.to_scipy() @ coef).toarray() + self.intercept


class MarginClassifier(TextClassifier):
    """Its scores are SVM margins, which are roughly calibrated after a fixed scaling."""

    _stored: ClassVar[tuple[str, ...]] = ("svms_", "margin_scale_")

    svms_: LinearModel

    def _adopt_classes(self, target: Target) -> None:
        super()._adopt_classes(target)
        n_classes = 2 if target.multilabel else target.n_classes
        scale = float(_SCALE_SLOPE * np.log(n_classes) + _SCALE_INTERCEPT)
        self.margin_scale_ = _BINARY_SCALE if n_classes == 2 else scale

    def _to_logits(self, scores: np.ndarray) -> np.ndarray:
        return scores * self.margin_scale_

    def _forms_for_inference(self) -> list[dict[str, Any]]:
        if not isinstance(coef := self.svms_.coef, np.ndarray):  # It is sparse, and so small.
            return [{}]
        return [{"svms_": LinearModel(Quantized.of(coef), self.svms_.intercept)}, {}]


def fit_svms(
    features: SparseRows,
    training: TrainingSet,
    costs: np.ndarray,
    seed: int,
    squared_scales: SquaredScales | None = None,
) -> LinearModel:
    """Fit each class against the rest. `costs` is C times `TrainingSet.uncapped_weights`."""
    target, tolerance = training.target, _FOLD_TOLERANCE if training.is_fold else _TOLERANCE
    binary = target.n_classes == 2 and not target.multilabel
    classes, generator = np.arange(binary, target.n_classes), np.random.default_rng(seed)
    costs = np.broadcast_to(costs, (len(target), target.n_classes))
    if len(classes) <= _MOST_DENSE_CLASSES:
        # Vector instructions take whole blocks, so a few classes are solved twice.
        padding = -len(classes) % _BLOCK if len(classes) > 2 * _BLOCK else 0
        padded = np.resize(classes, len(classes) + padding)
        scales = squared_scales and squared_scales(padded, slice(None))
        truth = target.indicator(padded)
        coef, intercept = _solve(features, truth, costs[:, padded], scales, tolerance, generator)
        return LinearModel(coef[:, : len(classes)], intercept[: len(classes)])

    features, blocks, intercepts = features.with_data(), [], []
    frequencies = features.frequencies(np.arange(features.n_rows))
    for block in np.array_split(classes, -(-len(classes) // _BLOCK)):
        truth = target.indicator(block)
        rows, weights = _rival_rows(features, truth, frequencies, generator)
        columns = np.flatnonzero(features.frequencies(rows) > 0)
        part = features.select(rows, renumbering(columns, features.n_columns), len(columns))
        scales = squared_scales and squared_scales(block, columns)
        block_costs = costs[np.ix_(rows, block)] * weights[:, None]
        coef, intercept = _solve(part, truth[rows], block_costs, scales, tolerance, generator)
        blocks.append(_strongest(coef, columns, frequencies))
        intercepts.append(intercept)
    whole = sparse.hstack(blocks, format="csc").tocsr()
    return LinearModel((whole.data, whole.indices, whole.indptr), np.concatenate(intercepts))


def _rival_rows(
    features: SparseRows, truth: np.ndarray, frequencies: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some classes' own rows, those most like them, and a sample that stands for all the rest.

    `truth` has shape (n_rows, n_classes in the block), and `frequencies` (n_features,). The result
    is row numbers and their weights.
    """
    totals = features.presence_totals(SparseRows.from_dense(truth))
    totals /= np.sqrt(np.maximum(frequencies, 1, dtype=np.float32))[:, None]
    likeness, near = np.ascontiguousarray(features.dot(totals).T), truth.sum(axis=1) > 0
    for scores, size in zip(likeness, truth.sum(axis=0), strict=True):
        n_near = min(_NEAREST_ROWS + _NEAREST_PER_OWN_ROW * size, len(scores))
        near[np.argpartition(-scores, n_near - 1)[:n_near]] = True
    share = min(1, max(_FEWEST_SAMPLED_ROWS, near.sum() / 2) / len(near))
    rows = np.flatnonzero(near | (generator.random(len(near)) < share))
    return rows, np.where(near[rows], 1, 1 / share)


def _strongest(coef: np.ndarray, columns: np.ndarray, frequencies: np.ndarray) -> sparse.csc_array:
    """Each class's weights that move the most margins, in shape (n_features, n_classes).

    `coef` has shape (len(columns), n_classes), and `frequencies` (n_features,).
    """
    effect = np.square(coef.T) * frequencies[columns].astype(np.float32)
    n_kept = min(_WEIGHTS_FOR_A_CLASS, len(columns))
    kept = np.argpartition(-effect, max(n_kept - 1, 0), axis=1)[:, :n_kept]
    values = np.take_along_axis(coef.T, kept, axis=1).ravel()
    starts = np.arange(len(kept) + 1, dtype=np.int32) * n_kept
    cells = values, columns[kept].ravel().astype(np.int32), starts
    return sparse.csc_array(cells, (len(frequencies), len(kept)))


def _solve(
    features: SparseRows,
    truth: np.ndarray,
    costs: np.ndarray,
    squared_scales: np.ndarray | None,
    tolerance: float,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, of shape (n_features, n_outputs), and the intercepts.

    `truth` and `costs` have shape (n_rows, n_outputs), and `squared_scales` that of the weights.
    """
    coef = np.zeros((features.n_columns, truth.shape[1]), dtype=np.float32)
    intercept = np.zeros(truth.shape[1], dtype=np.float32)
    # For each row and output: its dual variable, its squared length once known, and 1 / 2C.
    duals, lengths = np.zeros((2, *truth.shape), dtype=np.float32)
    state = [duals, lengths, np.ascontiguousarray(0.5 / np.maximum(costs, 1e-20), np.float32)]
    scales = np.empty((0, 0), dtype=np.float32) if squared_scales is None else squared_scales
    truth = np.ascontiguousarray(truth)
    sizes = [len(intercept)] * 2 + [features.lengths.max(initial=0)] * 2
    state += coef, intercept, *(np.empty(size, dtype=np.float32) for size in sizes)
    for _ in range(_MOST_PASSES):
        order = generator.permutation(features.n_rows)
        if _descend(*features[:3], truth, scales, order, *state) < tolerance:
            break
    return coef, intercept.astype(float)


@kernel
def _descend(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    truth: np.ndarray,
    scales: np.ndarray,
    order: np.ndarray,
    duals: np.ndarray,
    lengths: np.ndarray,
    softness: np.ndarray,
    coef: np.ndarray,
    intercept: np.ndarray,
    margins: np.ndarray,
    steps: np.ndarray,
    squares: np.ndarray,
    equal: np.ndarray,
) -> float:
    """Make one pass, and return the root mean square of the gradients that it acted on.

    The first three arrays are a CSR matrix, and `order` is its rows, shuffled. `scales` and `coef`
    have shape (n_features, n_outputs), `intercept` (n_outputs,), and the rest (n_rows, n_outputs).
    But the last four are scratch space: two for each output, and two for each cell of a row.
    """
    width, is_scaled = len(intercept), len(scales) > 0
    violation, n_steps = 0.0, 0
    for row in order:
        columns = indices[indptr[row] : indptr[row + 1]]
        values = data[indptr[row] : indptr[row + 1]] if len(data) else equal
        for cell in range(0 if len(data) else len(columns)):  # A presence matrix.
            equal[cell] = 1 / math.sqrt(len(columns))
        if lengths[row, 0] == 0:
            total = np.float32(0)
            for cell in range(len(columns)):
                squares[cell] = values[cell] * values[cell]
                total += squares[cell]
            if is_scaled:
                _sum_rows(columns, squares, scales, margins)
            for output in range(width):
                lengths[row, output] = 1 + (margins[output] if is_scaled else total)
        _sum_rows(columns, values, coef, margins)
        n_moved = 0
        for output in range(width):
            sign, dual = 1 if truth[row, output] else -1, duals[row, output]
            margin = sign * (margins[output] + intercept[output])
            curvature = lengths[row, output] + softness[row, output]
            change = max(-dual, (1 - margin - dual * softness[row, output]) / curvature)
            duals[row, output] += change
            violation += (change * curvature) ** 2
            steps[output] = sign * change
            intercept[output] += steps[output]
            n_moved += change != 0
        n_steps += n_moved
        # Vector instructions pay if many outputs have moved.
        if width >= _LANES / 2 and n_moved > max(2, width / _LANES):
            for cell in range(len(columns)):
                column, value = np.uint32(columns[cell]), values[cell]
                for output in range(width):
                    scale = scales[column, output] if is_scaled else np.float32(1)
                    coef[column, output] += steps[output] * value * scale
            continue
        for output in range(width):
            step = steps[output]
            for cell in range(len(columns) if step else 0):
                column = np.uint32(columns[cell])
                scale = scales[column, output] if is_scaled else np.float32(1)
                coef[column, output] += step * values[cell] * scale
    return (violation / max(n_steps, 1)) ** 0.5


@subroutine
def _sum_rows(rows: np.ndarray, factors: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """``factors @ table[rows]``. Four rows at a time, so that the sums are seldom stored.

    `rows` and `factors` have shape (n_cells,), `table` (n_features, width) and `out` (width,).
    """
    n_fours = len(rows) // 4 * 4
    for j in range(len(out)):
        out[j] = 0
    for i in range(0, n_fours, 4):
        a, b = np.uint32(rows[i]), np.uint32(rows[i + 1])
        c, d = np.uint32(rows[i + 2]), np.uint32(rows[i + 3])
        u, v, w, x = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(len(out)):
            out[j] += u * table[a, j] + v * table[b, j] + w * table[c, j] + x * table[d, j]
    for i in range(n_fours, len(rows)):
        for j in range(len(out)):
            out[j] += factors[i] * table[rows[i], j]
