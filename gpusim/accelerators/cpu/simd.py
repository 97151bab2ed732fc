"""The vector primitives of the `cpu` engine, as generic LLVM types that compile for any processor.

A *plane* is 512 bits, one for each SIMD lane, and so for each library row of a block. Arrays are addressed by flat
element offsets, unchecked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.lib.stride_tricks import as_strided

from ...runtime.intrinsics import Typed
from ...runtime.jit import HELPER_OPTIONS

LANES = 512
PLANE_WORDS = 8
LINE_BYTES = 64
SKETCH_WORDS = 8

I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
PLANE = ir.VectorType(I64, PLANE_WORDS)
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

    def load(self, address: Any, step: int = 0, kind: Any = PLANE) -> Any:
        return self.builder.load(self._vector_at(address, step, kind), align=1)

    def store(self, value: Any, address: Any, step: int) -> None:
        self.builder.store(value, self._vector_at(address, step, value.type), align=1)

    def keep_order(self) -> None:
        """Keep later loads below here. LLVM would hoist so many that the sums spill from the registers."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    def splat(self, scalar: Any, kind: Any = PLANE) -> Any:
        first = self.builder.insert_element(kind(ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))

    def call(self, name: str, result: Any, *inputs: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in inputs])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), inputs)

    def popcounts(self, plane: Any) -> Any:
        return self.call("llvm.ctpop.v8i64", PLANE, plane)

    def _ternary(self, table: int, *inputs: Any) -> Any:
        return self.call("llvm.x86.avx512.pternlog.q.512", PLANE, *inputs, I32(table))

    def majority(self, a: Any, b: Any, c: Any) -> Any:
        if self.has_avx512:
            return self._ternary(_MAJORITY, a, b, c)
        return self.builder.or_(self.builder.and_(a, b), self.builder.and_(self.builder.xor(a, b), c))

    def add_three(self, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
        """The sum and the carry of three planes."""
        if not self.has_avx512:
            return self.builder.xor(self.builder.xor(b, c), a), self.majority(b, c, a)
        total = self._ternary(_PARITY, a, b, c)
        # The instruction overwrote `a`. Taking the carry from the sum saves a copy of it.
        return total, self._ternary(_CARRY_GIVEN_SUM, b, c, total)

    def transposed(self, planes: list[Any]) -> list[Any]:
        """Transpose every square of n × n bits that n planes form, by swapping ever smaller corners."""
        builder, planes, distance = self.builder, list(planes), len(planes) // 2
        while distance:
            mask = PLANE(sum(1 << bit for bit in range(64) if not bit & distance))
            for low in (index for index in range(len(planes)) if not index & distance):
                upper, lower = planes[low], planes[low + distance]
                change = builder.and_(builder.xor(builder.lshr(upper, PLANE(distance)), lower), mask)
                planes[low] = builder.xor(upper, builder.shl(change, PLANE(distance)))
                planes[low + distance] = builder.xor(lower, change)
            distance //= 2
        return planes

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
def near_sketches(_: Any, group: Any, start: Any, sketches: Any, own: Any, most: Any) -> Typed:
    """A mask of which of eight sketches, stored word by word, differ from one other in at `most` so many bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit, total = Emitter(context, builder), PLANE(0)
        members, other = emit.address(group, *args[:2]), emit.address(sketches, *args[2:4])
        for word in range(SKETCH_WORDS):
            differing = builder.xor(emit.load(members, word * PLANE_WORDS), emit.splat(emit.load(other, word, I64)))
            total = builder.add(total, emit.popcounts(differing))
        return builder.zext(emit.mask(builder.icmp_signed("<=", total, emit.splat(args[4]))), I64)

    return types.uint64(group, types.int64, sketches, types.int64, types.int64), build


@intrinsic
def reaching(_: Any, counts: Any, start: Any, need: Any) -> Typed:
    """A mask of which of the 64 counts from `start` are at least `need`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(context, builder)
        kind = ir.VectorType(context.get_value_type(counts.dtype), 64)
        values = emit.load(emit.address(counts, *args[:2]), kind=kind)
        return emit.mask(builder.icmp_unsigned(">=", values, emit.splat(builder.trunc(args[2], kind.element), kind)))

    return types.uint64(counts, types.int64, types.int64), build
