"""Clusterings in any accepted form (label vectors, label images, lists of clusters), as codes of the same items."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import backend
from ..backend import Array, Placement
from ..data import frames
from ..runtime.threads import run_tasks
from .accelerated import threads_for
from .groups import ClusterList, Groups, is_cluster, number_items
from .labels import Codes, encode

Clustering = ArrayLike | Iterable[object]  # labels, or clusters
CORNER_SIZE = 1 << 10  # an image nearly always repeats a value within this many


def _unwrap(clustering: Any, name: str) -> Any:
    """An array, a list, a tuple, a pandas Categorical, or Arrow strings."""
    if type(clustering) in (np.ndarray, list, tuple):
        return clustering
    if isinstance(getattr(clustering, "dtype", None), np.dtype) and not backend.is_sparse(clustering):
        return backend.as_array(clustering, name)
    if hasattr(getattr(clustering, "dtype", None), "categories") and hasattr(clustering, "ndim"):  # pandas
        return getattr(clustering, "array", clustering)
    if (columns := frames.columns(clustering)) is not None:
        if len(columns) != 1:
            raise ValueError(f"{name} is a data frame of {len(columns)} columns; pass the column of labels")
        return _unwrap(columns[0], name)
    if (strings := frames.arrow_strings(clustering)) is not None:
        return strings
    if not (backend.is_sparse(clustering) or isinstance(clustering, str | bytes | Mapping | Set)):
        if hasattr(clustering, "__array__") or hasattr(clustering, "__dlpack__"):
            return backend.as_array(clustering, name)
        if hasattr(clustering, "centroids"):  # the result of butina
            return _unwrap(clustering.labels, name)
        if isinstance(clustering, Iterable):
            return list(clustering)
    raise TypeError(f"{name} must be a vector of labels or a list of clusters, not {type(clustering).__name__}")


def _lists_clusters(array: Array) -> bool:
    """Whether the rows of an array could be clusters: indices with no repeat, or masks that hold each item once."""
    if array.ndim != 2 or array.dtype.kind not in "biu":
        return False
    xp = backend.namespace(array)
    with backend.place("auto", array).active():
        if array.dtype.kind == "b":
            return int(xp.count_nonzero(array)) == array.shape[1] and bool(array.any(axis=0).all())
        corner = array[: 1 + CORNER_SIZE // max(1, array.shape[1]), :CORNER_SIZE]
        return all(len(xp.unique(part)) == part.size for part in (corner, array)) and not (array < 0).any()


def _are_images(arrays: list[Array], names: list[str]) -> bool:
    """Whether arrays of one shape, of two or more dimensions, are paired element by element."""
    fits = [_lists_clusters(array) for array in arrays]
    indices = [fit and array.dtype.kind != "b" for fit, array in zip(fits, arrays, strict=True)]
    if all(indices) and arrays[0].shape[1] != 1:
        return False
    if all(fits) or any(indices):
        name = names[indices.index(True) if any(indices) else 0]
        raise ValueError(
            f"{name} has shape {arrays[0].shape}, and could be a label image or a list of clusters. "
            f"For a label image, pass numpy.ravel({name}); for a cluster in each row, pass list({name})"
        )
    return True


def _is_boolean_matrix(array: Any) -> bool:
    return getattr(array, "ndim", 1) == 2 and array.dtype.kind == "b"


def _can_only_be_an_image(array: Any, mask_lengths: set[int]) -> bool:
    if getattr(array, "ndim", 1) < 2:
        return False
    rows_are_clusters = len(mask_lengths) == 1 if _is_boolean_matrix(array) else _lists_clusters(array)
    return array.shape[1:] == (1,) or not rows_are_clusters


def _shape_advice(name: str, image: Array, other_name: str, other: Any) -> str:
    """The call that most likely makes the two fit."""
    shape = getattr(other, "shape", None)
    ours, theirs = ([length for length in one if length != 1] for one in (image.shape, shape or [len(other)]))
    if shape is None and len(other) and is_cluster(other[0]):
        advice = f"If {other_name} is an image too, pass numpy.array({other_name})"
        advice += f"; if it lists clusters of the elements of {name}, pass numpy.ravel({name})"
    elif ours == theirs:
        padded = (f"numpy.squeeze({at})" for at, one in ((name, image.shape), (other_name, shape)) if 1 in (one or ()))
        return f"To drop the axes of length 1, pass {' and '.join(padded)}"
    elif len(theirs) == 1 and theirs[0] == image.size:
        return f"To pair them element by element, pass numpy.ravel({name})"
    elif sorted(ours) == sorted(theirs):
        return "If their axes are in different orders, transpose one"
    elif len(theirs) > 1 and abs(len(ours) - len(theirs)) == 1:
        longer = name if len(ours) > len(theirs) else other_name
        return f"If {longer} has an axis of classes, take its argmax; if it is a batch, compare one image at a time"
    else:
        advice = "Crop or resample one of them"
    if image.ndim == 2 and image.dtype.kind in "iu":
        advice += f"; for a cluster in each row, pass list({name})"
    return advice


def _require_one_shape(given: dict[str, Any]) -> None:
    """Refuse a label image beside anything but an array of its shape."""
    mask_lengths = {one.shape[1] for one in given.values() if _is_boolean_matrix(one)}
    if (name := next((name for name, one in given.items() if _can_only_be_an_image(one, mask_lengths)), None)) is None:
        return
    for other_name, other in given.items():
        if (shape := getattr(other, "shape", None)) != given[name].shape:
            found = f"has length {len(other):,}" if shape is None else f"has shape {shape}"
            raise ValueError(
                f"{name} has shape {given[name].shape} and {other_name} {found}, but label images must be arrays of "
                f"one shape. {_shape_advice(name, given[name], other_name, other)}"
            )


def _are_nested_images(sides: list[Any]) -> bool:
    """Whether lists of clusters are all what `tolist` makes of integer images of one shape."""
    if len(sides) < 2 or any(type(side) is not list or type(side[0]) is not list for side in sides):
        return False
    rows = [row for side in sides for row in side]
    if len(set(map(len, sides))) > 1 or set(map(type, rows)) != {list} or len(set(map(len, rows))) > 1:
        return False
    return all(any(len(set(row)) < len(row) and type(row[0]) is int for row in side) for side in sides)


def _vector_or_clusters(clustering: Any, name: str) -> Any:
    if hasattr(clustering, "categories") or hasattr(clustering, "dictionary_encode"):
        return clustering
    if getattr(clustering, "ndim", None) == 1 and clustering.dtype.kind != "O":
        return clustering
    if len(clustering) and is_cluster(clustering[0]):
        return ClusterList(list(clustering), name)
    return clustering


def _pandas_masks(clusters: Iterable[Any], name: str) -> dict[str, Any]:
    """The boolean columns in a list of clusters. Unlike the list's own index, theirs are of the items."""
    numbered = enumerate(clusters)
    return {f"{name}[{at}]": one for at, one in numbered if hasattr(one, "iloc") and one.dtype.kind == "b"}


def _read_forms(clusterings: Mapping[str, Clustering]) -> dict[str, Any]:
    """Each clustering as a `ClusterList`, or as a label vector that `encode` takes, by its name in messages."""
    given = {name: _unwrap(clustering, name) for name, clustering in clusterings.items()}
    for name, clustering in given.items():
        if getattr(clustering, "ndim", None) == 0:
            raise ValueError(f"{name} has shape (); pass a vector of labels, or a list of clusters")
    arrays = list(given.values())
    shapes = {getattr(array, "shape", ()) for array in arrays}
    if len(shapes) == 1 and len(shapes.pop()) > 1 and (not arrays[0].size or _are_images(arrays, list(given))):
        # Volumes from NIfTI files are in Fortran's order, and flatten without a copy only in that.
        if all(array.flags.f_contiguous for array in arrays):
            given = {f"{name}.T": array.T for name, array in given.items()}
        with backend.place("auto", *arrays).active():
            return {f"{name}.ravel()": array.ravel() for name, array in given.items()}
    _require_one_shape(given)
    read = {name: _vector_or_clusters(clustering, name) for name, clustering in given.items()}
    columns = {}
    for name, one in read.items():
        if not isinstance(one, ClusterList):
            columns[name] = clusterings[name]
        elif one.mask_lengths():
            columns |= _pandas_masks(given[name], name)
    frames.require_matching_indexes(columns)
    if all(isinstance(one, ClusterList) for one in read.values()) and _are_nested_images(arrays):
        name = next(iter(read))
        raise ValueError(
            f"{name} and the rest are nested lists of one shape, with values repeated in a row. For a label image, "
            f"pass numpy.array({name}); for a cluster in each row, pass list(map(set, {name}))"
        )
    return read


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


def _gains_from_a_thread(labels: Any) -> bool:
    """Integers take no time to encode, and Python objects would only contend for the GIL."""
    return hasattr(labels, "dictionary_encode") or (isinstance(labels, np.ndarray) and labels.dtype.kind in "fSU")


class Inputs:
    """The clusterings of one call, by argument name. Use its methods inside `placement.active()`."""

    def __init__(self, clusterings: dict[str, Clustering], device: backend.DeviceOption) -> None:
        read = _read_forms(clusterings)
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
            groups, n_items = number_items(groups, xp)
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
        slow = any(_gains_from_a_thread(self._read[name]) for name in vectors)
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


def cluster_numbers(labels: Any, n: int, X: Any = None) -> tuple[np.ndarray, int]:
    """The cluster of each of the `n` rows of `X`, from 0 in the order of the labels, and the number of clusters.

    The rows that a list of clusters leaves out are numbered on from there, each alone.
    """
    frames.require_matching_indexes({"X": X, "labels": labels})
    encoded = Inputs({"X": np.zeros(n, bool), "labels": labels}, "cpu").codes()[1].compacted()
    numbers, n_clusters = encoded.positions().copy(), encoded.width - encoded.listed
    left_out = np.flatnonzero(numbers == n_clusters)
    numbers[left_out] += np.arange(len(left_out))
    return numbers, n_clusters


def by_cluster(labels: Any, n: int, X: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The `n` rows of `X` from the largest cluster to the smallest, and the clusters' sizes."""
    numbers, _ = cluster_numbers(labels, n, X)
    sizes = np.bincount(numbers)
    return np.lexsort((numbers, -sizes[numbers])), np.sort(sizes[sizes > 0])[::-1]
