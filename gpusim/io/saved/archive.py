"""An uncompressed ZIP file of aligned .npy arrays, which is written in pieces and read by mapping it into memory.

Beside each array is a checksum for each block of its bytes, so that a job checks only the blocks that it reads. An
array without those is checked whole, against ZIP's own CRC.

The reader parses no .npy header. It is told what to expect, and compares the header with the one that it would write.
"""

import math
import mmap
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_64_intdigest

from ...data.arrays import joined_ranges
from ...runtime.progress import Advance, silent
from ...runtime.threads import run_tasks, spans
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
CHECKSUMS = "checksums/"
# A checksum covers one page, which the disk reads anyway; or more, of an array that is usually read whole.
BLOCK_BYTES, LARGE_BLOCK_BYTES = 4096, 256 << 10

Shape = tuple[int, ...]


def _npy_header(dtype: np.dtype, shape: Shape) -> bytes:
    text = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': {shape}, }}"
    length = struct.pack("<H", NPY_HEADER_BYTES - 10)
    return b"\x93NUMPY\x01\x00" + length + f"{text:{NPY_HEADER_BYTES - 11}}\n".encode()


def _little(dtype: DTypeLike) -> np.dtype:
    return np.dtype(dtype).newbyteorder("<")


def _chunks(array: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The array's bytes as `dtype`, little-endian and in C order."""
    for rows in spans(len(array), STEP_BYTES * len(array) // array.nbytes) if array.size else ():
        yield np.ascontiguousarray(array[rows], _little(dtype)).reshape(-1).view(np.uint8)


def _checksums(data: memoryview, block_bytes: int, blocks: Iterable[int]) -> list[int]:
    return [xxh3_64_intdigest(data[block * block_bytes : (block + 1) * block_bytes]) for block in blocks]


def _with_checksums(chunks: Iterable[Any], block_bytes: int, checksums: list[int]) -> Iterator[Any]:
    """Pass the chunks on, and append the checksum of each block of their bytes. A block may span several chunks."""
    started = b""
    for chunk in chunks:
        yield chunk
        data, n_lacking = memoryview(chunk), -len(started) % block_bytes
        started, data = started + data[:n_lacking], data[n_lacking:]
        if len(started) == block_bytes:
            checksums.append(xxh3_64_intdigest(started))
            started = b""
        checksums += _checksums(data, block_bytes, range(n_whole := len(data) // block_bytes))
        started += data[n_whole * block_bytes :]
    checksums += [xxh3_64_intdigest(started)] if started else []


class GrowingArray:
    """An array of unknown length. Its last piece stays in memory, and earlier ones go to a temporary file."""

    def __init__(self, empty: np.ndarray, temporary_file: Callable[[], IO[bytes]]) -> None:
        self.dtype, self.row_shape, self.length = empty.dtype, empty.shape[1:], 0
        self._last, self._temporary_file = empty, temporary_file
        self._earlier: IO[bytes] | None = None

    def append(self, piece: np.ndarray) -> None:
        if self._last.size:
            self._earlier = self._earlier or self._temporary_file()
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
        self._growing: dict[str, tuple[GrowingArray, int]] = {}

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

    def _write_array(self, name: str, dtype: np.dtype, shape: Shape, chunks: Iterable[Any], block_bytes: int) -> None:
        alignment = PAGE_BYTES if math.prod(shape) * dtype.itemsize >= LARGE_BYTES else LINE_BYTES
        numbers = [block_bytes]  # and then the checksums
        chunks = _with_checksums(chunks, block_bytes, numbers)
        self._write(f"{name}.npy", _npy_header(_little(dtype), shape), chunks, alignment)
        table = np.array(numbers, "<u8")
        self._write(f"{CHECKSUMS}{name}.npy", _npy_header(table.dtype, table.shape), [table.tobytes()], LINE_BYTES)

    def temporary_file(self) -> IO[bytes]:
        """A file beside the archive, which goes when that is closed."""
        from tempfile import TemporaryFile

        return self.enter_context(TemporaryFile(dir=self._folder))

    def add(self, name: str, array: np.ndarray) -> None:
        self._write_array(name, array.dtype, array.shape, _chunks(array, array.dtype), BLOCK_BYTES)

    def growing(self, name: str, dtype: DTypeLike, *row_shape: int, is_read_whole: bool = False) -> GrowingArray:
        """An array to append to, which `finish` writes."""
        array = GrowingArray(np.empty((0, *row_shape), dtype), self.temporary_file)
        self._growing[name] = array, LARGE_BLOCK_BYTES if is_read_whole else BLOCK_BYTES
        return array

    def finish(self, name: str, text: bytes) -> None:
        """Write the growing arrays, and then a last member that is not an array."""
        for key, (array, block_bytes) in self._growing.items():
            self._write_array(key, array.dtype, (array.length, *array.row_shape), array.chunks(), block_bytes)
        self._write(name, b"", [text], 1)


class MappedArchive:
    """The file, mapped read-only. It stays mapped for as long as any of its arrays lives."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._absolute_path = os.fspath(path), os.path.abspath(path)
        self.passed_crc = set[str]()  # the members that are known to match ZIP's checksum
        if not (stat.S_ISREG(mode := os.stat(path).st_mode) or stat.S_ISDIR(mode)):
            raise FileFormatError(path, None, "a saved library is mapped, so it must be a file, not a pipe or a device")
        with open(path, "rb", buffering=0) as file:
            self.status = os.fstat(file.fileno())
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
        self._address = self._bytes.__array_interface__["data"][0]
        self.advise("MADV_RANDOM", self._bytes)  # or each touch reads megabytes around it

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def foreign(self) -> FileFormatError:
        cause = "this is not a saved library; make one with gpusim index, or with a container's save()"
        return FileFormatError(self.path, None, cause)

    def damaged(self, cause: str) -> FileFormatError:
        message = f"the library is damaged or cut short ({cause}); copy or build it again"
        return FileFormatError(self.path, None, message)

    def require_unchanged(self) -> None:
        """Call this before a job: reading past the end of a file that has shrunk kills the process."""
        try:
            now = os.stat(self._absolute_path)
        except OSError:
            now = self.status
        # A file that was deleted, or replaced under its name, is still mapped as it was.
        is_rewritten = now.st_mtime_ns != self.status.st_mtime_ns and os.path.samestat(now, self.status)
        if is_rewritten or self._map.size() != self.status.st_size:
            raise FileFormatError(self.path, None, "the file has changed since it was opened; load it again")

    @property
    def stamp(self) -> int:
        """A number that changes with the file's contents."""
        return zlib.crc32(repr([(name, member.CRC) for name, member in self._members.items()]).encode())

    def _offset(self, array: np.ndarray) -> int:
        return array.__array_interface__["data"][0] - self._address

    def advise(self, advice: str, array: np.ndarray, parts: Iterable[tuple[int, int]] | None = None) -> None:
        """Tell the system how one of the file's arrays, or some ranges of its bytes, will be used."""
        offset = self._offset(array)
        for start, stop in [(0, array.nbytes)] if parts is None else parts:
            first = offset + start - (offset + start) % mmap.PAGESIZE
            with suppress(AttributeError, OSError, ValueError):  # only a hint, which some systems lack
                self._map.madvise(getattr(mmap, advice), first, offset + stop - first)

    def prefetch(self, array: np.ndarray, parts: Iterable[tuple[int, int]]) -> None:
        """Ask the disk for these ranges of an array's bytes at once. Left to itself, it reads a page at a time."""
        steps = ((at, min(stop, at + FETCH_BYTES)) for start, stop in parts for at in range(start, stop, FETCH_BYTES))
        self.advise("MADV_WILLNEED", array, steps)

    def release(self, array: np.ndarray) -> None:
        """Stop counting the array's pages as this process's memory. They stay in the system's cache."""
        self.advise("MADV_DONTNEED", array)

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

    def read_member(self, name: str, advance: Advance = silent, most: float = math.inf) -> np.ndarray:
        """A member's bytes, once all of them are found to match ZIP's checksum."""
        data, checksum = self._member(name), 0
        if len(data) > most:
            raise self.damaged(f"{name} is too long")
        if name not in self.passed_crc:
            for part in spans(len(data), STEP_BYTES):
                self.prefetch(data, [(part.start, part.stop)])
                checksum = zlib.crc32(data[part].data, checksum)
                advance((part.stop - part.start) / len(self._map))
            if checksum != self._members[name].CRC:
                raise self.damaged(f"{name} does not match its checksum")
            self.passed_crc.add(name)
        return data

    def verify(self, advance: Advance) -> None:
        """Read every member, and test its checksum."""
        for name in self._members:
            self.read_member(name, advance)

    def array(self, name: str, dtype: DTypeLike, length: int | None, *row_shape: int) -> "MappedArray":
        """The array, which must have this dtype and shape. A `length` of None allows any."""
        data, dtype = self._member(f"{name}.npy"), _little(dtype)
        header, values = data[:NPY_HEADER_BYTES], data[NPY_HEADER_BYTES:]
        row_bytes = math.prod(row_shape) * dtype.itemsize
        shape = (len(values) // row_bytes if length is None else length, *row_shape)
        if header.tobytes() != _npy_header(dtype, shape) or len(values) != shape[0] * row_bytes:
            raise self.damaged(f"{name}.npy is not the array of {dtype.name} that it should be")
        if len(values) and self._offset(values) % LINE_BYTES:
            raise self.damaged(f"{name}.npy is not aligned")
        return MappedArray(self, name, values, values.view(dtype).reshape(shape))


class MappedArray:
    """An array in the file. Each block of it is tested against its checksum once, before its first use."""

    def __init__(self, archive: MappedArchive, name: str, data: np.ndarray, unchecked: np.ndarray) -> None:
        self.archive, self.unchecked, self._name, self._data = archive, unchecked, name, data
        self._row_bytes = len(data) // max(1, len(unchecked))

    @cached_property
    def _blocks(self) -> tuple[int, np.ndarray, bytearray]:
        """The size of a block, each block's checksum, and whether each has passed."""
        archive, name, n_bytes = self.archive, CHECKSUMS + self._name, len(self._data)
        if f"{name}.npy" not in archive:
            archive.read_member(f"{self._name}.npy")
            return max(1, n_bytes), np.empty(0), bytearray([True])
        # Testing the table against ZIP's directory also catches a file that is half one library and half another.
        archive.read_member(f"{name}.npy")
        table = archive.array(name, np.uint64, None).unchecked
        if not (len(table) and 0 < (size := int(table[0])) <= STEP_BYTES and len(table) - 1 == -(-n_bytes // size)):
            raise archive.damaged(f"{name}.npy does not fit its array")
        return size, table[1:], bytearray(len(table) - 1)

    def _check_blocks(self, blocks: list[int]) -> None:
        """Test these blocks, which ascend and have not passed yet."""
        size, expected, passed = self._blocks

        def check(span: slice) -> None:
            if len(some := blocks[span]) > 2:
                starts = [block * size for before, block in pairwise([-2, *some]) if block != before + 1]
                stops = [(block + 1) * size for block, after in pairwise([*some, -1]) if after != block + 1]
                self.archive.prefetch(self._data, zip(starts, stops, strict=True))
            for block, checksum in zip(some, _checksums(self._data.data, size, some), strict=True):
                if checksum != expected.item(block):
                    raise self.archive.damaged(f"{self._name}.npy does not match its checksum")
                passed[block] = True

        # Threads would only wait for the GIL between small blocks.
        run_tasks(check, spans(len(blocks), STEP_BYTES // size), threads=1 if size <= BLOCK_BYTES else None)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """These rows, still mapped, once they are checked."""
        if (rows := self.unchecked[start:stop]).size:
            size, _, passed = self._blocks
            first, end = start * self._row_bytes // size, -(-(start + len(rows)) * self._row_bytes // size)
            if passed.find(False, first, end) >= 0:
                self._check_blocks([block for block in range(first, end) if not passed[block]])
        return rows

    def check(self, indices: np.ndarray, item_bytes: int | None = None) -> None:
        """Check the rows at these indices, or the items of the flattened array if their size is given."""
        if not (indices.size and self._row_bytes) or False not in self._blocks[2]:
            return
        size, item_bytes = self._blocks[0], item_bytes or self._row_bytes
        inner = np.minimum(np.arange(0, item_bytes + size - 1, size), item_bytes - 1)  # a byte in each of its blocks
        self._check_new(np.add.outer(indices.astype(np.int64) * item_bytes, inner) // size)

    def gather(self, starts: np.ndarray, stops: np.ndarray) -> bytes:
        """These ranges of the array's bytes, checked and joined. None may be empty."""
        size, data = self._blocks[0], self._data.data
        self._check_new(joined_ranges(starts // size, (stops - 1) // size + 1))
        return b"".join(map(data.__getitem__, map(slice, starts.tolist(), stops.tolist())))

    def _check_new(self, blocks: np.ndarray) -> None:
        self._check_blocks(sorted(set(blocks[~np.frombuffer(self._blocks[2], bool)[blocks]].tolist())))
