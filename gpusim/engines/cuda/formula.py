"""The formula in one pass over a cuBLAS tile, for real vectors."""

import numpy as np

from ... import backend
from ...backend import Array
from ...metrics import Metric
from ..gemm.steps import Steps
from .launch import CudaKernel, formula_arguments, same

ROWS_PER_THREAD = 8  # as in kernels/apply_formula.cu


def formula_kernel(metric: Metric, dot: np.dtype, real: np.dtype, score: np.dtype) -> CudaKernel:
    return CudaKernel.of("apply_formula", metric, on_bits=False, Dot=dot, Real=real, Score=score)


class KernelSteps(Steps):
    def apply(self, metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
        if not (metric.compilable and _apply(metric, xy, xx, yy, n, out)):
            super().apply(metric, xy, xx, yy, n, out)


def _apply(metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> bool:
    """False if the kernel is unusable."""
    xp, kernel = backend.namespace(xy), formula_kernel(metric, xy.dtype, xx.dtype, out.dtype)

    def run(xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
        n_threads = -(-len(xx) // ROWS_PER_THREAD) * len(yy)
        arrays = {"xy": xy, "xx": xx, "yy": yy, "out": out}
        kernel.launch_each(xp, n_threads, **arrays, n_rows=len(xx), n_columns=len(yy), **formula_arguments(metric, n))

    def check() -> bool:
        rows = np.tri(19, 23, -1)[:, ::-1] * (np.arange(23) % 3 > 0)
        dots, norms = (rows @ rows[:11].T).astype(xy.dtype), rows.sum(axis=1).astype(xx.dtype)
        expected, found = np.empty(dots.shape, out.dtype), xp.empty(dots.shape, out.dtype)
        Steps().apply(metric, dots, norms, norms[:11], 23, expected)
        run(xp.asarray(dots), xp.asarray(norms), xp.asarray(norms[:11]), 23, found)
        return same([found], [expected])

    if usable := kernel.passes(xp, check):
        run(xy, xx, yy, n, out)
    return usable
