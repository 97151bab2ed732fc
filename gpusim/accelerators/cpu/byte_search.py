"""Searches of real rows that filter in bytes: when they apply, what a library keeps, and how threads share them."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple, cast

import numpy as np

from ... import backend
from ...metrics import Metric, dot_reached
from ...rows import Vectors
from ...runtime.heaps import rank_rows
from ...runtime.jit import Constant, constant
from ...runtime.threads import get_num_threads, run_tasks, spans
from ...symbolic import trace
from ...tiles.hits import Best, Emit, Hits
from ...tiles.job import FLOAT32, FLOAT64, Job, length
from ...tiles.sides import SAFE_NORMS, median_row, sample_of
from . import byte_product as product
from .byte_product import ERROR, HEIGHT, NORM, PANEL, SIZE, STEP, Shift, encode
from .byte_scan import ROUGH, Exact, Kept, Rounded, Rule, scan, settle
from .formula import formula_for
from .layout import NOT_IN_LIBRARY
from .real_kernels import readable
from .reals import is_plain
from .search import mask_of
from .simd import aligned_empty
from .steps import HAS_INTEGER_DOTS

MIN_ROWS, MIN_QUERIES = 2048, 400  # fewer do not repay rounding the library for one search
WIDE_ROW = 512  # in longer rows the rounding errors add up, so that bytes save less on each query
FEW_QUERIES = 48  # with fewer, reading the rows bounds the speed, so bytes are faster on any processor
MIN_ROWS_PER_HIT = 512  # each hit brings several candidates, so where hits are denser a finer filter is faster
# A feature is an outlier if it is this many times as large as the others' mean, and there are few such.
OUTLIER_SIZE, FEATURES_PER_OUTLIER, MAX_OUTLIERS = 3, 12, 32
ENCODED_VALUES = 1 << 18  # in one task
TASK_QUERY_BYTES, TASK_CANDIDATES = 128 << 10, 1 << 18  # a task's queries stay in the second-level cache
STRIPE_BYTES = 12 << 20  # of the library: less is scanned sooner than a thread wakes and takes the GIL
STEP_PRODUCTS = 1 << 32  # between two checks for Ctrl-C
# A large job first tries some queries. If it scores more than this share of pairs in vain, a finer filter is faster.
TRIAL_QUERIES, MIN_QUERIES_FOR_TRIAL, MAX_WASTE = 12, 200, 0.01


class Library(NamedTuple):
    shift: Shift
    rounded: Rounded
    exact: Exact
    centre_length: float


def _shift_of(rows: Vectors, to_unit: bool) -> Shift:
    def unit(sample: np.ndarray) -> np.ndarray:
        return sample / np.sqrt(np.maximum(np.square(sample).sum(axis=1, keepdims=True), 1e-300))

    with np.errstate(all="ignore"):  # rows out of range are found as they are rounded
        sample = unit(sample_of(rows, np)) if to_unit else sample_of(rows, np)
        sizes = np.square(unit(sample - (centre := median_row(sample).copy()))).mean(axis=0)
        order = np.argsort(-sizes, kind="stable")
        others = sizes[order][::-1].cumsum()[::-1] / np.arange(len(sizes), 0, -1)
        is_outlier = (sizes[order] > OUTLIER_SIZE**2 * others)[: min(len(sizes) // FEATURES_PER_OUTLIER, MAX_OUTLIERS)]
    return Shift(centre, order[: np.count_nonzero(is_outlier)].copy(), to_unit)


def _encode(rows: np.ndarray, shift: Shift, weight: float, is_library: bool, out: tuple[np.ndarray, ...]) -> None:
    values = np.empty(rows.shape[1] + 1, np.float32)
    codes = np.full(-(-rows.shape[1] // 4) * 4, product.UNSIGNED_OFFSET * is_library, np.uint8)
    encode(rows, shift, weight, is_library, values, codes, out)


def _in_range(measures: np.ndarray, to_unit: bool) -> bool:
    """Whether the rows are finite, and small enough for the filter's float32."""
    norms, (low, high) = measures[:, NORM], SAFE_NORMS[FLOAT64]
    is_safe = (norms <= high) & ((norms >= low) | (norms == 0))
    return bool(is_safe.all() and (to_unit or max(norms.max(), measures[:, SIZE].max()) < SAFE_NORMS[FLOAT32][1] ** 2))


def _library_of(library: Vectors, to_unit: bool) -> Library | None:
    (n_rows, width), rows, shift = library.shape, readable(library.data), _shift_of(library, to_unit)
    n_panels, n_words, n_terms = -(-n_rows // PANEL), -(-width // 4), product.N_BOUND_TERMS + len(shift.outliers)
    if not backend.fits(np, n_rows * (width + 4 * n_terms + 64)):
        return None
    words = aligned_empty(n_panels * n_words * PANEL, np.int32).reshape(n_panels, -1)
    terms = aligned_empty(n_panels * n_terms * PANEL, np.float32).reshape(n_panels, n_terms, PANEL)
    measures = np.zeros((n_panels * PANEL, product.N_MEASURES))

    def lay_out(panels: slice) -> None:
        span = slice(panels.start * PANEL, panels.stop * PANEL)
        found, outliers = measures[span], np.zeros((length(span), len(shift.outliers)), np.float32)
        _encode(rows[span], shift, 1.0, True, (words[panels], outliers, found))
        with np.errstate(all="ignore"):
            bias = (np.square(found[:, ERROR]) * (1 + ROUGH) - found[:, SIZE] * (1 - ROUGH)) / 2
            norms = np.zeros(len(found)) if to_unit else found[:, NORM]
            columns = np.column_stack([found[:, STEP], found[:, ERROR], bias, np.sqrt(found[:, SIZE]), norms, outliers])
            terms[panels] = columns.reshape(-1, PANEL, n_terms).swapaxes(1, 2)

    run_tasks(lay_out, spans(n_panels, max(ENCODED_VALUES // (PANEL * width), n_panels // (4 * get_num_threads()))))
    if not _in_range(measures, to_unit):
        return None
    exact = Exact(rows, np.full(n_rows, np.nan))
    return Library(shift, Rounded(words, terms, measures), exact, float(np.linalg.norm(shift.centre)))


@lru_cache
def _least_xy(metric: Metric) -> Constant:
    """A metric that is bounded by a distance never calls it, and so may take any other's."""
    return constant((trace(metric.least_xy or dot_reached, 2), False))


class ByteSearch:
    def __init__(self, job: Job, library: Library) -> None:
        self.job, self.library, metric = job, library, job.metric
        by_distance, formula = metric.least_xy is None, formula_for(metric, job.x.shape[1])
        self.rule = Rule(
            formula, _least_xy(metric), by_distance, metric.scale_free, *metric.bounds, library.centre_length
        )
        self.allowed = mask_of(job)
        rows, shift, n_rows = readable(job.x.arrays[0]), library.shift, len(job.x)
        words = np.zeros((n_rows + HEIGHT, -(-rows.shape[1] // 4) + 1), np.int32)
        outliers, measures = np.empty((n_rows, len(shift.outliers)), np.float32), np.empty((n_rows, product.N_MEASURES))

        def encode_span(span: slice) -> None:
            _encode(rows[span], shift, float(by_distance), False, (words[span], outliers[span], measures[span]))

        run_tasks(encode_span, spans(n_rows, ENCODED_VALUES // rows.shape[1]))
        weights = np.zeros((n_rows + HEIGHT, product.N_BOUND_TERMS + outliers.shape[1] + 1), np.float32)
        with np.errstate(all="ignore"):  # rows out of range are refused next
            words[:n_rows, -1] = -product.UNSIGNED_OFFSET * measures[:, product.TOTAL]
            weights[:n_rows, product.STEPS], weights[:n_rows, product.N_BOUND_TERMS : -1] = measures[:, STEP], outliers
        self.rows, self.x = rows, Rounded(words, weights, measures)

    @classmethod
    def of(cls, job: Job, k: int, threshold: float = -np.inf) -> "ByteSearch | None":
        """The search for a top `k`, or with a k of 0 at a threshold, unless the plain product would serve better."""
        metric, library, n_queries = job.metric, cast(Vectors, job.y), len(job.x)
        has_bounds = metric.least_xy is not None or metric.is_distance or (metric.scale_free and not metric.masked)
        is_dense = isinstance(job.x, Vectors) and not job.x.is_sparse and job.x.data.itemsize <= 8 and is_plain(library)
        is_long = len(library) >= max(MIN_ROWS, MIN_ROWS_PER_HIT * k)
        if not (has_bounds and is_dense and is_long and job.x.device == "cpu"):
            return None
        # A library that is searched a second time will likely be searched many times.
        is_reused = not library.is_borrowed and next(library.prepared("scans", lambda _: count())) > 0
        is_large = n_queries >= MIN_QUERIES * (1 + library.shape[1] // WIDE_ROW)
        repays = (is_reused or is_large) and (HAS_INTEGER_DOTS or n_queries < FEW_QUERIES)
        key = "bytes", metric.scale_free
        if not (repays and (rounded := library.prepared(key, partial(_library_of, to_unit=metric.scale_free)))):
            return None
        search = cls(job, rounded)
        return search if _in_range(search.x.measures, metric.scale_free) and search._is_sharp(k, threshold) else None

    def _is_sharp(self, k: int, threshold: float) -> bool:
        if len(self.job.x) < MIN_QUERIES_FOR_TRIAL:
            return True
        middle, hits = len(self.job.x) // 2, list[Hits]()
        task = _Task(self, slice(middle, middle + TRIAL_QUERIES), slice(0, len(self.job.y)), k, threshold, hits.append)
        for _ in task.run():
            pass
        in_vain = task.n_scored - k * TRIAL_QUERIES - sum(len(batch.rows) for batch in hits)
        return in_vain <= MAX_WASTE * TRIAL_QUERIES * len(self.job.y)

    def _divided(self, k: int) -> tuple[list[slice], list[slice]]:
        """Spans of the queries and of the library, which is divided only if the queries are few."""
        (n_queries, width), n_rows, threads = self.job.x.shape, len(self.job.y), get_num_threads()
        most = max(1, min(TASK_QUERY_BYTES // width, TASK_CANDIDATES // _capacity(k)))
        n_tasks, n_stripes = -(-n_queries // most), 1
        if n_queries < 4 * HEIGHT * threads:
            n_stripes = max(1, min(threads, n_rows * width // STRIPE_BYTES))
        if n_stripes == 1 and n_queries >= 2 * HEIGHT:
            n_tasks = -(-n_tasks // threads) * threads
        height, stripe = -(-n_queries // n_tasks), -(-n_rows // n_stripes)
        return spans(n_queries, -(-height // HEIGHT) * HEIGHT), spans(n_rows, -(-stripe // PANEL) * PANEL)

    def top_k(self, k: int) -> Best:
        blocks, stripes = self._divided(k)
        shape = len(self.job.x), len(stripes) * k
        indices, scores = np.empty(shape, np.int64), np.empty(shape)

        def work(place: tuple[slice, int]) -> Iterator[float]:
            queries, stripe = place
            yield from (task := _Task(self, queries, stripes[stripe], k)).run()
            own = queries, slice(stripe * k, (stripe + 1) * k)
            indices[own], scores[own] = task.kept.rows, task.kept.scores

        run_tasks(work, [(queries, stripe) for queries in blocks for stripe in range(len(stripes))], self.job.advance)
        run_tasks(
            lambda rows: rank_rows(np.arange(rows.start, rows.stop + 1) * shape[1], indices.ravel(), scores.ravel()),
            blocks,
        )
        return np.ascontiguousarray(indices[:, :k]), np.ascontiguousarray(scores[:, :k])

    def threshold(self, threshold: float, emit: Emit) -> None:
        blocks, stripes = self._divided(0)
        places = [(queries, rows) for queries in blocks for rows in stripes]
        run_tasks(lambda place: _Task(self, *place, 0, threshold, emit).run(), places, self.job.advance)


def _capacity(k: int) -> int:
    """Of a query's list of candidates."""
    return 4 * k + 256


class _Task:
    """Some queries against some library rows, on one thread."""

    def __init__(
        self,
        search: ByteSearch,
        queries: slice,
        rows: slice,
        k: int,
        threshold: float = -np.inf,
        emit: Emit | None = None,
    ) -> None:
        self.search, self.queries, self.rows, self.emit, self.n_scored = search, queries, rows, emit, 0
        n, hints = length(queries), search.job.floors
        self.kept = Kept(
            floors=np.full(n, threshold) if not k or hints is None else hints[queries].astype(float),
            lows=np.full((n, k), -np.inf),
            low_rows=np.zeros((n, k), np.int64),
            scores=np.full((n, k), -np.inf),
            rows=np.full((n, k), -1),
            sizes=np.zeros(n, np.int64),
            candidates=np.empty((n, _capacity(k)), np.int64),
            highs=np.empty((n, _capacity(k))),
        )
        self.exact = Exact(search.rows[queries], np.full(n, np.nan))
        self.hits = Hits(*(np.empty(0 if k else n * _capacity(k), kind) for kind in (np.int64, np.int64, np.float64)))

    def run(self) -> Iterator[float]:
        """Scan in short steps, and yield the fraction of the job that each did."""
        search, job, queries, stop = self.search, self.search.job, self.queries, self.rows.stop
        padded = slice(queries.start, queries.stop + HEIGHT)
        x = Rounded(search.x.words[padded], search.x.terms[padded].copy(), search.x.measures[queries])
        triangle = job.mirrored and not self.kept.lows.size
        own = queries.start if job.is_self else NOT_IN_LIBRARY, triangle, search.allowed
        scratch = np.empty((HEIGHT, PANEL), np.float32), np.empty(HEIGHT, np.uint64)
        share = (1 + triangle) * length(queries) / len(job.x) / len(job.y)
        step = max(1, STEP_PRODUCTS // (length(queries) * job.x.shape[1] * PANEL)) * PANEL
        at = max(self.rows.start, queries.start // PANEL * PANEL * triangle)
        while at < stop:
            start, end = at, min(at + step, stop)
            at = scan(search.rule, x, search.library.rounded, (start, end), own, self.kept, *scratch)
            self._settle(self.kept.candidates.shape[1] // 2 if at < stop else 1)
            yield share * (at - start)

    def _settle(self, least_size: int) -> None:
        search, scratch = self.search, np.empty(self.search.rows.shape[1])
        n_hits, n_scored = settle(
            search.rule, self.exact, search.library.exact, self.kept, least_size, self.hits, scratch
        )
        self.n_scored += n_scored
        if self.emit and n_hits:
            rows, columns, scores = self.hits.take(slice(n_hits))
            self.emit(Hits(rows + self.queries.start, columns.copy(), scores.copy()))
