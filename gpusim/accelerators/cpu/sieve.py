"""The step of `scan` that uses a library's `groups`: unions, then sketches, and then the rows that are left.

Each stage lists its results for the next, so that it runs with few branches, and many reads from memory overlap.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...runtime.intrinsics import popcount, prefetch_l1
from ...runtime.jit import Kernel, helper
from . import counters, simd
from .adding import add_up, fetch, share_to_fetch
from .formula import KernelFormula, score
from .groups import BAND_BLOCKS, BAND_ROWS, GROUP_ROWS, Groups, sketch_word
from .layout import LISTED_AT_ONCE, Planes, Queries, lists_clear_bits
from .simd import LANES, PLANE_WORDS, SKETCH_WORDS, by_type, lowest_bit, without_lowest_bit
from .sinks import UNREACHABLE, Search, accept, count_range, is_allowed, needed_count

MAX_TESTED_GROUPS = 16  # of a block's 64; for more, adding the block's planes is faster
# Costs are in tests of a group's sketches. A query whose unions have cost more than they saved skips them for a while.
BLOCK_COST, UNIONS_COST, MEMBER_COST = 16, 24, 16
MOST_CREDIT, MOST_DEBT, REPAID_BY_SKIPPING = 256, 64, 8
MAX_DIFFERING = 52  # if a hit may differ from its query in more bits, sketches let too many other rows through
MOST_HITS = BAND_BLOCKS * MAX_TESTED_GROUPS * GROUP_ROWS + LANES
MAX_COUNT_SPREAD = 1  # in a band whose rows differ more in their set bits, each block has a need of its own
CANDIDATES_AHEAD = 8
# An entry holds the most bits in which sketches may differ, a query, a group's first lane in the band, and a bit for
# each member that is left.
LIMIT_SHIFT, QUERY_SHIFT, LANE_SHIFT, MEMBERS = 40, 20, 8, 0xFF


class NoSieve(NamedTuple):
    """Stands in for a `Sieve` where every query adds the planes of every block."""


NO_SIEVE = NoSieve()


class Sieve(NamedTuple):
    """A library's groups, and one task's scratch space."""

    groups: Groups
    words: np.ndarray  # the queries' own
    sketches: np.ndarray  # (queries, SKETCH_WORDS)
    passing: np.ndarray  # (queries, BAND_BLOCKS): a bit for each group of the band that may hold a hit
    band: np.ndarray  # two numbers: the band that `passing` is for, and how many queries are `crowded` in it
    crowded: np.ndarray  # the queries with too many passing groups in some block
    debts: np.ndarray  # what each query's unions have cost, less what they have saved
    unsettled: np.ndarray  # the queries that must add the block's planes
    entries: np.ndarray

    @classmethod
    def of(cls, groups: Groups, words: np.ndarray) -> "Sieve":
        n = len(words)
        planes, numbers = np.empty((2, n, PLANE_WORDS), np.uint64), np.zeros((3, n), np.int64)
        _sketch_each(words, planes[0])
        entries = np.empty(n * BAND_BLOCKS * MAX_TESTED_GROUPS + LISTED_AT_ONCE, np.int64)
        return cls(groups, words, planes[0], planes[1], np.array([-1, 0]), numbers[0], numbers[1], numbers[2], entries)


@Kernel
def _sketch_each(words: Array, sketches: Array) -> None:
    for row in range(len(words)):
        for word in range(SKETCH_WORDS):
            sketches[row, word] = sketch_word(words[row], word)


@helper
def _common_bits(a: np.ndarray, b: np.ndarray) -> int:
    total = 0
    for word in range(len(a)):
        total += popcount(a[word] & b[word])
    return total


@helper
def _scan_unions(
    sieve: Sieve, sink: Search, formula: KernelFormula, library: Planes, queries: Queries, blocks: Array
) -> int:
    """Find the band's passing groups, and its `crowded` queries. Returns the number of entries listed."""
    band, coming = blocks[0] // BAND_BLOCKS, blocks[min(BAND_BLOCKS, len(blocks) - 1)] // BAND_BLOCKS
    unions, yy = sieve.groups.unions, count_range(library, band * BAND_ROWS, BAND_ROWS)
    n_entries, n_crowded, share = 0, 0, share_to_fetch(unions, queries, len(queries.counts))
    for query in range(len(queries.counts)):
        if queries.triangle and queries.position + query + 1 >= (band + 1) * BAND_ROWS:
            break
        need, passing = needed_count(sink, formula, yy, queries, query), sieve.passing[query]
        if need == UNREACHABLE:
            continue
        debt = min(max(sieve.debts[query], -MOST_CREDIT), MOST_DEBT)
        is_crowded = debt > 0 or queries.counts[query] + yy[0] - 2 * need > MAX_DIFFERING
        if is_crowded or not need or lists_clear_bits(queries.n_set[query], queries.n_words):
            is_crowded, sieve.debts[query] = True, debt - REPAID_BY_SKIPPING
            for block in range(BAND_BLOCKS):
                passing[block] = ~np.uint64(0)
        else:
            fetch(unions, coming, queries, query, query, share)
            may_reach, counter = add_up(unions, band, queries, query, need, 0)
            sieve.debts[query] = debt + UNIONS_COST - BAND_BLOCKS * BLOCK_COST
            if not may_reach:
                continue
            counters.store_lanes(counter, need, passing, 0)
            for block in range(min(BAND_BLOCKS, len(library.planes) - band * BAND_BLOCKS)):
                groups, own_yy = passing[block], yy
                sieve.debts[query] += min(popcount(groups), BLOCK_COST)
                if popcount(groups) > MAX_TESTED_GROUPS:
                    is_crowded = True
                    continue
                if yy[1] - yy[0] > MAX_COUNT_SPREAD and groups:
                    own_yy = count_range(library, band * BAND_ROWS + block * LANES, LANES)
                    need = needed_count(sink, formula, own_yy, queries, query)
                    groups = np.uint64(0) if need == UNREACHABLE else groups
                most_differing = queries.counts[query] + own_yy[1] - 2 * need
                entry = most_differing << LIMIT_SHIFT | query << QUERY_SHIFT | block * LANES << LANE_SHIFT
                n_entries = _list_groups(groups, entry, sieve.entries, n_entries)
        sieve.crowded[n_crowded] = query
        n_crowded += is_crowded
    sieve.band[0], sieve.band[1] = band, n_crowded
    return n_entries


@helper
def _list_groups(groups: np.uint64, entry: int, entries: Array, at: int) -> int:
    end = at + popcount(groups)
    while True:  # writing past the last group is cheaper than a mispredicted branch
        for _ in range(LISTED_AT_ONCE):
            entries[np.uint64(at)] = entry | GROUP_ROWS * lowest_bit(groups | np.uint64(1 << 63)) << LANE_SHIFT
            at, groups = at + 1, without_lowest_bit(groups)
        if not groups:
            return end


@helper
def _lane(entry: int) -> int:
    return entry >> LANE_SHIFT & BAND_ROWS - 1


@helper
def _query(entry: int) -> int:
    return (entry & (1 << LIMIT_SHIFT) - 1) >> QUERY_SHIFT


@helper
def _test_sketches(sieve: Sieve, n_entries: int, start: int) -> int:
    """Mark the members whose sketches are near enough, and keep the entries that have any. Returns their number."""
    n_kept = 0
    for entry in sieve.entries[:n_entries]:
        group, own = (start + _lane(entry)) * SKETCH_WORDS, _query(entry) * SKETCH_WORDS
        members = simd.near_sketches(sieve.groups.sketches, group, sieve.sketches, own, entry >> LIMIT_SHIFT)
        sieve.entries[np.uint64(n_kept)] = entry | np.int64(members)
        n_kept += members != 0
    return n_kept


@helper
def _offer_members(
    sieve: Sieve, n_entries: int, sink: Search, formula: KernelFormula, library: Planes, queries: Queries, start: int
) -> None:
    words, n_rows = sieve.groups.words, len(library.rows)
    for entry in sieve.entries[:n_entries]:
        prefetch_l1(library.rows, start + _lane(entry))
    for at in range(-CANDIDATES_AHEAD, n_entries):
        if at + CANDIDATES_AHEAD < n_entries:
            entry = sieve.entries[at + CANDIDATES_AHEAD]
            members = np.uint64(entry & MEMBERS)
            while members:
                coming = library.rows[min(start + _lane(entry) + lowest_bit(members), n_rows - 1)]
                members = without_lowest_bit(members)
                for word in range(0, words.shape[1] + PLANE_WORDS - 1, PLANE_WORDS):
                    prefetch_l1(words, coming * words.shape[1] + word)
        entry = sieve.entries[at] if at >= 0 else 0
        query, members = _query(entry), np.uint64(entry & MEMBERS)
        while members:
            position, own = start + _lane(entry) + lowest_bit(members), queries.position + query
            members = without_lowest_bit(members)
            if position >= n_rows or position == own or (queries.triangle and position < own):
                continue
            row = library.rows[position]
            if is_allowed(sink, row):
                sieve.debts[query] += MEMBER_COST
                xy = _common_bits(sieve.words[query], words[row])
                value = score(formula, xy, queries.counts[query], library.counts[position])
                if value >= sink.floors[query]:
                    accept(sink, query, row, value)


def _sift(sieve: Sieve, sink: Search, formula: KernelFormula, library: Planes, queries: Queries, blocks: Array) -> int:
    """List the queries that are `unsettled` in the first of `blocks`, and return their number.

    On coming to a band, it offers the hits of all other queries in all its blocks. So a band must come only once.
    """
    band, block = divmod(blocks[0], BAND_BLOCKS)
    if band != sieve.band[0]:
        n_entries = _scan_unions(sieve, sink, formula, library, queries, blocks)
        n_entries = _test_sketches(sieve, n_entries, band * BAND_ROWS)
        _offer_members(sieve, n_entries, sink, formula, library, queries, band * BAND_ROWS)
    n_unsettled = 0
    for query in sieve.crowded[: sieve.band[1]]:
        sieve.unsettled[n_unsettled] = query
        n_unsettled += popcount(sieve.passing[query, block]) > MAX_TESTED_GROUPS
    return n_unsettled


sift = by_type({Sieve: _sift}, lambda sieve, sink, formula, library, queries, blocks: len(queries.counts))
unsettled = by_type({Sieve: lambda sieve, at: sieve.unsettled[at]}, lambda sieve, at: at)
# The most hits that one query can have in one step of `scan`.
most_hits = by_type({Sieve: lambda sieve: MOST_HITS}, lambda sieve: LANES)
