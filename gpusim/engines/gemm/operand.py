"""One side of a product: its rows as float tiles, scaled where their squares would leave the float range."""

from collections.abc import Callable
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Matrix, Namespace
from ...fingerprints import Fingerprints, bits
from ...rows import Rows
from ...runtime.threads import run_tasks, spans
from ..base import wait
from .steps import row_sums

# Longer sums go in parts that add up in float64, which bounds both float32's error and a tile's size.
FEATURE_CHUNK = 4096
# Squared norms within these bounds can be multiplied with each other.
SAFE_NORMS = {np.dtype(np.float32): (1e-17, 1e17), np.dtype(np.float64): (1e-140, 1e140)}
TINIEST = np.nextafter(0.0, 1.0)


# norms_of(block, name) gives what the formula takes of each row alone. It may refuse the argument `name`.
NormsOf = Callable[[Any, str], Array]


def squared_norms(block: Any, name: str) -> Array:
    if backend.is_sparse(block):
        return row_sums(block.power(2))
    return backend.row_dots(block, block)


class Operand:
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

    @cached_property
    def features(self) -> list[slice]:
        """The parts in which a row is read."""
        return spans(self.width, FEATURE_CHUNK) or [slice(0, 0)]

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
        # A value keeps its sign, however small beside the others.
        return self.xp.where((scaled == 0) & (values != 0), self.xp.copysign(TINIEST, values), scaled)

    def block(self, rows: Any, features: slice, dtype: np.dtype) -> Any:
        """The chosen rows (a slice or an index array) over one of `features`, as floats."""
        block = self._stored(rows, features)
        block = backend.widened(block) if dtype == np.float64 and backend.flushes(block) else block
        if self.exponents is not None:
            block = self._scaled(block, self.exponents[rows, None])
        return self.xp.ascontiguousarray(block, dtype)

    def _peaks(self, rows: Array) -> Array:
        blocks = (self._stored(rows, features) for features in self.features)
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
        if self.packed or self.xp is not backend.namespace(self.data):
            return self._measure(dtype)

        def measured(_: Rows) -> tuple[bool, Array, Array | None]:
            is_held = self._measure(dtype)
            wait(self.xp)  # a later call may be on another stream
            return is_held, self.norms, self.exponents

        is_held, self.norms, self.exponents = self.rows.prepared(("norms", dtype, self.norms_of), measured)
        return is_held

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
