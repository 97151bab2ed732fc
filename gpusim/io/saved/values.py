"""The ids and columns of a saved library: one value for each row, read when it is asked for."""

from collections.abc import Collection, Iterable, Iterator
from copy import copy
from itertools import chain, repeat
from numbers import Integral
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ...data.columns import TEXT, Columns, LazyColumn, text_column
from ...data.ids import IDS_AT_ONCE, Ids, StoredIds
from ...runtime.threads import spans
from .archive import MappedArchive

END = b"\xff"  # follows each text; UTF-8 never uses it
IDS_PER_OFFSET = 64
SHOWN_IDS = 6
FEW_ROWS = 16  # so few are read sooner one by one
HASHES, HASHES_AT_ONCE = "id_hashes", 1 << 20
FEW_IDS = 1 << 14  # the hashes of more would rule out too few rows
ENCODING = ("utf-8", "surrogatepass")  # so that any Python string comes back


def array_names(column: int | None) -> tuple[str, str]:
    """The arrays of a column, or with None of the ids: their values, and the offsets that text has."""
    return ("ids", "id_offsets") if column is None else (f"columns/{column}", f"column_offsets/{column}")


class _Numbers:
    def __init__(self, archive: MappedArchive, column: int | None, n_rows: int, dtype: np.dtype) -> None:
        self._values = archive.array(array_names(column)[0], dtype, n_rows)

    def read(self, start: int, stop: int) -> list[Any]:
        return self._values.read(start, stop).tolist()

    def take(self, rows: np.ndarray) -> list[Any]:
        return self.array(rows).tolist()

    def array(self, rows: range | np.ndarray) -> np.ndarray:
        if isinstance(rows, range) and rows.step == 1:
            return self._values.read(rows.start, rows.stop).copy()
        self._values.check(rows := _as_array(rows))
        return self._values.unchecked[rows]


class _Texts:
    def __init__(self, archive: MappedArchive, column: int | None, n_rows: int) -> None:
        self._archive, self._n_rows, (self._name, offsets) = archive, n_rows, array_names(column)
        self._text = archive.array(self._name, np.uint8, None)
        self._offsets = archive.array(offsets, np.uint64, -(-n_rows // IDS_PER_OFFSET) + 1)

    def read(self, start: int, stop: int) -> list[Any]:
        first, last = start // IDS_PER_OFFSET, -(-stop // IDS_PER_OFFSET)
        bounds, skipped = self._offsets.read(first, last + 1), first * IDS_PER_OFFSET
        data = self._text.read(bounds.item(0), bounds.item(-1))
        texts = data.tobytes().decode("latin-1").split(END.decode("latin-1"))  # far quicker than decoding each
        if texts.pop() or len(texts) != min(last * IDS_PER_OFFSET, self._n_rows) - skipped:
            raise self._mismatch()
        if stop - start >= IDS_AT_ONCE:  # a pass over all the rows takes no more memory than one step of it
            self._archive.release(data)
        return self._as_utf8(texts[start - skipped : stop - skipped])

    def take(self, rows: np.ndarray) -> list[Any]:
        if len(rows) <= FEW_ROWS:
            return [self.read(row, row + 1)[0] for row in rows.tolist()]
        wanted, places = np.unique(rows, return_inverse=True)
        chunks, chunk_of_row = np.unique(wanted // IDS_PER_OFFSET, return_inverse=True)
        texts: list[str] = []
        for some in spans(len(chunks), IDS_AT_ONCE // IDS_PER_OFFSET):
            part = slice(*chunk_of_row.searchsorted([some.start, some.stop]))
            numbers = (chunk_of_row[part] - some.start) * IDS_PER_OFFSET + wanted[part] % IDS_PER_OFFSET
            texts += self._from_chunks(chunks[some], numbers)
        return text_column(texts)[places].tolist()

    def _from_chunks(self, chunks: np.ndarray, numbers: np.ndarray) -> list[str]:
        """A chunk is the texts from one offset to the next. `numbers` count through those of the ascending `chunks`."""
        self._offsets.check(both := np.stack([chunks, chunks + 1]))
        starts, stops = self._offsets.unchecked[both].astype(np.int64)
        if not ((starts >= 0) & (starts < stops) & (stops <= len(self._text.unchecked))).all():
            raise self._mismatch()
        data = self._text.gather(starts, stops)
        edges = np.concatenate([[0], np.flatnonzero(np.frombuffer(data, np.uint8) == END[0]) + 1])
        n_texts = np.minimum(self._n_rows - chunks * IDS_PER_OFFSET, IDS_PER_OFFSET).cumsum()
        if len(edges) != n_texts[-1] + 1 or (edges[n_texts] != np.cumsum(stops - starts)).any():
            raise self._mismatch()
        slices = map(slice, edges[numbers].tolist(), (edges[numbers + 1] - 1).tolist())
        return self._as_utf8(list(map(data.decode("latin-1").__getitem__, slices)))

    def _mismatch(self) -> ValueError:
        return self._archive.damaged(f"the {self._name} do not match their offsets")

    def _as_utf8(self, texts: list[str]) -> list[str]:
        """Texts that were decoded as Latin-1."""
        if "".join(texts).isascii():
            return texts
        try:
            return [text.encode("latin-1").decode(*ENCODING) for text in texts]
        except UnicodeDecodeError:
            raise self._archive.damaged(f"a text in {self._name} is not UTF-8") from None


def encoded(texts: Iterable[str]) -> Iterator[bytes]:
    return map(str.encode, texts, *map(repeat, ENCODING))


def hashes_of(texts: Iterable[str]) -> np.ndarray:
    """16 bits for each id, by which it can be found without reading the others."""
    return np.fromiter(map(xxh3_64_intdigest, encoded(texts)), np.uint64).astype(np.uint16)


def _as_array(rows: range | np.ndarray) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


class SavedIds(StoredIds):
    """A read-only sequence that stands in for the list of ids. A short slice of it is a list."""

    def __init__(self, archive: MappedArchive, values: _Numbers | _Texts, rows: range) -> None:
        self._archive, self._values, self._read, self._rows = archive, values, values.read, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        rows = self._rows[key]
        if isinstance(rows, int):
            self._archive.require_unchanged()
            return self._read(rows, rows + 1)[0]
        part = SavedIds(self._archive, self._values, rows)
        return part if len(rows) > IDS_AT_ONCE else list(part)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._list, spans(len(self), IDS_AT_ONCE)))

    def _list(self, span: slice) -> list[Any]:
        if (rows := self._rows[span]).step != 1:
            return self.take(np.arange(span.start, span.stop))
        self._archive.require_unchanged()
        return self._read(rows.start, rows.stop)

    def take(self, rows: np.ndarray) -> list[Any]:
        self._archive.require_unchanged()
        return self._values.take(self._rows.start + self._rows.step * rows.astype(np.int64, copy=False))

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        for row, name in zip(range(len(self))[start:stop], self[start:stop], strict=True):
            if name == value:
                return row
        raise ValueError(f"{value!r} is not among the ids")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | SavedIds):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return repr(list(self)) if len(self) <= SHOWN_IDS else f"{repr(self[:SHOWN_IDS])[:-1]}, ... {len(self):,} ids]"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def likely_rows(self, wanted: Collection[Any]) -> np.ndarray | None:
        """Those with a wanted hash."""
        are_few = len(wanted) <= FEW_IDS and all(isinstance(name, str | Integral) for name in wanted)
        if not (are_few and self._rows.step == 1 and f"{HASHES}.npy" in self._archive):
            return None
        self._archive.require_unchanged()
        hashes, is_wanted = self._archive.array(HASHES, np.uint16, None), np.zeros(1 << 16, bool)
        if len(hashes.unchecked) < self._rows.stop:
            raise self._archive.damaged(f"{HASHES} is too short")
        is_wanted[hashes_of(name if isinstance(name, str) else str(int(name)) for name in wanted)] = True
        rows = [np.empty(0, np.int64)]
        for part in spans(self._rows.stop, HASHES_AT_ONCE, self._rows.start):
            rows.append(part.start + np.flatnonzero(is_wanted[hashes.read(part.start, part.stop)]))
        return np.concatenate(rows) - self._rows.start


def read_ids(archive: MappedArchive, kind: str | None, n_rows: int, rows: slice) -> Ids:
    if kind is None:
        return None
    values = _Texts(archive, None, n_rows) if kind == "text" else _Numbers(archive, None, n_rows, np.dtype(np.int64))
    return SavedIds(archive, values, range(n_rows)[rows])


class _SavedColumn(LazyColumn):
    """Some rows of a column. Nothing of it is touched in the file until they are read."""

    def __init__(
        self, archive: MappedArchive, number: int, dtype: np.dtype, n_rows: int, rows: range | np.ndarray
    ) -> None:
        self._archive, self._number, self.dtype, self._n_rows, self._rows = archive, number, dtype, n_rows, rows

    def __getitem__(self, rows: slice | np.ndarray) -> "_SavedColumn":
        twin, own = copy(self), self._rows
        if isinstance(rows, slice):
            twin._rows = own[rows]
        else:
            twin._rows = own.start + own.step * rows if isinstance(own, range) else own[rows]
        return twin

    def read(self) -> np.ndarray:
        self._archive.require_unchanged()
        if self.dtype != TEXT:
            return _Numbers(self._archive, self._number, self._n_rows, self.dtype).array(self._rows)
        values, rows = _Texts(self._archive, self._number, self._n_rows), self._rows
        return text_column(SavedIds(self._archive, values, rows) if isinstance(rows, range) else values.take(rows))


def read_columns(archive: MappedArchive, types: dict[str, str], n_rows: int, rows: slice) -> Columns:
    """The columns that the manifest lists, each with the name of its type."""
    return Columns(
        {
            name: _SavedColumn(archive, number, TEXT if kind == "text" else np.dtype(kind), n_rows, range(n_rows)[rows])
            for number, (name, kind) in enumerate(types.items())
        }
    )
