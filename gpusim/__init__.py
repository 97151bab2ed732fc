"""Exact, fast similarity of vectors and of clusterings, on NumPy and CuPy."""

from typing import Any

import lazy_loader

from .data.container import Container as _Container
from .old_pickles import register_moved_modules as _register_moved_modules
from .runtime.threads import no_fork as _no_fork

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name != "io"]  # or `import *` would hide Python's own


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _no_fork():
        globals()[name] = _import_name(name)
    return globals()[name]


def _write_library(*arguments: Any) -> None:
    from .io import write_library

    write_library(*arguments)


def _prepare(*arguments: Any) -> None:
    from .neighbors.prepare import prepare

    prepare(*arguments)


# `save` and `prepare` need layers above the containers, so they are connected here, and no import points up.
_Container._write_library, _Container._prepare = _write_library, _prepare
_register_moved_modules()
