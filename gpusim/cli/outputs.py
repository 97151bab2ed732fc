"""Where results go: files, standard output, pictures, and the progress bar."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import click
import numpy as np

from ..data.columns import NO_COLUMNS, SMILES, Columns, after
from ..io.output import TABLE_SUFFIXES, as_typed, dump_table, naming_write_errors, open_output, require_suffix
from ..io.source import format_suffix
from ..runtime import import_extra
from ..runtime.progress import reporting

PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
SMILES_SUFFIXES = (".smi", ".smiles", ".ism", ".cxsmiles")
ROW_SUFFIXES = (*TABLE_SUFFIXES, *SMILES_SUFFIXES)  # for a command that writes some of a file's rows
PICTURE_INCHES, PICTURE_DPI = (9, 8), 150


def show_progress() -> bool:
    return sys.stderr.isatty()


class Destination:
    """A command's open outputs."""

    def __init__(self, path: str, file: BinaryIO, picture: BinaryIO | None, picture_path: str) -> None:
        self.path, self.file = path, file
        self._picture, self._picture_path = picture, picture_path

    def draw(self, function: Callable[..., object], *arguments: Any, **options: Any) -> None:
        """Save a picture from `gpusim.plot`, if one was asked for. Call this before writing the table."""
        if self._picture is not None:
            from matplotlib.figure import Figure

            figure = Figure(PICTURE_INCHES, PICTURE_DPI, layout="constrained")
            function(*arguments, ax=figure.add_subplot(), **options)
            with naming_write_errors(self._picture_path):
                figure.savefig(self._picture, format=format_suffix(self._picture_path)[1:])
                self._picture.flush()  # a full disk must show before either file is replaced

    @property
    def is_smiles(self) -> bool:
        return format_suffix(self.path) in SMILES_SUFFIXES

    def needs(self, keep: Sequence[str] | None) -> list[str]:
        """The columns to read for `write_table`: those of --keep, and the SMILES for a file of them."""
        names = list(keep or ())
        return [SMILES, *(name for name in names if name.lower() != SMILES)] if self.is_smiles else names

    def write_table(self, table: Mapping[str, np.ndarray], kept: Columns = NO_COLUMNS) -> None:
        """Write a command's own columns, and then the kept ones.

        A file of SMILES starts with those, and has a header only if it holds more than them and the ids.
        """
        cells = {name: as_typed(values) for name, values in kept.items()}
        table = after({SMILES: cells.pop(SMILES), **table} if self.is_smiles else table, cells)
        self.write_columns([] if self.is_smiles and len(table) == 2 else list(table), list(table.values()))

    def write_columns(self, header: list[str], columns: list[np.ndarray]) -> None:
        separator = "," if format_suffix(self.path) == ".csv" else "\t"
        with reporting(show_progress() and self.path != "-", "writing") as advance:
            dump_table(self.file, header, columns, separator, advance)


def _statuses(inputs: list[str]) -> Iterator[os.stat_result]:
    for path in inputs:
        with suppress(OSError):  # a caller in this process may have put a stream of its own at sys.stdin
            yield os.stat(sys.stdin.fileno() if path == "-" else path)


def refuse_overwriting(outputs: list[str], inputs: list[str]) -> None:
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise click.UsageError("-o and --plot name the same file")
    for output in filter(os.path.isfile, outputs):
        if any(os.path.samestat(os.stat(output), status) for status in _statuses(inputs)):
            raise click.UsageError(f"{output} is an input, and would be lost; choose another output")


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        descriptor = sys.stdout.fileno()
    except OSError:  # a caller in this process has put a stream of its own there
        yield sys.stdout.buffer
        return
    # sys.stdout would drop part of a short write under `python -u`, and would report a failed one again at exit.
    with naming_write_errors("standard output"), open(descriptor, "wb", closefd=False) as file:
        yield file


@contextmanager
def destination(
    output: str, *inputs: str | None, plot: str | None = None, suffixes: Sequence[str] = TABLE_SUFFIXES
) -> Iterator[Destination]:
    """Open the outputs before the work, so that a bad path fails at once. They appear if the block ends well.

    `suffixes` are those of the formats that the command writes.
    """
    refuse_overwriting([path for path in (output, plot) if path], list(filter(None, inputs)))
    try:
        require_suffix(output, *suffixes)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if plot is not None and format_suffix(plot) not in PICTURE_SUFFIXES:
        raise click.UsageError(f"the name after --plot must end in one of {', '.join(PICTURE_SUFFIXES)}")
    with ExitStack() as pictures:
        picture = None
        if plot is not None:
            import_extra("matplotlib.figure", "plot", "--plot")
            picture = pictures.enter_context(open_output(plot))
        try:
            with _standard_output() if output == "-" else open_output(output) as file:
                yield Destination(output, file, picture, plot or "")
        except BrokenPipeError:
            pictures.close()  # the picture is whole, though `head` wanted no more of the table
            raise
