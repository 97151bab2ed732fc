"""Searches over a partitioned library."""

from operator import getitem
from typing import Any

import dask

from .. import backend
from ..fingerprints.molecules import are_molecules, fingerprinted
from ..io import iter_fps
from ..metrics import MetricOption, resolve
from ..neighbors import Neighbors, TopK
from ..neighbors.arguments import checked_k, checked_threshold
from ..neighbors.shards import ShardHits, merge_shards, reversed_search, search_in_turn, search_shard, stack_queries
from ..rows import coerced
from .library import Library, Partition
from .tasks import Delayed, merge_tree, naming, task, worker_slots

MIN_WAVES = 2


def top_k(
    queries: Any,
    library: Any | None = None,
    *,
    k: int,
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
    return search_partitions(queries, library, k=checked_k(k), metric=metric, device=device).result()  # type: ignore[return-value]


def threshold_search(
    queries: Any,
    library: Any | None = None,
    *,
    threshold: float,
    k: int | None = None,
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
        metric=metric,
        device=device,
    ).neighbors


def search_partitions(queries: Any, library: Any | None, **options: Any) -> ShardHits:
    """Either search, with the options of `search_shard`."""
    symmetric = resolve(options["metric"]).symmetric
    if options["device"] is not None:
        backend.device_name(options["device"])
    if library is None:
        rows = _against_itself(Library(queries).partitions, symmetric and options.get("k") is None, options)
        return stack_queries(list(dask.compute(*rows)))
    if isinstance(queries, Library):
        raise TypeError("queries must be rows in memory; leave out library to search a Library against itself")
    parts, n_first = Library(library).partitions, len(worker_slots())
    if are_molecules(queries):
        sample = task(_no_rows, parts[0].path or parts[0].rows).compute()
        queries, _ = fingerprinted(queries, sample, ("queries", "library"))
    sent = dask.delayed(coerced(queries, "queries"), traverse=False)

    def searched(parts: list[Partition], floors: Delayed) -> list[Delayed]:
        return [
            task(_search_file, sent, part.path, floors, **options)
            if part.path
            else task(search_shard, sent, part.rows, floors, place=part.name, **options)
            for part in parts
        ]

    if options.get("k") is None or len(parts) < MIN_WAVES * n_first:
        return merge_tree(merge_shards, searched(parts, None)).compute()
    # The best hits of a first wave let the other partitions prune as one long search would.
    first = merge_tree(merge_shards, searched(parts[:n_first], None))
    return merge_tree(merge_shards, [first, *searched(parts[n_first:], task(ShardHits.floors, first))]).compute()


def _no_rows(part: Any) -> Any:
    """Only the type and width of a partition's rows, or of an FPS file's."""
    return coerced(next(iter_fps(part, chunk_bytes=1)) if isinstance(part, str) else part, "library")[:0]


def _search_file(queries: Any, path: str, floors: Any, **options: Any) -> ShardHits:
    def search_piece(piece: Any, floors: Any) -> ShardHits:
        with naming(path):
            return search_shard(queries, piece, floors, **options)

    return search_in_turn(search_piece, iter_fps(path), floors)


def _search_both_ways(a: Any, b: Any, **options: Any) -> tuple[ShardHits, ShardHits]:
    hits = search_shard(a, b, **options)
    return hits, reversed_search(hits, a)


def _against_itself(parts: list[Partition], mirrored: bool, options: dict[str, Any]) -> list[Delayed]:
    """For each partition, its hits in all of them. If `mirrored`, one search serves both orders of a pair."""
    blocks: dict[tuple[int, int], Delayed] = {}
    for i, a in enumerate(parts):
        for j, b in enumerate(parts):
            place = a.name if i == j else f"{a.name} against {b.name}"
            if i == j or not mirrored:
                blocks[i, j] = task(search_shard, a.rows, None if i == j else b.rows, place=place, **options)
            elif i < j:
                both = task(_search_both_ways, a.rows, b.rows, place=place, **options)
                blocks[i, j], blocks[j, i] = task(getitem, both, 0), task(getitem, both, 1)
    return [merge_tree(merge_shards, [blocks[i, j] for j in range(len(parts))]) for i in range(len(parts))]
