"""Butina clustering."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array
from ..engines import Job
from ..fingerprints import CountFingerprints, Fingerprints
from ..metrics import MetricOption, resolve
from ..rows import Operands, Rows
from ..runtime.progress import ProgressOption, reporting
from .arguments import Threshold, checked_threshold, least_score, symmetric_operands
from .duplicates import last_copies
from .results import Neighbors
from .spheres import Graph, exclude_spheres, graph_of

MIN_ROWS_TO_MERGE, MIN_HITS_SAVED_PER_ROW = 1000, 8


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
            placement, least = engines.place(device, operands), least_score(cutoff, operands.dtype)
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
    """The rows to search, their indices, and each row's place among them. The last copy stands for all."""
    x, everything = operands.x, np.arange(len(operands.x))
    if isinstance(x, Fingerprints | CountFingerprints) and x.shape[1] and len(x) >= MIN_ROWS_TO_MERGE:
        copies = last_copies(x, operands.metric, threshold)
        is_kept = copies == everything
        # Merging copies the rows and forgoes what they have prepared, so it must save many hits.
        if np.square(np.bincount(copies)).sum() > MIN_HITS_SAVED_PER_ROW * len(x):
            return x[is_kept], everything[is_kept], (is_kept.cumsum() - 1)[copies]
    return x, everything, everything


def _graph_at(neighbors: Neighbors, threshold: Threshold, metric: MetricOption) -> Graph:
    if neighbors.k is not None:
        raise ValueError("butina needs every neighbour of each row; search without k")
    if not neighbors.is_self:
        raise ValueError("X holds hits of queries in a library; search the set against itself, with no library")
    if threshold < least_score(neighbors.threshold, neighbors.dtype):
        raise ValueError(f"X lacks the pairs below {neighbors.threshold}; search again at threshold {threshold}")
    if neighbors.metric not in (resolve(metric), resolve(metric).on_bits()):
        raise ValueError(f"X was searched with {neighbors.metric.name}, not {metric}; leave out metric")
    neighbors.metric.require_symmetric("butina")
    graph = Graph(backend.to_host(neighbors.indptr), backend.to_host(neighbors.indices))
    if threshold == neighbors.threshold:
        return graph
    kept = np.flatnonzero(backend.to_host(neighbors.exact_scores) >= least_score(threshold, neighbors.dtype))
    return Graph(kept.searchsorted(graph.indptr), graph.indices[kept])
