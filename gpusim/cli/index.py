"""`gpusim index`."""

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
        self.mapped = {path: files.whole(path) for path in paths if files.formats[path] in MAPPED_FORMATS}
        self.as_bits = all(_may_be_bits(file.rows) for file in self.mapped.values())
        id_types = {type(ids[0]) for file in self.mapped.values() if (ids := getattr(file.rows, "ids", None))}
        has_text = str in id_types or not self.mapped.keys() >= set(paths)
        self.id_type = str if has_text else int if id_types else None

    def __iter__(self) -> Iterator[Container]:
        start = 0
        for path in self.paths:
            for file in [self.mapped[path]] if path in self.mapped else self.files.pieces(path):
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
