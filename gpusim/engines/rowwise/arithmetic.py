"""Scalar steps from which LLVM makes vector loops, for any processor.

Numba has no float16, so those come as their uint16 bits. Kernels take no other uint16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...runtime.intrinsics import Typed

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
