"""The one way to run a kernel: every argument checked, and the kernel itself checked on first use."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...backend import Namespace
from ...metrics import Metric
from ...runtime.pricing import engine_name
from . import source

PLAIN_THREADS = 256

_verdicts: dict[tuple[Namespace, int, "CudaKernel"], bool] = {}


@dataclass(frozen=True)
class CudaKernel:
    """One variant of the kernel in kernels/`name`.cu. It compiles when first launched."""

    name: str
    prelude: str = ""

    @classmethod
    @lru_cache
    def of(cls, name: str, metric: Metric | None = None, on_bits: bool = True, **types: Any) -> "CudaKernel":
        return cls(name, source.prelude(types, metric, on_bits))

    @property
    def text(self) -> str:
        return f"{self.prelude}\n{source.body(self.name)}"

    def launch(self, xp: Namespace, blocks: int, threads: int, /, **arguments: Any) -> None:
        """Queue the kernel on the current stream. CuPy itself checks no type, stride or device."""
        function, parameters = _load(xp, self)
        if arguments.keys() != {parameter.name for parameter in parameters}:
            raise TypeError(f"{self.name} takes {[parameter.name for parameter in parameters]}")
        card = xp.cuda.Device().id
        values = tuple(_checked(xp, card, parameter, arguments[parameter.name]) for parameter in parameters)
        function((blocks,), (threads,), values)

    def launch_each(self, xp: Namespace, n_threads: int, /, **arguments: Any) -> None:
        """Launch at least `n_threads` threads that work alone."""
        self.launch(xp, -(-n_threads // PLAIN_THREADS), PLAIN_THREADS, **arguments)

    def passes(self, xp: Namespace, check: Callable[[], bool]) -> bool:
        """Whether this kernel works on the current card, as its first `check()` in this process found."""
        if engine_name() == "gemm":
            return False
        key = xp, xp.cuda.Device().id, self
        if key not in _verdicts:
            try:
                problem = None if check() else "gives wrong results on a small test"
            except MemoryError:  # says nothing about the kernel
                raise
            except Exception as error:
                problem = f"cannot be compiled or run: {error}"
            if problem and all(_verdicts.values()):
                warnings.warn(
                    f"gpusim falls back to slower CuPy calls on this GPU, since its {self.name} kernel {problem}",
                    RuntimeWarning,
                    stacklevel=2,
                )
            _verdicts[key] = problem is None
        return _verdicts[key]


@cache
def _load(xp: Namespace, kernel: CudaKernel) -> tuple[Any, list[source.Parameter]]:
    return xp.RawKernel(kernel.text, kernel.name, source.OPTIONS), source.parameters(kernel.name, kernel.text)


def _checked(xp: Namespace, card: int, parameter: source.Parameter, value: Any) -> Any:
    name, dtype, is_array = parameter
    if not is_array:
        if dtype.kind != "f" and not isinstance(value, int):  # NumPy refuses only a Python int that overflows
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        return dtype.type(value)
    if not isinstance(value, xp.ndarray) or value.dtype != dtype:
        raise TypeError(f"{name} must be a CuPy array of {dtype}")
    if not value.flags.c_contiguous or value.data.ptr % dtype.itemsize:
        raise ValueError(f"{name} must be C-contiguous and aligned")
    if value.device.id != card:
        raise ValueError(f"{name} is on GPU {value.device.id}, but the current one is {card}")
    return value


def formula_arguments(metric: Metric, n_features: int) -> dict[str, float]:
    """The run-time values of formula.cuh."""
    return dict(zip(source.FORMULA_ARGUMENTS[3:], (n_features, *metric.parameters, 0, 0), strict=False))


def multiprocessors(xp: Namespace) -> int:
    return xp.cuda.Device().attributes["MultiProcessorCount"]


def same(found: Any, expected: Any) -> bool:
    """Whether device arrays equal the host arrays that they should."""
    return all(np.array_equal(ours.get(), theirs) for ours, theirs in zip(found, expected, strict=True))
