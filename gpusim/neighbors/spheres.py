"""Sphere exclusion on a neighbour graph: the greedy pass that Butina and Leader share."""

from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..engines import Job
from ..runtime import pricing
from ..runtime.heaps import sift_down
from ..runtime.jit import Kernel
from .collect import collect
from .compress import compress

UNASSIGNED = -1
STEP_EDGES = 1 << 25  # between two looks at Ctrl-C


class Graph(NamedTuple):
    """Each row's neighbours, on the host."""

    indptr: np.ndarray
    indices: np.ndarray


def graph_of(job: Job, threshold: float) -> Graph:
    """The pairs of a set that reach `threshold`."""
    return Graph(*compress(collect(job, threshold, np, scored=False), len(job.x), True, scored=False)[:2])


@Kernel
def _weigh_neighbors(graph: Graph, weights: Array, rows: Array, sizes: Array) -> None:
    for row in rows:
        sizes[row] += weights[row] - 1
        for other in graph.indices[graph.indptr[row] : graph.indptr[row + 1]]:
            sizes[other] += weights[row] - 1


@Kernel
def _grow(
    graph: Graph,
    weights: Array,
    heap: tuple[Array, Array],
    size: int,
    free: Array | None,
    centres: Array,
    order: Array,
    n_centres: int,
) -> tuple[int, int]:
    """Take rows from the heap, lowest key first; `free` counts unassigned neighbours, if they matter."""
    (queue, keys), budget = heap, STEP_EDGES
    while size and budget > 0:
        row = queue[0]
        budget -= 16
        if free is not None and centres[row] == UNASSIGNED and 0 < free[row] < -keys[0]:
            sift_down(queue, keys, 0, size, row, -np.float64(free[row]))
            continue
        size -= 1
        sift_down(queue, keys, 0, size, queue[size], keys[size])
        if centres[row] != UNASSIGNED or (free is not None and free[row] == 0):
            continue
        centres[row], order[n_centres] = row, row
        n_centres += 1
        for member in graph.indices[graph.indptr[row] : graph.indptr[row + 1]]:
            budget -= 1
            if centres[member] == UNASSIGNED:
                centres[member] = row
                if free is not None:
                    for other in graph.indices[graph.indptr[member] : graph.indptr[member + 1]]:
                        free[other] -= weights[member]
                        budget -= 1
    return size, n_centres


def exclude_spheres(
    graph: Graph, most_neighbors_first: bool, recount: bool = False, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each unassigned row in turn claims its unassigned neighbours. Returns the centres in order, and each row's.

    Turns go by falling neighbour count, ties to the higher index, or else by index. Rows left with no
    neighbours come last, by falling index. A row stands for `weights` equal ones, which are neighbours.
    """
    sizes = np.diff(graph.indptr)
    weights = np.ones(len(sizes), np.int64) if weights is None else weights
    seconds = pricing.estimate(
        steps=100 * int(np.count_nonzero(sizes)) + len(graph.indices)
    )  # a row moves through the heap
    merged = np.flatnonzero(weights > 1)
    _weigh_neighbors.if_worthwhile(pricing.estimate(steps=(sizes[merged] + 10).sum()))(graph, weights, merged, sizes)
    queue = np.flatnonzero(sizes)
    if most_neighbors_first:
        queue = queue[np.argsort(sizes[queue], kind="stable")[::-1]]
    heap = (queue, (-sizes[queue] if most_neighbors_first else queue).astype(np.float64))  # sorted, and so a heap
    centres, order = np.full(len(sizes), UNASSIGNED), np.empty(len(sizes), np.int64)
    grow, size, n_centres = _grow.if_worthwhile(seconds), len(queue), 0
    while size:
        size, n_centres = grow(graph, weights, heap, size, sizes if recount else None, centres, order, n_centres)
    alone = np.flatnonzero(centres == UNASSIGNED)[::-1]
    centres[alone] = alone
    return np.concatenate([order[:n_centres], alone]), centres
