"""Building tables: from two clusterings, and from the tables of chunks of their items."""

from collections.abc import Callable, Iterable

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime.threads import run_tasks
from ..inputs import Clustering, Codes, Inputs, encode
from ..loops import threads_for
from .counting import count_dense, count_sparse, fits_dense, run_edges
from .table import Margin, Table


def margin_of(codes: Codes, sizes: Array) -> tuple[Margin, slice | Array]:
    """The clusters of `codes`, given the size of each value, and the index that picks their values."""
    if codes.listed:
        return Margin(codes.labels, sizes[:-1], listed=True), slice(-1)
    if codes.sizes is not None:  # every value is used
        return Margin(codes.labels, sizes), slice(None)
    used: slice | Array
    used = sizes.nonzero()[0]
    positions = backend.to_host(used)
    if len(used) and positions[-1] - positions[0] == len(used) - 1:
        used = slice(int(positions[0]), int(positions[-1]) + 1)
    labels = codes.labels_at(positions)
    return Margin(labels, sizes[used]), used


def _sums(counts: Array, axis: int, codes: Codes) -> Array:
    if codes.sizes is not None:
        return codes.sizes
    return counts.sum(axis=axis, dtype=counts.dtype).astype(np.int64, copy=False)


def _dense_table(a: Codes, b: Codes) -> Table | None:
    n_items = len(a.values)
    if not fits_dense(a.width * b.width, n_items) or (counts := count_dense(a, b)) is None:
        return None
    rows, kept_rows = margin_of(a, _sums(counts, 1, a))
    columns, kept_columns = margin_of(b, _sums(counts, 0, b))
    counts = backend.namespace(counts).ascontiguousarray(counts[kept_rows][:, kept_columns], np.int64)
    return Table(rows, columns, n_items, counts)


def _sparse_table(a: Codes, b: Codes) -> Table:
    (rows, _), (columns, _) = margin_of(a, a.sizes), margin_of(b, b.sizes)
    shape, pairs = (len(rows.labels), len(columns.labels)), (a.values, b.values)
    if any(codes.listed and int(codes.sizes[-1]) for codes in (a, b)):
        in_both = (a.values < shape[0]) & (b.values < shape[1])
        pairs = a.values[in_both], b.values[in_both]
    keys, counts = count_sparse(*pairs, shape)
    return Table(rows, columns, len(a.values), counts, keys)


def refine_all(refine: Callable[[Codes], Codes], clusterings: list[Codes]) -> list[Codes]:
    """`refine` of each clustering, on a thread each."""
    refined = list(clusterings)

    def refine_one(position: int) -> None:
        refined[position] = refine(refined[position])

    if refined:
        values = refined[0].values
        run_tasks(refine_one, range(len(refined)), threads=threads_for(backend.namespace(values), len(values)))
    return refined


def _measure_on_device(a: Codes, b: Codes) -> tuple[Codes, Codes]:
    from ...engines.cuda.labels import label_ranges

    ranges = label_ranges(a.values, b.values)
    return (a.with_range(*ranges[:2]), b.with_range(*ranges[2:])) if ranges else (a, b)


def tabulate(a: Codes, b: Codes) -> Table:
    """The table of two clusterings.

    The usual case takes one pass, over ranges guessed from a sample. If the guess fails or the table is too
    large, the ranges are measured, then rid of unused values, and only then is the table made sparse.
    """
    table = _dense_table(a, b)
    if table is None and (a.guessed or b.guessed) and backend.on_device(a.values):
        a, b = _measure_on_device(a, b)
    for refine in (Codes.measured, Codes.compacted):
        if table is None:
            a, b = refine_all(refine, [a, b]) if a.sizes is None or b.sizes is None else (a, b)
            table = _dense_table(a, b)
    return _sparse_table(a, b) if table is None else table


def table_of(clusterings: dict[str, Clustering], device: backend.DeviceOption) -> Table:
    """The table of two clusterings, given by argument name, where they live."""
    inputs = Inputs(clusterings, device)
    with inputs.placement.active():
        return tabulate(*inputs.codes()).moved(inputs.placement.home)


def contingency_table(a: Clustering, b: Clustering, *, device: backend.DeviceOption = None) -> Table:
    """The table of two clusterings. It pickles, and `sum_tables` adds those of chunks."""
    return table_of({"a": a, "b": b}, device)


def sum_margins(margins: list[Margin]) -> tuple[Margin, list[np.ndarray]]:
    """The margins joined by label, and where each one's clusters went."""
    parts = [margin.labels for margin in margins if len(margin.labels)] or [margins[0].labels]
    if len({labels.dtype.kind for labels in parts}) > 1:  # a common dtype would round, or turn 1 into "1"
        parts = [labels.astype(object) for labels in parts]
    codes = encode(np.concatenate(parts), "labels").compacted()
    places = np.split(
        codes.values.astype(np.int64), np.cumsum([len(margin.labels) for margin in margins[:-1]], dtype=np.int64)
    )
    sizes = np.zeros(codes.width, np.int64)
    for margin, place in zip(margins, places, strict=True):
        sizes[place] += backend.to_host(margin.sizes)
    return Margin(codes.labels, sizes), places


def sum_tables(tables: Iterable[Table]) -> Table:
    """The table of all the items, on the host, from those of disjoint chunks. Clusters are joined by label."""
    tables = [table.moved(np) for table in tables] or [contingency_table([], [], device="cpu")]
    rows, row_places = sum_margins([table.margins[0] for table in tables])
    columns, column_places = sum_margins([table.margins[1] for table in tables])
    shape, n_items = (len(rows.labels), len(columns.labels)), sum(table.n_items for table in tables)
    key_parts, count_parts = [], []
    for table, row_place, column_place in zip(tables, row_places, column_places, strict=True):
        cell_rows, cell_columns, counts = table.cells()
        key_parts.append(row_place[cell_rows] * shape[1] + column_place[cell_columns])
        count_parts.append(counts)
    keys = np.concatenate(key_parts)
    order = np.argsort(keys, kind="stable")  # merges the sorted runs
    keys = keys[order]
    starts = run_edges(keys)[:-1]
    totals = np.add.reduceat(np.concatenate(count_parts)[order], starts)
    table = Table(rows, columns, n_items, totals, keys[starts])
    if fits_dense(shape[0] * shape[1], len(totals)):
        return Table(rows, columns, n_items, table.toarray())
    return table
