"""How the `cpu` engine lays out its two sides.

The library is transposed, in blocks of 512 rows: one plane for each bit position, then a plane of zeros.
A query is the list of planes to add up: those of its set bits or, if they are the majority, of its clear bits.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...fingerprints import CountFingerprints, Fingerprints
from ...fingerprints.bits import WORD_BITS
from ...runtime.intrinsics import popcount
from ...runtime.jit import Constant, Kernel, constant, helper
from ...runtime.threads import run_tasks, spans
from ..counts.tails import Index
from ..counts.vocabulary import vocabulary_of
from .matches import Matches, NoMatches, matches_of
from .simd import LANES, PLANE_WORDS, aligned_empty, group_size, lowest_bit, transpose_planes, without_lowest_bit

TASK_WORDS = 1 << 19
FREQUENCY_SAMPLE_BLOCKS = 8
LISTED_AT_ONCE = 4
NOT_IN_LIBRARY = -(1 << 62)
ENDLESS = 1 << 32
NO_ROW = -1  # at the spare positions of a saved library's last block

PlaneLists = tuple[Array, int, Array, Array]


class Planes(NamedTuple):
    planes: np.ndarray  # uint64, (blocks, words in a block)
    rows: np.ndarray  # the row of the input at each position
    counts: np.ndarray  # int32 set bits at each position, padded to whole blocks


class BitOrder(NamedTuple):
    """The order in which to list set bits (row 0 of each table) and clear bits (row 1)."""

    rank_of_bit: np.ndarray
    bit_of_rank: np.ndarray


class Queries(NamedTuple):
    counts: np.ndarray  # int32: xx
    n_set: np.ndarray  # the set bits, which for count fingerprints are just the head's
    starts: np.ndarray  # where each query's list begins in `offsets`; lists are padded with the zero plane
    offsets: np.ndarray  # uint32 offsets of planes within a block, in words
    position: int  # the first query's place in the library, which the others follow; or NOT_IN_LIBRARY
    triangle: bool  # pair each query only with the positions after its own
    n_words: int  # of a row; or, to list only set bits, `ENDLESS`
    depth: Constant  # of the counter
    matches: Matches | NoMatches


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
    """`fingerprints.counts`, made faster than NumPy can."""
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


def _fill(planes: np.ndarray, words: np.ndarray, rows: np.ndarray) -> None:
    def fill(blocks: slice) -> None:
        chosen = rows[blocks.start * LANES : blocks.stop * LANES]
        _transpose(words, chosen, planes[blocks], np.empty(PLANE_WORDS, np.uint64))

    run_tasks(fill, spans(-(-len(rows) // LANES), TASK_WORDS // planes.shape[1]))


def planes_of(fingerprints: Fingerprints, rows: np.ndarray) -> Planes:
    """The given rows as planes."""
    library = _empty_planes(rows, fingerprints.words.shape[1], counts_of(fingerprints))
    _fill(library.planes, fingerprints.words, rows)
    return library


def planes_of_counts(counted: CountFingerprints, rows: np.ndarray) -> tuple[Planes, Index]:
    """The given rows' heads as planes, with the rows' totals for counts; and their tails."""
    library = _empty_planes(rows, vocabulary_of(counted).n_bits // WORD_BITS, counted.counts)

    def take_head(span: slice, head: Fingerprints) -> None:
        _fill(library.planes[span.start // LANES :], head.words, np.arange(len(head)))

    return library, Index(counted, rows, take_head)


def by_count(fingerprints: Fingerprints) -> np.ndarray:
    """The rows in order of their number of set bits, ties in input order."""
    return counts_of(fingerprints).astype(np.uint16).argsort(kind="stable")


def searchable(fingerprints: Fingerprints) -> tuple[Planes, BitOrder]:
    """A library whose blocks have narrow ranges of counts, and the bit order that rules rows out soonest."""
    library = planes_of(fingerprints, by_count(fingerprints))
    return library, _order_in(library)


def searchable_counts(counted: CountFingerprints) -> tuple[Planes, BitOrder, Index]:
    library, index = planes_of_counts(counted, counted.counts.argsort(kind="stable"))
    return library, _order_in(library), index


def _order_in(library: Planes) -> BitOrder:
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
        source = words[rows[query]]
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
    """Planes enough to count past the longest list and its padding."""
    return next(depth for depth in (8, 12, 16) if longest + group_size(depth) < 1 << depth)


def empty_queries(
    counts: np.ndarray, longest: int, depth: int, n_words: int, position: int = NOT_IN_LIBRARY, triangle: bool = False
) -> Queries:
    """Room for the lists of rows with these counts."""
    starts = np.empty(len(counts) + 1, np.int64)
    offsets = np.empty(len(counts) * (longest + group_size(depth)) + LISTED_AT_ONCE, np.uint32)
    return Queries(counts, counts, starts, offsets, position, triangle, n_words, constant(depth), NoMatches())


def lists_in(queries: Queries) -> PlaneLists:
    """What `list_planes` takes, so that one variant of it serves every depth."""
    return queries.n_set, queries.n_words, queries.starts, queries.offsets


def queries_of(
    fingerprints: Fingerprints,
    rows: np.ndarray,
    order: BitOrder | None,
    position: int = NOT_IN_LIBRARY,
    triangle: bool = False,
    is_head: bool = False,
) -> Queries:
    """The given rows as lists of planes. A library of heads does not know their counts, so none lists clear bits."""
    counts, n_words = counts_of(fingerprints)[rows], fingerprints.words.shape[1]
    longest = int(counts.max()) if is_head else list_lengths(fingerprints)[0]
    depth = counter_depth(longest)
    queries = empty_queries(counts, longest, depth, ENDLESS if is_head else n_words, position, triangle)
    list_planes(fingerprints.words, rows, lists_in(queries), order, group_size(depth), np.empty(n_words, np.uint64))
    return queries


class CountQueries:
    """Count fingerprints, split as a library was."""

    def __init__(self, counted: CountFingerprints, index: Index) -> None:
        self.totals, self.lists = counted.counts, index.lists
        self.head, self.lookups, self.n_matches = index.queries(counted)

    def of(self, rows: np.ndarray, order: BitOrder | None, position: int, triangle: bool, positions: slice) -> Queries:
        """`queries_of` these rows, for use at these positions of the library."""
        matches = matches_of(self.lookups, self.lists, rows, positions, int(self.n_matches[rows].sum()))
        queries = queries_of(self.head, rows, order, position, triangle, is_head=True)
        return queries._replace(counts=self.totals[rows].astype(np.int32), matches=matches)
