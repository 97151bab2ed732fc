"""The searches of a partitioned library."""

from dataclasses import replace
from operator import getitem
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from .. import backend
from ..data.columns import refuse_other_order
from ..fingerprints.molecules import are_molecules, fingerprinted
from ..io import iter_fps
from ..metrics import MetricOption, resolve
from ..neighbors import Neighbors, TopK
from ..neighbors.arguments import checked_k, checked_threshold, checked_where, n_hits, search_operands
from ..neighbors.parts import as_top_k, floors_of, merge_parts, reversed_search, search_in_turn, stack_queries
from ..neighbors.search import search_part, search_parts
from ..rows import coerced
from .library import Library, Partition
from .tasks import merge_tree, merged_down, naming, task, worker_slots

MIN_PARTS_PER_WORKER = 2  # with fewer, all are searched at once


def _masked(library: Library, where: Any | None) -> list[Partition]:
    """The partitions, each with its share of the mask."""
    if where is None:
        return library.partitions
    if hasattr(where, "reindex") and not where.index.equals(where.reset_index(drop=True).index):  # keyed, in pandas
        refuse_other_order(where, library.ids(), "where")
    ends = np.cumsum(library._sizes)
    masks = np.split(np.asarray(checked_where(where, int(ends[-1]))), ends[:-1])
    return [replace(part, where=mask) for part, mask in zip(library.partitions, masks, strict=True)]


def top_k(
    queries: Any,
    library: Any | None = None,
    *,
    k: int,
    where: Any | None = None,
    metric: MetricOption = "tanimoto",
    device: backend.DeviceOption = None,
) -> TopK:
    """`gpusim.top_k` over a partitioned library, with the same result however it is split.

    `library` is a `Library`, or anything that makes one; `queries` are ordinary rows, which go to every worker.
    Without `library`, `queries` is the partitioned set, and is searched against itself.

    Examples
    --------
    >>> import dask.array as da, gpusim.distributed
    >>> gpusim.distributed.top_k([[0, 0, 1, 1]], da.eye(4, chunks=2), k=2)
    (array([[2, 3]]), array([[0.5, 0.5]]))
    """
    found = search_partitions(queries, library, k=checked_k(k), where=where, metric=metric, device=device)
    return as_top_k(found, n_hits(checked_k(k), found.shape[1], library is None, checked_where(where, found.shape[1])))


def threshold_search(
    queries: Any,
    library: Any | None = None,
    *,
    threshold: float,
    k: int | None = None,
    where: Any | None = None,
    metric: MetricOption = "tanimoto",
    device: backend.DeviceOption = None,
) -> Neighbors:
    """`gpusim.threshold_search` over a partitioned library. The arguments are those of `top_k` here.

    Without `k`, a set against itself gives a `Neighbors` that `gpusim.butina` takes.

    Examples
    --------
    >>> import dask.array as da, gpusim.distributed
    >>> gpusim.distributed.threshold_search(da.ones((3, 4), chunks=2), threshold=0.9).indices
    array([1, 2, 0, 2, 0, 1])
    """
    return search_partitions(
        queries,
        library,
        threshold=checked_threshold(threshold, metric),
        k=None if k is None else checked_k(k),
        where=where,
        metric=metric,
        device=device,
    )


def search_partitions(queries: Any, library: Any | None, where: Any | None = None, **options: Any) -> Neighbors:
    """Either search, with the options of `search_part`."""
    symmetric = resolve(options["metric"]).symmetric
    if options["device"] is not None:
        backend.device_name(options["device"])
    if library is None:
        mirrored = symmetric and options.get("k") is None and where is None
        rows = _against_itself(_masked(_library(queries), where), mirrored, options)
        return stack_queries(list(dask.compute(*rows)))
    if isinstance(queries, Library):
        raise TypeError("queries must be rows in memory; leave out library to search a Library against itself")
    parts, n_first = _masked(_library(library), where), len(worker_slots())
    if are_molecules(queries):
        sample = task(_no_rows, parts[0].path or parts[0].rows).compute()
        queries, _ = fingerprinted(queries, sample, ("queries", "library"))
    sent = dask.delayed(coerced(queries, "queries"), traverse=False)

    def searched(run: list[Partition], floors: Delayed | None) -> Delayed:
        if path := run[0].path:
            return task(_search_file, sent, path, floors, where=run[0].where, **options)
        mask = None if where is None else np.concatenate([np.asarray(part.where) for part in run])
        names = [part.name for part in run]
        return task(_search_run, sent, [part.rows for part in run], floors, names=names, where=mask, **options)

    runs = _runs(parts)
    if options.get("k") is None or len(runs) < MIN_PARTS_PER_WORKER * n_first:
        found = [searched(run, None) for run in runs]
    else:  # Each worker searches one partition first, and the best of those hits prune the searches of the rest.
        first = merge_tree(merge_parts, [searched(run, None) for run in runs[:n_first]])
        floors = task(floors_of, first)
        found = [first, *(searched(run, floors) for run in runs[n_first:])]
    return merge_parts(dask.compute(*merged_down(merge_parts, found), optimize_graph=False))


def _runs(parts: list[Partition]) -> list[list[Partition]]:
    """The partitions of each task: one, or those that were persisted together."""
    runs = [[parts[0]]]
    for part in parts[1:]:
        if part.slot is None or part.slot != runs[-1][0].slot:
            runs.append([])
        runs[-1].append(part)
    return runs


def _search_run(queries: Any, run: list[Any], floors: Any, names: list[str], **options: Any) -> Neighbors:
    parts = []
    for rows, name in zip(run, names, strict=True):
        with naming(name):
            parts.append(search_operands(queries, rows, options["metric"]))
    with naming(names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"):
        return search_parts(parts, floors, **options)


def _library(source: Any) -> Library:
    return source if isinstance(source, Library) else Library(source)


def _no_rows(part: Any) -> Any:
    """An empty container with the fingerprint type and width of a partition, or of an FPS file."""
    return coerced(next(iter_fps(part, chunk_bytes=1)) if isinstance(part, str) else part, "library")[:0]


def _search_file(queries: Any, path: str, floors: Any, where: np.ndarray | None, **options: Any) -> Neighbors:
    def search_chunk(rows: Any, floors: Any) -> Neighbors:
        nonlocal where
        mask, where = (None, None) if where is None else np.split(where, [len(rows)])
        with naming(path):
            return search_part(queries, rows, floors, where=mask, **options)

    return search_in_turn(search_chunk, iter_fps(path), floors)


def _search_both_ways(a: Any, b: Any, **options: Any) -> tuple[Neighbors, Neighbors]:
    hits = search_part(a, b, **options)
    return hits, reversed_search(hits, a, b)


def _against_itself(parts: list[Partition], mirrored: bool, options: dict[str, Any]) -> list[Delayed]:
    """For each partition, its hits in all of them. If `mirrored`, one search serves both orders of a pair."""
    blocks: dict[tuple[int, int], Delayed] = {}
    for i, a in enumerate(parts):
        for j, b in enumerate(parts):
            place = a.name if i == j else f"{a.name} against {b.name}"
            if i == j or not mirrored:
                blocks[i, j] = task(
                    search_part, a.rows, None if i == j else b.rows, place=place, where=b.where, **options
                )
            elif i < j:
                both = task(_search_both_ways, a.rows, b.rows, place=place, **options)
                blocks[i, j], blocks[j, i] = task(getitem, both, 0), task(getitem, both, 1)
    return [merge_tree(merge_parts, [blocks[i, j] for j in range(len(parts))]) for i in range(len(parts))]
