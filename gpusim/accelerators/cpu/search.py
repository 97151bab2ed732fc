"""The `cpu` engine's searches."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ...data.container import frozen
from ...fingerprints import Fingerprints
from ...fingerprints.planes import MappedFingerprints
from ...runtime.threads import run_tasks, spans
from ...tiles.hits import Emit, Hits, merge_top_k
from ...tiles.job import Job, count_up_to
from ..counts import counted
from . import groups, layout
from .formula import formula_for
from .groups import BAND_BLOCKS, Groups
from .layout import MAX_TASK_OFFSETS, NOT_IN_LIBRARY, Planes, Queries, block_work, share_out, threads_worth
from .mapped import Window, sampled_bit_order
from .matches import most_queries
from .scan import Nearest, Sink, scan_blocks
from .sieve import MOST_HITS, NO_SIEVE, NoSieve, Sieve
from .simd import LANES
from .sinks import Heaps, OverThreshold, begin_top_k, finish_top_k, open_lanes

MAX_TASK_QUERIES, MAX_TASK_HITS = 1024, 1 << 18
MAX_MERGED_HITS = 1 << 11  # threads that split the library each keep k hits for every query
MAX_MAPPED_QUERIES = 2048
NO_PLANES = Planes(np.empty((0, 0), np.uint64), np.empty(0, np.int64), np.empty(0, np.int32))
ALL_ALLOWED = frozen(np.empty(0, bool))
MATCH_WORK = 4  # one match of a rare feature takes as long as adding this many planes
LAYOUT_QUERIES = 400  # laying out a row takes as long as scanning it for this many queries
MAX_LAID_OUT_SHARE = 1 / 8
STEP_WORK = 20_000_000  # planes added between two checks for Ctrl-C


class Task(NamedTuple):
    queries: slice
    stripe: int  # the task takes every `n_stripes`-th block of the library, starting with this one
    n_stripes: int


def mask_of(job: Job) -> np.ndarray:
    """The allowed rows, or an empty array for all. It is read-only, so that one compiled kernel serves every mask."""
    return ALL_ALLOWED if job.allowed is None else frozen(job.allowed.view())


def _are_few(allowed: np.ndarray, n_queries: int) -> bool:
    """Whether laying out just the allowed rows, for this search alone, beats passing over the others."""
    most = int(len(allowed) * min(n_queries / LAYOUT_QUERIES, MAX_LAID_OUT_SHARE))
    return 0 < count_up_to(allowed, most + 1) <= most


class _Search:
    """A search of bits in memory. Queries are sorted by popcount, so that a task's queries need the same blocks."""

    groups: Groups | None = None

    def __init__(self, job: Job, sifts: bool = True) -> None:
        """Only a search that `sifts` has floors, by which to rule groups out."""
        self.job = job = job.on_host()
        self.formula = formula_for(job.metric, job.x.shape[1])
        self.allowed = mask_of(job)
        self._lay_out(job, len(job.x) * sifts)
        self.groups = self.groups if sifts else None
        self.band = BAND_BLOCKS if self.groups else 1
        self.n_bands = -(-self.n_blocks // self.band)

    def _lay_out(self, job: Job, n_sifting: int) -> None:
        self.x = cast(Fingerprints, job.x)
        y = cast(Fingerprints, job.y)
        if job.allowed is not None and _are_few(job.allowed, len(job.x)):
            self.library, self.order = layout.searchable(y, np.flatnonzero(job.allowed))
        else:
            self.library, self.order, self.groups = y.prepared("planes", groups.Searchable).layout_for(y, n_sifting)
        self.n_blocks, self.longest = len(self.library.planes), layout.list_lengths(self.x)[0]
        self.rows = self.library.rows if job.is_self else layout.by_count(self.x)

    def tasks(self, most: int = MAX_TASK_HITS, k: int = 0) -> list[Task]:
        most, split_library = min(most, MAX_TASK_QUERIES), k * len(self.x) <= MAX_MERGED_HITS
        height, n_stripes = share_out(len(self.x), self.n_bands, self.longest, most, split_library)
        return [Task(chunk, stripe, n_stripes) for chunk in spans(len(self.x), height) for stripe in range(n_stripes)]

    def queries(self, task: Task, triangle: bool = False) -> Queries:
        position = task.queries.start if self.job.is_self else NOT_IN_LIBRARY
        return layout.queries_of(self.x, self.rows[task.queries], self.order, position, triangle)

    def search(self, task: Task, queries: Queries, blocks: np.ndarray, sink: Sink) -> Iterator[float]:
        """Scan the task's blocks in short steps, and yield the fraction of the job that each step did."""
        blocks, height = np.ascontiguousarray(blocks[task.stripe :: task.n_stripes]), len(queries.counts)
        share = height / len(self.x) / task.n_stripes
        sieve: Sieve | NoSieve = NO_SIEVE
        if self.groups:
            blocks = (blocks[:, None] * BAND_BLOCKS + np.arange(BAND_BLOCKS)).ravel()
            blocks, sieve = blocks[blocks < self.n_blocks], Sieve.of(self.groups, self.x.words[self.rows[task.queries]])
        if queries.triangle:
            share *= 2 - (task.queries.start + task.queries.stop) / len(self.x)
        step, done = max(1, STEP_WORK // (height * block_work(self.longest))) * self.band, 0
        while done < len(blocks):
            n = scan_blocks(self.formula, self.library, blocks[done : done + step], queries, height, sink, sieve)
            done += n
            yield share * n / len(blocks)


class _MappedSearch(_Search):
    """A search of a saved library. A task copies the planes it scans, so threads split the library, not the queries."""

    def _lay_out(self, job: Job, n_sifting: int) -> None:
        self.x, self.saved = cast(Fingerprints, job.x), cast(MappedFingerprints, job.y)
        self.order, self.library = self.saved.prepared("bit order", sampled_bit_order), NO_PLANES
        self.n_blocks, self.longest, self.rows = 0, layout.list_lengths(self.x)[0], layout.by_count(self.x)

    def tasks(self, most: int = MAX_TASK_HITS, k: int = 0) -> list[Task]:
        n_queries, most = len(self.x), max(1, min(most, MAX_MAPPED_QUERIES, MAX_TASK_OFFSETS // (self.longest + 1)))
        threads, n_tasks = threads_worth(2 * n_queries, len(self.saved) // LANES, self.longest), -(-n_queries // most)
        n_stripes = max(1, min(threads // math.gcd(threads, n_tasks), MAX_TASK_HITS // max(1, k * n_queries)))
        return [
            Task(chunk, stripe, n_stripes)
            for chunk in spans(n_queries, -(-n_queries // n_tasks))
            for stripe in range(n_stripes)
        ]

    def search(self, task: Task, queries: Queries, blocks: np.ndarray, sink: Sink) -> Iterator[float]:
        window, height = Window(self.saved, queries), len(queries.counts)
        blocks, share = np.arange(window.n_blocks), height / len(self.x) / -(-len(self.saved) // LANES)
        for n_blocks in window.slide(task.stripe, task.n_stripes):
            done = 0
            while done < n_blocks:
                n = scan_blocks(self.formula, window.planes, blocks[done:n_blocks], queries, height, sink)
                done += n
                yield share * n


class _CountSearch(_Search):
    """A search of count fingerprints."""

    def _lay_out(self, job: Job, n_sifting: int) -> None:
        x, y = counted(job)
        self.library, self.order, index = y.prepared("planes", layout.searchable_counts)
        self.counted = layout.CountQueries(x, index)
        self.x, self.n_blocks = self.counted.head, len(self.library.planes)
        self.longest = int(layout.counts_of(self.x).mean() + self.counted.n_matches.mean() * MATCH_WORK / self.n_blocks)
        self.rows = self.library.rows if job.is_self else x.counts.argsort(kind="stable")

    def tasks(self, most: int = MAX_TASK_HITS, k: int = 0) -> list[Task]:
        most = most_queries(self.counted.n_matches[self.rows], self.n_blocks, min(most, MAX_TASK_QUERIES))
        return super().tasks(most, k)

    def queries(self, task: Task, triangle: bool = False) -> Queries:
        position = task.queries.start if self.job.is_self else NOT_IN_LIBRARY
        positions = slice(position if triangle else 0, len(self.job.y))
        return self.counted.of(self.rows[task.queries], self.order, position, triangle, positions)


def _plan(job: Job) -> _Search:
    return (_CountSearch if job.on_counts else _MappedSearch if job.reads_planes else _Search)(job)


def top_k(job: Job, k: int) -> tuple[np.ndarray, np.ndarray]:
    plan = _plan(job)
    tasks = plan.tasks(MAX_TASK_HITS // k, k)
    shape = (tasks[0].n_stripes, len(job.x), k)
    indices, scores = np.empty(shape, np.int64), np.empty(shape)

    def work(task: Task) -> Iterator[float]:
        queries, rows = plan.queries(task), plan.rows[task.queries]
        best, blocks = Heaps.empty(len(rows), k, plan.allowed), np.empty(plan.n_bands, np.int64)
        begin_top_k(
            best, job.floors, rows, plan.library.counts, queries.counts[len(rows) // 2], plan.band * LANES, blocks
        )
        if plan.groups and job.is_self:
            blocks = groups.alike_first(plan.groups, blocks, task.queries)
        yield from plan.search(task, queries, blocks, best)
        finish_top_k(best, rows, indices[task.stripe], scores[task.stripe])

    run_tasks(work, tasks, job.advance)
    return (indices[0], scores[0]) if shape[0] == 1 else merge_top_k(list(zip(indices, scores, strict=True)), k)


def threshold(job: Job, threshold: float, emit: Emit) -> None:
    plan = _plan(job)

    def work(task: Task) -> Iterator[float]:
        queries, rows = plan.queries(task, job.mirrored), plan.rows[task.queries]
        room = len(rows) * (MOST_HITS if plan.groups else LANES) + 4096
        floors, needs, size = np.full(len(rows), threshold), np.zeros(len(rows), np.int64), np.zeros(1, np.int64)
        found = np.empty(room, np.int32), np.empty(room, np.int64), np.empty(room)
        sink = OverThreshold(floors, needs, plan.allowed, open_lanes(), size, *found)
        blocks = np.arange(task.queries.start // (plan.band * LANES) if job.mirrored else 0, plan.n_bands)
        for share in plan.search(task, queries, blocks, sink):
            if n := size[0]:
                emit(Hits(rows[sink.queries[:n]], sink.rows[:n].copy(), sink.scores[:n].copy()))
                size[0] = 0
            yield share

    run_tasks(work, plan.tasks(), job.advance)


def nearest(job: Job) -> np.ndarray:
    plan = (_CountSearch if job.on_counts else _Search)(job, sifts=False)
    by_position, by_row = np.full(len(job.y), -np.inf), np.empty(len(job.y))
    chunks = [task.queries for task in plan.tasks() if not task.stripe]
    n_stripes = min(plan.n_blocks, threads_worth(len(job.x), plan.n_blocks, plan.longest))

    def work(stripe: int) -> Iterator[float]:
        for task in (Task(chunk, stripe, n_stripes) for chunk in chunks):
            yield from plan.search(task, plan.queries(task), np.arange(plan.n_blocks), Nearest(by_position))

    run_tasks(work, range(n_stripes), job.advance)
    by_row[plan.library.rows] = by_position
    return by_row
