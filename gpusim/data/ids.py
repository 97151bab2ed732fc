"""Ids: one for each row, in a list or in a file, and how rows are found by them."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from ..runtime.threads import spans

Ids = Sequence[Any] | None
RowOfId = dict[Any, int]
REPEATED = -1  # in a `RowOfId`
ABSENT = -1  # from an `IdSet`
IDS_AT_ONCE = 1 << 16


class StoredIds(Sequence[Any]):
    """Ids that are read when they are asked for, and faster many at a time."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> list[Any]:
        """The ids of these rows, none negative."""

    def likely_rows(self, wanted: Collection[Any]) -> np.ndarray | None:
        """The only rows that may have any of these ids, ascending; or None if any row may."""
        return None

    def rows_of(self, ids: Any) -> np.ndarray:
        """`Container.rows_of`, which reads only the ids that it finds."""
        rows, positions = IdSet(wanted := listed_ids(ids)).rows_in(self)
        return look_up(wanted, row_of_id(ids_at(wanted, positions), rows.tolist()), self)


def own_ids(ids: Iterable[Any] | None) -> Ids:
    """A copy of a user's ids. Iterating over an Arrow column would give Arrow's scalars."""
    return None if ids is None else ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids)


def listed_ids(ids: Any) -> Sequence[Any]:
    """A user's ids, or their one id, as a list."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [ids] if isinstance(ids, str) or not hasattr(ids, "__iter__") else own_ids(ids) or []


def ids_at(ids: Sequence[Any], rows: Array) -> list[Any]:
    """The ids of these rows, which may live on a GPU. A saved library reads them in the order of its file."""
    return ids.take(backend.to_host(rows)) if isinstance(ids, StoredIds) else list(map(ids.__getitem__, rows.tolist()))


def _objects_and_hashes(ids: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(ids, object, len(ids)), np.fromiter(map(hash, ids), np.int64, len(ids))


class IdSet:
    """Ids to look for. For a million, matching sorted hashes is three times quicker than a dict's cache misses."""

    def __init__(self, ids: Sequence[Any]) -> None:
        self.ids, hashes = _objects_and_hashes(ids)
        self._order = hashes.argsort()
        self._hashes = hashes[self._order]

    @cached_property
    def _position_of(self) -> dict[Any, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    def positions(self, ids: Sequence[Any]) -> np.ndarray:
        """Where each of these is in `self.ids`, or `ABSENT`. A repeated id always gives the same one of its places."""
        positions = np.full(len(ids), ABSENT)
        if not len(self.ids):
            return positions
        names, hashes = _objects_and_hashes(ids)
        order = hashes.argsort()
        nearest = self._hashes[:-1].searchsorted(hashes := hashes[order])
        matches = self._hashes[nearest] == hashes
        positions[order[matches]] = self._order[nearest[matches]]
        found = np.flatnonzero(positions != ABSENT)
        for at in found[self.ids[positions[found]] != names[found]]:  # another id has the same hash
            positions[at] = self._position_of.get(names[at], ABSENT)
        return positions

    def rows_in(self, ids: Sequence[Any], as_text: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `ids` that are in this set, ascending, and their `positions`. `as_text` compares their `str`."""
        likely = ids.likely_rows(self.ids) if isinstance(ids, StoredIds) else None
        names, parts = ids if likely is None else ids_at(ids, likely), [np.empty(0, np.int64)]
        for span in spans(len(names), IDS_AT_ONCE):
            parts.append(self.positions(list(map(str, names[span])) if as_text else names[span]))
        found = np.flatnonzero((positions := np.concatenate(parts)) != ABSENT)
        return found if likely is None else likely[found], positions[found]


def row_of_id(ids: Sequence[Any], rows: Sequence[int]) -> RowOfId:
    """The row that has each of these ids, or `REPEATED`."""
    table = dict(zip(ids, rows, strict=True))
    if len(table) < len(ids):
        table.update([(name, REPEATED) for name, row in zip(ids, rows, strict=True) if table[name] != row])
    return table


def look_up(wanted: Sequence[Any], table: RowOfId, ids: Sequence[Any]) -> np.ndarray:
    """The one row of each wanted id, from a table of `ids`."""
    rows = list(map(table.get, wanted))
    if None in rows:
        name, n_others = wanted[rows.index(None)], rows.count(None) - 1
        others = f", or {n_others:,} more of those given" if n_others else ""
        hint = f"; the ids are like {ids[0]!r}" if len(ids) and isinstance(name, str) != isinstance(ids[0], str) else ""
        raise ValueError(f"no row has the id {name!r}{others}{hint}")
    if REPEATED in rows:
        name = wanted[rows.index(REPEATED)]
        first, second, *rest = IdSet([name]).rows_in(ids)[0].tolist()
        raise ValueError(f"{2 + len(rest):,} rows have the id {name!r}, such as rows {first} and {second}")
    return np.array(rows, np.int64)
