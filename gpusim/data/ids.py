"""Ids: one for each row, in a list or in a file, and how rows are found by them."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence, Set
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array

Ids = Sequence[Any] | None
RowOfId = dict[Any, int]
REPEATED = -1  # in a `RowOfId`


class StoredIds(Sequence[Any]):
    """Ids that are read when they are asked for, and faster many at a time."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> list[Any]:
        """The ids of these rows, none negative."""

    def find(self, wanted: Set[Any]) -> np.ndarray:
        """The rows that have any of these ids, ascending."""
        return _scan(self, wanted)

    def rows_of(self, ids: Any) -> np.ndarray:
        """`Container.rows_of`, which reads only the ids that it finds."""
        rows = self.find(set(wanted := listed_ids(ids)))
        return look_up(wanted, row_of_id(self.take(rows), rows.tolist()), self)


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


def _scan(ids: Sequence[Any], wanted: Set[Any]) -> np.ndarray:
    return np.flatnonzero(np.fromiter(map(wanted.__contains__, ids), bool, len(ids)))


def rows_with(ids: Sequence[Any], wanted: Set[Any]) -> np.ndarray:
    """The rows that have any of the wanted ids, ascending."""
    return ids.find(wanted) if isinstance(ids, StoredIds) else _scan(ids, wanted)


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
        first, second, *rest = rows_with(ids, {name}).tolist()
        raise ValueError(f"{2 + len(rest):,} rows have the id {name!r}, such as rows {first} and {second}")
    return np.array(rows, np.int64)
