"""When a job uses a Numba kernel.

The rule: jobs of one kind run on NumPy until their estimated times add up to the time it takes to load a kernel.
From then on they use the kernel, which is compiled if it is not yet in the cache on disk. So small jobs never wait,
a large job gets its kernel at once, and the choice never depends on earlier processes.
"""

import os
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

ENGINES = ("auto", "gemm", "cpu", "cuda")
STARTUP_SECONDS = 0.4  # to import Numba and load the first kernel
LATER_SHARE = 0.05  # of that time, to load each later one

_numpy_seconds: dict[Hashable, float] = {}
_in_use: set[Hashable] = set()
_failed: set[Hashable] = set()
_is_eager = ContextVar("gpusim_eager", default=False)


class CompileError(RuntimeError):
    """Numba is off or broken, or cannot compile a kernel."""


def engine_name() -> str:
    """The engine that `GPUSIM_ENGINE` asks for."""
    name = os.environ.get("GPUSIM_ENGINE", "").strip().lower() or "auto"
    if name not in ENGINES:
        raise ValueError(f"GPUSIM_ENGINE must be one of {', '.join(ENGINES)}, not {name!r}")
    return name


def estimate(*, products: float = 0, elements: float = 0, steps: float = 0, calls: float = 0) -> float:
    """Rough seconds on one core without a kernel. A wrong estimate costs time, and never changes a result.

    `products` counts multiply-adds in BLAS, `elements` array elements in each NumPy pass, `steps` turns of a Python
    loop, and `calls` calls to NumPy.
    """
    return 2e-11 * products + 1e-9 * elements + 2e-7 * steps + 2e-6 * calls


@contextmanager
def eagerly() -> Iterator[None]:
    """Every job within the block uses its kernels, and so do all later jobs of its kind."""
    token = _is_eager.set(True)
    try:
        yield
    finally:
        _is_eager.reset(token)


def is_eager() -> bool:
    return _is_eager.get()


def worth_compiling(kind: Hashable, seconds: float, is_custom: bool = False) -> bool:
    """Whether a job of this kind, which takes about `seconds` on NumPy, should use its kernels.

    Kernels for a user's formula (`is_custom`) are seldom in the cache, so they never count as quick to load.
    """
    if (engine := engine_name()) == "gemm" or kind in _failed:
        return False
    if engine == "cpu" or kind in _in_use:
        return True
    total = _numpy_seconds[kind] = _numpy_seconds.get(kind, 0.0) + seconds
    if is_eager() or total >= STARTUP_SECONDS * (LATER_SHARE if _in_use and not is_custom else 1):
        _in_use.add(kind)
    return kind in _in_use


class FallingBack:
    """A context that absorbs a failure to compile, after which jobs of this kind stay on NumPy."""

    def __init__(self, kind: Hashable) -> None:
        self.kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, CompileError):
            return False
        if not _failed and error.__cause__:  # there is no cause if the user turned Numba off
            warnings.warn(f"gpusim falls back to slower NumPy calls, since {error}", RuntimeWarning, stacklevel=2)
        _failed.add(self.kind)
        return True


def fastest(kind: Hashable, seconds: float, compiled: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """`compiled()` if that is `worth_compiling`, and otherwise `plain()`, which also takes over if compiling fails."""
    if worth_compiling(kind, seconds):
        with FallingBack(kind):
            return compiled()
    return plain()
