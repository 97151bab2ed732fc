"""What the tile loop does with the counts: write a matrix, collect hits, or keep the best of each query or row.

Each reduction is a tuple of arrays. Numba picks its steps by the tuple's type, at compile time.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...runtime.heaps import is_worse, rank, sift_down
from ...runtime.intrinsics import prefetch_l2
from ...runtime.jit import Kernel, helper
from .formula import KernelFormula, ceiling, score
from .layout import NO_ROW, Planes, Queries
from .simd import LANES, LINE_BYTES, by_type, lowest_bit, reaching, without_lowest_bit

UNREACHABLE = -1


class Matrix(NamedTuple):
    out: np.ndarray  # flat
    offsets: np.ndarray  # where each query's score for position 0 belongs
    left: int  # the positions to write
    right: int


class OverThreshold(NamedTuple):
    floors: np.ndarray  # the score that each query's hits must reach
    needs: np.ndarray  # each query's last least count: a good guess at the next
    size: np.ndarray  # one number: the hits so far
    queries: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


class Heaps(NamedTuple):
    floors: np.ndarray
    needs: np.ndarray
    rows: np.ndarray  # (queries, k): heaps with the worst hit first
    scores: np.ndarray

    @classmethod
    def empty(cls, n: int, k: int) -> "Heaps":
        return cls(np.empty(n), np.empty(n, np.int64), np.empty((n, k), np.int64), np.empty((n, k)))


class Nearest(NamedTuple):
    scores: np.ndarray  # each position's best score with any query so far


Search = OverThreshold | Heaps
Sink = Matrix | Nearest | Search
# A query, a block's first position, the span of it that counts, the least count of a hit, and each lane's count.
Counted = tuple[int, int, int, int, int, Array]


@helper
def _may_reach(formula: KernelFormula, count: int, xx: int, yy: tuple[int, int], floor: float) -> bool:
    return not ceiling(formula, count, xx, yy[0], yy[1]) < floor  # NaN rules nothing out


@helper
def _least_count(
    sink: Search, formula: KernelFormula, library: Planes, start: int, queries: Queries, query: int
) -> int:
    """The fewest common bits with which a row of the block could reach the query's floor."""
    xx, floor = queries.counts[query], sink.floors[query]
    yy = library.counts[start], library.counts[start + LANES - 1]
    most = min(xx, yy[1])
    need = min(sink.needs[query], most + 1)
    low, high = need, need
    if need > 0 and _may_reach(formula, need - 1, xx, yy, floor):
        low, high = 0, need - 1
    elif need <= most and not _may_reach(formula, need, xx, yy, floor):
        low, high = need + 1, most + 1
    # The answer is usually next to the guess, so gallop from there.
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
        lanes, floor = reaching(common, base, need), sink.floors[query]
        while lanes:
            lane = base + lowest_bit(lanes)
            lanes = without_lowest_bit(lanes)
            position = start + lane
            value = score(formula, common[lane], xx, library.counts[position])
            is_candidate = first <= position < stop and position != queries.position + query
            if value >= sink.floors[query] and is_candidate and library.rows[position] != NO_ROW:
                accept(sink, query, library.rows[position], value)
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

    Those tend to score best, and an early high floor prunes most.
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
