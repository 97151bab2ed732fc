"""A library in parts: each part is searched alone, and the hits merge into those of the whole library.

The parts may be files read one after another, Dask partitions, or the `parts` of one container. Each gives
`Neighbors` on the host, whose indices count from the part's first row. A top k is `Neighbors` with a threshold of -inf.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from .. import backend
from ..data.fp_types import require_one_type
from ..engines import Hits
from ..runtime.limits import require_memory
from .collect import ADVICE, bytes_per_hit
from .details import Details, joined_ids
from .results import Compressed, Neighbors, TopK, compress


def with_arrays(found: Neighbors, move: Callable[[Any], Any]) -> Neighbors:
    """The same hits, with their arrays moved."""
    return replace(found, indptr=move(found.indptr), indices=move(found.indices), exact_scores=move(found.exact_scores))


def for_merging(found: Neighbors, part: Any) -> Neighbors:
    """The hits in a part, on the host, with only the details that they need, so that the part itself can be freed."""
    found = with_arrays(found, backend.to_host)
    return replace(found, details=found.details.only(found.indices), fp_type=getattr(part, "fp_type", None))


def floors_of(found: Neighbors) -> np.ndarray:
    """The score that a later row must beat to enter each query's top k."""
    floors, full = np.full(len(found), -np.inf), np.diff(found.indptr) == (found.k or -1)
    floors[full] = found.exact_scores[found.indptr[1:][full] - 1]
    return floors


def first_of_each(rows: Compressed, k: int) -> Compressed:
    indptr, indices, scores = rows
    xp, k = backend.namespace(indptr), min(k, len(indices))
    with backend.place("auto", indptr).active():
        kept = xp.minimum(xp.diff(indptr, prepend=0), k).cumsum()
        places = xp.arange(int(kept[-1]))
        places += (indptr - kept)[kept.searchsorted(places, "right") - 1]
        return kept, indices[places], scores[places]


def as_top_k(found: Neighbors, n_hits: int | None = None) -> TopK:
    """The hits of a search that had a `k` and no threshold. If it had a mask, every query has `n_hits`."""
    most = max(0, found.shape[1] - found.is_self) if n_hits is None else n_hits
    shape, indices, scores = (len(found), min(found.k or 0, most)), found.indices, found.exact_scores
    if len(indices) > shape[0] * shape[1]:  # in a set against itself, a row that is not allowed has one more
        _, indices, scores = first_of_each((found.indptr, indices, scores), shape[1])
    return TopK(indices.reshape(shape), scores.reshape(shape), found.dtype, found.shape[1], found.details, found.metric)


def reversed_search(found: Neighbors, queries: Any, part: Any) -> Neighbors:
    """A threshold search with a symmetric metric, seen from the other side: `queries` and `part` swap roles."""
    rows, columns, scores = found.hits()
    indptr, indices, scores = compress([Hits(columns, rows, scores)], found.shape[1])
    found = replace(found, indptr=indptr, indices=indices, exact_scores=scores, shape=found.shape[::-1])
    return for_merging(replace(found, details=Details.of(part, queries)), queries)


def stack_queries(blocks: list[Neighbors]) -> Neighbors:
    """The hits of consecutive blocks of queries in one library, as one result."""
    n_hits = sum(len(block.indices) for block in blocks)
    require_memory(16 * n_hits, f"a result of {n_hits:,} hits", ADVICE)
    query_ids = joined_ids([block.details.query_ids for block in blocks if len(block)])
    return replace(
        blocks[0],
        indptr=np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum(),
        indices=np.concatenate([block.indices for block in blocks]),
        exact_scores=np.concatenate([block.exact_scores for block in blocks]),
        shape=(sum(map(len, blocks)), blocks[0].shape[1]),
        details=Details.union([(0, block.details) for block in blocks], query_ids),
    )


def merge_parts(results: Iterable[Neighbors]) -> Neighbors:
    """The hits in the whole library, from those in each of its parts, in order.

    The result can be merged again. Parts are taken one at a time, so too many hits stop a stream early.
    """
    batches: list[Hits] = []
    details: list[tuple[int, Details]] = []
    n_library = n_hits = 0
    template: Neighbors | None = None  # has the search's options
    fp_type, is_self = None, False
    for found in results:
        require_one_type(fp_type, found.fp_type, ("one part of the library", "another"))
        fp_type, is_self = fp_type or found.fp_type, is_self or found.is_self
        template = found if template is None or found.shape[1] else template
        hits = found.hits()
        batches.append(hits._replace(columns=hits.columns + n_library))
        details += [(n_library, found.details)] if found.shape[1] else []  # an empty file may state no columns
        n_library += found.shape[1]
        n_hits += len(hits.rows)
        require_memory(n_hits * bytes_per_hit(np, False, True), f"merging over {n_hits:,} hits", ADVICE)
    if template is None:
        raise ValueError("the library has no parts")
    shape = len(template), n_library
    known = Details.union(details or [(0, template.details)], template.details.query_ids)
    if template.k is None:
        indptr, indices, scores = compress(batches, shape[0])
    else:
        rows, indices, scores = Hits.concatenate(batches).best(min(template.k, n_library), shape[0])
        indptr, known = rows.searchsorted(np.arange(shape[0] + 1)), known.only(indices)
    merged = replace(template, indptr=indptr, indices=indices, exact_scores=scores, shape=shape)
    return replace(merged, is_self=is_self, details=known, fp_type=fp_type)


def search_in_turn(
    search: Callable[[Any, np.ndarray | None], Neighbors], parts: Iterable[Any], floors: np.ndarray | None = None
) -> Neighbors:
    """The merged `search(part, floors)` of one or more parts. In a top k, each is pruned by the hits before it."""
    parts = iter(parts)
    best = search(next(parts), floors)
    if best.k is None:
        return merge_parts(chain([best], (search(part, None) for part in parts)))
    for part in parts:
        floors = floors_of(best) if floors is None else np.maximum(floors, floors_of(best))
        best = merge_parts([best, search(part, floors)])
    return best
