"""How a command ends when it cannot finish: one message, a status, no traceback and no partial file."""

import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

import click

from ..io.molecules import InvalidMoleculeError

# A shell reports a process that a signal ended as 128 plus the signal's number.
SIGNALLED = 128
SIGPIPE = 13
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Unwind on `kill` as on Ctrl-C, so that unfinished files are removed. Ignored signals stay so."""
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


class TidyGroup(click.Group):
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
