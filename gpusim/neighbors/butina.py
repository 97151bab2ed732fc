"""Butina clustering: sphere exclusion on the graph of neighbours. The Leader picker uses the same greedy pass."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from ..metrics import MetricOption
from ..runtime import pricing
from ..runtime.heaps import sift_down
from ..runtime.jit import Kernel
from ..runtime.progress import ProgressOption, reporting
from .graph import Graph, SimilarPairs

UNASSIGNED = -1
STEP_EDGES = 1 << 25  # between two checks for Ctrl-C


@dataclass(frozen=True, eq=False, repr=False)
class ButinaClusters:
    """The result of `butina`. `confmat`, `fowles_mallows_index` and `compare_clusterings` take it as it is.

    Attributes
    ----------
    labels : array
        Each row's cluster. Clusters are numbered from 0 in the order in which they formed.
    centroids : array
        Each cluster's central row.
    groups : list of arrays
        Each cluster's rows: the centroid, then the others ascending.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.butina([[1, 1, 0], [1, 1, 1], [0, 0, 1]], threshold=0.5).groups
    [array([1, 0]), array([2])]
    """

    labels: Array
    centroids: Array

    @cached_property
    def groups(self) -> list[Array]:
        labels = backend.to_host(self.labels)
        keys = 2 * labels + 1
        keys[backend.to_host(self.centroids)] -= 1
        placement = backend.place("auto", self.labels)
        with placement.active():
            rows = placement.deliver(np.argsort(keys, kind="stable"))
        return [rows[start:stop] for start, stop in pairwise([0, *np.bincount(labels).cumsum().tolist()])]

    def __repr__(self) -> str:
        return f"<ButinaClusters: {len(self.labels):,} rows in {len(self.centroids):,} clusters>"


def butina(
    X: Any,
    *,
    threshold: float,
    metric: MetricOption | None = None,
    reordering: bool = False,
    device: backend.DeviceOption = None,
    progress: ProgressOption = False,
) -> ButinaClusters:
    """Butina clusters, as RDKit makes them, in memory that grows with the number of neighbours.

    Rows take turns by falling number of neighbours, ties to the higher index. Each one that is still
    unassigned becomes a centroid, and claims its unassigned neighbours.

    Parameters
    ----------
    X : rows, as for `pairwise_similarity`, or Neighbors
        The `Neighbors` of a set against itself serve any threshold from their own up.
    threshold : float
        The least similarity of neighbours, inclusive. RDKit's distance cutoff is `1 - threshold + 1e-9`;
        without the 1e-9, its rounding drops some pairs that score exactly `threshold`. For "euclidean", it is the
        greatest distance.
    metric : optional
        A symmetric metric. By default that of the `Neighbors`, or "tanimoto".
    reordering : bool
        Count only unassigned neighbours, anew after each cluster.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.butina([[1, 1, 0], [1, 1, 1], [0, 0, 1]], threshold=0.5).labels
    array([0, 0, 1])
    """
    with reporting(progress, "butina") as advance:
        pairs = SimilarPairs(X, threshold, metric, "butina", device, advance)
        placement, kept, node_of_row = pairs.placement, pairs.row_of_node, pairs.node_of_row
        centres, centre_of_node = exclude_spheres(pairs.graph(), True, reordering, np.bincount(node_of_row))
    label_of_centre = np.empty(len(kept), np.int64)
    label_of_centre[centres] = np.arange(len(centres))
    with placement.active():
        labels = label_of_centre[centre_of_node][node_of_row]
        return ButinaClusters(placement.deliver(labels), placement.deliver(kept[centres]))


@Kernel
def _weigh_neighbors(graph: Graph, weights: Array, rows: Array, sizes: Array) -> None:
    """Add the dropped duplicates of these rows to the numbers of neighbours."""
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
    neighbours come last, by falling index. `weights` counts the equal rows that each row represents.
    """
    sizes = np.diff(graph.indptr)
    weights = np.ones(len(sizes), np.int64) if weights is None else weights
    # Moving a row through the heap takes about 100 steps.
    seconds = pricing.estimate(steps=100 * int(np.count_nonzero(sizes)) + len(graph.indices))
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
