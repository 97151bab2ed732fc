"""The sums of `pair_sums.py`, each in one compiled pass. They write the rows xy, xx, yy and n of `out`."""

import numpy as np

from ...runtime.intrinsics import popcount
from ...runtime.jit import Kernel
from .real_kernels import add_product, as_float, readable

# An int32 holds this many products of bytes.
RUN = 1 << 15


@Kernel
def _dots(a: np.ndarray, b: np.ndarray, zero: np.number, out: np.ndarray) -> None:
    for row in range(len(a)):
        out[0, row], out[1, row], out[2, row], out[3, row] = 0, 0, 0, a.shape[1]
        for start in range(0, a.shape[1], RUN):
            x, y = a[row, start : start + RUN], b[row, start : start + RUN]
            xy = xx = yy = zero
            for at in range(len(x)):
                xy = add_product(xy, x[at], y[at])
                xx = add_product(xx, x[at], x[at])
                yy = add_product(yy, y[at], y[at])
            out[0, row] += xy
            out[1, row] += xx
            out[2, row] += yy


def dots(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    _dots(readable(a), readable(b), np.int32(0) if a.itemsize == b.itemsize == 1 else 0.0, out)


@Kernel
def _masked(masks: np.ndarray, maps: np.ndarray, out: np.ndarray) -> int:
    n_faults = 0
    for row in range(len(masks)):
        x, y = masks[row], maps[row]
        xy = x_sum = y_sum = overlap = 0.0
        for at in range(len(x)):
            inside, value = as_float(x[at]), as_float(y[at])
            xy, overlap = add_product(xy, inside, value), add_product(overlap, inside if value > 0 else 0.0, 1.0)
            x_sum, y_sum = add_product(x_sum, inside, 1.0), add_product(y_sum, value, 1.0)
            n_faults += ((inside != 0) & (inside != 1)) | (value < 0)
        out[0, row], out[1, row], out[2, row], out[3, row] = xy, x_sum, y_sum, overlap
    return n_faults


def masked(masks: np.ndarray, maps: np.ndarray, out: np.ndarray) -> bool:
    """False unless the masks are 0 and 1, and no value of the maps is negative."""
    return not _masked(readable(masks), readable(maps), out)


@Kernel
def common_bits(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(a)):
        x, y = a[row], b[row]
        xy = xx = yy = 0
        for at in range(len(x)):
            xy, xx, yy = xy + popcount(x[at] & y[at]), xx + popcount(x[at]), yy + popcount(y[at])
        out[0, row], out[1, row], out[2, row] = xy, xx, yy


@Kernel
def common_counts(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...], as_values: bool, out: np.ndarray) -> None:
    (a_starts, a_keys, a_values), (b_starts, b_keys, b_values) = a, b
    for row in range(len(a_starts) - 1):
        i, j, xy = a_starts[row], b_starts[row], 0.0
        while i < a_starts[row + 1] and j < b_starts[row + 1]:
            x_key, y_key, x, y = a_keys[i], b_keys[j], float(a_values[i]), float(b_values[j])
            xy += (x_key == y_key) * (x * y if as_values else min(x, y))
            i, j = i + (x_key <= y_key), j + (y_key <= x_key)
        out[0, row] = xy
        for side in range(2):
            starts, values, total = a_starts if side == 0 else b_starts, a_values if side == 0 else b_values, 0.0
            for count in values[starts[row] : starts[row + 1]]:
                total += float(count) * count if as_values else count
            out[1 + side, row] = total
