"""The `cpu` engine: the product of packed bits, in Numba.

Popcount takes the same time for every pair, whichever bits are set. Here the library is stored as bit planes
(`layout`, or `mapped` for a saved one), so a query adds up only the planes of its own bits, for 512 rows at a time
(`scan`, with the primitives of `simd`). `formula` turns those counts into scores, and `matches` adds the rare features
of count fingerprints. `tiles` and `search` divide the work among threads.

`steps` compiles the `gemm` engine's steps, for real vectors.
"""

import numpy as np

from ..base import Job
from ..counts import OnCounts, counted
from ..engine import Engine
from ..gemm import Gemm, Product
from ..rowwise.products import KernelProduct, Scan
from ..tiles import Tiles
from . import search, steps
from .matches import MAX_TOTAL
from .tiles import CountPlaneTiles, PlaneTiles, PopcountTiles, is_thin


class FusedGemm(Gemm):
    """The `gemm` engine with its NumPy passes compiled, for host input that is not bits."""

    mirror = staticmethod(steps.mirror)
    steps = steps.CompiledSteps()

    def product(self, job: Job) -> type[Product]:
        if job.metric.masked:
            return super().product(job)
        return Scan if Scan.suits(job) else KernelProduct


class Cpu(Engine):
    mirror = staticmethod(steps.mirror)
    top_k = staticmethod(search.top_k)
    threshold = staticmethod(search.threshold)
    nearest = staticmethod(search.nearest)

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        kind = CountPlaneTiles if job.on_counts else PopcountTiles if is_thin(job) else PlaneTiles
        return kind(job.on_host(), dtype)


CPU, FUSED_GEMM = Cpu(), FusedGemm()


def engine_for(job: Job, product: str) -> Engine:
    if product != "counts":
        return CPU if product == "bits" else FUSED_GEMM
    largest = max(rows.prepared("largest", lambda rows: int(rows.counts.max())) for rows in counted(job))
    has_kernels = job.metric.compilable and largest <= MAX_TOTAL and not job.multiplies_counts
    return CPU if has_kernels else OnCounts(CPU, FUSED_GEMM.steps)
