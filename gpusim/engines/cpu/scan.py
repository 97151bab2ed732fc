"""The `cpu` engine's one tile loop: each query against each block of 512 library rows."""

import numpy as np

from ...runtime.intrinsics import prefetch_l2
from ...runtime.jit import Kernel, helper
from ...runtime.threads import get_num_threads
from .formula import KernelFormula
from .layout import Planes, Queries, lists_clear_bits
from .matches import Matches, add_tail, most_shared
from .reductions import UNREACHABLE, Sink, has_room, least_count, reduce
from .simd import LANES, PLANE_WORDS, add_planes, any_lane, planes_per_add, store_counts, zero_counter

FETCHED_PLANES = 64
# Work is counted in planes added, about a nanosecond each.
THREAD_WORK = 300_000  # repays waking a thread
REDUCE_WORK = 64  # for each query and block, besides its planes
MIN_TASK_QUERIES, MAX_TASK_OFFSETS = 128, 1 << 19


def block_work(longest: int) -> int:
    return longest // 2 + REDUCE_WORK


def threads_worth(n_queries: int, n_blocks: int, longest: int) -> int:
    worth = n_queries * (n_blocks + 4) * block_work(longest) // THREAD_WORK
    return 1 if worth < 2 else min(worth, get_num_threads())


def share_out(n_queries: int, n_blocks: int, longest: int, most: int, split_library: bool = True) -> tuple[int, int]:
    """The queries in a task, at `most`; and into how many lanes to split the library, if the queries are few."""
    most = max(1, min(most, MAX_TASK_OFFSETS // (longest + 1)))
    threads, n_tasks = threads_worth(n_queries, n_blocks, longest), -(-n_queries // most)
    # Long tasks use each block many times while it is in cache, so the library is split before they shrink.
    if split_library and n_queries < MIN_TASK_QUERIES * threads <= MIN_TASK_QUERIES * n_blocks:
        return -(-n_queries // n_tasks), threads
    return -(-n_queries // (-(-n_tasks // threads) * threads)), 1


@helper
def _count_common(library: Planes, block: int, queries: Queries, query: int, need: int, common: np.ndarray) -> bool:
    """Set `common` to the bits that the query shares with each row; or give up, once none can share `need`."""
    block_words, start, xx = library.planes.shape[1], block * LANES, queries.n_set[query]
    flipped = lists_clear_bits(xx, queries.n_words)
    first, last = queries.starts[query], queries.starts[query + 1]
    # Adding the query's clear bits counts a row's other bits, and a row that has too many is out.
    too_many = library.counts[start + LANES - 1] - need + 1
    counter, at = zero_counter(queries.depth), first
    while at < last:
        counter = add_planes(counter, library.planes, block * block_words, queries.offsets, at)
        at += planes_per_add(queries.depth)
        added = at - first
        limit = too_many if flipped else need - max(xx - added, 0)
        if need > 0 and 0 < limit <= added and not any_lane(counter, limit, flipped):
            return False
    store_counts(counter, common)
    if flipped:
        counts = library.counts[start : start + LANES]
        for lane in range(LANES):
            common[lane] = counts[lane] - common[lane]
    return True


@Kernel
def scan(
    formula: KernelFormula,
    library: Planes,
    blocks: np.ndarray,
    queries: Queries,
    height: int,
    sink: Sink,
    common: np.ndarray,
) -> int:
    """Reduce the queries, `height` at a time, against `blocks`. Returns how many blocks `sink` had room for."""
    n_queries, block_words = len(queries.counts), library.planes.shape[1]
    # Planes are read in no order that the processor can foresee, so we fetch the next block ourselves: all of
    # it, a share with each query, if they will use most of it; otherwise just each query's first planes.
    height = min(height, n_queries)
    fetch_all = queries.starts[n_queries] * height // n_queries * PLANE_WORDS > 2 * block_words
    share = (block_words // PLANE_WORDS // height + 1) * PLANE_WORDS
    for top in range(0, n_queries, height):
        for step in range(len(blocks)):
            if not has_room(sink, n_queries * LANES):
                return step
            block = blocks[step]
            start, ahead = block * LANES, blocks[(step + 1) % len(blocks)] * block_words
            stop = min(start + LANES, len(library.rows))
            for query in range(top, min(top + height, n_queries)):
                first = max(start, queries.position + query + 1) if queries.triangle else start
                if first >= stop:
                    break
                need = least_count(sink, formula, library, start, queries, query)
                if need == UNREACHABLE:
                    continue
                if fetch_all:
                    mine = (query - top) * share
                    for word in range(mine, min(mine + share, block_words), PLANE_WORDS):
                        prefetch_l2(library.planes, ahead + word)
                else:
                    offsets = queries.offsets[queries.starts[query] : queries.starts[query + 1]]
                    for offset in offsets[:FETCHED_PLANES]:
                        prefetch_l2(library.planes, ahead + offset)
                from_head = need and need - most_shared(queries.matches, query, block)
                if _count_common(library, block, queries, query, from_head, common):
                    add_tail(queries.matches, query, block, common)
                    reduce(sink, formula, library, queries, (query, start, first, stop, need, common))
    return len(blocks)


def scan_blocks(
    formula: KernelFormula, library: Planes, blocks: np.ndarray, queries: Queries, height: int, sink: Sink
) -> int:
    common = np.empty(LANES, np.int32 if isinstance(queries.matches, Matches) else np.uint16)
    return scan(formula, library, blocks, queries, height, sink, common)
