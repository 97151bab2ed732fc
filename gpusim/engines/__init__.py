"""Engines make dot products and reduce them: to a matrix, the top k, or those over a threshold.

`gemm` serves every input on either array module, and is the reference for the others. `cpu` and `cuda` are
the same product for packed bits. All take their formula from `gpusim.metrics`.
"""

import numpy as np

from .. import backend
from ..backend import Placement
from ..fingerprints import Fingerprints
from ..rows import Operands, Rows, storage
from ..runtime import pricing
from ..runtime.threads import get_num_threads
from .base import Emit, Engine, Hits, Job
from .gemm import Gemm, check_values

__all__ = ["Emit", "Engine", "Hits", "Job", "check_values", "choose", "place"]

# Rough single-core costs in seconds. They only steer the choice of engine and device.
GEMM_PER_PRODUCT = 2e-11
UNPACK_PER_BIT = 5e-10
PLANES_PER_PRODUCT = 2e-13
FORMULA_PER_PAIR = 4e-9
# The cpu engine's counters have 16 bits.
MAX_CPU_BITS = (1 << 16) - 1


def _n_bytes(rows: Rows) -> int:
    data = storage(rows)
    return data.data.nbytes if backend.is_sparse(data) else data.nbytes


def place(device: str | None, operands: Operands, result_bytes: int = 0, n_pairs: int | None = None) -> Placement:
    """Where to compare the operands, given the size of the result and the pairs scored (by default, all)."""
    x, y = operands.x, operands.y
    n_pairs = len(x) * len(y) if n_pairs is None else n_pairs
    on_bits = isinstance(x, Fingerprints) and isinstance(y, Fingerprints)
    seconds = n_pairs * x.shape[1] * (PLANES_PER_PRODUCT if on_bits else GEMM_PER_PRODUCT)
    if backend.is_sparse(storage(x)) or backend.is_sparse(storage(y)):
        seconds = 0  # sparse products run on the host
    if seconds > backend.GPU_CALL_SECONDS:
        seconds /= get_num_threads()
    copied = _n_bytes(x) + _n_bytes(y) + result_bytes
    return backend.place(device, storage(x), storage(y), cpu_seconds=seconds, copied_bytes=copied)


def choose(job: Job, n_pairs: int | None = None) -> Engine:
    """The fastest engine for a job that scores `n_pairs` (by default, all), start-up included."""
    if job.xp is not np:
        from .cuda import engine_for

        return engine_for(job)
    n_pairs = len(job.x) * len(job.y) if n_pairs is None else n_pairs
    width = job.x.shape[1]
    if job.on_bits and 0 < width <= MAX_CPU_BITS:
        seconds = width * (n_pairs * GEMM_PER_PRODUCT + (len(job.x) + len(job.y)) * UNPACK_PER_BIT)
        if pricing.worth_compiling("bits", seconds + n_pairs * FORMULA_PER_PAIR + 1e-4):
            from .cpu import Cpu

            return Cpu()
    elif pricing.worth_compiling("formula", n_pairs * FORMULA_PER_PAIR):
        from .cpu import FUSED_GEMM

        return FUSED_GEMM
    return Gemm()
