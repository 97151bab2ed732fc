"""Room on the disk for an array that is mapped from a file. Writing to one on a full disk would kill the process."""

import errno
import mmap
import os
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

MADV_POPULATE_WRITE = 23  # of Linux 5.14: it reports the fault that a write would die of
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EFAULT)


def _mapping(array: np.ndarray) -> tuple[mmap.mmap | None, Any]:
    """The mapping that holds the array, if any, and the object that was made of it."""
    owner: Any = array
    while (base := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)) is not None:
        if isinstance(base, mmap.mmap):
            return base, owner
        owner = base
    return None, None


def _allocate(path: str, start: int, n_bytes: int) -> None:
    with open(path, "r+b") as file:
        status, disk = os.fstat(file.fileno()), os.fstatvfs(file.fileno())
        if start + n_bytes > status.st_size:
            raise OSError(errno.EINVAL, "the file was cut or replaced")
        if disk.f_blocks and n_bytes - 512 * status.st_blocks > disk.f_bfree * disk.f_frsize:
            raise OSError(errno.ENOSPC, "no room")  # trying would leave the disk full
        os.posix_fallocate(file.fileno(), start, n_bytes)


def reserve(array: np.ndarray, name: str) -> None:
    """Give a mapped array its blocks on the disk, or raise an `OSError`. Its values stay as they are."""
    mapping, whole = _mapping(array)
    if mapping is None or not array.size or sys.platform != "linux" or getattr(whole, "mode", "") == "c":
        return
    low, high = byte_bounds(array)
    path: Any = getattr(whole, "filename", None)

    def by_name() -> None:
        _allocate(path, whole.offset + low - byte_bounds(whole)[0], high - low)

    def by_pages() -> None:  # slower, since each page is then written twice
        start = low - byte_bounds(np.frombuffer(mapping, np.uint8))[0]
        mapping.madvise(MADV_POPULATE_WRITE, start - start % mmap.PAGESIZE, high - low + start % mmap.PAGESIZE)

    for attempt in (by_name, by_pages) if path else (by_pages,):
        try:
            attempt()
            return
        except OSError as error:
            if error.errno in NO_ROOM:
                cause = f"{name} needs {array.nbytes / 1e6:,.1f} MB, and its file has no room for that on the disk"
                raise OSError(errno.ENOSPC, cause, path and os.fspath(path)) from None
