"""The Fowlkes–Mallows index of two dendrograms at every number of clusters."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ... import backend
from ...backend import Array
from ...runtime.threads import spans
from ..scores import pairs
from .merges import pairs_in_both

EXACT_BLOCK = 1 << 14  # cuts whose variances are held as Python integers at one time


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
        variances[block] = pairs.fowlkes_mallows_variance(exact_p, triples[0], exact_q, triples[1], n)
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
    both, a_sizes, b_sizes = pairs_in_both(a_nodes, b_nodes)[:-1], a_sizes[:, :-1], b_sizes[:, :-1]
    p, q = a_sizes.prod(axis=0).cumsum(), b_sizes.prod(axis=0).cumsum()
    by_merge = (
        np.arange(n - 1, 1, -1),
        pairs.fowlkes_mallows(p, q, both, math.comb(n, 2)),
        pairs.fowlkes_mallows_expected(p, q, both, math.comb(n, 2)),
        _variances(a_sizes, b_sizes, p, q),
    )
    with placement.active():
        return FowlkesMallowsCurve(*(placement.deliver(values[::-1].copy()) for values in by_merge))
