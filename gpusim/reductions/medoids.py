"""The most central row of each cluster."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption
from ..clusterings import cluster_numbers
from ..engines import Job, Tiles
from ..metrics import MetricOption, resolve
from ..pair_sums import Pairing, paired_scores
from ..rows import Vectors, as_operands, refuse_ready_matrix
from ..runtime.progress import ProgressOption, part, reporting
from ..runtime.threads import run_tasks
from ..tiles.job import FLOAT64

# A cluster gets tiles of its own once scoring its pairs one by one would read this many bytes.
HOST_TILED_BYTES, DEVICE_TILED_BYTES = 1 << 21, 1 << 26
# Small clusters are taken in batches of so many bytes, which on the host stay in the cache.
HOST_BATCH_BYTES, DEVICE_BATCH_BYTES = 1 << 22, 1 << 28
TIE = 2.0**-40  # sums that differ by less than this share differ only by rounding


def medoids(
    X: Any,
    labels: Any,
    *,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """Each cluster's medoid: the row with the greatest sum of similarities within it, ties to the lower index.

    The sum includes the row itself, and is taken in float64. For a distance, the medoid has the least sum.

    Parameters
    ----------
    X : rows, as for `pairwise_similarity`
    labels : a clustering of the rows, as for `compare_clusterings`
    metric : a symmetric metric

    Returns
    -------
    array
        One row index for each cluster, in the order of the sorted labels, or of a list of clusters.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.medoids([[1, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 0], [0, 1, 1, 0]], ["b", "a", "b", "b"])
    array([1, 2])
    """
    operands = as_operands(X, None, resolve(metric))
    operands.metric.require_symmetric("medoids")
    refuse_ready_matrix(operands.x, "medoids")
    clusters, n_clusters = cluster_numbers(labels, len(operands.x), X)
    sizes = np.bincount(clusters, minlength=n_clusters)[:n_clusters]
    if not sizes.all():
        raise ValueError(f"labels[{sizes.argmin()}] is an empty cluster, which has no medoid")
    found, rows = np.empty(n_clusters, np.int64), np.flatnonzero(clusters < n_clusters)
    found[clusters[rows]] = rows  # right for a cluster of one row
    rows = rows[sizes[clusters[rows]] > 1]
    rows = rows[np.lexsort((clusters[rows], -sizes[clusters[rows]]))]
    starts = np.flatnonzero(np.diff(clusters[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    placement = engines.place(device, operands, n_pairs=int(np.square(sizes).sum()), dtype=FLOAT64)
    with placement.active(), reporting(progress, "medoids") as advance:
        engines.check_values(job := Job(*operands[:4], placement.xp, advance))
        if len(rows):
            sums = _sums(job, rows, sizes)
            scales = np.maximum(np.maximum.reduceat(abs(sums), starts), sizes * operands.metric.bounded)
            is_best = sums >= (np.maximum.reduceat(sums, starts) - TIE * scales).repeat(sizes)
            found[clusters[rows[starts]]] = np.minimum.reduceat(np.where(is_best, rows, len(clusters)), starts)
        return placement.deliver(found)


def _sums(job: Job, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The sum of each of `rows` over its cluster. They are in runs of `sizes`, from the largest down."""
    x, on_host, pairs = job.x.without_ids(), job.xp is np, np.square(sizes.astype(np.float64))
    row_bytes, ends, sums = max(8, x.nbytes // len(x)), sizes.cumsum(), np.empty(len(rows))
    n_tiled = np.count_nonzero(pairs * row_bytes >= (HOST_TILED_BYTES if on_host else DEVICE_TILED_BYTES))
    batch_of_cluster = ends[n_tiled:] * row_bytes // (HOST_BATCH_BYTES if on_host else DEVICE_BATCH_BYTES)
    firsts = [*range(n_tiled), *(n_tiled + np.flatnonzero(np.diff(batch_of_cluster, prepend=-1))), len(sizes)]
    shares = np.add.reduceat(pairs, firsts[:-1]) / pairs.sum()

    def add_up(batch: int) -> None:
        first, stop = firsts[batch : batch + 2]
        span = slice(ends[first] - sizes[first], ends[stop - 1])
        members = x[rows[span]]
        own = replace(job, x=members, y=members, advance=part(job.advance, shares[batch]))
        found = engines.reduce(own, FLOAT64, _row_sums) if batch < n_tiled else _sums_by_offset(own, sizes[first:stop])
        sums[span] = backend.to_host(found)

    for batch in range(n_tiled):
        add_up(batch)
    run_tasks(add_up, range(n_tiled, len(shares)), threads=None if on_host else 1)
    return sums


def _row_sums(tiles: Tiles) -> Array:
    sums = tiles.xp.zeros(len(tiles.job.x))

    def visit(rows: slice, columns: slice) -> Callable[[], None]:
        tiles.require_finite(scores := tiles.scores(rows, columns))
        first = max(columns.start, rows.stop)  # past the diagonal's square, a pair counts for both rows
        across, down = scores.sum(axis=1), scores[:, first - columns.start :].sum(axis=0)

        def add() -> None:
            sums[rows] += across
            sums[first : columns.stop] += down

        return add

    engines.walk(tiles, visit, triangle=True)
    return sums


def _pair_scorer(job: Job) -> Callable[[slice, slice], Array]:
    """A function that scores one run of the rows with another, row by row."""
    if job.metric.is_distance and isinstance(job.x, Vectors):  # from differences, since the sums would cancel
        product, rows = engines.PLAIN.tiles(job, FLOAT64), job.xp.arange(len(job.x))
        return lambda left, right: product.pair_scores(rows[left], rows[right])
    return lambda left, right: paired_scores(Pairing(job.x, left), Pairing(job.x, right), job.metric, job.xp)


def _sums_by_offset(job: Job, sizes: np.ndarray) -> Array:
    """The sums of many small clusters at once: each row is paired with the row 0, 1, 2, … places on."""
    xp, ends = np if job.is_sparse else job.xp, sizes.cumsum()
    x = job.x.to("cpu" if xp is np else "cuda")
    sums, rows_after = xp.zeros(len(x)), xp.asarray(ends.repeat(sizes) - np.arange(len(x)) - 1)
    score = _pair_scorer(replace(job, x=x, y=x, xp=xp))
    for offset in range(sizes[0]):
        stop = int(ends[np.count_nonzero(sizes > offset) - 1])
        left, right = slice(0, stop - offset), slice(offset, stop)
        scores = score(left, right) * (rows_after[left] >= offset)
        sums[left] += scores
        if offset:
            sums[right] += scores
    job.advance(1.0)
    return sums
