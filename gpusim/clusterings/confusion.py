"""The three functions that users of Soprano call, with its names and arguments. `contingency` does the counting."""

from typing import TYPE_CHECKING

import numpy as np

from .. import backend
from ..backend import Array
from ..runtime.threads import spans
from .comparison import Comparison
from .contingency import contingency_table, tabulate
from .forms import Clustering, Inputs
from .groups import Groups
from .labels import Codes, Label
from .table import moved, require_dense_room

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CACHED_CELLS = 1 << 15
SCRATCH_BYTES_PER_CELL = 24


def _membership_matrix(clustering: Codes | Groups, n_items: int) -> "csr_array":
    """A sparse matrix of clusters by items, on the host."""
    from scipy.sparse import csr_array

    if isinstance(clustering, Groups):
        items, owners = backend.to_host(clustering.items), backend.to_host(clustering.owners)
        n_clusters = len(clustering.sizes)
    else:
        codes = clustering.compacted()
        owners, n_clusters = backend.to_host(codes.values), len(codes.labels)
        items = np.flatnonzero(owners < n_clusters)
        owners = owners[items]
    return csr_array((np.ones(len(items), np.int64), (owners, items)), shape=(n_clusters, n_items))


def _counts_and_sizes(inputs: Inputs) -> tuple[Array, Array, Array]:
    """The dense table, and the sizes of each side's clusters."""
    (a, b), n_items = inputs.allowing_overlap()
    if isinstance(a, Codes) and isinstance(b, Codes):
        table = moved(tabulate(a, b), inputs.placement.home)
        return table.toarray(), table.row_sizes, table.column_sizes
    # Clusters that overlap have no codes. Their table is the product of the two membership matrices.
    rows, columns = _membership_matrix(a, n_items), _membership_matrix(b, n_items)
    require_dense_room(np, (rows.shape[0], columns.shape[0]))
    deliver = inputs.placement.deliver
    return deliver((rows @ columns.T).toarray()), deliver(rows.sum(axis=1)), deliver(columns.sum(axis=1))


def confmat(clust1: Clustering, clust2: Clustering, *, device: backend.DeviceOption = None) -> Array:
    """M[i, j] = the number of items in both cluster i of `clust1` and cluster j of `clust2`, as int64.

    A clustering is a label vector or image, whose clusters follow the sorted labels, or a list of clusters:
    index arrays, lists, tuples, sets, ranges, slices or boolean masks. Clusters may be empty, overlap, or leave
    items out. The matrix is dense; for very many clusters, use `compare_clusterings(...).table`.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.confmat([[0, 1], [2, 3]], ["x", "x", "x", "y"])
    array([[2, 0],
           [1, 1]])
    """
    inputs = Inputs({"clust1": clust1, "clust2": clust2}, device)
    with inputs.placement.active():
        return _counts_and_sizes(inputs)[0]


def norm_confmat(clust1: Clustering, clust2: Clustering, *, device: backend.DeviceOption = None) -> Array:
    """`confmat` with M[i, j] divided by sqrt(size of cluster i × size of cluster j), as float64.

    The sizes are the clusters' own, with any items that the other side leaves out. An empty cluster gives 0.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.norm_confmat([[0, 1, 2, 3], []], [[0], [1, 2, 3, 4]])
    array([[0.5 , 0.75],
           [0.  , 0.  ]])
    """
    inputs = Inputs({"clust1": clust1, "clust2": clust2}, device)
    with inputs.placement.active():
        counts, *sizes = _counts_and_sizes(inputs)
        xp = inputs.placement.home
        row_sizes, column_sizes = (xp.maximum(side, 1).astype(np.float64) for side in sizes)
        # Each block of the result takes the place of its counts, so the matrix is held once.
        normalised = counts.view(np.float64)
        block_cells = CACHED_CELLS if xp is np else backend.n_that_fit(xp, counts.size, SCRATCH_BYTES_PER_CELL)
        for rows in spans(len(counts), block_cells // max(1, len(column_sizes))):
            normalised[rows] = counts[rows] / xp.sqrt(row_sizes[rows, None] * column_sizes)
        return normalised


def fowlkes_mallows_index(
    clust1: Clustering,
    clust2: Clustering,
    *,
    noise: Label = None,
    ignore: Label = None,
    device: backend.DeviceOption = None,
) -> float:
    """The Fowlkes–Mallows index, sqrt(W1 × W2). Soprano's spelling, `fowles_mallows_index`, is the same function.

    W is the number of pairs of items that are together in both clusterings, over the number together in that
    one. The index is 1 if both sides are all singletons, and 0 if only one is. The arguments are those of
    `compare_clusterings`: clusters may leave items out, but must not overlap.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.fowlkes_mallows_index([[0, 1], [2, 3]], [[0, 1], [2], [3]])
    0.7071067811865476
    """
    table = contingency_table(clust1, clust2, device=device, names=("clust1", "clust2"))
    return Comparison(table, noise, ignore).fowlkes_mallows


fowles_mallows_index = fowlkes_mallows_index
