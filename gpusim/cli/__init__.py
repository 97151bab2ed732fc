"""The `gpusim` command: a thin layer between files and the public functions.

`options`, `inputs`, `filters` and `outputs` hold what the commands share, `candidates` is the library of a search, and
the other files hold the commands. A command that cannot finish ends here, with one message and a status, and with no
traceback or partial file.
"""

import atexit
import gc
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from .. import __version__
from ..io.molecules import InvalidMoleculeError
from .compare import compare
from .libraries import fingerprint, index, info
from .search import search
from .similarity import cluster, histogram, matrix, pick
from .split import split

OBJECTS_BETWEEN_COLLECTIONS = 100_000
# A shell reports a process that a signal ended as 128 plus the signal's number.
SIGNALLED = 128
SIGPIPE = 13
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Unwind on `kill` as on Ctrl-C, so that unfinished files are removed. An ignored signal stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(SIGNALLED + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _message(error: Exception) -> str:
    if isinstance(error, InvalidMoleculeError):
        hint = " If the line is a header, pass --header." * error.may_be_header
        return f"{error}\nCorrect it, or leave such molecules out with --skip-invalid.{hint}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, BrokenExecutor):
        return "a worker process died, which usually means that memory ran out"
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))


class _Commands(click.Group):
    """Turns each failure into one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _signals_as_exits():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(SIGNALLED + signal.SIGINT)
        except BrokenPipeError:
            ctx.exit(SIGNALLED + SIGPIPE)
        except click.exceptions.Exit:
            raise
        except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
            raise click.ClickException(_message(error)) from error


@click.group(
    "gpusim",
    cls=_Commands,
    commands=[cluster, compare, fingerprint, histogram, index, info, matrix, pick, search, split],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="gpusim")
@click.pass_context
def main(context: click.Context) -> None:
    """How alike are these molecules or vectors, and how alike are these clusterings?

    Vectors come as SMILES (.smi, .csv, .tsv), SD files (.sdf), FPS (.fps), NumPy arrays (.npy) or saved libraries
    (.gpusim). Text may be gzipped, and - is standard input.
    Results are tab-separated, on standard output or in the file after -o.
    """
    # Importing Numba makes so many objects that garbage collection would take a third of a short run.
    context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
