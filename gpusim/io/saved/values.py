"""The ids and columns of a saved library: one value for each row, read when it is asked for."""

from collections.abc import Iterable, Iterator, Set
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ...data.columns import TEXT, Columns, LazyColumn, text_column
from ...data.ids import Ids, StoredIds, ids_at
from ...runtime.threads import spans
from .archive import MappedArchive

END = b"\xff"  # follows each text; UTF-8 never uses it
IDS_PER_OFFSET = 64
IDS_AT_ONCE = 1 << 16
SHOWN_IDS = 6
LOOKUP_COST = 16  # one id alone takes as long to read as this many together
HASHES, HASHES_AT_ONCE = "id_hashes", 1 << 20
FEW_IDS = 1 << 12  # the hashes of more would rule out too few rows
ENCODING = ("utf-8", "surrogatepass")  # so that any Python string comes back


def array_names(column: int | None) -> tuple[str, str]:
    """The arrays of a column, or with None of the ids: their values, and the offsets that text has."""
    return ("ids", "id_offsets") if column is None else (f"columns/{column}", f"column_offsets/{column}")


class _Numbers:
    def __init__(self, archive: MappedArchive, column: int | None, n_rows: int, dtype: np.dtype) -> None:
        self._values = archive.array(array_names(column)[0], dtype, n_rows)

    def read(self, start: int, stop: int) -> list[Any]:
        return self._values.read(start, stop).tolist()

    def take(self, rows: range | np.ndarray) -> np.ndarray:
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
            raise self._archive.damaged(f"the {self._name} do not match their offsets")
        if stop - start >= IDS_AT_ONCE:  # a pass over all the rows takes no more memory than one step of it
            self._archive.release(data)
        if "".join(texts := texts[start - skipped : stop - skipped]).isascii():
            return texts
        try:
            return [text.encode("latin-1").decode(*ENCODING) for text in texts]
        except UnicodeDecodeError:
            raise self._archive.damaged(f"a text in {self._name} is not UTF-8") from None


def hashes_of(ids: Iterable[Any]) -> np.ndarray:
    """16 bits for each id, by which it can be found without reading the others."""
    texts = (name if isinstance(name, str) else str(int(name)) for name in ids)
    return np.fromiter((xxh3_64_intdigest(text.encode(*ENCODING)) for text in texts), np.uint64).astype(np.uint16)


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
        step = self._rows.step
        for span in spans(len(self), IDS_AT_ONCE // abs(step) if abs(step) < IDS_PER_OFFSET else 1):
            low, high = sorted((self._rows[span.start], self._rows[span.stop - 1]))
            self._archive.require_unchanged()
            yield from self._read(low, high + 1)[::step]

    def _one_by_one(self, rows: np.ndarray) -> list[Any]:
        self._archive.require_unchanged()
        return [self._read(row, row + 1)[0] for row in map(self._rows.__getitem__, rows.tolist())]

    def take(self, rows: np.ndarray) -> list[Any]:
        """Where the rows lie close together, all the ids between them are read at once."""
        if len(rows) <= IDS_PER_OFFSET:
            return self._one_by_one(rows)
        wanted, places = np.unique(rows, return_inverse=True)
        names: list[Any] = []
        for near in np.split(wanted, np.flatnonzero(np.diff(wanted // IDS_AT_ONCE)) + 1):
            first, stop = int(near[0]), int(near[-1]) + 1
            source = self[first:stop] if len(near) * LOOKUP_COST > stop - first else None
            names += self._one_by_one(near) if source is None else ids_at(source, near - first)
        return ids_at(names, places)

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

    def find(self, wanted: Set[Any]) -> np.ndarray:
        """Only the ids with a wanted hash are read."""
        are_few = len(wanted) <= FEW_IDS and all(isinstance(name, str | Integral) for name in wanted)
        if not (are_few and self._rows.step == 1 and f"{HASHES}.npy" in self._archive):
            return super().find(wanted)
        self._archive.require_unchanged()
        hashes, is_wanted = self._archive.array(HASHES, np.uint16, None), np.zeros(1 << 16, bool)
        if len(hashes.unchecked) < self._rows.stop:
            raise self._archive.damaged(f"{HASHES} is too short")
        is_wanted[hashes_of(wanted)] = True
        rows = []
        for part in spans(self._rows.stop, HASHES_AT_ONCE, self._rows.start):
            likely = np.flatnonzero(is_wanted[hashes.read(part.start, part.stop)]) + (part.start - self._rows.start)
            rows += [row for row, name in zip(likely.tolist(), self.take(likely), strict=True) if name in wanted]
        return np.array(rows, np.int64)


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
            return _Numbers(self._archive, self._number, self._n_rows, self.dtype).take(self._rows)
        values, rows = _Texts(self._archive, self._number, self._n_rows), self._rows
        if isinstance(rows, range):
            return text_column(SavedIds(self._archive, values, rows))
        return text_column(SavedIds(self._archive, values, range(self._n_rows)).take(rows))


def read_columns(archive: MappedArchive, types: dict[str, str], n_rows: int, rows: slice) -> Columns:
    """The columns that the manifest lists, each with the name of its type."""
    return Columns(
        {
            name: _SavedColumn(archive, number, TEXT if kind == "text" else np.dtype(kind), n_rows, range(n_rows)[rows])
            for number, (name, kind) in enumerate(types.items())
        }
    )
