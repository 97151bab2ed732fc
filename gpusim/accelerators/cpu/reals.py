"""The plain product of real vectors, with small integers in 16 bits, and kernels that read rows as stored."""

import math
from functools import cached_property
from typing import Any, cast

import numpy as np

from ...gemm import Product, add_up
from ...rows import Rows, Vectors
from ...runtime.threads import get_num_threads
from ...tiles.engine import Apply
from ...tiles.job import FLOAT32, Job, length
from ...tiles.sides import FEATURE_CHUNK, Side
from ...tiles.stream import Shape
from . import real_kernels
from .real_kernels import is_readable, readable
from .steps import HAS_INTEGER_DOTS, INTEGER_NORM, integer_dots

Array = np.ndarray

# Up to this many queries, a scan beats laying the library out for a product.
MAX_SCANNED_QUERIES = 12
# The values that one step of a scan reads: enough to repay a thread and a search's bookkeeping, and yet prompt.
MIN_SCAN_VALUES, MAX_SCAN_VALUES = 1 << 21, 1 << 26
MAX_SCAN_PAIRS = 1 << 19
# With fewer rows on a side, or features, converting them to integers costs more than it saves.
MIN_INTEGER_ROWS, MIN_INTEGER_FEATURES = 12, 32


def is_plain(rows: Rows) -> bool:
    """Whether kernels can read these rows where they lie, each in one part."""
    return isinstance(rows, Vectors) and is_readable(rows.data) and 0 < rows.shape[1] <= FEATURE_CHUNK


class _KernelSide(Side):
    def _norms(self, rows: Any, dtype: np.dtype) -> Array:
        if not isinstance(rows, slice) or not is_plain(self.rows) or self.offset is not None:
            return super()._norms(rows, dtype)
        zero = np.int32(0) if self.data.itemsize == 1 else dtype.type(0)
        real_kernels.squared_norms(readable(self.data[rows]), zero, out := np.empty(length(rows)))
        return out


class KernelProduct(Product):
    side_type = _KernelSide

    @cached_property
    def _repays_integers(self) -> bool:
        is_large = min(self.x.n_rows, self.y.n_rows) >= MIN_INTEGER_ROWS and self.x.width >= MIN_INTEGER_FEATURES
        return is_large and HAS_INTEGER_DOTS and not self.job.is_sparse

    def dots(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        if not (self._repays_integers and self.precision.largest <= INTEGER_NORM**2):
            return super().dots(rows, columns, out)
        blocks = ((*self.blocks(rows, columns, features), features) for features in self.x.features)
        return add_up(integer_dots(a, b, cast(Array, self.dots_buffer(a, b, features))) for a, b, features in blocks)

    @cached_property
    def _known_norms(self) -> tuple[Array, Array]:
        return np.zeros(self.x.n_rows), np.zeros(self.y.n_rows)

    def peaks(self, scores: Array, n_groups: int) -> Array:
        real_kernels.raise_peaks(scores, peaks := scores[:, :n_groups].copy())
        return peaks

    def reaching(self, scores: Array, floors: Array) -> Array:
        places = self.scratch("places", (1, scores.size + 1), np.dtype(np.int64))[0]
        return places[: real_kernels.reaching(scores, floors, places)]

    def pair_sums(self, rows: Array, columns: Array, features: slice) -> Array:
        if self._gathers_in_place():
            sides, norms = (self.x.data, self.y.data), self._known_norms
        elif self.job.is_sparse or features.start == features.stop:
            return super().pair_sums(rows, columns, features)
        else:
            sides = self.x.values(rows, features), self.y.values(columns, features)
            norms, rows, columns = (np.zeros(len(rows)), np.zeros(len(rows))), *[np.arange(len(rows))] * 2
        sums, terms = np.empty((3, len(rows))), np.empty(length(features))
        real_kernels.listed_sums(
            *map(readable, sides), np.array(rows), np.array(columns), *norms, self.metric.is_distance, terms, sums
        )
        return sums

    def values_at_once(self) -> int:
        return 1 << 22 if self._gathers_in_place() else super().values_at_once()

    def _gathers_in_place(self) -> bool:
        return all(is_plain(side.rows) and side.exponents is None for side in (self.x, self.y))


class RoundedProduct(KernelProduct):
    """A search's filter in 16 bits. It lets far fewer pairs pass than bytes do, so it is faster for many hits."""

    def __init__(self, job: Job, dtype: np.dtype, apply: Apply, for_search: bool = False) -> None:
        super().__init__(job, dtype, apply, for_search)
        self.rounds = self.precision.work == FLOAT32 and self._repays_integers
        if self.rounds:
            # Rounding moves a row by √width / 2 steps at most. No named score changes over 4 times as fast as a cosine.
            cosine_error = 1.01 * math.sqrt(self.x.width) / INTEGER_NORM
            self.margin += cosine_error if job.metric.scale_free else 4 * cosine_error
            self.x_scales, self.y_scales = self._scales(self.xx), self._scales(self.yy)

    def _scales(self, norms: Array) -> Array:
        steps = np.sqrt(norms) / INTEGER_NORM
        return np.stack([steps, np.full_like(steps, 1 / INTEGER_NORM) if self.metric.scale_free else steps])

    @staticmethod
    def suits(job: Job) -> bool:
        is_dense = not job.is_sparse and job.x.shape[1] <= FEATURE_CHUNK
        return is_dense and job.metric.bounded and not job.metric.masked and not Scan.suits(job)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        if not self.rounds:
            return super().write(rows, columns, out)
        a, b = self.blocks(rows, columns, features := self.x.features[0])
        xy = out if self.metric.scale_free else cast(Array, self.dots_buffer(a, b, features))
        integer_dots(a, b, xy, self.x_scales[:, rows], self.y_scales[:, columns])
        if xy is not out:  # the product of unit rows is their cosine already
            self.apply(self.metric, xy, self.xx[rows], self.yy[columns], self.n_features, out)
        return None


class Scan(KernelProduct):
    """A few queries against a long library, at the speed of memory."""

    rescoring_cost = 30

    @staticmethod
    def suits(job: Job) -> bool:
        return len(job.x) <= MAX_SCANNED_QUERIES < len(job.y) and is_plain(job.y) and not job.is_sparse

    @property
    def calls_blas(self) -> bool:  # type: ignore[override]
        return not self.y.is_as_stored

    def shape(self, in_place: bool = False) -> Shape:
        if self.calls_blas:
            return super().shape(in_place)
        n_values, threads = self.y.n_rows * self.y.width, get_num_threads()
        one_each = max(-(-n_values // threads), MIN_SCAN_VALUES)
        return self.x.n_rows, min(-(-min(one_each, MAX_SCAN_VALUES) // self.y.width), MAX_SCAN_PAIRS // self.x.n_rows)

    def dots(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        if self.calls_blas:
            return super().dots(rows, columns, out)
        dtype, (features,) = self.precision.dots, self.x.features
        out = self.scratch("dots", (length(rows), length(columns)), dtype)
        if self.x.data.itemsize == self.y.data.itemsize == 1 and not self.x.packed:
            queries = self.x.block(rows, features, np.dtype(np.int16))
            real_kernels.scan(queries, readable(self.y.data[columns]), np.int32(0), out)
        else:
            queries = readable(self.x.block(rows, features, dtype))
            real_kernels.scan(queries, readable(self.y.data[columns]), dtype.type(0), out)
        return out
