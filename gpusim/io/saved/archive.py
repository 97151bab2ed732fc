"""An uncompressed ZIP file of aligned .npy arrays, which is written in pieces and read by mapping it.

The reader parses no .npy header. It is told what to expect, and compares the header with the one that it would write.
"""

import math
import mmap
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from ...runtime.progress import Advance, silent
from ...runtime.threads import spans
from ..source import FileFormatError, PathLike

NPY_HEADER_BYTES = 128
LOCAL_HEADER = struct.Struct("<4s22xHH")  # ZIP's signature, and the lengths of the name and the extra fields
SIGNATURE = b"PK\x03\x04"
ZIP64_FIELD_BYTES = 20
PADDING_FIELD = struct.Struct("<HH")  # a kind of extra field, and its length
PADDING_KIND = 0xD935  # the one that zipalign uses
LINE_BYTES, PAGE_BYTES, LARGE_BYTES = 64, 4096, 1 << 20  # arrays start on a cache line, and large ones on a page
STEP_BYTES = 16 << 20  # Ctrl-C acts between steps
FETCH_BYTES = 128 << 10  # Linux may ignore the rest of a longer request

Shape = tuple[int, ...]


def _npy_header(dtype: np.dtype, shape: Shape) -> bytes:
    text = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': {shape}, }}"
    return (
        b"\x93NUMPY\x01\x00" + struct.pack("<H", NPY_HEADER_BYTES - 10) + f"{text:{NPY_HEADER_BYTES - 11}}\n".encode()
    )


def _little(dtype: DTypeLike) -> np.dtype:
    return np.dtype(dtype).newbyteorder("<")


def _chunks(array: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The array's bytes as `dtype`, little-endian and in C order."""
    for rows in spans(len(array), STEP_BYTES * len(array) // array.nbytes) if array.size else ():
        yield np.ascontiguousarray(array[rows], _little(dtype)).reshape(-1).view(np.uint8)


class GrowingArray:
    """An array of unknown length. Its last piece is kept as it is, and earlier ones wait in a temporary file."""

    def __init__(self, empty: np.ndarray, folder: str, cleanup: ExitStack) -> None:
        self.dtype, self.row_shape, self.length = empty.dtype, empty.shape[1:], 0
        self._last, self._folder, self._cleanup = empty, folder, cleanup
        self._earlier: IO[bytes] | None = None

    def append(self, piece: np.ndarray) -> None:
        if self._last.size:
            from tempfile import TemporaryFile

            self._earlier = self._earlier or self._cleanup.enter_context(TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._earlier.writelines(chunk.data for chunk in _chunks(self._last, self.dtype))
        self._last, self.length = piece, self.length + len(piece)

    def chunks(self) -> Iterator[Any]:
        if self._earlier:
            self._earlier.seek(0)
            while chunk := self._earlier.read(STEP_BYTES):
                yield chunk
        yield from _chunks(self._last, self.dtype)


class ArchiveWriter(ExitStack):
    """Writes to a seekable file. Equal input gives equal bytes: there are no dates or system names."""

    def __init__(self, file: IO[bytes], folder: str) -> None:
        super().__init__()
        self._file, self._folder, self._zip = file, folder, self.enter_context(zipfile.ZipFile(file, "w"))
        self._growing: dict[str, GrowingArray] = {}

    def _write(self, name: str, header: bytes, chunks: Iterable[Any], alignment: int) -> None:
        member = zipfile.ZipInfo(name)
        member.create_system, member.external_attr = 3, 0o644 << 16
        fixed = LOCAL_HEADER.size + len(name) + PADDING_FIELD.size + ZIP64_FIELD_BYTES + len(header)
        padding = -(self._file.tell() + fixed) % alignment
        member.extra = PADDING_FIELD.pack(PADDING_KIND, padding) + bytes(padding)
        with self._zip.open(member, "w", force_zip64=True) as stream:
            stream.write(header)
            stream.writelines(chunks)
        member.extra = b""  # the directory needs no padding

    def _write_array(self, name: str, dtype: np.dtype, shape: Shape, chunks: Iterable[Any]) -> None:
        alignment = PAGE_BYTES if math.prod(shape) * dtype.itemsize >= LARGE_BYTES else LINE_BYTES
        self._write(f"{name}.npy", _npy_header(_little(dtype), shape), chunks, alignment)

    def add(self, name: str, array: np.ndarray) -> None:
        self._write_array(name, array.dtype, array.shape, _chunks(array, array.dtype))

    def growing(self, name: str, dtype: DTypeLike, *row_shape: int) -> GrowingArray:
        """An array to append to, which `finish` writes."""
        self._growing[name] = GrowingArray(np.empty((0, *row_shape), dtype), self._folder, self)
        return self._growing[name]

    def finish(self, name: str, text: bytes) -> None:
        """Write the growing arrays, and then a last member that is no array."""
        for key, array in self._growing.items():
            self._write_array(key, array.dtype, (array.length, *array.row_shape), array.chunks())
        self._write(name, b"", [text], 1)


class MappedArchive:
    """The file, mapped read-only. It stays mapped for as long as any of its arrays lives."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        if not (stat.S_ISREG(mode := os.stat(path).st_mode) or stat.S_ISDIR(mode)):
            raise FileFormatError(path, None, "a saved library is mapped, so it must be a file, not a pipe or a device")
        with open(path, "rb", buffering=0) as file:
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            if file.read(len(SIGNATURE)) != SIGNATURE:
                raise self.foreign()
            try:
                self._members = {member.filename: member for member in zipfile.ZipFile(file).infolist()}
            except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error):
                raise self.damaged("its directory cannot be read") from None
            try:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError as error:
                raise OSError(error.errno, f"cannot be mapped into memory ({error.strerror})", self.path) from None
        self._bytes = np.frombuffer(self._map, np.uint8)
        self._advise("MADV_RANDOM", 0, len(self._map))  # or each touch reads megabytes around it

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def foreign(self) -> FileFormatError:
        cause = "this is not a saved library; make one with gpusim index, or with a container's save()"
        return FileFormatError(self.path, None, cause)

    def damaged(self, cause: str) -> FileFormatError:
        return FileFormatError(
            self.path, None, f"the library is damaged or cut short ({cause}); copy or build it again"
        )

    @property
    def n_bytes(self) -> int:
        return len(self._map)

    @property
    def stamp(self) -> int:
        """A number that changes with the file's contents."""
        return zlib.crc32(repr([(name, member.CRC) for name, member in self._members.items()]).encode())

    def _advise(self, advice: str, start: int, stop: int) -> None:
        if hasattr(mmap, advice) and start < stop:
            start -= start % mmap.PAGESIZE
            with suppress(OSError):  # only a hint
                self._map.madvise(getattr(mmap, advice), start, stop - start)

    def _offset(self, array: np.ndarray) -> int:
        return array.__array_interface__["data"][0] - self._bytes.__array_interface__["data"][0]

    def fetch(self, array: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Start reading one of the file's arrays from the disk, or just some of its rows, in ascending order."""
        start = self._offset(array)
        if rows is None or len(rows) == len(array):
            ranges = [(start, start + array.nbytes)]
        else:
            size = array[0].nbytes
            ranges = [(start + row * size, start + (row + 1) * size) for row in rows.tolist()]
        for first, stop in ranges:
            for at in range(first, stop, FETCH_BYTES):
                self._advise("MADV_WILLNEED", at, min(stop, at + FETCH_BYTES))

    def release(self, array: np.ndarray) -> None:
        """Stop counting the array's pages as this process's memory. They stay in the system's cache."""
        self._advise("MADV_DONTNEED", self._offset(array), self._offset(array) + array.nbytes)

    def read_ahead(self, array: np.ndarray) -> None:
        """Let the system read around whatever is touched in this array, as suits one that is read in order."""
        self._advise("MADV_NORMAL", self._offset(array), self._offset(array) + array.nbytes)

    def _member(self, name: str) -> np.ndarray:
        if (member := self._members.get(name)) is None:
            raise self.damaged(f"{name} is missing")
        if member.compress_type != zipfile.ZIP_STORED:
            raise self.damaged(f"{name} is compressed")
        start = member.header_offset + LOCAL_HEADER.size
        if LOCAL_HEADER.size <= start <= len(self._map):
            signature, name_bytes, extra_bytes = LOCAL_HEADER.unpack_from(self._map, member.header_offset)
            is_there = signature == SIGNATURE and self._map[start : start + name_bytes] == name.encode()
            start += name_bytes + extra_bytes
            if is_there and start + member.file_size <= len(self._map):
                return self._bytes[start : start + member.file_size]
        raise self.damaged(f"{name} is not where the directory says")

    def checked(self, name: str, advance: Advance = silent, most: float = math.inf) -> np.ndarray:
        """A member's bytes, once they are found to match their checksum."""
        data, checksum = self._member(name), 0
        if len(data) > most:
            raise self.damaged(f"{name} is too long")
        for part in spans(len(data), STEP_BYTES):
            self.fetch(data[part])
            checksum = zlib.crc32(data[part].data, checksum)
            advance((part.stop - part.start) / len(self._map))
        if checksum != self._members[name].CRC:
            raise self.damaged(f"{name} does not match its checksum")
        return data

    def verify(self, advance: Advance) -> None:
        """Read every member, and test its checksum."""
        for name in self._members:
            self.checked(name, advance)

    def array(self, name: str, dtype: DTypeLike, length: int | None, *row_shape: int) -> np.ndarray:
        """The array, which must have this dtype and shape. A `length` of None allows any."""
        data, dtype = self._member(f"{name}.npy"), _little(dtype)
        header, values, row_bytes = (
            data[:NPY_HEADER_BYTES],
            data[NPY_HEADER_BYTES:],
            math.prod(row_shape) * dtype.itemsize,
        )
        shape = (len(values) // row_bytes if length is None else length, *row_shape)
        if header.tobytes() != _npy_header(dtype, shape) or len(values) != shape[0] * row_bytes:
            raise self.damaged(f"{name}.npy is not the array of {dtype.name} that it should be")
        if len(values) and self._offset(values) % LINE_BYTES:
            raise self.damaged(f"{name}.npy is not aligned")
        return values.view(dtype).reshape(shape)
