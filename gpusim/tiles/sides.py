"""One side of a product: its rows as blocks of floats, and their norms.

This is the one place that deals with overflow: a row whose squares would leave the float range is read divided by a
power of two. Sparse rows are converted a block at a time, and only their most used columns become dense.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Matrix, Namespace
from ..fingerprints import Fingerprints, bits
from ..rows import Rows, Vectors
from ..runtime.threads import run_tasks, spans
from .job import FLOAT64, wait

# Longer sums go in parts that add up in float64, which bounds both float32's error and a tile's size.
FEATURE_CHUNK = 4096
# Squared norms within these bounds can be multiplied with each other.
SAFE_NORMS = {np.dtype(np.float32): (1e-17, 1e17), np.dtype(np.float64): (1e-140, 1e140)}
TINIEST = np.nextafter(0.0, 1.0)
NARROW_ROWS = 512
# An offset is subtracted if its square is this many times the rows' spread around it, in a sample.
OFFSET_SHARE, OFFSET_SAMPLE_ROWS = 16, 33


# norms_of(block, name) gives each row's xx. It may raise an error about the argument `name`.
NormsOf = Callable[[Any, str], Array]


def row_sums(block: Any) -> Array:
    """Each row's sum, in an order that depends only on the width, so it is the same on every processor and card.

    A dense block is overwritten. A sparse one is added in column order, as SciPy's product does.
    """
    if backend.is_sparse(block):
        block = block.tocsr()
        return np.bincount(np.repeat(np.arange(block.shape[0]), np.diff(block.indptr)), block.data, block.shape[0])
    width = block.shape[1]
    is_narrow = isinstance(block, np.ndarray) and width <= NARROW_ROWS
    while half := width // 2:
        if is_narrow and width <= NARROW_ROWS // 8:  # NumPy's loops over short rows are slow, so it runs down columns
            block, is_narrow = np.asfortranarray(block[:, :width]), False
        block[:, :half] += block[:, width - half : width]
        width -= half
    return block[:, 0].copy() if width else block.sum(axis=1)


def squared_norms(block: Any, name: str) -> Array:
    if backend.is_sparse(block):
        return row_sums(block.power(2))
    return backend.row_dots(block, block)


class Side:
    """Dense or packed rows. After `measure`, they have `norms`."""

    norms: Array

    def __init__(self, rows: Rows, xp: Namespace, norms_of: NormsOf) -> None:
        self.rows, self.xp, self.norms_of = rows, xp, norms_of
        self.data: Matrix = rows.arrays[0]
        self.packed = rows if isinstance(rows, Fingerprints) else None
        self.name = getattr(rows, "name", "")
        self.n_rows, self.width = rows.shape
        self.integral = self.data.dtype.kind in "biu" or getattr(rows, "all_bits", False)
        self.exponents: Array | None = None  # each row is read divided by 2**exponent
        self.offset: Array | None = None  # a row that is subtracted from each, for a product but not for `values`

    @property
    def is_as_stored(self) -> bool:
        return self.exponents is None and self.offset is None

    @cached_property
    def features(self) -> list[slice]:
        """The parts in which a row is read."""
        return spans(self.width, FEATURE_CHUNK) or [slice(0, 0)]

    def _shifted(self, rows: Any, features: slice) -> Array:
        block = self._stored(rows, features)
        return block if self.offset is None else backend.widened(block) - self.offset[features]

    def _stored(self, rows: Any, features: slice) -> Array:
        if not isinstance(rows, slice):
            rows = backend.move(rows, backend.namespace(self.data))
        if self.packed is None:
            block = self.data[rows, features]
            return backend.move(block if block.dtype.isnative else block.astype(np.float64), self.xp)
        words = self.data[rows, features.start // bits.WORD_BITS : bits.n_words(features.stop)]
        return bits.unpack(backend.move(words, self.xp), features.stop - features.start)

    def _scaled(self, values: Array, exponents: Array) -> Array:
        with np.errstate(under="ignore"):
            scaled = self.xp.ldexp(values, -exponents)
        # A value that underflows keeps its sign.
        return self.xp.where((scaled == 0) & (values != 0), self.xp.copysign(TINIEST, values), scaled)

    def block(self, rows: Any, features: slice, dtype: np.dtype) -> Any:
        """The chosen rows (a slice or an index array) over one of `features`, as floats."""
        block = self._shifted(rows, features)
        block = backend.widened(block) if dtype == np.float64 and backend.flushes(block) else block
        if self.exponents is not None:
            block = self._scaled(block, self.exponents[rows, None])
        return self.xp.ascontiguousarray(block, dtype)

    def values(self, rows: Any, features: slice) -> Any:
        """A float64 `block`, with no offset subtracted."""
        if self.offset is None:
            return self.block(rows, features, FLOAT64)
        return self.xp.ascontiguousarray(backend.widened(self._stored(rows, features)))

    def _peaks(self, rows: Array) -> Array:
        blocks = (self._shifted(rows, features) for features in self.features)
        parts = [abs(backend.widened(block) if backend.flushes(block) else block).max(axis=1) for block in blocks]
        return self.xp.stack(parts).max(axis=0)

    def _per_row(self, compute: Any, rows: Array | None = None) -> Array:
        n_rows = self.n_rows if rows is None else len(rows)
        values = self.xp.empty(n_rows, np.float64)

        def fill(span: slice) -> None:
            with np.errstate(all="ignore"):  # values out of range are what we are looking for
                values[span] = compute(span if rows is None else rows[span])

        width = max(1, min(self.width, FEATURE_CHUNK))
        chunk = 4 * bits.HOST_CHUNK if self.xp is np else bits.device_chunk(self.xp, n_rows * width)
        tasks = spans(n_rows, chunk // width)
        run_tasks(fill, tasks, threads=None if self.xp is np else 1)
        return values

    def _norms(self, rows: Any, dtype: np.dtype) -> Array:
        parts = (self.norms_of(self.block(rows, part, dtype), self.name).astype(np.float64) for part in self.features)
        return reduce(add, parts)

    def measure(self, dtype: np.dtype) -> bool:
        """Take the norms in `dtype`. False if float32 cannot hold these rows' products."""
        if self.packed or self.offset is not None or self.xp is not backend.namespace(self.data):
            return self._measure(dtype)

        def measured(_: Rows) -> tuple[bool, Array, Array | None]:
            fits_dtype = self._measure(dtype)
            wait(self.xp)  # a later call may be on another stream
            return fits_dtype, self.norms, self.exponents

        fits_dtype, self.norms, self.exponents = self.rows.prepared(("norms", dtype, self.norms_of), measured)
        return fits_dtype

    def _measure(self, dtype: np.dtype) -> bool:
        xp = self.xp
        if self.packed is not None:
            self.norms = backend.move(self.packed.counts, xp).astype(np.float64)
            return True
        self.norms = self._per_row(lambda rows: self._norms(rows, dtype))
        low, high = SAFE_NORMS[dtype]
        suspects = xp.flatnonzero(~((self.norms >= low) & (self.norms <= high)))
        if self.integral or not len(suspects) or not self.width:
            return True
        powers = self._per_row(lambda rows: xp.log2(self._peaks(rows)), suspects)  # -inf for a zero row
        if len(broken := suspects[~(powers < np.inf)]):
            raise ValueError(f"{self.name} has NaN or infinity in row {int(broken[0])}; drop or fill such values")
        if not (is_scaled := powers > -np.inf).any():
            return True
        if dtype == np.float32:
            return False
        exponents = xp.zeros(self.n_rows, np.int32)
        exponents[suspects[is_scaled]] = powers[is_scaled].astype(np.int32)
        self.exponents = exponents
        self.norms[suspects] = self._per_row(lambda rows: self._norms(rows, dtype), suspects)
        return True


def median_row(sample: Array) -> Array:
    """The median of each feature, which a few outlying rows do not move. It is one of the values, so never rounded."""
    return backend.namespace(sample).sort(sample, axis=0)[len(sample) // 2]


def sample_of(rows: Rows, xp: Namespace) -> Array:
    """A few evenly spaced dense rows, as float64."""
    side = Side(rows, xp, squared_norms)
    return side.values(slice(None, None, -(-len(rows) // OFFSET_SAMPLE_ROWS)), slice(0, side.width))


def subtract_offset(sides: list[Side]) -> None:
    """Have the sides subtract a large common offset, which changes no distance but would cost a product digits."""
    xp, larger = sides[0].xp, max(sides, key=lambda side: side.n_rows).rows
    if any(side.packed for side in sides):
        return

    def offset_of(rows: Rows) -> Array | None:
        with np.errstate(all="ignore"):
            centre = median_row(sample := sample_of(rows, xp))
            spread = median_row(xp.square(sample - centre).sum(axis=1))
            return centre if OFFSET_SHARE * spread < xp.square(centre).sum() < np.inf else None

    offset = larger.prepared("offset", offset_of) if xp is backend.namespace(larger.anchor) else offset_of(larger)
    for side in sides:
        side.offset = offset


# A column goes through the dense product if, in this share of all pairs, both rows use it.
DENSE_COLUMN_SHARE = 0.004
SAMPLE_ROWS = 2000
# The most entries in a temporary array: a dense side made sparse, a table of columns, or a run of indices.
MAX_ENTRIES = 1 << 22

Locate = Callable[[np.ndarray], np.ndarray]


class SparseSide(Side):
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


def _as_side(rows: Rows, norms_of: NormsOf) -> Side:
    from scipy.sparse import csr_array

    if rows.is_sparse:
        return SparseSide(rows, norms_of)
    dense = Side(rows, np, norms_of)
    if dense.n_rows * dense.width > MAX_ENTRIES:
        return dense
    values = dense.block(slice(None), slice(0, dense.width), np.result_type(dense.data.dtype, np.float64))
    return SparseSide(Vectors.borrowed(csr_array(values), dense.name), norms_of)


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


def _shares(side: Side, locate: Locate, n_places: int) -> np.ndarray:
    """The share of rows that use each column, from a sample."""
    sample = side.data[:: -(-side.n_rows // SAMPLE_ROWS)]
    return np.bincount(locate(sample.indices) + 1, minlength=n_places + 1)[1:] / sample.shape[0]


def sparse_sides(sides: list[Rows], norms_of: NormsOf, repeatable: bool, all_columns: bool) -> list[Side]:
    """The sides of a product of which one at least is sparse.

    If `repeatable`, two sparse sides give each pair a sum that depends on no other row. Unless `all_columns`, their
    blocks leave out the columns that the smaller side does not use.
    """
    operands = [_as_side(rows, norms_of) for rows in sides]
    sparse = [side for side in operands if isinstance(side, SparseSide)]
    if len(sparse) < len(operands):
        return operands
    width, matrices = sides[0].shape[1], [side.data for side in sparse]
    needed = matrices if all_columns else [min(matrices, key=lambda matrix: matrix.nnz)]
    columns = reduce(np.union1d, map(_used_columns, needed))
    locate, n_dense = _locator(columns, np.arange(len(columns)), width), 0
    if not repeatable or all(side.integral for side in sparse):
        pair_shares = _shares(sparse[0], locate, len(columns)) * _shares(sparse[-1], locate, len(columns))
        busy = np.zeros(len(columns), bool)
        busy[np.flatnonzero(pair_shares > DENSE_COLUMN_SHARE)[:FEATURE_CHUNK]] = True
        n_dense = int(busy.sum())
        locate = _locator(columns, np.where(busy, busy.cumsum(), n_dense + (~busy).cumsum()) - 1, width)
    parts = [part for part in (slice(0, n_dense), slice(n_dense, len(columns))) if part.stop > part.start]
    for side in sparse:
        side.locate, side.dense_features, side.features = locate, slice(0, n_dense), parts or [slice(0, 0)]
    return operands
