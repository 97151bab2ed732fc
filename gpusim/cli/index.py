"""`gpusim index`."""

import math
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from ..container import Container
from ..fingerprints import Fingerprints, bits
from ..io.saved import SUFFIX, is_library, write_library
from ..rows import Vectors
from ..rows.vectors import require_finite
from ..runtime.threads import spans
from .inputs import InputFiles, VectorFile, input_options
from .options import INPUT
from .outputs import refuse_overwriting

MAPPED_FORMATS = ("npy", "gpusim")
PACKED_ELEMENTS = 1 << 26


def _chunks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((rows.start, array[rows]) for rows in bits.row_chunks(array, array.shape[1]))


def _may_be_bits(rows: Container | np.ndarray) -> bool:
    if isinstance(rows, np.ndarray):
        return all(bits.as_bits(chunk) is not None for _, chunk in _chunks(rows))
    return isinstance(rows, Fingerprints)


def _containers(file: VectorFile, as_bits: bool) -> Iterator[Container]:
    path, rows = file
    if isinstance(rows, Container):
        yield rows
    elif as_bits:
        parts = spans(len(rows), PACKED_ELEMENTS // max(1, rows.shape[1])) or [slice(0)]
        yield from (Fingerprints.from_dense(rows[part]) for part in parts)
    else:
        for first_row, chunk in _chunks(rows):
            require_finite(chunk, "the array", first_row)
        yield Vectors.borrowed(rows, path)


class _Pieces:
    """The files' rows as containers of one kind, with ids of one kind. Mapped files are looked at first, to choose."""

    def __init__(self, files: InputFiles, paths: tuple[str, ...]) -> None:
        self.files, self.paths, self.current = files, paths, ""
        self.as_bits, id_types = True, set[type]()
        self.held: dict[str, VectorFile] = {}  # the others are opened again, since there may be thousands
        for path in paths:
            if files.formats[path] not in MAPPED_FORMATS:
                id_types.add(str)
                continue
            file = files.whole(path)
            self.as_bits = self.as_bits and _may_be_bits(file.rows)
            id_types.update(map(type, (getattr(file.rows, "ids", None) or ())[:1]))
            if not (files.is_file(path) and len(file.rows)):  # a pipe is read once, and an empty file warns once
                self.held[path] = file
        self.id_type = str if str in id_types else int if id_types else None

    def __iter__(self) -> Iterator[Container]:
        start = 0
        for path in self.paths:
            size = math.inf if self.files.formats[path] in MAPPED_FORMATS else None
            for file in [self.held[path]] if path in self.held else self.files.pieces(path, size):
                self.current = file.path
                for rows in _containers(file, self.as_bits):
                    yield from self._with_ids(rows, start)
                    start += len(rows)
                self.current = ""

    def _with_ids(self, rows: Container, start: int) -> Iterator[Container]:
        """Rows that have no ids, beside others that do, take their number in the library."""
        ids = range(start, start + len(rows)) if rows.ids is None else rows.ids
        if self.id_type is None or not ids or (rows.ids and isinstance(ids[0], self.id_type)):
            yield rows
            return
        for span in spans(len(rows), getattr(rows, "segment_rows", 1 << 18)):
            piece = rows.without_ids()[span]
            piece.ids = list(map(self.id_type, ids[span]))
            yield piece


@click.command()
@click.argument("paths", metavar="FILE...", type=INPUT, nargs=-1, required=True)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, readable=False), required=True, help="The .gpusim file."
)
@input_options
def index(paths: tuple[str, ...], output: str, **reading: Any) -> None:
    """Save the rows of one or more files as a library, which every command opens at once.

    They may be larger than memory. Arrays of 0 and 1 are saved as bits.
    """
    if not is_library(output):
        raise click.UsageError(f"the name after -o must end in {SUFFIX}")
    refuse_overwriting([output], list(paths))
    pieces = _Pieces(InputFiles(reading, *paths), paths)
    try:
        write_library(output, pieces)
    except (ValueError, TypeError) as error:
        if type(error) not in (ValueError, TypeError) or not pieces.current:
            raise
        raise ValueError(f"{pieces.current}: {error}") from None
