"""The `gemm` engine's steps besides the product, each compiled to one pass."""

from typing import Any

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


@Kernel
def _row_dots(a: Array, b: Array, terms: Array, sums: Array) -> None:
    """Adds in the order of `row_sums`."""
    for row in range(len(a)):
        p, q, width = a[row], b[row], len(terms)
        for at in range(width):
            terms[at] = p[at] * q[at]
        while width > 1:
            half = width // 2
            width -= half
            upper = terms[width:]
            for at in range(half):
                terms[at] += upper[at]
        sums[row] = terms[0]


class CompiledSteps(Steps):
    integer_dots = staticmethod(integer_dots.integer_dots) if integer_dots.AVAILABLE else None

    def apply(self, metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
        if not metric.compilable:
            return super().apply(metric, xy, xx, yy, n, out)
        bounds = map(xx.dtype.type, metric.bounds)
        return _apply(formula_for(metric, n, xx.dtype), xy, xx, yy, *bounds, *flat_view(out))

    def pair_sums(self, a: Any, b: Any) -> Array:
        if not (type(a) is type(b) is np.ndarray and a.size):
            return super().pair_sums(a, b)
        sums, terms = np.empty((3, len(a))), np.empty(a.shape[1])
        for p, q, target in zip((a, a, b), (b, a, b), sums, strict=True):
            _row_dots(p, q, terms, target)
        return sums
