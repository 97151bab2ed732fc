"""The Fowlkes–Mallows index of two dendrograms at every number of clusters.

Their contingency table is kept up to date as each tree merges its clusters. It starts with one cell for each leaf. A
merge moves the cells of the smaller cluster to the larger, so no cell moves more than log2(n) times on each side. A
moved cell that lands on an occupied one is absorbed by it. Cells are found by a chained hash of (row, column), and each
cluster keeps its own cells in a linked list.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import backend
from ..backend import Array
from ..runtime import jit, pricing
from ..runtime.threads import spans
from . import scores
from .accelerated import bind

EXACT_BLOCK = 1 << 14  # cuts whose variances are held as Python integers at one time
END = -1
MERGES_PER_STEP = 1 << 16  # between two checks for Ctrl-C
ROW_MULTIPLIER, COLUMN_MULTIPLIER = 0x9E3779B1, 0x85EBCA6B


@dataclass(frozen=True, eq=False)
class FowlkesMallowsCurve:
    """The result of `fowlkes_mallows_curve`: arrays with one entry for each cut.

    Attributes
    ----------
    k : array
        The number of clusters on each side: 2, 3, …, n − 1.
    index : array
        B_k, the Fowlkes–Mallows index of the two cuts.
    expected, variance : array
        Its mean and variance over all shufflings of one tree's leaves.

    Examples
    --------
    >>> import gpusim
    >>> tree = [[0, 1, 0.1, 2], [2, 3, 0.2, 2], [4, 5, 0.9, 4]]
    >>> curve = gpusim.fowlkes_mallows_curve(tree, tree)
    >>> curve.index > curve.expected + 2 * curve.variance**0.5
    array([False,  True])
    """

    k: Array
    index: Array
    expected: Array
    variance: Array


def _read_linkage(linkage: Array, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that each row joins, and their sizes: both (2, n − 1), with the smaller node first."""
    matrix = backend.to_host(linkage)
    if matrix.shape == (0,):
        matrix = matrix.reshape(0, 4)
    if matrix.ndim != 2 or matrix.shape[1] != 4 or matrix.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be the (n − 1, 4) matrix of numbers from scipy.cluster.hierarchy.linkage, "
            f"but has shape {matrix.shape} and type {matrix.dtype}"
        )

    def refuse(faults: Array | np.bool_, fault: str) -> None:
        if faults.any():
            raise ValueError(f"{name} is not a SciPy linkage: row {np.argmax(faults)} {fault}")

    n, joined = len(matrix) + 1, matrix[:, :2].T
    refuse(np.isnan(matrix[:, 2]), "has a height of NaN")
    exists = (joined >= 0) & (joined < n + np.arange(n - 1)) & (joined == np.floor(joined))
    refuse(~exists.all(axis=0), "joins a cluster that is neither a leaf nor made by an earlier row")
    nodes = np.ascontiguousarray(joined, np.int64)
    refuse((np.bincount(nodes.ravel())[nodes] > 1).any(axis=0), "joins a cluster that is joined twice")
    sizes = np.concatenate([np.ones(n), matrix[:, 3]])[nodes]
    refuse(sizes.sum(axis=0) != matrix[:, 3], "has a size that is not the sum of its two clusters' sizes")
    in_order = sizes[0] <= sizes[1]
    return np.where(in_order, nodes, nodes[::-1]), np.where(in_order, sizes, sizes[::-1]).astype(np.int64)


def _variances(a_sizes: np.ndarray, b_sizes: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The variance after each merge, from exact integers: its terms pass 64 bits at a few hundred leaves."""
    n, variances, triples = a_sizes.shape[1] + 2, np.empty(len(p)), [[0], [0]]
    for block in spans(len(p), EXACT_BLOCK):
        for side, (small, large) in enumerate((a_sizes[:, block], b_sizes[:, block])):
            triples[side] = triples[side][-1] + ((small * large).astype(object) * (small + large - 2) // 2).cumsum()
        exact_p, exact_q = p[block].astype(object), q[block].astype(object)
        variances[block] = scores.fowlkes_mallows_variance(exact_p, triples[0], exact_q, triples[1], n)
    return variances


def fowlkes_mallows_curve(
    linkage1: ArrayLike, linkage2: ArrayLike, *, device: backend.DeviceOption = None
) -> FowlkesMallowsCurve:
    """The B_k curve of Fowlkes and Mallows (1983): two dendrograms compared at each k from 2 to n − 1.

    The cut into k clusters is what the first n − k rows of a linkage make, so tied heights follow the row
    order. The table is updated merge by merge, in O(n log n) time and O(n) memory. Fewer than three leaves
    give empty arrays.

    Parameters
    ----------
    linkage1, linkage2 : (n − 1, 4) array
        Two results of `scipy.cluster.hierarchy.linkage` for the same n items.
    device : {"auto", "cpu", "cuda"}, optional
        Merges are sequential, so they always run on the CPU. The arrays come back where the input lives.

    Returns
    -------
    FowlkesMallowsCurve
        With `k`, `index`, `expected` and `variance`.

    Examples
    --------
    >>> import gpusim
    >>> balanced = [[0, 1, 0.1, 2], [2, 3, 0.2, 2], [4, 5, 0.9, 4]]
    >>> chain = [[0, 1, 0.1, 2], [2, 4, 0.2, 3], [3, 5, 0.3, 4]]
    >>> curve = gpusim.fowlkes_mallows_curve(balanced, chain)
    >>> curve.k, curve.index.round(3)
    (array([2, 3]), array([0.408, 1.   ]))
    """
    first, second = backend.as_array(linkage1, "linkage1"), backend.as_array(linkage2, "linkage2")
    placement = backend.place(device, first, second)
    (a_nodes, a_sizes), (b_nodes, b_sizes) = (_read_linkage(first, "linkage1"), _read_linkage(second, "linkage2"))
    n = len(first) + 1
    if len(second) + 1 != n:
        raise ValueError(
            f"linkage1 has {n:,} leaves and linkage2 has {len(second) + 1:,}; both must be of the same items"
        )
    # The last merge, which leaves one cluster, is not on the curve.
    both, a_sizes, b_sizes = _pairs_in_both(a_nodes, b_nodes)[:-1], a_sizes[:, :-1], b_sizes[:, :-1]
    p, q = a_sizes.prod(axis=0).cumsum(), b_sizes.prod(axis=0).cumsum()
    by_merge = (
        np.arange(n - 1, 1, -1),
        scores.fowlkes_mallows(p, q, both, math.comb(n, 2)),
        scores.fowlkes_mallows_expected(p, q, both, math.comb(n, 2)),
        _variances(a_sizes, b_sizes, p, q),
    )
    with placement.active():
        return FowlkesMallowsCurve(*(placement.deliver(values[::-1].copy()) for values in by_merge))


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


def _pairs_in_both(a_merges: np.ndarray, b_merges: np.ndarray) -> np.ndarray:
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
    merge_both = bind(_merge_both, pricing.estimate(steps=30 * n), a, b, cells, gains)
    for steps in spans(n - 1, MERGES_PER_STEP):
        merge_both(steps.start, steps.stop)
    return gains.cumsum()
