"""The one place that chooses the engine for a job."""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple, TypeVar

import numpy as np

from ..fingerprints import CountFingerprints
from ..rows import Vectors
from ..runtime import jit, pricing
from .base import MAX_BITS, Job
from .counts import OnCounts
from .engine import Engine
from .gemm import Gemm
from .pieces import InPieces
from .planes import FilePlanes

Result = TypeVar("Result")

# Rough single-core costs in seconds. They only steer the choice of engine.
GEMM_PER_PRODUCT = 2e-11
UNPACK_PER_BIT = 5e-10
FORMULA_PER_PAIR = 4e-9
GEMM_PER_CALL = 1e-4
READ_PER_VALUE, CONVERT_PER_VALUE = 1e-10, 1e-9
FEW_QUERIES = 16
HEAD_BITS = 2048  # typical, for count fingerprints

GEMM = Gemm()
SEARCHES = ("top k", "threshold")


class _Plain(NamedTuple):
    """The best engine that needs no Numba, the time that Numba would save, and its price for that."""

    engine: Engine
    seconds: float
    price: float


def _product_of(job: Job) -> str:
    """Which kernels could serve the job: those for "bits", for "counts", or for "reals", which take anything."""
    if job.on_bits:
        return "bits" if 0 < job.x.shape[1] <= MAX_BITS and job.metric.compilable else "reals"
    return "counts" if job.on_counts else "reals"


def _plain(job: Job, product: str, is_search: bool, n_pairs: float) -> _Plain:
    width, seconds = HEAD_BITS if product == "counts" else job.x.shape[1], n_pairs * FORMULA_PER_PAIR
    if product != "reals" or job.on_bits:
        on_gemm = GEMM_PER_CALL + width * (n_pairs * GEMM_PER_PRODUCT + (len(job.x) + len(job.y)) * UNPACK_PER_BIT)
        if job.reads_planes and (on_file := FilePlanes.seconds(job, is_search, n_pairs)) < seconds + on_gemm:
            kernels_read_all = product == "reals" or (not is_search and len(job.x) <= FEW_QUERIES)
            return _Plain(FilePlanes(), on_file, math.inf if kernels_read_all else pricing.LARGE_COMPILE)
        if product != "reals":
            # Without kernels, sparse bits are faster in SciPy's product than as counts.
            engine = OnCounts(GEMM, GEMM.steps) if isinstance(job.x, CountFingerprints) else GEMM
            return _Plain(engine, seconds + on_gemm, pricing.LARGE_COMPILE)
    elif isinstance(job.y, Vectors) and not job.is_sparse:  # kernels read rows as they are, and filter in integers
        per_value = READ_PER_VALUE if job.y.data.dtype.char in "fd" else CONVERT_PER_VALUE
        seconds += width * (len(job.y) * per_value + n_pairs * GEMM_PER_PRODUCT / 3)
        return _Plain(GEMM, seconds, pricing.LARGE_COMPILE if is_search else pricing.SMALL_COMPILE)
    return _Plain(GEMM, seconds, pricing.SMALL_COMPILE)


@cache
def _engines(package: str) -> Callable[[Job, str], Engine]:
    return import_module(f"{__package__}.{package}").engine_for


def run(job: Job, reduction: str, task: Callable[[Engine], Result], n_pairs: float | None = None) -> Result:
    """Give `task` the fastest engine for a job of `n_pairs` (by default, all), counting the wait for its kernels."""
    product, is_search = _product_of(job), reduction in SEARCHES
    searches_file = is_search and job.reads_planes

    def use(engine: Engine, reads_rows_of_y: bool = True) -> Result:
        return task(InPieces.if_needed(engine, job, reads_rows_of_y))

    def compiled() -> Result:
        jit.require_numba()
        return use(_engines("cpu")(job, product), not (product == "bits" and searches_file))

    if job.xp is not np and not job.is_sparse:
        return use(_engines("cuda")(job, product))
    plain = _plain(job, product, is_search, len(job.x) * len(job.y) if n_pairs is None else n_pairs)
    without = partial(use, plain.engine, not isinstance(plain.engine, FilePlanes))
    if plain.price == math.inf:
        return without()
    family = product, reduction, job.metric.expression, searches_file
    return pricing.fastest(family, plain.seconds, compiled, without, plain.price)
