"""A library in partitions, which only the workers ever hold."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, cycle
from typing import Any

import dask
import dask.array as da
from dask.delayed import Delayed

from .. import backend
from ..backend import DeviceOption
from ..container import Container
from ..fingerprints import Fingerprints, bits
from ..io import read_fps
from ..io.saved import is_library, split_library
from ..metrics import MetricOption, resolve
from ..rows import Vectors, coerced
from .tasks import task, worker_slots

# A part of a saved library stays mapped, except when it is searched against other parts.
PART_BYTES = 256 << 20


@dataclass(frozen=True)
class Partition:
    rows: Delayed
    name: str  # for messages
    path: str | None = None  # an FPS file that is yet to be read, and so can be streamed


def _row_blocks(array: Any) -> list[Partition]:
    if array.ndim != 2:
        raise ValueError(f"library must be 2-D, one vector to a row, but has shape {array.shape}")
    blocks = array.rechunk({1: -1}).to_delayed()[:, 0]
    return [Partition(block, f"partition {index}") for index, block in enumerate(blocks)]


def _contained(block: Any) -> Container:
    rows = coerced(block, "library")
    if isinstance(rows, Container):
        return rows
    # Packed rows count as float64 input, so float32 and float16 ones stay as they are.
    words = None if backend.is_sparse(rows) or rows.dtype in ("f2", "f4") else bits.pack(rows)
    return Vectors(rows) if words is None else Fingerprints(words, rows.shape[1])


def _prepared(block: Any, metric: MetricOption, device: DeviceOption) -> Container:
    """The rows, packed if they are bits, on this worker's GPU if it has room, and laid out for searching."""
    rows = _contained(block)
    if not rows.is_sparse:
        rows = rows.to(backend.residence(device, 2 * rows.nbytes))  # the rows, and their layout
    return rows.prepare(metric, device=device)


class Library:
    """Library rows in partitions, for the searches of `gpusim.distributed`.

    Parameters
    ----------
    source : a 2-D Dask array, or a list of FPS files, saved libraries or `dask.delayed` partitions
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
        tasks = []
        for part, worker in zip(self.partitions, cycle(worker_slots())):
            # Dealt evenly: a search takes as long as the worker that holds the most. A file's task is made anew
            # under the annotation, so that the same worker reads it.
            with dask.annotate(workers=worker, allow_other_workers=True) if worker else nullcontext():
                block = task(read_fps, part.path) if part.path else part.rows
                tasks.append(task(_prepared, block, place=part.name, metric=metric, device=device))
        rows = dask.persist(*tasks, optimize_graph=False)
        return Library([Partition(kept, part.name) for kept, part in zip(rows, self.partitions, strict=True)])

    def ids(self) -> list[Any] | None:
        """Every row's id, brought to the client; None unless every partition has ids."""
        parts = dask.compute(*(task(getattr, part.rows, "ids", None) for part in self.partitions))
        return None if None in parts else list(chain.from_iterable(parts))

    def __repr__(self) -> str:
        return f"<Library: {len(self.partitions):,} partitions>"


def _partitions(part: Any, index: int) -> list[Partition]:
    if isinstance(part, Partition):
        return [part]
    if isinstance(part, Delayed):
        return [Partition(part, f"partition {index}")]
    if not isinstance(part, str | os.PathLike):
        raise TypeError(f"library[{index}] is a {type(part).__name__}, not the path of an FPS file or a saved library")
    path = os.path.abspath(part)  # workers have working directories of their own
    if not is_library(path):
        return [Partition(task(read_fps, path), path, path)]
    openers = split_library(path, len(worker_slots()), PART_BYTES)
    return [Partition(task(_open, opener=opener), f"{path}, part {number}") for number, opener in enumerate(openers)]


def _open(opener: Callable[[], Container]) -> Container:
    return opener()
