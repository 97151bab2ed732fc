"""Ids: one for each row, in a list or in a file, and how rows are found by them."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import repeat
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

    def likely_rows(self, wanted: Collection[Any]) -> np.ndarray | None:
        """The only rows that may have any of these ids, ascending; or None if any row may."""
        return None

    def rows_of(self, ids: Any) -> np.ndarray:
        """`Container.rows_of`, which reads only the ids that it finds."""
        rows, positions = rows_with(self, numbered_ids(wanted := listed_ids(ids)))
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


def rows_with(ids: Sequence[Any], wanted: Mapping[Any, int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have any of the wanted ids, ascending; and the number that `wanted` gives each one's id."""
    likely = ids.likely_rows(wanted) if isinstance(ids, StoredIds) else None
    names = ids if likely is None else ids_at(ids, likely)
    numbers = np.fromiter(map(wanted.get, names, repeat(-1)), np.int64, len(names))
    found = np.flatnonzero(numbers >= 0)
    return found if likely is None else likely[found], numbers[found]


def numbered_ids(ids: Sequence[Any]) -> dict[Any, int]:
    """For `rows_with`: each id with its position in the list, which for a repeated one is the last."""
    return dict(zip(ids, range(len(ids)), strict=True))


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
        first, second, *rest = rows_with(ids, {name: 0})[0].tolist()
        raise ValueError(f"{2 + len(rest):,} rows have the id {name!r}, such as rows {first} and {second}")
    return np.array(rows, np.int64)
