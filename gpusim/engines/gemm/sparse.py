"""Sparse sides of a product. They are converted a tile at a time, and only their busiest columns become dense."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...rows import Rows, Vectors
from ...runtime.threads import spans
from .operand import FEATURE_CHUNK, NormsOf, Operand

# A column goes through the dense product once this share of all pairs meets in it.
DENSE_COLUMN_SHARE = 0.004
SAMPLE_ROWS = 2000
# The most entries in a temporary array: a dense side made sparse, a table of columns, or a run of indices.
MAX_ENTRIES = 1 << 22

Locate = Callable[[np.ndarray], np.ndarray]


class SparseOperand(Operand):
    """CSR rows, read through `locate`, which gives each column its place, or -1 if the product does not need it."""

    def __init__(self, rows: Rows, norms_of: NormsOf) -> None:
        super().__init__(rows, np, norms_of)
        values = self.data.data
        # Counts often come as floats. Their sums are exact in any order, while they stay below 2**53.
        limit = (2**52 / max(1, np.diff(self.data.indptr).max())) ** 0.5
        runs = (values[span].astype(np.result_type(values, np.float64)) for span in spans(len(values), MAX_ENTRIES))
        self.integral = all((run == np.rint(run)).all() and abs(run).max() < limit for run in runs)
        self.locate: Locate = np.asarray
        self.dense_features: slice | None = None

    def _entries(self, rows: Any, dtype: np.dtype) -> tuple[Any, np.ndarray]:
        part = self.data[rows]
        if self.exponents is None:
            return part, part.data.astype(dtype)
        return part, self._scaled(part.data, np.repeat(self.exponents[rows], np.diff(part.indptr))).astype(dtype)

    def block(self, rows: Any, features: slice, dtype: np.dtype) -> Any:
        part, values = self._entries(rows, dtype)
        places = self.locate(part.indices)
        kept = np.flatnonzero((places >= features.start) & (places < features.stop))
        arrays = values[kept], places[kept] - features.start, kept.searchsorted(part.indptr)
        block = type(part)(arrays, (part.shape[0], features.stop - features.start))
        return block.toarray() if features == self.dense_features else block

    def _norms(self, rows: Any, dtype: np.dtype) -> np.ndarray:
        part, values = self._entries(rows, np.dtype(np.float64))
        return self.norms_of(type(part)((values, part.indices, part.indptr), part.shape), self.name)

    def _peaks(self, rows: np.ndarray) -> np.ndarray:
        return abs(self.data[rows]).max(axis=1).toarray().ravel()


def _as_operand(rows: Rows, norms_of: NormsOf) -> Operand:
    from scipy.sparse import csr_array

    if rows.is_sparse:
        return SparseOperand(rows, norms_of)
    dense = Operand(rows, np, norms_of)
    if dense.n_rows * dense.width > MAX_ENTRIES:
        return dense
    values = dense.block(slice(None), slice(0, dense.width), np.result_type(dense.data.dtype, np.float64))
    return SparseOperand(Vectors.borrowed(csr_array(values), dense.name), norms_of)


def _locator(columns: np.ndarray, places: np.ndarray, width: int) -> Locate:
    """Maps the sorted `columns` to `places`, and any other to -1."""
    if width <= MAX_ENTRIES:
        table = np.full(width, -1, np.int32)
        table[columns] = places
        return table.take
    columns, places = np.append(columns, -1), np.append(places, -1)

    def locate(indices: np.ndarray) -> np.ndarray:
        at = columns[:-1].searchsorted(indices)
        return np.where(columns[at] == indices, places[at], -1)

    return locate


def _used_columns(matrix: Any) -> np.ndarray:
    if matrix.shape[1] > MAX_ENTRIES:
        runs = (matrix.indices[span] for span in spans(matrix.nnz, MAX_ENTRIES))
        return reduce(np.union1d, runs, np.empty(0, np.int64))
    used = np.zeros(matrix.shape[1], bool)
    used[matrix.indices] = True
    return np.flatnonzero(used)


def _shares(side: Operand, locate: Locate, n_places: int) -> np.ndarray:
    """The share of rows that use each column, from a sample."""
    sample = side.data[:: -(-side.n_rows // SAMPLE_ROWS)]
    return np.bincount(locate(sample.indices) + 1, minlength=n_places + 1)[1:] / sample.shape[0]


def sparse_operands(sides: list[Rows], norms_of: NormsOf, repeatable: bool) -> list[Operand]:
    """The sides of a product of which one at least is sparse.

    If `repeatable`, two sparse sides give each pair a sum that depends on no other row.
    """
    operands = [_as_operand(rows, norms_of) for rows in sides]
    sparse = [side for side in operands if isinstance(side, SparseOperand)]
    if len(sparse) < len(operands):
        return operands
    width, columns = (sides[0].shape[1], _used_columns(min((side.data for side in sparse), key=lambda data: data.nnz)))
    locate, n_dense = _locator(columns, np.arange(len(columns)), width), 0
    if not repeatable or all(side.integral for side in sparse):
        meeting = _shares(sparse[0], locate, len(columns)) * _shares(sparse[-1], locate, len(columns))
        busy = np.zeros(len(columns), bool)
        busy[np.flatnonzero(meeting > DENSE_COLUMN_SHARE)[:FEATURE_CHUNK]] = True
        n_dense = int(busy.sum())
        locate = _locator(columns, np.where(busy, busy.cumsum(), n_dense + (~busy).cumsum()) - 1, width)
    parts = [part for part in (slice(0, n_dense), slice(n_dense, len(columns))) if part.stop > part.start]
    for side in sparse:
        side.locate, side.dense_features, side.features = locate, slice(0, n_dense), parts or [slice(0, 0)]
    return operands
