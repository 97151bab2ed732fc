"""Many short clusterings stacked in one array, so that one pass counts a clustering against a block of others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime import jit, pricing
from .counting import BINCOUNT_SECONDS_PER_ITEM, run_edges

CELLS_PER_ITEM = 8  # past this, sorting the items is quicker than clearing and reading a dense table


class Stack(NamedTuple):
    """Clustering j numbers its clusters from `starts[j]` on. Its last number is for the items in none of them."""

    values: Array  # (clusterings, items) int32
    starts: np.ndarray
    has_singletons: bool  # whether any last number is used

    @classmethod
    def of(cls, values: Array, widths: Sequence[int], outside: Array | None = None) -> "Stack":
        """Row j of `values` lies in `range(widths[j])`, except where `outside` says that an item is in no cluster."""
        xp, starts = backend.namespace(values), np.cumsum([0, *(width + 1 for width in widths)])
        first, last = (xp.asarray(edge[:, None].astype(np.int32)) for edge in (starts[:-1], starts[1:] - 1))
        values = values + first
        return cls(values if outside is None else xp.where(outside, last, values), starts, outside is not None)


@jit.Kernel
def _add_stacked(own: np.ndarray, others: np.ndarray, table: np.ndarray) -> None:
    # Two rows at a time: increments of one small table would wait for each other.
    for row in range(0, len(others) - 1, 2):
        for item in range(len(own)):
            table[np.uint32(own[item] + others[row, item])] += 1
            table[np.uint32(own[item] + others[row + 1, item])] += 1
    for item in range(len(own) * (len(others) % 2)):
        table[np.uint32(own[item] + others[len(others) - 1, item])] += 1


def _count(own: Array, others: Array, n_cells: int) -> Array:
    def plain() -> Array:
        return backend.namespace(own).bincount((others + own).ravel(), minlength=n_cells)

    def compiled() -> np.ndarray:
        _add_stacked(own, others, table := np.zeros(n_cells, np.int64))
        return table

    if backend.on_device(own):
        return plain()
    return pricing.fastest("count_stacks", others.size * BINCOUNT_SECONDS_PER_ITEM, compiled, plain)


def overlaps(first: Stack, row: int, second: Stack, block: slice) -> tuple[Array, Array]:
    """What the clusters of one clustering share with those of each in a block, flat, with or without zeros; and
    where each one's counts start."""
    xp, others = backend.namespace(first.values), second.values[block]
    low, high = first.starts[row : row + 2].tolist()
    starts = second.starts[block.start : block.stop + 1]
    offset, height = int(starts[0]), high - low
    starts, width = starts - offset, int(starts[-1]) - offset
    own = (first.values[row] - low).astype(np.int32 if height * width < 2**31 else np.int64, copy=False)
    own *= width
    own -= offset
    if height * width <= CELLS_PER_ITEM * others.size:
        table = _count(own, others, height * width).reshape(height, width)[:-1]
        if second.has_singletons:
            table[:, starts[1:] - 1] = 0
        return table.T.ravel(), xp.asarray(starts[:-1] * (height - 1))
    keys = others + own
    keys.sort(axis=1)
    edges = run_edges(keys.ravel())
    counts = xp.diff(edges)
    if first.has_singletons or second.has_singletons:
        rows, columns = xp.divmod(keys.take(edges[:-1]), width)
        counts *= (rows != height - 1) & (columns != xp.asarray(starts[1:] - 1)[edges[:-1] // len(own)])
    return counts, xp.searchsorted(edges, xp.arange(len(others)) * len(own))
