"""The Numba kernels. They are in one folder because a cached kernel may only call code from its own.

**Bits.** Popcount takes the same time for every pair, whichever bits are set. Here the library is stored as bit planes
(`layout`, or `mapped` for a saved one), so a query adds up only the planes of its own bits, for 512 rows at a time
(`scan` and `adding`, with the primitives of `simd` and `counters`), and dense ones do so in `teams`. `formula` turns
those counts into scores, `matches` adds the rare features of count fingerprints, and `sinks` keep a search's hits. In a
long library, `sieve` first rules out whole `groups` of rows. `tiles` and `search` divide the work among threads.

**Real vectors** keep the plain product, and `reals` and `sparse` override steps of it, with the kernels of `steps` and
`real_kernels`. Their searches filter in bytes: `byte_search` drives the loop of `byte_scan` over `byte_product`.

`pairs` has the kernels for paired scores and medoids.
"""

from dataclasses import replace

import numpy as np

from ...gemm import Gemm, Product, is_sharp_enough
from ...tiles.engine import Cut, Engine
from ...tiles.hits import Best, Emit
from ...tiles.job import FLOAT32, FLOAT64, Job
from ...tiles.stream import Tiles
from ..counts import OnCounts, counted
from . import search, steps
from .byte_search import ByteSearch
from .matches import MAX_TOTAL
from .reals import KernelProduct, RoundedProduct, Scan
from .sparse import SparseProduct
from .tiles import CountPlaneTiles, PlaneTiles, PopcountTiles, is_thin


class CpuReals(Gemm):
    """The plain engine with its NumPy passes compiled, for host input that is not bits."""

    apply, mirror = staticmethod(steps.apply_formula), staticmethod(steps.mirror)

    def product_type(self, job: Job) -> type[Product]:
        if job.metric.masked:
            return super().product_type(job)
        return Scan if Scan.suits(job) else SparseProduct if SparseProduct.suits(job) else KernelProduct

    def filter(self, job: Job, cut: Cut) -> Product:
        if RoundedProduct.suits(job):
            product = RoundedProduct(job, FLOAT32, self.apply, for_search=True)
            if product.dtype == FLOAT64 or is_sharp_enough(product, cut):
                return product
        return super().filter(job, cut)

    def top_k(self, job: Job, k: int) -> Best:
        found = ByteSearch.of(job, k)
        return found.top_k(k) if found else super().top_k(job, k)

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        found = ByteSearch.of(job, 0, threshold)
        return found.threshold(threshold, emit) if found else super().threshold(job, threshold, emit)

    def nearest(self, job: Job) -> np.ndarray:
        found = job.metric.symmetric and ByteSearch.of(replace(job, x=job.y, y=job.x), 1)
        return found.top_k(1)[1][:, 0] if found else super().nearest(job)


class CpuBits(Engine):
    apply, mirror = staticmethod(steps.apply_formula), staticmethod(steps.mirror)
    top_k = staticmethod(search.top_k)
    threshold = staticmethod(search.threshold)
    nearest = staticmethod(search.nearest)

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        kind = CountPlaneTiles if job.on_counts else PopcountTiles if is_thin(job) else PlaneTiles
        return kind(job.on_host(), dtype)


BITS, REALS = CpuBits(), CpuReals()


def engine_for(job: Job, kind: str) -> Engine:
    if kind != "counts":
        return BITS if kind == "bits" else REALS
    largest = max(rows.prepared("largest", lambda rows: int(rows.counts.max())) for rows in counted(job))
    has_kernels = job.metric.compilable and largest <= MAX_TOTAL and not job.multiplies_counts
    return BITS if has_kernels else OnCounts(BITS)
