"""Output files, which appear whole or not at all, and the tables and arrays that are written to them."""

import errno
import gzip
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.lib import format as npy

from .. import backend
from ..data.columns import text_column
from ..runtime.progress import Advance, silent
from ..runtime.threads import spans
from .source import PathLike, format_suffix

GZIP_LEVEL = 3  # higher levels are much slower on fingerprints
BLOCK_CELLS, WRITE_BYTES = 1 << 18, 16 << 20  # written at a time; Ctrl-C acts between writes
FORMULA_STARTS = "=+-@"
# Text that already looks escaped matches too, so that `unescape` reverses `escape` exactly.
_FORMULA = re.compile(rf"['\s]*[{re.escape(FORMULA_STARTS)}]")
_FORMULA_AFTER_NUL = re.compile(f"\0{_FORMULA.pattern}")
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
    """Add the file's name to the error for a full disk, which lacks it."""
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


def quote(text: str) -> str:
    """The text in CSV's quotation marks."""
    return '"' + text.replace('"', '""') + '"'


def _escape(text: str, separator: str) -> str:
    if _FORMULA.match(text):
        text = "'" + text
    return quote(text) if '"' in text or separator in text or "\n" in text or "\r" in text else text


def escape(texts: list[str], separator: str) -> list[str]:
    """The texts as cells: quoted where CSV needs it, and after an apostrophe where a spreadsheet would run them."""
    joined = "\0" + "\0".join(texts)
    # Looking for a character is far quicker than the pattern, and most ids have none of these.
    has_formula = any(character in joined for character in FORMULA_STARTS) and _FORMULA_AFTER_NUL.search(joined)
    if not (has_formula or any(character in joined for character in f'{separator}"\r\n')):
        return texts
    cells = {text: _escape(text, separator) for text in set(texts)}
    return list(map(cells.__getitem__, texts))


def unescape(cells: list[str]) -> list[str]:
    """The cells without the apostrophes that `escape` added."""
    if "'" not in "".join(cells):
        return cells
    return [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in cells]


def as_typed(values: np.ndarray) -> np.ndarray:
    """A user's numbers, for `dump_table` to write as people type them: 5 for 5.0, and nothing for NaN."""
    if values.dtype.kind != "f":
        return values
    distinct, positions = np.unique(values, return_inverse=True)
    digits = [number.removesuffix(".0").removesuffix("nan") for number in distinct.astype(str).tolist()]
    return np.array(digits, "S")[positions]


def _cells(values: np.ndarray, separator: str) -> list[str]:
    """Escaped text, or the shortest digits that read back as the same number."""
    if values.dtype.kind in "OUT":
        return escape(values.tolist(), separator)
    if values.dtype.kind == "S":  # digits that are printed already, and need no escape
        return list(map(bytes.decode, values.tolist()))
    # Printing is the slow part, and scores of bits repeat.
    distinct, positions = np.unique(values, return_inverse=True)
    digits = distinct.astype(str).tolist() if values.dtype == np.float32 else list(map(repr, distinct.tolist()))
    return text_column(digits)[positions].tolist()


def dump_table(
    file: BinaryIO, header: Sequence[str], columns: Sequence[np.ndarray], separator: str, advance: Advance = silent
) -> None:
    """Write the header, if any, and the rows. A column holds numbers or text; a 2-D one is several."""
    if header:
        file.write((separator.join(escape(list(header), separator)) + "\n").encode())
    n_rows = len(columns[0])
    for rows in spans(n_rows, BLOCK_CELLS // len(header or columns)):
        fields = []
        for column in (column[rows] for column in columns if column.size):
            cells = _cells(column.ravel(), separator)
            if column.ndim == 2:
                cells = [separator.join(cells[row]) for row in spans(len(cells), column.shape[1])]
            fields.append(cells)
        pieces = [separator] * (2 * len(fields) * len(fields[0]))
        for position, cells in enumerate(fields):
            pieces[2 * position :: 2 * len(fields)] = cells
        pieces[2 * len(fields) - 1 :: 2 * len(fields)] = ["\n"] * len(fields[0])
        file.write("".join(pieces).encode())
        advance(len(fields[0]) / n_rows)


def is_mappable(file: BinaryIO) -> bool:
    """Whether `open_output` gave a plain file, and not a pipe, a device or gzip: only that is readable."""
    return file.readable()


def dump_computed(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype, compute: Callable[..., Any]) -> None:
    """Write the result of `compute(out=...)` as .npy: straight into the file, if it would not fit in memory."""
    n_bytes, mappable = math.prod(shape) * dtype.itemsize, is_mappable(file)
    if mappable and n_bytes > (free := shutil.disk_usage(Path(file.name).parent).free):
        raise OSError(errno.ENOSPC, f"needs {n_bytes / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free")
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    if mappable and not backend.fits(np, n_bytes):
        file.flush()
        compute(out=np.memmap(file, dtype, "r+", file.tell(), shape))
    else:
        values = compute(out=None).reshape(-1)
        for part in spans(len(values), WRITE_BYTES // dtype.itemsize):
            file.write(values[part].data)
