"""The similarity of two vectors."""

import math
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, Namespace
from ..engines import Job
from ..engines.gemm.operand import SAFE_NORMS
from ..fingerprints import Fingerprints, bits
from ..metrics import METRICS, Metric
from ..rows import as_numbers, as_operands
from ..runtime.threads import run_blas_tasks, run_tasks, spans

# Long vectors are converted in parts that fit the cache, and summed in tasks of several parts.
PART, TASK = 1 << 16, 1 << 20
BOOL, FLOAT64 = np.dtype(bool), np.dtype(np.float64)
LOW, HIGH = SAFE_NORMS[FLOAT64]

Sums = tuple[float, ...]


def _sums(xp: Namespace, a: Array, b: Array, metric: Metric) -> Sums | None:
    """The formula's arguments for two 1-D arrays, or None if they do not suit the metric."""
    if metric.masked:
        if (mask := bits.as_bits(a)) is None or not b.min() >= 0:
            return None
        inside = b[mask.view(bool)]
        with np.errstate(over="ignore"):
            total, xy = float(b.sum(dtype=FLOAT64)), float(inside.sum(dtype=FLOAT64))
        return xy, len(inside), total, int(xp.count_nonzero(inside))
    all_bits = a.dtype is b.dtype is BOOL
    if not all_bits and (metric.bits_only or (len(a) >= PART and a.dtype.kind != "f" != b.dtype.kind)):
        if (a_bits := bits.as_bits(a)) is not None and (b_bits := bits.as_bits(b)) is not None:
            a, b, all_bits = a_bits, b_bits, True
        elif metric.bits_only:
            return None
    if all_bits:
        return float(xp.count_nonzero(a & b)), float(xp.count_nonzero(a)), float(xp.count_nonzero(b)), len(a)
    if not a.dtype is b.dtype is FLOAT64:
        a, b = a.astype(FLOAT64), b.astype(FLOAT64)
    return float(xp.vdot(a, b)), float(xp.vdot(a, a)), float(xp.vdot(b, b)), len(a)


def _long_sums(xp: Namespace, a: Array, b: Array, metric: Metric) -> Sums | None:
    if a.dtype is b.dtype is FLOAT64 and not (metric.masked or metric.bits_only):
        return _sums(xp, a, b, metric)  # nothing to convert, and BLAS has its own threads
    parts = spans(len(a), PART if xp is np else bits.DEVICE_CHUNK)
    sums: list[Any] = [None] * len(parts)

    def work(task: slice) -> None:
        sums[task] = [_sums(xp, a[part], b[part], metric) for part in parts[task]]

    tasks = spans(len(parts), TASK // PART)
    if xp is np:
        run_blas_tasks(work, tasks)
    else:
        run_tasks(work, tasks, threads=1)
    return None if None in sums else tuple(map(sum, zip(*sums, strict=True)))


def _direct(xp: Namespace, a: Array, b: Array, metric: Metric) -> float | None:
    """The score of two ordinary dense vectors; None for those that need an engine's scaling or messages."""
    if a.itemsize > 8 or b.itemsize > 8:  # a long double may be out of float64's range
        return None
    sums = _sums(xp, a, b, metric) if len(a) <= PART else _long_sums(xp, a, b, metric)
    if sums is None:
        return None
    xy, xx, yy, n = sums
    if not (LOW <= xx <= HIGH or (xx == 0 and not a.any())) or not (LOW <= yy <= HIGH or (yy == 0 and not b.any())):
        return None
    score = metric.formula(xy, xx, yy, n)
    return score if -1 <= score <= 1 else math.copysign(1, score)


def _is_dense(numbers: Any) -> bool:
    return isinstance(numbers, np.ndarray) or backend.on_device(numbers)


def _one_vector(numbers: Any, name: str) -> Any:
    if len(numbers.shape) == 1:
        return numbers
    if len(numbers.shape) == 2 and numbers.shape[0] == 1:
        if isinstance(numbers, Fingerprints):
            return numbers
        return numbers[0] if _is_dense(numbers) else numbers
    raise ValueError(f"{name} must be one vector, but has shape {numbers.shape}; use pairwise_similarity for rows")


def _score(a: Any, b: Any, metric: Metric, device: str | None) -> float:
    if _is_dense(a) and type(a) is type(b) and a.shape == b.shape and a.size:
        placement = backend.place(device, a, b)
        with placement.active():
            score = _direct(placement.xp, backend.move(a, placement.xp), backend.move(b, placement.xp), metric)
        if score is not None:
            return score
    a, b = (vector[None] if _is_dense(vector) else vector for vector in (a, b))
    operands = as_operands(a, b, metric, ("a", "b"))
    placement, out = engines.place(device, operands), np.empty((1, 1))
    with placement.active():
        engines.Gemm().matrix(Job(operands.x, operands.y, False, operands.metric, placement.xp), out)
    return float(out[0, 0])


def _vector_score(a: Any, b: Any, name: str, device: str | None) -> float:
    if (  # the usual call, which takes less time than the general checks would
        type(a) is type(b) is np.ndarray
        and a.ndim == b.ndim == 1
        and len(a) == len(b) > 0
        and a.dtype.kind in "biuf"
        and b.dtype.kind in "biuf"
        and backend.device_name(device) in ("auto", "cpu")
        and (score := _direct(np, a, b, METRICS[name])) is not None
    ):
        return score
    return _score(_one_vector(as_numbers(a, "a"), "a"), _one_vector(as_numbers(b, "b"), "b"), METRICS[name], device)


def cosine(a: Any, b: Any, *, device: str | None = None) -> float:
    """The cosine of two vectors, a·b / sqrt(a·a × b·b), within [−1, 1]; 0 if either is zero.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.cosine([3, 4], [4, 3])
    0.96
    """
    return _vector_score(a, b, "cosine", device)


def dice(a: Any, b: Any, *, device: str | None = None) -> float:
    """The Dice coefficient of two vectors, 2 a·b / (a·a + b·b); 0 if both are zero.

    Signed data may score below 0.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.dice([3, 1, 0], [2, 1, 1])
    0.875
    """
    return _vector_score(a, b, "dice", device)


def tanimoto(a: Any, b: Any, *, device: str | None = None) -> float:
    """The Tanimoto coefficient of two vectors, a·b / (a·a + b·b − a·b); 0 if both are zero.

    The formula is the same for counts and reals. RDKit's form for counts, Σmin / Σmax, is another metric.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.tanimoto([1, 1, 0, 0], [1, 1, 1, 1])
    0.5
    """
    return _vector_score(a, b, "tanimoto", device)


def modified_tanimoto(a: Any, b: Any, *, device: str | None = None) -> float:
    """The modified Tanimoto coefficient of two bit vectors (Fligner, Verducci and Blower 2002).

    It is (2 − p)/3 × T1 + (1 + p)/3 × T0, where p is the share of bits set in the two, T1 is the Tanimoto
    coefficient of their ones, and T0 that of their zeros. A T of 0/0 is 1, so two zero vectors score 1.

    Examples
    --------
    >>> import gpusim
    >>> round(gpusim.modified_tanimoto([1, 0, 1], [0, 1, 1]) * 27, 12)
    4.0
    """
    return _vector_score(a, b, "modified_tanimoto", device)


def continuous_dice(a: Any, b: Any, *, device: str | None = None) -> float:
    """The continuous Dice coefficient of a 0/1 mask `a` and a map `b` ≥ 0 of one shape (Shamir et al. 2018).

    It is 2 Σab / (c Σa + Σb), where c = Σab / Σ a·sign(b) is the mean of `b` over the overlap; 0 with no
    overlap. It is not symmetric. c assumes that `b` is exactly 0 outside the prediction, so zero the small
    values of a softmax first.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.continuous_dice([[1, 1], [0, 0]], [[0.5, 0.25], [0, 0]])
    1.0
    """
    a, b = as_numbers(a, "a"), as_numbers(b, "b")
    if a.shape != b.shape and a.shape != (1, *b.shape) and b.shape != (1, *a.shape):
        raise ValueError(f"a has shape {a.shape} and b has shape {b.shape}; they must have one shape")
    if _is_dense(a) and _is_dense(b) and a.flags.f_contiguous and b.flags.f_contiguous:
        a, b = a.T, b.T  # medical volumes are often in Fortran order, and need no copy
    return _score(_flattened(a), _flattened(b), METRICS["continuous_dice"], device)


def _flattened(numbers: Any) -> Any:
    if isinstance(numbers, Fingerprints):
        numbers = numbers.to_dense()
    return numbers.ravel() if _is_dense(numbers) else numbers.reshape(1, -1)
