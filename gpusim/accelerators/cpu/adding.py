"""Adding up a query's planes in one block, of rows or of unions."""

from typing import Any

from ...backend import Array
from ...runtime.intrinsics import prefetch_l2
from ...runtime.jit import helper
from . import counters
from .layout import Queries, lists_clear_bits
from .simd import PLANE_WORDS

FETCHED_PLANES = 64


@helper
def add_up(planes: Array, block: int, queries: Queries, query: int, need: int, most: int) -> tuple[bool, Any]:
    """Whether a row of at `most` so many bits may share `need` with the query; if so, the counter of its planes."""
    xx, first, last = queries.n_set[query], queries.starts[query], queries.starts[query + 1]
    flipped = lists_clear_bits(xx, queries.n_words)
    counter, at = counters.zero_counter(queries.depth), first
    while at < last:
        counter = counters.add_planes(counter, planes, block * planes.shape[1], queries.offsets, at)
        at += counters.planes_per_add(queries.depth)
        added = at - first
        # Adding the query's clear bits counts a row's other bits, and a row that has too many is out.
        limit = most - need + 1 if flipped else need - max(xx - added, 0)
        if need > 0 and 0 < limit <= added and not counters.any_lane(counter, limit, flipped):
            return False, counter
    return True, counter


@helper
def share_to_fetch(planes: Array, queries: Queries, n_users: int) -> int:
    """The words of a block that each of so many queries prefetches; or 0 if together they use few of its planes."""
    n_queries, block_words = len(queries.counts), planes.shape[1]
    uses_most = queries.starts[n_queries] * n_users * PLANE_WORDS > 2 * block_words * n_queries
    return (block_words // PLANE_WORDS // n_users + 1) * PLANE_WORDS if uses_most else 0


@helper
def fetch(planes: Array, block: int, queries: Queries, query: int, turn: int, share: int) -> None:
    """Prefetch the query's `share` of a coming block, or with no share its own first planes.

    The processor cannot predict which planes are read.
    """
    start = block * planes.shape[1]
    if share:
        for word in range(turn * share, min((turn + 1) * share, planes.shape[1]), PLANE_WORDS):
            prefetch_l2(planes, start + word)
    else:
        for offset in queries.offsets[queries.starts[query] : queries.starts[query + 1]][:FETCHED_PLANES]:
            prefetch_l2(planes, start + offset)
