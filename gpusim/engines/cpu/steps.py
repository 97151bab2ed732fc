"""The `gemm` engine's steps besides the product, each compiled to one pass."""

import numpy as np

from ...metrics import Metric
from ...runtime.jit import Kernel
from ..gemm.steps import Steps
from . import integer_dots
from .formula import KernelFormula, formula_for, score
from .simd import LINE_BYTES, flat_view, transpose_square

Array = np.ndarray


@Kernel
def _mirror(out: Array, top: int, bottom: int, left: int, right: int) -> None:
    n, side = len(out), LINE_BYTES // out.itemsize
    for column in range(left, right, side):
        for row in range(top, min(bottom, column + side), side):
            if row + side <= min(bottom, column) and column + side <= right:
                transpose_square(out, row * n + column, column * n + row, n)
                continue
            for j in range(column, min(column + side, right)):
                for i in range(row, min(row + side, bottom, j)):
                    out[j, i] = out[i, j]


def mirror(out: Array, rows: slice, columns: slice) -> None:
    """A `Mirror` that transposes a cache line's square at a time, in registers."""
    _mirror(out, rows.start, rows.stop, columns.start, columns.stop)


@Kernel
def _apply(
    formula: KernelFormula, xy: Array, xx: Array, yy: Array, low: float, high: float, out: Array, step: int
) -> None:
    for row in range(len(xx)):
        norm, dots, scores = xx[row], xy[row], out[row * step :]
        for column in range(len(yy)):
            scores[column] = min(max(score(formula, dots[column], norm, yy[column]), low), high)


class CompiledSteps(Steps):
    integer_dots = staticmethod(integer_dots.integer_dots) if integer_dots.AVAILABLE else None

    def apply(self, metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
        if not metric.compilable:
            return super().apply(metric, xy, xx, yy, n, out)
        bounds = map(xx.dtype.type, metric.bounds)
        return _apply(formula_for(metric, n, xx.dtype), xy, xx, yy, *bounds, *flat_view(out))
