"""What a search's result knows besides indices and scores: ids, and the library's columns."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array
from ..data.columns import NO_COLUMNS, TEXT, Columns, after
from ..data.container import Container
from ..data.ids import Ids, ids_at


def joined_ids(parts: Sequence[Ids]) -> list[Any] | None:
    """All the parts' ids, or None unless each has some."""
    return None if any(ids is None for ids in parts) else list(chain.from_iterable(ids or () for ids in parts))


class Details(NamedTuple):
    """The ids and columns of a whole library, or of only some `rows` of it; and the queries' ids."""

    query_ids: Ids = None
    ids: Ids = None
    columns: Columns = NO_COLUMNS
    rows: np.ndarray | None = None  # ascending

    @classmethod
    def of(cls, queries: Any, library: Any) -> "Details":
        """Either may be a container, or an array, which has none."""
        query_ids = queries.ids if isinstance(queries, Container) else None
        return cls(query_ids, library.ids, library.columns) if isinstance(library, Container) else cls(query_ids)

    def _places(self, indices: Array) -> np.ndarray:
        indices = backend.to_host(indices).ravel()
        return indices if self.rows is None else self.rows.searchsorted(indices)

    def ids_at(self, indices: Array) -> list[Any] | None:
        return None if self.ids is None else ids_at(self.ids, self._places(indices))

    def columns_at(self, indices: Array) -> Columns:
        return self.columns.take(self._places(indices)) if self.columns else NO_COLUMNS

    def table(self, queries: np.ndarray, hits: Array, values: dict[str, Array]) -> dict[str, Any]:
        """`query`, `hit`, the `values` and the columns, on the host. Text is in lists, which any frame takes."""
        hits, hit_ids = backend.to_host(hits).flatten(), self.ids_at(hits)
        table = {
            "query": queries if self.query_ids is None else ids_at(self.query_ids, queries),
            "hit": hits if hit_ids is None else hit_ids,
            **{name: backend.to_host(array).flatten() for name, array in values.items()},
        }
        columns = self.columns_at(hits).items()
        return after(table, {name: cells.tolist() if cells.dtype == TEXT else cells.copy() for name, cells in columns})

    def only(self, indices: Array) -> "Details":
        """Those of just these hits, so that a result can be pickled, or outlive its library."""
        if self.ids is None and not self.columns:
            return self
        rows = np.unique(backend.to_host(indices))
        return Details(self.query_ids, self.ids_at(rows), self.columns_at(rows), rows)

    @classmethod
    def union(cls, parts: Sequence[tuple[int, "Details"]], query_ids: Ids) -> "Details":
        """Several results' details, each from `only`, and each with the row at which its indices start."""
        ids = joined_ids([part.ids for _, part in parts])
        columns = Columns.concatenate([part.columns for _, part in parts])
        if ids is None and not columns:
            return cls(query_ids)
        all_rows = np.concatenate([start + part.rows for start, part in parts if part.rows is not None])
        rows, places = np.unique(all_rows, return_index=True)
        return cls(query_ids, ids and ids_at(ids, places), columns.take(places), rows)
