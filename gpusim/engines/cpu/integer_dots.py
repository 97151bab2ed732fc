"""Matrix products in 16-bit integers, which AVX2 and AVX-512 VNNI processors do up to twice as fast as float32.

They are exact for counts, and a close enough filter for real vectors. A panel of `b` is two vectors' worth of rows,
stored by pairs of features, [pair][row][2], so that one instruction multiplies two features of many rows and adds the
products.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...runtime.intrinsics import Typed, prefetch_l2
from ...runtime.jit import Kernel, helper
from .simd import I16, I32, I64, LINE_BYTES, Emitter, aligned_empty, has_feature

_VNNI, _AVX512, _AVX2 = (has_feature(cpu_target.target_context, name) for name in ("avx512vnni", "avx512f", "avx2"))
AVAILABLE = _VNNI or (_AVX2 and not _AVX512)  # with AVX-512 alone, float32 is as fast
# The sums of `HEIGHT` rows of `a` with a panel fill three quarters of the vector registers.
HEIGHT, LANES, MULTIPLY_ADD = (12, 16, "avx512.pmaddw.d.512") if _VNNI else (6, 8, "avx2.pmadd.wd")
PANEL = 2 * LANES
# The panels that every strip of `a` passes over stay in the second-level cache.
BLOCK_BYTES = 192 << 10
AHEAD_BYTES = 4096

Array = np.ndarray


@intrinsic
def _multiply_panel(_: Any, strip: Any, panel: Any, a_steps: Any, b_steps: Any, out: Any, stride: Any) -> Typed:
    """Write the products of `HEIGHT` rows with a panel, times their steps, to `out`. Both hold pairs as int32."""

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
                pair = builder.bitcast(emit.splat(builder.load(builder.gep(rows[row], [loop.index])), pairs), shorts)
                for at in offsets:
                    products = builder.call(multiply_add, [pair, columns[at]])
                    builder.store(builder.add(builder.load(totals[row, at]), products), totals[row, at])
        for (row, at), total in totals.items():
            row_step = emit.splat(builder.load(emit.address(a_steps, args[2], I64(row))), reals)
            column_steps = emit.load(emit.address(b_steps, args[3], I64(0)), at, reals)
            dots = builder.fmul(builder.fmul(builder.sitofp(builder.load(total), reals), row_step), column_steps)
            emit.store(dots, emit.address(out, args[4], builder.mul(args[5], I64(row))), at)

    return types.void(strip, panel, a_steps, b_steps, out, types.int64), build


@helper
def _round_row(values: Array, scale: float, shorts: Array) -> None:
    for at in range(0, len(values), LINE_BYTES // values.itemsize):
        prefetch_l2(values, at + AHEAD_BYTES // values.itemsize)
    for at in range(len(values)):
        shorts[at] = np.int32(np.rint(values[at] * scale))


@Kernel
def _multiply(
    a: Array, b: Array, scales: Array, steps: Array, shorts: Array, pairs: Array, panels: Array, edge: Array, out: Array
) -> None:
    n_a, n_b, block = len(a), len(b), len(panels) * PANEL
    for row in range(n_a):
        _round_row(a[row], scales[row], shorts[row])
    for start in range(0, n_b, block):
        for column in range(min(block, n_b - start)):
            _round_row(b[start + column], scales[n_a + start + column], shorts[-1])
            panel, rounded = panels[column // PANEL, column % PANEL :], pairs[-1]
            for pair in range(len(rounded)):
                panel[np.uint64(pair * PANEL)] = rounded[pair]
        for top in range(0, n_a, HEIGHT):
            strip, height = pairs[top:], min(HEIGHT, n_a - top)
            for left in range(start, min(start + block, n_b), PANEL):
                panel, width = panels[np.uint64(left - start) // np.uint64(PANEL)], min(PANEL, n_b - left)
                is_whole, corner = height == HEIGHT and width == PANEL, out[top * n_b + left :]
                target, stride = (corner, n_b) if is_whole else (edge, PANEL)
                _multiply_panel(strip, panel, steps[top:], steps[n_a + left :], target, stride)
                for row in range(0 if is_whole else height):
                    for column in range(width):
                        corner[row * n_b + column] = edge[row * PANEL + column]


def integer_dots(a: Array, b: Array, a_steps: Array, b_steps: Array, out: Array, size: float | None) -> None:
    """The `gemm` engine's `IntegerDots` step."""
    n_pairs = -(-a.shape[1] // 2)
    shorts = np.zeros((len(a) + HEIGHT, 2 * n_pairs), np.int16)  # the last row holds each of b's in turn
    n_panels = max(1, BLOCK_BYTES // (4 * n_pairs * PANEL))
    panels = aligned_empty(n_panels * n_pairs * PANEL, np.int32).reshape(n_panels, -1)
    steps = np.concatenate([a_steps, b_steps, np.ones(PANEL + HEIGHT)], dtype=out.dtype)
    edge = np.empty(HEIGHT * PANEL, out.dtype)
    sizes = np.full_like(steps, size) if size else steps
    _multiply(a, b, 1 / steps, sizes, shorts, shorts.view(np.int32), panels, edge, out.reshape(-1))
