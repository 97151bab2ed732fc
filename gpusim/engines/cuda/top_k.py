"""Top-k search on packed bits."""

from itertools import groupby

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ..base import Job, length, wait
from ..hits import Best, merge_top_k
from .launch import CudaKernel, multiprocessors
from .panels import (
    BLOCK_SIDE,
    BLOCK_THREADS,
    WARPS_ACROSS,
    Panels,
    block_spans,
    n_blocks,
    piece_pairs,
    rows_per_launch,
    tile_arguments,
)

WARP, TILE_COLUMNS = 32, BLOCK_SIDE // WARPS_ACROSS
RESIDENT_BLOCKS = 2  # on one multiprocessor
# A list's first hits all pass its filter, so it should see many times k columns.
COLUMNS_PER_KEPT_HIT = 16
SPLIT_WORKSPACE_BYTES = 512 << 20  # past this, a row's columns are split no further
# Ranking by counting is quadratic in a row's hits. Past either limit, sorting is faster.
MAX_COUNTED_HITS, MAX_COMPARISONS = 1 << 14, 1 << 34

RANK = CudaKernel("rank")


def top_k_kernel(job: Job) -> CudaKernel:
    return CudaKernel.of("top_k", job.metric, Real=np.float64)


def find_top_k(job: Job, k: int) -> Best:
    """`Engine.top_k`. For host rows the result is gathered on the host, since it need not fit the card."""
    home = job.xp if any(backend.on_device(rows.anchor) for rows in (job.x, job.y)) else np
    indices, scores = home.empty((len(job.x), k), np.int64), home.empty((len(job.x), k), np.float64)
    for rows, pairs in groupby(piece_pairs(job), lambda pair: pair[0].rows):
        best = None
        for x, y, share in pairs:
            if most := min(k, len(y) - (job.is_self and x is y)):
                found = _search_piece(job, x, y, most, share)
                best = merge_top_k([best, found], k) if best else found
        assert best is not None  # there are at least k candidates
        indices[rows], scores[rows] = (backend.move(field, home) for field in best)
    return indices, scores


def _row_bytes(k: int) -> int:
    """Device memory for a row in one split: its two lists, and the keys and scratch if they are sorted."""
    return 256 * k + 1024


def _search_piece(job: Job, x: Panels, y: Panels, k: int, share: float) -> Best:
    xp = job.xp
    indices, scores = xp.empty((len(x), k), np.int64), xp.empty((len(x), k), np.float64)
    most_rows = backend.n_that_fit(
        xp, min(rows_per_launch(xp, len(y), y.depth), n_blocks(len(x)) * BLOCK_SIDE), _row_bytes(k)
    )
    for rows in block_spans(len(x), most_rows):
        ids, best = _search_rows(job, x, y, rows, k)
        indices[x.ids[rows]], scores[x.ids[rows]] = ids + y.start, best
        wait(xp)
        job.advance(share * length(rows) / len(x))
    return indices, scores


def _search_rows(job: Job, x: Panels, y: Panels, rows: slice, k: int) -> Best:
    xp, height, n_steps = job.xp, n_blocks(length(rows)), n_blocks(len(y))
    # More lists mean more hits to keep, so y is split only as far as filling the card twice over asks.
    resident = RESIDENT_BLOCKS * multiprocessors(xp)
    most_by_columns = min(n_steps, len(y) // (WARPS_ACROSS * COLUMNS_PER_KEPT_HIT * k))
    most_by_memory = SPLIT_WORKSPACE_BYTES // (length(rows) * _row_bytes(k))
    splits = max(1, min(-(-2 * resident // height), resident, most_by_columns, most_by_memory))
    seen = -(-n_steps // splits) * TILE_COLUMNS
    kept = min(k, seen)
    shape = length(rows), splits * WARPS_ACROSS, min(2 * kept + WARP, seen)
    scores, ids = xp.empty(shape, np.float64), xp.empty(shape, np.int32)
    top_k_kernel(job).launch(
        xp,
        height * splits,
        BLOCK_THREADS,
        **tile_arguments(job, x, y, rows),
        y_ids=y.ids,
        end_column=len(y),
        splits=splits,
        skip_own=job.is_self and x is y,
        k=kept,
        scores=scores,
        ids=ids,
        capacity=shape[2],
    )
    return _ranked(xp, ids, scores, kept, k)


def _ranked(xp: Namespace, ids: Array, scores: Array, kept: int, k: int) -> Best:
    """Each row's best `k` in order, from the first `kept` hits of each of its lists."""
    n_rows, n_lists, capacity = ids.shape
    n_hits = n_lists * kept
    if n_hits > MAX_COUNTED_HITS or n_rows * n_hits**2 > MAX_COMPARISONS:
        ids, scores = (field[:, :, :kept].reshape(n_rows, n_hits) for field in (ids, scores))
        return merge_top_k([(ids.astype(np.int64), scores)], k)
    best_ids, best_scores = xp.empty((n_rows, k), np.int64), xp.empty((n_rows, k), np.float64)
    RANK.launch_each(
        xp,
        n_rows * n_hits,
        scores=scores,
        ids=ids,
        n_rows=n_rows,
        n_lists=n_lists,
        capacity=capacity,
        kept=kept,
        k=k,
        best_scores=best_scores,
        best_ids=best_ids,
    )
    return best_ids, best_scores
