"""The `cpu` engine's one tile loop: each query against each block of 512 library rows.

The loop counts common bits, and passes the counts to a *sink*, which writes a matrix, collects hits, or keeps the best
of each query or row. A sink is a named tuple of arrays, and Numba picks its functions by its type, at compile time.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...runtime.heaps import is_worse, rank, sift_down
from ...runtime.intrinsics import prefetch_l2
from ...runtime.jit import Kernel, helper
from . import simd
from .formula import KernelFormula, ceiling, score
from .layout import NO_ROW, Planes, Queries, lists_clear_bits
from .matches import Matches, add_tail, most_shared
from .simd import LANES, LINE_BYTES, PLANE_WORDS, by_type, lowest_bit, without_lowest_bit

FETCHED_PLANES = 64
UNREACHABLE = -1


class Matrix(NamedTuple):
    out: np.ndarray  # flat
    offsets: np.ndarray  # where each query's score for position 0 belongs
    left: int  # the positions to write
    right: int


class OverThreshold(NamedTuple):
    floors: np.ndarray  # the minimum score of each query's hits
    needs: np.ndarray  # each query's last result of `_least_count`, which is the first guess at the next
    allowed: np.ndarray  # which rows may be hits; empty if all may
    size: np.ndarray  # one number: the hits so far
    queries: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


class Heaps(NamedTuple):
    floors: np.ndarray
    needs: np.ndarray
    allowed: np.ndarray
    rows: np.ndarray  # (queries, k): heaps with the worst hit first
    scores: np.ndarray

    @classmethod
    def empty(cls, n: int, k: int, allowed: np.ndarray) -> "Heaps":
        return cls(np.empty(n), np.empty(n, np.int64), allowed, np.empty((n, k), np.int64), np.empty((n, k)))


class Nearest(NamedTuple):
    scores: np.ndarray  # each position's best score with any query so far


Search = OverThreshold | Heaps
Sink = Matrix | Nearest | Search
# A query; a block's first position; the first and the end of the positions to use; the fewest common bits that a hit
# needs; and the common bits in each lane.
Counted = tuple[int, int, int, int, int, Array]


@helper
def _may_reach(formula: KernelFormula, count: int, xx: int, yy: tuple[int, int], floor: float) -> bool:
    return not ceiling(formula, count, xx, yy[0], yy[1]) < floor  # NaN rules nothing out


@helper
def _least_count(
    sink: Search, formula: KernelFormula, library: Planes, start: int, queries: Queries, query: int
) -> int:
    """The fewest common bits with which the block's upper bound reaches the query's minimum score."""
    xx, floor = queries.counts[query], sink.floors[query]
    yy = library.counts[start], library.counts[start + LANES - 1]
    most = min(xx, yy[1])
    need = min(sink.needs[query], most + 1)
    low, high = need, need
    if need > 0 and _may_reach(formula, need - 1, xx, yy, floor):
        low, high = 0, need - 1
    elif need <= most and not _may_reach(formula, need, xx, yy, floor):
        low, high = need + 1, most + 1
    # The answer is usually next to the guess, so search outwards from there in doubling steps.
    reach = 0
    while low < high:
        middle = min(low + reach, (low + high) // 2) if low > need else max(high - 1 - reach, (low + high) // 2)
        if _may_reach(formula, middle, xx, yy, floor):
            high = middle
        else:
            low = middle + 1
        reach = 2 * reach + 1
    sink.needs[query] = low
    return low if low <= most else UNREACHABLE


def _write_scores(sink: Matrix, formula: KernelFormula, library: Planes, queries: Queries, counted: Counted) -> None:
    query, start, first, stop, _, common = counted
    offset, xx = sink.offsets[query], queries.counts[query]
    first, stop = max(first, sink.left), min(stop, sink.right)
    out, xy, yy = sink.out[offset + first : offset + stop], common[first - start :], library.counts[first:]
    coming = sink.offsets[min(query + 1, len(sink.offsets) - 1)]
    for position in range(first, stop, LINE_BYTES // sink.out.itemsize):
        prefetch_l2(sink.out, coming + position)
    for lane in range(stop - first):
        out[lane] = score(formula, xy[lane], xx, yy[lane])


def _raise_nearest(sink: Nearest, formula: KernelFormula, library: Planes, queries: Queries, counted: Counted) -> None:
    query, start, _, stop, _, common = counted
    xx, yy, nearest = queries.counts[query], library.counts[start:], sink.scores[start:]
    for lane in range(stop - start):
        nearest[lane] = max(nearest[lane], score(formula, common[lane], xx, yy[lane]))


def _offer_hits(sink: Search, formula: KernelFormula, library: Planes, queries: Queries, counted: Counted) -> None:
    query, start, first, stop, need, common = counted
    xx = queries.counts[query]
    for base in range(0, stop - start, 64):
        lanes, floor = simd.reaching(common, base, need), sink.floors[query]
        while lanes:
            lane = base + lowest_bit(lanes)
            lanes = without_lowest_bit(lanes)
            position = start + lane
            value = score(formula, common[lane], xx, library.counts[position])
            is_candidate = first <= position < stop and position != queries.position + query
            if value >= sink.floors[query] and is_candidate:
                row = library.rows[position]
                if row != NO_ROW and (not len(sink.allowed) or sink.allowed[row]):
                    accept(sink, query, row, value)
        if sink.floors[query] > floor:
            need = _least_count(sink, formula, library, start, queries, query)


def _append(sink: OverThreshold, query: int, row: int, value: float) -> None:
    at = sink.size[0]
    sink.queries[at], sink.rows[at], sink.scores[at] = query, row, value
    sink.size[0] = at + 1


def _keep_if_better(sink: Heaps, query: int, row: int, value: float) -> None:
    rows, scores = sink.rows[query], sink.scores[query]
    if is_worse(scores[0], rows[0], value, row):
        sift_down(rows, scores, 0, len(rows), row, value)
        sink.floors[query] = scores[0]


@Kernel
def begin_top_k(
    best: Heaps, floors: Array | None, rows: Array, counts: Array, typical_count: int, blocks: Array
) -> None:
    """Empty the heaps, and order the blocks outwards from the rows with as many bits as the queries.

    Those tend to score best, and good early hits prune the most.
    """
    for query in range(len(rows)):
        floor = -np.inf if floors is None else floors[rows[query]]
        best.floors[query], best.needs[query] = floor, 0
        for at in range(best.rows.shape[1]):
            best.rows[query, at], best.scores[query, at] = -1, floor
    above = 0
    while above < len(blocks) - 1 and counts[(above + 1) * LANES] < typical_count:
        above += 1
    below = above - 1
    for step in range(len(blocks)):
        if above < len(blocks) and (step % 2 == 0 or below < 0):
            blocks[step], above = above, above + 1
        else:
            blocks[step], below = below, below - 1


@Kernel
def finish_top_k(best: Heaps, rows: Array, indices: Array, scores: Array) -> None:
    for query in range(len(rows)):
        rank(best.rows[query], best.scores[query])
        for at in range(indices.shape[1]):
            indices[rows[query], at], scores[rows[query], at] = best.rows[query, at], best.scores[query, at]


def _any_count(sink: Sink, formula: KernelFormula, library: Planes, start: int, queries: Queries, query: int) -> int:
    return 0


accept = by_type({OverThreshold: _append, Heaps: _keep_if_better})
reduce = by_type({Matrix: _write_scores, Nearest: _raise_nearest, OverThreshold: _offer_hits, Heaps: _offer_hits})
least_count = by_type({OverThreshold: _least_count, Heaps: _least_count}, otherwise=_any_count)
has_room = by_type(
    {OverThreshold: lambda sink, n_hits: sink.size[0] + n_hits <= len(sink.rows)}, otherwise=lambda sink, n_hits: True
)


@helper
def _count_common(library: Planes, block: int, queries: Queries, query: int, need: int, common: np.ndarray) -> bool:
    """Set `common` to the bits that the query shares with each row; or return False once none can share `need`."""
    block_words, start, xx = library.planes.shape[1], block * LANES, queries.n_set[query]
    flipped = lists_clear_bits(xx, queries.n_words)
    first, last = queries.starts[query], queries.starts[query + 1]
    # Adding the query's clear bits counts a row's other bits, and a row that has too many is out.
    too_many = library.counts[start + LANES - 1] - need + 1
    counter, at = simd.zero_counter(queries.depth), first
    while at < last:
        counter = simd.add_planes(counter, library.planes, block * block_words, queries.offsets, at)
        at += simd.planes_per_add(queries.depth)
        added = at - first
        limit = too_many if flipped else need - max(xx - added, 0)
        if need > 0 and 0 < limit <= added and not simd.any_lane(counter, limit, flipped):
            return False
    simd.store_counts(counter, common)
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
    # The processor cannot predict which planes are read, so prefetch the next block. If the queries will use most of
    # it, each prefetches a slice of it; otherwise each prefetches only its own first planes.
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
                from_planes = need and need - most_shared(queries.matches, query, block)
                if _count_common(library, block, queries, query, from_planes, common):
                    add_tail(queries.matches, query, block, common)
                    reduce(sink, formula, library, queries, (query, start, first, stop, need, common))
    return len(blocks)


def scan_blocks(
    formula: KernelFormula, library: Planes, blocks: np.ndarray, queries: Queries, height: int, sink: Sink
) -> int:
    common = np.empty(LANES, np.int32 if isinstance(queries.matches, Matches) else np.uint16)
    return scan(formula, library, blocks, queries, height, sink, common)
