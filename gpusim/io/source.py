"""Input files and pipes: their bytes, lines and arrays, and the error for a fault in one."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib import format as npy

PathLike = str | os.PathLike[str]

BLOCK_BYTES = 1 << 20
PEEK_BYTES = 1 << 16
MAX_LINE_BYTES = 256 << 20
GZIP_MAGIC, NPY_MAGIC = b"\x1f\x8b", npy.MAGIC_PREFIX
NOT_UTF8 = "this is not UTF-8 text; name its encoding, such as cp1252 or utf-16, with --encoding (in Python, encoding=)"


class FileFormatError(ValueError):
    """A fault in a file. `line` counts from 1, and is None for a fault of the whole file."""

    def __init__(self, path: PathLike, line: int | None, cause: str) -> None:
        self.path, self.line, self.cause = os.fspath(path), None if line is None else int(line), cause
        super().__init__(self.path, self.line, cause)  # pickle rebuilds an error from these

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f', line {self.line}'}: {self.cause}"


def format_suffix(path: PathLike) -> str:
    """The extension that names the format: ".fps" for "A.FPS.gz"."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


class Source(os.PathLike[str]):
    """A file, a pipe, or for "-" standard input, gzipped or not. As a path, it is its name for messages."""

    def __init__(self, path: PathLike, encoding: str | None = None) -> None:
        self.path, self.encoding = os.fspath(path), encoding
        self.is_file = self.path != "-" and os.path.isfile(path)
        self._opened, self._streams = ExitStack(), list[io.BufferedReader]()
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding must be a text encoding, such as cp1252 or utf-16, not {encoding!r}") from None

    @classmethod
    def of(cls, path: PathLike, encoding: str | None = None) -> "Source":
        return path if isinstance(path, Source) else cls(path, encoding)

    def __fspath__(self) -> str:
        return "standard input" if self.path == "-" else self.path

    __str__ = __fspath__

    def _buffered(self, stream: Any) -> io.BufferedReader:
        """With this second buffer, `peek` gets its full size even from a pipe whose writer is slow."""
        reader = io.BufferedReader(stream, PEEK_BYTES)
        self._opened.callback(reader.detach)
        return reader

    def _start(self) -> list[io.BufferedReader]:
        enter = self._opened.enter_context
        stored = self._buffered(sys.stdin.buffer if self.path == "-" else enter(Path(self.path).open("rb")))  # noqa: SIM115
        is_zipped = stored.peek().startswith(GZIP_MAGIC)
        return [stored, self._buffered(enter(gzip.GzipFile(fileobj=stored)))] if is_zipped else [stored]

    def close(self) -> None:
        self._streams.clear()
        self._opened.close()

    @contextmanager
    def open(self, stays_open: bool = False) -> Iterator[io.BufferedReader]:
        """The bytes, gunzipped."""
        try:
            self._streams = self._streams or self._start()
            yield self._streams[-1]
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FileFormatError(self, None, f"the gzip data is damaged or cut short ({error})") from None
        finally:
            if not stays_open:
                self.close()

    def peek(self) -> bytes:
        """The first bytes, without consuming them."""
        with self.open(stays_open=not self.is_file) as stream:
            return stream.peek()

    def peek_lines(self) -> list[str]:
        return self.peek().decode(self.encoding or "utf-8", "replace").removeprefix("\ufeff").splitlines()

    def _utf8_parts(self) -> Iterator[tuple[bytes, float]]:
        with self.open() as stream:
            stored, done = self._streams[0], 0
            size = os.fstat(stored.fileno()).st_size if self.is_file else 0
            decoder = codecs.getincrementaldecoder(self.encoding)() if self.encoding else None
            try:
                while part := stream.read(BLOCK_BYTES) + stream.readline(PEEK_BYTES):
                    position = stored.tell() if size else 0
                    yield decoder.decode(part).encode() if decoder else part, (position - done) / (size or 1)
                    done = position
                if decoder:
                    yield decoder.decode(b"", final=True).encode(), 0.0
            except UnicodeError as error:
                cause = f"this is not {self.encoding} text ({getattr(error, 'reason', error)}); check --encoding"
                raise FileFormatError(self, None, cause) from None

    def line_blocks(self) -> Iterator[tuple[bytes, float]]:
        """Blocks of whole lines that end in LF, each with its fraction of the file, which for a pipe is 0."""
        mark, unended, unended_share = codecs.BOM_UTF8, list[bytes](), 0.0

        def block(*last: bytes) -> bytes:
            text = b"".join([*unended, *last]).removeprefix(mark)
            return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text

        for part, share in self._utf8_parts():
            # A CR at the very end may be half of a CRLF.
            end = len(part) if part.endswith(b"\n") else max(part.rfind(b"\n"), part.rfind(b"\r", 0, -1)) + 1
            unended_share += share
            if end:
                yield block(part[:end]), unended_share
                mark, unended, unended_share = b"", [], 0.0
            if end < len(part):
                unended.append(part[end:])
                if sum(map(len, unended)) > MAX_LINE_BYTES:
                    raise FileFormatError(self, None, f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        if last := block():
            yield last.removesuffix(b"\n") + b"\n", unended_share

    def text_blocks(self) -> Generator[tuple[str, float], None, None]:
        """`line_blocks` as text. Bytes that are not UTF-8 become surrogates, for `require_text` to find."""
        for index, (block, share) in enumerate(self.line_blocks()):
            if not index and 8 * block.count(0, 0, PEEK_BYTES) > min(len(block), PEEK_BYTES):
                raise FileFormatError(self, 1, NOT_UTF8)
            yield block.decode(errors="surrogateescape"), share


def _is_text(text: str) -> bool:
    return text.isascii() or text.encode(errors="ignore").decode() == text


def require_text(path: PathLike, lines: np.ndarray, cells: list[str]) -> None:
    """Refuse bytes that are not UTF-8 in cells that are used. In other cells they do no harm."""
    if not _is_text("".join(cells)):
        raise FileFormatError(path, lines[list(map(_is_text, cells)).index(False)], NOT_UTF8)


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
