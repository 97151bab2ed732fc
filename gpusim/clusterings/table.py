"""The contingency table that every score is a formula over: reading one, and adding several."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import backend
from ..backend import Array, MaybeNone, Namespace
from ..data.arrays import new_csr
from .labels import Codes, encode

if TYPE_CHECKING:
    from pandas import DataFrame
    from scipy.sparse import csr_array

PRINTED_CLUSTERS = 12
LABEL_WIDTH = 16
SPARE_CELLS = 1 << 14  # a table of so few cells is always dense


class Margin(NamedTuple):
    """The clusters along one side of a table."""

    labels: np.ndarray
    sizes: Array
    noise: int | None = None  # the position of the noise label
    listed: bool = False  # from a list of clusters, whose labels are only positions


class Table:
    """How many items each cluster of one clustering (a row) shares with each of another (a column).

    Index it like a NumPy array, or take all of it with `numpy.asarray`, `toarray`, `to_scipy`, `to_pandas` or
    `cells`. When a dense table would be far larger than the input, only the occupied cells are stored. Noise is one row
    or column, under its label.

    Attributes
    ----------
    n_items : int
        The number of items compared.

    Examples
    --------
    >>> import gpusim
    >>> table = gpusim.compare_clusterings(["cat", "cat", "dog", "dog"], [7, 7, 7, 9]).table
    >>> table
    2 × 2 contingency table of 4 items
         7  9
    cat  2  0
    dog  1  1
    >>> table.row_labels.tolist(), table[1].tolist()
    (['cat', 'dog'], [1, 1])
    """

    def __init__(
        self, rows: Margin, columns: Margin, n_items: int, counts: Array, keys: Array | MaybeNone = None
    ) -> None:
        self._margins = rows, columns
        self.n_items = n_items
        # Either the dense matrix, or the counts at `keys`: ascending positions in the flattened matrix.
        self._counts, self._keys = counts, keys

    @property
    def shape(self) -> tuple[int, int]:
        """The number of clusters on each side."""
        return len(self.row_labels), len(self.column_labels)

    @property
    def row_labels(self) -> np.ndarray:
        """The first clustering's labels, sorted, as a NumPy array. For a list of clusters, their positions."""
        return self._margins[0].labels

    @property
    def column_labels(self) -> np.ndarray:
        """The same for the second clustering."""
        return self._margins[1].labels

    @property
    def row_sizes(self) -> Array:
        """The size of each cluster of the first clustering, with any items that the second leaves out."""
        return self._margins[0].sizes

    @property
    def column_sizes(self) -> Array:
        """The same for the second clustering."""
        return self._margins[1].sizes

    @property
    def is_sparse(self) -> bool:
        """Whether only the occupied cells are stored."""
        return self._keys is not None

    def cells(self) -> tuple[Array, Array, Array]:
        """The row, the column and the count of each occupied cell, in row-major order."""
        with computing_on(self):
            if self.is_sparse:
                keys, counts = self._keys.astype(np.int64, copy=False), self._counts.copy()
            else:
                keys = backend.namespace(self._counts).flatnonzero(self._counts)
                counts = self._counts.take(keys)
            rows = keys // self.shape[1]
            return rows, keys - rows * self.shape[1], counts

    def toarray(self) -> Array:
        """A new dense int64 array of the counts, where the input lives."""
        xp = backend.namespace(self._counts)
        with computing_on(self):
            if not self.is_sparse:
                return self._counts.copy()
            require_dense_room(xp, self.shape)
            dense = xp.zeros(self.shape[0] * self.shape[1], np.int64)
            dense[self._keys] = self._counts
            return dense.reshape(self.shape)

    def to_scipy(self) -> "csr_array":
        """The counts as a `scipy.sparse.csr_array`."""
        from scipy.sparse import csr_array

        rows, columns, counts = map(backend.to_host, self.cells())
        table = csr_array((counts, (rows, columns)), shape=self.shape)
        return new_csr(table.data, table.indices, table.indptr, self.shape)

    def to_pandas(self) -> "DataFrame":
        """The counts as a dense `pandas.DataFrame`, with the labels as its index and columns."""
        import pandas

        return pandas.DataFrame(np.asarray(self), self.row_labels, self.column_labels)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a table becomes an array only by a copy")
        return np.asarray(moved(self, np).toarray(), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Array:
        xp = backend.namespace(self._counts)
        with computing_on(self):
            on_host = tuple(map(backend.to_host, index)) if isinstance(index, tuple) else backend.to_host(index)
            if not self.is_sparse:
                if xp is not np:  # CuPy wraps an index that is out of range, and rounds a fraction
                    np.broadcast_to(False, self.shape)[on_host]
                return self._counts[on_host].copy()
            rows, columns = (np.broadcast_to(grid, self.shape)[on_host] for grid in np.indices(self.shape, sparse=True))
            require_dense_room(np, (4, np.size(rows)))
            wanted = xp.asarray(np.asarray(rows * self.shape[1] + columns, self._keys.dtype))
            if not len(self._keys):
                return xp.zeros(wanted.shape, np.int64)[()]
            nearest = xp.searchsorted(self._keys[:-1], wanted)
            return self._counts[nearest] * (self._keys[nearest] == wanted)

    def __repr__(self) -> str:
        corner = backend.to_host(self[:PRINTED_CLUSTERS, :PRINTED_CLUSTERS]).tolist()
        lines = [["", *map(short_label, self.column_labels[:PRINTED_CLUSTERS])]]
        lines += [[short_label(label), *map(str, row)] for label, row in zip(self.row_labels, corner, strict=False)]
        if self.shape[1] > PRINTED_CLUSTERS:
            lines = [[*line, "…"] for line in lines]
        if self.shape[0] > PRINTED_CLUSTERS:
            lines.append(["…"] * len(lines[0]))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ("  ".join(map(str.rjust, line, widths)) for line in lines if 0 not in self.shape)
        return "\n".join([f"{self.shape[0]:,} × {self.shape[1]:,} contingency table of {self.n_items:,} items", *body])


def margins(table: Table) -> tuple[Margin, Margin]:
    """The table's rows and its columns."""
    return table._margins


def computing_on(table: Table) -> AbstractContextManager[object]:
    """The context in which to compute on the table's arrays."""
    return backend.place("auto", table._counts).active()


def moved(table: Table, xp: Namespace) -> Table:
    """The table on the array module `xp`."""
    if xp is backend.namespace(table._counts):
        return table
    rows, columns = (margin._replace(sizes=backend.move(margin.sizes, xp)) for margin in table._margins)
    keys = backend.move(table._keys, xp) if table.is_sparse else None
    return Table(rows, columns, table.n_items, backend.move(table._counts, xp), keys)


def with_noise(table: Table, row: int | None, column: int | None) -> Table:
    """The table with this row and this column marked as noise."""
    rows, columns = table._margins
    return Table(rows._replace(noise=row), columns._replace(noise=column), table.n_items, table._counts, table._keys)


def cells_outside(table: Table, row: int | None, column: int | None) -> tuple[Array, ...]:
    """`Table.cells`, without this row and this column, such as those of noise."""
    cells: tuple[Array, ...] = table.cells()
    for axis, position in enumerate((row, column)):
        if position is not None:
            kept = cells[axis] != position
            cells = tuple(part[kept] for part in cells)
    return cells


def part_sizes(table: Table) -> list[Array]:
    """The sizes of the rows' clusters, of the columns' and of their intersections, without noise. Some may be 0."""
    sides = [
        sizes if noise is None else backend.namespace(sizes).concatenate([sizes[:noise], sizes[noise + 1 :]])
        for _, sizes, noise, _ in table._margins
    ]
    noisy = [margin.noise for margin in table._margins]
    return [*sides, table._counts.ravel() if noisy == [None, None] else cells_outside(table, *noisy)[2]]


def margin_of(codes: Codes, sizes: Array) -> tuple[Margin, slice | Array]:
    """The clusters of `codes`, given the size of each value, and the index that picks their values."""
    if codes.listed:
        return Margin(codes.labels, sizes[:-1], listed=True), slice(-1)
    if codes.sizes is not None:  # every value is used
        return Margin(codes.labels, sizes), slice(None)
    used = sizes.nonzero()[0]
    positions = backend.to_host(used)
    margin = Margin(codes.labels_at(positions), sizes[used].astype(np.int64, copy=False))
    if len(used) and positions[-1] - positions[0] == len(used) - 1:  # a slice copies nothing
        return margin, slice(int(positions[0]), int(positions[-1]) + 1)
    return margin, used


def short_label(label: object) -> str:
    """A label that fits a column of a printed table."""
    text = str(label)
    return text if len(text) <= LABEL_WIDTH else text[: LABEL_WIDTH - 1] + "…"


def require_dense_room(xp: Namespace, shape: tuple[int, int]) -> None:
    """Refuse a dense table that cannot fit in memory."""
    advice = "compare_clusterings(a, b).table keeps it sparse: use its cells() or to_scipy()."
    backend.require_room(xp, 8 * shape[0] * shape[1], "the dense table", advice)


def fits_dense(xp: Namespace, n_cells: int, n_items: int) -> bool:
    """Whether a dense table is about as small as two int64 label vectors, and a GPU has room for it and a copy."""
    return n_cells <= 2 * n_items + SPARE_CELLS and (xp is np or backend.fits(xp, 16 * n_cells))


def run_edges(keys: Array) -> Array:
    """Where each run of equal keys along the last axis starts, as a flat position; and then where the last ends."""
    xp = backend.namespace(keys)
    is_edge = xp.ones(keys.size + 1, bool)
    xp.not_equal(keys[..., 1:], keys[..., :-1], out=is_edge[:-1].reshape(keys.shape)[..., 1:])
    return xp.flatnonzero(is_edge)


def sum_by_cell(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The sum of sparse tables of one shape, each given as its occupied cells and their counts."""
    xp = backend.namespace(parts[0][0])
    cells, counts = map(xp.concatenate, zip(*parts, strict=True))
    order = xp.argsort(cells, kind="stable")  # merges the sorted runs
    cells = cells[order]
    starts = run_edges(cells)[:-1]
    return cells[starts], xp.add.reduceat(counts[order], starts)


def sum_margins(sides: Sequence[Margin]) -> tuple[Margin, list[np.ndarray]]:
    """The margins joined by label, and where each one's clusters went."""
    parts = [margin.labels for margin in sides if len(margin.labels)] or [sides[0].labels]
    if len({labels.dtype.kind for labels in parts}) > 1:  # a common dtype would round, or turn 1 into "1"
        parts = [labels.astype(object) for labels in parts]
    codes = encode(np.concatenate(parts), "labels").compacted()
    places = np.split(codes.values.astype(np.int64), np.cumsum([len(margin.labels) for margin in sides]))[:-1]
    sizes = np.zeros(codes.width, np.int64)
    for margin, place in zip(sides, places, strict=True):
        sizes[place] += backend.to_host(margin.sizes)
    return Margin(codes.labels, sizes), places


def sum_tables(tables: Iterable[Table]) -> Table:
    """The table of all the items, on the host, from those of one or more disjoint chunks. Clusters join by label."""
    tables = [moved(table, np) for table in tables]
    rows, row_places = sum_margins([table._margins[0] for table in tables])
    columns, column_places = sum_margins([table._margins[1] for table in tables])
    n_items, parts = sum(table.n_items for table in tables), []
    for table, row_place, column_place in zip(tables, row_places, column_places, strict=True):
        row, column, counts = table.cells()
        parts.append((row_place[row] * len(columns.labels) + column_place[column], counts))
    cells, counts = sum_by_cell(parts)
    return dense_if_small(Table(rows, columns, n_items, counts, cells), len(cells))


def dense_if_small(table: Table, n_items: int) -> Table:
    """A sparse table on the host, made dense if it is then about as small as two label vectors of `n_items`."""
    is_small = fits_dense(np, table.shape[0] * table.shape[1], n_items)
    return Table(*table._margins, table.n_items, table.toarray()) if is_small else table
