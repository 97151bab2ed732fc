"""The top k of one query, where planning the search would take longer than making it.

A library keeps the last such search, with its buffers and its kernels ready to call again.
"""

from typing import cast

import numpy as np

from ...fingerprints import Fingerprints
from ...fingerprints.bits import WORD_BITS
from ...metrics import Metric
from ..base import Job
from ..hits import Best
from . import layout
from .formula import formula_for
from .reductions import Heaps, begin_top_k, finish_top_k
from .scan import scan, threads_worth
from .simd import LANES, group_size

MOST_KEPT = 1024


class _Replay:
    def __init__(self, x: Fingerprints, y: Fingerprints, metric: Metric, k: int, depth: int) -> None:
        self.metric, self.k, self.depth = metric, k, depth
        library, self.order = y.prepared("planes", layout.searchable)
        self.rows, self.blocks = np.zeros(1, np.int64), np.empty(len(library.planes), np.int64)
        n_words = x.words.shape[1]
        self.group, self.ranked = group_size(depth), np.empty(n_words, np.uint64)
        self.queries = layout.empty_queries(np.empty(1, np.int32), WORD_BITS * n_words, depth, n_words)
        self.counts, self.best = library.counts, Heaps.empty(1, k)
        self.list_planes = layout.list_planes.compiled_for(*self._listing(x))
        self.begin = begin_top_k.compiled_for(*self._beginning(0))
        formula, common = formula_for(metric, x.n_bits), np.empty(LANES, np.uint16)
        self.scanning = formula, library, self.blocks, self.queries, 1, self.best, common
        self.scan = scan.compiled_for(*self.scanning)
        self.finish = finish_top_k.compiled_for(self.best, self.rows, self.best.rows, self.best.scores)

    def _listing(self, x: Fingerprints) -> tuple[object, ...]:
        return x.words, self.rows, layout.lists_in(self.queries), self.order, self.group, self.ranked

    def _beginning(self, count: int) -> tuple[object, ...]:
        return self.best, None, self.rows, self.counts, np.int32(count), self.blocks

    def __call__(self, x: Fingerprints, count: int) -> Best:
        self.queries.counts[0] = count
        indices, scores = np.empty((1, self.k), np.int64), np.empty((1, self.k))
        self.list_planes(*self._listing(x))
        self.begin(*self._beginning(count))
        self.scan(*self.scanning)
        self.finish(self.best, self.rows, indices, scores)
        return indices, scores


def top_k_of_one(job: Job, k: int) -> Best | None:
    """None for a job that needs a plan."""
    x, y = cast(Fingerprints, job.x), cast(Fingerprints, job.y)
    if x.shape[0] != 1 or k > MOST_KEPT or job.floors is not None or job.reads_planes or job.on_counts:
        return None
    count = int.from_bytes(x.words.data).bit_count()
    length = layout.list_length(count, x.words.shape[1])
    if threads_worth(1, y.shape[0] // LANES, length) > 1:
        return None
    depth = layout.counter_depth(length)
    idle: dict[int, _Replay] = y.prepared("replays", lambda _: {})
    replay = idle.pop(depth, None)  # taken out, so that another thread makes its own
    if replay is None or replay.k != k or replay.metric is not job.metric:
        replay = _Replay(x, y, job.metric, k, depth)
    best, idle[depth] = replay(x, count), replay
    return best
