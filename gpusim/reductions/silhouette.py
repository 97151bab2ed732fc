"""How well each row sits in its cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption
from ..clusterings import by_cluster
from ..data.columns import refuse_other_order
from ..engines import Job, Tiles
from ..metrics import MetricOption, resolve
from ..rows import as_operands, refuse_ready_matrix
from ..runtime.progress import ProgressOption, reporting, silent
from ..tiles.job import FLOAT64, length, shifted

NEAR = 1e-3  # float32 has too few digits left in a distance 1 − similarity that is smaller than this


def silhouette(
    X: Any,
    labels: Any,
    *,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """Each row's silhouette, (b − a) / max(a, b), for the distance 1 − similarity, or the Euclidean one.

    a is its mean distance to the other rows of its cluster, and b the least mean distance to another cluster. A row
    that is alone in its cluster scores 0. These are the values of scikit-learn's `silhouette_samples`, in memory
    that grows only with the number of rows.

    Parameters
    ----------
    X : rows, as for `pairwise_similarity`
    labels : a clustering of the rows, as for `compare_clusterings`, with at least two clusters
    metric : a symmetric metric

    Examples
    --------
    >>> import gpusim
    >>> gpusim.silhouette([[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]], ["a", "a", "b"]).round(2)
    array([0.5 , 0.33, 0.  ])
    """
    operands = as_operands(X, None, resolve(metric).as_distance())
    operands.metric.require_symmetric("silhouette")
    refuse_ready_matrix(operands.x, "silhouette")
    refuse_other_order(labels, operands.x.ids, "labels")
    order, sizes = by_cluster(labels, len(operands.x), X)
    if len(sizes) == 1:
        raise ValueError("labels has one cluster, and a silhouette compares a row's own cluster with the others")
    values, n_points = np.zeros(len(order), operands.dtype), int(sizes[sizes > 1].sum())
    placement = engines.place(device, operands, n_pairs=len(order) * n_points, dtype=operands.dtype)
    with placement.active(), reporting(progress, "silhouette") as advance:
        engines.check_values(Job(*operands[:4], placement.xp))
        if n_points:
            members = operands.x[order]
            job = Job(members, members[:n_points], False, operands.metric, placement.xp, advance)
            a, b = _mean_distances(job, operands.dtype, sizes)
            if operands.dtype == np.float32 and not job.metric.is_distance and (np.maximum(a, b) < NEAR).any():
                a, b = _mean_distances(replace(job, advance=silent), FLOAT64, sizes)
            larger = np.maximum(a, b)
            values[order[:n_points]] = (b - a) / np.where(larger == 0, np.inf, larger)
        return placement.deliver(values)


def _mean_distances(job: Job, dtype: np.dtype, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's a and b."""
    own, b = map(backend.to_host, engines.reduce(job, dtype, lambda tiles: _Means(tiles, sizes).walk()))
    return own / np.repeat(sizes - 1, sizes)[: len(own)], b


class _Means:
    """Each point's a and b, from tiles whose rows are sorted by cluster, from the largest cluster down.

    The columns, or points, are the same rows without those that are alone in their cluster.
    """

    def __init__(self, tiles: Tiles, sizes: np.ndarray) -> None:
        self.tiles, self.sizes, n_points = tiles, sizes, len(tiles.job.y)
        self.starts = np.concatenate([[0], sizes.cumsum()])
        self.size_changes = self.starts[np.flatnonzero(np.diff(sizes)) + 1]
        self.own = tiles.xp.zeros(n_points)  # each point's sum over its cluster
        self.least = tiles.xp.full(n_points, np.inf)  # and its least mean over another
        self.carried = tiles.xp.zeros(n_points)  # and its sum so far over a cluster that takes several tiles

    def walk(self) -> tuple[Array, Array]:
        engines.walk(self.tiles, self._visit)
        return self.own, self.least

    def _cluster_at(self, row: int) -> slice:
        at = self.starts.searchsorted(row, "right") - 1
        return slice(int(self.starts[at]), int(self.starts[at + 1]))

    def _runs(self, rows: slice) -> list[slice]:
        """The rows, in runs that are whole clusters of one size, or part of one cluster."""
        cuts = [self._cluster_at(rows.start).stop, self._cluster_at(rows.stop - 1).start, *self.size_changes.tolist()]
        inner = sorted({cut for cut in cuts if rows.start < cut < rows.stop})
        return [slice(*ends) for ends in pairwise([rows.start, *inner, rows.stop])]

    def _least_mean(self, sums: Array, first: int, size: int, columns: slice) -> Array:
        """Each point's least mean over other clusters, from its `sums` over clusters of `size` from row `first` on.

        A point's sum over its own cluster goes to `own`.
        """
        start, stop = max(first, columns.start), min(first + size * len(sums), columns.stop)
        if start < stop:
            points = self.tiles.xp.arange(start, stop)
            own = (points - first) // size, points - columns.start
            self.own[start:stop], sums[own] = sums[own], np.inf
        return sums.min(axis=0) / size

    def _visit(self, rows: slice, columns: slice) -> Callable[[], None]:
        xp, distances = self.tiles.xp, self.tiles.scores(rows, columns)
        if (start := max(rows.start, columns.start)) < (stop := min(rows.stop, columns.stop)):
            xp.fill_diagonal(distances[start - rows.start : stop - rows.start, start - columns.start :], 0)
        self.tiles.require_finite(distances)
        means, parts = [], []
        for run in self._runs(rows):
            cluster, block = self._cluster_at(run.start), distances[shifted(run, -rows.start)]
            if length(run) < length(cluster):
                parts.append((cluster, run.stop == cluster.stop, block.sum(axis=0, dtype=np.float64)))
                continue
            if length(cluster) > 1:
                block = block.reshape(-1, length(cluster), length(columns)).sum(axis=1, dtype=np.float64)
            means.append(self._least_mean(block, run.start, length(cluster), columns))
        return partial(self._merge, columns, means, parts)

    def _merge(self, columns: slice, means: list[Array], parts: list[tuple[slice, bool, Array]]) -> None:
        carried, least = self.carried[columns], self.least[columns]
        for cluster, is_last, sums in parts:
            carried += sums
            if is_last:
                means.append(self._least_mean(carried[None], cluster.start, length(cluster), columns))
                carried.fill(0)
        for mean in means:
            self.tiles.xp.minimum(least, mean, out=least)
