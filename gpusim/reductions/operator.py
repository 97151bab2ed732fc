"""The similarity matrix as a linear operator."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption
from ..engines import Job, Tiles
from ..metrics import MetricOption, resolve_similarity
from ..rows import Operands, Rows, Vectors, as_operands
from ..runtime.progress import ProgressOption, reporting

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


def similarity_operator(
    X: Any,
    Y: Any | None = None,
    *,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> "LinearOperator":
    """The matrix K of `pairwise_similarity`, as an operator that never stores it: `K @ V` and `K.T @ V`.

    It is SciPy's `LinearOperator`, or CuPy's for input on a GPU, so it works in their `cg` and `eigsh`. Each
    product scores all pairs anew, for all the columns of `V` at once. It keeps a copy of an array, so later changes
    to that have no effect; a container is not copied. The arguments are those of `pairwise_similarity`.

    Examples
    --------
    >>> import gpusim, numpy as np
    >>> K = gpusim.similarity_operator([[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]])
    >>> K @ np.ones(3)
    array([1.5 , 1.75, 1.25])
    """
    operands = as_operands(X, Y, resolve_similarity(metric, "similarity_operator"))
    placement = backend.place(device, operands.x.anchor, operands.y.anchor)
    with placement.active():
        engines.check_values(Job(*operands[:4], placement.xp))
    x = _unchanging(operands.x)
    operands = operands._replace(x=x, y=x if operands.is_self else _unchanging(operands.y))
    times, transposed = (partial(_product, operands, flip, device, progress) for flip in (False, True))
    linalg = import_module("scipy.sparse.linalg" if placement.home is np else "cupyx.scipy.sparse.linalg")
    shape = len(operands.x), len(operands.y)
    return linalg.LinearOperator(shape, times, transposed, times, operands.dtype, transposed)


def _unchanging(rows: Rows) -> Rows:
    if not (isinstance(rows, Vectors) and rows.is_borrowed):
        return rows
    advice = "gpusim index turns a .npy file into one that gpusim.load maps, which needs no copy."
    with backend.place("auto", rows.anchor).active():
        backend.require_room(backend.namespace(rows.anchor), rows.nbytes, f"the operator's copy of {rows.name}", advice)
    return Vectors(rows).as_argument(rows.name, rows.all_bits)


def _product(operands: Operands, transposed: bool, device: DeviceOption, progress: ProgressOption, V: Array) -> Array:
    V = backend.as_array(V, "V")
    if V.dtype.kind not in "biufc":
        raise TypeError(f"V must be a dense array of numbers, not of {V.dtype}")
    dtype = np.result_type(operands.dtype, V.dtype)
    precision = np.dtype(np.float32 if np.finfo(dtype).bits == 32 else np.float64)
    placement = engines.place(device, operands, 2 * V.nbytes, dtype=precision)
    shape = len(operands.y if transposed else operands.x), *V.shape[1:]
    with placement.active(), reporting(progress, "product") as advance:
        if not (V.size and shape[0]):
            return placement.home.zeros(shape, dtype)
        job = Job(*operands[:4], placement.xp, advance)
        total = engines.reduce(job, precision, partial(_multiply, V.astype(dtype, copy=False), transposed))
        return placement.deliver(total.astype(dtype, copy=False).reshape(shape))


def _multiply(V: Array, transposed: bool, tiles: Tiles) -> Array:
    job, across = tiles.job, backend.move(V.reshape(len(V), -1), tiles.xp).T.copy()
    total = tiles.xp.zeros((len(job.y if transposed else job.x), len(across)), np.result_type(V.dtype, np.float64))

    def multiply(rows: slice, columns: slice) -> Callable[[], None]:
        wants_rows, wants_columns = job.mirrored or not transposed, job.mirrored or transposed
        factors = across[:, columns] if wants_rows else None, across[:, rows] if wants_columns else None
        of_rows, of_columns = tiles.products(rows, columns, *factors)

        def add() -> None:
            if wants_rows:
                total[rows] += of_rows
            if wants_columns:
                first = max(columns.start, rows.stop) if job.mirrored else columns.start  # past the diagonal's square
                total[first : columns.stop] += of_columns[first - columns.start :]

        return add

    engines.walk(tiles, multiply, job.mirrored, calls_blas=True)
    return total
