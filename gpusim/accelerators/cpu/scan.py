"""The `cpu` engine's one tile loop: each query against each block of 512 library rows.

The loop counts common bits, and passes the counts to a *sink*, which writes a matrix, collects hits, or keeps the best
of each query or row. A sink is a named tuple of arrays, and Numba picks its functions by its type, at compile time.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...runtime.intrinsics import popcount, prefetch_l2
from ...runtime.jit import Kernel, helper
from . import counters, simd
from .adding import add_up, fetch, share_to_fetch
from .formula import KernelFormula, score
from .layout import NO_ROW, Planes, Queries, Teams, lists_clear_bits
from .matches import Matches, add_tail, most_shared
from .real_kernels import add_product
from .sieve import NO_SIEVE, NoSieve, Sieve, most_hits, sift, unsettled
from .simd import LANES, LINE_BYTES, PLANE_WORDS, by_type, lowest_bit, without_lowest_bit
from .sinks import UNREACHABLE, Heaps, OverThreshold, Search, accept, count_range, is_allowed, needed_count
from .teams import add_up_in_team

MIN_QUERIES_TO_CLOSE = 16


class Matrix(NamedTuple):
    out: np.ndarray  # flat
    offsets: np.ndarray  # where each query's score for position 0 belongs
    left: int  # the positions to write
    right: int


class Nearest(NamedTuple):
    scores: np.ndarray  # each position's best score with any query so far


class Products(NamedTuple):
    """A tile times a vector, from either side. The tile's positions start at `left`."""

    left: int
    across: np.ndarray  # a factor for each position
    totals: np.ndarray  # of each query
    down: np.ndarray  # a factor for each query
    position_totals: np.ndarray


Sink = Matrix | Nearest | Products | Search
# A query; a block's first position; the first and the end of the positions to use; the fewest common bits that a hit
# needs; and the common bits in each lane.
Counted = tuple[int, int, int, int, int, Array]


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


def _add_products(sink: Products, formula: KernelFormula, library: Planes, queries: Queries, counted: Counted) -> None:
    query, start, first, stop, _, common = counted
    first, stop = max(first, sink.left), min(stop, sink.left + len(sink.across))
    across, totals = sink.across[first - sink.left :], sink.position_totals[first - sink.left :]
    xy, xx, yy, factor = common[first - start :], queries.counts[query], library.counts[first:], sink.down[query]
    total = sink.down.dtype.type(0)
    for lane in range(stop - first):
        value = score(formula, xy[lane], xx, yy[lane])
        total = add_product(total, value, across[lane])
        totals[lane] += value * factor
    sink.totals[query] += total


def _close_lanes(sink: Search, library: Planes, start: int, stop: int, n_queries: int) -> bool:
    """Close the block's lanes that are not allowed, if enough queries will scan it. Returns whether any is open."""
    if not len(sink.allowed):
        return True
    any_open = False
    for word in range(PLANE_WORDS):
        lanes = ~np.uint64(0)
        if n_queries >= MIN_QUERIES_TO_CLOSE:
            lanes = np.uint64(0)
            for position in range(start + 64 * word, min(start + 64 * word + 64, stop)):
                lanes |= np.uint64(is_allowed(sink, library.rows[position])) << np.uint64(position % 64)
        sink.open[word], any_open = lanes, any_open or bool(lanes)
    return any_open


@helper
def _n_reaching(sink: Search, common: Array, need: int) -> int:
    total = 0
    for word in range(PLANE_WORDS):
        total += popcount(simd.reaching(common, 64 * word, need) & sink.open[word])
    return total


def _kth_count(sink: Heaps, common: Array, need: int, most: int) -> int:
    """The most common bits that k lanes have, if far more lanes reach `need`."""
    k = sink.rows.shape[1]
    if _n_reaching(sink, common, need) > 2 * k:
        while need < most:
            middle = (need + most + 1) // 2
            need, most = (middle, most) if _n_reaching(sink, common, middle) >= k else (need, middle - 1)
    return need


def _offer_hits(sink: Search, formula: KernelFormula, library: Planes, queries: Queries, counted: Counted) -> None:
    """Offer the lanes that reach the need. In a top k the best go first, so that few of the others enter the heap."""
    query, start, first, stop, need, common = counted
    xx, yy = queries.counts[query], count_range(library, start, LANES)
    least, offered = first_count(sink, common, need, min(xx, yy[1])), 0
    while True:
        floor = sink.floors[query]
        for base in range(0, stop - start, 64):
            lanes = simd.reaching(common, base, least) & sink.open[base // 64]
            if offered:
                lanes &= ~simd.reaching(common, base, offered)
            while lanes:
                lane = base + lowest_bit(lanes)
                lanes = without_lowest_bit(lanes)
                position = start + lane
                is_candidate = first <= position < stop and position != queries.position + query
                if is_candidate and (not len(sink.allowed) or is_allowed(sink, library.rows[position])):
                    value = score(formula, common[lane], xx, library.counts[position])
                    if value >= sink.floors[query] and library.rows[position] != NO_ROW:
                        accept(sink, query, library.rows[position], value)
        if least > need and sink.floors[query] > floor:
            need = needed_count(sink, formula, yy, queries, query)
        if not 0 <= need < least:
            return
        least, offered = need, least


def _any_count(sink: Sink, formula: KernelFormula, yy: tuple[int, int], queries: Queries, query: int) -> int:
    return 0


add_up_planes = by_type(
    {Teams: add_up_in_team},
    otherwise=lambda teams, planes, block, queries, query, need, most: add_up(
        planes, block, queries, query, need, most
    ),
)
first_count = by_type({Heaps: _kth_count}, otherwise=lambda sink, common, need, most: need)
reduce = by_type(
    {
        Matrix: _write_scores,
        Nearest: _raise_nearest,
        Products: _add_products,
        OverThreshold: _offer_hits,
        Heaps: _offer_hits,
    }
)
least_count = by_type({OverThreshold: needed_count, Heaps: needed_count}, otherwise=_any_count)
has_room = by_type(
    {OverThreshold: lambda sink, n_hits: sink.size[0] + n_hits <= len(sink.rows)}, otherwise=lambda sink, n_hits: True
)
close_lanes = by_type(
    {OverThreshold: _close_lanes, Heaps: _close_lanes}, otherwise=lambda sink, library, start, stop, n_queries: True
)


@helper
def _count_common(library: Planes, block: int, queries: Queries, query: int, need: int, common: np.ndarray) -> bool:
    """Set `common` to the bits that the query shares with each row; or return False once none can share `need`."""
    start, most = block * LANES, library.counts[(block + 1) * LANES - 1]
    may_reach, counter = add_up_planes(queries.teams, library.planes, block, queries, query, need, most)
    if not may_reach:
        return False
    counters.store_counts(counter, common)
    if lists_clear_bits(queries.n_set[query], queries.n_words):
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
    sieve: Sieve | NoSieve,
    common: np.ndarray,
) -> int:
    """Reduce the queries, `height` at a time, against `blocks`. Returns how many blocks `sink` had room for.

    A `Sieve` settles most queries without the block's planes. With one, `height` must take all the queries.
    """
    n_queries = len(queries.counts)
    for top in range(0, n_queries, height):
        for step in range(len(blocks)):
            if not has_room(sink, n_queries * most_hits(sieve)):
                return step
            block, coming = blocks[step], blocks[(step + 1) % len(blocks)]
            start, stop = block * LANES, min((block + 1) * LANES, len(library.rows))
            n_unsettled = sift(sieve, sink, formula, library, queries, blocks[step:])
            if not (n_unsettled and close_lanes(sink, library, start, stop, n_unsettled)):
                continue
            yy = count_range(library, start, LANES)
            share = share_to_fetch(library.planes, queries, min(height, n_unsettled))
            for at in range(top, min(top + height, n_unsettled)):
                query = unsettled(sieve, at)
                first = max(start, queries.position + query + 1) if queries.triangle else start
                if first >= stop:
                    break
                need = least_count(sink, formula, yy, queries, query)
                if need == UNREACHABLE:
                    continue
                fetch(library.planes, coming, queries, query, at - top, share)
                from_planes = need and need - most_shared(queries.matches, query, block)
                if _count_common(library, block, queries, query, from_planes, common):
                    add_tail(queries.matches, query, block, common)
                    reduce(sink, formula, library, queries, (query, start, first, stop, need, common))
    return len(blocks)


def scan_blocks(
    formula: KernelFormula,
    library: Planes,
    blocks: np.ndarray,
    queries: Queries,
    height: int,
    sink: Sink,
    sieve: Sieve | NoSieve = NO_SIEVE,
) -> int:
    common = np.empty(LANES, np.int32 if isinstance(queries.matches, Matches) else np.uint16)
    return scan(formula, library, blocks, queries, height, sink, sieve, common)
