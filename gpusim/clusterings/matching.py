"""The one-to-one matching of clusters that keeps the most items together.

That is the heaviest matching in a sparse bipartite graph, found by shortest augmenting paths (the Hungarian method).
Rows join one at a time. Each row has a profit and each column a price, both at least 0, and an edge's slack
is profit + price − weight: never negative, and 0 on the matching. A search touches only what it reaches, so
the time follows the occupied cells. SciPy's sparse solver is quadratic in the number of clusters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import backend
from ..runtime import jit, pricing
from .accelerated import bind
from .labels import Label
from .table import PRINTED_CLUSTERS, Table, cells_outside, computing_on, margins, short_label

NONE = -1
UNREACHED = 1  # distances that matter are negative: they are gains over leaving the new row unmatched
EDGES_PER_STEP = 1 << 20  # between two checks for Ctrl-C


@dataclass(frozen=True, eq=False, repr=False)
class Matching:
    """Pairs of clusters, each cluster in at most one, that share as many items as any such pairing can.

    Clusters that share nothing are not paired, and noise is never paired. The arrays are NumPy's, in the
    order of the table's rows. Iterating gives `(row label, column label, count)`.

    Attributes
    ----------
    rows, columns : ndarray
        The positions of the paired clusters in the table.
    row_labels, column_labels : ndarray
        Their labels.
    counts : ndarray
        The items that each pair shares.
    accuracy : float
        The share of the items that the best matching keeps together; 1 if there are none. Here, as in every
        score, an item that is noise or left out is a cluster of its own. Without such items it is
        `counts.sum()` over the number of items.

    Examples
    --------
    >>> import gpusim
    >>> matching = gpusim.compare_clusterings(["a", "a", "b", "b", "b"], [1, 1, 1, 0, 0]).matching
    >>> list(matching), matching.accuracy
    ([('a', 1, 2), ('b', 0, 2)], 0.8)
    """

    rows: np.ndarray
    columns: np.ndarray
    row_labels: np.ndarray
    column_labels: np.ndarray
    counts: np.ndarray
    accuracy: float

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[Label, Label, int]]:
        return zip(self.row_labels.tolist(), self.column_labels.tolist(), self.counts.tolist(), strict=True)

    def __repr__(self) -> str:
        lines = [f"Matching of {len(self):,} pairs of clusters, with {self.accuracy:.1%} of the items"]
        for at in range(min(len(self), PRINTED_CLUSTERS)):
            row, column = short_label(self.row_labels[at]), short_label(self.column_labels[at])
            lines.append(f"  {row} ↔ {column}: {self.counts[at]:,}")
        return "\n".join(lines + ["  …"] * (len(self) > PRINTED_CLUSTERS))


def _matched_with_singletons(table: Table, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> int:
    """The items that the best matching keeps together, if each one outside these cells is a singleton.

    An item that is a singleton on both sides always matches. A cluster that holds one of the other side's
    singletons can always have that, so a cell is worth only what it adds.
    """
    matched, gains = table.n_items - int(counts.sum()), counts
    for margin, places in zip(margins(table), (rows, columns), strict=True):
        singletons = backend.to_host(margin.sizes) - np.bincount(places, counts, len(margin.labels)).astype(np.int64)
        if margin.noise is not None:
            singletons[margin.noise] = 0
        matched += int(np.count_nonzero(singletons) - singletons.sum())
        gains = gains - (singletons > 0)[places]
    rows, columns, gains = rows[gains > 0], columns[gains > 0], gains[gains > 0]
    return matched + int(gains[heaviest_matching(rows, columns, gains, table.shape)].sum())


def best_matching(table: Table) -> Matching:
    """The matching of a table. It depends on the counts alone, not on how they are stored."""
    with computing_on(table):
        rows, columns, counts = map(backend.to_host, cells_outside(table, *(side.noise for side in margins(table))))
    chosen = heaviest_matching(rows, columns, counts, table.shape)
    has_singletons = int(counts.sum()) < table.n_items
    matched = _matched_with_singletons(table, rows, columns, counts) if has_singletons else int(counts[chosen].sum())
    rows, columns, counts = rows[chosen], columns[chosen], counts[chosen]
    accuracy = matched / table.n_items if table.n_items else 1.0
    return Matching(rows, columns, table.row_labels[rows], table.column_labels[columns], counts, accuracy)


class Edges(NamedTuple):
    starts: np.ndarray  # of each row's edges
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class Solution(NamedTuple):
    edge: np.ndarray  # by row: its edge in the matching
    profit: np.ndarray
    owner: np.ndarray  # by column: its row in the matching
    price: np.ndarray


class Search(NamedTuple):
    distance: np.ndarray  # by column
    via: np.ndarray  # by column: the edge that reached it
    visit_column: np.ndarray  # a log of the columns reached
    visit_distance: np.ndarray
    heap: np.ndarray  # of visits, nearest first, and among equals earliest first


@jit.helper
def _before(search: Search, visit: int, other: int) -> bool:
    gap = search.visit_distance[visit] - search.visit_distance[other]
    return gap < 0 or (gap == 0 and visit < other)


@jit.helper
def _push(search: Search, size: int, visit: int) -> None:
    heap, at = search.heap, size
    while at and _before(search, visit, heap[(at - 1) // 2]):
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = visit


@jit.helper
def _pop(search: Search, size: int) -> int:
    heap, at, child = search.heap, 0, 1
    first, last = heap[0], heap[size - 1]
    while child < size - 1:
        if child + 1 < size - 1 and _before(search, heap[child + 1], heap[child]):
            child += 1
        if _before(search, last, heap[child]):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = last
    return first


@jit.helper
def _shortest_path(edges: Edges, solution: Solution, search: Search, row: int) -> tuple[int, int, int, int]:
    """Dijkstra's search from a new row, to a free column or to one whose owner goes unmatched.

    Returns the path's length, its last column, the visits logged and the edges scanned.
    """
    starts, _, columns, weights = edges
    distance, price, owner = search.distance, solution.price, solution.owner
    best, end, n_visits, n_waiting, n_scanned, reached = 0, NONE, 0, 0, 0, 0
    while row != NONE:
        base = reached + solution.profit[row]
        n_scanned += 1 + starts[row + 1] - starts[row]
        for edge in range(starts[row], starts[row + 1]):
            column = columns[edge]
            length = base + price[column] - weights[edge]
            if length < best and length < distance[column]:
                search.via[column] = edge
                if owner[column] == NONE:
                    best, end = length, column
                else:
                    distance[column] = search.visit_distance[n_visits] = length
                    search.visit_column[n_visits] = column
                    _push(search, n_waiting, n_visits)
                    n_visits, n_waiting = n_visits + 1, n_waiting + 1
        row = NONE
        while row == NONE and n_waiting and search.visit_distance[search.heap[0]] < best:
            visit = _pop(search, n_waiting)
            n_waiting -= 1
            column, reached = search.visit_column[visit], search.visit_distance[visit]
            if reached == distance[column]:
                row = owner[column]
                if reached + solution.profit[row] < best:
                    best, end = reached + solution.profit[row], column
    return best, end, n_visits, n_scanned


@jit.Kernel
def _add_rows(edges: Edges, solution: Solution, search: Search, row: int, budget: int) -> int:
    """Add rows from `row` on, until about `budget` edges are scanned. Returns the next row."""
    while row < len(solution.edge) and budget > 0:
        best, column, n_visits, n_scanned = _shortest_path(edges, solution, search, row)
        solution.profit[row] = -best
        for visit in range(n_visits):
            visited = search.visit_column[visit]
            rise = max(0, best - search.distance[visited])
            solution.price[visited] += rise
            solution.profit[solution.owner[visited]] -= rise
            search.distance[visited] = UNREACHED
        if column != NONE and solution.owner[column] != NONE:
            solution.edge[solution.owner[column]] = NONE
        while column != NONE:
            edge = search.via[column]
            taker = solution.owner[column] = edges.rows[edge]
            column = NONE if taker == row else edges.columns[solution.edge[taker]]
            solution.edge[taker] = edge
        row, budget = row + 1, budget - n_scanned
    return row


def heaviest_matching(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The positions of the chosen edges, among edges of positive weight that are sorted by row."""
    n_rows, n_columns = shape
    edges = Edges(np.searchsorted(rows, np.arange(n_rows + 1)), rows, columns, weights)
    solution = Solution(*(np.full(length, start, np.int64) for length in shape for start in (NONE, 0)))
    search = Search(*np.full((2, n_columns), UNREACHED, np.int64), *np.empty((3, len(rows)), np.int64))
    row = 0
    while row < n_rows:
        seconds = pricing.estimate(steps=4 * len(rows))
        row = bind(_add_rows, seconds, edges, solution, search)(row, min(EDGES_PER_STEP, 4 * len(rows) + 1))
    return solution.edge[solution.edge != NONE]
