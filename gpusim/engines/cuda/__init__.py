"""The `cuda` engine: small kernels, in kernels/, that CuPy compiles on first use.

`bits`, `counts` and `reals` each lay out one kind of row, and multiply two `sides` of it. What follows a product is
shared: `search` keeps the hits, and `tiles` applies the formula or counts a histogram. `pairs` sums listed pairs, and
`labels` counts contingency tables. Every kernel goes through `launch`, and is compared with NumPy on first use.
"""

from ..base import Job
from ..engine import Engine
from .engine import Bits, Counts, Reals


def engine_for(job: Job, product: str) -> Engine:
    return Bits() if product == "bits" else Counts() if product == "counts" else Reals()
