"""Clusterings in any accepted form, brought to one numbering of the items on one array module."""

from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Namespace, Placement
from ...runtime.threads import run_tasks
from ..loops import threads_for
from .forms import Clustering, read_forms
from .groups import ClusterList, Groups
from .labels import Codes, encode


def _common_length(clusterings: dict[str, Any]) -> int | None:
    """The number of items that label vectors and masks state, if there are any."""
    stated: dict[int, str] = {}
    for name, clustering in clusterings.items():
        if isinstance(clustering, ClusterList):
            stated |= dict.fromkeys(clustering.mask_lengths(), f"a mask in {name}")
        else:
            stated.setdefault(len(clustering), name)
    if len(stated) > 1:
        (length, name), (other_length, other_name), *_ = stated.items()
        raise ValueError(
            f"{name} has length {length:,} and {other_name} has length {other_length:,}; "
            "clusterings must have one entry for each of the same items"
        )
    return next(iter(stated), None)


def _number_items(groups: dict[str, Groups], xp: Namespace) -> tuple[dict[str, Groups], int]:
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


def _repays_a_thread(labels: Any) -> bool:
    """Integers take no time to encode, and Python objects would only contend for the GIL."""
    return hasattr(labels, "dictionary_encode") or (isinstance(labels, np.ndarray) and labels.dtype.kind in "fSU")


class Inputs:
    """The clusterings of one call, by argument name. Use its methods inside `placement.active()`."""

    def __init__(self, clusterings: dict[str, Clustering], device: backend.DeviceOption) -> None:
        read = read_forms(clusterings)
        arrays = [array for one in read.values() for array in (one.arrays if isinstance(one, ClusterList) else [one])]
        if any(isinstance(one, ClusterList) for one in read.values()):
            read = {
                name: one if isinstance(one, ClusterList) or len(one) else ClusterList([], name)
                for name, one in read.items()
            }
        self.placement: Placement = backend.place(device, *arrays)
        self._read = read

    def allowing_overlap(self) -> tuple[list[Codes | Groups], int]:
        """Each clustering as codes, or as groups if its clusters overlap; and the number of items."""
        xp, n_items = self.placement.xp, _common_length(self._read)
        groups = {name: one.groups(n_items, xp) for name, one in self._read.items() if isinstance(one, ClusterList)}
        if n_items is None:
            groups, n_items = _number_items(groups, xp)
        done: dict[str, Codes | Groups] = {}
        for name, group in groups.items():
            if (codes := group.as_codes(n_items)) is None:
                group = group.without_repeats(n_items)
                codes = group.as_codes(n_items)
            done[name] = codes or group

        def encode_labels(name: str) -> None:
            labels = self._read[name]
            codes = encode(backend.to_host(labels) if xp is np else labels, name)
            done[name] = codes if xp is np else codes._replace(values=backend.move(codes.values, xp))

        vectors = [name for name in self._read if name not in groups]
        slow = any(_repays_a_thread(self._read[name]) for name in vectors)
        run_tasks(encode_labels, vectors, threads=threads_for(xp, n_items) if slow else 1)
        return [done[name] for name in self._read], n_items

    def codes(self) -> list[Codes]:
        """Each clustering as codes. Overlapping clusters are an error."""
        clusterings, _ = self.allowing_overlap()
        for name, clustering in zip(self._read, clusterings, strict=True):
            if isinstance(clustering, Groups):
                first, second = clustering.overlapping_pair()
                raise ValueError(
                    f"{name}[{first}] and {name}[{second}] overlap, and scores need each item in at most one "
                    "cluster; remove the shared items, or use confmat. Label images must be arrays of one shape"
                )
        return [clustering for clustering in clusterings if isinstance(clustering, Codes)]


def by_cluster(labels: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows from the largest cluster to the smallest, and the clusters' sizes."""
    encoded = Inputs({"X": range(n), "labels": labels}, "cpu").codes()[1]
    values = encoded.values.astype(np.int64)
    if encoded.listed:  # rows that a list of clusters leaves out stand alone
        values += np.where(values == encoded.low + encoded.width - 1, np.arange(n), 0)
    _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.lexsort((codes, -sizes[codes])), np.sort(sizes)[::-1]
