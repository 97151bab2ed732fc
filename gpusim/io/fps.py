"""The FPS format: `#key=value` header lines, then records of hex digits, a tab and an id."""

import binascii
import math
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..data.arrays import joined_ranges
from ..fingerprints import Fingerprints, bits
from ..runtime.limits import require_memory
from ..runtime.progress import Advance, ProgressOption, reporting
from ..runtime.threads import spans
from .output import open_output, require_suffix
from .source import BLOCK_BYTES, NOT_UTF8, FileFormatError, PathLike, Source

TAB, NEWLINE = b"\t\n"
CHUNK_BYTES = 32 << 20
ID_BYTES = 72  # what Python takes to hold a short id
HEADER = re.compile(rb"(?:#.*\n|[^\S\n]*\n)*")
MAX_WIDTH_DIGITS = 9
_KEY = re.compile("#FPS1|#num_bits=")


class _Parser:
    """Turns consecutive blocks of one file into packed rows and ids."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.n_bits = 0  # until the header or the first record says
        self.fp_type: str | None = None
        self._line = 1  # the next one to read
        self._in_header = True
        self._n_unnamed: int | None = None  # the records so far, if the first has no id

    def parse(self, block: bytes) -> tuple[bytes, list[str]]:
        """The block's rows, each padded to whole words, and their ids."""
        if self._in_header and (header := HEADER.match(block)):
            for line in header[0].splitlines():
                self._read_header_line(line)
                self._line += 1
            if not (block := block[header.end() :]):
                return b"", []
            self._in_header = False
            digits, _, rest = block[: block.index(b"\n")].partition(b"\t")
            self.n_bits = self.n_bits or 8 * max(1, len(digits.rstrip()) // 2)
            self._n_unnamed = None if rest.strip() else 0
        try:
            return self._read_records(block)
        except ValueError:
            for number, line in enumerate(block.splitlines(), self._line):
                if line.strip() and (cause := self._fault(line)):
                    raise FileFormatError(self.path, number, cause) from None
            raise

    def _read_header_line(self, line: bytes) -> None:
        # Only the two keys that matter are decoded: `source` is often a path in another encoding.
        key, _, value = (part.strip() for part in line[1:].partition(b"="))
        if key.lower() == b"num_bits":
            if not (value.isdigit() and len(value) <= MAX_WIDTH_DIGITS and int(value)):
                cause = f"num_bits must be a whole number from 1 to 999999999, not {repr(value[:40])[1:]}"
                raise FileFormatError(self.path, self._line, cause)
            self.n_bits = int(value)
        elif key.lower() == b"type":
            try:
                self.fp_type = value.decode() or None
            except UnicodeDecodeError:
                raise FileFormatError(self.path, self._line, NOT_UTF8) from None

    def _read_records(self, block: bytes) -> tuple[bytes, list[str]]:
        """Read all of a block's lines at once. Any fault is a ValueError, which `_fault` then explains."""
        n_bytes, text = -(-self.n_bits // 8), np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(text == NEWLINE)
        starts, n_lines = np.concatenate([[0], ends[:-1] + 1]), len(ends)
        tabs = np.minimum(starts + 2 * n_bytes, ends)
        is_named = self._n_unnamed is None
        ends_digits = text[tabs] == TAB if is_named else (text[tabs] <= ord(" ")) & (tabs - starts == 2 * n_bytes)
        is_record = ends_digits & (text[starts] > ord(" "))
        if not is_record.all():
            if any(block[start:end].strip() for start, end in np.c_[starts, ends][~is_record].tolist()):
                raise ValueError("a line is neither a record nor blank")
            starts, tabs, ends = starts[is_record], tabs[is_record], ends[is_record]
        rows, ids = b"", []
        if len(starts):
            rows = binascii.a2b_hex(sliding_window_view(text, 2 * n_bytes)[starts])
            ids = _ids(text, np.minimum(tabs + 1, ends), ends + 1)
            if self._n_unnamed is not None:
                if any(ids):
                    raise ValueError("only some records have ids")
                ids = list(map(str, range(self._n_unnamed, self._n_unnamed + len(ids))))
                self._n_unnamed += len(ids)
            table = np.frombuffer(rows, np.uint8).reshape(-1, n_bytes)
            if not all(ids) or self._spare_bits(int(table[:, -1].max())):
                raise ValueError("a record has no id, or spare bits")
            if n_bytes % 8:
                rows = np.pad(table, ((0, 0), (0, -n_bytes % 8))).tobytes()
        self._line += n_lines
        return rows, ids

    def _spare_bits(self, last_byte: int) -> int:
        return last_byte >> (self.n_bits % 8 or 8)

    def _fault(self, line: bytes) -> str | None:
        try:
            digits, _, rest = line.decode().partition("\t")
        except UnicodeDecodeError:
            return NOT_UTF8
        n_digits = 2 * -(-self.n_bits // 8)
        digits = digits if self._n_unnamed is None else digits.rstrip(" ")
        if "\0" in digits:
            return NOT_UTF8
        if digits.startswith("#"):
            return "a header line follows the records; when joining FPS files, keep only the first header"
        if stray := re.search("[^0-9a-fA-F]", digits):
            return f"{stray[0]!r} is not a hex digit; an FPS record is hex digits, a tab and an id"
        if (has_id := bool(rest.partition("\t")[0].strip())) != (self._n_unnamed is None):
            return f"the record has {'an' if has_id else 'no'} id, unlike the first; give all of them one, or none"
        if len(digits) % 2:
            return f"the record has an odd number of hex digits, {len(digits)}"
        if len(digits) != n_digits:
            return f"the record has {len(digits)} hex digits, but {self.n_bits} bits take {n_digits}"
        if self._spare_bits(int(digits[-2:], 16)):
            return f"the record has bits set past num_bits={self.n_bits}"
        return None


def _ids(text: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> list[str]:
    """The first field of each `text[start:stop]`, which ends in a newline."""
    tails = text[joined_ranges(starts, stops)].tobytes().decode()
    ids = tails[:-1].split("\n")
    if "\t" in tails:
        ids = [tail.partition("\t")[0] for tail in ids]
    return list(map(str.strip, ids))


def starts_like_fps(lines: list[str]) -> bool:
    """A SMILES can be all hex digits, as "CCCC" is, but hardly one with a 0 in it."""
    record = next((line for line in lines if line.strip() and not line.startswith("#")), "").partition("\t")[0]
    return any(map(_KEY.match, lines[:20])) or ("0" in record and bool(re.fullmatch("[0-9a-fA-F]+", record)))


def stated_type(source: Source) -> str | None:
    """The `type` in the header, without consuming a pipe."""
    lines = takewhile(lambda line: line.startswith("#") or not line.strip(), source.peek_lines())
    (parser := _Parser(source)).parse("".join(f"{line}\n" for line in lines).encode())
    return parser.fp_type


def _chunks(source: Source, chunk_bytes: float, advance: Advance) -> Iterator[Fingerprints]:
    parser, is_first = _Parser(source), True
    rows = bytearray()  # grows in place, so that the bits are never held twice
    ids: list[str] = []

    def chunk() -> Fingerprints:
        words = np.frombuffer(rows, np.uint64).reshape(len(ids), bits.n_words(parser.n_bits))
        return Fingerprints(words, parser.n_bits, ids, parser.fp_type)

    for block, share in source.line_blocks():
        new_rows, new_ids = parser.parse(block)
        if is_first and share:
            expected = min(chunk_bytes, (len(new_rows) + ID_BYTES * len(new_ids)) / share)
            advice = "Read it in pieces with gpusim.io.iter_fps, as `gpusim search --queries` does."
            require_memory(int(expected), str(source), advice)
        if new_ids and len(rows) + ID_BYTES * len(ids) >= chunk_bytes:
            yield chunk()
            rows, ids = bytearray(), []
        rows += new_rows
        ids += new_ids
        is_first = False
        advance(share)
    yield chunk()


def iter_fps(
    path: PathLike, *, chunk_bytes: float = CHUNK_BYTES, encoding: str | None = None, progress: ProgressOption = False
) -> Iterator[Fingerprints]:
    """Read an FPS file of any size in consecutive pieces, each of about `chunk_bytes` of memory or less.

    There is always at least one piece, and it is empty only if the file has no records. A bad record is an
    error when the reading reaches it. See `read_fps` for the format.

    Examples
    --------
    >>> import gpusim.io, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "two.fps")
    ...     _ = path.write_text("05\\ta\\n06\\tb\\n")
    ...     sum(len(piece) for piece in gpusim.io.iter_fps(path))
    2
    """
    with reporting(progress, "reading") as advance:
        yield from _chunks(Source.of(path, encoding), chunk_bytes, advance)


def read_fps(path: PathLike, *, encoding: str | None = None, progress: ProgressOption = False) -> Fingerprints:
    """Read an FPS file, gzipped or not, with its ids and its fingerprint type.

    Bit B of a record is bit B % 8 of byte B // 8. The width is the header's `num_bits`, or else 8 times the
    first record's bytes. Blank lines, spaces around an id and fields after it are ignored. Records of hex
    digits alone have their row numbers as ids, from "0". A file with no records gives empty `Fingerprints`.
    `path` may be a pipe, or "-" for standard input, and `encoding` is that of a file that is not UTF-8.

    Raises
    ------
    ValueError
        For a bad record, naming the file, the line and the cause.

    Examples
    --------
    >>> import gpusim.io, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "two.fps")
    ...     _ = path.write_text("#FPS1\\n#num_bits=3\\n05\\ta\\n06\\tb\\n")
    ...     fingerprints = gpusim.io.read_fps(path)
    >>> fingerprints.ids, fingerprints.to_dense().tolist()
    (['a', 'b'], [[1, 0, 1], [0, 1, 1]])
    """
    with reporting(progress, "reading") as advance:
        (fingerprints,) = _chunks(Source.of(path, encoding), math.inf, advance)
    return fingerprints


def _checked_ids(fingerprints: Fingerprints, rows: slice) -> list[str]:
    ids = list(map(str, (fingerprints.ids or range(len(fingerprints)))[rows]))
    joined = "".join(ids)
    if any(character in joined for character in "\t\r\n") or not all(map(str.strip, ids)):
        bad = next(name for name in ids if re.search("[\t\r\n]", name) or not name.strip())
        raise ValueError(f"the id {bad!r} is blank or has a tab or line break, which FPS cannot hold; rename it")
    return ids


def dump_fps(file: BinaryIO, fingerprints: Fingerprints, with_header: bool = True) -> None:
    """Write an FPS header and records to an open file."""
    if len(fingerprints) and not fingerprints.n_bits:
        raise ValueError("fingerprints has a width of 0 bits, which FPS cannot hold")
    header = ["#FPS1\n"]
    if fingerprints.n_bits:
        header.append(f"#num_bits={fingerprints.n_bits}\n")
    if fingerprints.fp_type:
        header.append(f"#type={' '.join(fingerprints.fp_type.split())}\n")
    file.write("".join(header).encode() * with_header)
    n_bytes = -(-fingerprints.n_bits // 8)
    table = fingerprints.to("cpu").words.view(np.uint8)[:, :n_bytes]
    for rows in spans(len(table), BLOCK_BYTES // (2 * n_bytes + ID_BYTES)):
        ids = _checked_ids(fingerprints, rows)
        digits = np.frombuffer(binascii.b2a_hex(table[rows].tobytes()), f"V{2 * n_bytes}")
        pieces = [b""] * (2 * len(ids))
        pieces[0::2] = digits.tolist()
        pieces[1::2] = ("\t" + "\n\t".join(ids) + "\n").encode().splitlines(keepends=True)
        file.write(b"".join(pieces))


def write_fps(path: PathLike, fingerprints: Fingerprints) -> None:
    """Write `Fingerprints` as an FPS file, gzipped if `path` ends in .gz.

    Without ids, rows are numbered from 0. An id that is blank, or has a tab or a line break, is an error.
    If the writing fails, a file already at `path` stays as it was.

    Examples
    --------
    >>> import gpusim.io, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "one.fps")
    ...     gpusim.io.write_fps(path, gpusim.Fingerprints.from_dense([[1, 0, 1]], ids=["a"]))
    ...     path.read_text()
    '#FPS1\\n#num_bits=3\\n05\\ta\\n'
    """
    if not isinstance(fingerprints, Fingerprints):
        raise TypeError(
            f"fingerprints must be Fingerprints, not {type(fingerprints).__name__}; "
            "make them with Fingerprints.from_dense, from_packed or from_rdkit"
        )
    require_suffix(path, ".fps")
    with open_output(path) as file:
        dump_fps(file, fingerprints)
