"""The ids of a saved library, which are read only when they are asked for.

Text ids are UTF-8, each ended by a byte that UTF-8 never uses, with the offset of every 64th.
"""

from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ...container import Ids, StoredIds, ids_at
from ...runtime.threads import spans
from .archive import ArchiveWriter, MappedArchive

END = b"\xff"
IDS_PER_OFFSET = 64
IDS_AT_ONCE = 1 << 16
SHOWN_IDS = 6
LOOKUP_COST = 16  # one id alone takes as long to read as this many together
ENCODING = ("utf-8", "surrogatepass")  # so that any Python string comes back


class SavedIds(StoredIds):
    """A read-only sequence that stands in for the list of ids. A short slice of it is a list."""

    def __init__(self, read: Callable[[int, int], list[Any]], rows: range) -> None:
        self._read, self._rows = read, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        rows = self._rows[key]
        if isinstance(rows, int):
            return self._read(rows, rows + 1)[0]
        part = SavedIds(self._read, rows)
        return part if len(rows) > IDS_AT_ONCE else list(part)

    def __iter__(self) -> Iterator[Any]:
        step = self._rows.step
        for span in spans(len(self), IDS_AT_ONCE // abs(step) if abs(step) < IDS_PER_OFFSET else 1):
            low, high = sorted((self._rows[span.start], self._rows[span.stop - 1]))
            yield from self._read(low, high + 1)[::step]

    def take(self, rows: np.ndarray) -> list[Any]:
        """Where the rows lie close together, all the ids between them are read at once."""
        if len(rows) <= IDS_PER_OFFSET:
            return list(map(self.__getitem__, rows.tolist()))
        wanted, places = np.unique(rows, return_inverse=True)
        names: list[Any] = []
        for near in np.split(wanted, np.flatnonzero(np.diff(wanted // IDS_AT_ONCE)) + 1):
            first, stop = int(near[0]), int(near[-1]) + 1
            source = self[first:stop] if len(near) * LOOKUP_COST > stop - first else None
            names += map(self.__getitem__, near.tolist()) if source is None else ids_at(source, near - first)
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
        return SavedIds(lambda start, stop: _fetched(archive, numbers[start:stop]).tolist(), range(n_rows)[rows])
    text = archive.array("ids", np.uint8, None)
    offsets = archive.array("id_offsets", np.uint64, -(-n_rows // IDS_PER_OFFSET) + 1)

    def read(start: int, stop: int) -> list[str]:
        first, last = start // IDS_PER_OFFSET, -(-stop // IDS_PER_OFFSET)
        names = _fetched(archive, text[offsets.item(first) : offsets.item(last)]).tobytes().split(END)
        skipped = first * IDS_PER_OFFSET
        if names.pop() or len(names) != min(last * IDS_PER_OFFSET, n_rows) - skipped:
            raise archive.damaged("the ids do not match their offsets")
        try:
            return [name.decode(*ENCODING) for name in names[start - skipped : stop - skipped]]
        except UnicodeDecodeError:
            raise archive.damaged("an id is not UTF-8") from None

    return SavedIds(read, range(n_rows)[rows])


def _fetched(archive: MappedArchive, array: np.ndarray) -> np.ndarray:
    if array.nbytes > IDS_AT_ONCE:
        archive.fetch(array)
    return array


def kind_of(ids: Ids) -> str | None:
    """How these ids are stored: as "text", as "integer", or not at all."""
    if ids is None:
        return None
    types = set(map(type, ids))
    if all(issubclass(kind, str) for kind in types):
        return "text"
    if all(issubclass(kind, Integral) and kind is not bool for kind in types):
        return "integer"
    names = " and ".join(sorted(kind.__name__ for kind in types))
    raise TypeError(f"saved ids must be all strings or all whole numbers, not {names}; use ids=map(str, ids)")


class IdWriter:
    """Takes ids of one kind, a piece at a time."""

    def __init__(self, archive: ArchiveWriter, kind: str) -> None:
        self._values = archive.growing("ids", np.uint8 if kind == "text" else np.int64)
        self._offsets = archive.growing("id_offsets", np.uint64) if kind == "text" else None
        self._n_rows = 0

    def append(self, ids: Sequence[Any]) -> None:
        if self._offsets is None:
            try:
                return self._values.append(np.array(list(map(int, ids)), np.int64))
            except OverflowError:
                raise ValueError("a saved id must fit in int64, or be a string; use ids=map(str, ids)") from None
        text = np.frombuffer(END.join([*(name.encode(*ENCODING) for name in ids), b""]), np.uint8)
        starts = np.concatenate([[0], np.flatnonzero(text == END[0]) + 1])[:-1] + self._values.length
        self._offsets.append(starts[-self._n_rows % IDS_PER_OFFSET :: IDS_PER_OFFSET])
        self._values.append(text)
        self._n_rows += len(ids)
        return None

    def finish(self) -> None:
        if self._offsets is not None:
            self._offsets.append(np.array([self._values.length]))
