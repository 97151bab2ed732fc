"""Dropping equal rows before a search, since m copies of a row would make m² hits, or as many ties in a top k."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from .. import backend, engines
from ..backend import Array
from ..engines import Job
from ..fingerprints import CountFingerprints, Fingerprints, bits
from ..fingerprints.planes import MappedFingerprints
from ..pair_sums import Pairing, paired_scores
from ..rows import Rows, Vectors
from ..runtime.threads import spans
from ..tiles.hits import Best

MIN_ROWS_TO_MERGE, MIN_HITS_SAVED_PER_ROW = 1000, 8
MIN_QUERIES, MIN_PAIRS = 16, 1 << 22  # a smaller top k does not repay looking for copies
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
HOST_BYTES, DEVICE_BYTES = 1 << 18, 1 << 27  # hashed at a time


def _raw(block: Array) -> Array:
    """The rows' bytes, in parts of at most 32 bits: a whole word's top bits would hardly change a product."""
    return backend.namespace(block).ascontiguousarray(block).view(f"u{min(4, block.itemsize)}")


def _hashes(rows: Rows) -> np.ndarray:
    hashes, xp = np.empty(len(rows), np.uint64), backend.namespace(rows.anchor)
    n_bytes = HOST_BYTES if xp is np else backend.card_chunk(xp, min(rows.nbytes, DEVICE_BYTES), 12)
    for span in spans(len(rows), n_bytes * len(rows) // rows.nbytes):
        if isinstance(part := rows[span], CountFingerprints):
            mixed = (part.keys + np.uint64(1)) * GOLDEN_RATIO
            sums = xp.concatenate([xp.zeros(1, np.uint64), ((mixed ^ mixed >> np.uint64(29)) * part.values).cumsum()])
            hashes[span] = backend.to_host(sums[part.indptr[1:]] - sums[part.indptr[:-1]])
        else:
            raw = _raw(part.arrays[0])
            multipliers = (2 * np.arange(raw.shape[1], dtype=np.uint64) + np.uint64(1)) ** 3 * GOLDEN_RATIO
            sums = raw @ multipliers if xp is np else (raw * xp.asarray(multipliers)).sum(axis=1)
            hashes[span] = backend.to_host(sums)
    return hashes


def _differ(a: Rows, b: Rows) -> np.ndarray:
    """Whether each row of `a` may differ from the same row of `b`."""
    if isinstance(a, CountFingerprints):  # hashes seldom collide, so one answer serves all the rows
        return np.full(len(a), not all(map(backend.namespace(a.anchor).array_equal, a.arrays, b.arrays)))
    return backend.to_host((_raw(a.arrays[0]) != _raw(b.arrays[0])).any(axis=1))


def _last_equal(rows: Rows) -> np.ndarray:
    """For each row, the last one that has the same bytes. It may miss some, and give the row itself."""
    copies = np.arange(len(rows))
    rows = Fingerprints(rows.words, rows.n_bits) if isinstance(rows, Fingerprints) else rows.without_ids()  # read once
    if rows.is_sparse or not rows.shape[1]:
        return copies
    hashes = _hashes(rows)
    order = hashes.argsort()
    starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
    copies[order] = np.repeat(np.maximum.reduceat(order, starts), np.diff(starts, append=len(order)))
    suspects = np.flatnonzero(copies != np.arange(len(rows)))
    for span in bits.row_chunks(suspects, rows.nbytes // len(rows) // 8):
        chosen = suspects[span]
        collided = chosen[_differ(rows[chosen], rows[copies[chosen]])]
        copies[collided] = collided
    return copies


def _own_scores(job: Job, rows: np.ndarray) -> np.ndarray:
    """What each of these rows scores with a copy of itself."""
    if isinstance(job.x, Vectors):
        engines.check_values(job)  # while the rows have the user's numbers
        return backend.to_host(paired_scores(Pairing(job.x, rows), Pairing(job.x, rows), job.metric, job.xp))
    counts = backend.to_host(job.x.counts)[rows].astype(np.float64)
    job.metric.require_finite(scores := job.metric(counts, counts, counts, job.x.shape[1]))
    return scores


def _may_have_many_copies(rows: Rows) -> bool:
    """Whether a sample has a quarter of the equal pairs that would be worth merging, which is about 14 of them."""
    size = min(len(rows), 4 * math.isqrt(len(rows)))
    sample = np.sort(np.random.default_rng(0).choice(len(rows), size, replace=False))
    sizes = np.bincount(_last_equal(rows.without_ids()[sample]))
    return (sizes * (sizes - 1)).sum() * len(rows) / size**2 > (MIN_HITS_SAVED_PER_ROW - 1) / 4


def distinct(job: Job, least: float) -> tuple[Rows, np.ndarray, np.ndarray]:
    """The distinct rows of a set, their indices, and each row's index among them. Of equal rows, the last is kept.

    Equal rows that do not score `least` with each other, as empty ones do not, stay apart.
    """
    x, everything = job.x, np.arange(len(job.x))
    if len(x) >= MIN_ROWS_TO_MERGE and _may_have_many_copies(x):
        copies = _last_equal(x)
        if len(merged := np.flatnonzero(np.bincount(copies) > 1)):
            copies = np.where(np.isin(copies, merged[_own_scores(job, merged) < least]), everything, copies)
        is_kept = copies == everything
        # Dropping duplicates copies the rows and loses their cached layout, so it must save many hits.
        if np.square(np.bincount(copies)).sum() > MIN_HITS_SAVED_PER_ROW * len(x):
            return x[is_kept], everything[is_kept], (is_kept.cumsum() - 1)[copies]
    return x, everything, everything


def _first_copies(library: Rows, most: int) -> tuple[Rows, np.ndarray] | None:
    """The library with only the first `most` copies of each row, and their indices; None if that drops few rows."""
    if not (backend.fits(backend.namespace(library.anchor), library.nbytes) and _may_have_many_copies(library)):
        return None
    copies = _last_equal(library)
    order = copies.argsort(kind="stable")
    kept = np.sort(order[np.arange(len(order)) - copies[order].searchsorted(copies[order]) < most])
    return (library.without_ids()[kept], kept) if len(kept) < 0.99 * len(library) else None


def top_k_among_copies(job: Job, k: int) -> Best:
    """`engines.top_k`. Ties go to the lower index, so a row's later copies cannot be among the best."""
    is_small = len(job.x) < MIN_QUERIES or len(job.x) * len(job.y) < MIN_PAIRS
    own_may_be_infinite = job.is_self and not (job.metric.bounded or job.metric.is_distance)
    if is_small or own_may_be_infinite or job.allowed is not None or isinstance(job.y, MappedFingerprints):
        return engines.top_k(job, k)
    most = max(16, 1 << k.bit_length())  # a power of two above k, so that many values of k share one cached result
    if not (fewer := job.y.prepared(("first copies", most), partial(_first_copies, most=most))):
        return engines.top_k(job, k)
    engines.check_values(job)  # while the rows have the user's numbers
    indices, scores = engines.top_k(replace(job, y=fewer[0], is_self=False), k + job.is_self)
    xp = backend.namespace(indices)
    indices = xp.where(indices < 0, indices, backend.move(fewer[1], xp)[indices])
    if not job.is_self:
        return indices, scores
    others = indices != xp.arange(len(indices))[:, None]
    others[:, -1] &= ~others.all(axis=1)  # a row that did not find itself drops its last hit
    return indices[others].reshape(-1, k), scores[others].reshape(-1, k)
