"""A confusion matrix, or contingency table, is a bincount of encoded label pairs, on NumPy or CuPy.

Each side's labels are encoded as integers (`Codes`). An item's two codes make one number, the position of its cell in
the flattened table, and counting those numbers fills the table. `accelerated` gives the same counts, faster.
"""

import numpy as np

from .. import backend
from ..backend import Array
from . import accelerated
from .forms import Clustering, Inputs
from .labels import Codes, count_values
from .table import Table, fits_dense, margin_of, moved


def encode_pairs(a: Codes, b: Codes) -> Array:
    """Each item's cell, as a position in the flattened table: row × width + column."""
    pairs = backend.namespace(a.values).multiply(a.values, b.width, dtype=np.int64)
    pairs += b.values
    if first_cell := a.low * b.width + b.low:
        pairs -= (first_cell + 2**63) % 2**64 - 2**63  # huge labels wrap around in int64, and this wraps back
    return pairs


def bincount_pairs(a: Codes, b: Codes) -> Array:
    """The dense table: how many items have each pair of codes."""
    return count_values(encode_pairs(a, b), a.width * b.width).reshape(a.width, b.width)


def unique_pairs(a: Codes, b: Codes) -> tuple[Array, Array]:
    """The sparse table, for very many clusters: the occupied cells in ascending order, and their counts."""
    return backend.namespace(a.values).unique(encode_pairs(a, b), return_counts=True)


def contingency_table(
    a: Clustering, b: Clustering, *, device: backend.DeviceOption = None, names: tuple[str, str] = ("a", "b")
) -> Table:
    """The table of two clusterings, where they live. Error messages call them by `names`."""
    inputs = Inputs({names[0]: a, names[1]: b}, device)
    with inputs.placement.active():
        return moved(tabulate(*inputs.codes()), inputs.placement.home)


def tabulate(a: Codes, b: Codes) -> Table:
    """The table of two encoded clusterings. It is sparse only if a dense one would be far larger than the labels."""
    table = _dense_table(a, b)
    if table is None:  # images of many objects have a shortcut
        table = accelerated.table_of_runs(a, b, encode_pairs)
    if table is None:  # a range of codes that was guessed from a sample may be wrong
        a, b = accelerated.measure_both(a, b)
        table = _dense_table(a, b)
    if table is None:  # it may fit without the codes that no item has
        a, b = accelerated.refine_all(Codes.compacted, [a, b])
        table = _dense_table(a, b)
    return _sparse_table(a, b) if table is None else table


def _dense_table(a: Codes, b: Codes) -> Table | None:
    """None if it would be too large, or if a guessed range has to be measured first."""
    xp, n_items = backend.namespace(a.values), len(a.values)
    if not fits_dense(xp, a.width * b.width, n_items):
        return None
    if (counts := accelerated.count_dense(a, b, plain=bincount_pairs)) is None:
        return None
    rows, used_rows = margin_of(a, counts.sum(axis=1, dtype=counts.dtype) if a.sizes is None else a.sizes)
    columns, used_columns = margin_of(b, counts.sum(axis=0, dtype=counts.dtype) if b.sizes is None else b.sizes)
    return Table(rows, columns, n_items, xp.ascontiguousarray(counts[used_rows][:, used_columns], np.int64))


def _sparse_table(a: Codes, b: Codes) -> Table:
    cells, counts = accelerated.count_sparse(a, b, plain=unique_pairs)
    (rows, _), (columns, _) = margin_of(a, a.sizes), margin_of(b, b.sizes)
    if a.listed or b.listed:  # the table has no row or column for the items that a list of clusters leaves out
        row = cells // b.width
        column = cells - row * b.width
        kept = (row < len(rows.labels)) & (column < len(columns.labels))
        cells, counts = (row * len(columns.labels) + column)[kept], counts[kept]
    return Table(rows, columns, len(a.values), counts, cells)
