"""Output files that appear whole or not at all."""

import errno
import gzip
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from .source import PathLike, format_suffix

GZIP_LEVEL = 3  # higher levels are much slower on fingerprints
TABLE_SUFFIXES = (".tsv", ".csv", ".tab")
# Extensions that promise a format. Any other, such as .txt or .out, says nothing of what a file holds.
_FORMATS = re.compile(
    r"\.(tsv|csv|tab|fp[sbc]|gpusim|smi|(cx)?smiles|ism|can|sdf?|mol2?|pdb|cif|inchi|np[yz]|h5(ad)?|hdf5?|nc|mat|mtx"
    r"|zarr|pkl|pickle|joblib|pth?|safetensors|rds|rdata|parquet|pq|feather|arrow|orc|avro|db|sqlite|xls[xm]?|ods"
    r"|(nd)?jsonl?|xml|ya?ml|html?|docx?|pdf|png|svg|jpe?g|gif|tiff?|webp|eps|zip|bz2|xz|zst|lz4|7z|tar|tgz)"
)


def require_suffix(path: PathLike, *suffixes: str) -> None:
    """Refuse a name that promises another format than the one to be written, which has one of `suffixes`."""
    if _FORMATS.fullmatch(suffix := format_suffix(path)) and suffix not in suffixes:
        raise ValueError(f"gpusim cannot write {suffix} here, as {os.fspath(path)} asks; end the name in {suffixes[0]}")


@contextmanager
def _replacing(path: PathLike) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))  # a link keeps pointing at the output
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = target.with_name(f".gpusim-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        os.replace(draft, target)
    except OSError as error:
        if error.filename in (draft, str(draft)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def naming_write_errors(path: PathLike) -> Iterator[None]:
    """A write that finds no room does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = os.fspath(path)
        raise


@contextmanager
def open_output(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` if the block ends well. A name in .gz is gzipped.

    A device, a named pipe or an open descriptor cannot be replaced, and is written directly.
    """
    is_descriptor = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    is_special = is_descriptor or (os.path.exists(path) and not os.path.isfile(path))
    with naming_write_errors(path), open(path, "ab") if is_special else _replacing(path) as file:
        if os.fspath(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) as zipped:
                yield cast(BinaryIO, zipped)
        else:
            yield file
