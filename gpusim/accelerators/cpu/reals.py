"""The plain product of real vectors, with faster steps: filters in integers, and kernels that read rows as stored."""

from copy import copy
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, cast

import numpy as np

from ... import backend
from ...gemm import Product, add_up
from ...rows import Rows, Vectors
from ...runtime.threads import get_num_threads, run_tasks, spans
from ...tiles.engine import Apply
from ...tiles.job import FLOAT64, Job, length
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


def _is_plain(rows: Rows) -> bool:
    """Whether kernels can read these rows where they lie, each in one part."""
    return isinstance(rows, Vectors) and is_readable(rows.data) and 0 < rows.shape[1] <= FEATURE_CHUNK


class _KernelSide(Side):
    def _norms(self, rows: Any, dtype: np.dtype) -> Array:
        if not isinstance(rows, slice) or not _is_plain(self.rows):
            return super()._norms(rows, dtype)
        zero = np.int32(0) if self.data.itemsize == 1 else dtype.type(0)
        real_kernels.squared_norms(readable(self.data[rows]), zero, out := np.empty(length(rows)))
        return out


class KernelProduct(Product):
    side_type = _KernelSide
    _gives_cosines = False  # rounding gave every row one norm, so a dot product needs a factor and no formula

    def __init__(self, job: Job, dtype: np.dtype, apply: Apply, for_search: bool = False) -> None:
        super().__init__(job, dtype, apply, for_search)
        self._units: list[Array] | None = None  # what each row is rounded to multiples of, for `integer_dots`
        if self._suits_integers() and self.precision.largest <= INTEGER_NORM**2:
            self._units = [np.ones(len(norms), self.precision.dots) for norms in (self.xx, self.yy)]

    def _suits_integers(self) -> bool:
        repays = min(self.x.n_rows, self.y.n_rows) >= MIN_INTEGER_ROWS and self.x.width >= MIN_INTEGER_FEATURES
        return repays and HAS_INTEGER_DOTS and not self.job.is_sparse

    def rounded(self) -> Product | None:
        if not (self._suits_integers() and self.margin and self.metric.bounded):
            return None
        rough = copy(self)
        rough._gives_cosines = self.metric.scale_free and len(self.x.features) == 1
        rough._units = [self._rounding_units(self.xx), self._rounding_units(self.yy)]
        rough.margin += self._rounding_margin(self._rounding_error(), self._rounding_error())
        return rough

    @staticmethod
    def _rounding_units(norms: Array) -> Array:
        return np.sqrt(norms + (norms == 0)) / INTEGER_NORM

    def _rounding_error(self) -> float:
        """Rounding a row to its unit moves it by at most this share of its norm."""
        return 0.51 * self.x.width**0.5 / INTEGER_NORM

    def _rounding_margin(self, x_error: float, y_error: float) -> float:
        """The error of a cosine when its rows move by these shares. The other named scores at most double it."""
        return (x_error + y_error + x_error * y_error) * (1 if self.metric.scale_free else 2)

    def _integer_dots(self, rows: slice, columns: slice, features: slice, out: Array | None = None) -> Array:
        assert self._units
        a, b = self.blocks(rows, columns, features)
        size, out = (
            1 / INTEGER_NORM if self._gives_cosines else None,
            self.dots_buffer(a, b, features) if out is None else out,
        )
        assert out is not None
        integer_dots(a, b, self._units[0][rows], self._units[1][columns], out, size)
        return out

    def dots(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        if not self._units or self.x.rows.is_sparse or self.y.rows.is_sparse:
            return super().dots(rows, columns, out)
        return add_up(self._integer_dots(rows, columns, features) for features in self.x.features)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        if self._gives_cosines:
            self._integer_dots(rows, columns, self.x.features[0], out)
        else:
            super().write(rows, columns, out)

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
            sides = self.x.block(rows, features, FLOAT64), self.y.block(columns, features, FLOAT64)
            norms, rows, columns = (np.zeros(len(rows)), np.zeros(len(rows))), *[np.arange(len(rows))] * 2
        sums, terms = np.empty((3, len(rows))), np.empty(length(features))
        real_kernels.listed_sums(*map(readable, sides), np.array(rows), np.array(columns), *norms, terms, sums)
        return sums

    def values_at_once(self) -> int:
        return 1 << 22 if self._gathers_in_place() else super().values_at_once()

    def _gathers_in_place(self) -> bool:
        return all(_is_plain(side.rows) and side.exponents is None for side in (self.x, self.y))


class RoundedRows(NamedTuple):
    """A library rounded to bytes: a filter that takes a quarter of float32's time to read."""

    values: Array
    units: Array  # of each row
    error: float  # no row moved by more than this share of its norm


def _codes_of(library: Vectors) -> RoundedRows | None:
    data, (n_rows, width) = library.data, library.shape
    if not backend.fits(np, n_rows * (width + 16)):
        return None
    values, units, errors = np.empty(data.shape, np.int8), np.empty(n_rows), np.empty(n_rows)

    def encode(rows: slice) -> None:
        real_kernels.encode(readable(data[rows]), values[rows], units[rows], errors[rows])

    run_tasks(encode, spans(n_rows, MIN_SCAN_VALUES // width))
    return RoundedRows(values, units, float(errors.max()))


class Scan(KernelProduct):
    """A few queries against a long library, at the speed of memory."""

    rescoring_cost = 30
    _codes: RoundedRows | None = None
    _queries: RoundedRows

    @staticmethod
    def suits(job: Job) -> bool:
        return len(job.x) <= MAX_SCANNED_QUERIES < len(job.y) and _is_plain(job.y) and not job.is_sparse

    @property
    def calls_blas(self) -> bool:  # type: ignore[override]
        return self.y.exponents is not None

    def shape(self, in_place: bool = False) -> Shape:
        if self.calls_blas:
            return super().shape(in_place)
        n_values, threads = self.y.n_rows * self.y.width, get_num_threads()
        one_each = max(-(-n_values // threads), MIN_SCAN_VALUES)
        return self.x.n_rows, min(-(-min(one_each, MAX_SCAN_VALUES) // self.y.width), MAX_SCAN_PAIRS // self.x.n_rows)

    def _library_codes(self) -> RoundedRows | None:
        library = cast(Vectors, self.job.y)
        if self.y.data.itemsize == 1:
            return RoundedRows(self.y.data, np.broadcast_to(1.0, self.y.n_rows), 0.0)
        # Encoding takes as long as many scans, so it waits until a library is seen to be searched again.
        if library.is_borrowed or not next(library.prepared("scans", lambda _: count())):
            return None
        return library.prepared("codes", _codes_of)

    def rounded(self) -> Product | None:
        if not (self.margin and self.metric.bounded) or self.calls_blas or not (codes := self._library_codes()):
            return None
        rough, units = copy(self), self._rounding_units(self.xx).astype(FLOAT64)
        queries = self.x.block(slice(None), self.x.features[0], FLOAT64) / units[:, None]
        rough._codes, rough._queries = codes, RoundedRows(np.rint(queries).astype(np.int16), units, 0.0)
        rough.margin += self._rounding_margin(self._rounding_error(), codes.error)
        return rough

    def dots(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        if self.calls_blas:
            return super().dots(rows, columns, out)
        dtype, (features,) = self.precision.dots, self.x.features
        out = self.scratch("dots", (length(rows), length(columns)), dtype)
        if self._codes:
            units = self._queries.units[rows], np.ascontiguousarray(self._codes.units[columns])
            real_kernels.scan(
                self._queries.values[rows], readable(self._codes.values[columns]), np.int32(0), units, out
            )
        elif self.x.data.itemsize == self.y.data.itemsize == 1 and not self.x.packed:
            queries = self.x.block(rows, features, np.dtype(np.int16))
            real_kernels.scan(queries, readable(self.y.data[columns]), np.int32(0), None, out)
        else:
            queries = readable(self.x.block(rows, features, dtype))
            real_kernels.scan(queries, readable(self.y.data[columns]), dtype.type(0), None, out)
        return out
