"""The step of `scan` that uses a library's `groups`: unions, then sketches, and then the rows that are left.

Each stage lists its results for the next, so that it runs with few branches, and many reads from memory overlap.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...runtime.intrinsics import popcount, prefetch_l1
from ...runtime.jit import Kernel, helper
from . import simd
from .adding import add_up, fetch
from .formula import KernelFormula, score
from .groups import BAND_BLOCKS, BAND_ROWS, GROUP_ROWS, Groups, sketch_word
from .layout import LISTED_AT_ONCE, Planes, Queries, lists_clear_bits
from .simd import LANES, PLANE_WORDS, SKETCH_WORDS, by_type, lowest_bit, without_lowest_bit
from .sinks import UNREACHABLE, Search, accept, count_range, is_allowed, needed_count

MAX_TESTED_GROUPS = 24  # of a block's 64; for more, adding the block's planes is faster
# A query that so many bands in a row have left with too many groups tries only the unions of every few bands.
MAX_FAILURES, RETRY_BANDS = 3, 8
CANDIDATES_AHEAD = 6
# A listed entry holds a query, a group's first lane in the block, and a bit for each member of it that is left.
QUERY_SHIFT, LANE_SHIFT, MEMBERS = 17, 8, 0xFF


class NoSieve(NamedTuple):
    """Stands in for a `Sieve` where every query adds the planes of every block."""


NO_SIEVE = NoSieve()


class Sieve(NamedTuple):
    """A library's groups, and one task's scratch space."""

    groups: Groups
    words: np.ndarray  # the queries' own
    sketches: np.ndarray  # (queries, SKETCH_WORDS)
    passing: np.ndarray  # (queries, BAND_BLOCKS): a bit for each group of the band that may hold a hit
    band: np.ndarray  # two numbers: the band that `passing` is for, and how many `survivors` it has
    survivors: np.ndarray  # the queries with any passing group
    failures: np.ndarray  # of each query
    unsettled: np.ndarray  # the queries that must add the block's planes
    entries: np.ndarray

    @classmethod
    def of(cls, groups: Groups, words: np.ndarray) -> "Sieve":
        n = len(words)
        planes, numbers = np.empty((2, n, PLANE_WORDS), np.uint64), np.zeros((3, n), np.int64)
        _sketch_each(words, planes[0])
        entries = np.empty(n * MAX_TESTED_GROUPS + LISTED_AT_ONCE, np.int32)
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
    sieve: Sieve, sink: Search, formula: KernelFormula, library: Planes, queries: Queries, blocks: Array, share: int
) -> None:
    band, coming = blocks[0] // BAND_BLOCKS, blocks[min(BAND_BLOCKS, len(blocks) - 1)] // BAND_BLOCKS
    unions, yy, n_survivors = sieve.groups.unions, count_range(library, band * BAND_ROWS, BAND_ROWS), 0
    for query in range(len(queries.counts)):
        if queries.triangle and queries.position + query + 1 >= (band + 1) * BAND_ROWS:
            break
        need, passing = needed_count(sink, formula, yy, queries, query), sieve.passing[query]
        if need == UNREACHABLE:
            continue
        is_resting = sieve.failures[query] >= MAX_FAILURES and band % RETRY_BANDS != 0
        if is_resting or not need or lists_clear_bits(queries.n_set[query], queries.n_words):
            for block in range(BAND_BLOCKS):
                passing[block] = ~np.uint64(0)
        else:
            fetch(unions, coming, queries, query, query, share)
            may_reach, counter = add_up(unions, band, queries, query, need, 0)
            if not may_reach:
                sieve.failures[query] = 0
                continue
            has_failed = simd.store_lanes(counter, need, passing, 0) > BAND_BLOCKS * MAX_TESTED_GROUPS
            sieve.failures[query] = (sieve.failures[query] + 1) * has_failed
        sieve.survivors[n_survivors] = query
        n_survivors += 1
    sieve.band[0], sieve.band[1] = band, n_survivors


@helper
def _list_groups(sieve: Sieve, block: int) -> tuple[int, int]:
    """List the block's passing groups, and the queries that have too many. Returns how many there are of each."""
    n_entries = n_unsettled = 0
    for query in sieve.survivors[: sieve.band[1]]:
        groups = sieve.passing[np.uint64(query), np.uint64(block % BAND_BLOCKS)]
        if popcount(groups) > MAX_TESTED_GROUPS:
            sieve.unsettled[n_unsettled] = query
            n_unsettled += 1
            continue
        at, n_entries = n_entries, n_entries + popcount(groups)
        while True:  # writing past the last group is cheaper than a mispredicted branch
            for _ in range(LISTED_AT_ONCE):
                lane = GROUP_ROWS * lowest_bit(groups | np.uint64(1 << 63))
                sieve.entries[np.uint64(at)] = query << QUERY_SHIFT | lane << LANE_SHIFT
                at, groups = at + 1, without_lowest_bit(groups)
            if not groups:
                break
    return n_entries, n_unsettled


@helper
def _test_sketches(sieve: Sieve, n_entries: int, needs: Array, queries: Queries, start: int, most: int) -> int:
    """Keep the entries with a member that may share its query's need, among rows of at `most` so many bits."""
    sketches, n_kept = sieve.groups.sketches, 0
    for entry in sieve.entries[:n_entries]:
        query, position = np.uint64(entry >> QUERY_SHIFT), start + (entry >> LANE_SHIFT) % LANES
        differing, own = queries.counts[query] + most - 2 * needs[query], np.int64(query) * SKETCH_WORDS
        members = simd.near_sketches(sketches, position * SKETCH_WORDS, sieve.sketches, own, differing)
        sieve.entries[np.uint64(n_kept)] = entry | np.int64(members)
        n_kept += members != 0
    return n_kept


@helper
def _offer_members(
    sieve: Sieve, n_entries: int, sink: Search, formula: KernelFormula, library: Planes, queries: Queries, start: int
) -> None:
    words, n_rows = sieve.groups.words, len(library.rows)
    for at in range(-CANDIDATES_AHEAD, n_entries):
        if at + CANDIDATES_AHEAD < n_entries:
            entry = sieve.entries[at + CANDIDATES_AHEAD]
            coming = start + (entry >> LANE_SHIFT) % LANES + lowest_bit(np.uint64(entry))
            for word in range(0, words.shape[1] + PLANE_WORDS - 1, PLANE_WORDS):
                prefetch_l1(words, library.rows[min(coming, n_rows - 1)] * words.shape[1] + word)
        entry = sieve.entries[at] if at >= 0 else 0
        query, members = entry >> QUERY_SHIFT, np.uint64(entry & MEMBERS)
        while members:
            position, own = start + (entry >> LANE_SHIFT) % LANES + lowest_bit(members), queries.position + query
            members = without_lowest_bit(members)
            if position >= n_rows or position == own or (queries.triangle and position < own):
                continue
            row = library.rows[position]
            if is_allowed(sink, row):
                xy = _common_bits(sieve.words[query], words[row])
                value = score(formula, xy, queries.counts[query], library.counts[position])
                if value >= sink.floors[query]:
                    accept(sink, query, row, value)


def _sift(
    sieve: Sieve, sink: Search, formula: KernelFormula, library: Planes, queries: Queries, blocks: Array, share: int
) -> int:
    """Offer the hits in the first of `blocks`, for all queries but the `unsettled`. Returns how many those are."""
    band, start = blocks[0] // BAND_BLOCKS, blocks[0] * LANES
    if band != sieve.band[0]:
        _scan_unions(sieve, sink, formula, library, queries, blocks, share)
    n_entries, n_unsettled = _list_groups(sieve, blocks[0])
    yy = count_range(library, start, LANES)
    fewest, most = count_range(library, band * BAND_ROWS, BAND_ROWS)
    if fewest < most:  # or else one need serves the whole band
        previous = -1
        for entry in sieve.entries[:n_entries]:
            if entry >> QUERY_SHIFT != previous:
                previous = entry >> QUERY_SHIFT
                needed_count(sink, formula, yy, queries, previous)
    n_entries = _test_sketches(sieve, n_entries, sink.needs, queries, start, yy[1])
    _offer_members(sieve, n_entries, sink, formula, library, queries, start)
    return n_unsettled


sift = by_type({Sieve: _sift}, lambda sieve, sink, formula, library, queries, blocks, share: len(queries.counts))
unsettled = by_type({Sieve: lambda sieve, at: sieve.unsettled[at]}, lambda sieve, at: at)
