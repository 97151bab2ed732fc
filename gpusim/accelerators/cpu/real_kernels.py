"""Kernels that read real vectors as they are stored, with no converted copy.

They are scalar loops, from which LLVM makes vector code for any processor. Numba has no float16, so those values come
as their uint16 bits, and kernels take no other uint16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...runtime.intrinsics import Typed, popcount, prefetch_l1
from ...runtime.jit import Kernel, helper

LANES = 32
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
# Without an instruction for it, LLVM would convert float16 through a library that Numba does not link.
_READS_HALF = "+f16c" in _FEATURES.split(",") or _TRIPLE.startswith(("aarch64", "arm64"))
_AS_STORED = {"?": np.uint8, "B": np.uint8, "b": np.int8, "f": np.float32, "d": np.float64}
_AS_STORED |= {"e": np.uint16} if _READS_HALF else {}


def is_readable(values: Any) -> bool:
    """Whether `readable` takes this without a copy."""
    if not isinstance(values, np.ndarray):
        return False
    return (
        values.dtype.char in _AS_STORED and values.dtype.isnative and values.flags.c_contiguous and values.flags.aligned
    )


def readable(values: np.ndarray) -> np.ndarray:
    """The values as kernels take them, which is seldom a copy. Long doubles must not come here."""
    stored = _AS_STORED.get(values.dtype.char) if values.dtype.isnative else None
    array = np.require(values, values.dtype if stored else np.float64, {"C", "A", "E"}).view(stored or np.float64)
    array.flags.writeable = False  # so that one compiled variant serves both kinds
    return array


def _converted(context: Any, builder: ir.IRBuilder, value: ir.Value, source: types.Type, to: types.Type) -> ir.Value:
    if source == types.uint16:
        value, source = builder.fpext(builder.bitcast(value, ir.HalfType()), ir.FloatType()), types.float32
    return context.cast(builder, value, source, to)


@intrinsic
def as_float(_: Any, value: types.Type) -> Typed:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        return _converted(context, builder, args[0], value, types.float64)

    return types.float64(value), build


@intrinsic
def add_product(_: Any, total: types.Type, a: types.Type, b: types.Type) -> Typed:
    """total + a × b in the type of `total`. A loop may add in another order, which depends only on its length."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        factors = _converted(context, builder, args[1], a, total), _converted(context, builder, args[2], b, total)
        if isinstance(total, types.Integer):
            return builder.add(args[0], builder.mul(*factors))
        return builder.fadd(args[0], builder.fmul(*factors, flags=["contract"]), flags=["contract", "reassoc"])

    return total(total, a, b), build


@intrinsic
def lanes_reaching(_: Any, values: types.Array, start: types.Type, floor: types.Type) -> Typed:
    """A bit for each of the `LANES` values from `start` that is at least `floor`."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        kind = ir.VectorType(args[2].type, LANES)
        address = builder.gep(context.make_array(values)(context, builder, args[0]).data, [args[1]])
        first = builder.insert_element(kind(ir.Undefined), args[2], cgutils.int32_t(0))
        floors = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))
        flags = builder.fcmp_ordered(">=", builder.load(builder.bitcast(address, kind.as_pointer()), align=1), floors)
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(values, types.int64, values.dtype), build


Array = np.ndarray

LINE_BYTES, AHEAD_BYTES = 64, 4096


@helper
def fetch(row: Array, offset: int) -> None:
    """Start loading a row's worth of memory, from any offset."""
    for at in range(0, len(row), LINE_BYTES // row.itemsize):
        prefetch_l1(row, at + offset)


@Kernel
def scan(queries: Array, library: Array, zero: np.number, out: Array) -> None:
    """out = queries @ library.T, summed in the type of `zero`."""
    for column in range(len(library)):
        y = library[column]
        fetch(y, AHEAD_BYTES // y.itemsize)
        for row in range(len(queries)):
            x, total = queries[row], zero
            for at in range(len(y)):
                total = add_product(total, x[at], y[at])
            out[row, column] = total


@Kernel
def squared_norms(rows: Array, zero: np.number, out: Array) -> None:
    for row in range(len(rows)):
        x, total = rows[row], zero
        fetch(x, AHEAD_BYTES // x.itemsize)
        for at in range(len(x)):
            total = add_product(total, x[at], x[at])
        out[row] = total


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
def _term(a: float, b: float, subtracts: bool) -> float:
    x, y = as_float(a), as_float(b)
    return (x - y) * (x - y) if subtracts else x * y


@helper
def ordered_sum(x: Array, y: Array, subtracts: bool, terms: Array) -> float:
    """The sum of the products, or of the squared differences, in the order of `row_sums`."""
    half = len(x) // 2
    width = len(x) - half
    terms[width - 1] = _term(x[width - 1], y[width - 1], subtracts)  # the middle one, if there is one
    x_upper, y_upper = x[width:], y[width:]
    for at in range(half):
        terms[at] = _term(x[at], y[at], subtracts) + _term(x_upper[at], y_upper[at], subtracts)
    while width > 1:
        half = width // 2
        width -= half
        upper = terms[width:]
        for at in range(half):
            terms[at] += upper[at]
    return terms[0]


@Kernel
def listed_sums(
    a: Array, b: Array, rows: Array, columns: Array, xx: Array, yy: Array, subtracts: bool, terms: Array, out: Array
) -> None:
    """`Product.pair_sums`. `xx` and `yy` keep the norms that were taken before, and are 0 elsewhere."""
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        x, y = a[row], b[column]
        fetch(b[columns[min(pair + 2, len(rows) - 1)]], 0)
        if subtracts:
            out[0, pair], out[1, pair], out[2, pair] = 0, ordered_sum(x, y, True, terms), 0
            continue
        if not xx[row]:
            xx[row] = ordered_sum(x, x, False, terms)
        if not yy[column]:
            yy[column] = ordered_sum(y, y, False, terms)
        out[0, pair], out[1, pair], out[2, pair] = ordered_sum(x, y, False, terms), xx[row], yy[column]
