"""Scores of a tile of pairs: a matrix product, then the formula over broadcast norms."""

import math
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime.threads import checkpoint, get_num_threads, spans
from ..base import FLOAT64, Job
from ..tiles import Shape, Tiles
from .operand import FEATURE_CHUNK, Operand, squared_norms
from .precision import measure
from .sparse import SparseOperand, sparse_operands
from .steps import INTEGER_NORM, Steps, clipped, row_sums

# The side of a square tile. On the host it shrinks as threads multiply, to bound their memory together.
HOST_TILE, DEVICE_TILE = 752, 8192
HOST_WORKSPACE_BYTES = 160e6
DEVICE_ENTRY_BYTES = 24  # a float64, and what a reduction makes of it
# With fewer rows on a side, or features, converting them to integers costs more than it saves.
MIN_INTEGER_ROWS, MIN_INTEGER_FEATURES = 12, 32
# The margin of a user's formula on reals, as a share of its size. It allows for the root of a difference.
FORMULA_MARGIN = 2.0**-22


class Product(Tiles):
    """The tiles of any two sides. A search's are in the cheapest precision that serves scores of `dtype`."""

    calls_blas = True
    rescoring_cost = 300  # scoring one pair alone costs about as much as this many in a tile
    operand = Operand
    _gives_cosines = False  # rounding gave every row one norm, so a dot product needs a factor and no formula
    norms_of = staticmethod(squared_norms)

    def __init__(self, job: Job, dtype: np.dtype, steps: Steps, for_search: bool = False) -> None:
        given = [job.x] if job.is_self else [job.x, job.y]
        if job.x.is_sparse or job.y.is_sparse:
            sides = sparse_operands(given, self.norms_of, repeatable=for_search)
        else:
            sides = [self.operand(rows, job.xp, self.norms_of) for rows in given]
        repeatable = for_search and all(isinstance(side, SparseOperand) for side in sides)
        self.precision = measure(sides, dtype if job.metric.bounded else FLOAT64, repeatable)
        super().__init__(job, self.precision.work if for_search else dtype, sides[0].xp)
        self.x, self.y, self.steps, self.metric = sides[0], sides[-1], steps, job.metric
        self.n_features = max(1, self.x.width)  # rows of no features score as zero rows do
        norms = [side.norms.astype(self.precision.work) for side in sides]
        self.norms = [norms[0], norms[-1]]
        self.scaled = not self.metric.scale_free and any(side.exponents is not None for side in sides)
        self.margin = self.precision.error if self.metric.bounded else self._formula_margin()
        self._units: list[Array] | None = None  # what each row is rounded to multiples of, for `integer_dots`
        if self._suits_integers() and self.precision.largest <= INTEGER_NORM**2:
            self._units = [np.ones(len(norms), self.precision.dots) for norms in self.norms]

    def _formula_margin(self) -> float:
        """Nothing is known of a user's formula on reals, so rows cannot be rescaled, nor its error bounded."""
        if self.scaled:
            raise ValueError(f"{self.metric!r} needs rows whose norms are 0 or from 1e-70 to 1e70; rescale them")
        if not self.precision.error:
            return 0.0
        xx, yy = (float(norms.max()) for norms in self.norms)
        sizes = abs(self.metric(np.sqrt(xx * yy) * np.array([-1, 0, 1]), xx, yy, self.n_features))
        return FORMULA_MARGIN * (float(sizes[sizes < np.inf].max(initial=0)) or 1)

    def _suits_integers(self) -> bool:
        repays = min(self.x.n_rows, self.y.n_rows) >= MIN_INTEGER_ROWS and self.x.width >= MIN_INTEGER_FEATURES
        return repays and self.steps.integer_dots is not None and not self.job.is_sparse

    def rounded(self) -> "Product | None":
        """A faster product with a wider margin, if there is one."""
        if not (self._suits_integers() and self.margin and self.metric.bounded):
            return None
        rough = copy(self)
        rough._gives_cosines = self.metric.scale_free and len(self.x.features) == 1
        rough._units = list(map(self._rounding_units, self.norms))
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

    def shape(self, in_place: bool = False) -> Shape:
        side, width, n_x, n_y = DEVICE_TILE, min(self.x.width, FEATURE_CHUNK), self.x.n_rows, self.y.n_rows
        if self.xp is np:
            side, threads = HOST_TILE, get_num_threads()
            while side > 32 and threads * 8 * side * (4 * side + 2 * width) > HOST_WORKSPACE_BYTES:
                side = side * 3 // 4
        elif (n_entries := min(n_x * n_y + (n_x + n_y) * width, 8 * side * side)) > side:
            # A tile takes up to 8 side² entries, with its two blocks of rows.
            room = backend.card_chunk(self.xp, n_entries, DEVICE_ENTRY_BYTES)
            side = side if room == n_entries else max(1, min(math.isqrt(room // 8), room // (4 * max(width, 1))))

        def longest(other: int) -> int:
            """Against few rows a tile can be long, as far as the block that it converts allows."""
            return max(side, min(side * side // other, 4 * side * side // max(width, 1)))

        height, length = (side, side) if self.job.is_self else (longest(n_y), longest(n_x))
        if self.xp is not np and not self.job.is_self and n_y <= 8 * side:
            # Whole rows of a matrix can be written in place.
            height, length = max(1, 2 * side * side // max(n_y, width)), n_y
        return -(-n_x // -(-n_x // height)), -(-n_y // -(-n_y // length))  # even tiles

    def widest(self, height: int) -> int:
        if self.xp is not np:
            return 0
        threads, n_strips = get_num_threads(), -(-self.x.n_rows // height)
        column_bytes = self.precision.work.itemsize * (2 * height + min(self.x.width, FEATURE_CHUNK))
        return min(int(HOST_WORKSPACE_BYTES / max(threads, 3) / column_bytes), self.y.n_rows * n_strips // threads)

    def _sum_over_features(self, dots: Callable[[slice], Array]) -> Array:
        total = dots(self.x.features[0])
        for features in self.x.features[1:]:
            total = total.astype(np.float64, copy=False)
            total += dots(features)
        return total

    def _common_scale(self, xy: Array, xx: Array, yy: Array, rows: Any, columns: Any) -> tuple[Array, Array, Array]:
        """Undo each pair's two scales, up to the larger one, which cancels in the formula."""
        xp = self.xp
        ex, ey = (
            0 if side.exponents is None else side.exponents[at] for side, at in ((self.x, rows), (self.y, columns))
        )
        top = xp.maximum(ex, ey)
        with np.errstate(under="ignore"):
            return xp.ldexp(xy, ex + ey - 2 * top), xp.ldexp(xx, 2 * (ex - top)), xp.ldexp(yy, 2 * (ey - top))

    def _blocks(self, rows: slice, columns: slice, features: slice) -> tuple[Any, Any]:
        a = self.x.block(rows, features, self.precision.dots)
        return a, a if self.job.is_self and rows == columns else self.y.block(columns, features, self.precision.dots)

    def _dots(self, rows: slice, columns: slice, out: Array | None, features: slice) -> Array:
        a, b = self._blocks(rows, columns, features)
        if self.xp is np and not (backend.is_sparse(a) or backend.is_sparse(b)):
            out = self.scratch("more dots" if features.start else "dots", (len(a), len(b)), self.precision.dots)
            if self.steps.integer_dots and self._units:
                self.steps.integer_dots(a, b, self._units[0][rows], self._units[1][columns], out, None)
                return out
        return dots_of(a, b, out)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        if self._gives_cosines and self.steps.integer_dots and self._units:
            a, b = self._blocks(rows, columns, self.x.features[0])
            self.steps.integer_dots(a, b, self._units[0][rows], self._units[1][columns], out, 1 / INTEGER_NORM)
            return
        xx, yy = self.norms[0][rows], self.norms[1][columns]
        # LLVM does not vectorise the formula in place, but a card saves a tile of memory.
        in_place = self.xp is not np and len(self.x.features) == 1 and out.dtype == self.precision.dots
        xy = self._sum_over_features(partial(self._dots, rows, columns, out if in_place else None))
        self.set_own(rows, columns, xy, self.norms[0])  # the same sum as the norm, so it must round the same way
        if self.scaled:
            sums = self._common_scale(xy, xx[:, None], yy, (rows, None), columns)
            out[...] = clipped(self.metric, *sums, self.n_features)
        else:
            self.steps.apply(self.metric, xy, xx, yy, self.n_features, out)

    def exact_scores(self, rows: Array, columns: Array, found: Array) -> Array:
        if not self.margin:
            return found
        scores = self.xp.empty(len(rows), np.float64)
        for span in spans(len(rows), self._gathered_values() // max(1, min(self.x.width, FEATURE_CHUNK))):
            checkpoint()
            xy, xx, yy, *more = self._sum_over_features(partial(self._gathered_sums, rows[span], columns[span]))
            if self.scaled:
                xy, xx, yy = self._common_scale(xy, xx, yy, rows[span], columns[span])
            scores[span] = clipped(self.metric, xy, xx, yy, more[0] if more else self.n_features)
        return scores

    def _gathered_values(self) -> int:
        """How many to take from each side at once."""
        return 1 << 16 if self.xp is np else backend.card_chunk(self.xp, 1 << 24, 48)

    def _gathered_sums(self, rows: Array, columns: Array, features: slice) -> Array:
        return self._pair_sums(self.x.block(rows, features, FLOAT64), self.y.block(columns, features, FLOAT64))

    def _pair_sums(self, a: Any, b: Any) -> Array:
        return backend.namespace(a).stack([row_sums(a * b), row_sums(a * a), row_sums(b * b)])

    def best_possible(self, rows: Array) -> Array | float:
        if not self.metric.bounded:
            return np.inf
        return (self.norms[0][rows] > 0) | self.metric.bits_only  # a zero row scores 0


def dots_of(a: Any, b: Any, out: Array | None = None) -> Array:
    """`a @ b.T` as a C-contiguous array, for dense or sparse blocks."""
    if not (backend.is_sparse(a) or backend.is_sparse(b)):
        return backend.matmul(a, b, out)
    dots = a @ b.T
    return dots.toarray(order="C") if backend.is_sparse(dots) else np.ascontiguousarray(dots)
