"""A list of clusters as its memberships, which say what item is in what cluster, and from those as codes."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array, Namespace
from ..runtime.limits import require_memory
from .labels import Codes, as_int64, count_values, encode, is_integer

CLUSTER_FORMS = "an index array, list, tuple, set, range, slice or boolean mask"
PLAIN_CONTAINERS = {list, tuple, set, frozenset}


class Groups(NamedTuple):
    """Item `items[i]` is in cluster `owners[i]`."""

    items: Array
    owners: Array
    sizes: Array

    def without_repeats(self, n_items: int) -> "Groups":
        """The same sets, with no item listed twice in one of them."""
        memberships = backend.namespace(self.items).unique(self.owners.astype(np.int64) * n_items + self.items)
        owners = memberships // n_items
        return Groups(memberships % n_items, owners, count_values(owners, len(self.sizes)))

    def as_codes(self, n_items: int) -> Codes | None:
        """The cluster of each item, or None if some item is listed twice."""
        xp, n_clusters = backend.namespace(self.items), len(self.sizes)
        values = xp.full(n_items, n_clusters, self.owners.dtype)
        values[self.items] = self.owners
        left_out = int(xp.count_nonzero(values == n_clusters))
        if n_items - left_out < len(self.items):
            return None
        sizes = xp.concatenate([self.sizes, xp.full(1, left_out, np.int64)])
        return Codes(values, 0, n_clusters + 1, np.arange(n_clusters), sizes=sizes, listed=True)

    def overlapping_pair(self) -> list[int]:
        """Two clusters that share an item."""
        items = backend.to_host(self.items)
        return backend.to_host(self.owners)[items == np.bincount(items).argmax()][:2].tolist()


def is_cluster(value: Any) -> bool:
    """Whether this element of a clustering is a cluster rather than a label."""
    if isinstance(value, int | float | str | bytes):
        return False
    return isinstance(value, slice) or (isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0)


def _read_cluster(cluster: Any, name: str) -> Any:
    if isinstance(cluster, slice | range):
        return cluster
    if not is_cluster(cluster):
        raise TypeError(f"{name} is {cluster!r}, but in a list of clusters each must be {CLUSTER_FORMS}")
    members = backend.as_array(cluster if hasattr(cluster, "shape") else list(cluster), name)
    if members.ndim != 1:
        raise ValueError(f"{name} has shape {members.shape}, but a cluster must be flat: {CLUSTER_FORMS}")
    if len(members) and members.dtype.kind not in "biu":
        raise TypeError(f"{name} holds {members.dtype} values, but a cluster's items are 64-bit integer indices")
    return members


def _slice_as_range(cluster: slice, name: str, n_items: int | None) -> range:
    bounds = [bound for bound in (cluster.start, cluster.stop) if bound is not None]
    step = 1 if cluster.step is None else cluster.step
    if not (step and all(isinstance(number, int | np.integer) for number in (*bounds, step))):
        raise TypeError(f"{name} is {cluster}, but a slice needs whole numbers and a step other than 0")
    if min(bounds, default=0) < 0:
        raise ValueError(f"{name} is {cluster}, with a negative index; count items from 0")
    if n_items is None:
        if (cluster.stop if step > 0 else cluster.start) is None:
            raise ValueError(f"{name} is {cluster}, but the number of items is not known; give both its ends")
        n_items = max(bounds) + 1
    return range(n_items)[cluster]


class ClusterList:
    """A list of clusters whose forms are checked. `groups` resolves its slices, given the number of items."""

    def __init__(self, clusters: Sequence[Any], name: str) -> None:
        self.name = name
        self.arrays: list[Array] = []
        self._clusters: Sequence[Any] = clusters
        self._items = None
        # Many small Python containers are read in one go, unless they may be masks.
        if set(map(type, clusters)) <= PLAIN_CONTAINERS and all(map(_starts_with_index, clusters)):
            self._items = as_int64(list(chain.from_iterable(clusters)))
        if self._items is not None:
            return
        self._clusters = [
            cluster if _is_index_array(cluster) else _read_cluster(cluster, f"{name}[{position}]")
            for position, cluster in enumerate(clusters)
        ]
        self.arrays = [cluster for cluster in self._clusters if not isinstance(cluster, slice | range)]

    def mask_lengths(self) -> set[int]:
        """The numbers of items that the boolean masks imply."""
        return {len(members) for members in self.arrays if members.dtype.kind == "b" and len(members)}

    def _concatenate(self, n_items: int | None, xp: Namespace) -> tuple[Array, list[int]]:
        parts = []
        for position, cluster in enumerate(self._clusters):
            if isinstance(cluster, slice):
                cluster = _slice_as_range(cluster, f"{self.name}[{position}]", n_items)
            elif not isinstance(cluster, range) and cluster.dtype != np.int64:
                is_mask = cluster.dtype.kind == "b"
                cluster = backend.namespace(cluster).flatnonzero(cluster) if is_mask else cluster.astype(np.int64)
            parts.append(cluster)
        sizes = list(map(len, parts))
        require_memory(32 * sum(sizes), f"listing the items of {self.name}", "Compare a sample of the items.")
        source = xp if any(map(backend.on_device, self.arrays)) else np
        parts = [
            source.arange(part.start, part.stop, part.step) if isinstance(part, range) else backend.move(part, source)
            for part in parts
        ]
        return source.concatenate(parts), sizes

    def groups(self, n_items: int | None, xp: Namespace) -> Groups:
        """The memberships on `xp`, among `n_items` items if that number is known."""
        if self._items is None:
            items, lengths = self._concatenate(n_items, xp)
        else:
            items, lengths = self._items, list(map(len, self._clusters))
        items, sizes = backend.move(items, xp), np.array(lengths, np.int64)
        owners = np.arange(len(sizes), dtype=np.int16 if len(sizes) < 2**15 else np.int64).repeat(sizes)
        if len(items) and (lowest := int(items.min())) < 0:
            cluster = owners[int(items.argmin())]
            raise ValueError(f"{self.name}[{cluster}] has the negative index {lowest}; count items from 0")
        if len(items) and n_items is not None and (highest := int(items.max())) >= n_items:
            raise ValueError(
                f"{self.name}[{owners[int(items.argmax())]}] has the index {highest}, but there are only "
                f"{n_items:,} items; both clusterings must be of the same items, counted from 0"
            )
        return Groups(items, backend.move(owners, xp), backend.move(sizes, xp))


def _starts_with_index(cluster: Any) -> bool:
    return is_integer(next(iter(cluster), 0))


def _is_index_array(cluster: Any) -> bool:
    return type(cluster) is np.ndarray and cluster.ndim == 1 and cluster.dtype.kind == "i"


def number_items(groups: dict[str, Groups], xp: Namespace) -> tuple[dict[str, Groups], int]:
    """Renumber the items that are in some cluster from 0, and count them."""
    listed = [group.items for group in groups.values() if len(group.items)]
    stop = max((int(items.max()) + 1 for items in listed), default=0)
    if stop <= max(map(len, listed), default=0) and any(_covers(items, stop, xp) for items in listed):
        return groups, stop
    if not listed:
        return groups, 0
    numbers, start, renumbered = encode(xp.concatenate(listed), "items").compacted(), 0, {}
    for name, group in groups.items():
        renumbered[name] = group._replace(items=numbers.values[start : start + len(group.items)])
        start += len(group.items)
    return renumbered, numbers.width


def _covers(items: Array, n_items: int, xp: Namespace) -> bool:
    seen = xp.zeros(n_items, bool)
    seen[items] = True
    return bool(seen.all())
