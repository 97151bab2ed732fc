"""Each kernel's first use: a small job of the same kind, on the card and in NumPy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...backend import to_host
from ...fingerprints import Fingerprints
from ...gemm import Gemm
from ...tiles.hits import Hits
from ...tiles.job import FLOAT64, Job
from ...tiles.stream import Tiles
from ..counts import OnCounts
from .pairs import stored_as
from .search import KeeperName, Search, emit_hits, find_top_k

N_QUERIES, N_ROWS, K = 40, 150, 5


def _trial(job: Job) -> Job:
    """A small job like this one, with more than a block of rows and a panel of bits, any density, and equal rows."""
    random, width = np.random.default_rng(0), 600 if job.on_bits else 70
    values = random.uniform(1, 4, (N_ROWS, width))
    values *= random.random(values.shape) < np.linspace(0, 1, N_ROWS)[:, None]
    values = np.sign(values) if job.metric.bits_only else values
    values[100:103] = values[70]
    values = values[np.arange(N_ROWS) * 7 % N_ROWS]
    if job.on_bits:
        rows = Fingerprints.from_dense(values > 0)
        return Job(rows, rows, True, job.metric, job.xp)
    return Job(stored_as(values[:N_QUERIES], job.x), stored_as(values, job.y), False, job.metric, job.xp)


def _all_scores(tiles: Tiles) -> np.ndarray:
    rows, columns = slice(0, len(tiles.job.x)), slice(0, len(tiles.job.y))
    tiles.load(columns)
    return to_host(tiles.scores(rows, columns))


def _expected(trial: Job, dtype: np.dtype) -> np.ndarray:
    tiles = (OnCounts(Gemm()) if trial.on_counts else Gemm()).tiles(replace(trial, xp=np), FLOAT64)
    scores = _all_scores(tiles)
    rows, columns = np.indices(scores.shape).reshape(2, -1)
    with np.errstate(over="ignore"):
        return tiles.exact_scores(rows, columns, scores.ravel()).reshape(scores.shape).astype(dtype)


def tiles_are_right(job: Job, make: Callable[[Job], Tiles]) -> bool:
    tiles = make(trial := _trial(job))
    return np.array_equal(_all_scores(tiles), _expected(trial, tiles.dtype))


def search_is_right(search: Search, keeper: KeeperName) -> bool:
    search = search.for_job(trial := _trial(search.job))
    expected = _expected(trial, FLOAT64)
    if trial.is_self:
        np.fill_diagonal(expected, -np.inf)
    if keeper == "BestHits":
        best = np.argsort(-expected, axis=1, kind="stable")[:, :K]
        indices, scores = find_top_k(search, K)
        return np.array_equal(indices, best) and np.array_equal(scores, np.take_along_axis(expected, best, 1))
    threshold, batches, found = np.sort(expected, axis=None)[-500], [], np.full(expected.shape, -np.inf)
    emit_hits(search, float(threshold), lambda hits: batches.append(Hits(*map(to_host, hits))))
    for rows, columns, scores in batches:
        found[rows, columns] = scores
    found = np.maximum(found, found.T) if trial.mirrored else found
    n_found = sum(len(hits.rows) for hits in batches) * (1 + trial.mirrored)
    is_hit = expected >= threshold
    return n_found == is_hit.sum() and np.array_equal(found, np.where(is_hit, expected, -np.inf))
