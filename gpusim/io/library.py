"""Saved libraries: any container in one .gpusim file, which is mapped into memory. docs/libraries.md has the format."""

import json
import os
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np

from .. import backend
from ..container import Container
from ..fingerprints import CountFingerprints, Fingerprints, bits
from ..fingerprints.counted import UNFOLDED
from ..fingerprints.planes import MappedFingerprints, Segment, to_planes
from ..rows import Vectors
from ..runtime.progress import ProgressOption, reporting
from ..runtime.threads import spans
from .archive import ArchiveWriter, MappedArchive
from .atomic import open_output
from .saved_ids import IDS_AT_ONCE, IdWriter, kind_of, read_ids
from .source import FileFormatError, PathLike

SUFFIX, MANIFEST, VERSION = ".gpusim", "gpusim.json", 1
MAX_MANIFEST_BYTES = 1 << 20
KINDS = ("bits", "counts", "reals", "sparse reals")
DTYPES = (
    "bool",
    *(f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
)
# A segment is built in memory, and its planes of 32 KB are long enough to read from a disk one by one.
SEGMENT_ROWS, SEGMENT_BYTES, SEGMENT_GRAIN = 1 << 18, 64 << 20, 512
MAX_BITS = 2**31 - 1
CHECKED_ENTRIES = 1 << 20


class Manifest(NamedTuple):
    version: int
    kind: str
    rows: int
    width: int
    fp_type: str | None
    ids: str | None
    dtype: str | None = None  # of reals
    segment_rows: int | None = None  # of bits


def _kind(rows: Container) -> str:
    if isinstance(rows, Vectors):
        return "sparse reals" if rows.is_sparse else "reals"
    return "bits" if isinstance(rows, Fingerprints) else "counts"


class _BitWriter:
    """Gathers rows until they fill a segment."""

    def __init__(self, archive: ArchiveWriter, first: Container) -> None:
        self._archive, self._n_bits, n_words = archive, first.shape[1], bits.n_words(first.shape[1])
        if self._n_bits > MAX_BITS:
            raise ValueError(f"a saved library holds at most {MAX_BITS:,} bits a row; save them as CountFingerprints")
        fitting = min(SEGMENT_ROWS, SEGMENT_BYTES // max(8 * n_words, 1))
        self._size = max(1, fitting // SEGMENT_GRAIN) * SEGMENT_GRAIN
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
        self._values = archive.growing("values", self._dtype or np.uint32, *first.shape[1:] * self._is_dense)
        if not self._is_dense:
            self._indptr, self._keys = archive.growing("indptr", np.int64), archive.growing("keys", np.uint64)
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
        self._id_kind = kind_of(first.ids and first.ids[:1])
        self._ids = IdWriter(archive, self._id_kind) if self._id_kind else None

    def append(self, piece: Container) -> None:
        if _kind(piece) != _kind(self._no_rows):
            raise ValueError(f"the parts mix {_kind(self._no_rows)} and {_kind(piece)}; a library holds one kind")
        self._no_rows = self._no_rows.concatenate([self._no_rows, piece[:0]])  # checks the width and the type
        for rows in spans(len(piece), IDS_AT_ONCE):
            ids = None if piece.ids is None else piece.ids[rows]
            if (kind := kind_of(ids)) != self._id_kind:
                mixed = " and ".join(f"{name or 'no'} ids" for name in (self._id_kind, kind))
                raise ValueError(f"the rows mix {mixed}; give every row a string, or every row a whole number")
            if self._ids and ids:
                self._ids.append(ids)
        self._rows.append(piece)
        self._n_rows += len(piece)

    def finish(self) -> None:
        if self._ids:
            self._ids.finish()
        rows, details = self._no_rows, self._rows.finish()
        manifest = Manifest(VERSION, _kind(rows), self._n_rows, rows.shape[1], rows.fp_type, self._id_kind, **details)
        text = json.dumps(manifest._asdict(), indent=1).encode()
        if len(text) > MAX_MANIFEST_BYTES or not isinstance(rows.fp_type, str | None):
            raise ValueError("fp_type must be a short string, or None")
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
    """Save containers of one kind, width and type as one library, holding one piece at a time in memory.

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
        os.fsync(file.fileno())  # or a power cut could leave a sound directory over bits that never arrived


def is_library(path: PathLike) -> bool:
    """Whether this is the name of a saved library."""
    return os.fspath(path).lower().endswith(SUFFIX)


def _is_count(value: object, most: int) -> bool:
    return type(value) is int and 0 <= value <= most


def read_manifest(archive: MappedArchive) -> Manifest:
    if MANIFEST not in archive:
        raise archive.foreign()
    text = archive.checked(MANIFEST, most=MAX_MANIFEST_BYTES).tobytes()
    try:
        manifest = Manifest(*map(json.loads(text).get, Manifest._fields))
    except (ValueError, RecursionError, AttributeError):
        raise archive.damaged(f"{MANIFEST} is not a JSON object") from None
    if type(manifest.version) is int and manifest.version > VERSION:
        cause = f"the library has format version {manifest.version}, and this gpusim reads up to {VERSION}; upgrade it"
        raise FileFormatError(archive.path, None, cause)
    has_bits, size = manifest.kind == "bits", manifest.segment_rows
    for field, is_valid in {
        "version": manifest.version == VERSION,
        "kind": manifest.kind in KINDS,
        "rows": _is_count(manifest.rows, 2**48),
        "width": _is_count(manifest.width, MAX_BITS if has_bits else 2**48 if manifest.kind == "reals" else UNFOLDED),
        "fp_type": isinstance(manifest.fp_type, str | None),
        "ids": manifest.ids in ("text", "integer", None),
        "dtype": manifest.dtype in DTYPES or manifest.kind in ("bits", "counts"),
        "segment_rows": not has_bits or (_is_count(size, 2**31) and size and not size % SEGMENT_GRAIN),
    }.items():
        if not is_valid:
            raise archive.damaged(f"its {field} is {getattr(manifest, field)!r:.40}")
    return manifest


def _segments(archive: MappedArchive, n_rows: int, n_bits: int, size: int) -> list[Segment]:
    order = archive.array("order", np.uint32, n_rows)
    archive.checked("runs.npy")
    runs = archive.array("runs", np.uint32, None, 2).astype(np.int64)
    starts = np.concatenate([[0], runs[:, 1].cumsum()])
    segments = []
    if starts[-1] != n_rows or not runs[:, 1].all() or (runs[:, 0] > n_bits).any():
        raise archive.damaged("the runs do not fit the rows")
    for number, rows in enumerate(spans(n_rows, size)):
        first, stop = starts.searchsorted([rows.start, rows.stop])
        if starts[stop] != rows.stop or (np.diff(runs[first:stop, 0]) <= 0).any():
            raise archive.damaged("the runs do not fit the segments")
        planes = archive.array(f"planes/{number}", np.uint64, n_bits, bits.n_words(rows.stop - rows.start))
        segments.append(Segment(planes, order[rows], runs[first:stop], archive))
    return segments


def _compressed_rows(archive: MappedArchive, manifest: Manifest) -> tuple[np.ndarray, ...]:
    """Checked in full, as SciPy and the kernels follow indices without looking."""
    indptr, keys = archive.array("indptr", np.int64, manifest.rows + 1), archive.array("keys", np.uint64, None)
    values = archive.array("values", "uint32" if manifest.kind == "counts" else str(manifest.dtype), len(keys))
    for array in (indptr, keys, values):
        archive.read_ahead(array)
    if indptr[0] or indptr[-1] != len(keys) or (indptr[1:] < indptr[:-1]).any():
        raise archive.damaged("the rows' offsets do not ascend through their entries")
    is_bounded = manifest.width < UNFOLDED or manifest.kind != "counts"
    for span in spans(len(keys), CHECKED_ENTRIES):
        part = keys[span.start : span.stop + 1]
        drops = np.flatnonzero(part[1:] <= part[:-1]) + span.start + 1
        if (indptr[indptr.searchsorted(drops)] != drops).any() or (is_bounded and part.max() >= manifest.width):
            raise archive.damaged("a row's features are out of order or out of range")
        if not values[span].all():
            raise archive.damaged("a stored value is zero")
    return indptr, keys, values


def open_library(archive: MappedArchive) -> Container:
    manifest = read_manifest(archive)
    n_rows, width, fp_type = manifest.rows, manifest.width, manifest.fp_type
    ids = read_ids(archive, manifest.ids, n_rows)
    if manifest.kind == "bits":
        size = manifest.segment_rows or 0
        return MappedFingerprints.over(_segments(archive, n_rows, width, size), size, width, ids, fp_type)
    if manifest.kind == "reals":
        archive.read_ahead(data := archive.array("values", str(manifest.dtype), n_rows, width))
        return Vectors.assemble((data,), width, ids, fp_type)
    indptr, keys, values = _compressed_rows(archive, manifest)
    if manifest.kind == "counts":
        return CountFingerprints.assemble((indptr, keys, values), width, ids, fp_type)
    from scipy.sparse import csr_array

    if values.dtype == np.float16:
        raise archive.damaged("SciPy has no sparse float16")
    return Vectors.assemble((csr_array((values, keys.view(np.int64), indptr), (n_rows, width)),), width, ids, fp_type)


def load(path: PathLike, *, verify: bool = False, progress: ProgressOption = False) -> Any:
    """Open a saved library: the `Fingerprints`, `CountFingerprints` or `Vectors` that were saved, in their order.

    The file is mapped, not read, so it may be larger than memory, and ids are read only when asked for. Opening
    checks its structure and runs no code. Replace the file if you like, but do not write into it while it is open.

    Parameters
    ----------
    verify : bool
        Also read the whole file and test its checksums, which finds any damage, with `progress` if asked for.

    Examples
    --------
    >>> import gpusim, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "library.gpusim")
    ...     gpusim.Fingerprints.from_dense([[0, 0, 1], [1, 1, 1]], ids=["a", "b"]).save(path)
    ...     gpusim.top_k([[1, 1, 0]], gpusim.load(path), k=1).ids
    [['b']]
    """
    archive = MappedArchive(path)
    library = open_library(archive)
    if verify:
        with reporting(progress, "verifying") as advance:
            archive.verify(advance)
    return library
