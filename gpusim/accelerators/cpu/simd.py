"""The vector primitives of the `cpu` engine, as generic LLVM types that compile for any processor.

A *plane* is 512 bits, one for each SIMD lane, and so for each library row of a block. A *counter* is a stack of
planes that holds one binary number in each lane, least significant plane first. Arrays are addressed by flat element
offsets, unchecked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.lib.stride_tricks import as_strided

from ...runtime.intrinsics import Typed
from ...runtime.jit import HELPER_OPTIONS

LANES = 512
PLANE_WORDS = 8
LINE_BYTES = 64
SKETCH_WORDS = 8

I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
_PLANE = ir.VectorType(I64, PLANE_WORDS)
_BYTES, _SHORTS = ir.VectorType(I8, 64), ir.VectorType(I16, 64)
# Truth tables for AVX-512's three-input logic instruction.
_PARITY, _MAJORITY, _CARRY_GIVEN_SUM = 0x96, 0xE8, 0xD4


def has_feature(context: Any, name: str) -> bool:
    """Whether the processor that Numba compiles for has this feature."""
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")


def aligned_empty(size: int, dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, since a vector that straddles two costs two loads."""
    n_bytes = size * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % LINE_BYTES :][:n_bytes].view(dtype)


def flat_view(tile: np.ndarray) -> tuple[np.ndarray, int]:
    """All the memory that a tile of a larger matrix spans, and the step from one row to the next."""
    if tile.flags.c_contiguous:
        return tile.reshape(-1), tile.shape[1]
    stride = tile.strides[0] // tile.itemsize
    return as_strided(tile, [(len(tile) - 1) * stride + tile.shape[1]], [tile.itemsize]), stride


def by_type(implementations: dict[type, Any], otherwise: Any = None) -> Any:
    """A function for kernels that runs the implementation for the type of its first argument."""

    def step(*arguments: Any) -> Any:
        return implementations.get(type(arguments[0]), otherwise)(*arguments)

    @overload(step, jit_options=HELPER_OPTIONS, strict=False)
    def choose(*arguments: Any) -> Any:
        return implementations.get(arguments[0].instance_class, otherwise)

    return step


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
        super().__init__(manager, counter, ir.ArrayType(_PLANE, counter.depth))


class Emitter:
    """Builds the instructions of one primitive."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context, self.builder = context, builder
        self.has_avx512 = has_feature(context, "avx512f")

    def address(self, array_type: Any, array: Any, offset: Any) -> Any:
        data = self.context.make_array(array_type)(self.context, self.builder, array).data
        return self.builder.gep(data, [offset])

    def _vector_at(self, address: Any, step: int, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(address, [I64(step)]), kind.as_pointer())

    def load(self, address: Any, step: int = 0, kind: Any = _PLANE) -> Any:
        return self.builder.load(self._vector_at(address, step, kind), align=1)

    def store(self, value: Any, address: Any, step: int) -> None:
        self.builder.store(value, self._vector_at(address, step, value.type), align=1)

    def keep_order(self) -> None:
        """Keep later loads below here. LLVM would hoist so many that the sums spill from the registers."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    def splat(self, scalar: Any, kind: Any = _PLANE) -> Any:
        first = self.builder.insert_element(kind(ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))

    def planes(self, counter: Any) -> list[Any]:
        return [self.builder.extract_value(counter, level) for level in range(counter.type.count)]

    def call(self, name: str, result: Any, *inputs: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in inputs])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), inputs)

    def popcounts(self, plane: Any) -> Any:
        return self.call("llvm.ctpop.v8i64", _PLANE, plane)

    def _ternary(self, table: int, *inputs: Any) -> Any:
        return self.call("llvm.x86.avx512.pternlog.q.512", _PLANE, *inputs, I32(table))

    def majority(self, a: Any, b: Any, c: Any) -> Any:
        if self.has_avx512:
            return self._ternary(_MAJORITY, a, b, c)
        return self.builder.or_(self.builder.and_(a, b), self.builder.and_(self.builder.xor(a, b), c))

    def add_three(self, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
        """The sum and the carry of three planes."""
        if not self.has_avx512:
            return self.builder.xor(self.builder.xor(b, c), a), self.majority(b, c, a)
        total = self._ternary(_PARITY, a, b, c)
        return total, self._ternary(
            _CARRY_GIVEN_SUM, b, c, total
        )  # the instruction overwrote `a`, so this needs no copy

    def transposed(self, planes: list[Any]) -> list[Any]:
        """Transpose every square of n × n bits that n planes form, by swapping ever smaller corners."""
        builder, planes, distance = self.builder, list(planes), len(planes) // 2
        while distance:
            mask = _PLANE(sum(1 << bit for bit in range(64) if not bit & distance))
            for low in (index for index in range(len(planes)) if not index & distance):
                upper, lower = planes[low], planes[low + distance]
                change = builder.and_(builder.xor(builder.lshr(upper, _PLANE(distance)), lower), mask)
                planes[low] = builder.xor(upper, builder.shl(change, _PLANE(distance)))
                planes[low + distance] = builder.xor(lower, change)
            distance //= 2
        return planes

    def at_least(self, counter: Any, limit: Any) -> Any:
        """A plane of the lanes that hold at least `limit`: adding its negative carries out of those."""
        builder, carry, complement = self.builder, _PLANE(-1), self.splat(self.builder.not_(limit))
        for level, plane in enumerate(self.planes(counter)):
            carry = self.majority(plane, carry, builder.ashr(builder.shl(complement, _PLANE(63 - level)), _PLANE(63)))
        return carry

    def mask(self, flags: Any) -> Any:
        return self.builder.bitcast(flags, ir.IntType(flags.type.count))


@intrinsic
def value_of(_: Any, constant: Any) -> Typed:
    """An integer `Constant`, so that a loop of that length unrolls."""
    return types.int64(constant), lambda *_: I64(constant.value)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Typed:
    """The position of the lowest set bit of a non-zero word."""
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], I1(1))


@intrinsic
def without_lowest_bit(_: Any, word: Any) -> Typed:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.sub(args[0], I64(1)))

    return types.uint64(types.uint64), build


@intrinsic
def copy_plane(_: Any, source: Any, start: Any, target: Any, at: Any) -> Typed:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        emit.store(emit.load(emit.address(source, *args[:2])), emit.address(target, *args[2:]), 0)

    return types.void(source, types.int64, target, types.int64), build


@intrinsic
def transpose_planes(_: Any, words: Any, start: Any) -> Typed:
    """In the 64 planes from `start`, swap each bit's place in its word with its plane's number."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        base = emit.address(words, *args)
        planes = [emit.load(base, PLANE_WORDS * index) for index in range(64)]
        for index, plane in enumerate(emit.transposed(planes)):
            emit.store(plane, base, PLANE_WORDS * index)

    return types.void(words, types.int64), build


@intrinsic
def transpose_square(_: Any, matrix: Any, source: Any, target: Any, stride: Any) -> Typed:
    """Copy the square of one cache line's side at `source` to `target`, transposed."""
    side = 8 * LINE_BYTES // matrix.dtype.bitwidth

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit, kind = Emitter(context, builder), ir.VectorType(context.get_value_type(matrix.dtype), side)

        def line(start: Any, index: int) -> Any:
            return emit.address(matrix, args[0], builder.add(start, builder.mul(args[3], I64(index))))

        # A perfect shuffle, repeated log2(side) times, is a transposition.
        half, lines = side // 2, [emit.load(line(args[1], index), kind=kind) for index in range(side)]
        zips = [ir.VectorType(I32, side)([at + i // 2 + i % 2 * side for i in range(side)]) for at in (0, half)]
        for _ in range(side.bit_length() - 1):
            lines = [builder.shuffle_vector(lines[i], lines[i + half], order) for i in range(half) for order in zips]
        for index, value in enumerate(lines):
            emit.store(value, line(args[2], index), 0)

    return types.void(matrix, types.int64, types.int64, types.int64), build


@intrinsic
def zero_counter(_: Any, depth: Any) -> Typed:
    """A counter of `depth` planes, which is a `Constant`."""
    return CounterType(depth.value)(depth), lambda *_: ir.ArrayType(_PLANE, depth.value)(None)


@intrinsic
def planes_per_add(_: Any, depth: Any) -> Typed:
    return types.int64(depth), lambda *_: I64(group_size(depth.value))


@intrinsic
def add_planes(_: Any, counter: Any, words: Any, start: Any, offsets: Any, first: Any) -> Typed:
    """Add one group of planes, `words[start + offsets[first + i]]`, with a tree of carry-save adders."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        sums, base, listed = (emit.planes(args[0]), emit.address(words, *args[1:3]), emit.address(offsets, *args[3:]))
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
        for level, plane in enumerate(emit.planes(args[0])):
            total, carry = emit.add_three(emit.load(base, level * PLANE_WORDS), builder.xor(plane, flip), carry)
            emit.store(total, base, level * PLANE_WORDS)

    return types.void(counter, words, types.boolean), build


@intrinsic
def any_lane(_: Any, counter: Any, limit: Any, below: Any) -> Typed:
    """Whether some lane holds at least `limit`, or less than it if `below`. The limit fits the counter."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        differing = emit.mask(
            builder.icmp_unsigned("!=", emit.at_least(*args[:2]), emit.splat(builder.sext(args[2], I64)))
        )
        return builder.icmp_unsigned("!=", differing, differing.type(0))

    return types.boolean(counter, types.int64, types.boolean), build


@intrinsic
def store_lanes(_: Any, counter: Any, limit: Any, words: Any, start: Any) -> Typed:
    """Write a plane of the lanes that hold at least `limit`, which fits the counter."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        emit.store(emit.at_least(*args[:2]), emit.address(words, *args[2:]), 0)

    return types.void(counter, types.int64, words, types.int64), build


@intrinsic
def near_sketches(_: Any, group: Any, start: Any, sketches: Any, own: Any, most: Any) -> Typed:
    """A mask of which of eight sketches, stored word by word, differ from one other in at `most` so many bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit, total = Emitter(context, builder), _PLANE(0)
        members, other = emit.address(group, *args[:2]), emit.address(sketches, *args[2:4])
        for word in range(SKETCH_WORDS):
            differing = builder.xor(emit.load(members, word * PLANE_WORDS), emit.splat(emit.load(other, word, I64)))
            total = builder.add(total, emit.popcounts(differing))
        return builder.zext(emit.mask(builder.icmp_signed("<=", total, emit.splat(args[4]))), I64)

    return types.uint64(group, types.int64, sketches, types.int64, types.int64), build


@intrinsic
def store_counts(_: Any, counter: Any, counts: Any) -> Typed:
    """Write the counter to 512 integers: lane 8i + j goes to `counts[64j + i]`, which needs no shuffle."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit = Emitter(context, builder)
        planes = emit.planes(args[0]) + [_PLANE(0)] * (16 - counter.depth)
        base = emit.address(counts, args[1], I64(0))
        for index, halves in enumerate(zip(emit.transposed(planes[:8]), emit.transposed(planes[8:]), strict=True)):
            low, high = (builder.zext(builder.bitcast(half, _BYTES), _SHORTS) for half in halves)
            shorts, kind = builder.or_(low, builder.shl(high, _SHORTS(8))), context.get_value_type(counts.dtype)
            emit.store(shorts if kind == I16 else builder.zext(shorts, ir.VectorType(kind, 64)), base, 64 * index)

    return types.void(counter, counts), build


@intrinsic
def reaching(_: Any, counts: Any, start: Any, need: Any) -> Typed:
    """A mask of which of the 64 counts from `start` are at least `need`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        kind = ir.VectorType(context.get_value_type(counts.dtype), 64)
        values = emit.load(emit.address(counts, *args[:2]), kind=kind)
        return emit.mask(builder.icmp_unsigned(">=", values, emit.splat(builder.trunc(args[2], kind.element), kind)))

    return types.uint64(counts, types.int64, types.int64), build
