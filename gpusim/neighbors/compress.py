"""Assembles an engine's batches of hits into compressed rows."""

from functools import partial
from itertools import pairwise

import numpy as np

from .. import backend
from ..backend import Array, MaybeNone
from ..engines import Hits
from ..runtime import jit, pricing
from ..runtime.heaps import rank_rows
from ..runtime.threads import run_tasks

RANK_TASK_HITS = 1 << 17

Compressed = tuple[Array, Array, Array | MaybeNone]


@jit.Kernel
def _tally(rows: Array, sizes: Array) -> None:
    for row in rows:
        sizes[row] += 1


@jit.Kernel
def _scatter(rows: Array, columns: Array, values: Array, ends: Array, indices: Array, scores: Array | None) -> None:
    for hit in range(len(rows)):
        at = ends[rows[hit]]
        ends[rows[hit]] = at + 1
        indices[at] = columns[hit]
        if scores is not None:
            scores[at] = values[hit]


def _both_ways(hits: Hits, mirrored: bool) -> list[Hits]:
    return [hits, Hits(hits.columns, hits.rows, hits.scores)] if mirrored else [hits]


def _sorted_rows(parts: list[Hits], n_rows: int, mirrored: bool, scored: bool) -> Compressed:
    xp = backend.namespace(parts[0].rows)
    hits = Hits.concatenate([way for part in parts for way in _both_ways(part, mirrored)])
    if scored:
        rows, columns, scores = hits.ranked()
    else:
        order = xp.argsort(hits.rows)
        rows, columns, scores = hits.rows[order], hits.columns[order], None
    return rows.searchsorted(xp.arange(n_rows + 1)), columns.astype(np.int64, copy=False), scores


def compress(parts: list[Hits], n_rows: int, mirrored: bool = False, scored: bool = True) -> Compressed:
    """`(indptr, indices, scores)` from batches of hits, which it uses up. If `mirrored`, each counts both ways.

    Unless `scored`, the batches' scores are ignored and a row's indices are in no order.
    """
    n_hits = (1 + mirrored) * sum(len(part.rows) for part in parts)
    if not parts:
        return np.zeros(n_rows + 1, np.int64), np.empty(0, np.int64), np.empty(0)
    by_sorting = partial(_sorted_rows, parts, n_rows, mirrored, scored)
    if backend.on_device(parts[0].rows) or n_hits < 500:
        return by_sorting()
    by_counting = partial(_counted_rows, parts, n_rows, n_hits, mirrored, scored)
    seconds = pricing.estimate(elements=4 * n_hits * n_hits.bit_length())  # a few sorts
    return pricing.fastest("hits", seconds, by_counting, by_sorting)


def _counted_rows(parts: list[Hits], n_rows: int, n_hits: int, mirrored: bool, scored: bool) -> Compressed:
    indptr = np.zeros(n_rows + 2, np.int64)
    for part in parts:
        for way in _both_ways(part, mirrored):
            _tally(way.rows, indptr[2:])
    np.cumsum(indptr, out=indptr)
    indices = np.empty(n_hits, np.int64 if scored else parts[0].columns.dtype)
    scores = np.empty(n_hits) if scored else None
    while parts:
        for way in _both_ways(parts[-1], mirrored):
            _scatter(*way, indptr[1:], indices, scores)  # moves each row's start on to its end
        parts.pop()
    indptr = indptr[:-1]
    if scored:
        cuts = np.unique([0, *indptr.searchsorted(np.arange(0, n_hits, RANK_TASK_HITS)), n_rows])
        run_tasks(lambda cut: rank_rows.or_python(indptr[cut[0] : cut[1] + 1], indices, scores), pairwise(cuts))
    return indptr, indices, scores
