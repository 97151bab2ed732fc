"""Writing a saved library, a piece at a time."""

import json
import os
import pickle
from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import IO, Any

import numpy as np

from ... import backend
from ...data.columns import TEXT, WHOLE, Columns, as_type, type_name
from ...data.container import Container
from ...data.ids import IDS_AT_ONCE, Ids
from ...fingerprints import Fingerprints, bits
from ...fingerprints.planes import to_planes
from ...rows import Vectors
from ...runtime.threads import spans
from ..output import open_output
from ..source import PathLike
from .archive import ArchiveWriter
from .reading import (
    DTYPES,
    MANIFEST,
    MAX_BITS,
    MAX_MANIFEST_BYTES,
    SEGMENT_MULTIPLE,
    SUFFIX,
    VERSION,
    Manifest,
    is_library,
)
from .values import END, HASHES, IDS_PER_OFFSET, array_names, encoded, hashes_of

# A segment is built in memory, and its planes of 32 KB are long enough to read from a disk one by one.
SEGMENT_ROWS, SEGMENT_BYTES = 1 << 18, 64 << 20


def _kind(rows: Container) -> str:
    if isinstance(rows, Vectors):
        return "sparse reals" if rows.is_sparse else "reals"
    return "bits" if isinstance(rows, Fingerprints) else "counts"


def _id_kind(ids: Ids) -> str | None:
    """How these ids are stored: as "text", as "integer", or not at all."""
    if ids is None:
        return None
    types = set(map(type, ids))
    if all(issubclass(kind, str) for kind in types):
        return "text"
    if all(issubclass(kind, Integral) and kind is not bool for kind in types):
        return "integer"
    names = " and ".join(sorted(kind.__name__ for kind in types))
    raise TypeError(f"saved ids must be all strings or all whole numbers, not {names}; use ids=map(str, ids)")


class _ValueWriter:
    """Takes the ids, or a column, a piece at a time."""

    def __init__(self, archive: ArchiveWriter, column: int | None, dtype: np.dtype) -> None:
        values, offsets = array_names(column)
        self._values = archive.growing(values, np.uint8 if dtype == TEXT else dtype)
        self._offsets = archive.growing(offsets, np.uint64) if dtype == TEXT else None
        self._n_rows = 0

    def append(self, values: Any) -> None:
        if self._offsets is None:
            return self._values.append(values)
        text = np.frombuffer(END.join([*encoded(values), b""]), np.uint8)
        starts = np.concatenate([[0], np.flatnonzero(text == END[0]) + 1])[:-1] + self._values.length
        self._offsets.append(starts[-self._n_rows % IDS_PER_OFFSET :: IDS_PER_OFFSET])
        self._values.append(text)
        self._n_rows += len(values)
        return None

    def finish(self) -> None:
        if self._offsets is not None:
            self._offsets.append(np.array([self._values.length]))


class _IdWriter(_ValueWriter):
    def __init__(self, archive: ArchiveWriter, kind: str) -> None:
        super().__init__(archive, None, TEXT if kind == "text" else WHOLE)
        self._hashes = archive.growing(HASHES, np.uint16, is_read_whole=True)

    def append(self, values: Any) -> None:
        try:
            values = values if self._offsets else np.array(list(map(int, values)), np.int64)
        except OverflowError:
            raise ValueError("a saved id must fit in int64, or be a string; use ids=map(str, ids)") from None
        super().append(values)
        self._hashes.append(hashes_of(values if self._offsets else map(str, values.tolist())))


class _ColumnWriter:
    """Only the last piece settles a column's type, so all the pieces wait in a temporary file."""

    def __init__(self, archive: ArchiveWriter, first: Container) -> None:
        self._archive, self._no_rows, self._n_waiting = archive, first.columns.take(slice(0)), 0
        self._waiting = archive.temporary_file() if first.columns else None

    def append(self, piece: Container) -> None:
        self._no_rows = Columns.concatenate([self._no_rows, piece.columns.take(slice(0))])
        if self._waiting:
            for rows in spans(len(piece), IDS_AT_ONCE):
                pickle.dump(piece.columns.take(rows), self._waiting)
                self._n_waiting += 1

    def finish(self) -> dict[str, Any]:
        if not self._waiting:
            return {}
        dtypes = {name: column.dtype for name, column in self._no_rows.stored.items()}
        writers = {name: _ValueWriter(self._archive, number, dtypes[name]) for number, name in enumerate(dtypes)}
        self._waiting.seek(0)
        for _ in range(self._n_waiting):
            for name, column in pickle.load(self._waiting).stored.items():
                writers[name].append(as_type(name, column, dtypes[name]))
        for writer in writers.values():
            writer.finish()
        return {"columns": {name: type_name(dtype) for name, dtype in dtypes.items()}}


class _BitWriter:
    """Gathers rows until they fill a segment."""

    def __init__(self, archive: ArchiveWriter, first: Container) -> None:
        self._archive, self._n_bits, n_words = archive, first.shape[1], bits.n_words(first.shape[1])
        if self._n_bits > MAX_BITS:
            raise ValueError(f"a saved library holds at most {MAX_BITS:,} bits a row; save them as CountFingerprints")
        fitting = min(SEGMENT_ROWS, SEGMENT_BYTES // max(8 * n_words, 1))
        self._size = max(1, fitting // SEGMENT_MULTIPLE) * SEGMENT_MULTIPLE
        self._order, self._runs = archive.growing("order", np.uint32), archive.growing("runs", np.uint32, 2)
        self._waiting: list[np.ndarray] = []
        self._room = self._size

    def append(self, piece: Container) -> None:
        for rows in spans(len(piece), self._size):  # a saved library is read a segment at a time
            words = backend.to_host(piece.without_ids()[rows].arrays[0])
            while len(words):
                self._waiting.append(words[: self._room])
                words, self._room = words[self._room :], max(0, self._room - len(words))
                if not self._room:
                    self._flush()

    def _flush(self) -> None:
        words = self._waiting[0] if len(self._waiting) == 1 else np.concatenate(self._waiting)
        self._waiting, self._room = [], self._size
        planes, order, runs = to_planes(words, self._n_bits)
        self._archive.add(f"planes/{self._order.length // self._size}", planes)
        self._order.append(order)
        self._runs.append(runs)

    def finish(self) -> dict[str, Any]:
        if self._waiting:
            self._flush()
        return {"segment_rows": self._size}


class _ArrayWriter:
    """Writes dense reals as they are, and counts and sparse reals as compressed rows."""

    def __init__(self, archive: ArchiveWriter, first: Container) -> None:
        self._dtype = first.data.dtype.name if isinstance(first, Vectors) else None
        if self._dtype not in (*DTYPES, None):
            raise TypeError(f"{self._dtype} differs between processors, so it cannot be saved; convert to float64")
        self._is_dense = _kind(first) == "reals"
        growing = partial(archive.growing, is_read_whole=True)
        self._values = growing("values", self._dtype or np.uint32, *first.shape[1:] * self._is_dense)
        if not self._is_dense:
            self._indptr, self._keys = growing("indptr", np.int64), growing("keys", np.uint64)
            self._indptr.append(np.zeros(1, np.int64))

    def append(self, piece: Container) -> None:
        arrays: list[Any] = [backend.to_host(array) for array in piece.arrays]
        if self._dtype not in (None, name := arrays[0].dtype.name):
            raise ValueError(f"the parts mix {self._dtype} and {name}; convert them to one dtype")
        if not self._is_dense:
            arrays = [arrays[0].indptr, arrays[0].indices, arrays[0].data] if piece.is_sparse else arrays
            self._indptr.append(arrays[0][1:].astype(np.int64) + self._keys.length)
            self._keys.append(arrays[1])
        self._values.append(arrays[-1])

    def finish(self) -> dict[str, Any]:
        return {"dtype": self._dtype}


class _LibraryWriter:
    def __init__(self, archive: ArchiveWriter, first: Container) -> None:
        self._archive, self._no_rows, self._n_rows = archive, first[:0], 0
        self._rows = (_BitWriter if isinstance(first, Fingerprints) else _ArrayWriter)(archive, first)
        self._id_kind = _id_kind(first.ids and first.ids[:1])
        self._ids = _IdWriter(archive, self._id_kind) if self._id_kind else None
        self._columns = _ColumnWriter(archive, first)

    def append(self, piece: Container) -> None:
        if _kind(piece) != _kind(self._no_rows):
            raise ValueError(f"the parts mix {_kind(self._no_rows)} and {_kind(piece)}; a library holds one kind")
        self._no_rows = self._no_rows.concatenate([self._no_rows, piece[:0]])  # checks the width and the type
        for rows in spans(len(piece), IDS_AT_ONCE):
            ids = None if piece.ids is None else piece.ids[rows]
            if (kind := _id_kind(ids)) != self._id_kind:
                mixed = " and ".join(f"{name or 'no'} ids" for name in (self._id_kind, kind))
                raise ValueError(f"the rows mix {mixed}; give every row a string, or every row a whole number")
            if self._ids and ids:
                self._ids.append(ids)
        self._columns.append(piece)
        self._rows.append(piece)
        self._n_rows += len(piece)

    def finish(self) -> None:
        if self._ids:
            self._ids.finish()
        rows, details = self._no_rows, self._rows.finish() | self._columns.finish()
        manifest = Manifest(VERSION, _kind(rows), self._n_rows, rows.shape[1], rows.fp_type, self._id_kind, **details)
        fields = {name: value for name, value in manifest._asdict().items() if value or name != "columns"}
        text = json.dumps(fields, indent=1).encode()
        if len(text) > MAX_MANIFEST_BYTES or not isinstance(rows.fp_type, str | None):
            raise ValueError("fp_type must be a short string, or None; and the columns' names must be short")
        self._archive.finish(MANIFEST, text)


def _dump(file: IO[bytes], pieces: Iterable[Container], folder: str) -> None:
    with ArchiveWriter(file, folder) as archive:
        writer, widest_empty = None, None
        for piece in pieces:
            if not isinstance(piece, Container):
                raise TypeError(f"a library is made of Fingerprints, CountFingerprints or Vectors, not {type(piece)}")
            if len(piece):
                (writer := writer or _LibraryWriter(archive, piece)).append(piece)
            elif widest_empty is None or piece.shape > widest_empty.shape:
                widest_empty = piece
        if writer is None:
            if widest_empty is None:
                raise ValueError("the library has no pieces")
            writer = _LibraryWriter(archive, widest_empty)
        writer.finish()


def write_library(path: PathLike, pieces: Iterable[Container]) -> None:
    """Save containers of one kind, width and type, with the same columns, as one library, a piece at a time.

    The file appears whole or not at all. Its name must end in .gpusim.

    Examples
    --------
    >>> import gpusim, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "library.gpusim")
    ...     gpusim.io.write_library(path, (gpusim.Vectors([[step, 0.5]]) for step in range(3)))
    ...     gpusim.load(path)
    <Vectors: 3 × 2 features on cpu>
    """
    if not is_library(path):
        raise ValueError(f"the name of a saved library must end in {SUFFIX}, and {os.fspath(path)} does not")
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise ValueError(f"{os.fspath(path)} is a pipe or a device, and a saved library must be a file")
    with open_output(path) as file:
        _dump(file, [pieces] if isinstance(pieces, Container) else pieces, os.path.dirname(os.path.realpath(path)))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could replace the old file with an unfinished one
