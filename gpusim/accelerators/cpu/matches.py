"""The rare features of count fingerprints, inside the tile loop.

A *match* is a rare feature that a query shares with a library row. Each query's matches are sorted by block.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.jit import Kernel, helper
from ..counts import POSITION_MASK, Lists, Lookups
from .simd import LANES, by_type

# A match is one word: a lane, then the count that the query shares with that lane's row.
LANE_BITS = 9
MAX_TOTAL = (1 << 32 - LANE_BITS) - 1
MAX_TASK_MATCHES = 1 << 24


class NoMatches(NamedTuple):
    """Stands in for `Matches` on bits, which have only planes."""


class Matches(NamedTuple):
    starts: np.ndarray  # (queries, blocks + 2): where each block's matches begin
    words: np.ndarray
    first_block: int
    sums: np.ndarray  # scratch space: a zero for each lane


@Kernel
def _sort_matches(lookups: Lookups, lists: Lists, rows: np.ndarray, left: int, right: int, matches: Matches) -> None:
    """A counting sort for each query. `ends` first holds the sizes, one place on, and then moves through each block."""
    low, total = np.uint64(matches.first_block * LANES), np.uint32(0)
    for query in range(len(rows)):
        ends = matches.starts[query]
        for block in range(len(ends)):
            ends[block] = 0
        for filling in range(2):
            for entry in range(lookups.indptr[rows[query]], lookups.indptr[rows[query] + 1]):
                start = _first_from(lists.places, lookups.starts[entry], lookups.stops[entry], left)
                stop, count = _first_from(lists.places, start, lookups.stops[entry], right), lookups.values[entry]
                places, counts = lists.places[start:stop], lists.values[start:stop]
                for at in range(len(places) * (1 - filling)):
                    ends[(((places[at] & POSITION_MASK) - low) >> np.uint64(LANE_BITS)) + np.uint64(2)] += 1
                for at in range(len(places) * filling):
                    position = (places[at] & POSITION_MASK) - low
                    after = (position >> np.uint64(LANE_BITS)) + np.uint64(1)
                    matches.words[ends[after]] = np.uint64(min(count, counts[at])) << LANE_BITS | position % LANES
                    ends[after] += 1
            for block in range(len(ends) * (1 - filling)):
                total += ends[block]
                ends[block] = total


@helper
def _first_from(places: np.ndarray, start: int, stop: int, position: int) -> int:
    """The first place in this span of a list that is at `position` or later. Usually that is an end."""
    if start == stop or np.int64(places[start] & POSITION_MASK) >= position:
        return start
    if np.int64(places[stop - 1] & POSITION_MASK) < position:
        return stop
    while start < stop:
        middle = (start + stop) // 2
        if np.int64(places[middle] & POSITION_MASK) < position:
            start = middle + 1
        else:
            stop = middle
    return start


def matches_of(lookups: Lookups, lists: Lists, rows: np.ndarray, positions: slice, most: int) -> Matches:
    """These queries' matches at these positions of the library. `most` is an upper bound on their number."""
    first_block = positions.start // LANES
    starts = np.empty((len(rows), -(-positions.stop // LANES) - first_block + 2), np.uint32)
    matches = Matches(starts, np.empty(most, np.uint32), first_block, np.zeros(LANES, np.int32))
    _sort_matches(lookups, lists, rows, positions.start, positions.stop, matches)
    return matches


def most_queries(n_matches: np.ndarray, n_blocks: int, most: int) -> int:
    """How many consecutive queries a task may take, for its `Matches` to stay small."""
    before = np.concatenate([[0], (n_matches + n_blocks).cumsum()])
    most = min(most, len(n_matches))
    while most > 1 and (before[most:] - before[:-most]).max() > MAX_TASK_MATCHES:
        most = most * 3 // 4
    return most


def _most_shared(matches: Matches, query: int, block: int) -> int:
    starts, most = matches.starts[query, block - matches.first_block :], 0
    for word in matches.words[starts[0] : starts[1]]:
        lane = word % np.uint32(LANES)
        matches.sums[lane] += word >> LANE_BITS
        most = max(most, matches.sums[lane])
    for word in matches.words[starts[0] : starts[1]]:
        matches.sums[word % np.uint32(LANES)] = 0
    return most


def _add_tail(matches: Matches, query: int, block: int, common: np.ndarray) -> None:
    starts = matches.starts[query, block - matches.first_block :]
    for word in matches.words[starts[0] : starts[1]]:
        common[word % np.uint32(LANES)] += word >> LANE_BITS


# The largest count that a query's rare features share with any one row of a block.
most_shared = by_type({Matches: _most_shared}, lambda matches, query, block: 0)
add_tail = by_type({Matches: _add_tail}, lambda matches, query, block, common: None)
