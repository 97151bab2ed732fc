"""A library in partitions, which only the workers ever hold."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from .. import backend
from ..backend import DeviceOption
from ..data.columns import NO_COLUMNS, Columns
from ..data.container import Container
from ..data.ids import IdSet, StoredIds, ids_at
from ..fingerprints import Fingerprints, bits
from ..io import iter_fps, read_fps
from ..io.saved import is_library, split_library
from ..metrics import MetricOption, resolve
from ..rows import Vectors, coerced
from .tasks import task, worker_slots

# The largest partition of a saved library. It is read into memory only when it is searched against other partitions.
PART_BYTES = 256 << 20


@dataclass(frozen=True)
class Partition:
    rows: Delayed
    name: str  # for messages
    path: str | None = None  # an FPS file that is yet to be read, and so can be streamed
    slot: int | None = None  # which worker's thread it was persisted for
    where: np.ndarray | None = None  # its share of one search's mask


def _row_blocks(array: Any) -> list[Partition]:
    if array.ndim != 2:
        raise ValueError(f"library must be 2-D, one vector to a row, but has shape {array.shape}")
    blocks = array.rechunk({1: -1}).to_delayed()[:, 0]
    return [Partition(block, f"partition {index}") for index, block in enumerate(blocks)]


def _as_container(block: Any) -> Container:
    rows = coerced(block, "library")
    if isinstance(rows, Container):
        return rows
    # Packed rows count as float64 input, so float32 and float16 ones stay as they are.
    words = None if backend.is_sparse(rows) or rows.dtype in ("f2", "f4") else bits.pack(rows)
    return Vectors(rows) if words is None else Fingerprints(words, rows.shape[1])


def _prepared(block: Any, metric: MetricOption, device: DeviceOption) -> Container:
    """The rows, packed if they are bits, on this worker's GPU if it has room, and laid out for searching."""
    rows = _as_container(block)
    if not rows.is_sparse:
        rows = rows.to(backend.residence(device, 2 * rows.nbytes))  # the rows, and their layout
    return rows.prepare(metric, device=device)


class Library:
    """Library rows in partitions, for the searches of `gpusim.distributed`.

    Parameters
    ----------
    source : a 2-D Dask array, or a list of FPS files, saved libraries, containers or `dask.delayed` partitions
        Workers read the files themselves. An FPS file is one partition, and a saved library is split among them.
        Indices count through the partitions in order.

    Examples
    --------
    >>> import dask.array as da, gpusim.distributed
    >>> library = gpusim.distributed.Library(da.eye(4, chunks=2)).persist()
    >>> gpusim.distributed.top_k([[0, 0, 1, 0]], library, k=1)
    (array([[2]]), array([[1.]]))
    """

    partitions: list[Partition]

    def __init__(self, source: Any) -> None:
        if isinstance(source, Library):
            self.partitions = source.partitions
        elif isinstance(source, da.Array):
            self.partitions = _row_blocks(source)
        else:
            parts = [source] if isinstance(source, str | os.PathLike) else source
            if isinstance(parts, set) or hasattr(parts, "shape") or not hasattr(parts, "__iter__"):
                raise TypeError(f"library must be a Dask array or a list of files, not a {type(source).__name__}")
            self.partitions = [each for index, part in enumerate(parts) for each in _partitions(part, index)]
        if not self.partitions:
            raise ValueError("library is an empty list; give at least one file")

    @classmethod
    def from_packed(cls, words: Any, n_bits: int | None = None, bitorder: str = "little") -> "Library":
        """A library from a Dask array of packed bits, as `Fingerprints.from_packed` reads them."""
        options: dict[str, Any] = {"n_bits": n_bits, "bitorder": bitorder}
        blocks = _row_blocks(da.asarray(words))
        return cls([task(Fingerprints.from_packed, block.rows, place=block.name, **options) for block in blocks])

    def persist(self, device: DeviceOption = None, *, metric: MetricOption = "tanimoto") -> "Library":
        """The library, read and prepared for `metric` once, and kept on the workers while the result lives."""
        resolve(metric)
        tasks, workers, n_parts = [], worker_slots(), len(self.partitions)
        # Each thread gets a run of consecutive partitions, which it searches as one task.
        slots = [index * min(len(workers), n_parts) // n_parts for index in range(n_parts)]
        for part, worker in zip(self.partitions, map(workers.__getitem__, slots), strict=True):
            # A file's task is created again under the annotation, so that the same worker reads it.
            with dask.annotate(workers=worker, allow_other_workers=True) if worker else nullcontext():
                block = task(read_fps, part.path) if part.path else part.rows
                tasks.append(task(_prepared, block, place=part.name, metric=metric, device=device))
        rows = dask.persist(*tasks, optimize_graph=False)
        return Library(
            [
                Partition(kept, part.name, slot=slot)
                for kept, part, slot in zip(rows, self.partitions, slots, strict=True)
            ]
        )

    def ids(self) -> list[Any] | None:
        """Every row's id, brought to the client; None unless every partition has ids."""
        parts = dask.compute(*(task(getattr, part.rows, "ids", None) for part in self.partitions))
        return None if None in parts else list(chain.from_iterable(parts))

    def rows_of(self, ids: Any) -> np.ndarray:
        """The row indices of these ids, or of one id, as for a container. The workers look them up."""
        return _WorkersIds(self).rows_of(ids)

    @property
    def columns(self) -> Mapping[str, np.ndarray]:
        """Each column's name and its array, which is brought to the client when it is asked for."""
        return _WorkersColumns(self)

    def _of_each(self, function: Callable[..., Any], **options: Any) -> tuple[Any, ...]:
        return dask.compute(*(task(function, part.rows, place=part.name, **options) for part in self.partitions))

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        """The number of rows in each partition. Those that are not persisted are read for it."""
        return dask.compute(*(task(_n_rows, part.path or part.rows) for part in self.partitions))

    def __repr__(self) -> str:
        return f"<Library: {len(self.partitions):,} partitions>"


class _WorkersIds(StoredIds):
    def __init__(self, library: Library) -> None:
        self.library, self.starts = library, np.cumsum([0, *library._sizes])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, row: Any) -> Any:
        return self.take(np.array([row]))[0]

    def take(self, rows: np.ndarray) -> list[Any]:
        """The rows must be ascending."""
        shares = zip(
            self.library.partitions, np.split(rows, rows.searchsorted(self.starts[1:-1])), self.starts, strict=False
        )
        tasks = [task(_ids_at, part.rows, rows=own - start) for part, own, start in shares if len(own)]
        return list(chain.from_iterable(dask.compute(*tasks)))

    def likely_rows(self, wanted: Collection[Any]) -> np.ndarray:
        found = self.library._of_each(_rows_with, wanted=list(wanted))
        return np.concatenate([rows + start for rows, start in zip(found, self.starts, strict=False)])


def _ids_at(part: Container, rows: np.ndarray) -> list[Any]:
    return ids_at(part.ids or (), rows)


def _rows_with(part: Any, wanted: Sequence[Any]) -> np.ndarray:
    if (ids := getattr(part, "ids", None)) is None and part.shape[0]:
        raise ValueError("the rows have no ids")
    return IdSet(wanted).rows_in(ids or ())[0]


class _WorkersColumns(Mapping[str, np.ndarray]):
    def __init__(self, library: Library) -> None:
        self.library, self.empty = library, Columns.concatenate(library._of_each(_columns_of))

    def __getitem__(self, name: str) -> np.ndarray:
        self.empty[name]  # refuses an unknown name
        return Columns.concatenate(self.library._of_each(_columns_of, name=name))[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.empty)

    def __len__(self) -> int:
        return len(self.empty)


def _columns_of(part: Any, name: str | None = None) -> Columns:
    """One column of a partition; or, with no name, each column with no rows."""
    columns = part.columns if isinstance(part, Container) else NO_COLUMNS
    return (columns.take(slice(0)) if name is None else Columns({name: columns.stored[name]})).in_memory()


def _partitions(part: Any, index: int) -> list[Partition]:
    if isinstance(part, Partition):
        return [part]
    if isinstance(part, Container):
        part = dask.delayed(part, name=f"rows-{uuid4().hex}", traverse=False)
    if isinstance(part, Delayed):
        return [Partition(part, f"partition {index}")]
    if not isinstance(part, str | os.PathLike):
        raise TypeError(
            f"library[{index}] is a {type(part).__name__}, not a container, or the path of an FPS file or saved library"
        )
    path = os.path.abspath(part)  # workers have working directories of their own
    if not is_library(path):
        return [Partition(task(read_fps, path), path, path)]
    openers = split_library(path, len(worker_slots()), PART_BYTES)
    return [Partition(task(_open, opener=opener), f"{path}, part {number}") for number, opener in enumerate(openers)]


def _n_rows(part: Any) -> int:
    return sum(map(len, iter_fps(part))) if isinstance(part, str) else coerced(part, "library").shape[0]


def _open(opener: Callable[[], Container]) -> Container:
    return opener()
