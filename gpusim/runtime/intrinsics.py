"""The extensions of Numba that all kernels share. They are in this folder because `jit` hashes it for its cache key."""

from collections.abc import Callable, Hashable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

Typed = tuple[types.Type, Callable[..., ir.Value | None]]


class ConstantType(types.Dummy):
    """The type of a `jit.Constant`. It holds the value, which so becomes part of the cache key."""

    def __init__(self, value: Hashable) -> None:
        self.value = value
        super().__init__(f"Constant({value!r})")


register_model(ConstantType)(models.OpaqueModel)


@unbox(ConstantType)
def _unbox(_type: ConstantType, _object: Any, unboxer: Any) -> NativeValue:
    return NativeValue(unboxer.context.get_dummy_value())


@intrinsic
def popcount(_: Any, word: types.Type) -> Typed:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


def _prefetch_into(cache_level: int) -> Any:
    @intrinsic
    def prefetch(_: Any, values: types.Array, at: types.Type) -> Typed:
        """Start loading the cache line of an element. Any offset is safe."""

        def build(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> None:
            address = builder.gep(context.make_array(values)(context, builder, args[0]).data, [args[1]])
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            hints = map(cgutils.int32_t, (0, 4 - cache_level, 1))  # for reading, LLVM's locality, data
            builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *hints])

        return types.void(values, types.int64), build

    return prefetch


prefetch_l1, prefetch_l2 = _prefetch_into(1), _prefetch_into(2)
