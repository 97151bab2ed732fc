"""Kernels that read a library's real vectors as they are stored, with no converted copy."""

import numpy as np

from ...runtime.intrinsics import popcount, prefetch_l1
from ...runtime.jit import Kernel, helper
from .arithmetic import LANES, add_product, as_float, lanes_reaching

Array = np.ndarray

MAX_CODE = 127
LINE_BYTES, AHEAD_BYTES = 64, 4096


@helper
def _fetch(row: Array, offset: int) -> None:
    """Start loading a row's worth of memory, from any offset."""
    for at in range(0, len(row), LINE_BYTES // row.itemsize):
        prefetch_l1(row, at + offset)


@Kernel
def scan(queries: Array, library: Array, zero: np.number, units: tuple[Array, Array] | None, out: Array) -> None:
    """out = queries @ library.T, summed in the type of `zero`, and multiplied by the two rows' `units`."""
    for column in range(len(library)):
        y = library[column]
        _fetch(y, AHEAD_BYTES // y.itemsize)
        for row in range(len(queries)):
            x, total = queries[row], zero
            for at in range(len(y)):
                total = add_product(total, x[at], y[at])
            if units is None:
                out[row, column] = total
            else:
                out[row, column] = total * units[0][row] * units[1][column]


@Kernel
def squared_norms(rows: Array, zero: np.number, out: Array) -> None:
    for row in range(len(rows)):
        x, total = rows[row], zero
        _fetch(x, AHEAD_BYTES // x.itemsize)
        for at in range(len(x)):
            total = add_product(total, x[at], x[at])
        out[row] = total


@Kernel
def encode(rows: Array, codes: Array, units: Array, errors: Array) -> None:
    """Round each row to int8 multiples of its own unit. Its error is how far that moves it, as a share of its norm."""
    for row in range(len(rows)):
        x, code, peak = rows[row], codes[row], 0.0
        for at in range(len(x)):
            peak = max(peak, abs(as_float(x[at])))
        unit = units[row] = peak / MAX_CODE if peak else 1.0
        norm = moved = 0.0
        for at in range(len(x)):
            value = as_float(x[at])
            steps = np.rint(value * (1 / unit))
            code[at], miss = np.int32(steps), value - steps * unit
            norm, moved = add_product(norm, value, value), add_product(moved, miss, miss)
        errors[row] = np.sqrt(moved / norm) if peak else 0.0


@Kernel
def raise_peaks(scores: Array, peaks: Array) -> None:
    """Raise each row of `peaks` to every later run of its length in that row of `scores`."""
    n_groups = peaks.shape[1]
    for row in range(len(scores)):
        best = peaks[row]
        for start in range(n_groups, scores.shape[1] - n_groups + 1, n_groups):
            run = scores[row, start:]
            for at in range(n_groups):
                best[at] = run[at] if run[at] > best[at] else best[at]


@Kernel
def reaching(scores: Array, floors: Array, places: Array) -> int:
    """List the flat places of the scores that reach their row's floor, and count them."""
    n_found, width = 0, scores.shape[1]
    whole = width - width % LANES
    for row in range(len(scores)):
        values, floor = scores[row], floors[row]
        for start in range(0, whole, LANES):
            lanes = lanes_reaching(values, start, floor)
            while lanes:
                rest = lanes & (lanes - 1)
                places[n_found] = row * width + start + popcount(np.uint64((lanes ^ rest) - 1))
                n_found, lanes = n_found + 1, rest
        for at in range(whole, width):
            places[n_found] = row * width + at
            n_found += values[at] >= floor
    return n_found


@helper
def _ordered_dot(x: Array, y: Array, terms: Array) -> float:
    """Adds in the order of the `gemm` engine's `row_sums`."""
    half = len(x) // 2
    width = len(x) - half
    terms[width - 1] = as_float(x[width - 1]) * as_float(y[width - 1])  # the middle one, if there is one
    x_upper, y_upper = x[width:], y[width:]
    for at in range(half):
        terms[at] = as_float(x[at]) * as_float(y[at]) + as_float(x_upper[at]) * as_float(y_upper[at])
    while width > 1:
        half = width // 2
        width -= half
        upper = terms[width:]
        for at in range(half):
            terms[at] += upper[at]
    return terms[0]


@Kernel
def listed_sums(
    a: Array, b: Array, rows: Array, columns: Array, a_norms: Array, b_norms: Array, terms: Array, out: Array
) -> None:
    """xy, xx and yy of the listed pairs. The norms keep those that were taken before, and are 0 elsewhere."""
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        x, y = a[row], b[column]
        _fetch(b[columns[min(pair + 2, len(rows) - 1)]], 0)
        if not a_norms[row]:
            a_norms[row] = _ordered_dot(x, x, terms)
        if not b_norms[column]:
            b_norms[column] = _ordered_dot(y, y, terms)
        out[0, pair], out[1, pair], out[2, pair] = _ordered_dot(x, y, terms), a_norms[row], b_norms[column]
