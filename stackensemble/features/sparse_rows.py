"""A light CSR matrix, whose few operations are compiled and release the GIL."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .._core.compiled import kernel


class SparseRows(NamedTuple):
    """A row's cells stay in the order in which they were found, whatever its columns are called.

    A `presence` matrix has no data, which saves half of its memory. Its rows have unit length, and
    the cells of a row are equal.
    """

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    data: np.ndarray  # float32; uint8 once `compact`; float64 for `MicroTCVectorizer`
    n_columns: int

    @classmethod
    def from_dense(cls, cells: np.ndarray) -> Self:
        matrix = sparse.csr_array(cells, dtype=np.float32)
        return cls(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, cells.shape[1])

    @classmethod
    def stack(cls, parts: Iterable[Self]) -> Self:
        """Each part is copied as it comes, so that no cell is held twice."""
        lengths, indices, data = [np.zeros(1, np.int64)], bytearray(), bytearray()
        for part in parts:
            lengths.append(part.lengths)
            indices += part.indices.data
            data += part.data.data
        cells = np.frombuffer(indices, np.int32), np.frombuffer(data, np.float32)
        return cls(np.concatenate(lengths).cumsum(), *cells, part.n_columns)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.data.nbytes

    def compact(self) -> Self:
        """Counts in a byte each, if they fit. Only `select` and `frequencies` can read those."""
        fits = self.data.max(initial=0) <= np.iinfo(np.uint8).max
        return self._replace(data=self.data.astype(np.uint8)) if fits else self

    def presence(self) -> Self:
        return self._replace(data=np.empty(0, dtype=np.uint8))

    def with_data(self) -> Self:
        """The same matrix, with the cells written out if it is a `presence` matrix."""
        if len(self.data):
            return self
        values = (1 / np.sqrt(np.maximum(self.lengths, 1))).astype(np.float32)
        return self._replace(data=values.repeat(self.lengths))

    def to_scipy(self) -> sparse.csr_matrix:
        shape = self.n_rows, self.n_columns
        return sparse.csr_matrix((self.data, self.indices, self.indptr), shape)

    def select(self, rows: np.ndarray, new_columns: np.ndarray, n_columns: int) -> SparseRows:
        """Copy some rows. Column j becomes ``new_columns[j]``, or is left out if that is -1."""
        size = self.lengths[rows].sum() + 1
        indptr = np.zeros(len(rows) + 1, dtype=np.int64)
        indices = np.empty(size, dtype=np.int32)
        data = np.empty(size if len(self.data) else 0, dtype=np.float32)
        _select(*self[:3], rows, new_columns, indptr, indices, data)
        return SparseRows(indptr, indices[: indptr[-1]], data[: indptr[-1]], n_columns)

    def frequencies(self, rows: np.ndarray, *, once_a_row: bool = True) -> np.ndarray:
        """For each column, how many of some rows have it, or else the sum of its cells."""
        totals = np.zeros(self.n_columns, dtype=np.int32)
        _add_frequencies(*self[:3], rows, once_a_row, totals)
        return totals

    def dot(self, weights: np.ndarray) -> np.ndarray:
        """The product with float32 weights of shape (n_columns, n_outputs)."""
        product = np.zeros((self.n_rows, weights.shape[1]), dtype=np.float32)
        _dot(*self[:3], np.ascontiguousarray(weights), product)
        return product

    def presence_totals(self, shares: SparseRows) -> np.ndarray:
        """Shape (n_columns, n_outputs): the sum of the `shares` of the rows that have a column."""
        totals = np.zeros((self.n_columns, shares.n_columns), dtype=np.float32)
        _add_shares(self.indptr, self.indices, *shares[:3], totals)
        return totals

    def rescale(self, weights: np.ndarray, *, binary: bool, norm: int) -> Self:
        """In place, multiply the cells (or ones) by their columns' weights, if there are any.

        Then divide each row by the sum of its cells as they were (`norm` 1), by its length
        (2), or by nothing (0).
        """
        _rescale(*self[:3], weights, binary, norm)
        return self


def renumbering(kept: np.ndarray, n_columns: int) -> np.ndarray:
    """The `new_columns` that leave the columns `kept`, in that order."""
    new_columns = np.full(n_columns, -1, dtype=np.int32)
    new_columns[kept] = np.arange(len(kept), dtype=np.int32)
    return new_columns


# Indices are cast to unsigned, which spares Numba's test for negative ones.
@kernel
def _select(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    new_columns: np.ndarray,
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
    out_data: np.ndarray,
) -> None:
    """Write some rows of a CSR matrix into the `out_` arrays.

    `new_columns`, of shape (n_columns,), renumbers the columns; -1 drops one.
    """
    size = np.uint64(0)
    for place, row in enumerate(rows):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = new_columns[np.uint32(indices[cell])]
            out_indices[size] = column
            if len(data):
                out_data[size] = data[cell]
            size += np.uint64(column >= 0)
        out_indptr[place + 1] = size


@kernel
def _add_frequencies(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    once_a_row: bool,
    totals: np.ndarray,
) -> None:
    """Add up some rows of a CSR matrix into `totals`, of shape (n_columns,)."""
    for row in rows:
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            totals[np.uint32(indices[cell])] += 1 if once_a_row else int(data[cell])


@kernel
def _dot(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """A CSR matrix times `weights`, of shape (n_columns, width), into `out` (n_rows, width)."""
    width = weights.shape[1]
    for row in range(len(out)):
        cells = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        if width < 8:  # Too narrow for vector instructions.
            for output in range(width):
                total = np.float32(0)
                for cell in cells:
                    total += data[cell] * weights[np.uint32(indices[cell]), output]
                out[row, output] = total
        else:
            for cell in cells:
                value, column = data[cell], np.uint32(indices[cell])
                for output in range(width):
                    out[row, output] += value * weights[column, output]


@kernel
def _add_shares(
    indptr: np.ndarray,
    indices: np.ndarray,
    share_indptr: np.ndarray,
    outputs: np.ndarray,
    shares: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add ``presence.T @ shares`` to `totals`, of shape (n_columns, n_outputs).

    The first two arrays are the CSR presence matrix, and the next three the CSR shares.
    """
    for row in range(len(indptr) - 1):
        for place in range(share_indptr[row], share_indptr[row + 1]):
            output, share = np.uint32(outputs[place]), shares[place]
            for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                totals[np.uint32(indices[cell]), output] += share


@kernel
def _rescale(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    binary: bool,
    norm: int,
) -> None:
    """Weight and normalise a CSR matrix in place. `weights` has shape (n_columns,), or is empty."""
    for row in range(len(indptr) - 1):
        cells = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        total = squares = 0.0
        for cell in cells:
            count = 1.0 if binary else data[cell]
            value = count * weights[np.uint32(indices[cell])] if len(weights) else count
            data[cell] = value
            total += count
            squares += value * value
        divisor = total if norm == 1 else squares**0.5 if norm == 2 else 0.0
        if divisor > 0:
            for cell in cells:
                data[cell] *= 1 / divisor
