"""Top-k and threshold search."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption
from ..engines import Job
from ..metrics import MetricOption
from ..rows import Operands
from ..runtime.limits import TooLargeError
from ..runtime.progress import Advance, ProgressOption, part, reporting
from .arguments import Threshold, checked_k, checked_threshold, checked_where, least_score, n_hits, search_operands
from .collect import collect
from .details import Details
from .duplicates import top_k_among_copies
from .listed import listed_details, listed_operands, listed_where
from .parts import as_top_k, first_of_each, for_merging, search_in_turn, stack_queries, with_arrays
from .results import Compressed, Neighbors, TopK, compress

Mask = np.ndarray | None  # a checked `where`

SMALL_K = 256  # for a larger k, first try a threshold search, which is likely to give fewer hits
SORTING_BYTES = 128  # for each hit of the query being ranked


def top_k(
    queries: Any,
    library: Any | None = None,
    *,
    k: int,
    where: Any | None = None,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> TopK:
    """Each query's `k` most similar library rows, exactly: best first, ties to the lower index.

    Parameters
    ----------
    queries, library : containers, 2-D arrays, sparse matrices or lists of RDKit vectors
        Without `library`, the queries are searched against each other, leaving out each one's own index.
        A library in a container keeps what the search prepared, which makes the next one faster. A list of
        containers is one library, searched in place: indices count through them, and each keeps what it prepared.
    k : int
        If there are fewer candidates, all are returned, with no padding.
    where : 1-D booleans, optional
        One for each library row. Only the rows marked True can be hits, and they keep their indices and ids.
    metric, device, progress
        As for `pairwise_similarity`. With `metric="euclidean"`, the scores are distances, nearest first.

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
    parts = listed_operands(queries, library, metric)
    operands, where = parts[0], listed_where(where, queries if library is None else library, parts)
    if len(parts) > 1 or (operands.is_self and where is not None) or _is_in_parts(operands, device):
        found = _neighbors_in_list(parts, -np.inf, k, device, progress, where)
        return as_top_k(found, n_hits(k, found.shape[1], operands.is_self, where))
    indices, scores = exact_top_k(operands, k, device, progress, where=where)
    return TopK(indices, scores, operands.dtype, len(operands.y), Details.of(operands.x, operands.y), operands.metric)


def exact_top_k(
    operands: Operands,
    k: int,
    device: DeviceOption,
    progress: ProgressOption,
    floors: np.ndarray | None = None,
    where: Mask = None,
) -> tuple[Array, Array]:
    """`top_k` with the float64 scores that it ranks by, and the `floors` of a `Job`."""
    x, y, is_self, metric, _ = operands
    shape = len(x), n_hits(k, len(y), is_self, where)
    n_bytes = 16 * shape[0] * shape[1]
    placement = engines.place(device, operands, n_bytes)
    with placement.active(), reporting(progress, "search") as advance:
        job = Job(x, y, is_self, metric, placement.xp, advance, floors, where)
        if not n_bytes:
            engines.check_values(job)
            return placement.home.empty(shape, np.int64), placement.home.empty(shape, np.float64)
        advice = "Lower k, or search fewer queries at a time."
        what = f"the top {shape[1]:,} of {len(x):,} queries"
        backend.require_room(placement.home, n_bytes + SORTING_BYTES * shape[1], what, advice)
        indices, scores = top_k_among_copies(job, shape[1])
        return placement.deliver(indices), placement.deliver(scores)


def threshold_search(
    queries: Any,
    library: Any | None = None,
    *,
    threshold: float,
    k: int | None = None,
    where: Any | None = None,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Neighbors:
    """For each query, every library row whose similarity is at least `threshold`.

    The test is inclusive and allows for rounding, so 3/10 is a hit at 0.3 and at 1 − 0.7. Memory grows with the
    hits, and more than fit is an error. With `k`, each query keeps only its best `k` hits, however many rows reach
    the threshold. With `metric="euclidean"`, the threshold is the greatest distance. The other arguments are those
    of `top_k`.

    Examples
    --------
    >>> import gpusim
    >>> neighbors = gpusim.threshold_search([[1, 1, 0, 0]], [[0, 0, 1, 1], [1, 1, 1, 1]], threshold=0.5)
    >>> neighbors[0]
    (array([1]), array([0.5]))
    """
    cutoff, k = checked_threshold(threshold, metric), None if k is None else checked_k(k)
    parts = listed_operands(queries, library, metric)
    where = listed_where(where, queries if library is None else library, parts)
    return _neighbors_in_list(parts, cutoff, k, device, progress, where)


def _all_hits(
    operands: Operands, least: float, device: DeviceOption, progress: ProgressOption, room: float, where: Mask
) -> Compressed:
    x, y, is_self, metric, _ = operands
    placement = engines.place(device, operands)
    with placement.active(), reporting(progress, "search") as advance:
        job = Job(x, y, is_self, metric, placement.xp, advance, allowed=where)
        indptr, indices, scores = compress(collect(job, least, placement.home, room=room), len(x), job.mirrored)
        return placement.deliver(indptr), placement.deliver(indices), placement.deliver(scores)


def _best_hits(
    operands: Operands,
    least: float,
    k: int,
    device: DeviceOption,
    progress: ProgressOption,
    floors: np.ndarray | None,
    where: Mask,
) -> Compressed:
    """Each query's best `k` of the hits that score at least `least`."""
    if k > SMALL_K and least > -np.inf:
        with reporting(progress, "search") as advance:
            progress = _never_falling(advance)
            with suppress(TooLargeError):  # it stops once the hits take more memory than a top k would
                return first_of_each(_all_hits(operands, least, device, progress, 32.0 * len(operands.x) * k, where), k)
            return _top_hits(operands, least, k, device, progress, floors, where)
    return _top_hits(operands, least, k, device, progress, floors, where)


def _never_falling(advance: Advance) -> ProgressOption:
    """A `progress=` for several tries at one job, which reports the furthest of them."""
    furthest = 0.0

    def report(done: float) -> None:
        nonlocal furthest
        if done > furthest:
            advance(done - furthest)
            furthest = done

    return report


def _top_hits(
    operands: Operands,
    least: float,
    k: int,
    device: DeviceOption,
    progress: ProgressOption,
    floors: np.ndarray | None,
    where: Mask,
) -> Compressed:
    """`_best_hits` by a top k, with `least` as its first floor."""
    below = np.full(len(operands.x), np.nextafter(least, -np.inf))
    floors = below if floors is None else np.maximum(below, floors)
    indices, scores = exact_top_k(operands, k, device, progress, floors, where)
    xp = backend.namespace(indices)
    with backend.place("auto", indices).active():
        is_hit = (indices >= 0) & (scores >= least)
        indptr = xp.concatenate([xp.zeros(1, np.int64), is_hit.sum(axis=1).cumsum()])
        return indptr, indices[is_hit], scores[is_hit]


def neighbors_of(
    operands: Operands,
    threshold: Threshold,
    k: int | None,
    device: DeviceOption,
    progress: ProgressOption,
    floors: np.ndarray | None = None,
    where: Mask = None,
) -> Neighbors:
    """`threshold_search` on checked arguments, where the threshold may be -inf; with the `floors` of a `Job`."""
    if operands.is_self and where is not None:  # a pair is no longer a hit both ways round
        as_library, one_more = operands._replace(is_self=False), None if k is None else k + 1
        return _without_own(neighbors_of(as_library, threshold, one_more, device, progress, floors, where), k)
    if _is_in_parts(operands, device):
        return _neighbors_in_parts(operands, threshold, k, device, progress, floors, where)
    x, y, is_self, metric, dtype = operands
    least = least_score(threshold, dtype, metric)
    if k is None:
        rows = _all_hits(operands, least, device, progress, np.inf, where)
    else:
        rows = _best_hits(operands, least, k, device, progress, floors, where)
    return Neighbors(*rows, (len(x), len(y)), float(threshold), metric, is_self, dtype, Details.of(x, y), k)


def _without_own(found: Neighbors, k: int | None) -> Neighbors:
    """Each query's best `k` hits, or all, other than the row with its own index."""
    xp = backend.namespace(found.indices)
    with backend.place("auto", found.indices).active():
        queries = found.indptr.searchsorted(xp.arange(len(found.indices)), "right") - 1
        kept = xp.flatnonzero(found.indices != queries)
        rows = kept.searchsorted(found.indptr), found.indices[kept], found.exact_scores[kept]
    indptr, indices, scores = rows if k is None else first_of_each(rows, k)
    return replace(found, indptr=indptr, indices=indices, exact_scores=scores, k=k)


def search_part(
    queries: Any,
    rows: Any | None,
    floors: np.ndarray | None = None,
    *,
    metric: MetricOption = "tanimoto",
    **options: Any,
) -> Neighbors:
    """Search one part of a library, or with None the queries themselves, and return the hits `for_merging`.

    With the `floors` of earlier parts, a top k may leave out hits that merging would drop.
    """
    return search_parts([search_operands(queries, rows, metric)], floors, metric=metric, **options)


def search_parts(
    parts: list[Operands],
    floors: np.ndarray | None = None,
    *,
    k: int | None = None,
    threshold: float | None = None,
    where: Any | None = None,
    metric: MetricOption,
    device: DeviceOption = None,
) -> Neighbors:
    """`search_part` for consecutive parts. Only the hits that remain have their details read."""
    cutoff = -np.inf if threshold is None else checked_threshold(threshold, metric)
    parts = [each for each in parts if len(each.y)] or parts[:1]
    where = checked_where(where, sum(len(each.y) for each in parts))
    found = _neighbors_in_list(parts, cutoff, None if k is None else checked_k(k), device, False, where, floors)
    return for_merging(found, max((each.y for each in parts), key=lambda rows: rows.fp_type is not None))


def _is_in_parts(operands: Operands, device: DeviceOption) -> bool:
    """Whether a side must be searched a part at a time. A search that reads only planes takes a file of any size."""
    if operands.is_self or operands.x.is_in_parts:
        return not operands.is_self
    reads_planes = Job(*operands[:4]).reads_planes and engines.place(device, operands).xp is np
    return not reads_planes and operands.y.is_in_parts


def _neighbors_in_list(
    parts: list[Operands],
    threshold: Threshold,
    k: int | None,
    device: DeviceOption,
    progress: ProgressOption,
    where: Mask,
    floors: np.ndarray | None = None,
) -> Neighbors:
    """The hits in a library that may be a list of containers."""
    if len(parts) == 1:
        return neighbors_of(parts[0], threshold, k, device, progress, floors, where)
    details, dtype = listed_details(parts), np.result_type(*(each.dtype for each in parts))
    bare = [each._replace(x=each.x.without_ids(), y=each.y.without_ids(), dtype=dtype) for each in parts]
    with reporting(progress, "search") as advance:
        n_rows = sum(len(each.y) for each in parts)
        found = _in_turn(bare, n_rows, threshold, k, device, advance, floors, where)
    return _delivered(replace(found, details=details), parts, device)


def _neighbors_in_parts(
    operands: Operands,
    threshold: Threshold,
    k: int | None,
    device: DeviceOption,
    progress: ProgressOption,
    floors: np.ndarray | None,
    where: Mask,
) -> Neighbors:
    """The hits when a side is too large to take at once."""
    x, y, blocks = operands.x.without_ids(), operands.y.without_ids(), []
    with reporting(progress, "search") as advance:
        for span, queries in x.parts():
            parts = (operands._replace(x=queries, y=rows) for _, rows in y.parts())
            report, below = part(advance, len(queries) / max(1, len(x))), None if floors is None else floors[span]
            blocks.append(_in_turn(parts, len(y), threshold, k, device, report, below, where))
    return _delivered(replace(stack_queries(blocks), details=Details.of(operands.x, operands.y)), [operands], device)


def _in_turn(
    parts: Iterable[Operands],
    n_rows: int,
    threshold: Threshold,
    k: int | None,
    device: DeviceOption,
    advance: Advance,
    floors: np.ndarray | None,
    where: Mask,
) -> Neighbors:
    """The merged hits of one set of queries in the consecutive parts of a library of `n_rows`, on the host."""

    def search(operands: Operands, floors: np.ndarray | None) -> Neighbors:
        nonlocal where
        allowed, where = (None, None) if where is None else np.split(where, [len(operands.y)])
        report = _never_falling(part(advance, len(operands.y) / max(1, n_rows)))
        return for_merging(neighbors_of(operands, threshold, k, device, report, floors, allowed), operands.y)

    return search_in_turn(search, parts, floors)


def _delivered(found: Neighbors, parts: list[Operands], device: DeviceOption) -> Neighbors:
    placement = backend.place(device, parts[0].x.anchor, *(each.y.anchor for each in parts))
    with placement.active():
        return with_arrays(found, placement.deliver)
