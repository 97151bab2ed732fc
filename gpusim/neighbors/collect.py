"""Gathering a threshold search's hits, within the memory that there is."""

import threading
from dataclasses import replace

import numpy as np

from .. import backend, engines
from ..backend import Namespace
from ..engines import Hits, Job
from ..runtime.limits import UNCHECKED_BYTES, require_memory
from ..runtime.progress import silent

ADVICE = "Use a stricter threshold; a search can also take fewer queries at a time, or a k."
# Rows of each side that predict the number of hits; and the fewest sampled hits that we trust.
SAMPLE_ROWS, TRUSTED_HITS = 1024, 500


def bytes_per_hit(home: Namespace, mirrored: bool, scored: bool) -> int:
    """The most memory that one emitted hit takes, from its batch to its place in the result."""
    ways = 1 + mirrored
    if home is not np:
        return 16 + 96 * ways  # a device sort's keys and scratch
    return 16 + 16 * ways if scored else 8 + 4 * ways


def _require_room(job: Job, threshold: float, how_many: str, n_bytes: int, room: float) -> None:
    require_memory(n_bytes, f"threshold {job.metric.reported(threshold):.6g} gives {how_many} hits; that", ADVICE, room)


def _refuse_if_hopeless(job: Job, threshold: float, cost: int, room: float) -> None:
    """Stop at once, not when memory has filled, if a sample shows far more hits than fit."""
    n_pairs = len(job.x) * len(job.y) // (1 + job.mirrored)
    if n_pairs * cost <= room or min(len(job.x), len(job.y)) < 8 * SAMPLE_ROWS:
        return
    random = np.random.default_rng(0)
    # Even rows against odd ones, so that no row meets itself.
    down = 2 * np.sort(random.choice(len(job.x) // 2, SAMPLE_ROWS, replace=False))
    across = 2 * np.sort(random.choice(len(job.y) // 2, SAMPLE_ROWS, replace=False)) + 1
    sample = replace(job, x=job.x[down], y=job.y[across], is_self=False, advance=silent, allowed=None)
    scores = np.empty((SAMPLE_ROWS, SAMPLE_ROWS))
    engines.fill(sample, scores)
    is_hit = (scores >= threshold) & (job.allowed is None or job.allowed[across])
    if (n_sampled := np.count_nonzero(is_hit)) >= TRUSTED_HITS:
        n_hits = int(n_sampled) * n_pairs // scores.size
        if n_hits * cost > 2 * room:
            _require_room(job, threshold, f"about {n_hits:.1e}", n_hits * cost, room)


def collect(job: Job, threshold: float, home: Namespace, scored: bool = True, room: float = np.inf) -> list[Hits]:
    """The engine's batches of hits, moved to `home`. More than fit, or than `room` bytes, are an error."""
    if not (len(job.x) and len(job.y)):
        engines.check_values(job)
        return []
    cost = bytes_per_hit(home, job.mirrored, scored)
    index = np.int32 if max(len(job.x), len(job.y)) < 2**31 else np.int64
    parts: list[Hits] = []
    n_hits, lock = 0, threading.Lock()
    if len(job.x) * len(job.y) * cost > UNCHECKED_BYTES:
        room = min(room, backend.free_memory(home))
        _refuse_if_hopeless(job, threshold, cost, room)

    def keep(hits: Hits) -> None:
        nonlocal n_hits
        with lock:
            n_hits += len(hits.rows)
        _require_room(job, threshold, f"over {n_hits:,}", n_hits * cost, room)
        if len(hits.rows):
            rows, columns = (backend.move(field.astype(index, copy=False), home) for field in hits[:2])
            parts.append(Hits(rows, columns, backend.move(hits.scores if scored else hits.scores[:0].copy(), home)))

    engines.threshold(job, threshold, keep)
    return parts
