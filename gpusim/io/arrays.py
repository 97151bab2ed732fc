"""NumPy's .npy files."""

import errno
import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from .. import backend
from ..runtime.threads import spans
from .source import FileFormatError, PathLike, Source

NPY_MAGIC = npy.MAGIC_PREFIX
WRITE_BYTES = 16 << 20


def read_array(path: PathLike) -> np.ndarray:
    """The array, mapped into memory if it is in a plain file. Pickled objects are refused, as they can run code."""
    source = Source.of(path)
    try:
        if source.is_file and not source.path.lower().endswith(".gz"):
            return np.asarray(npy.open_memmap(source.path, mode="r"))
        with source.open() as stream:  # given more than `read`, NumPy would seek
            return npy.read_array(SimpleNamespace(read=stream.read), allow_pickle=False)
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        cause = f"this is not a whole .npy file of numbers or strings, as numpy.save writes them ({error})"
        raise FileFormatError(source, None, cause) from None


def is_mappable(file: BinaryIO) -> bool:
    """Whether `open_output` gave a plain file, and not a pipe, a device or gzip: only that is readable."""
    return file.readable()


def dump_computed(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype, compute: Callable[..., Any]) -> None:
    """Write the result of `compute(out=...)` as .npy: straight into the file, if it would crowd memory."""
    n_bytes, mappable = math.prod(shape) * dtype.itemsize, is_mappable(file)
    if mappable and n_bytes > (free := shutil.disk_usage(Path(file.name).parent).free):
        raise OSError(errno.ENOSPC, f"needs {n_bytes / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free")
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    if mappable and not backend.fits(np, n_bytes):
        file.flush()
        if hasattr(os, "posix_fallocate"):  # a full disk under a mapped file would kill the process
            os.posix_fallocate(file.fileno(), file.tell(), n_bytes)
        compute(out=np.memmap(file, dtype, "r+", file.tell(), shape))
    else:
        values = compute(out=None).reshape(-1)
        for part in spans(len(values), WRITE_BYTES // dtype.itemsize):  # Ctrl-C acts between writes
            file.write(values[part].data)
