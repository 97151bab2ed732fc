"""A formula's arguments `(xy, xx, yy, n)` for each row of one tile with the same row of another, in array code."""

from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...container import Arrays
from ...fingerprints import bits
from ...metrics import Metric

Sums = tuple[Any, Any, Any, Any]  # each a number, or an array with one for each row

BOOL, FLOAT64 = np.dtype(bool), np.dtype(np.float64)
# Integers this long are first tried as bits, which are faster to count than to widen.
LONG = 1 << 15


def _counts(flags: Array) -> Any:
    if flags.size == flags.shape[-1]:  # NumPy counts a whole array far faster than along an axis
        return backend.namespace(flags).count_nonzero(flags)
    return flags.view(np.uint8).sum(axis=1, dtype=np.uint32)


def wide(values: Array) -> Array:
    return values if values.dtype is FLOAT64 or values.dtype.itemsize > 8 else backend.widened(values)


def dense(a: Array, b: Array, metric: Metric) -> Sums | None:
    """For two tiles, or two 1-D NumPy arrays. None if their values do not suit the metric."""
    count, dot = np.count_nonzero if a.ndim == 1 else _counts, backend.row_dots
    if metric.masked:
        b = b if type(b) is np.ndarray else wide(b)
        if (mask := bits.as_bits(a)) is None or b.min() < 0:
            return None
        with np.errstate(all="ignore"):
            # Of one row, taking the values is faster than clearing the others.
            inside = b[mask.view(bool)] if a.size == a.shape[-1] else b * mask
            xy, total = (values.sum(axis=-1, dtype=np.promote_types(b.dtype, FLOAT64)) for values in (inside, b))
        return xy, count(mask), total, count(inside > 0)
    all_bits = a.dtype is b.dtype is BOOL
    if not all_bits and (metric.bits_only or (a.size >= LONG and a.dtype.kind != "f" != b.dtype.kind)):
        if (a_bits := bits.as_bits(a)) is not None and (b_bits := bits.as_bits(b)) is not None:
            a, b, all_bits = a_bits, b_bits, True
        elif metric.bits_only:
            return None
    if all_bits:
        return count(a & b), count(a), count(b), a.shape[-1]
    if not a.dtype is b.dtype is FLOAT64:
        a, b = wide(a), wide(b)
    return dot(a, b), dot(a, a), dot(b, b), a.shape[-1]


def packed(a: Array, b: Array, n_bits: int) -> Sums:
    return bits.count(a & b), bits.count(a), bits.count(b), n_bits


def sparse(a: Any, b: Any, metric: Metric) -> Sums | None:
    """For canonical CSR matrices, which `as_operands` has checked for bits."""
    a, b = (matrix.astype(np.result_type(matrix.dtype, FLOAT64), copy=False) for matrix in (a, b))
    if not metric.masked:
        return a.multiply(b).sum(axis=1), a.multiply(a).sum(axis=1), b.multiply(b).sum(axis=1), a.shape[1]
    inside = a.multiply(b)
    return None if (b.data < 0).any() else (inside.sum(axis=1), a.sum(axis=1), b.sum(axis=1), np.diff(inside.indptr))


def counted(a: Arrays, b: Arrays, as_values: bool) -> Sums:
    """For the arrays of `CountFingerprints`: Σ min and the totals, or `as_values`, the dot products."""
    (a_starts, a_keys, a_values), (b_starts, b_keys, b_values) = a, b
    xp, n_rows = backend.namespace(a_keys), len(a_starts) - 1
    a_rows, b_rows = (
        starts.searchsorted(xp.arange(len(keys)), "right") - 1
        for starts, keys in ((a_starts, a_keys), (b_starts, b_keys))
    )
    x, y = a_values.astype(FLOAT64), b_values.astype(FLOAT64)

    def totals(rows: Array, values: Array) -> Array:
        return xp.bincount(rows, values, n_rows) if len(rows) else xp.zeros(n_rows)

    shared = xp.zeros(len(x))
    if len(x) and len(y):
        # All of a's keys are sought at once, each within its own row of b: `at` ends on the last that is not greater.
        at, end = b_starts[a_rows] - 1, b_starts[a_rows + 1]
        first = at + 1
        for power in reversed(range(int((end - first).max()).bit_length())):
            ahead = xp.minimum(at + (1 << power), end - 1)
            at = xp.where(b_keys[ahead] <= a_keys, ahead, at)
        shared = y[at] * ((at >= first) & (b_keys[at] == a_keys))
    xy, xx, yy = (x * shared, x * x, y * y) if as_values else (xp.minimum(x, shared), x, y)
    return totals(a_rows, xy), totals(a_rows, xx), totals(b_rows, yy), 0
