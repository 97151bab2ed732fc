"""Similarity and distance matrices, and scaling one to a unit diagonal."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from . import backend, engines
from .backend import Array, DeviceOption
from .engines import Job
from .fingerprints import Fingerprints, bits
from .metrics import Metric, MetricOption, resolve, resolve_similarity
from .rows import as_numbers, as_operands
from .runtime.disk import reserve
from .runtime.progress import ProgressOption, reporting
from .runtime.threads import run_tasks, spans

TOO_LARGE_ADVICE = "Pass out= with a numpy.memmap, or use top_k or threshold_search, which need no matrix."
# A packed copy larger than this is made a block at a time, to bound the memory beyond input and output.
MAX_PACKED_BYTES = 72 << 20


def pairwise_similarity(
    X: Any,
    Y: Any | None = None,
    *,
    metric: MetricOption = "tanimoto",
    dtype: Any = None,
    out: Array | None = None,
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """The similarity of every row of `X` to every row of `Y`.

    Parameters
    ----------
    X, Y : containers, 2-D arrays, sparse matrices or lists of RDKit vectors
        Rows of one width. Without `Y`, `X` is compared with itself: the matrix is exactly symmetric for a
        symmetric metric. The diagonal is 1, except for "dot", a `Metric`, and zero rows, which score as two zero
        vectors do.
    metric : "tanimoto", "dice", "cosine", "dot", "modified_tanimoto", "continuous_dice", Tversky or Metric
        See the function of each name for its formula; "dot" is the dot product. For "continuous_dice", `X` holds the
        masks. `pairwise_distance`, the searches and the clustering functions also take "euclidean".
    dtype : float32 or float64, optional
        By default that of `out`; else float32 for float32 or float16 input, and float64 for any other.
    out : array, optional
        Where to write. A `numpy.memmap` holds a matrix larger than memory; its room on the disk is reserved first.
    device : "auto", "cpu" or "cuda", optional
        Where to compute. The result is where the input lives.
    progress : bool or callable
        True draws a bar on standard error. A function is called with the fraction done.

    Returns
    -------
    array, shape (len(X), len(Y))

    Examples
    --------
    >>> import gpusim
    >>> gpusim.pairwise_similarity([[1, 1, 0, 0], [1, 1, 1, 1]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    return _matrix(X, Y, resolve_similarity(metric, "pairwise_similarity"), dtype, out, False, device, progress)


def pairwise_distance(
    X: Any,
    Y: Any | None = None,
    *,
    metric: MetricOption = "tanimoto",
    dtype: Any = None,
    condensed: bool = False,
    out: Array | None = None,
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """1 − similarity, or with `metric="euclidean"` that distance, for every row of `X` and every row of `Y`.

    Named metrics give no negative distance, and without `Y` the diagonal is 0, for zero rows too.
    `condensed=True` gives the upper triangle in the order of SciPy's `pdist`; it needs a symmetric metric and no `Y`.
    The other arguments are those of `pairwise_similarity`.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.pairwise_distance([[1, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]], condensed=True)
    array([0.5 , 0.5 , 0.75])
    """
    if condensed and Y is not None:
        raise ValueError("condensed=True holds one triangle of X against itself; leave out Y")
    return _matrix(X, Y, resolve(metric).as_distance(), dtype, out, condensed, device, progress)


def pairwise_similarity_bit(
    X: Any, metric: MetricOption = "tanimoto", *, device: DeviceOption = None, progress: ProgressOption = False
) -> Array:
    """The float64 similarity matrix of `X` against itself, under Selector's name. `X` need not be bits.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.pairwise_similarity_bit([[1, 1, 1, 0], [1, 0, 0, 0]], "dice")
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    return pairwise_similarity(X, metric=metric, dtype=np.float64, device=device, progress=progress)


def _checked_out(out: Any, shape: tuple[int, ...], inputs: list[Any]) -> Array:
    if not (isinstance(out, np.ndarray) or backend.on_device(out)):
        raise TypeError(f"out must be a NumPy or CuPy array, not a {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only; open a memmap with mode 'w+' or 'r+'")
    xp = backend.namespace(out)
    for data in inputs:
        if isinstance(data, xp.ndarray) and xp.may_share_memory(out, data):
            raise ValueError("out overlaps the input, which it would overwrite; pass a separate array")
    return np.asarray(out) if xp is np else out


def _score_dtype(dtype: Any, out: Array | None, default: np.dtype) -> np.dtype:
    chosen = np.dtype(dtype if dtype is not None else default if out is None else out.dtype)
    if chosen not in (np.float32, np.float64):
        raise TypeError(f"{'out' if dtype is None else 'dtype'} must be float32 or float64, not {chosen}")
    if out is not None and out.dtype != chosen:
        raise TypeError(f"out is {out.dtype} but dtype is {chosen}; leave out dtype")
    return chosen


def _matrix(
    X: Any,
    Y: Any | None,
    metric: Metric,
    dtype: Any,
    out: Array | None,
    condensed: bool,
    device: DeviceOption,
    progress: ProgressOption,
) -> Array:
    operands = as_operands(X, Y, metric, max_packed_bytes=MAX_PACKED_BYTES)
    if condensed:
        operands.metric.require_symmetric("condensed=True")
    n = len(operands.x)
    shape = (n * (n - 1) // 2,) if condensed else (n, len(operands.y))
    target = None if out is None else _checked_out(out, shape, [X, Y, operands.x.anchor, operands.y.anchor])
    dtype = _score_dtype(dtype, target, operands.dtype)
    if isinstance(target, np.ndarray):
        reserve(target, "out")
    n_bytes = math.prod(shape) * dtype.itemsize
    placement = engines.place(device, operands, n_bytes, dtype=dtype)
    with placement.active(), reporting(progress, "matrix") as advance:
        if target is None:
            backend.require_room(placement.home, n_bytes, f"a {n:,} × {len(operands.y):,} matrix", TOO_LARGE_ADVICE)
            target = placement.home.empty(shape, dtype)
        job = Job(*operands[:4], placement.xp, advance)
        if not target.size:
            engines.check_values(job)
        elif target.flags.f_contiguous and not target.flags.c_contiguous and job.metric.symmetric:
            engines.fill(replace(job, x=job.y, y=job.x), target.T)
        else:
            engines.fill(job, target)
    return target if out is None else out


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
