"""Numba kernels that are imported, compiled and cached on first need.

Numba's own cache checks only the kernel's file, and lets two processes that compile different signatures of
one function overwrite each other's code. So each signature is cached as a function of its own, named by a
hash of the signature, the processor and the source. That is the kernel's own folder and this one, so a kernel
may call code from nowhere else.

Kernels run without the GIL and without Numba's allocator: they take C-contiguous arrays, numbers, tuples of
those and `Constant`s, and return numbers. The caller allocates.
"""

import hashlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from pickle import UnpicklingError
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from . import pricing
from .threads import no_fork

Function = TypeVar("Function", bound=Callable[..., Any])

# Each formula adds files to the cache. When a folder has more than this, the oldest are deleted.
MAX_CACHED_FILES = 600
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
HELPER_OPTIONS = {**OPTIONS, "forceinline": True}

_lock = threading.RLock()
_unregistered: list[Callable[..., Any]] = []


def helper(function: Function) -> Function:
    """Mark a plain function as callable from kernels. It stays an ordinary Python function."""
    _unregistered.append(function)
    return function


class Constant:
    """A kernel argument that is fixed at compile time: intrinsics read it as `argument_type.value`."""

    def __init__(self, value: Hashable) -> None:
        with importing_kernels():
            from .intrinsics import ConstantType

        self._numba_type_ = ConstantType(value)


constant = cache(Constant)


def _kinds(arguments: tuple[Any, ...]) -> Hashable:
    """A cache key that is quicker than `numba.typeof`: arguments with equal keys have equal types."""
    kinds: list[Any] = [type(arguments)]
    for argument in arguments:
        kind = type(argument)
        if kind is int:
            kinds.append(kind)
        elif isinstance(argument, np.ndarray):
            kinds += argument.dtype, argument.ndim, argument.flags.num
        elif isinstance(argument, tuple):
            kinds.append(_kinds(argument))
        else:
            kinds.append(argument if kind is Constant else kind)
    return tuple(kinds)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


@cache
def _source_digest(folder: Path) -> str:
    files = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return _digest(b"".join(file.read_bytes() for file in files))


def _prune(cache_folder: Path, source: str) -> None:
    """Delete kernels compiled from other versions of the source, and the oldest if there are too many."""
    with suppress(OSError):  # another process got there first
        files = sorted(cache_folder.glob("*.nb[ci]"), key=lambda file: file.stat().st_mtime)
        kept = [file for file in files if source in file.name][-MAX_CACHED_FILES:]
        for file in set(files).difference(kept):
            file.unlink()


def _compile(function: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    import numba
    from numba.core.registry import cpu_target
    from numba.extending import register_jitable

    while _unregistered:
        register_jitable(**HELPER_OPTIONS)(_unregistered.pop())
    source = _source_digest(Path(function.__code__.co_filename).parent)
    target = _digest(repr((signature, cpu_target.target_context.codegen().magic_tuple())).encode())
    variant = FunctionType(function.__code__, function.__globals__)
    variant.__qualname__ = f"{function.__name__}_{source}_{target}"
    try:
        dispatcher = numba.njit(variant, nogil=True, cache=True, **OPTIONS)
        compiled = dispatcher.compile(signature)
    except (RuntimeError, OSError, EOFError, UnpicklingError):  # the cache is read-only, full or damaged
        return numba.njit(variant, nogil=True, **OPTIONS).compile(signature)
    if dispatcher.stats.cache_misses:
        _prune(Path(dispatcher.stats.cache_path), source)
    return compiled


@contextmanager
def importing_kernels() -> Iterator[None]:
    """A block that imports Numba, or code that extends it. Any failure there becomes a `CompileError`.

    That code uses names that are private to Numba, which a new release may drop.
    """
    try:
        with no_fork():
            import numba

            if not numba.config.DISABLE_JIT:
                yield
                return
    except Exception as error:
        raise pricing.CompileError(f"Numba is broken or too new: {error!r}") from error
    raise pricing.CompileError("NUMBA_DISABLE_JIT is set")


class Kernel:
    """Decorator: calling the result runs the function compiled, or raises a `CompileError`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.python = function
        self._by_kind: dict[Hashable, Callable[..., Any]] = {}
        self._by_signature: dict[Hashable, Callable[..., Any]] = {}

    def _compiled(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        with importing_kernels():
            from numba import typeof

        with no_fork(), _lock:
            signature = tuple(map(typeof, arguments))
            if signature not in self._by_signature:
                try:
                    self._by_signature[signature] = _compile(self.python, signature)
                except Exception as error:
                    cause = f"its {self.python.__name__} kernel does not compile: {error}"
                    raise pricing.CompileError(cause) from error
            return self._by_signature[signature]

    def __call__(self, *arguments: Any) -> Any:
        kind = _kinds(arguments)
        if (compiled := self._by_kind.get(kind)) is None:
            compiled = self._by_kind[kind] = self._compiled(arguments)
        return compiled(*arguments)

    def or_python(self, *arguments: Any) -> Any:
        """Run the function compiled, or as plain Python if it does not compile."""
        compiled, plain = partial(self, *arguments), partial(self.python, *arguments)
        return pricing.fastest(self.python.__qualname__, math.inf, compiled, plain)

    def if_worthwhile(self, seconds: float) -> Callable[..., Any]:
        """This kernel, or its plain function if a job of about `seconds` is not `worth_compiling`."""
        return self.or_python if pricing.worth_compiling(self.python.__qualname__, seconds) else self.python
