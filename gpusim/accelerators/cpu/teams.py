"""Dense queries share their sums, in teams of four (the mailman algorithm).

The planes of a team fall into 15 *classes*, by which of its queries list them. Each plane is added once, to a running
total, class by class. The classes are in Gray-code order, so at each step one query starts or stops listing planes: it
subtracts the total when it starts, and adds it when it stops.
"""

from typing import Any

import numpy as np

from ...backend import Array
from ...fingerprints import Fingerprints
from ...fingerprints.bits import WORD_BITS
from ...runtime.jit import Kernel, constant, helper
from . import counters, layout, simd
from .counters import group_size
from .layout import ENDLESS, LISTED_AT_ONCE, Queries, Teams, lists_clear_bits
from .matches import NoMatches
from .simd import PLANE_WORDS, lowest_bit

TEAM = 4
N_CLASSES = 2**TEAM - 1
# For each query, padding the classes and combining their sums take about as long as adding this many planes.
OVERHEAD_PLANES = 160


def teams_repay(mean_planes: float, n_bits: int) -> bool:
    """Whether they do for queries whose lists are this long, if their bits are independent."""
    return n_bits * (1 - (1 - min(mean_planes / n_bits, 1)) ** TEAM) / TEAM + OVERHEAD_PLANES < mean_planes


@helper
def _members(step: int) -> int:
    """A bit for each query that lists the planes of this class. The last step returns to none."""
    return (step ^ step >> 1) if step <= N_CLASSES else 0


@Kernel
def _split_by_class(words: Array, counts: Array, classes: Array) -> None:
    """Narrow `classes`, which has every bit set, to the bits of each team's classes."""
    for row in range(len(classes) // N_CLASSES * TEAM):
        for step in range(1, N_CLASSES + 1):
            bits, is_member = classes[row // TEAM * N_CLASSES + step - 1], _members(step) >> row % TEAM & 1
            source = min(row, len(words) - 1)  # the last query fills up its team
            flip = np.uint64(0 if is_member != lists_clear_bits(counts[source], len(bits)) else -1)
            for word in range(len(bits)):
                bits[word] &= words[source, word] ^ flip


def team_queries(fingerprints: Fingerprints, rows: slice, position: int, triangle: bool) -> Queries:
    """`queries_of` these rows, for a scan that visits every query of a team in turn and abandons no block."""
    words, counts = fingerprints.words[rows], layout.counts_of(fingerprints)[rows]
    n_teams, n_words, depth = (
        -(-len(words) // TEAM),
        words.shape[1],
        layout.counter_depth(words.shape[1] * WORD_BITS // 2),
    )
    _split_by_class(words, counts, classes := np.full((n_teams * N_CLASSES, n_words), ~np.uint64(0)))
    starts = np.empty(len(classes) + 1, np.int64)
    offsets = np.empty(n_teams * (n_words * WORD_BITS + N_CLASSES * group_size(depth)) + LISTED_AT_ONCE, np.uint32)
    lists = np.zeros(len(classes), np.int32), ENDLESS, starts, offsets
    layout.list_planes(classes, np.arange(len(classes)), lists, None, group_size(depth), np.empty(n_words, np.uint64))
    teams = Teams(starts, simd.aligned_empty(TEAM * depth * PLANE_WORDS, np.uint64).reshape(TEAM, -1))
    query_starts = starts[-(-np.arange(len(words) + 1) // TEAM) * N_CLASSES]
    return Queries(
        counts, counts, query_starts, offsets, position, triangle, n_words, constant(depth), NoMatches(), teams
    )


def add_up_in_team(
    teams: Teams, planes: Array, block: int, queries: Queries, query: int, need: int, most: int
) -> tuple[bool, Any]:
    """As `add_up`. A team's first query makes the counters of all four."""
    if query % TEAM == 0:
        for member in range(TEAM):
            for word in range(teams.counters.shape[1]):
                teams.counters[member, word] = 0
        total, starts = counters.zero_counter(queries.depth), teams.starts[query // TEAM * N_CLASSES :]
        for step in range(1, N_CLASSES + 1):
            at = starts[step - 1]
            while at < starts[step]:
                total = counters.add_planes(total, planes, block * planes.shape[1], queries.offsets, at)
                at += counters.planes_per_add(queries.depth)
            coming = _members(step + 1)
            member = lowest_bit(np.uint64(_members(step) ^ coming))
            counters.add_counter(total, teams.counters[member], coming >> member & 1 == 1)
    return True, counters.load_counter(queries.depth, teams.counters[query % TEAM])
