"""The sums of `pair_sums.py`, each in one compiled pass. They write the rows xy, xx, yy and n of `out`.

`cluster_sums` adds up the scores of all pairs within small clusters, for medoids.
"""

import numpy as np

from ...runtime.intrinsics import popcount, prefetch_l2
from ...runtime.jit import Kernel
from .formula import KernelFormula, score
from .real_kernels import add_product, as_float, readable

# An int32 holds this many products of bytes.
RUN = 1 << 15
ROWS_AHEAD, WORDS_PER_LINE = 8, 8  # for prefetching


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


@Kernel
def cluster_sums(
    formula: KernelFormula, words: np.ndarray, rows: np.ndarray, sizes: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> None:
    """Each row's sum of scores within its cluster. `rows` are in runs of `sizes`, and are read where they lie."""
    first = 0
    for size in sizes:
        for at in range(first, first + size):
            ahead, x, xx = words[rows[min(at + ROWS_AHEAD, len(rows) - 1)]], words[rows[at]], 0
            for word in range(0, len(x), WORDS_PER_LINE):
                prefetch_l2(ahead, word)
            for word in range(len(x)):
                xx += popcount(x[word])
            counts[at], total = xx, score(formula, xx, xx, xx)
            for other in range(first, at):
                y, xy = words[rows[other]], 0
                for word in range(len(x)):
                    xy += popcount(x[word] & y[word])
                value = score(formula, xy, xx, counts[other])
                sums[other] += value
                total += value
            sums[at] = total
        first += size
