"""The sinks of a search: which pairs can be hits, and where the hits go."""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...runtime.heaps import is_worse, rank, sift_down
from ...runtime.jit import Kernel, helper
from .formula import KernelFormula, ceiling
from .layout import NO_ROW, Planes, Queries
from .simd import PLANE_WORDS, by_type

UNREACHABLE = -1
_ALL_OPEN = ~np.zeros(PLANE_WORDS, np.uint64)


def open_lanes() -> np.ndarray:
    return _ALL_OPEN.copy()


class OverThreshold(NamedTuple):
    floors: np.ndarray  # the minimum score of each query's hits
    needs: np.ndarray  # each query's last result of `needed_count`, which is the first guess at the next
    allowed: np.ndarray  # which rows may be hits; empty if all may
    open: np.ndarray  # a bit for each lane of the current block, clear if it is known not to be allowed
    size: np.ndarray  # one number: the hits so far
    queries: np.ndarray
    rows: np.ndarray
    scores: np.ndarray


class Heaps(NamedTuple):
    floors: np.ndarray
    needs: np.ndarray
    allowed: np.ndarray
    open: np.ndarray
    rows: np.ndarray  # (queries, k): heaps with the worst hit first
    scores: np.ndarray

    @classmethod
    def empty(cls, n: int, k: int, allowed: np.ndarray) -> "Heaps":
        heaps = np.empty((n, k), np.int64), np.empty((n, k))
        return cls(np.empty(n), np.empty(n, np.int64), allowed, open_lanes(), *heaps)


Search = OverThreshold | Heaps


@helper
def _may_reach(formula: KernelFormula, count: int, xx: int, yy: tuple[int, int], floor: float) -> bool:
    return not ceiling(formula, count, xx, yy[0], yy[1]) < floor  # NaN rules nothing out


@helper
def count_range(library: Planes, start: int, n_rows: int) -> tuple[int, int]:
    return library.counts[start], library.counts[min(start + n_rows, len(library.counts)) - 1]


@helper
def needed_count(sink: Search, formula: KernelFormula, yy: tuple[int, int], queries: Queries, query: int) -> int:
    """The fewest common bits with which a row of `yy[0]` to `yy[1]` bits may reach the query's minimum score."""
    xx, floor = queries.counts[query], sink.floors[query]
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


@helper
def is_allowed(sink: Search, row: int) -> bool:
    return row != NO_ROW and (not len(sink.allowed) or sink.allowed[row])


def _append(sink: OverThreshold, query: int, row: int, value: float) -> None:
    at = sink.size[0]
    sink.queries[at], sink.rows[at], sink.scores[at] = query, row, value
    sink.size[0] = at + 1


def _keep_if_better(sink: Heaps, query: int, row: int, value: float) -> None:
    rows, scores = sink.rows[query], sink.scores[query]
    if is_worse(scores[0], rows[0], value, row):
        sift_down(rows, scores, 0, len(rows), row, value)
        sink.floors[query] = scores[0]


accept = by_type({OverThreshold: _append, Heaps: _keep_if_better})


@Kernel
def begin_top_k(
    best: Heaps, floors: Array | None, rows: Array, counts: Array, typical_count: int, size: int, blocks: Array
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
    while above < len(blocks) - 1 and counts[(above + 1) * size] < typical_count:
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
