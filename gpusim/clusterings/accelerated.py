"""Faster ways to count: Numba and CUDA kernels, threads, and blocks that fit the cache or a GPU's free memory.

`count_dense` and `count_sparse` take the plain function of `contingency` that they stand in for, and give its counts.
`table_of_runs` is a shortcut for images. This file also decides when any loop of the package is compiled.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, Namespace
from ..runtime import jit, pricing
from ..runtime.threads import get_num_threads, run_tasks, spans
from .labels import ITEMS_PER_STEP, SAMPLE_SIZE, Codes, item_blocks
from .table import Table, dense_if_small, fits_dense, margin_of, run_edges, sum_by_cell

DenseCount = Callable[[Codes, Codes], Array]
SparseCount = Callable[[Codes, Codes], tuple[Array, Array]]
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]

FEW_ITEMS = 1 << 12  # nothing is quicker than the plain functions on so few
ITEMS_PER_THREAD = 1 << 17  # fewer take less time than waking a thread
CACHED_ITEMS = 1 << 16  # the encoded pairs of so many stay in cache until they are counted
LONG_RUN = 4  # neighbouring items with one pair of labels; shorter runs save nothing
RUN_BITS = 16  # hold the length of a run
HASH_SLOTS = 1 << 13  # of a table that stays in cache


def threads_for(xp: Namespace, n_items: int) -> int | None:
    """The `threads` of `run_tasks`, for tasks that each make a few passes over `n_items`.

    Such a task cannot be stopped on another thread, so long ones stay on the thread that sees Ctrl-C.
    """
    return None if xp is np and ITEMS_PER_THREAD // 2 <= n_items <= 2 * ITEMS_PER_STEP else 1


def _span_per_thread(n_items: int, least: int = 0) -> list[slice]:
    """The items, divided between as many threads as can each have `least` of them."""
    n_threads = n_items // max(least, ITEMS_PER_THREAD)
    return spans(n_items, -(-n_items // min(n_threads, get_num_threads())) if n_threads > 1 else n_items)


def bind(kernel: jit.Kernel, python_seconds: float, *arguments: Any) -> Callable[..., Any]:
    """The kernel, or its Python form, with its leading arguments: int64 vectors and named tuples of them."""
    function = kernel.if_worthwhile(python_seconds)
    return partial(function, *(map(_for_python, arguments) if function is kernel.python else arguments))


def _for_python(argument: Any) -> Any:
    # A memoryview gives Python's integers, several times faster than an array gives NumPy's.
    return argument.data if isinstance(argument, np.ndarray) else type(argument)(*map(_for_python, argument))


def refine_all(refine: Callable[[Codes], Codes], clusterings: list[Codes]) -> list[Codes]:
    """`refine` of each clustering that is not yet compact, on a thread each."""
    refined = list(clusterings)

    def refine_one(position: int) -> None:
        refined[position] = refine(refined[position])

    if pending := [position for position, codes in enumerate(refined) if codes.sizes is None]:
        values = refined[0].values
        run_tasks(refine_one, pending, threads=threads_for(backend.namespace(values), len(values)))
    return refined


def measure_both(a: Codes, b: Codes) -> list[Codes]:
    """`Codes.measured` of two clusterings. On a GPU, one kernel finds both ranges."""
    if (a.guessed or b.guessed) and backend.on_device(a.values):
        from ..accelerators.cuda.labels import label_ranges

        if ranges := label_ranges(a.values, b.values):
            a, b = a.with_range(*ranges[:2]), b.with_range(*ranges[2:])
    return refine_all(Codes.measured, [a, b])


def count_dense(a: Codes, b: Codes, plain: DenseCount) -> Array | None:
    """`plain(a, b)`, or None if a guessed range has to be measured first."""
    if backend.on_device(a.values) and len(a.values):
        return _count_on_gpu(a, b, plain)
    if len(a.values) <= FEW_ITEMS:
        return plain(a, b) if a.within_range() and b.within_range() else None

    def add_plainly(a: Codes, b: Codes, table: np.ndarray) -> bool:
        if within := a.within_range() and b.within_range():
            table += plain(a, b)
        return within

    def add_compiled(a: Codes, b: Codes, table: np.ndarray) -> bool:
        return _add_pairs(_read_only(a.values), _read_only(b.values), a.low, b.low, table)

    return pricing.fastest(
        "count_pairs",
        pricing.estimate(elements=3 * len(a.values)),
        partial(_count_on_threads, a, b, add_compiled, ITEMS_PER_STEP),
        partial(_count_on_threads, a, b, add_plainly, max(CACHED_ITEMS, 8 * a.width * b.width)),
    )


def _count_on_gpu(a: Codes, b: Codes, plain: DenseCount) -> Array | None:
    from ..accelerators.cuda.labels import count_pairs

    table = count_pairs(a.values, b.values, a.low, b.low, (a.width, b.width))
    if table is not None or a.guessed or b.guessed:
        return table
    return reduce(operator.iadd, (plain(a.part(block), b.part(block)) for block in item_blocks(a.values)))


def _count_on_threads(
    a: Codes, b: Codes, add: Callable[[Codes, Codes, np.ndarray], bool], block_size: int
) -> np.ndarray | None:
    """Each thread adds its items to a table of its own. None if `add` finds a code outside the table."""
    n_items, tables, out_of_range = len(a.values), [], False

    def count(items: slice) -> Iterator[float]:
        nonlocal out_of_range
        table = np.zeros((a.width, b.width), np.int32 if n_items < 2**31 else np.int64)
        tables.append(table)
        for block in spans(items.stop, block_size, items.start):
            if out_of_range or not add(a.part(block), b.part(block), table):
                out_of_range = True
                return
            yield 0.0  # lets Ctrl-C stop this thread

    run_tasks(count, _span_per_thread(n_items, least=a.width * b.width // 3))
    return None if out_of_range else reduce(operator.iadd, tables)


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


def _read_only(block: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that one compiled kernel serves every layout."""
    block = block.view() if block.flags.c_contiguous and block.flags.aligned else block.copy()
    block.flags.writeable = False
    return block


def count_sparse(a: Codes, b: Codes, plain: SparseCount) -> tuple[Array, Array]:
    """`plain(a, b)`, for compacted codes."""
    if len(a.values) <= FEW_ITEMS:
        return plain(a, b)
    if not backend.on_device(a.values):
        return _count_by_sorting(a, b)
    parts = [_count_by_sorting(a.part(block), b.part(block)) for block in item_blocks(a.values)]
    return parts[0] if len(parts) == 1 else sum_by_cell(parts)


def _count_by_sorting(a: Codes, b: Codes) -> tuple[Array, Array]:
    """Sorts the encoded pairs in place, in 32 bits where they fit, and measures the runs of equal ones."""
    xp = backend.namespace(a.values)
    pairs = xp.empty(len(a.values), np.int32 if a.width * b.width < 2**31 else np.int64)
    shares = _span_per_thread(len(pairs)) if xp is np else [slice(None)]

    def encode(items: slice) -> None:
        block = xp.multiply(a.values[items], b.width, out=pairs[items], dtype=pairs.dtype)
        block += b.values[items]

    run_tasks(encode, shares)
    parts = [pairs]
    while len(parts) < len(shares):  # halving at the median gives each thread a part that it can sort alone
        run_tasks(lambda part: part.partition(len(part) // 2), parts)
        parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
    run_tasks(lambda part: part.sort(), parts)
    edges = run_edges(pairs)
    return pairs.take(edges[:-1]), xp.diff(edges)


def _has_long_runs(a: np.ndarray, b: np.ndarray) -> bool:
    step = len(a) // SAMPLE_SIZE | 1
    changes = (a[1::step] != a[:-1:step]) | (b[1::step] != b[:-1:step])
    return LONG_RUN * int(np.count_nonzero(changes)) <= len(changes)


def _plain_runs(a: np.ndarray, b: np.ndarray) -> Runs:
    """The two values, and the length, of each run of neighbouring items that have the same two."""
    is_edge = np.ones(len(a) + 1, bool)
    np.logical_or(a[1:] != a[:-1], b[1:] != b[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return a.take(edges[:-1]), b.take(edges[:-1]), edges[1:] - edges[:-1]


def _merged_runs(a: np.ndarray, b: np.ndarray) -> Runs:
    """`_plain_runs`, with most of the runs of one pair added together, which leaves far fewer to sort."""
    runs, ends = np.empty((len(a), 3), np.int64), np.empty(len(a), np.uint16)
    latest_row = np.zeros(HASH_SLOTS, np.uint16)
    first, second, lengths = runs[: _add_runs(_read_only(a), _read_only(b), runs, ends, latest_row)].T
    return first.copy(), second.copy(), lengths.copy()


@jit.Kernel
def _add_runs(a: np.ndarray, b: np.ndarray, runs: np.ndarray, ends: np.ndarray, latest_row: np.ndarray) -> int:
    """Fill the first rows of `runs`, and return their number. `latest_row` is a hash table, keyed on the pair."""
    n_ends, one = np.uint64(0), np.uint64(1)
    for item in range(one, np.uint64(len(a))):  # with no branch, as the processor cannot foresee where a run ends
        ends[n_ends] = item
        n_ends += np.uint64((a[item] != a[item - one]) | (b[item] != b[item - one]))
    ends[n_ends] = len(a)
    n_rows, start = 0, np.uint16(0)
    for end in ends[: int(n_ends) + 1]:
        first, second = np.int64(a[start]), np.int64(b[start])
        slot = (first * 61 + second) & (HASH_SLOTS - 1)
        row = int(latest_row[slot])
        if row >= n_rows or runs[row, 0] != first or runs[row, 1] != second:
            latest_row[slot] = row = n_rows
            runs[row, 0], runs[row, 1], runs[row, 2] = first, second, 0
            n_rows += 1
        runs[row, 2] += np.int64(end - start)
        start = end
    return n_rows


def _runs(a: np.ndarray, b: np.ndarray, find: Callable[[np.ndarray, np.ndarray], Runs]) -> list[np.ndarray]:
    """`find` on blocks so short that every length fits in `RUN_BITS`."""
    found = []

    def find_all(items: slice) -> Iterator[float]:
        for block in spans(items.stop, (1 << RUN_BITS) - 1, items.start):
            found.append(find(a[block], b[block]))
            yield 0.0

    run_tasks(find_all, _span_per_thread(len(a)))
    return list(map(np.concatenate, zip(*found, strict=True)))


def table_of_runs(a: Codes, b: Codes, encode_pairs: Callable[[Codes, Codes], Array]) -> Table | None:
    """The table of host labels that come in long runs, as an image's objects do, sorting one number for each run.

    None for other labels, and where a dense table may fit, which is quicker still.
    """
    n_items = len(a.values)
    if backend.on_device(a.values) or a.listed or b.listed or n_items <= CACHED_ITEMS:
        return None
    if fits_dense(np, a.width * b.width, n_items) or not _has_long_runs(a.values, b.values):
        return None
    compiled, plain = (partial(_runs, a.values, b.values, find) for find in (_merged_runs, _plain_runs))
    *values, lengths = pricing.fastest("count_runs", pricing.estimate(elements=n_items), compiled, plain)
    a, b = (codes._replace(values=runs, sizes=None).measured() for codes, runs in zip((a, b), values, strict=True))
    if a.width * b.width >= 1 << (63 - RUN_BITS):
        return None
    runs = encode_pairs(a, b) << RUN_BITS | lengths
    runs.sort()
    starts = run_edges(cells := runs >> RUN_BITS)[:-1]
    counts, sides, places = np.add.reduceat(runs & ((1 << RUN_BITS) - 1), starts), [], []
    for codes, positions in zip((a, b), np.divmod(cells[starts], b.width), strict=True):
        sizes = np.bincount(positions, counts, codes.width)
        sides.append(margin_of(codes, sizes)[0])
        places.append((np.cumsum(sizes > 0) - 1)[positions])
    rows, columns = sides
    return dense_if_small(Table(rows, columns, n_items, counts, places[0] * len(columns.labels) + places[1]), n_items)


def count_stacked(first: Array, second: Array, height: int, width: int) -> Array:
    """[i, j] is the flattened (height, width) table of two rows of int32 codes, `first[i]` and `second[j]`."""
    xp, shape = backend.namespace(first), (len(first), len(second), height * width)

    def plain() -> Array:
        rows = first * width + xp.arange(shape[0], dtype=np.int32)[:, None] * (shape[1] * shape[2])
        columns = second + xp.arange(shape[1], dtype=np.int32)[:, None] * shape[2]
        return xp.bincount((rows[:, None] + columns).ravel(), minlength=math.prod(shape)).reshape(shape)

    def compiled() -> np.ndarray:
        _add_stacked(first, second, width, tables := np.zeros(shape, np.int64))
        return tables

    seconds = pricing.estimate(elements=3 * len(first) * second.size)
    return pricing.fastest("count_stacks", seconds, compiled, plain) if xp is np else plain()


@jit.Kernel
def _add_stacked(first: np.ndarray, second: np.ndarray, width: int, tables: np.ndarray) -> None:
    for i in range(len(first)):
        for j in range(len(second)):
            a, b, table = first[i], second[j], tables[i, j]
            for item in range(len(a)):
                table[np.uint64(a[item] * width + b[item])] += 1
