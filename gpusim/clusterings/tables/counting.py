"""Counting pairs of codes: into a dense table by `bincount`, or into a sparse one by sorting."""

import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime import jit, pricing
from ...runtime.threads import run_tasks, spans
from ..inputs import Codes
from ..loops import ITEMS_PER_STEP, shares

SPARE_CELLS = 1 << 14
FEW_ITEMS = 1 << 12  # no kernel is quicker than `bincount` on these
HOST_BLOCK, DEVICE_BLOCK = 1 << 19, 1 << 27  # the keys that one `bincount` takes
BINCOUNT_SECONDS_PER_ITEM = 3e-9


def fits_dense(n_cells: int, n_items: int) -> bool:
    """Whether a dense table is about as small as two int64 label vectors."""
    return n_cells <= 2 * n_items + SPARE_CELLS


@jit.Kernel
def _add_pairs(a: np.ndarray, b: np.ndarray, a_low: int, b_low: int, table: np.ndarray) -> bool:
    """Add the pairs to `table`. False if one lies outside it."""
    n_rows, n_columns = np.uint64(table.shape[0]), np.uint64(table.shape[1])
    for item in range(len(a)):
        row, column = np.uint64(a[item] - a_low), np.uint64(b[item] - b_low)
        if row >= n_rows or column >= n_columns:
            return False
        table[row, column] += 1
    return True


def _within(codes: Codes, block: Array) -> bool:
    return not codes.guessed or (codes.low <= int(block.min()) and int(block.max()) < codes.low + codes.width)


def _bincount_pairs(a: Codes, b: Codes, span: slice) -> Array | None:
    rows, columns = a.values[span], b.values[span]
    if not (_within(a, rows) and _within(b, columns)):
        return None
    xp = backend.namespace(rows)
    # Arithmetic modulo 2**64: huge labels wrap on the way, and the keys come out right.
    keys = xp.multiply(rows, b.width, dtype=np.int64)
    keys += columns
    if first := (a.low * b.width + b.low + 2**63) % 2**64 - 2**63:
        keys -= first
    return xp.bincount(keys, minlength=a.width * b.width).reshape(a.width, b.width)


def _count_on_host(a: Codes, b: Codes, compiled: bool) -> np.ndarray | None:
    n_items, n_cells = len(a.values), a.width * b.width
    step = ITEMS_PER_STEP if compiled else max(HOST_BLOCK, 4 * n_cells)
    tables, strayed = [], False

    def count(share: slice) -> Iterator[float]:
        nonlocal strayed
        table = np.zeros((a.width, b.width), np.int32 if n_items < 2**31 else np.int64)
        tables.append(table)
        for span in spans(share.stop, step, share.start):
            if compiled:
                if not _add_pairs(_frozen(a.values[span]), _frozen(b.values[span]), a.low, b.low, table):
                    strayed = True
            elif (counts := _bincount_pairs(a, b, span)) is None:
                strayed = True
            else:
                table += counts
            if strayed:
                return
            yield 0.0

    run_tasks(count, shares(n_items, least=n_cells // 3))
    return None if strayed else reduce(operator.iadd, tables)


def _count_on_device(a: Codes, b: Codes) -> Array | None:
    from ...engines.cuda.labels import count_pairs

    table = count_pairs(a.values, b.values, a.low, b.low, (a.width, b.width))
    if table is not None or a.guessed or b.guessed:
        return table
    return reduce(operator.iadd, (_bincount_pairs(a, b, span) for span in spans(len(a.values), DEVICE_BLOCK)))


def count_dense(a: Codes, b: Codes) -> Array | None:
    """The (a.width, b.width) table of counts, or None if a guessed range has to be measured first."""
    if not len(a.values):
        return backend.namespace(a.values).zeros((a.width, b.width), np.int64)
    if backend.on_device(a.values):
        return _count_on_device(a, b)
    if len(a.values) <= FEW_ITEMS:
        return _bincount_pairs(a, b, slice(None))
    count = partial(_count_on_host, a, b)
    seconds = len(a.values) * BINCOUNT_SECONDS_PER_ITEM
    return pricing.fastest("count_pairs", seconds, partial(count, compiled=True), partial(count, compiled=False))


def _frozen(block: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that one compiled kernel serves every layout."""
    block = block.view() if block.flags.c_contiguous and block.flags.aligned else block.copy()
    block.flags.writeable = False
    return block


def _sort(keys: Array) -> None:
    """Sort in place. On the host, halving at the median first gives each thread a part of its own."""
    parts = [keys]
    while not backend.on_device(keys) and len(parts) < len(shares(len(keys))):
        run_tasks(lambda part: part.partition(len(part) // 2), parts)
        parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
    run_tasks(lambda part: part.sort(), parts)


def run_edges(keys: Array) -> Array:
    """Where each run of equal keys along the last axis starts, as a flat position; and then where the last ends."""
    xp = backend.namespace(keys)
    is_edge = xp.ones(keys.size + 1, bool)
    xp.not_equal(keys[..., 1:], keys[..., :-1], out=is_edge[:-1].reshape(keys.shape)[..., 1:])
    return xp.flatnonzero(is_edge)


def count_sparse(rows: Array, columns: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The occupied cells, as ascending positions in the flattened table, and their counts."""
    xp = backend.namespace(rows)
    keys = xp.empty(len(rows), np.int32 if shape[0] * shape[1] < 2**31 else np.int64)

    def combine(span: slice) -> None:
        block = xp.multiply(rows[span], shape[1], out=keys[span], dtype=keys.dtype)
        block += columns[span]

    run_tasks(combine, shares(len(keys)) if xp is np else [slice(None)])
    _sort(keys)
    edges = run_edges(keys)
    return keys.take(edges[:-1]), xp.diff(edges)
