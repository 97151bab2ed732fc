"""The contingency table that every score is a formula over."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ... import backend
from ...backend import Array, MaybeNone, Namespace

if TYPE_CHECKING:
    from pandas import DataFrame
    from scipy.sparse import csr_array

PRINTED_CLUSTERS = 12
LABEL_WIDTH = 16


class Margin(NamedTuple):
    """The clusters along one side of a table."""

    labels: np.ndarray
    sizes: Array
    noise: int | None = None  # the position of the noise label
    listed: bool = False  # from a list of clusters, whose labels are only positions


class Table:
    """How many items each cluster of one clustering (a row) shares with each of another (a column).

    Index it like a NumPy array, or take all of it with `numpy.asarray`, `toarray`, `to_scipy`, `to_pandas` or
    `cells`. When a dense table would dwarf the input, only the occupied cells are stored. Noise is one row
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
        self.margins = rows, columns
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
        return self.margins[0].labels

    @property
    def column_labels(self) -> np.ndarray:
        """The same for the second clustering."""
        return self.margins[1].labels

    @property
    def row_sizes(self) -> Array:
        """The size of each cluster of the first clustering, with any items that the second leaves out."""
        return self.margins[0].sizes

    @property
    def column_sizes(self) -> Array:
        """The same for the second clustering."""
        return self.margins[1].sizes

    @property
    def is_sparse(self) -> bool:
        """Whether only the occupied cells are stored."""
        return self._keys is not None

    def active(self) -> AbstractContextManager[object]:
        """The context in which to compute on this table's arrays."""
        return backend.place("auto", self._counts).active()

    def moved(self, xp: Namespace) -> "Table":
        """This table on the array module `xp`."""
        if xp is backend.namespace(self._counts):
            return self
        rows, columns = (margin._replace(sizes=backend.move(margin.sizes, xp)) for margin in self.margins)
        keys = backend.move(self._keys, xp) if self.is_sparse else None
        return Table(rows, columns, self.n_items, backend.move(self._counts, xp), keys)

    def cells(self) -> tuple[Array, Array, Array]:
        """The row, the column and the count of each occupied cell, in row-major order."""
        with self.active():
            if self.is_sparse:
                keys, counts = self._keys.astype(np.int64, copy=False), self._counts.copy()
            else:
                keys = backend.namespace(self._counts).flatnonzero(self._counts)
                counts = self._counts.take(keys)
            rows = keys // self.shape[1]
            return rows, keys - rows * self.shape[1], counts

    def clustered_counts(self) -> Array:
        """The counts outside the noise row and column, flat, with or without zeros."""
        noise_row, noise_column = (margin.noise for margin in self.margins)
        if noise_row is None and noise_column is None:
            return self._counts.ravel()
        return self.clustered_cells()[2]

    def clustered_cells(self) -> tuple[Array, ...]:
        """`cells` outside the noise row and column."""
        cells: tuple[Array, ...] = self.cells()
        for axis, margin in enumerate(self.margins):
            if margin.noise is not None:
                kept = cells[axis] != margin.noise
                cells = tuple(part[kept] for part in cells)
        return cells

    def toarray(self) -> Array:
        """A new dense int64 array of the counts, where the input lives."""
        xp = backend.namespace(self._counts)
        with self.active():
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
        return csr_array((counts, (rows, columns)), shape=self.shape)

    def to_pandas(self) -> "DataFrame":
        """The counts as a dense `pandas.DataFrame`, with the labels as its index and columns."""
        import pandas

        return pandas.DataFrame(np.asarray(self), self.row_labels, self.column_labels)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a table becomes an array only by a copy")
        return np.asarray(self.moved(np).toarray(), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Array:
        xp = backend.namespace(self._counts)
        with self.active():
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


def short_label(label: object) -> str:
    """A label that fits a column of a printed table."""
    text = str(label)
    return text if len(text) <= LABEL_WIDTH else text[: LABEL_WIDTH - 1] + "…"


def require_dense_room(xp: Namespace, shape: tuple[int, int]) -> None:
    """Refuse a dense table that cannot fit in memory."""
    advice = "compare_clusterings(a, b).table keeps it sparse: use its cells() or to_scipy()."
    backend.require_room(xp, 8 * shape[0] * shape[1], "the dense table", advice)
