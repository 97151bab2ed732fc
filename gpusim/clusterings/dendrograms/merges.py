"""The contingency table of two dendrograms, kept up to date as each merges its clusters.

The table starts with one cell for each leaf. A merge moves the cells of the smaller cluster to the larger, so
no cell moves more than log2(n) times on each side. A moved cell that lands on an occupied one is absorbed by
it. Cells are found by a chained hash of (row, column), and each cluster threads its own cells on a list.
"""

from typing import NamedTuple

import numpy as np

from ...runtime import jit
from ...runtime.threads import spans
from ..loops import bind

END = -1
MERGES_PER_STEP = 1 << 16  # between two looks at Ctrl-C
PYTHON_SECONDS_PER_LEAF = 6e-6
ROW_MULTIPLIER, COLUMN_MULTIPLIER = 0x9E3779B1, 0x85EBCA6B


class Tree(NamedTuple):
    """One dendrogram. A cluster is known by one of its leaves."""

    smaller: np.ndarray  # by merge: the two nodes that it joins
    larger: np.ndarray
    name: np.ndarray  # by node: its cluster
    first: np.ndarray  # by cluster: the head of its list of cells
    following: np.ndarray  # by cell: the next on that list
    cluster: np.ndarray  # by cell: its row or column


class Cells(NamedTuple):
    size: np.ndarray  # 0 once absorbed
    bucket_first: np.ndarray
    bucket_following: np.ndarray


@jit.helper
def _bucket(row: int, column: int, n_buckets: int) -> int:
    return ((row * ROW_MULTIPLIER + column * COLUMN_MULTIPLIER) >> 12) & (n_buckets - 1)


@jit.helper
def _merge(side: Tree, rows: np.ndarray, columns: np.ndarray, cells: Cells, step: int) -> int:
    """Make one side's merge. Returns the pairs of items that it brings together in both."""
    count, bucket_first, bucket_following = cells
    source, target = side.name[side.smaller[step]], side.name[side.larger[step]]
    side.name[len(count) + step] = target
    gained, cell = 0, side.first[source]
    while cell != END:
        after = side.following[cell]
        if count[cell]:
            bucket = _bucket(rows[cell], columns[cell], len(bucket_first))
            other = bucket_first[bucket]
            if other == cell:
                bucket_first[bucket] = bucket_following[cell]
            else:
                while bucket_following[other] != cell:
                    other = bucket_following[other]
                bucket_following[other] = bucket_following[cell]
            side.cluster[cell] = target
            row, column = rows[cell], columns[cell]
            bucket = _bucket(row, column, len(bucket_first))
            other = bucket_first[bucket]
            while other != END and (rows[other] != row or columns[other] != column):
                other = bucket_following[other]
            if other == END:
                bucket_following[cell], bucket_first[bucket] = bucket_first[bucket], cell
                side.following[cell], side.first[target] = side.first[target], cell
            else:
                gained += count[other] * count[cell]
                count[other], count[cell] = count[other] + count[cell], 0
        cell = after
    return gained


@jit.Kernel
def _merge_both(a: Tree, b: Tree, cells: Cells, gains: np.ndarray, start: int, stop: int) -> None:
    if start == 0:
        for leaf in range(len(cells.size)):
            bucket = _bucket(leaf, leaf, len(cells.bucket_first))
            cells.bucket_following[leaf], cells.bucket_first[bucket] = cells.bucket_first[bucket], leaf
    for step in range(start, stop):
        for side in (a, b):
            gains[step] += _merge(side, a.cluster, b.cluster, cells, step)


def pairs_in_both(a_merges: np.ndarray, b_merges: np.ndarray) -> np.ndarray:
    """The pairs of leaves that are together in both trees after each merge.

    Each argument is (2, n − 1): the smaller and the larger node of each merge, numbered as in SciPy.
    """
    n = a_merges.shape[1] + 1
    a, b = (
        Tree(merges[0], merges[1], np.arange(2 * n - 1), np.arange(n), np.full(n, END), np.arange(n))
        for merges in (a_merges, b_merges)
    )
    cells = Cells(np.ones(n, np.int64), np.full(2 << n.bit_length(), END), np.empty(n, np.int64))
    gains = np.zeros(n - 1, np.int64)
    merge_both = bind(_merge_both, n * PYTHON_SECONDS_PER_LEAF, a, b, cells, gains)
    for steps in spans(n - 1, MERGES_PER_STEP):
        merge_both(steps.start, steps.stop)
    return gains.cumsum()
