"""Count fingerprints on a card.

A search hashes the counts into ordinary bits, a *sketch*, whose common bits bound Σ min(x, y) from above. So it runs
on the kernel for bits and skips tiles as that does, and only the pairs that pass are scored from their counts.

Whatever needs every score, and a search of counts too large to sketch, adds up lists of the rows that have each key.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...fingerprints import CountFingerprints, bits
from ...rows import Rows
from ...tiles.job import FLOAT64, Job, length, shifted
from ..counts import counted
from .bits import BitSearch, Panels, arrange, order_by
from .launch import WARP, CudaKernel, region_struct
from .pairs import count_struct
from .search import KeeperName, TileSearch, strip_height
from .sides import Piece, Pieces
from .tiles import PieceTiles, Sums, apply_formula

# With 24 bits for each of a row's levels, about one level in 50 hashes to the same bit as another.
BITS_PER_LEVEL, MIN_SKETCH_BITS = 24, 256
MAX_MEAN_TOTAL, MAX_TOTAL = 1024, 1 << 24
GROUP_ROWS, BLOCK_WARPS = 1024, 4  # as in kernels/count_products.cu
ENTRY_BYTES, SORTING_BYTES = 12, 80
BITS_PER_LISTED_PAIR = 1 << 15  # a pair takes about as long as this many bits

SKETCH = CudaKernel("sketch")


def as_counts(job: Job) -> Job:
    """The job with sparse bits as counts of 1."""
    x, y = counted(job)
    return replace(job, x=x, y=y)


def _counted(rows: Rows) -> CountFingerprints:
    assert isinstance(rows, CountFingerprints)
    return rows


def _totals(rows: Rows) -> tuple[int, float]:
    """The largest total of a row, and the mean."""
    totals = _counted(rows).counts
    return rows.prepared("totals", lambda _: (int(totals.max()), int(totals.sum()) / len(totals)))


def _entry_bytes(rows: Rows, bytes_each: int) -> int:
    """The bytes of a row with the mean number of entries."""
    return 16 + bytes_each * -(-len(_counted(rows).keys) // len(rows))


def _sketched(rows: CountFingerprints, start: int, n_bits: int) -> Panels:
    xp = backend.namespace(rows.anchor)
    words, struct = xp.zeros((len(rows), bits.n_words(n_bits)), np.uint64), count_struct(rows)
    log_bits = n_bits.bit_length() - 1
    SKETCH.launch_warps(xp, len(rows), rows=struct, n_rows=len(rows), log_bits=log_bits, words=words.view(np.uint32))
    totals = rows.counts.astype(np.int32)
    return arrange(words, bits.count(words), totals, start, order_by(totals), struct)


class SketchSearch(BitSearch):
    is_sketched = True

    @cached_property
    def n_bits(self) -> int:
        """A power of two, which the larger side decides, so that its sketch serves any queries."""
        mean = _totals(max(self.job.y, self.job.x, key=len))[1]
        return 1 << round(math.log2(max(MIN_SKETCH_BITS, BITS_PER_LEVEL * mean)))

    @staticmethod
    def takes(job: Job) -> bool:
        sizes = map(_totals, (job.x, job.y))
        return not job.multiplies_counts and all(most < MAX_TOTAL and mean <= MAX_MEAN_TOTAL for most, mean in sizes)

    def side(self, rows: Rows) -> Pieces[Panels]:
        row_bytes = self.n_bits // 4 + (0 if backend.on_device(rows.anchor) else _entry_bytes(rows, ENTRY_BYTES))
        return Pieces(rows, self.xp, partial(_sketched, n_bits=self.n_bits), row_bytes, ("sketch", self.n_bits))


@dataclass(frozen=True)
class Listed(Piece):
    """Rows as they are, with their xx, and on the side of y also as the `CountLists` of kernels/count_products.cu."""

    rows: dict[str, Any]
    norms: Array
    lists: dict[str, Any] | None


def _listed(rows: CountFingerprints, start: int, multiplies: bool, with_lists: bool) -> Listed:
    xp, norms, lists = backend.namespace(rows.anchor), rows.counts, None
    if multiplies:
        running = xp.concatenate([xp.zeros(1, np.uint64), xp.square(rows.values, dtype=np.uint64).cumsum()])
        norms = xp.diff(running[rows.indptr])
    if with_lists:
        owners = rows.indptr.searchsorted(xp.arange(len(rows.keys)), "right") - 1
        order = xp.lexsort(xp.stack([rows.keys, (owners // GROUP_ROWS).view(np.uint64)])) if len(owners) else owners
        entries = {"keys": rows.keys[order], "values": rows.values[order]}
        lists = {"indptr": rows.indptr, **entries, "rows": (owners[order] % GROUP_ROWS).astype(np.int16)}
        lists["n_rows"] = len(rows)
    return Listed(start, len(rows), count_struct(rows), norms.astype(np.float64), lists)


def _listed_side(job: Job, rows: Rows) -> Pieces[Listed]:
    with_lists = rows is job.y
    lay_out = partial(_listed, multiplies=job.multiplies_counts, with_lists=with_lists)
    row_bytes = _entry_bytes(rows, SORTING_BYTES if with_lists else ENTRY_BYTES)
    return Pieces(rows, job.xp, lay_out, row_bytes, ("lists", job.multiplies_counts, with_lists))


def dot_type(job: Job) -> np.dtype:
    """The narrowest type that holds every xy, since memory bandwidth limits the speed."""
    x, y = (_totals(rows)[0] for rows in (job.x, job.y))
    most = x * y if job.multiplies_counts else min(x, y)
    return np.dtype(np.uint16 if most < 1 << 16 else np.uint32 if most < 1 << 32 else np.uint64)


def products_kernel(dot: np.dtype) -> CudaKernel:
    return CudaKernel.of("count_products", Dot=dot)


def _products(job: Job, dot: np.dtype, x: Listed, y: Listed, rows: slice, columns: slice) -> Array:
    tile = job.xp.empty((length(rows), length(columns)), dot)
    n_warps = length(rows) * (-(-columns.stop // GROUP_ROWS) - columns.start // GROUP_ROWS)
    sides = {"x": x.rows, "y": y.lists, "region": region_struct(rows, columns), "multiplies": job.multiplies_counts}
    products_kernel(dot).launch(job.xp, -(-n_warps // BLOCK_WARPS), BLOCK_WARPS * WARP, **sides, tile=tile)
    return tile


class ListTiles(PieceTiles[Listed]):
    def __init__(self, job: Job, dtype: np.dtype, dot: np.dtype) -> None:
        y_side = _listed_side(job, job.y)
        super().__init__(job, dtype, y_side if job.is_self else _listed_side(job, job.x), y_side)
        self.dot = dot

    def sum_types(self) -> tuple[np.dtype, np.dtype, np.dtype]:
        return self.dot, FLOAT64, FLOAT64

    def sums(self, rows: slice, columns: slice) -> Sums:
        (x,), y = self.x_side.pieces([rows]), self.y
        rows, columns = shifted(rows, -x.start), shifted(columns, -y.start)
        return _products(self.job, self.dot, x, y, rows, columns), x.norms[rows], y.norms[columns]

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        apply_formula(self.job.metric, *self.sums(rows, columns), max(1, self.job.x.shape[1]), out)


class ListSearch(TileSearch[Listed]):
    entry_bytes = 8

    def __init__(self, job: Job, dot: np.dtype) -> None:
        super().__init__(job)
        self.dot = dot

    def for_job(self, job: Job) -> "ListSearch":
        return ListSearch(job, self.dot)

    def kernel(self, keeper: KeeperName) -> CudaKernel:
        return CudaKernel.of("search_sums", self.job.metric, False, Dot=self.dot, Keeper=keeper)

    def side(self, rows: Rows) -> Pieces[Listed]:
        return _listed_side(self.job, rows)

    def strip_height(self, n_columns: int) -> int:
        return min(super().strip_height(n_columns), strip_height(self.xp, "bits", n_columns, BITS_PER_LISTED_PAIR))

    def scan_tile(self, x: Listed, y: Listed, rows: slice, columns: slice, **common: Any) -> None:
        kernel, tile = self.kernel(common.pop("keeper_name")), _products(self.job, self.dot, x, y, rows, columns)
        kernel.launch_warps(self.xp, length(rows) * common["splits"], tile=tile, xx=x.norms, yy=y.norms, **common)
