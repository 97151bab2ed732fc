"""The one place that chooses the engine for a job."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import TypeVar

import numpy as np

from ..fingerprints import CountFingerprints
from ..rows import Vectors
from ..runtime import jit, pricing
from .base import MAX_BITS, Job
from .counts import OnCounts
from .engine import Engine
from .gemm import Gemm
from .planes import FilePlanes

Result = TypeVar("Result")

FORMULA_PASSES = 4  # that NumPy makes over a tile to apply a typical formula
CALLS_PER_JOB = 50
TYPICAL_COUNT_BITS = 2048  # count fingerprints are multiplied as about this many bits
FEW_QUERIES = 16

GEMM = Gemm()
SEARCHES = ("top k", "threshold")


def _product_of(job: Job) -> str:
    """Which kernels could serve the job: those for "bits", for "counts", or for "reals", which take anything."""
    if job.on_bits:
        return "bits" if 0 < job.x.shape[1] <= MAX_BITS and job.metric.compilable else "reals"
    return "counts" if job.on_counts else "reals"


def _gemm_seconds(job: Job, product: str, n_pairs: float) -> float:
    """The part of the `gemm` engine's time that kernels would save."""
    width, formula = TYPICAL_COUNT_BITS if product == "counts" else job.x.shape[1], FORMULA_PASSES * n_pairs
    if product != "reals":  # all of it, with unpacking the bits
        unpacking = (len(job.x) + len(job.y)) * width / 2
        return pricing.estimate(products=n_pairs * width, elements=formula + unpacking, calls=CALLS_PER_JOB)
    if isinstance(job.y, Vectors) and not job.is_sparse:  # kernels read the rows once, and filter in integers
        reading = len(job.y) * width / (8 if job.y.data.dtype.char in "fd" else 1)  # other types must be converted
        return pricing.estimate(products=n_pairs * width / 3, elements=formula + reading)
    return pricing.estimate(elements=formula)


@cache
def _engines(package: str) -> Callable[[Job, str], Engine]:
    return import_module(f"{__package__}.{package}").engine_for


def plain_reals(job: Job) -> Engine:
    """The engine for real rows that needs no Numba."""
    return _engines("cuda")(job, "reals") if job.xp is not np and job.x.device == "cuda" else GEMM


def run(job: Job, reduction: str, task: Callable[[Engine], Result], n_pairs: float | None = None) -> Result:
    """Give `task` the fastest engine for a job that scores `n_pairs` (by default, all its pairs)."""
    product, is_search = _product_of(job), reduction in SEARCHES
    if job.xp is not np and not job.is_sparse:
        return task(_engines("cuda")(job, product))
    n_pairs = len(job.x) * len(job.y) / (1 + job.mirrored) if n_pairs is None else n_pairs
    # Without kernels, sparse bits are faster in SciPy's product than as counts.
    plain: Engine = OnCounts(GEMM, GEMM.steps) if isinstance(job.x, CountFingerprints) else GEMM
    seconds = _gemm_seconds(job, product, n_pairs)
    if job.reads_planes:
        on_file = FilePlanes.seconds(job, is_search, n_pairs)
        if on_file < _gemm_seconds(job, "bits", n_pairs) or (is_search and job.y.is_in_parts):
            plain, seconds = FilePlanes(), on_file
            if product == "reals" or (not is_search and len(job.x) <= FEW_QUERIES):
                return task(plain)  # the kernels for these would read the whole file

    def compiled() -> Result:
        with jit.importing_kernels():
            engine_for = _engines("cpu")
        return task(engine_for(job, product))

    kind = product, reduction, job.metric.expression, is_search and job.reads_planes
    return pricing.fastest(kind, seconds, compiled, partial(task, plain), is_custom=not job.metric.bounded)
