"""Searching a library that comes in pieces: each is searched alone, and the hits merge exactly."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .. import backend
from ..engines import Hits
from ..fp_types import require_one_type
from ..metrics import MetricOption
from ..runtime.limits import require_memory
from .arguments import checked_k, checked_threshold, search_operands
from .collect import ADVICE, bytes_per_hit
from .compress import compress
from .results import Neighbors, TopK, ids_of_hits
from .search import neighbors_of


@dataclass(frozen=True)
class ShardHits:
    """The hits in consecutive library rows, on the host, with indices that count from the first of those rows."""

    neighbors: Neighbors
    fp_type: str | None

    def floors(self) -> np.ndarray:
        """The score that a later row must beat to enter each query's top k."""
        found = self.neighbors
        floors, full = np.full(len(found), -np.inf), np.diff(found.indptr) == (found.k or -1)
        floors[full] = found.exact_scores[found.indptr[1:][full] - 1]
        return floors

    def result(self) -> Neighbors | TopK:
        """What the search would have returned on the library in one piece."""
        found = self.neighbors
        if found.k is None or found.threshold > -np.inf:
            return found
        shape = len(found), max(0, min(found.k, found.shape[1] - found.is_self))
        indices, scores = found.indices.reshape(shape), found.exact_scores.reshape(shape)
        return TopK(indices, scores, found.dtype, found.shape[1], found.id_of_index)


def _for_shard(found: Neighbors, shard: Any) -> ShardHits:
    """The hits on the host, with no more of the shard's ids than they need."""
    indptr, indices, scores = map(backend.to_host, (found.indptr, found.indices, found.exact_scores))
    ids = ids_of_hits(getattr(shard, "ids", None) if shard.shape[0] else [], indices)
    found = replace(found, indptr=indptr, indices=indices, exact_scores=scores, id_of_index=ids)
    return ShardHits(found, getattr(shard, "fp_type", None))


def search_shard(
    queries: Any,
    shard: Any | None,
    floors: np.ndarray | None = None,
    *,
    k: int | None = None,
    threshold: float | None = None,
    metric: MetricOption = "tanimoto",
    device: backend.DeviceOption = None,
) -> ShardHits:
    """Search one piece of a library, or with None the queries' own piece, for the top `k`, at a `threshold`, or both.

    With the `floors` of earlier pieces, a top k may leave out hits that merging with those would drop.
    """
    cutoff = -np.inf if threshold is None else checked_threshold(threshold, metric)
    operands = search_operands(queries, shard, metric)
    found = neighbors_of(operands, cutoff, None if k is None else checked_k(k), device, False, floors)
    return _for_shard(found, operands.y)


def reversed_search(hits: ShardHits, queries: Any) -> ShardHits:
    """A threshold search with a symmetric metric, seen from the other side: `queries` become the shard."""
    found = hits.neighbors
    rows, columns, scores = found.hits()
    indptr, indices, scores = compress([Hits(columns, rows, scores)], found.shape[1])
    found = replace(found, indptr=indptr, indices=indices, exact_scores=scores, shape=found.shape[::-1])
    return _for_shard(found, queries)


def stack_queries(blocks: list[ShardHits]) -> ShardHits:
    """The hits of consecutive blocks of queries in one library, as one result."""
    parts = [block.neighbors for block in blocks]
    n_hits = sum(len(part.indices) for part in parts)
    require_memory(16 * n_hits, f"a result of {n_hits:,} hits", ADVICE)
    maps = [part.id_of_index for part in parts]
    found = replace(
        parts[0],
        indptr=np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum(),
        indices=np.concatenate([part.indices for part in parts]),
        exact_scores=np.concatenate([part.exact_scores for part in parts]),
        shape=(sum(map(len, parts)), parts[0].shape[1]),
        id_of_index=None if None in maps else {index: name for ids in maps for index, name in ids.items()},
    )
    return replace(blocks[0], neighbors=found)


def merge_shards(shards: Iterable[ShardHits]) -> ShardHits:
    """The hits in the whole library, from those of one or more shards in library order.

    The result can be merged again. Shards are taken one at a time, so too many hits stop a stream early.
    """
    parts: list[Hits] = []
    ids: dict[int, Any] | None = {}
    n_library = n_hits = 0
    template: ShardHits | None = None  # says what was searched, and how
    fp_type, is_self = None, False
    for shard in shards:
        found = shard.neighbors
        require_one_type(fp_type, shard.fp_type, ("one part of the library", "another"))
        fp_type, is_self = fp_type or shard.fp_type, is_self or found.is_self
        template = shard if template is None or found.shape[1] else template
        hits = found.hits()
        parts.append(hits._replace(columns=hits.columns + n_library))
        if ids is None or found.id_of_index is None:
            ids = None
        else:
            ids.update((index + n_library, name) for index, name in found.id_of_index.items())
        n_library += found.shape[1]
        n_hits += len(hits.rows)
        require_memory(n_hits * bytes_per_hit(np, False, True), f"merging over {n_hits:,} hits", ADVICE)
    if template is None:
        raise ValueError("the library has no pieces")
    shape = len(template.neighbors), n_library
    if template.neighbors.k is None:
        indptr, indices, scores = compress(parts, shape[0])
    else:
        rows, indices, scores = Hits.concatenate(parts).best(min(template.neighbors.k, n_library), shape[0])
        indptr, ids = rows.searchsorted(np.arange(shape[0] + 1)), ids_of_hits(ids, indices)
    found = replace(template.neighbors, indptr=indptr, indices=indices, exact_scores=scores, shape=shape)
    return ShardHits(replace(found, is_self=is_self, id_of_index=ids), fp_type)


def search_in_turn(
    search: Callable[[Any, np.ndarray | None], ShardHits], pieces: Iterable[Any], floors: np.ndarray | None = None
) -> ShardHits:
    """The merged `search(piece, floors)` of one or more pieces. In a top k, each prunes by those before it."""
    pieces = iter(pieces)
    best = search(next(pieces), floors)
    if best.neighbors.k is None:
        return merge_shards(chain([best], (search(piece, None) for piece in pieces)))
    for piece in pieces:
        floors = best.floors() if floors is None else np.maximum(floors, best.floors())
        best = merge_shards([best, search(piece, floors)])
    return best
