"""Connected components of the similar pairs, joined as the search finds them."""

import threading
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption, Namespace
from ..engines import Hits
from ..metrics import MetricOption
from ..runtime.progress import ProgressOption, reporting
from .graph import SimilarPairs, numbered_by_first


def components(
    X: Any,
    *,
    threshold: float,
    metric: MetricOption | None = None,
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """Each row's group, where a chain of pairs that reach `threshold` puts rows in one group.

    Groups are numbered from 0 by their first row. They are SciPy's `connected_components` of a `threshold_search`,
    or single linkage cut at the threshold, in memory that grows only with the number of rows.

    Parameters
    ----------
    X, threshold, metric
        As for `butina`, so `X` may be `Neighbors`.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.components([[1, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 0], [0, 1, 1, 0]], threshold=0.6)
    array([0, 1, 0, 0])
    """
    with reporting(progress, "components") as advance:
        pairs = SimilarPairs(X, threshold, metric, "components", device, advance)
        with pairs.placement.active():
            if (job := pairs.job) is None or not len(job.x):
                groups = pairs.graph().components()
            else:
                forest = _Forest(len(job.x), job.xp)
                engines.threshold(job, pairs.least, forest.join)
                groups = backend.to_host(forest.flatten(slice(None)))
            return pairs.placement.deliver(numbered_by_first(groups[pairs.node_of_row]))


class _Forest:
    """Union-find on whole arrays of pairs. A node's parent is never above it, so there are no cycles."""

    def __init__(self, n_nodes: int, xp: Namespace) -> None:
        self.xp, self.lock = xp, threading.Lock()
        self.parents = xp.arange(n_nodes, dtype=np.int32 if n_nodes < 2**31 else np.uint64)  # as CuPy's atomics take

    def flatten(self, nodes: Array | slice) -> Array:
        """Point these nodes at their roots, and return those."""
        found = self.parents[nodes]
        while ((above := self.parents[found]) != found).any():
            self.parents[nodes] = found = above
        return found

    def join(self, hits: Hits) -> None:
        xp = self.xp
        a, b = backend.move(hits.rows, xp), backend.move(hits.columns, xp)
        with self.lock:
            while len(a):
                a, b = self.parents[a], self.parents[b]  # most pairs end here, with one parent
                apart = xp.flatnonzero(a != b)
                if not len(apart):
                    return
                a, b = self.flatten(a[apart]), self.flatten(b[apart])
                a, b = xp.maximum(a, b), xp.minimum(a, b)
                xp.minimum.at(self.parents, a, b)  # where a root has several offers, the others wait a round
                self.flatten(a)
