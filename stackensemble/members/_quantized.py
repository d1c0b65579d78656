"""The weights of an n-gram model, in a byte each. Their meaning is part of the stored format."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._core.compiled import kernel
from .._core.persistence import Record
from ..features.sparse_rows import SparseRows


@dataclass(frozen=True)
class Quantized(Record, tag="quantized weights"):
    """A byte b stands for ``scale * (b / 127 - 1) ** 3``. Most weights are tiny, hence the cube.

    `codes` has shape (n_features, n_outputs).
    """

    codes: np.ndarray
    scale: float

    @classmethod
    def of(cls, weights: np.ndarray) -> Self:
        scale = np.abs(weights).max(initial=0) or np.float32(1)
        return cls(np.rint(127 * (np.cbrt(weights / scale) + 1)).astype(np.uint8), float(scale))


def product(features: SparseRows, weights: np.ndarray | Quantized) -> np.ndarray:
    """Shape (n_rows, n_outputs), from weights of shape (n_features, n_outputs)."""
    if isinstance(weights, np.ndarray):
        return features.dot(weights)
    cubes = np.zeros((features.n_rows, weights.codes.shape[1]))
    _add_cubes(*features[:3], np.ascontiguousarray(weights.codes), cubes)
    return (cubes * (weights.scale / 127**3)).astype(np.float32)


@kernel
def _add_cubes(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, codes: np.ndarray, out: np.ndarray
) -> None:
    """A CSR matrix times ``(codes - 127) ** 3``, into `out`, of shape (n_rows, n_outputs)."""
    for row in range(len(out)):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value, column = data[cell], np.uint32(indices[cell])
            for output in range(codes.shape[1]):
                root = np.float32(codes[column, output]) - np.float32(127)
                out[row, output] += value * root * root * root
