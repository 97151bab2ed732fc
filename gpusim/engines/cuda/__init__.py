"""The `cuda` engine: small kernels, in kernels/, that CuPy compiles on first use.

`panels` lays bits out for the one tile loop, and `tiles`, `threshold` and `top_k` reduce it. `formula` finishes
cuBLAS tiles of real vectors, and `labels` counts contingency tables. All go through `launch`.
"""

from ..base import Job
from ..counts import OnCounts
from ..engine import Engine
from .engine import Cuda
from .reals import Reals


def engine_for(job: Job, product: str) -> Engine:
    return Cuda() if product == "bits" else OnCounts(Cuda(), Reals.steps) if product == "counts" else Reals()
