"""The `cuda` engine: small kernels, in kernels/, that CuPy compiles on first use.

`panels` lays bits out for the one tile loop, and `tiles`, `threshold` and `top_k` reduce it. `formula` finishes
cuBLAS tiles of real vectors, and `labels` counts contingency tables. All go through `launch`.
"""

from .engine import Cuda
from .reals import Reals

__all__ = ["Cuda", "Reals"]
