"""What jobs need from the process.

`threads` and `processes` share out work, within the cores and memory that `limits` finds, and `progress` reports on
it. `jit` compiles kernels and `pricing` says when to; `intrinsics` and `heaps` are code that many kernels call.
`cards` finds the GPUs, and `disk` reserves room for a mapped result.
"""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the {extra} extra ({error}); install it with: pip install 'gpusim[{extra}]'"
        ) from error
