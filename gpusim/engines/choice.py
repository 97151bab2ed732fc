"""The one place that chooses where a job runs, and on which engine."""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np

from .. import backend
from ..backend import DeviceOption, Placement
from ..rows import Operands, Vectors
from ..runtime import jit, pricing
from ..runtime.threads import get_num_threads
from .base import MAX_BITS, Job
from .engine import Engine
from .gemm import Gemm
from .pieces import InPieces
from .planes import FilePlanes

Result = TypeVar("Result")

# Rough single-core costs in seconds. They only steer the choice of engine and device.
GEMM_PER_PRODUCT = 2e-11
UNPACK_PER_BIT = 5e-10
PLANES_PER_PRODUCT = 2e-13
FORMULA_PER_PAIR = 4e-9
GEMM_PER_CALL = 1e-4
READ_PER_VALUE, CONVERT_PER_VALUE = 1e-10, 1e-9
# Turning a saved library's planes back into rows, as a GPU needs them, takes as long as copying them this many times.
READ_ROWS_COST = 6
FEW_QUERIES = 16

GEMM = Gemm()
SEARCHES = ("top k", "threshold")


def place(device: DeviceOption, operands: Operands, result_bytes: int = 0, n_pairs: int | None = None) -> Placement:
    """Where to compare the operands, given the size of the result and the pairs scored (by default, all)."""
    x, y = operands.x, operands.y
    if (engine := pricing.engine_name()) in ("cpu", "cuda") and backend.device_name(device) == "auto":
        device = engine
    n_pairs = x.shape[0] * y.shape[0] if n_pairs is None else n_pairs
    if n_pairs * x.shape[1] * GEMM_PER_PRODUCT <= backend.GPU_CALL_SECONDS:  # too small to be worth an estimate
        return backend.place(device, x.anchor, y.anchor)
    job = Job(x, y, operands.is_self, operands.metric)
    seconds = 0 if job.is_sparse else n_pairs * x.shape[1] * (PLANES_PER_PRODUCT if job.on_bits else GEMM_PER_PRODUCT)
    if seconds > backend.GPU_CALL_SECONDS:
        seconds /= get_num_threads()
    copied = x.nbytes + y.nbytes * (READ_ROWS_COST if job.reads_planes else 1) + result_bytes
    return backend.place(device, x.anchor, y.anchor, cpu_seconds=seconds, copied_bytes=copied)


@cache
def _compiled_engine(takes_bits: bool) -> Engine:
    from .cpu import Cpu, FusedGemm

    return Cpu() if takes_bits else FusedGemm()


def run(job: Job, reduction: str, task: Callable[[Engine], Result], n_pairs: float | None = None) -> Result:
    """Give `task` the fastest engine for a job of `n_pairs` (by default, all), counting the wait for its kernels."""
    metric, width = job.metric, job.x.shape[1]
    takes_bits = job.on_bits and 0 < width <= MAX_BITS and metric.compilable
    searches_file = job.reads_planes and reduction in SEARCHES

    def use(engine: Engine, reads_rows_of_y: bool = True) -> Result:
        return task(InPieces.if_needed(engine, job, reads_rows_of_y))

    if job.xp is not np and not job.is_sparse:
        from .cuda import Cuda, Reals

        return use(Cuda() if takes_bits else Reals())

    def compiled() -> Result:
        jit.require_numba()
        return use(_compiled_engine(takes_bits), not (takes_bits and searches_file))

    n_pairs = len(job.x) * len(job.y) if n_pairs is None else n_pairs
    seconds, price, plain = n_pairs * FORMULA_PER_PAIR, pricing.SMALL_COMPILE, partial(use, GEMM)
    if job.on_bits:
        on_gemm = GEMM_PER_CALL + width * (n_pairs * GEMM_PER_PRODUCT + (len(job.x) + len(job.y)) * UNPACK_PER_BIT)
        if (
            job.reads_planes
            and (on_file := FilePlanes.seconds(job, reduction in SEARCHES, n_pairs)) < seconds + on_gemm
        ):
            plain, seconds, on_gemm = partial(use, FilePlanes(), False), on_file, 0
            if not takes_bits or (not searches_file and len(job.x) <= FEW_QUERIES):  # kernels would read every row
                return plain()
        if takes_bits:
            seconds, price = seconds + on_gemm, pricing.LARGE_COMPILE
    elif isinstance(job.y, Vectors) and not job.is_sparse:  # kernels read rows as they are, and filter in integers
        per_value = READ_PER_VALUE if job.y.data.dtype.char in "fd" else CONVERT_PER_VALUE
        seconds += width * (len(job.y) * per_value + n_pairs * GEMM_PER_PRODUCT / 3)
        price = pricing.LARGE_COMPILE if reduction in SEARCHES else price
    family = takes_bits, reduction, metric.expression
    return pricing.fastest((*family, "file") if searches_file else family, seconds, compiled, plain, price)
