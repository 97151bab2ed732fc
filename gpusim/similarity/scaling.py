"""Scaling a similarity matrix to a unit diagonal."""

from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, DeviceOption
from ..fingerprints import Fingerprints, bits
from ..rows import as_numbers
from ..runtime.threads import run_tasks, spans

# Two diagonal entries within this range have a product that is a normal float64.
SAFE_DIAGONAL = (1e-150, 1e150)
TASK_ENTRIES = 1 << 21


def scaled_similarity_matrix(X: Any, *, device: DeviceOption = None) -> Array:
    """X[i, j] / sqrt(X[i, i] × X[j, j]), as a new array.

    `X` is square with a positive diagonal. It need not be symmetric, and may have negative entries. The
    result is float32 for float32 or float16 input, and float64 otherwise.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.scaled_similarity_matrix([[4, 3], [3, 9]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    matrix = as_numbers(X, "X")
    if matrix.shape == (0,):
        matrix = matrix.reshape(0, 0)
    if isinstance(matrix, Fingerprints) or matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"X must be a square matrix of similarities, but has shape {matrix.shape}")
    dtype = np.dtype(np.float32 if matrix.dtype in (np.float16, np.float32) else np.float64)
    placement, n = backend.place(device, matrix), matrix.shape[0]
    xp = placement.xp
    with placement.active():
        backend.require_room(placement.home, n * n * dtype.itemsize, "the scaled matrix", "Scale a part of X.")
        diagonal = backend.move(backend.widened(matrix.diagonal().copy()), xp)
        if len(bad := xp.flatnonzero(~(xp.isfinite(diagonal) & (diagonal > 0)))):
            at = int(bad[0])
            raise ValueError(f"X[{at}, {at}] is {float(diagonal[at])}, but the diagonal must be positive and finite")
        halves = None
        if not ((diagonal > SAFE_DIAGONAL[0]) & (diagonal < SAFE_DIAGONAL[1])).all():
            halves = xp.frexp(diagonal)[1] // 2
            diagonal = xp.ldexp(diagonal, -2 * halves)
        out = placement.home.empty((n, n), dtype)

        def scale(task: slice) -> None:
            step = bits.HOST_CHUNK // 2 // n if xp is np else n
            scratch = xp.empty((min(max(step, 1), task.stop - task.start), n))
            for rows in spans(task.stop, step, task.start):
                block = backend.move(matrix[rows].toarray() if backend.is_sparse(matrix) else matrix[rows], xp)
                block = backend.widened(block) if backend.flushes(block) else block
                if not xp.isfinite(block).all():
                    raise ValueError("X has NaN or infinity; drop or fill such values")
                if halves is not None:
                    block = xp.ldexp(block, -halves[rows, None] - halves)
                roots = xp.multiply(diagonal[rows, None], diagonal, out=scratch[: len(block)])
                out[rows] = placement.deliver(xp.divide(block, xp.sqrt(roots, out=roots), out=roots))

        run_tasks(scale, spans(n, TASK_ENTRIES // max(n, 1)), threads=None if xp is placement.home is np else 1)
    return out
