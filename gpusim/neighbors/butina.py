"""Butina clustering: sphere exclusion on the graph of neighbours. The Leader picker uses the same greedy pass."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import backend, engines
from ..backend import Array
from ..engines import Job
from ..fingerprints import CountFingerprints, Fingerprints
from ..metrics import MetricOption, resolve
from ..rows import Operands, Rows
from ..runtime import pricing
from ..runtime.heaps import sift_down
from ..runtime.jit import Kernel
from ..runtime.progress import ProgressOption, reporting
from .arguments import Threshold, checked_threshold, least_score, symmetric_operands
from .collect import collect
from .duplicates import last_copies
from .results import Neighbors, compress

MIN_ROWS_TO_MERGE, MIN_HITS_SAVED_PER_ROW = 1000, 8
UNASSIGNED = -1
STEP_EDGES = 1 << 25  # between two checks for Ctrl-C


class Graph(NamedTuple):
    """Each row's neighbours, on the host."""

    indptr: np.ndarray
    indices: np.ndarray


def graph_of(job: Job, threshold: float) -> Graph:
    """The pairs of a set that reach `threshold`."""
    return Graph(*compress(collect(job, threshold, np, scored=False), len(job.x), True, scored=False)[:2])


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
        without the 1e-9, its rounding drops some pairs that score exactly `threshold`.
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
    chosen = metric if metric is not None else (X.metric if isinstance(X, Neighbors) else "tanimoto")
    cutoff = checked_threshold(threshold, chosen)
    with reporting(progress, "butina") as advance:
        if isinstance(X, Neighbors):
            placement, graph = backend.place(device, X.indices), _graph_at(X, cutoff, chosen)
            kept = node_of_row = np.arange(len(X))
        else:
            operands = symmetric_operands(X, chosen, "butina")
            placement, least = engines.place(device, operands), least_score(cutoff, operands.dtype, operands.metric)
            with placement.active():
                x, kept, node_of_row = _distinct(operands, least)
                graph = graph_of(Job(x, x, True, operands.metric, placement.xp, advance), least)
        centres, centre_of_node = exclude_spheres(graph, True, reordering, np.bincount(node_of_row))
    label_of_centre = np.empty(len(kept), np.int64)
    label_of_centre[centres] = np.arange(len(centres))
    with placement.active():
        labels = label_of_centre[centre_of_node][node_of_row]
        return ButinaClusters(placement.deliver(labels), placement.deliver(kept[centres]))


def _distinct(operands: Operands, threshold: float) -> tuple[Rows, np.ndarray, np.ndarray]:
    """The distinct rows, their indices, and each row's index among them. Of equal rows, the last is kept."""
    x, everything = operands.x, np.arange(len(operands.x))
    if isinstance(x, Fingerprints | CountFingerprints) and x.shape[1] and len(x) >= MIN_ROWS_TO_MERGE:
        copies = last_copies(x, operands.metric, threshold)
        is_kept = copies == everything
        # Dropping duplicates copies the rows and loses their cached layout, so it must save many hits.
        if np.square(np.bincount(copies)).sum() > MIN_HITS_SAVED_PER_ROW * len(x):
            return x[is_kept], everything[is_kept], (is_kept.cumsum() - 1)[copies]
    return x, everything, everything


def _graph_at(neighbors: Neighbors, threshold: Threshold, metric: MetricOption) -> Graph:
    if neighbors.k is not None:
        raise ValueError("butina needs every neighbour of each row; search without k")
    if not neighbors.is_self:
        raise ValueError(
            "X holds hits of queries in a library; search the set against itself, with no library or where"
        )
    if neighbors.metric.reported(threshold) < least_score(neighbors.threshold, neighbors.dtype, neighbors.metric):
        raise ValueError(f"X lacks the pairs beyond {neighbors.threshold}; search again at threshold {threshold}")
    if neighbors.metric not in (resolve(metric), resolve(metric).on_bits()):
        raise ValueError(f"X was searched with {neighbors.metric.name}, not {metric}; leave out metric")
    neighbors.metric.require_symmetric("butina")
    graph = Graph(backend.to_host(neighbors.indptr), backend.to_host(neighbors.indices))
    if threshold == neighbors.threshold:
        return graph
    kept = np.flatnonzero(
        backend.to_host(neighbors.exact_scores) >= least_score(threshold, neighbors.dtype, neighbors.metric)
    )
    return Graph(kept.searchsorted(graph.indptr), graph.indices[kept])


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
