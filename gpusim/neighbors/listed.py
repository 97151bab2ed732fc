"""A list of containers as one library. Its parts stay where they are, with their ids and columns."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ..data.columns import Column, Columns, LazyColumn, as_type, refuse_other_order
from ..data.container import Container
from ..data.frames import require_matching_indexes
from ..data.ids import StoredIds, ids_at
from ..fingerprints.molecules import fingerprinted
from ..metrics import MetricOption
from ..rows import Operands, coerced
from .arguments import checked_where, search_operands
from .details import Details

FEW_ROWS = 1024  # joining shorter parts takes less time than searching each


def listed_operands(queries: Any, library: Any | None, metric: MetricOption) -> list[Operands]:
    """The queries with each part of the library. Anything but a list of containers has one part."""
    if not (isinstance(library, list | tuple) and len(library) and isinstance(library[0], Container)):
        return [search_operands(queries, library, metric)]
    kind = library[0].kind()
    for index, part in enumerate(library):
        if not isinstance(part, kind):
            raise TypeError(f"library[{index}] is a {type(part).__name__}, where library[0] is {kind.__name__}")
    parts: list[Container] = []
    not_empty = [part for part in library if len(part)] or library[:1]
    for is_short, group in groupby(not_empty, lambda part: len(part) < FEW_ROWS):
        run = list(group)
        parts += [kind.concatenate(run)] if is_short and len(run) > 1 else run
    like = next((part for part in library if part.fp_type), library[0])
    queries = coerced(fingerprinted(queries, like, ("queries", "library"))[0], "queries")
    return [search_operands(queries, part, metric) for part in parts]


def listed_where(where: Any, given: Any, parts: list[Operands]) -> np.ndarray | None:
    """`checked_where` for the library that was `given`, whose rows a pandas index must not name in another order."""
    mask = checked_where(where, sum(len(part.y) for part in parts))
    if hasattr(where, "iloc"):
        require_matching_indexes({"library": given, "where": where})
        if type(where.index).__name__ != "RangeIndex":  # a saved library's ids are slow to read
            refuse_other_order(where, listed_details(parts).ids, "where")
    return mask


def listed_details(parts: list[Operands]) -> Details:
    """The details of the whole library, which are read from its parts only when they are asked for."""
    libraries = [part.y for part in parts]
    if len(parts) == 1:
        return Details.of(parts[0].x, libraries[0])
    starts, all_ids = np.cumsum([0, *map(len, libraries)]), [rows.ids for rows in libraries if rows.ids is not None]
    empty = Columns.concatenate([rows.columns.take(np.arange(0)) for rows in libraries])  # checks that they agree
    columns = {
        name: _ListedColumn(name, [rows.columns.stored[name] for rows in libraries], starts, column.dtype)
        for name, column in empty.stored.items()
    }
    ids = _ListedIds(all_ids, starts) if len(all_ids) == len(parts) else None
    return Details(parts[0].x.ids, ids, Columns(columns))


def _by_part(rows: np.ndarray, starts: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """These rows as indices into each part, and the order that puts those back as they were given."""
    distinct, order = np.unique(rows, return_inverse=True)
    pieces = np.split(distinct, distinct.searchsorted(starts[1:-1]))
    return [piece - start for piece, start in zip(pieces, starts, strict=False)], order


class _ListedIds(StoredIds):
    def __init__(self, parts: list[Sequence[Any]], starts: np.ndarray) -> None:
        self.parts, self.starts = parts, starts

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, key: Any) -> Any:
        rows = range(len(self))[key]
        return self.take(np.array(rows, np.int64)) if isinstance(rows, range) else self.take(np.array([rows]))[0]

    def take(self, rows: np.ndarray) -> list[Any]:
        pieces, order = _by_part(rows, self.starts)
        return ids_at([name for ids, at in zip(self.parts, pieces, strict=True) for name in ids_at(ids, at)], order)


class _ListedColumn(LazyColumn):
    def __init__(self, name: str, parts: list[Column], starts: np.ndarray, dtype: np.dtype) -> None:
        self.name, self.parts, self.starts, self.dtype = name, parts, starts, dtype

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        pieces, order = _by_part(np.arange(self.starts[-1])[rows] if isinstance(rows, slice) else rows, self.starts)
        taken = (as_type(self.name, part[at], self.dtype) for part, at in zip(self.parts, pieces, strict=True))
        return np.concatenate(list(taken))[order]

    def read(self) -> np.ndarray:
        return self[:]
