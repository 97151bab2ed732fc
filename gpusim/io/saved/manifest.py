"""What a saved library says of itself."""

import json
import os
from typing import NamedTuple

from ...fingerprints.counted import UNFOLDED
from ..source import FileFormatError, PathLike
from .archive import MappedArchive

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
SEGMENT_GRAIN = 512
MAX_BITS = 2**31 - 1


class Manifest(NamedTuple):
    version: int
    kind: str
    rows: int
    width: int
    fp_type: str | None
    ids: str | None
    dtype: str | None = None  # of reals
    segment_rows: int | None = None  # of bits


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
        "segment_rows": _is_count(size, 2**31) and size and not size % SEGMENT_GRAIN if has_bits else size is None,
    }.items():
        if not is_valid:
            raise archive.damaged(f"its {field} is {getattr(manifest, field)!r:.40}")
    return manifest


def manifest_of(path: PathLike) -> Manifest:
    return read_manifest(MappedArchive(path))
