"""*Counters*: stacks of planes that hold one binary number in each lane, least significant plane first."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ...runtime.intrinsics import Typed
from .simd import I8, I16, I64, PLANE, PLANE_WORDS, Emitter

_BYTES, _SHORTS = ir.VectorType(I8, 64), ir.VectorType(I16, 64)


def group_size(depth: int) -> int:
    """How many planes `add_planes` takes at once. Deep counters amortise their longer carry over more."""
    return 16 if depth <= 8 else 32


class CounterType(types.Type):
    def __init__(self, depth: int) -> None:
        self.depth = depth
        super().__init__(f"Counter({depth})")


@register_model(CounterType)
class _CounterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, counter: CounterType) -> None:
        super().__init__(manager, counter, ir.ArrayType(PLANE, counter.depth))


def _planes(emit: Emitter, counter: Any) -> list[Any]:
    return [emit.builder.extract_value(counter, level) for level in range(counter.type.count)]


def _at_least(emit: Emitter, counter: Any, limit: Any) -> Any:
    """A plane of the lanes that hold at least `limit`: adding its negative carries out of those."""
    builder, carry, complement = emit.builder, PLANE(-1), emit.splat(emit.builder.not_(limit))
    for level, plane in enumerate(_planes(emit, counter)):
        carry = emit.majority(plane, carry, builder.ashr(builder.shl(complement, PLANE(63 - level)), PLANE(63)))
    return carry


@intrinsic
def zero_counter(_: Any, depth: Any) -> Typed:
    """A counter of `depth` planes, which is a `Constant`."""
    return CounterType(depth.value)(depth), lambda *_: ir.ArrayType(PLANE, depth.value)(None)


@intrinsic
def planes_per_add(_: Any, depth: Any) -> Typed:
    return types.int64(depth), lambda *_: I64(group_size(depth.value))


@intrinsic
def add_planes(_: Any, counter: Any, words: Any, start: Any, offsets: Any, first: Any) -> Typed:
    """Add one group of planes, `words[start + offsets[first + i]]`, with a tree of carry-save adders."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        sums, base, listed = (_planes(emit, args[0]), emit.address(words, *args[1:3]), emit.address(offsets, *args[3:]))
        steps = iter(range(group_size(counter.depth)))

        def carry_into(level: int) -> Any:
            if not level:
                offset = builder.zext(builder.load(builder.gep(listed, [I64(next(steps))])), I64)
                return emit.load(builder.gep(base, [offset]))
            sums[level - 1], carry = emit.add_three(sums[level - 1], carry_into(level - 1), carry_into(level - 1))
            return carry

        tree_height = group_size(counter.depth).bit_length() - 1
        carry = carry_into(tree_height)
        for level in range(tree_height, counter.depth):
            sums[level], carry = builder.xor(sums[level], carry), builder.and_(sums[level], carry)
        return cgutils.pack_array(builder, sums)

    return counter(counter, words, types.int64, offsets, types.int64), build


@intrinsic
def load_counter(_: Any, depth: Any, words: Any) -> Typed:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        base = emit.address(words, args[1], I64(0))
        return cgutils.pack_array(builder, [emit.load(base, level * PLANE_WORDS) for level in range(depth.value)])

    return CounterType(depth.value)(depth, words), build


@intrinsic
def add_counter(_: Any, counter: Any, words: Any, subtracts: Any) -> Typed:
    """Add a counter to the one in `words`, or subtract it. Lanes wrap around."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        base = emit.address(words, args[1], I64(0))
        carry = flip = emit.splat(builder.sext(args[2], I64))
        for level, plane in enumerate(_planes(emit, args[0])):
            total, carry = emit.add_three(emit.load(base, level * PLANE_WORDS), builder.xor(plane, flip), carry)
            emit.store(total, base, level * PLANE_WORDS)

    return types.void(counter, words, types.boolean), build


@intrinsic
def any_lane(_: Any, counter: Any, limit: Any, below: Any) -> Typed:
    """Whether some lane holds at least `limit`, or less than it if `below`. The limit fits the counter."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        differing = emit.mask(
            builder.icmp_unsigned("!=", _at_least(emit, *args[:2]), emit.splat(builder.sext(args[2], I64)))
        )
        return builder.icmp_unsigned("!=", differing, differing.type(0))

    return types.boolean(counter, types.int64, types.boolean), build


@intrinsic
def store_lanes(_: Any, counter: Any, limit: Any, words: Any, start: Any) -> Typed:
    """Write a plane of the lanes that hold at least `limit`, which fits the counter."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        emit.store(_at_least(emit, *args[:2]), emit.address(words, *args[2:]), 0)

    return types.void(counter, types.int64, words, types.int64), build


@intrinsic
def store_counts(_: Any, counter: Any, counts: Any) -> Typed:
    """Write the counter to 512 integers: lane 8i + j goes to `counts[64j + i]`, which needs no shuffle."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        planes = _planes(emit, args[0]) + [PLANE(0)] * (16 - counter.depth)
        base = emit.address(counts, args[1], I64(0))
        for index, halves in enumerate(zip(emit.transposed(planes[:8]), emit.transposed(planes[8:]), strict=True)):
            low, high = (builder.zext(builder.bitcast(half, _BYTES), _SHORTS) for half in halves)
            shorts, kind = builder.or_(low, builder.shl(high, _SHORTS(8))), context.get_value_type(counts.dtype)
            emit.store(shorts if kind == I16 else builder.zext(shorts, ir.VectorType(kind, 64)), base, 64 * index)

    return types.void(counter, counts), build
