"""Top-k and threshold search."""

from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array
from ..engines import Job
from ..metrics import MetricOption
from ..rows import Operands
from ..runtime.progress import ProgressOption, reporting
from .arguments import Threshold, checked_k, checked_threshold, least_score, search_operands
from .collect import collect
from .compress import compress
from .duplicates import top_k_among_copies
from .results import Neighbors, TopK

SORTING_BYTES = 128  # for each hit of the query being ranked


def top_k(
    queries: Any,
    library: Any | None = None,
    *,
    k: int,
    metric: MetricOption = "tanimoto",
    device: str | None = None,
    progress: ProgressOption = False,
) -> TopK:
    """Each query's `k` most similar library rows, exactly: best first, ties to the lower index.

    Parameters
    ----------
    queries, library : Fingerprints, 2-D arrays, sparse matrices or lists of RDKit vectors
        Without `library`, the queries are searched against each other, leaving out each one's own index.
        A `Fingerprints` library keeps what the search prepared, which makes the next one faster.
    k : int
        If there are fewer candidates, all are returned, with no padding.
    metric, device, progress
        As for `pairwise_similarity`.

    Returns
    -------
    indices, scores : arrays, shape (len(queries), k)
        As a `TopK`: a tuple that also has the hits' `ids`.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.top_k([[1, 1, 0, 0]], [[0, 0, 1, 1], [1, 1, 1, 1], [1, 1, 0, 0]], k=2)
    (array([[2, 1]]), array([[1. , 0.5]]))
    """
    k = checked_k(k)
    operands = search_operands(queries, library, metric)
    indices, scores = exact_top_k(operands, k, device, progress)
    if operands.dtype != scores.dtype:
        with backend.place("auto", scores).active():
            scores = scores.astype(operands.dtype)
    return TopK(indices, scores, getattr(operands.y, "ids", None))


def exact_top_k(
    operands: Operands, k: int, device: str | None, progress: ProgressOption, floors: np.ndarray | None = None
) -> tuple[Array, Array]:
    """`top_k` with the float64 scores that it ranks by, and the `floors` of a `Job`."""
    x, y, is_self, metric, _ = operands
    shape = len(x), max(0, min(k, len(y) - is_self))
    n_bytes = 16 * shape[0] * shape[1]
    placement = engines.place(device, operands, n_bytes)
    with placement.active(), reporting(progress, "search") as advance:
        job = Job(x, y, is_self, metric, placement.xp, advance, floors)
        if not n_bytes:
            engines.check_values(job)
            return placement.home.empty(shape, np.int64), placement.home.empty(shape, np.float64)
        advice = "Lower k, or search fewer queries at a time."
        backend.require_room(
            placement.home, n_bytes + SORTING_BYTES * shape[1], f"the top {shape[1]:,} of {len(x):,} queries", advice
        )
        indices, scores = top_k_among_copies(job, shape[1])
        return placement.deliver(indices), placement.deliver(scores)


def threshold_search(
    queries: Any,
    library: Any | None = None,
    *,
    threshold: float,
    metric: MetricOption = "tanimoto",
    device: str | None = None,
    progress: ProgressOption = False,
) -> Neighbors:
    """For each query, every library row whose similarity is at least `threshold`.

    The test is inclusive and allows for rounding, so 3/10 is a hit at 0.3 and at 1 − 0.7. Memory grows with the
    hits, and more than fit is an error. The other arguments are those of `top_k`.

    Examples
    --------
    >>> import gpusim
    >>> neighbors = gpusim.threshold_search([[1, 1, 0, 0]], [[0, 0, 1, 1], [1, 1, 1, 1]], threshold=0.5)
    >>> neighbors[0]
    (array([1]), array([0.5]))
    """
    cutoff = checked_threshold(threshold, metric)
    return neighbors_of(search_operands(queries, library, metric), cutoff, device, progress)


def neighbors_of(operands: Operands, threshold: Threshold, device: str | None, progress: ProgressOption) -> Neighbors:
    """`threshold_search` on checked arguments."""
    x, y, is_self, metric, dtype = operands
    placement = engines.place(device, operands)
    with placement.active(), reporting(progress, "search") as advance:
        job = Job(x, y, is_self, metric, placement.xp, advance)
        arrays = compress(collect(job, least_score(threshold, dtype), placement.home), len(x), job.mirrored)
        indptr, indices, scores = map(placement.deliver, arrays)
        return Neighbors(
            indptr, indices, scores, (len(x), len(y)), float(threshold), metric, is_self, dtype, getattr(y, "ids", None)
        )
