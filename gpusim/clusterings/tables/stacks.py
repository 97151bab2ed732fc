"""Many short clusterings stacked in one array, so that one pass counts the tables of many pairs."""

from typing import NamedTuple

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime import jit, pricing
from .counting import BINCOUNT_SECONDS_PER_ITEM, run_edges

CELLS_PER_ITEM = 4  # past this, sorting the items is quicker than clearing and reading dense tables


class Stack(NamedTuple):
    """Row j numbers its clusters from 1, below `widths[j]`. An item in none of them has 0."""

    values: Array  # (clusterings, items) int32
    widths: list[int]
    has_singletons: bool  # whether any value may be 0

    def part(self, rows: slice) -> "Stack":
        return Stack(self.values[rows], self.widths[rows], self.has_singletons)


@jit.Kernel
def _add_stacked(first: np.ndarray, second: np.ndarray, width: int, tables: np.ndarray) -> None:
    for i in range(len(first)):
        for j in range(len(second)):
            a, b, table = first[i], second[j], tables[i, j]
            for item in range(len(a)):
                table[np.uint64(a[item] * width + b[item])] += 1


def _count_dense(first: Array, second: Array, height: int, width: int) -> Array:
    xp, shape = backend.namespace(first), (len(first), len(second), height * width)

    def plain() -> Array:
        rows = first * width + xp.arange(shape[0], dtype=np.int32)[:, None] * (shape[1] * shape[2])
        columns = second + xp.arange(shape[1], dtype=np.int32)[:, None] * shape[2]
        return xp.bincount((rows[:, None] + columns).ravel(), minlength=shape[0] * shape[1] * shape[2]).reshape(shape)

    def compiled() -> np.ndarray:
        _add_stacked(first, second, width, tables := np.zeros(shape, np.int64))
        return tables

    seconds = len(first) * second.size * BINCOUNT_SECONDS_PER_ITEM
    return pricing.fastest("count_stacks", seconds, compiled, plain) if xp is np else plain()


def overlaps(first: Stack, second: Stack) -> Array:
    """[i, j] has the items that each cluster of `first[i]` shares with each of `second[j]`, among zeros."""
    xp, n_items = backend.namespace(first.values), first.values.shape[1]
    height, width = max(first.widths), max(second.widths)
    if height * width <= CELLS_PER_ITEM * n_items:
        tables = _count_dense(first.values, second.values, height, width)
        if first.has_singletons or second.has_singletons:
            tables[:, :, :width] = tables[:, :, ::width] = 0
        return tables
    keys = xp.multiply(first.values[:, None], width, dtype=np.int32 if height * width < 2**31 else np.int64)
    keys = keys + second.values
    if first.has_singletons or second.has_singletons:
        keys *= (first.values[:, None] > 0) & (second.values > 0)
    keys.sort()
    edges, counts = run_edges(keys), xp.zeros(keys.size, np.int64)
    counts[edges[:-1]] = xp.diff(edges)
    counts = counts.reshape(keys.shape)
    counts[:, :, 0] *= keys[:, :, 0] > 0
    return counts
