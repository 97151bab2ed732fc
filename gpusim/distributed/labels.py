"""Comparing clusterings whose labels are Dask arrays."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import dask.array as da
import numpy as np

from .. import backend
from ..backend import Array
from ..clusterings import Clustering, Comparison, Label, Table, contingency_table, sum_tables
from ..data.frames import require_matching_indexes
from ..neighbors import ButinaClusters
from .tasks import Delayed, merge_tree, task

HOST_CHUNK = 1 << 22  # items, for labels that are not yet a Dask array


def _label_array(labels: Any, name: str) -> da.Array:
    may_be_image = isinstance(labels, da.Array | np.ndarray)  # unlike a list of clusters, or a data frame
    if isinstance(labels, ButinaClusters):
        labels = backend.to_host(labels.labels)
    if hasattr(labels, "to_dask_array"):
        labels = labels.to_dask_array(lengths=True)
    if not isinstance(labels, da.Array):
        # A list goes as objects, since a common dtype would turn 1 into "1".
        labels = np.array(labels, object) if isinstance(labels, list | tuple) else np.asarray(labels)
        rows = HOST_CHUNK // max(1, math.prod(labels.shape[1:]))
        labels = da.from_array(labels, chunks={0: max(1, rows)} if labels.ndim else (), name=False)
    if labels.ndim != 1 and not (labels.ndim and may_be_image):
        raise ValueError(f"{name} must be a vector of labels or a label image, but has shape {labels.shape}")
    return labels.copy().compute_chunk_sizes() if math.isnan(labels.size) else labels


def _index_only(column: Any) -> Any:
    """A pandas column as it is, and a Dask column as a pandas frame of its index alone."""
    return column.to_frame()[[]].compute() if hasattr(column, "to_frame") and hasattr(column, "dask") else column


def _written(numbers: Iterable[float]) -> str:
    return " × ".join(f"{number:,}" for number in numbers)


def _paired_chunks(a: da.Array, b: da.Array) -> Iterator[tuple[tuple[int, ...], Delayed, Delayed]]:
    """Both arrays cut wherever either is: where each chunk starts, and its two sides."""
    if a.shape != b.shape:
        raise ValueError(
            f"a has {_written(a.shape)} labels and b has {_written(b.shape)}; they must label the same items"
        )
    edges = [
        np.union1d(np.cumsum([0, *ours]), np.cumsum(theirs)) for ours, theirs in zip(a.chunks, b.chunks, strict=True)
    ]
    sizes = tuple(tuple(np.diff(axis).tolist()) or (0,) for axis in edges)
    starts = product(*(axis[: len(lengths)] for axis, lengths in zip(edges, sizes, strict=True)))
    return zip(starts, a.rechunk(sizes).to_delayed().ravel(), b.rechunk(sizes).to_delayed().ravel(), strict=True)


def _chunk_table(a: Array, b: Array, device: backend.DeviceOption) -> Table:
    return contingency_table(a.ravel(), b.ravel(), device=device)


def compare_clusterings(
    a: Clustering, b: Clustering, *, noise: Label = None, ignore: Label = None, device: backend.DeviceOption = None
) -> Comparison:
    """`gpusim.compare_clusterings` for two Dask arrays of labels, of one shape, whose chunks need not match.

    Each chunk's contingency table is made on a worker, and the tables add up by label.

    Examples
    --------
    >>> import dask.array as da, gpusim.distributed
    >>> a, b = da.arange(8, chunks=3) // 4, da.arange(8, chunks=5) // 4 + 10
    >>> gpusim.distributed.compare_clusterings(a, b).fowlkes_mallows
    1.0
    """
    if all(hasattr(side, "iloc") or hasattr(side, "to_dask_array") for side in (a, b)):
        require_matching_indexes({"a": _index_only(a), "b": _index_only(b)}, unindexed="values")
    tables = [
        task(_chunk_table, *pair, place=f"in the chunk from item {_written(start)}", device=device)
        for start, *pair in _paired_chunks(_label_array(a, "a"), _label_array(b, "b"))
    ]
    return Comparison(merge_tree(sum_tables, tables).compute(), noise, ignore)
