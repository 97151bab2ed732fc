"""The ids and containers of a saved library, which check the file before they read from it.

Bits have their own container, in `fingerprints.planes`, since searches read them without assembling their rows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...data.container import Arrays, Container, Ids, StoredIds, ids_at
from ...fingerprints import CountFingerprints
from ...rows import Vectors
from ...runtime.threads import spans
from .archive import MappedArchive, MappedArray

END = b"\xff"  # follows each text id; UTF-8 never uses it
IDS_PER_OFFSET = 64
IDS_AT_ONCE = 1 << 16
SHOWN_IDS = 6
LOOKUP_COST = 16  # one id alone takes as long to read as this many together
ENCODING = ("utf-8", "surrogatepass")  # so that any Python string comes back


class SavedIds(StoredIds):
    """A read-only sequence that stands in for the list of ids. A short slice of it is a list."""

    def __init__(self, archive: MappedArchive, read: Callable[[int, int], list[Any]], rows: range) -> None:
        self._archive, self._read, self._rows = archive, read, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        rows = self._rows[key]
        if isinstance(rows, int):
            self._archive.require_unchanged()
            return self._read(rows, rows + 1)[0]
        part = SavedIds(self._archive, self._read, rows)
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


def read_ids(archive: MappedArchive, kind: str | None, n_rows: int, rows: slice) -> Ids:
    if kind is None:
        return None
    if kind == "integer":
        numbers = archive.array("ids", np.int64, n_rows)
        return SavedIds(archive, lambda start, stop: numbers.read(start, stop).tolist(), range(n_rows)[rows])
    text = archive.array("ids", np.uint8, None)
    offsets = archive.array("id_offsets", np.uint64, -(-n_rows // IDS_PER_OFFSET) + 1)

    def read(start: int, stop: int) -> list[str]:
        first, last = start // IDS_PER_OFFSET, -(-stop // IDS_PER_OFFSET)
        bounds = offsets.read(first, last + 1)
        names = text.read(bounds.item(0), bounds.item(-1)).tobytes().split(END)
        skipped = first * IDS_PER_OFFSET
        if names.pop() or len(names) != min(last * IDS_PER_OFFSET, n_rows) - skipped:
            raise archive.damaged("the ids do not match their offsets")
        try:
            return [name.decode(*ENCODING) for name in names[start - skipped : stop - skipped]]
        except UnicodeDecodeError:
            raise archive.damaged("an id is not UTF-8") from None

    return SavedIds(archive, read, range(n_rows)[rows])


class _FileArray:
    """A container's attribute that gives its array only once the file is known to be sound."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, rows: Any, owner: type) -> Any:
        if rows is None:
            return self
        rows._file.archive.require_unchanged()
        if unchecked := rows._unchecked_rows:
            rows._file.read(min(unchecked[0], unchecked[-1]), max(unchecked[0], unchecked[-1]) + 1)
            rows._unchecked_rows = range(0)
        return vars(rows)[self._name]

    def __set__(self, rows: Any, array: Any) -> None:
        vars(rows)[self._name] = array


class _Mapped:
    """What mapped counts and reals share. A slice stays mapped, and any other index checks and copies its rows."""

    _file: MappedArray  # of the values
    _unchecked_rows: range  # of that array, if they are yet to be checked
    device = "cpu"

    @classmethod
    def assemble(cls: Any, *arguments: Any, **options: Any) -> Any:
        return cls.kind().assemble(*arguments, **options)  # new rows have no file

    def _plain(self: Any) -> Any:
        """The ordinary container over the same arrays, which checks nothing."""
        rows = object.__new__(self.kind())
        vars(rows).update(vars(self))
        del rows._file, rows._unchecked_rows
        return rows

    @property
    def anchor(self) -> np.ndarray:
        self._file.archive.require_unchanged()
        return self._plain().anchor

    @property
    def nbytes(self) -> int:
        return self._plain().nbytes

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)  # type: ignore[misc]
        self._file.archive.require_unchanged()
        return guarded(self._plain()[key], self._file, self._unchecked_rows[key])

    def _take(self: Any, rows: slice | np.ndarray) -> Arrays:
        self._file.archive.require_unchanged()
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        if unchecked := self._unchecked_rows:
            self._file.check(unchecked.start + unchecked.step * rows)
        return self._plain()._take(rows)

    def _like(self, arrays: Arrays, ids: Ids) -> Any:
        return self._plain()._like(arrays, ids)


class MappedCounts(_Mapped, CountFingerprints):
    indptr, keys, values = _FileArray(), _FileArray(), _FileArray()


class MappedVectors(_Mapped, Vectors):
    data = _FileArray()


def guarded(rows: Container, values: MappedArray, unchecked_rows: range = range(0)) -> Container:
    """Counts or reals over a file's arrays, as a container that checks the file whenever they are used."""
    twin: Any = object.__new__(MappedVectors if isinstance(rows, Vectors) else MappedCounts)
    vars(twin).update(vars(rows), _file=values, _unchecked_rows=unchecked_rows)
    return twin
