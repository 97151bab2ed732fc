"""Steps of the plain path, compiled: mirroring a tile, applying the formula, and a product in 16-bit integers.

AVX2 and AVX-512 VNNI processors multiply 16-bit integers up to twice as fast as float32. That product is exact for
small integers, such as counts, and a close filter for rounded reals. A *panel* holds as many rows of `b` as fill two
SIMD vectors, stored as [feature pair][row][2], so that one instruction multiplies two features of many rows and
adds the products.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...metrics import Metric
from ...runtime.intrinsics import Typed, prefetch_l2
from ...runtime.jit import Kernel, helper
from ...tiles import engine
from .formula import KernelFormula, formula_for, score
from .simd import I16, I32, I64, LINE_BYTES, Emitter, aligned_empty, flat_view, has_feature, transpose_square

_VNNI, _AVX512, _AVX2 = (has_feature(cpu_target.target_context, name) for name in ("avx512vnni", "avx512f", "avx2"))
HAS_INTEGER_DOTS = _VNNI or (_AVX2 and not _AVX512)  # with AVX-512 alone, float32 is as fast
# The sums of `HEIGHT` rows of `a` with a panel fill three quarters of the vector registers.
HEIGHT, LANES, MULTIPLY_ADD = (12, 16, "avx512.pmaddw.d.512") if _VNNI else (6, 8, "avx2.pmadd.wd")
PANEL = 2 * LANES
# The panels that every strip of `a` passes over stay in the second-level cache.
BLOCK_BYTES = 192 << 10
AHEAD_BYTES = 4096
INTEGER_NORM = 32_000
STEP, UNIT = range(2)  # a row is rounded to whole steps, and a step counts as one unit in the product

Array = np.ndarray


@intrinsic
def _multiply_panel(_: Any, strip: Any, panel: Any, out: Any, stride: Any, a_units: Any, b_units: Any) -> Typed:
    """Multiply `HEIGHT` rows by a panel into `out`, times both rows' units. An int32 holds two features."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit, pairs, shorts = (Emitter(context, builder), ir.VectorType(I32, LANES), ir.VectorType(I16, 2 * LANES))
        reals, kind = ir.VectorType(context.get_value_type(out.dtype), LANES), ir.FunctionType(pairs, [shorts, shorts])
        multiply_add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{MULTIPLY_ADD}")
        n_pairs = builder.extract_value(context.make_array(strip)(context, builder, args[0]).shape, 1)
        offsets = range(0, PANEL, LANES)
        totals = {(row, at): cgutils.alloca_once_value(builder, pairs(None)) for row in range(HEIGHT) for at in offsets}
        rows = [emit.address(strip, args[0], builder.mul(n_pairs, I64(row))) for row in range(HEIGHT)]
        with cgutils.for_range(builder, n_pairs) as loop:
            base = emit.address(panel, args[1], builder.mul(loop.index, I64(PANEL)))
            columns = {at: emit.load(base, at, shorts) for at in offsets}
            for row in range(HEIGHT):
                emit.keep_order()
                pair = builder.bitcast(emit.splat(builder.load(builder.gep(rows[row], [loop.index])), pairs), shorts)
                for at in offsets:
                    products = builder.call(multiply_add, [pair, columns[at]])
                    builder.store(builder.add(builder.load(totals[row, at]), products), totals[row, at])
        for (row, at), total in totals.items():
            down = emit.splat(builder.load(emit.address(a_units, args[4], I64(row))), reals)
            across = emit.load(emit.address(b_units, args[5], I64(0)), at, reals)
            dots = builder.fmul(builder.fmul(builder.sitofp(builder.load(total), reals), down), across)
            emit.store(dots, emit.address(out, args[2], builder.mul(args[3], I64(row))), at)

    return types.void(strip, panel, out, types.int64, a_units, b_units), build


@helper
def _to_shorts(values: Array, step: np.floating, shorts: Array) -> None:
    for at in range(0, len(values), LINE_BYTES // values.itemsize):
        prefetch_l2(values, at + AHEAD_BYTES // values.itemsize)
    inverse = np.float32(1) / step if step else step
    for at in range(len(values)):
        shorts[at] = np.int32(np.rint(values[at] * inverse))


@Kernel
def _multiply(a: Array, b: Array, scales: tuple[Array, Array], scratch: tuple[Array, ...], out: Array) -> None:
    (a_scales, b_scales), (shorts, pairs, panels, edge) = scales, scratch
    n_a, n_b, block = len(a), len(b), len(panels) * PANEL
    for row in range(n_a):
        _to_shorts(a[row], a_scales[STEP, row], shorts[row])
    for start in range(0, n_b, block):
        for column in range(min(block, n_b - start)):
            _to_shorts(b[start + column], b_scales[STEP, start + column], shorts[-1])
            panel, rounded = panels[column // PANEL, column % PANEL :], pairs[-1]
            for pair in range(len(rounded)):
                panel[np.uint64(pair * PANEL)] = rounded[pair]
        for top in range(0, n_a, HEIGHT):
            strip, height = pairs[top:], min(HEIGHT, n_a - top)
            for left in range(start, min(start + block, n_b), PANEL):
                panel, width = panels[np.uint64(left - start) // np.uint64(PANEL)], min(PANEL, n_b - left)
                is_whole, corner = height == HEIGHT and width == PANEL, out[top * n_b + left :]
                target, stride = (corner, n_b) if is_whole else (edge, PANEL)
                _multiply_panel(strip, panel, target, stride, a_scales[UNIT, top:], b_scales[UNIT, left:])
                for row in range(0 if is_whole else height):
                    for column in range(width):
                        corner[row * n_b + column] = edge[row * PANEL + column]


def integer_dots(a: Array, b: Array, out: Array, a_scales: Array | float = 1, b_scales: Array | float = 1) -> Array:
    """`out`, set to a @ b.T. The scales hold each row's `STEP` and `UNIT`. No norm is over `INTEGER_NORM` steps."""
    scales = np.zeros((2, len(a) + HEIGHT), out.dtype), np.zeros((2, len(b) + PANEL), out.dtype)
    scales[0][:, : len(a)], scales[1][:, : len(b)] = a_scales, b_scales
    n_pairs = -(-a.shape[1] // 2)
    shorts = np.zeros((len(a) + HEIGHT, 2 * n_pairs), np.int16)  # the last row holds each of b's in turn
    n_panels = max(1, BLOCK_BYTES // (4 * n_pairs * PANEL))
    panels = aligned_empty(n_panels * n_pairs * PANEL, np.int32).reshape(n_panels, -1)
    scratch = shorts, shorts.view(np.int32), panels, np.empty(HEIGHT * PANEL, out.dtype)
    _multiply(a, b, scales, scratch, out.reshape(-1))
    return out


@Kernel
def _mirror(out: Array, top: int, bottom: int, left: int, right: int) -> None:
    n, side = len(out), LINE_BYTES // out.itemsize
    for column in range(left, right, side):
        for row in range(top, min(bottom, column + side), side):
            if row + side <= min(bottom, column) and column + side <= right:
                transpose_square(out, row * n + column, column * n + row, n)
                continue
            for j in range(column, min(column + side, right)):
                for i in range(row, min(row + side, bottom, j)):
                    out[j, i] = out[i, j]


def mirror(out: Array, rows: slice, columns: slice) -> None:
    """`mirror_tile`, by transposing squares one cache line wide in registers."""
    _mirror(out, rows.start, rows.stop, columns.start, columns.stop)


@Kernel
def _apply(
    formula: KernelFormula, xy: Array, xx: Array, yy: Array, low: float, high: float, out: Array, step: int
) -> None:
    for row in range(len(xx)):
        norm, dots, scores = xx[row], xy[row], out[row * step :]
        for column in range(len(yy)):
            scores[column] = min(max(score(formula, dots[column], norm, yy[column]), low), high)


def apply_formula(metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
    if not metric.compilable:
        return engine.apply_formula(metric, xy, xx, yy, n, out)
    bounds = map(xx.dtype.type, metric.bounds)
    return _apply(formula_for(metric, n, xx.dtype), xy, xx, yy, *bounds, *flat_view(out))
