"""The most central row of each cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption
from ..clusterings import cluster_numbers
from ..data.columns import refuse_other_order
from ..engines import Job, Tiles
from ..fingerprints import Fingerprints
from ..metrics import MetricOption, resolve
from ..pair_sums import Pairing, paired_scores
from ..rows import Vectors, as_operands, refuse_ready_matrix
from ..runtime import jit, pricing
from ..runtime.progress import ProgressOption, part, reporting, silent
from ..runtime.threads import run_tasks
from ..tiles.job import FLOAT64

# A cluster gets tiles of its own once scoring its pairs one by one would read this many bytes.
HOST_TILED_BYTES, DEVICE_TILED_BYTES = 1 << 22, 1 << 26
# Small clusters are taken in batches of so many bytes, which on the host stay in the cache.
HOST_BATCH_BYTES, DEVICE_BATCH_BYTES = 1 << 21, 1 << 28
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
    refuse_other_order(labels, operands.x.ids, "labels")
    clusters, n_clusters = cluster_numbers(labels, len(operands.x), X)
    sizes = np.bincount(clusters, minlength=n_clusters)[:n_clusters]
    if not sizes.all():
        raise ValueError(f"labels[{sizes.argmin()}] is an empty cluster, which has no medoid")
    # The clusters of several rows, from the largest down, and their rows in that order, each cluster's ascending.
    several, places, n = np.flatnonzero(sizes > 1), np.full(len(clusters), -1), len(clusters)
    several = several[np.argsort(-sizes[several])]
    places[several], sizes = np.arange(len(several)), sizes[several]
    rows = np.flatnonzero((places := places[clusters]) >= 0)
    rows, starts = np.sort(places[rows] * n + rows) % max(1, n), sizes.cumsum() - sizes
    found = np.empty(n, np.int64)
    found[clusters] = np.arange(n)  # right for a cluster of one row
    placement = engines.place(device, operands, n_pairs=int(np.square(sizes).sum()), dtype=FLOAT64)
    with placement.active(), reporting(progress, "medoids") as advance:
        engines.check_values(job := Job(*operands[:4], placement.xp, advance))
        if len(rows):
            sums = _sums(job, rows, sizes)
            best = np.maximum.reduceat(sums, starts)
            scales = sizes if operands.metric.bounded else np.maximum.reduceat(abs(sums), starts)
            is_best = sums >= (best - TIE * scales).repeat(sizes)
            found[several] = np.minimum.reduceat(np.where(is_best, rows, n), starts)
        return placement.deliver(found[:n_clusters].copy())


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
        span, own = slice(ends[first] - sizes[first], ends[stop - 1]), replace(job, x=x, y=x, advance=silent)
        if batch < n_tiled:
            members = x[rows[span]]
            own = replace(job, x=members, y=members, advance=part(job.advance, shares[batch]))
            sums[span] = backend.to_host(engines.reduce(own, FLOAT64, _row_sums))
        else:
            sums[span] = _small_sums(own, rows[span], sizes[first:stop])
            job.advance(shares[batch])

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


def _pair_scorer(job: Job) -> Callable[[Any, Any], Array]:
    """A function that scores some of the rows with as many others, row by row."""
    if job.metric.is_distance and isinstance(job.x, Vectors):  # from differences, since the sums would cancel
        product, rows = engines.PLAIN.tiles(job, FLOAT64), job.xp.arange(len(job.x))
        return lambda left, right: product.pair_scores(rows[left], rows[right])
    return lambda left, right: paired_scores(Pairing(job.x, left), Pairing(job.x, right), job.metric, job.xp)


def _small_sums(job: Job, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`_sums` for a batch of small clusters."""
    x, plain = job.x, partial(_sums_by_offset, job, rows, sizes)
    if not (job.xp is np and type(x) is Fingerprints and x.device == "cpu" and job.metric.bounded):
        return plain()

    def compiled() -> np.ndarray:
        with jit.importing_kernels():
            from ..accelerators.cpu import formula, pairs

        counts, sums = np.empty(len(rows), np.int64), np.empty(len(rows))
        pairs.cluster_sums(formula.formula_for(job.metric, x.shape[1]), x.words, rows, sizes, counts, sums)
        return sums

    seconds = pricing.estimate(elements=np.square(sizes).sum() * 3 * x.words.shape[1], calls=50 * sizes[0])
    return pricing.fastest(("cluster sums", job.metric.expression), seconds, compiled, plain)


def _sums_by_offset(job: Job, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each row is paired with the row 0, 1, 2, … places on, so that each step serves all the clusters."""
    xp, ends = np if job.x.is_sparse else job.xp, sizes.cumsum()
    x = job.x[rows].to("cpu" if xp is np else "cuda")
    later_in_cluster = ends.repeat(sizes) - np.arange(len(x)) - 1
    sums, rows_after = xp.zeros(len(x)), xp.asarray(later_in_cluster)
    score = _pair_scorer(replace(job, x=x, y=x, xp=xp))
    for offset in range(sizes[0]):
        stop = int(ends[np.count_nonzero(sizes > offset) - 1])
        left: Any = slice(0, stop - offset)  # it includes pairs across clusters, whose scores are set to 0
        right: Any = slice(offset, stop)
        if job.metric.is_custom:  # for those pairs it may be infinite
            left = np.flatnonzero(later_in_cluster >= offset)
            right = left + offset
        scores = score(left, right) * (rows_after[left] >= offset)
        sums[left] += scores
        if offset:
            sums[right] += scores
    return backend.to_host(sums)
