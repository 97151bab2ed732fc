"""How the `cpu` engine lays out its two sides, and divides them among threads.

The library is transposed, in blocks of 512 rows: one plane for each bit position, then a plane of zeros.
A query is the list of planes to add up: those of its set bits or, if they are the majority, of its clear bits.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...fingerprints import CountFingerprints, Fingerprints
from ...fingerprints.bits import WORD_BITS
from ...runtime.intrinsics import popcount, prefetch_l1
from ...runtime.jit import Constant, Kernel, constant, helper
from ...runtime.threads import get_num_threads, run_tasks, spans
from ..counts import Index, vocabulary_of
from .counters import group_size
from .matches import Matches, NoMatches, matches_of
from .simd import LANES, PLANE_WORDS, aligned_empty, lowest_bit, transpose_planes, without_lowest_bit

TASK_WORDS = 1 << 19
FREQUENCY_SAMPLE_BLOCKS = 8
LISTED_AT_ONCE, ROWS_AHEAD = 4, 8
NOT_IN_LIBRARY = -(1 << 62)
ENDLESS = 1 << 32
NO_ROW = -1  # at the spare positions of a saved library's last block

# Work is counted in planes added, about a nanosecond each.
THREAD_WORK = 300_000  # less is not worth waking a thread
REDUCE_WORK = 64  # for each query and block, besides its planes
MIN_TASK_QUERIES, MAX_TASK_OFFSETS = 128, 1 << 19

PlaneLists = tuple[Array, int, Array, Array]  # `n_set`, `n_words`, `starts` and `offsets` of the `Queries`


class Planes(NamedTuple):
    planes: np.ndarray  # uint64, (blocks, words in a block)
    rows: np.ndarray  # the row of the input at each position
    counts: np.ndarray  # int32 set bits at each position, padded to whole blocks


class BitOrder(NamedTuple):
    """The order in which to list set bits (row 0 of each table) and clear bits (row 1)."""

    rank_of_bit: np.ndarray
    bit_of_rank: np.ndarray


class Teams(NamedTuple):
    """See `teams`."""

    starts: np.ndarray  # where each class's list begins in the queries' `offsets`
    counters: np.ndarray  # scratch space: one for each query of a team


class NoTeams(NamedTuple):
    """Each query adds up its own planes."""


class Queries(NamedTuple):
    counts: np.ndarray  # int32 popcounts, which are the formula's xx
    n_set: np.ndarray  # the set bits; for count fingerprints, only those of the frequent features
    starts: np.ndarray  # where each query's list begins in `offsets`; lists are padded with the zero plane
    offsets: np.ndarray  # uint32 offsets of planes within a block, in words
    position: int  # the first query's place in the library, which the others follow; or NOT_IN_LIBRARY
    triangle: bool  # pair each query only with the positions after its own
    n_words: int  # in a row; or `ENDLESS`, so that no query lists its clear bits
    depth: Constant  # the binary digits of the counter
    matches: Matches | NoMatches
    teams: Teams | NoTeams = NoTeams()


@helper
def lists_clear_bits(count: int, n_words: int) -> bool:
    return 2 * count > WORD_BITS * n_words


@helper
def list_length(count: int, n_words: int) -> int:
    return WORD_BITS * n_words - count if lists_clear_bits(count, n_words) else count


@Kernel
def _count_bits(words: Array, counts: Array) -> None:
    for row in range(len(counts)):
        total = 0
        for word in range(words.shape[1]):
            total += popcount(words[row, word])
        counts[row] = total


def _counts(fingerprints: Fingerprints) -> np.ndarray:
    words, counts = fingerprints.words, np.empty(len(fingerprints), np.int32)
    run_tasks(lambda rows: _count_bits(words[rows], counts[rows]), spans(len(words), TASK_WORDS // words.shape[1]))
    return counts


def counts_of(fingerprints: Fingerprints) -> np.ndarray:
    """`fingerprints.counts`, by a kernel: NumPy's popcount would take longer than a few queries do."""
    return fingerprints.prepared("counts", _counts)


@Kernel
def _transpose(words: Array, rows: Array, planes: Array, sources: Array) -> None:
    n_words, block_words = words.shape[1], planes.shape[1]
    for block in range(len(planes)):
        target = planes[block]
        for bit in range(WORD_BITS):
            # Lane 64w + bit, by the order in which `store_counts` writes lanes. Spare lanes repeat the last row.
            first = block * LANES + bit % 8 * 64 + bit // 8
            for place in range(PLANE_WORDS):
                sources[place] = rows[min(first + 8 * place, len(rows) - 1)]
            for word in range(n_words):
                plane = np.uint64(word * LANES + bit * PLANE_WORDS)
                for place in range(PLANE_WORDS):
                    target[plane + np.uint64(place)] = words[sources[place], word]
        for word in range(n_words):
            transpose_planes(target, word * LANES)
        for word in range(n_words * LANES, block_words):
            target[word] = 0


def _empty_planes(rows: np.ndarray, n_words: int, counts: np.ndarray) -> Planes:
    n_blocks, block_words = -(-len(rows) // LANES), n_words * LANES + PLANE_WORDS
    padded = np.full(n_blocks * LANES, counts[rows[-1]], np.int32)
    padded[: len(rows)] = counts[rows]
    return Planes(aligned_empty(n_blocks * block_words, np.uint64).reshape(n_blocks, block_words), rows, padded)


def fill_planes(planes: np.ndarray, words: np.ndarray, rows: np.ndarray) -> None:
    def fill(blocks: slice) -> None:
        chosen = rows[blocks.start * LANES : blocks.stop * LANES]
        _transpose(words, chosen, planes[blocks], np.empty(PLANE_WORDS, np.uint64))

    run_tasks(fill, spans(-(-len(rows) // LANES), TASK_WORDS // planes.shape[1]))


def planes_of(fingerprints: Fingerprints, rows: np.ndarray) -> Planes:
    """The given rows as planes."""
    library = _empty_planes(rows, fingerprints.words.shape[1], counts_of(fingerprints))
    fill_planes(library.planes, fingerprints.words, rows)
    return library


def planes_of_counts(counted: CountFingerprints, rows: np.ndarray) -> tuple[Planes, Index]:
    """The frequent features of these rows as planes, with the rows' totals as counts; and an index of the rare ones."""
    library = _empty_planes(rows, vocabulary_of(counted).n_bits // WORD_BITS, counted.counts)

    def take_head(span: slice, head: Fingerprints) -> None:
        fill_planes(library.planes[span.start // LANES :], head.words, np.arange(len(head)))

    return library, Index(counted, rows, take_head)


def by_count(fingerprints: Fingerprints, rows: np.ndarray | None = None) -> np.ndarray:
    """The rows, or these of them, in order of their number of set bits, ties in input order."""
    counts = counts_of(fingerprints)
    order = (counts if rows is None else counts[rows]).astype(np.uint16).argsort(kind="stable")
    return order if rows is None else rows[order]


def searchable(fingerprints: Fingerprints, rows: np.ndarray | None = None) -> tuple[Planes, BitOrder]:
    """The library sorted by popcount, which tightens each block's bound, and the bit order that prunes soonest."""
    library = planes_of(fingerprints, by_count(fingerprints, rows))
    return library, order_in(library)


def searchable_counts(counted: CountFingerprints) -> tuple[Planes, BitOrder, Index]:
    library, index = planes_of_counts(counted, counted.counts.argsort(kind="stable"))
    return library, order_in(library), index


def order_in(library: Planes) -> BitOrder:
    sample = library.planes[:: -(-len(library.planes) // FREQUENCY_SAMPLE_BLOCKS), :-PLANE_WORDS]
    frequency = np.bitwise_count(sample).sum(axis=0, dtype=np.int32).reshape(-1, PLANE_WORDS).sum(axis=1)
    return bit_order(frequency)


def bit_order(frequency: np.ndarray) -> BitOrder:
    rarest_first = np.argsort(frequency, kind="stable")
    bit_of_rank = np.stack([rarest_first, rarest_first[::-1]])
    rank_of_bit = np.empty_like(bit_of_rank)
    np.put_along_axis(rank_of_bit, bit_of_rank, np.arange(len(frequency)), axis=1)
    return BitOrder(rank_of_bit.astype(np.uint16), bit_of_rank.astype(np.uint16))


@Kernel
def list_planes(
    words: Array, rows: Array, lists: PlaneLists, order: BitOrder | None, group: int, ranked: Array
) -> None:
    (counts, listed_words, starts, offsets), n_words, end = lists, words.shape[1], 0
    for query in range(len(rows)):
        starts[query] = end
        source, coming = words[rows[query]], rows[min(query + ROWS_AHEAD, len(rows) - 1)]
        for word in range(0, n_words, PLANE_WORDS):
            prefetch_l1(words, coming * n_words + word)
        side = 1 if lists_clear_bits(counts[query], listed_words) else 0
        flip = np.uint64(-side)
        if order is not None:
            for word in range(n_words):
                ranked[word] = flip
            for word in range(n_words):
                bits = source[word] ^ flip
                while bits:
                    rank = order.rank_of_bit[side, word * WORD_BITS + lowest_bit(bits)]
                    ranked[rank // WORD_BITS] ^= np.uint64(1) << np.uint64(rank % WORD_BITS)
                    bits = without_lowest_bit(bits)
        for word in range(n_words):
            bits = (source[word] if order is None else ranked[word]) ^ flip
            at, end = end, end + popcount(bits)
            while True:  # writing past the last bit is cheaper than a mispredicted branch
                for _ in range(LISTED_AT_ONCE):
                    bit = word * WORD_BITS + lowest_bit(bits | np.uint64(1 << 63))
                    offsets[np.uint64(at)] = PLANE_WORDS * (bit if order is None else order.bit_of_rank[side, bit])
                    at += 1
                    bits = without_lowest_bit(bits)
                if not bits:
                    break
        while end & (group - 1):
            offsets[end] = n_words * LANES
            end += 1
    starts[len(rows)] = end


@Kernel
def _list_lengths(counts: Array, n_words: int) -> tuple[int, float]:
    longest = total = 0
    for count in counts:
        length = list_length(count, n_words)
        longest, total = max(longest, length), total + length
    return longest, total / len(counts)


def list_lengths(fingerprints: Fingerprints) -> tuple[int, float]:
    """The longest and the mean number of planes in the rows' lists."""
    n_words = -(-fingerprints.n_bits // WORD_BITS)
    return fingerprints.prepared("list lengths", lambda rows: _list_lengths(counts_of(rows), n_words))


@cache
def counter_depth(longest: int) -> int:
    """The binary digits that a counter needs for the longest list and its padding."""
    return next(depth for depth in (8, 12, 16) if longest + group_size(depth) < 1 << depth)


def queries_of(
    fingerprints: Fingerprints,
    rows: np.ndarray,
    order: BitOrder | None,
    position: int = NOT_IN_LIBRARY,
    triangle: bool = False,
    is_head: bool = False,
) -> Queries:
    """These rows as lists of planes.

    `is_head` marks the frequent features of count fingerprints. Those never list their clear bits, which would need
    the library's popcounts, where it stores totals.
    """
    counts, n_words = counts_of(fingerprints)[rows], fingerprints.words.shape[1]
    longest = int(counts.max()) if is_head else list_lengths(fingerprints)[0]
    depth = counter_depth(longest)
    starts = np.empty(len(counts) + 1, np.int64)
    offsets = np.empty(len(counts) * (longest + group_size(depth)) + LISTED_AT_ONCE, np.uint32)
    listed_words, ranked = ENDLESS if is_head else n_words, np.empty(n_words, np.uint64)
    list_planes(fingerprints.words, rows, (counts, listed_words, starts, offsets), order, group_size(depth), ranked)
    return Queries(counts, counts, starts, offsets, position, triangle, listed_words, constant(depth), NoMatches())


class CountQueries:
    """Count fingerprints as queries, split into the library's frequent and rare features."""

    def __init__(self, counted: CountFingerprints, index: Index) -> None:
        self.totals, self.lists = counted.counts, index.lists
        self.head, self.lookups, self.n_matches = index.queries(counted)

    def of(self, rows: np.ndarray, order: BitOrder | None, position: int, triangle: bool, positions: slice) -> Queries:
        """`queries_of` these rows, for use at these positions of the library."""
        matches = matches_of(self.lookups, self.lists, rows, positions, int(self.n_matches[rows].sum()))
        queries = queries_of(self.head, rows, order, position, triangle, is_head=True)
        return queries._replace(counts=self.totals[rows].astype(np.int32), matches=matches)


def block_work(longest: int) -> int:
    return longest // 2 + REDUCE_WORK


def threads_worth(n_queries: int, n_blocks: int, longest: int) -> int:
    worth = n_queries * (n_blocks + 4) * block_work(longest) // THREAD_WORK
    return 1 if worth < 2 else min(worth, get_num_threads())


def share_out(n_queries: int, n_blocks: int, longest: int, most: int, split_library: bool = True) -> tuple[int, int]:
    """The queries in a task, at `most`; and into how many stripes to split the library, if the queries are few."""
    most = max(1, min(most, MAX_TASK_OFFSETS // (longest + 1)))
    threads, n_tasks = threads_worth(n_queries, n_blocks, longest), -(-n_queries // most)
    # Long tasks use each block many times while it is in cache, so the library is split before they shrink.
    if split_library and n_queries < MIN_TASK_QUERIES * threads <= MIN_TASK_QUERIES * n_blocks:
        return -(-n_queries // n_tasks), threads
    return -(-n_queries // (-(-n_tasks // threads) * threads)), 1
