"""Real rows rounded to bytes, and their product: four times float32's speed with VNNI, and a quarter of its memory.

A row is first shifted by a centre, and for the cosine scaled to a length of 1. Its few *outlier* features, which are
far larger than the rest, stay in float32. The others are rounded to multiples of the row's own step. A *panel* holds as
many library rows as fill two SIMD vectors, as [4 features][row][4] unsigned bytes, so that one instruction multiplies
four features of many rows and adds the products.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...runtime.intrinsics import Typed
from ...runtime.jit import Kernel, helper
from .real_kernels import AHEAD_BYTES, add_product, as_float, fetch
from .simd import I8, I16, I32, I64, Emitter, has_feature

Array = np.ndarray

_VNNI, _AVX2 = (has_feature(cpu_target.target_context, name) for name in ("avx512vnni", "avx2"))
# The sums of `HEIGHT` queries with a panel fill most of the vector registers.
HEIGHT, LANES = (12, 16) if _VNNI else (4, 8)
PANEL = 2 * LANES
# AVX2 adds two products in 16 bits, which leaves a query only 7.
LIBRARY_LEVELS, QUERY_LEVELS, UNSIGNED_OFFSET = 127, 127 if _VNNI else 63, 128

# What `encode` finds out about a row: its step; how far rounding moved it; its squared norm as rounded; the sum of its
# bytes; and, of the row as it is stored, its squared norm and its dot product with the centre.
STEP, ERROR, SIZE, TOTAL, NORM, ALONG_CENTRE = range(N_MEASURES := 6)
TINY = 1e-30  # float32 may lose what is smaller


class Shift(NamedTuple):
    """How rows are moved before they are rounded."""

    centre: Array
    outliers: Array  # the numbers of those features
    to_unit: bool


@helper
def _round(values: Array, levels: int, offset: int, codes: Array, measures: Array) -> None:
    """The last of `values` is scratch space, in which an integer becomes a float."""
    bits, width, peak = values.view(np.int32), len(values) - 1, np.int32(0)
    for at in range(width):  # integers order as their floats do, and LLVM vectorises only their maximum
        peak = max(peak, np.int32(bits[at] & np.int32(0x7FFFFFFF)))
    bits[width] = peak
    step = values[width] / np.float32(levels) if values[width] > TINY else np.float32(0)
    inverse, total, squares, missed = np.float32(1) / step if step else step, np.int32(0), np.int32(0), np.float32(0)
    for at in range(width):
        exact = values[at] * inverse
        code, miss = np.int32(np.rint(exact)), exact - np.rint(exact)
        codes[at] = code + offset
        total, squares = add_product(total, code, np.int32(1)), add_product(squares, code, code)
        missed = add_product(missed, miss, miss)
    measures[STEP], measures[TOTAL], measures[SIZE] = step, total, np.float64(step) ** 2 * squares
    # The second term is for the rounding of `exact`.
    measures[ERROR] = step * (1.001 * np.sqrt(missed) + 2.0**-15 * np.sqrt(width)) + 100 * TINY


@Kernel
def encode(
    rows: Array, shift: Shift, weight: float, is_library: bool, values: Array, codes: Array, out: tuple[Array, ...]
) -> None:
    """Round rows, less `weight` times the centre. The library's words go into panels, and a query's into a row."""
    (words, outliers, measures), centre = out, shift.centre
    lanes, levels, offset = (PANEL, LIBRARY_LEVELS, UNSIGNED_OFFSET) if is_library else (1, QUERY_LEVELS, 0)
    code_words = codes.view(np.int32)
    for row in range(len(rows)):
        x, found, norm, along = rows[row], measures[row], 0.0, 0.0
        fetch(x, AHEAD_BYTES // x.itemsize)
        for at in range(len(x)):
            norm, along = add_product(norm, x[at], x[at]), add_product(along, x[at], centre[at])
        scale = 1 / np.sqrt(norm) if shift.to_unit and norm else 1.0
        for at in range(len(x)):
            values[at] = as_float(x[at]) * scale - weight * centre[at]
        kept = 0.0
        for at in range(len(shift.outliers)):
            outliers[row, at], values[shift.outliers[at]] = values[shift.outliers[at]], 0
            kept += np.float64(outliers[row, at]) ** 2
        _round(values, levels, offset, codes, found)
        found[ERROR] += 2.0**-22 * (np.sqrt(found[SIZE] + kept) + found[ERROR]) + 2.0**-44 * shift.to_unit
        # A zero row has a cosine of 0 with any other, as if it had a length of 1 along an axis of its own.
        found[SIZE] += kept + (shift.to_unit and not norm)
        found[NORM], found[ALONG_CENTRE] = norm, along
        for at in range(0 if norm else len(x)):
            found[NORM] = np.nan if as_float(x[at]) else found[NORM]  # too small to square, but not zero
        target = words[row // lanes, row % lanes :]
        for word in range(len(code_words)):
            target[np.uint64(word * lanes)] = code_words[word]


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each 32-bit lane of `total` the products of the four bytes in that lane of the other two."""
    words, shorts, octets = total.type, ir.VectorType(I16, 2 * LANES), ir.VectorType(I8, 4 * LANES)

    def call(name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), operands)

    if _VNNI:
        return call("avx512.vpdpbusd.512", words, total, unsigned, signed)
    if _AVX2:
        pairs = call("avx2.pmadd.ub.sw", shorts, builder.bitcast(unsigned, octets), builder.bitcast(signed, octets))
        return builder.add(total, call("avx2.pmadd.wd", words, pairs, shorts(1)))
    for shift in range(0, 32, 8):
        a = builder.and_(builder.lshr(unsigned, words(shift)), words(255))
        total = builder.add(total, builder.mul(a, builder.ashr(builder.shl(signed, words(24 - shift)), words(24))))
    return total


def _add_real_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


# A panel's `terms` have a row for each of these, and then one for each outlier. A query has a weight for each row, and
# then the `LEAST` bound of a candidate. Its last word is what undoes the library's unsigned offset.
STEPS, ERRORS, BIASES, LENGTHS, NORMS = range(N_BOUND_TERMS := 5)
LEAST = -1


def _screen(height: int, *kinds: Any) -> Typed:
    """Set dots[row, lane] to the rounded products of `height` queries from `top` with a panel.

    passing[row] gets a bit for each lane where that product, plus the weighted terms that bound its error, is not under
    the query's least. Returns a bit for each row that has one. The sums stay in registers throughout.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit, words, reals = Emitter(context, builder), ir.VectorType(I32, LANES), ir.VectorType(ir.FloatType(), LANES)
        places = [(row, at) for row in range(height) for at in range(0, PANEL, LANES)]
        panel, terms, dots, passing = (emit.address(kinds[n], args[n], I64(0)) for n in range(3, 7))

        def query_rows(n: int) -> tuple[list[Any], Any]:
            """Their addresses in this argument, and its last column."""
            width = builder.extract_value(context.make_array(kinds[n])(context, builder, args[n]).shape, 1)
            starts = [builder.mul(width, builder.add(args[2], I64(row))) for row in range(height)]
            return [emit.address(kinds[n], args[n], start) for start in starts], builder.sub(width, I64(1))

        def spread(start: Any, column: Any, kind: Any) -> Any:
            return emit.splat(builder.load(builder.gep(start, [column])), kind)

        def accumulate(sums: list[Any], left: list[Any], right: Any, first: Any, stop: Any, add: Any) -> list[Any]:
            """Add the product of these columns of the queries and these rows of the panel."""
            kind, totals = sums[0].type, [cgutils.alloca_once_value(builder, value) for value in sums]
            with cgutils.for_range(builder, stop, start=first) as loop:
                base = builder.gep(right, [builder.mul(loop.index, I64(PANEL))])
                columns = {at: emit.load(base, at, kind) for at in range(0, PANEL, LANES)}
                for (row, at), total in zip(places, totals, strict=True):
                    if at == 0:
                        emit.keep_order()
                        factor = spread(left[row], loop.index, kind)
                    builder.store(add(builder, builder.load(total), columns[at], factor), total)
            return [builder.load(total) for total in totals]

        (queries, n_words), (weights, n_terms) = query_rows(0), query_rows(1)
        sums = [spread(queries[row], n_words, words) for row, _ in places]
        sums = accumulate(sums, queries, panel, I64(0), n_words, _add_products)
        for n, (row, at) in enumerate(places):
            scaled = builder.fmul(builder.sitofp(sums[n], reals), emit.load(terms, STEPS * PANEL + at, reals))
            sums[n] = builder.fmul(scaled, spread(weights[row], I64(STEPS), reals))
        sums = accumulate(sums, weights, terms, I64(N_BOUND_TERMS), n_terms, _add_real_product)
        for (row, at), value in zip(places, sums, strict=True):
            emit.store(value, dots, row * PANEL + at)
        sums = accumulate(sums, weights, terms, I64(ERRORS), I64(N_BOUND_TERMS), _add_real_product)
        masks = [I64(0)] * height
        for (row, at), bound in zip(places, sums, strict=True):
            reaches = emit.mask(builder.fcmp_unordered(">=", bound, spread(weights[row], n_terms, reals)))
            masks[row] = builder.or_(masks[row], builder.shl(builder.zext(reaches, I64), I64(at)))
        rows = I64(0)
        for row, mask in enumerate(masks):
            builder.store(mask, builder.gep(passing, [I64(row)]))
            rows = builder.or_(
                rows, builder.shl(builder.zext(builder.icmp_unsigned("!=", mask, I64(0)), I64), I64(row))
            )
        return rows

    return types.uint64(*kinds), build


@intrinsic
def screen_many(_: Any, words: Any, weights: Any, top: Any, panel: Any, terms: Any, dots: Any, passing: Any) -> Typed:
    return _screen(HEIGHT, words, weights, top, panel, terms, dots, passing)


@intrinsic
def screen_one(_: Any, words: Any, weights: Any, top: Any, panel: Any, terms: Any, dots: Any, passing: Any) -> Typed:
    return _screen(1, words, weights, top, panel, terms, dots, passing)
