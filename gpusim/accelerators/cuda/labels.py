"""Contingency tables of integer labels on the card, in one pass over them.

Each function returns None where it does not apply or its kernel is unusable, and the caller uses CuPy's calls.
"""

import math
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime.cards import current_card
from .launch import CudaKernel, same

THREADS = 512  # as in kernels/labels.cuh
BLOCKS_PER_MULTIPROCESSOR = 3
# Each block clears a table of its own and adds it to the result, which is not worth doing for fewer items.
MIN_BLOCK_ITEMS = 1 << 13
MAX_CELLS = (1 << 31) - 1
INT64 = np.iinfo(np.int64)


def _applies(a: Any, b: Any) -> bool:
    def suits(labels: Any) -> bool:
        is_vector = backend.on_device(labels) and labels.ndim == 1
        return is_vector and labels.dtype.kind in "iu" and labels.dtype != np.uint64

    return suits(a) and suits(b) and len(a) == len(b) > 0


def _launch(kernel: CudaKernel, a: Array, b: Array, **arguments: Any) -> None:
    xp = backend.namespace(a)
    blocks = min(-(-len(a) // MIN_BLOCK_ITEMS), BLOCKS_PER_MULTIPROCESSOR * current_card(xp).multiprocessors)
    a, b = xp.ascontiguousarray(a), xp.ascontiguousarray(b)
    kernel.launch(xp, blocks, THREADS, a=a, b=b, size=len(a), **arguments)


def _sample(a: Array, b: Array) -> tuple[np.ndarray, np.ndarray]:
    """Labels of these types, from 3 to 99 and from 1 to 9."""
    items = np.arange(MIN_BLOCK_ITEMS + 77)
    return (items % 97 + 3).astype(a.dtype), (items // 1000 + 1).astype(b.dtype)


def label_ranges(a: Array, b: Array) -> tuple[int, int, int, int] | None:
    """`(a.min(), a.max(), b.min(), b.max())` of two label vectors."""
    if not _applies(a, b):
        return None
    xp, kernel = backend.namespace(a), CudaKernel.of("label_ranges", A=a.dtype, B=b.dtype)

    def ranges(a: Array, b: Array) -> tuple[int, int, int, int]:
        least = xp.full(4, INT64.max, np.int64)
        _launch(kernel, a, b, least=least)
        a_min, not_a_max, b_min, not_b_max = least.tolist()
        return a_min, ~not_a_max, b_min, ~not_b_max

    usable = kernel.passes(xp, lambda: ranges(*map(xp.asarray, _sample(a, b))) == (3, 99, 1, 9))
    return ranges(a, b) if usable else None


def count_pairs(a: Array, b: Array, a_min: int, b_min: int, shape: tuple[int, int]) -> Array | None:
    """The int64 table that counts the items at `[a - a_min, b - b_min]`; None if any falls outside `shape`."""
    if not _applies(a, b):
        return None
    a_min, b_min, shape = int(a_min), int(b_min), (int(shape[0]), int(shape[1]))
    in_int64 = all(INT64.min <= low <= INT64.max - size + 1 for low, size in zip((a_min, b_min), shape, strict=True))
    if not (in_int64 and 0 < math.prod(shape) <= MAX_CELLS):
        return None
    xp, kernel = backend.namespace(a), CudaKernel.of("count_pairs", A=a.dtype, B=b.dtype)

    def count(a: Array, b: Array, a_min: int, b_min: int, shape: tuple[int, int]) -> Array | None:
        table, strayed = xp.zeros(shape, np.uint64), xp.zeros(1, np.int32)
        ranges = {"a_min": a_min, "b_min": b_min, "height": shape[0], "width": shape[1]}
        _launch(kernel, a, b, **ranges, table=table, strayed=strayed)
        return None if strayed.item() else table.view(np.int64)

    def check() -> bool:
        first, second = _sample(a, b)
        on_card = xp.asarray(first), xp.asarray(second)
        expected = np.zeros((200, 200), np.int64)  # too large for shared memory, unlike its corner
        np.add.at(expected, (first - 2, second - 1), 1)
        tables = [expected, expected[:100, :10]]
        found = [count(*on_card, 2, 1, table.shape) for table in tables]
        return same(found, tables) and count(*on_card, 4, 1, (100, 10)) is None

    return count(a, b, a_min, b_min, shape) if kernel.passes(xp, check) else None
