"""The pairs of one set that reach a threshold, as Butina, `components` and `split` take them."""

from typing import Any, NamedTuple

import numpy as np

from .. import backend, engines
from ..backend import DeviceOption
from ..engines import Job
from ..metrics import Metric, MetricOption, resolve
from ..runtime.progress import Advance
from .arguments import Threshold, checked_threshold, least_score, symmetric_operands
from .collect import collect
from .duplicates import distinct
from .results import Neighbors, compress


class Graph(NamedTuple):
    """Each node's neighbours, on the host."""

    indptr: np.ndarray
    indices: np.ndarray

    def components(self) -> np.ndarray:
        """Each node's connected component, numbered by its first node."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        if not (n_nodes := len(self.indptr) - 1):
            return np.empty(0, np.int64)
        index = np.int32 if max(n_nodes, len(self.indices)) < 2**31 else np.int64
        arrays = np.ones(len(self.indices)), self.indices.astype(index, copy=False), self.indptr.astype(index)
        # Every edge is stored both ways, so the strong components are the same, and need no transpose.
        return numbered_by_first(connected_components(csr_array(arrays, (n_nodes, n_nodes)), connection="strong")[1])


def numbered_by_first(labels: np.ndarray) -> np.ndarray:
    """Labels from `range(len(labels))`, renumbered in the order in which they first occur."""
    places, firsts = np.arange(len(labels)), np.full(len(labels), len(labels))
    np.minimum.at(firsts, labels, places)
    return (np.cumsum(firsts[labels] == places) - 1)[firsts[labels]]


def graph_of(job: Job, threshold: float) -> Graph:
    """The pairs of a set that reach `threshold`."""
    return Graph(*compress(collect(job, threshold, np, scored=False), len(job.x), True, scored=False)[:2])


class SimilarPairs:
    """The checked arguments of `function`, whose `X` is rows or their `Neighbors`. Equal rows may be one node."""

    metric: Metric
    row_of_node: np.ndarray
    node_of_row: np.ndarray
    job: Job | None = None  # the search of the nodes, unless X holds the pairs
    least: float  # the score that a pair of that job must reach

    def __init__(
        self,
        X: Any,
        threshold: float,
        metric: MetricOption | None,
        function: str,
        device: DeviceOption,
        advance: Advance,
    ) -> None:
        chosen = metric if metric is not None else (X.metric if isinstance(X, Neighbors) else "tanimoto")
        cutoff, self.metric = checked_threshold(threshold, chosen), resolve(chosen)
        if isinstance(X, Neighbors):
            self.placement, self._given = backend.place(device, X.indices), _graph_at(X, cutoff, chosen, function)
            self.row_of_node = self.node_of_row = np.arange(len(X))
            return
        operands = symmetric_operands(X, chosen, function)
        self.placement = engines.place(device, operands)
        self.least = least_score(cutoff, operands.dtype, operands.metric)
        with self.placement.active():
            x, self.row_of_node, self.node_of_row = distinct(Job(*operands[:4], self.placement.xp), self.least)
        self.job = Job(x, x, True, operands.metric, self.placement.xp, advance)

    def graph(self) -> Graph:
        with self.placement.active():
            return self._given if self.job is None else graph_of(self.job, self.least)


def _graph_at(neighbors: Neighbors, threshold: Threshold, metric: MetricOption, function: str) -> Graph:
    if neighbors.k is not None:
        raise ValueError(f"{function} needs every neighbour of each row; search without k")
    if not neighbors.is_self:
        raise ValueError(
            "X holds hits of queries in a library; search the set against itself, with no library or where"
        )
    if neighbors.metric.reported(threshold) < least_score(neighbors.threshold, neighbors.dtype, neighbors.metric):
        side = "beyond" if neighbors.metric.is_distance else "below"
        raise ValueError(f"X lacks the pairs {side} {neighbors.threshold}; search again at threshold {threshold}")
    if neighbors.metric not in (resolve(metric), resolve(metric).on_bits()):
        raise ValueError(f"X was searched with {neighbors.metric.name}, not {metric}; leave out metric")
    neighbors.metric.require_symmetric(function)
    graph = Graph(backend.to_host(neighbors.indptr), backend.to_host(neighbors.indices))
    if threshold == neighbors.threshold:
        return graph
    least = least_score(threshold, neighbors.dtype, neighbors.metric)
    kept = np.flatnonzero(backend.to_host(neighbors.exact_scores) >= least)
    return Graph(kept.searchsorted(graph.indptr), graph.indices[kept])
