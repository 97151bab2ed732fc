"""Opening a saved library: its manifest, and then its rows."""

import json
import os
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...data.container import Arrays, Container
from ...fingerprints import CountFingerprints, bits
from ...fingerprints.counted import UNFOLDED
from ...fingerprints.planes import MappedFingerprints, Segment
from ...rows import Vectors
from ...runtime.progress import ProgressOption, reporting
from ...runtime.threads import spans
from ..source import FileFormatError, PathLike
from .archive import MappedArchive, MappedArray
from .mapped import guarded
from .values import read_columns, read_ids

SUFFIX, MANIFEST, VERSION = ".gpusim", "gpusim.json", 1
MAX_MANIFEST_BYTES = 1 << 20
KINDS = ("bits", "counts", "reals", "sparse reals")
DTYPES = tuple(np.dtype(code).name for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
SEGMENT_MULTIPLE = 512
MAX_BITS = 2**31 - 1
CHECKED_ENTRIES = 1 << 20


class Manifest(NamedTuple):
    """The fields of gpusim.json."""

    version: int
    kind: str
    rows: int
    width: int
    fp_type: str | None
    ids: str | None
    dtype: str | None = None  # of reals
    segment_rows: int | None = None  # of bits
    columns: dict[str, str] | None = None  # each name, and its type


def is_library(path: PathLike) -> bool:
    """Whether this is the name of a saved library."""
    return os.fspath(path).lower().endswith(SUFFIX)


def _is_count(value: object, most: int) -> bool:
    return type(value) is int and 0 <= value <= most


def _are_types(columns: object) -> bool:
    return all(kind in (*DTYPES, "text") for kind in columns.values()) if isinstance(columns, dict) else columns is None


def read_manifest(archive: MappedArchive) -> Manifest:
    if MANIFEST not in archive:
        raise archive.foreign()
    text = archive.read_member(MANIFEST, most=MAX_MANIFEST_BYTES).tobytes()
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
        "segment_rows": _is_count(size, 2**31) and size and not size % SEGMENT_MULTIPLE if has_bits else size is None,
        "columns": _are_types(manifest.columns),
    }.items():
        if not is_valid:
            raise archive.damaged(f"its {field} is {getattr(manifest, field)!r:.40}")
    return manifest


def manifest_of(path: PathLike) -> Manifest:
    return read_manifest(MappedArchive(path))


def _segments(archive: MappedArchive, manifest: Manifest, wanted: slice) -> list[Segment]:
    n_rows, n_bits, size = manifest.rows, manifest.width, manifest.segment_rows or 0
    order = archive.array("order", np.uint32, n_rows)
    runs = archive.array("runs", np.uint32, None, 2).read().astype(np.int64)
    starts = np.concatenate([[0], runs[:, 1].cumsum()])
    segments = []
    if starts[-1] != n_rows or not runs[:, 1].all() or (runs[:, 0] > n_bits).any():
        raise archive.damaged("the runs do not fit the rows")
    for rows in spans(wanted.stop, size, wanted.start):
        first, stop = starts.searchsorted([rows.start, rows.stop])
        if starts[stop] != rows.stop or (np.diff(runs[first:stop, 0]) <= 0).any():
            raise archive.damaged("the runs do not fit the segments")
        planes = archive.array(f"planes/{rows.start // size}", np.uint64, n_bits, bits.n_words(rows.stop - rows.start))
        segments.append(Segment(planes, order, rows, runs[first:stop], archive))
    return segments


def _compressed_rows(archive: MappedArchive, manifest: Manifest, rows: slice, all_values: MappedArray) -> Arrays:
    """Their order and range are checked too, as SciPy and the kernels follow indices without looking."""
    n_entries = len(all_values.unchecked)
    offsets = archive.array("indptr", np.int64, manifest.rows + 1)
    all_keys = archive.array("keys", np.uint64, n_entries)
    for array in (offsets, all_keys, all_values):
        archive.advise("MADV_NORMAL", array.unchecked)  # the system may read ahead
    ends, indptr = offsets.unchecked[[0, -1]].tolist(), offsets.read(rows.start, rows.stop + 1)
    first, stop = indptr[[0, -1]].tolist()
    if ends != [0, n_entries] or not 0 <= first <= stop <= n_entries or (indptr[1:] < indptr[:-1]).any():
        raise archive.damaged("the rows' offsets do not ascend through their entries")
    indptr, keys, values = indptr - first if first else indptr, all_keys.read(first, stop), all_values.read(first, stop)
    is_bounded = manifest.width < UNFOLDED or manifest.kind != "counts"
    for span in spans(len(keys), CHECKED_ENTRIES):
        part = keys[span.start : span.stop + 1]
        drops = np.flatnonzero(part[1:] <= part[:-1]) + span.start + 1
        if (indptr[indptr.searchsorted(drops)] != drops).any() or (is_bounded and part.max() >= manifest.width):
            raise archive.damaged("a row's features are out of order or out of range")
        if not values[span].all():
            raise archive.damaged("a stored value is zero")
    return indptr, keys, values


def _open_rows(archive: MappedArchive, manifest: Manifest, rows: slice) -> Container:
    """Consecutive rows of the library, which for bits are whole segments."""
    ids = read_ids(archive, manifest.ids, manifest.rows, rows)
    columns = read_columns(archive, manifest.columns or {}, manifest.rows, rows)
    return _bare_rows(archive, manifest, rows).labelled(ids, columns)


def _bare_rows(archive: MappedArchive, manifest: Manifest, rows: slice) -> Container:
    n_rows, width, fp_type = manifest.rows, manifest.width, manifest.fp_type
    if manifest.kind == "bits":
        size = manifest.segment_rows or 0
        return MappedFingerprints.over(archive, _segments(archive, manifest, rows), size, width, fp_type)
    if manifest.kind == "reals":
        data = archive.array("values", str(manifest.dtype), n_rows, width)
        archive.advise("MADV_NORMAL", data.unchecked)  # the system may read ahead
        return guarded(Vectors.assemble((data.unchecked[rows],), width, None, fp_type), data, range(n_rows)[rows])
    data = archive.array("values", "uint32" if manifest.kind == "counts" else str(manifest.dtype), None)
    indptr, keys, values = _compressed_rows(archive, manifest, rows, data)
    if manifest.kind == "counts":
        return guarded(CountFingerprints.assemble((indptr, keys, values), width, None, fp_type), data)
    from scipy.sparse import csr_array

    if values.dtype == np.float16:
        raise archive.damaged("SciPy has no sparse float16")
    matrix = csr_array((values, keys.view(np.int64), indptr), (len(indptr) - 1, width))
    return guarded(Vectors.assemble((matrix,), width, None, fp_type), data)


def load(path: PathLike, *, verify: bool = False, progress: ProgressOption = False) -> Any:
    """Open a saved library: the `Fingerprints`, `CountFingerprints` or `Vectors` that were saved, in their order.

    The file is mapped, not read, so it may be larger than memory, and opening it runs no code. Whatever a job
    reads is first tested against a checksum, once. Damage is a `FileFormatError`, and so is a file that has been
    written into since it was opened.

    Parameters
    ----------
    verify : bool
        Test the whole file now, with `progress` if asked for, so that no later job finds damage.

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
    manifest = read_manifest(archive)
    library = _open_rows(archive, manifest, slice(0, manifest.rows))
    if verify:
        with reporting(progress, "verifying") as advance:
            archive.verify(advance)
    return library


def split_library(path: PathLike, n_parts: int, most_bytes: int) -> list[partial[Container]]:
    """Picklable calls that each open a part of the library: about `n_parts`, or more if those would be large."""
    archive = MappedArchive(path)
    manifest = read_manifest(archive)
    n_parts, multiple = max(n_parts, -(-archive.status.st_size // most_bytes)), manifest.segment_rows or 1
    parts = spans(manifest.rows, -(-manifest.rows // (n_parts * multiple)) * multiple) or [slice(0, 0)]
    return [partial(_open_part, archive.path, archive.stamp, rows) for rows in parts]


@cache
def _passed_crc(path: str, stamp: int, modified: int) -> set[str]:
    """Shared by the parts of one file, since an array without checksums for its blocks is checked whole."""
    return set()


def _open_part(path: str, stamp: int, rows: slice) -> Container:
    if (archive := MappedArchive(path)).stamp != stamp:
        raise FileFormatError(path, None, "this is not the file that was opened: it has changed, or its copies differ")
    archive.passed_crc = _passed_crc(path, stamp, archive.status.st_mtime_ns)
    part = _open_rows(archive, read_manifest(archive), rows)
    part.reopen = partial(_open_part, path, stamp, rows)
    return part
