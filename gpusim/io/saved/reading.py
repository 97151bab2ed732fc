"""Opening a saved library."""

from functools import partial
from typing import Any

import numpy as np

from ...container import Container
from ...fingerprints import CountFingerprints, bits
from ...fingerprints.counted import UNFOLDED
from ...fingerprints.planes import MappedFingerprints, Segment
from ...rows import Vectors
from ...runtime.progress import ProgressOption, reporting
from ...runtime.threads import spans
from ..source import FileFormatError, PathLike
from .archive import MappedArchive
from .ids import read_ids
from .manifest import (
    Manifest,
    read_manifest,
)

CHECKED_ENTRIES = 1 << 20


def _segments(archive: MappedArchive, manifest: Manifest, wanted: slice) -> list[Segment]:
    n_rows, n_bits, size = manifest.rows, manifest.width, manifest.segment_rows or 0
    order = archive.array("order", np.uint32, n_rows)
    archive.checked("runs.npy")
    runs = archive.array("runs", np.uint32, None, 2).astype(np.int64)
    starts = np.concatenate([[0], runs[:, 1].cumsum()])
    segments = []
    if starts[-1] != n_rows or not runs[:, 1].all() or (runs[:, 0] > n_bits).any():
        raise archive.damaged("the runs do not fit the rows")
    for rows in spans(wanted.stop, size, wanted.start):
        first, stop = starts.searchsorted([rows.start, rows.stop])
        if starts[stop] != rows.stop or (np.diff(runs[first:stop, 0]) <= 0).any():
            raise archive.damaged("the runs do not fit the segments")
        planes = archive.array(f"planes/{rows.start // size}", np.uint64, n_bits, bits.n_words(rows.stop - rows.start))
        segments.append(Segment(planes, order[rows], runs[first:stop], archive))
    return segments


def _compressed_rows(archive: MappedArchive, manifest: Manifest, rows: slice) -> tuple[np.ndarray, ...]:
    """Checked in full, as SciPy and the kernels follow indices without looking."""
    indptr, keys = archive.array("indptr", np.int64, manifest.rows + 1), archive.array("keys", np.uint64, None)
    values = archive.array("values", "uint32" if manifest.kind == "counts" else str(manifest.dtype), len(keys))
    for array in (indptr, keys, values):
        archive.read_ahead(array)
    ends, indptr = (indptr[0], indptr[-1]), indptr[rows.start : rows.stop + 1]
    if ends != (0, len(keys)) or not 0 <= indptr[0] <= indptr[-1] <= len(keys) or (indptr[1:] < indptr[:-1]).any():
        raise archive.damaged("the rows' offsets do not ascend through their entries")
    entries = slice(indptr[0], indptr[-1])
    indptr, keys, values = indptr - indptr[0] if indptr[0] else indptr, keys[entries], values[entries]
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
    n_rows, width, fp_type = manifest.rows, manifest.width, manifest.fp_type
    ids = read_ids(archive, manifest.ids, n_rows, rows)
    if manifest.kind == "bits":
        size = manifest.segment_rows or 0
        return MappedFingerprints.over(_segments(archive, manifest, rows), size, width, ids, fp_type)
    if manifest.kind == "reals":
        archive.read_ahead(data := archive.array("values", str(manifest.dtype), n_rows, width))
        return Vectors.assemble((data[rows],), width, ids, fp_type)
    indptr, keys, values = _compressed_rows(archive, manifest, rows)
    if manifest.kind == "counts":
        return CountFingerprints.assemble((indptr, keys, values), width, ids, fp_type)
    from scipy.sparse import csr_array

    if values.dtype == np.float16:
        raise archive.damaged("SciPy has no sparse float16")
    matrix = csr_array((values, keys.view(np.int64), indptr), (len(indptr) - 1, width))
    return Vectors.assemble((matrix,), width, ids, fp_type)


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
    manifest = read_manifest(archive)
    library = _open_rows(archive, manifest, slice(0, manifest.rows))
    if verify:
        with reporting(progress, "verifying") as advance:
            archive.verify(advance)
    return library


def split_library(path: PathLike, n_parts: int, most_bytes: int) -> list[partial[Container]]:
    """Calls, for any process to make, that open the library in about `n_parts` parts, or in more if those are large."""
    archive = MappedArchive(path)
    manifest = read_manifest(archive)
    n_parts, grain = max(n_parts, -(-archive.n_bytes // most_bytes)), manifest.segment_rows or 1
    parts = spans(manifest.rows, -(-manifest.rows // (n_parts * grain)) * grain) or [slice(0, 0)]
    return [partial(_open_part, archive.path, archive.stamp, rows) for rows in parts]


def _open_part(path: str, stamp: int, rows: slice) -> Container:
    if (archive := MappedArchive(path)).stamp != stamp:
        raise FileFormatError(path, None, "this is not the file that was opened: it has changed, or its copies differ")
    part = _open_rows(archive, read_manifest(archive), rows)
    part.reopen = partial(_open_part, path, stamp, rows)
    return part
