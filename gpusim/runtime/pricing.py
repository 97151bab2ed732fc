"""Whether a job is worth a Numba kernel.

A kernel costs nothing once it is loaded, a little to load from the disk cache, and seconds to compile. Jobs go without
it until together they have lost that much time, so the wait never exceeds what not waiting has cost. Time lost
in earlier processes counts towards compiling, through a small ledger beside the cache.
"""

import hashlib
import json
import math
import os
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

ENGINES = ("auto", "gemm", "cpu", "cuda")
# What importing Numba and loading a cached kernel costs. Other prices are multiples of it.
STARTUP_SECONDS = 0.4
LATER_LOAD, SMALL_COMPILE, LARGE_COMPILE = 0.02, 2.0, 7.0
LEDGER_ENTRIES = 256

_lost_seconds: dict[Hashable, float] = {}  # not yet in the ledger
_looked_up: set[Hashable] = set()
_in_use: set[Hashable] = set()
_failed: set[Hashable] = set()
_ledger: dict[str, float] = {}
_is_eager = ContextVar("gpusim_eager", default=False)


class CompileError(RuntimeError):
    """Numba is off or broken, or cannot compile a kernel."""


def engine_name() -> str:
    """The engine that `GPUSIM_ENGINE` asks for."""
    name = os.environ.get("GPUSIM_ENGINE", "").strip().lower() or "auto"
    if name not in ENGINES:
        raise ValueError(f"GPUSIM_ENGINE must be one of {', '.join(ENGINES)}, not {name!r}")
    return name


def _ledger_folders() -> list[Path]:
    """Where Numba tries to cache, in its order."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numba")
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    return [Path(chosen)] if chosen else [Path(__file__).with_name("__pycache__"), user_cache]


def _record(family: Hashable, seconds: float) -> float:
    """Add to the time lost for want of this family's kernels in all processes, and return the total."""
    key, folders = hashlib.sha256(repr(family).encode()).hexdigest()[:16], _ledger_folders()
    for folder in folders:
        with suppress(OSError, ValueError, TypeError):
            _ledger.update(json.loads((folder / "gpusim-ledger.json").read_bytes()))
    if (total := _ledger.get(key, 0.0)) >= LARGE_COMPILE * STARTUP_SECONDS:
        return total
    _ledger[key] = total = _ledger.pop(key, 0.0) + min(seconds, 1e3)
    for folder in folders:
        draft = folder / f"gpusim-ledger.{os.getpid()}.{threading.get_ident()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps(dict(list(_ledger.items())[-LEDGER_ENTRIES:])))
            draft.replace(folder / "gpusim-ledger.json")
            break
        except OSError:
            with suppress(OSError):
                draft.unlink()
    return total


@contextmanager
def eagerly() -> Iterator[None]:
    """Within the block every kernel is worth its wait, and from then on it is in use."""
    token = _is_eager.set(True)
    try:
        yield
    finally:
        _is_eager.reset(token)


def worth_compiling(family: Hashable, seconds: float, compile_price: float = SMALL_COMPILE) -> bool:
    """Whether to use a family of kernels for a job that takes about `seconds` without them."""
    if (engine := engine_name()) == "gemm" or family in _failed:
        return False
    if engine == "cpu" or family in _in_use:
        return True
    lost = _lost_seconds[family] = _lost_seconds.get(family, 0.0) + (math.inf if _is_eager.get() else seconds)
    if lost < STARTUP_SECONDS * (LATER_LOAD if _in_use and family not in _looked_up else 1):
        return False
    _looked_up.add(family)
    if _record(family, _lost_seconds.pop(family, 0.0)) >= compile_price * STARTUP_SECONDS:
        _in_use.add(family)
    return family in _in_use


def fastest(
    family: Hashable,
    seconds: float,
    compiled: Callable[[], Result],
    plain: Callable[[], Result],
    compile_price: float = SMALL_COMPILE,
) -> Result:
    """`compiled()` if its kernels are worth it, and compile. Otherwise `plain()`, which takes about `seconds`."""
    if worth_compiling(family, seconds, compile_price):
        try:
            return compiled()
        except CompileError as error:
            give_up(family, error)
    return plain()


def give_up(family: Hashable, error: CompileError) -> None:
    """Use this family no more. The first failure warns, unless the user turned Numba off."""
    if not _failed and error.__cause__:
        warnings.warn(f"gpusim falls back to slower NumPy calls, since {error}", RuntimeWarning, stacklevel=3)
    _failed.add(family)
