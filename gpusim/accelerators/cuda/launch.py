"""The one way to run a kernel: every argument checked, and the kernel itself checked on first use."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...backend import CardArray, Namespace
from ...metrics import Metric
from ...runtime.cards import current_card
from ...runtime.pricing import engine_name
from . import source

WARP, PLAIN_THREADS = 32, 256
ALL_PAIRS, NOT_OWN, UPPER_TRIANGLE = range(3)  # as in kernels/region.cuh

_verdicts: dict[tuple[Namespace, int, "CudaKernel"], bool] = {}


class Strided(NamedTuple):
    """An array that need not be contiguous, since the kernel is given its strides too."""

    array: CardArray


@dataclass(frozen=True)
class CudaKernel:
    """One variant of the kernel in kernels/`name`.cu. It compiles when first launched."""

    name: str
    prelude: str = ""

    @classmethod
    @lru_cache(1024)
    def of(cls, name: str, metric: Metric | None = None, on_bits: bool = True, **settings: Any) -> "CudaKernel":
        return cls(name, source.prelude(settings, metric, on_bits))

    @property
    def text(self) -> str:
        return f"{self.prelude}\n{source.body(self.name)}"

    def launch(self, xp: Namespace, blocks: int, threads: int, /, **arguments: Any) -> None:
        """Queue the kernel on the current stream. A struct is given as a dict, and a null pointer as None.

        CuPy itself checks no type, stride or device.
        """
        function, parameters = _load(xp, self)
        values = _checked_all(xp, xp.cuda.Device().id, self.name, parameters, arguments)
        function((blocks,), (threads,), tuple(map(_as_passed, parameters, values)))

    def launch_each(self, xp: Namespace, n_threads: int, /, **arguments: Any) -> None:
        """Launch at least `n_threads` threads that work alone."""
        self.launch(xp, -(-n_threads // PLAIN_THREADS), PLAIN_THREADS, **arguments)

    def launch_warps(self, xp: Namespace, n_warps: int, /, **arguments: Any) -> None:
        """Launch at least `n_warps` warps that work alone."""
        self.launch_each(xp, n_warps * WARP, **arguments)

    def passes(self, xp: Namespace, check: Callable[[], bool]) -> bool:
        """Whether this kernel works on the current card, as its first `check()` in this process found."""
        if engine_name() == "gemm" or not current_card(xp).runs_cuda:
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


def _as_passed(parameter: source.Parameter, value: Any) -> Any:
    """A checked value as CuPy takes it: a struct as an array of one record, and an address as an unsigned integer."""
    if parameter.members:
        return np.array([value], parameter.dtype)
    return np.uintp(value) if parameter.is_array else value


def _checked_all(
    xp: Namespace, card: int, owner: str, parameters: Sequence[source.Parameter], given: Mapping[str, Any]
) -> tuple[Any, ...]:
    if given.keys() != {parameter.name for parameter in parameters}:
        raise TypeError(f"{owner} takes {[parameter.name for parameter in parameters]}")
    return tuple(_checked(xp, card, parameter, given[parameter.name]) for parameter in parameters)


def _checked(xp: Namespace, card: int, parameter: source.Parameter, value: Any) -> Any:
    """A number in its C type, an array's address, or a tuple of those."""
    name, dtype, is_array, members = parameter
    if members:
        return _checked_all(xp, card, name, members, value)
    if not is_array:
        if dtype.kind != "f" and not isinstance(value, int):  # NumPy refuses only a Python int that overflows
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        return dtype.type(value)
    if value is None:
        return 0
    array = value.array if isinstance(value, Strided) else value
    if not isinstance(array, xp.ndarray) or array.dtype != dtype:
        raise TypeError(f"{name} must be a CuPy array of {dtype}")
    if (array is value and not array.flags.c_contiguous) or array.data.ptr % dtype.itemsize:
        raise ValueError(f"{name} must be C-contiguous and aligned")
    if array.device.id != card:
        raise ValueError(f"{name} is on GPU {array.device.id}, but the current one is {card}")
    return array.data.ptr


def formula_struct(metric: Metric, n_features: int) -> dict[str, float]:
    """The `Formula` of formula.cuh. Rows of no features score as zero rows do."""
    values = max(1, n_features), *metric.parameters, 0, 0
    return dict(zip(("width", "first_weight", "second_weight"), values, strict=False))


def region_struct(rows: slice, columns: slice, pairs: int = ALL_PAIRS) -> dict[str, int]:
    """The `Region` of region.cuh."""
    ends = {"first_row": rows.start, "end_row": rows.stop, "first_column": columns.start, "end_column": columns.stop}
    return ends | {"pairs": pairs}


def same(found: Any, expected: Any) -> bool:
    """Whether each device array in `found` equals its host array in `expected`."""
    return all(np.array_equal(ours.get(), theirs) for ours, theirs in zip(found, expected, strict=True))
