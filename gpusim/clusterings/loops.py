"""How long loops run: shared between threads, in steps that Ctrl-C can stop, and compiled when that pays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..backend import Namespace
from ..runtime.jit import Kernel
from ..runtime.threads import get_num_threads, spans

ITEMS_PER_THREAD = 1 << 17  # fewer do not repay waking one
ITEMS_PER_STEP = 1 << 22


def shares(n_items: int, least: int = 0) -> list[slice]:
    """One span of the items for each thread that can have `least` of them."""
    n_shares = n_items // max(least, ITEMS_PER_THREAD)
    return spans(n_items, -(-n_items // min(n_shares, get_num_threads())) if n_shares > 1 else n_items)


def threads_for(xp: Namespace, n_items: int) -> int | None:
    """The `threads` of `run_tasks`, for tasks that each make a few passes over `n_items`.

    Such a task cannot be stopped on another thread, so long ones stay on the thread that sees Ctrl-C.
    """
    return None if xp is np and ITEMS_PER_THREAD // 2 <= n_items <= 2 * ITEMS_PER_STEP else 1


def bind(kernel: Kernel, python_seconds: float, *arguments: Any) -> Callable[..., Any]:
    """The kernel, or its Python form, with its leading arguments: int64 vectors and named tuples of them."""
    function = kernel.if_worthwhile(python_seconds)
    return partial(function, *(map(_for_python, arguments) if function is kernel.python else arguments))


def _for_python(argument: Any) -> Any:
    # A memoryview gives Python's integers, several times faster than an array gives NumPy's.
    return argument.data if isinstance(argument, np.ndarray) else type(argument)(*map(_for_python, argument))
