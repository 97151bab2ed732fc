"""The product of two sparse sides, with the sums of SciPy's.

A panel of library rows is made dense, with one line for each column that any of them uses. A query then adds up the
lines of its own columns, for the whole panel at once: a few vector instructions for each of its entries, where a sparse
product spends several scalar ones on each match.
"""

from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...data.container import frozen
from ...runtime.intrinsics import Typed
from ...runtime.jit import Kernel
from ...runtime.threads import get_num_threads
from ...tiles.job import FLOAT32, FLOAT64, Job, length
from ...tiles.sides import MAX_ENTRIES
from ...tiles.stream import Shape
from .reals import KernelProduct
from .simd import I64, Emitter, aligned_empty

Array = np.ndarray
Csr = tuple[Array, Array, Array]  # indptr, indices and values

PANEL = 64
MIN_QUERIES = 16  # fewer do not repay making the panels
TILE_ROWS, TILE_ENTRIES = 1024, 1 << 19
MAX_PANEL_BYTES = 64 << 20


@intrinsic
def _add_lines(_: Any, lines: Any, line_of: Any, columns: Any, values: Any, out: Any) -> Typed:
    """Set `out` to the sum of each column's line times its value, in float64 and in order."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit, reals = Emitter(context, builder), ir.VectorType(ir.DoubleType(), PANEL)
        stored, total = (
            ir.VectorType(context.get_value_type(lines.dtype), PANEL),
            cgutils.alloca_once_value(builder, reals(None)),
        )

        def element(kind: Any, array: Any, at: Any, to: Any) -> Any:
            return context.cast(builder, builder.load(emit.address(kind, array, at)), kind.dtype, to)

        with cgutils.for_range(builder, context.make_array(columns)(context, builder, args[2]).nitems) as loop:
            number = element(line_of, args[1], element(columns, args[2], loop.index, types.int64), types.int64)
            line = emit.load(emit.address(lines, args[0], builder.mul(number, I64(PANEL))), 0, stored)
            line = line if stored == reals else builder.fpext(line, reals)
            # The product of two float32 values is exact, so fusing it with the sum changes nothing.
            flags = ["contract"] if lines.dtype == values.dtype == types.float32 else []
            value = emit.splat(element(values, args[3], loop.index, types.float64), reals)
            builder.store(builder.fadd(builder.load(total), builder.fmul(line, value, flags=flags), flags=flags), total)
        emit.store(builder.load(total), emit.address(out, args[4], I64(0)), 0)

    return types.void(lines, line_of, columns, values, out), build


@Kernel
def _multiply(x: Csr, y: Csr, lines: Array, line_of: Array, sums: Array, out: Array) -> None:
    """`line_of` gives each column's line, and is all zeros before and after. Line 0 holds zeros."""
    (x_starts, x_columns, x_values), (y_starts, y_columns, y_values) = x, y
    for first in range(0, out.shape[1], PANEL):
        size, n_lines = min(PANEL, out.shape[1] - first), 1
        for lane in range(size):
            for entry in range(y_starts[first + lane], y_starts[first + lane + 1]):
                column = np.uint64(y_columns[np.uint64(entry)])
                if not line_of[column]:
                    line_of[column], line = n_lines, lines[n_lines]
                    for at in range(PANEL):
                        line[at] = 0
                    n_lines += 1
                lines[np.uint64(line_of[column]), lane] = y_values[np.uint64(entry)]
        for row in range(len(out)):
            entries, target = slice(x_starts[row], x_starts[row + 1]), out[row, first:]
            _add_lines(lines, line_of, x_columns[entries], x_values[entries], sums)
            for lane in range(size):
                target[lane] = sums[lane]
        for column in y_columns[y_starts[first] : y_starts[first + size]]:
            line_of[np.uint64(column)] = 0


def _stored(matrix: Any) -> Csr:
    indptr, indices, values = (frozen(array.view()) for array in (matrix.indptr, matrix.indices, matrix.data))
    return indptr, indices, values


class SparseProduct(KernelProduct):
    @staticmethod
    def suits(job: Job) -> bool:
        if not (job.x.is_sparse and job.y.is_sparse and len(job.x) >= MIN_QUERIES and job.x.shape[1] <= MAX_ENTRIES):
            return False
        return all(rows.arrays[0].dtype.itemsize <= 8 and rows.arrays[0].dtype.isnative for rows in (job.x, job.y))

    @cached_property
    def _n_lines(self) -> int:
        """The most that a panel needs, or 0 if the kernel cannot serve."""
        n_lines = 1 + min(self.y.width, PANEL * int(np.diff(self.y.data.indptr).max()))
        return n_lines if self.x.is_as_stored and self.y.is_as_stored and 8 * PANEL * n_lines <= MAX_PANEL_BYTES else 0

    def shape(self, in_place: bool = False) -> Shape:
        if not self._n_lines or self.job.mirrored:
            return super().shape(in_place)
        n_strips = -(-self.x.n_rows // TILE_ROWS)
        n_strips += -n_strips % get_num_threads() if self.x.n_rows > TILE_ROWS // 2 else 0
        height = -(-self.x.n_rows // n_strips)
        return height, max(1, TILE_ENTRIES // height // PANEL) * PANEL

    def dots(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        if not self._n_lines:
            return super().dots(rows, columns, out)
        (x_starts, *x), (y_starts, *y) = _stored(self.x.data), _stored(self.y.data)
        dtype = FLOAT32 if np.can_cast(self.y.data.dtype, FLOAT32) else FLOAT64
        lines = self.kept_for_thread("lines", lambda: aligned_empty(self._n_lines * PANEL, dtype).reshape(-1, PANEL))
        lines[0], line_of = 0, self.kept_for_thread("line of", lambda: np.zeros(self.y.width, np.int32))
        out = self.scratch("dots", (length(rows), length(columns)), self.precision.dots)
        _multiply((x_starts[rows.start :], *x), (y_starts[columns.start :], *y), lines, line_of, np.empty(PANEL), out)
        return out
