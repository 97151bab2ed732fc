"""The dispatch layer: which array module does the work, and how arrays get there and back.

Rules:

- Recognising an array looks only at frameworks already imported, so a broken CuPy cannot break the CPU path.
- CuPy is imported when the user passes a device array, asks for "cuda", or has a job large enough for a GPU.
- Only this file decides when "auto" takes a GPU (`place`), when a job is refused for its size (`require_room`),
  and whether something may be held whole (`fits`).
- Code above this layer takes its array module from `namespace` or `Placement.xp`, and never imports CuPy.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from .runtime import cards, limits
from .runtime.cards import Card, current_card
from .runtime.cards import DeviceOption as DeviceOption
from .runtime.cards import device_name as device_name
from .runtime.cards import gpu_problem as gpu_problem
from .runtime.cards import require_gpu as require_gpu
from .runtime.threads import blas_call

Array = np.ndarray  # or a cupy.ndarray, which has no types of its own and is checked as this one
CardArray = Any  # where code calls what only a cupy.ndarray has
MaybeNone = Any  # as in typeshed: `Array | MaybeNone` is None only in a state that callers know of
Matrix = Any  # an `Array`, or a SciPy sparse one
Namespace = ModuleType  # numpy or cupy


DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
# Cautious estimates, for "auto": pageable copies over PCIe, a call's launches, and starting CuPy.
COPY_BYTES_PER_SECOND = 8e9
GPU_CALL_SECONDS = 1e-3
GPU_STARTUP_SECONDS = 1.0
# `cupy.asarray` copies through pinned memory of the array's size, and keeps that memory.
STAGED_BYTES = 128 << 20
# The share of the free memory that caches and copies may take, where they are only for speed.
SPARE_SHARE = 1 / 2
# Asking a card for its free memory takes about as long as moving this much.
UNCHECKED_CARD_BYTES = 1 << 20
# "auto" wants this much room on a card beside the input and its layout, or else enough to take the input in pieces.
WORKSPACE_BYTES, STREAMING_BYTES = 128 << 20, 1 << 30

_forgone_seconds = 0.0  # what a GPU that had already started would have saved so far


def on_device(array: Any) -> bool:
    """Whether this is a CuPy array."""
    return type(array) is not np.ndarray and isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def namespace(array: Any) -> Namespace:
    """The array module that `array` belongs to."""
    return sys.modules["cupy"] if on_device(array) else np


def is_sparse(value: Any) -> bool:
    """Whether this is a SciPy sparse array or matrix."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def _imported(value: Any) -> Any:
    """Another framework's array as CuPy's if it is on one GPU, and otherwise as something that NumPy reads."""
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if str(getattr(value, "dtype", "")).endswith("bfloat16"):  # NumPy has no such type
        value = value.float() if hasattr(value, "float") else value.astype("float32")
    try:
        kind, number = value.__dlpack_device__()
    except BufferError:  # sharded over several devices, which `numpy.asarray` gathers
        return value
    if kind in DLPACK_CUDA_DEVICES:
        cupy = require_gpu(f"cuda:{number}")
        with cupy.cuda.Device(number):
            return cupy.from_dlpack(value)
    return value if hasattr(value, "__array__") else np.from_dlpack(value)


def _stacked(rows: list[Array]) -> Array:
    placement = place("auto", *rows)
    with placement.active():
        return placement.home.stack([placement.deliver(row) for row in rows])


def _converted(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values; fill or drop them")
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        value = _imported(value)
    try:
        return value if on_device(value) else np.asarray(value)
    except (TypeError, RuntimeError):  # such as rows on a GPU, which NumPy may not read
        if not isinstance(value, list | tuple):
            raise
        rows = [as_array(row, name) for row in value]
        if all(row.shape == rows[0].shape for row in rows):
            return _stacked(rows)
    except ValueError:
        pass
    raise ValueError(f"{name} is not a rectangular array: its rows must have one length")


def as_array(value: Any, name: str) -> Array:
    """`value` as a NumPy or CuPy array, where it lives, without a copy if it has a buffer. Any dtype passes."""
    array = value if type(value) is np.ndarray or on_device(value) else _converted(value, name)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        with place("auto", array).active():
            return array.astype(np.float32)
    return array


def as_scalar(value: Any) -> Any:
    """The NumPy scalar in a 0-d array of any framework. Any other value comes back as it is.

    CuPy gives a 0-d array wherever NumPy gives a scalar, so every argument that takes a number passes here.
    """
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        return to_host(as_array(value, "a 0-d array"))[()]
    return value


def to_host(array: Array) -> np.ndarray:
    """The array in host memory."""
    return cast(CardArray, array).get() if on_device(array) else array


def move(array: Array, xp: Namespace) -> Array:
    """The array on `xp`, copied only if it lives elsewhere."""
    if xp is np or on_device(array):
        return to_host(array) if xp is np else xp.asarray(array)
    if array.dtype == np.longdouble:  # CuPy has no such type
        array = array.astype(np.float64)
    if array.nbytes <= STAGED_BYTES or not array.dtype.isnative:
        return xp.asarray(array)
    target = xp.empty(array.shape, array.dtype, "F" if array.flags.f_contiguous else "C")
    target.set(array)
    xp.cuda.get_current_stream().synchronize()
    return target


def to_device(array: Array, device: DeviceOption) -> Array:
    """The array on "cpu", on "cuda:N", or on "cuda", which is any GPU. It is copied only if it lives elsewhere."""
    if device is None or (name := device_name(device)) == "auto":
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if on_device(array) and name in ("cuda", f"cuda:{cast(CardArray, array).device.id}"):
        return array
    placement = place(name)
    with placement.active():
        return move(to_host(array), placement.xp)


def flushes(array: Array) -> bool:
    """Whether CuPy reads this array's values below 1.2e-38 as zero, even to cast or compare them."""
    return array.dtype == np.float32 and on_device(array)


@cache
def _widening_kernel() -> Callable[[Array], Array]:
    # A subnormal float32 is its low 23 bits times 2**-149. This needs no PTX, so it also compiles under ROCm.
    exact_cast = """
        const int size = bits & 0x7fffffff;
        wide = size >> 23 ? (double)__int_as_float(bits) : (bits < 0 ? -1 : 1) * 1.401298464324817e-45 * size"""
    return sys.modules["cupy"].ElementwiseKernel("int32 bits", "float64 wide", exact_cast, "gpusim_widen")


def widened(array: Array) -> Array:
    """The array as float64, with its subnormal values kept."""
    return _widening_kernel()(array.view(np.int32)) if flushes(array) else array.astype(np.float64, copy=False)


def matmul(a: Matrix, b: Matrix, out: Array | None = None) -> Array:
    """`a @ b.T` for float32 or float64 matrices, in their full precision. With a sparse one there is no `out`."""
    if not type(a) is type(b) is np.ndarray and (is_sparse(a) or is_sparse(b)):
        dots = a @ b.T
        return dots.toarray(order="C") if is_sparse(dots) else np.ascontiguousarray(dots)
    xp = namespace(a)
    if xp is np:
        with blas_call(len(a) * b.size, a.size + b.size):
            return np.matmul(a, b.T, out=out)
    if a.dtype != np.float32 or not (a.size and b.size):
        return xp.matmul(a, b.T, out=out)
    # CUPY_TF32=1 cuts the inputs of cupy.matmul to 11 bits, but leaves plain SGEMM alone.
    out = xp.empty((len(a), len(b)), np.float32) if out is None else out
    return import_module("cupy.cublas").gemm("N", "T", a, b, out)


def row_dots(a: Array, b: Array) -> Array:
    """The dot product of each row of `a` with the same row of `b`, or of two 1-D NumPy arrays."""
    if a.ndim > 1 and not type(a) is type(b) is np.ndarray:
        return (a * b).sum(axis=1)
    with blas_call(a.shape[-1], a.size):
        # vdot never warns of overflow, so a score of two vectors needs no slow `errstate`.
        return np.vdot(a, b) if a.ndim == 1 else np.vecdot(a, b)


def free_memory(xp: Namespace) -> float:
    """The bytes that `xp` can still allocate: on the host, or on the current GPU."""
    if xp is np:
        return limits.available_memory()
    pool = xp.get_default_memory_pool()
    free = xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def require_room(xp: Namespace, n_bytes: int, what: str, advice: str) -> None:
    """Refuse `what` if `n_bytes` cannot be allocated with `xp`."""
    if n_bytes > limits.UNCHECKED_BYTES:
        limits.require_memory(n_bytes, what, advice, free_memory(xp))


def n_that_fit(xp: Namespace, count: int, bytes_each: int) -> int:
    """How many of `count` things may be held at once with `xp`, where taking them in parts is only slower."""
    if count * bytes_each <= (limits.UNCHECKED_BYTES if xp is np else UNCHECKED_CARD_BYTES):
        return count
    return int(min(count, SPARE_SHARE * free_memory(xp) / bytes_each))


def card_chunk(xp: Namespace, most: int, bytes_each: int) -> int:
    """How many elements to take at a time on a card: `most`, or fewer if they and their temporaries do not fit."""
    return max(1, n_that_fit(xp, most, bytes_each))


def fits(xp: Namespace, n_bytes: int) -> bool:
    """Whether `n_bytes` may be held whole with `xp`. They include what the caller will derive from them."""
    return n_that_fit(xp, 1, n_bytes) == 1


@contextmanager
def _on_card(card: Any) -> Iterator[None]:
    """Make `card` current, with the caller's stream: CuPy's current one, or if that is the default, PyTorch's."""
    cuda, torch = sys.modules["cupy"].cuda, sys.modules.get("torch")
    with cuda.Device(card.id):
        ours = cuda.get_current_stream()
        handle = torch and torch.cuda.is_initialized() and torch.cuda.current_stream(card.id).cuda_stream
        if not handle or handle == ours.ptr:
            yield
            return
        theirs = cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        # Either library may have made the input, and either may next read the result or reuse the input's memory.
        used, other = (ours, theirs) if ours.ptr else (theirs, ours)
        used.wait_event(other.record())
        try:
            with used:
                yield
        finally:
            other.wait_event(used.record())


@dataclass(frozen=True)
class Placement:
    """Where one call computes (`xp`), and where its results belong (`home`)."""

    xp: Namespace
    home: Namespace
    card: Any = None  # the cupy.cuda.Device that holds the inputs, or that the caller named

    def active(self) -> AbstractContextManager[object]:
        """The context to compute in: on that card, and on the caller's stream."""
        return nullcontext() if self.card is None else _on_card(self.card)

    def deliver(self, array: Array) -> Array:
        """A result, moved to where the input lives."""
        return move(array, self.home)


HOST = Placement(np, np)


class Cost(NamedTuple):
    """Estimates for a job on host input, by which "auto" chooses its device."""

    cpu_seconds: float
    card_seconds: Callable[[Card], float]
    copied_bytes: float  # to the card and back
    input_bytes: int


def _repays_gpu(cost: Cost) -> bool:
    """Whether the current GPU has room for the job and is faster, copies included.

    CuPy is started only once the time that a card could have saved exceeds its start-up.
    """
    global _forgone_seconds
    saving = cost.cpu_seconds - GPU_CALL_SECONDS - 2 * cost.copied_bytes / COPY_BYTES_PER_SECOND
    if saving <= 0:
        return False
    _forgone_seconds += saving
    if not (cards.has_started() or _forgone_seconds > GPU_STARTUP_SECONDS) or gpu_problem():
        return False
    cupy = sys.modules["cupy"]
    room = min(2 * cost.input_bytes + WORKSPACE_BYTES, STREAMING_BYTES)
    return cost.card_seconds(current_card(cupy)) < saving and fits(cupy, room)


def place(device: DeviceOption, *arrays: Any, cost: Cost | None = None) -> Placement:
    """Choose where to work on `arrays`. Under "auto", host input goes to a GPU only if its `cost` says so."""
    name = device_name(device)
    holders = [array.device for array in arrays if on_device(array)]
    if holders:
        if any(card.id != holders[0].id for card in holders):
            raise ValueError("the inputs are on different GPUs; move them to one")
        if cards.card_number(name) not in (None, holders[0].id):
            raise ValueError(f'device is "{name}", but the input is on cuda:{holders[0].id}; move it there first')
        cupy = sys.modules["cupy"]
        return Placement(np if name == "cpu" else cupy, cupy, holders[0])
    if name == "auto" and cost and _repays_gpu(cost):
        name = "cuda"
    if name in ("auto", "cpu"):
        return HOST
    cupy = require_gpu(name)
    return Placement(cupy, np, None if name == "cuda" else cupy.cuda.Device(cards.card_number(name)))


def residence(device: DeviceOption, n_bytes: int) -> str:
    """The device on which to keep `n_bytes` of host data that will serve many calls with this `device`."""
    placement = place(device, cost=Cost(math.inf, lambda card: 0, 0, 0))
    with placement.active():
        if placement is HOST or not fits(placement.xp, n_bytes):
            return "cpu"
    return "cuda" if placement.card is None else f"cuda:{placement.card.id}"
