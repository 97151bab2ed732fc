"""The one place that chooses where a job runs, and on which engine."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .. import backend
from ..backend import DeviceOption, Placement
from ..rows import Operands
from ..runtime import jit, pricing
from ..runtime.threads import get_num_threads
from .base import MAX_BITS, Job
from .engine import Engine
from .gemm import Gemm

Result = TypeVar("Result")

# Rough single-core costs in seconds. They only steer the choice of engine and device.
GEMM_PER_PRODUCT = 2e-11
UNPACK_PER_BIT = 5e-10
PLANES_PER_PRODUCT = 2e-13
FORMULA_PER_PAIR = 4e-9
GEMM_PER_CALL = 1e-4


def place(device: DeviceOption, operands: Operands, result_bytes: int = 0, n_pairs: int | None = None) -> Placement:
    """Where to compare the operands, given the size of the result and the pairs scored (by default, all)."""
    x, y = operands.x, operands.y
    if (engine := pricing.engine_name()) in ("cpu", "cuda") and backend.device_name(device) == "auto":
        device = engine
    job = Job(x, y, operands.is_self, operands.metric)
    n_pairs = len(x) * len(y) if n_pairs is None else n_pairs
    seconds = 0 if job.is_sparse else n_pairs * x.shape[1] * (PLANES_PER_PRODUCT if job.on_bits else GEMM_PER_PRODUCT)
    if seconds > backend.GPU_CALL_SECONDS:
        seconds /= get_num_threads()
    copied = x.nbytes + y.nbytes + result_bytes
    return backend.place(device, x.anchor, y.anchor, cpu_seconds=seconds, copied_bytes=copied)


def run(job: Job, reduction: str, task: Callable[[Engine], Result], n_pairs: float | None = None) -> Result:
    """Give `task` the fastest engine for a job of `n_pairs` (by default, all), counting the wait for its kernels."""
    metric, width = job.metric, job.x.shape[1]
    takes_bits = job.on_bits and 0 < width <= MAX_BITS and metric.compilable
    if job.xp is not np and not job.is_sparse:
        from .cuda import Cuda, Reals

        return task(Cuda() if takes_bits else Reals())

    def compiled() -> Result:
        jit.require_numba()
        from .cpu import Cpu, FusedGemm

        return task(Cpu() if takes_bits else FusedGemm())

    n_pairs = len(job.x) * len(job.y) if n_pairs is None else n_pairs
    seconds, price = n_pairs * FORMULA_PER_PAIR, pricing.SMALL_COMPILE
    if takes_bits:
        seconds += GEMM_PER_CALL + width * (n_pairs * GEMM_PER_PRODUCT + (len(job.x) + len(job.y)) * UNPACK_PER_BIT)
        price = pricing.LARGE_COMPILE
    family = takes_bits, reduction, metric.expression
    return pricing.fastest(family, seconds, compiled, lambda: task(Gemm()), price)
