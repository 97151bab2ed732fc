"""A similarity matrix is a matrix product, and then a formula over that product and the two sides' norms.

    scores = formula(X @ Y.T, xx[:, None], yy)

`Product.write` does this for one tile, on NumPy or CuPy, for any input. It is the plain path: every accelerator
overrides some step of it, and is tested against it.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np

from . import backend
from .backend import Array
from .runtime.threads import checkpoint, get_num_threads, spans
from .tiles.engine import Apply, Cut, Engine
from .tiles.job import FLOAT32, FLOAT64, Job
from .tiles.sides import FEATURE_CHUNK, Side, SparseSide, row_sums, sparse_sides, squared_norms, subtract_offset
from .tiles.stream import Shape, Tiles

# The side of a square tile. On the host it shrinks as threads multiply, to bound their memory together.
HOST_TILE, DEVICE_TILE = 752, 8192
HOST_WORKSPACE_BYTES = 160e6
DEVICE_ENTRY_BYTES = 24  # a float64, and what a reduction makes of it
# The margin of a user's formula on reals, relative to its largest score. It allows for the root of a difference.
FORMULA_MARGIN = 2.0**-22
# A product loses half its digits on rows that are closer than this share of their norm, so those are subtracted.
CLOSE_PAIRS = 1e-3
SAMPLE_ROWS, SAMPLE_COLUMNS = 32, 2048


class Product(Tiles):
    """The scores of any two sides. For a search, they stay in the precision of the product, in place of `dtype`."""

    calls_blas = True
    rescoring_cost = 300  # scoring one pair alone costs about as much as this many in a tile
    side_type = Side
    norms_of = staticmethod(squared_norms)

    def __init__(self, job: Job, dtype: np.dtype, apply: Apply, for_search: bool = False) -> None:
        given = [job.x] if job.is_self else [job.x, job.y]
        if job.x.is_sparse or job.y.is_sparse:
            sides = sparse_sides(given, self.norms_of, repeatable=for_search, all_columns=job.metric.is_distance)
        else:
            sides = [self.side_type(rows, job.xp, self.norms_of) for rows in given]
            if job.metric.is_distance:
                subtract_offset(sides)
        is_sparse = all(isinstance(side, SparseSide) for side in sides)
        # A Euclidean matrix needs float64, since its formula takes a difference of the sums.
        may_be_narrow = job.metric.bounded or (job.metric.unscaled and (for_search or not job.metric.is_distance))
        repeatable = for_search and is_sparse and not job.metric.is_distance
        self.precision = _take_norms(sides, dtype if may_be_narrow else FLOAT64, repeatable)
        super().__init__(job, self.precision.work if for_search else dtype, sides[0].xp)
        self.x, self.y, self.apply, self.metric = sides[0], sides[-1], apply, job.metric
        self.n_features = max(1, self.x.width)  # rows of no features score as zero rows do
        norms = [side.norms.astype(self.precision.work) for side in sides]
        self.xx, self.yy = norms[0], norms[-1]
        self.scaled = not self.metric.scale_free and any(side.exponents is not None for side in sides)
        self.margin = self.precision.error if self.metric.bounded else self._formula_margin()
        self.rescores_close_pairs = job.metric.is_distance and self.margin > 0 and not for_search

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        # LLVM does not vectorise the formula in place, but a card saves a tile of memory.
        in_place = self.xp is not np and len(self.x.features) == 1 and out.dtype == self.precision.dots
        xy, xx, yy = self.dots(rows, columns, out if in_place else None), self.xx[rows], self.yy[columns]
        self.set_own(rows, columns, xy, self.xx)  # the same sum as the norm, so it must round the same way
        if self.scaled:
            out[...] = self.metric.clipped(*self._unscaled(xy, xx[:, None], yy, (rows, None), columns), self.n_features)
        else:
            self.apply(self.metric, xy, xx, yy, self.n_features, out)
        if self.rescores_close_pairs:
            down, across = self.xp.nonzero(abs(out) < CLOSE_PAIRS * self.xp.sqrt(xx)[:, None])
            out[down, across] = self.pair_scores(down + rows.start, across + columns.start)

    def dots(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        """A tile's xy. Wide rows are multiplied in parts, which add up in float64."""
        total = None
        for features in self.x.features:
            a, b = self.blocks(rows, columns, features)
            part = backend.matmul(a, b, out if self.xp is not np else self.dots_buffer(a, b, features))
            total = part if total is None else add_up([total, part])
        return cast(Array, total)

    def blocks(self, rows: slice, columns: slice, features: slice) -> tuple[Any, Any]:
        a = self.x.block(rows, features, self.precision.dots)
        return a, a if self.job.is_self and rows == columns else self.y.block(columns, features, self.precision.dots)

    def dots_buffer(self, a: Any, b: Any, features: slice) -> Array | None:
        if backend.is_sparse(a) or backend.is_sparse(b):
            return None
        return self.scratch("more dots" if features.start else "dots", (len(a), len(b)), self.precision.dots)

    def _unscaled(self, xy: Array, xx: Array, yy: Array, rows: Any, columns: Any) -> tuple[Array, Array, Array]:
        """Undo the powers of two that the rows were divided by, up to the larger one, which cancels in the formula."""
        xp = self.xp
        ex = 0 if self.x.exponents is None else self.x.exponents[rows]
        ey = 0 if self.y.exponents is None else self.y.exponents[columns]
        top = xp.maximum(ex, ey)
        with np.errstate(under="ignore"):
            return xp.ldexp(xy, ex + ey - 2 * top), xp.ldexp(xx, 2 * (ex - top)), xp.ldexp(yy, 2 * (ey - top))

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
            """If the other side has few rows, a tile can be longer, within the memory for its converted rows."""
            return max(side, min(side * side // other, 4 * side * side // max(width, 1)))

        height, length = (side, side) if self.job.is_self else (longest(n_y), longest(n_x))
        if self.xp is not np and not self.job.is_self and n_y <= 8 * side:
            # Whole rows of a matrix can be written in place.
            height, length = max(1, 2 * side * side // max(n_y, width)), n_y
        return -(-n_x // -(-n_x // height)), -(-n_y // -(-n_y // length))  # tiles of equal size

    # The rest serves searches, which use a tile only to rule pairs out, and then score the others one by one.

    def widest(self, height: int) -> int:
        if self.xp is not np:
            return 0
        threads, n_strips = get_num_threads(), -(-self.x.n_rows // height)
        column_bytes = self.precision.work.itemsize * (2 * height + min(self.x.width, FEATURE_CHUNK))
        return min(int(HOST_WORKSPACE_BYTES / max(threads, 3) / column_bytes), self.y.n_rows * n_strips // threads)

    def _formula_margin(self) -> float:
        """The margin of an unbounded formula. For a user's it is an estimate, since its error is not known."""
        if self.scaled:
            raise ValueError(f"{self.metric!r} needs rows whose norms are 0 or from 1e-70 to 1e70; rescale them")
        if not self.precision.error:
            return 0.0
        xx, yy = float(self.xx.max()), float(self.yy.max())
        if self.metric.unscaled:
            error = self.precision.error
            return math.sqrt(error * (xx + yy)) if self.metric.is_distance else error * math.sqrt(xx * yy)
        sizes = abs(self.metric(np.sqrt(xx * yy) * np.array([-1, 0, 1]), xx, yy, self.n_features))
        return FORMULA_MARGIN * (float(sizes[sizes < np.inf].max(initial=0)) or 1)

    def best_possible(self, rows: Array) -> Array | float:
        if not self.metric.bounded:
            return 0.0 if self.metric.is_distance else np.inf
        return (self.xx[rows] > 0) | self.metric.bits_only  # a zero row scores 0

    def exact_scores(self, rows: Array, columns: Array, found: Array) -> Array:
        return self.pair_scores(rows, columns) if self.margin else found

    def pair_scores(self, rows: Array, columns: Array) -> Array:
        """The float64 scores of listed pairs. Each depends on its two rows alone, and on no processor or card."""
        scores = self.xp.empty(len(rows), np.float64)
        for span in spans(len(rows), self.values_at_once() // max(1, min(self.x.width, FEATURE_CHUNK))):
            checkpoint()
            xy, xx, yy, *more = add_up(self.pair_sums(rows[span], columns[span], part) for part in self.x.features)
            if self.x.rows.is_sparse and self.y.rows.is_sparse and not self.metric.is_distance:
                # Their blocks hold only the columns that both may use.
                xx, yy = self.xx[rows[span]], self.yy[columns[span]]
            if self.scaled:
                xy, xx, yy = self._unscaled(xy, xx, yy, rows[span], columns[span])
            scores[span] = self.metric.clipped(xy, xx, yy, more[0] if more else self.n_features)
        return scores

    def values_at_once(self) -> int:
        return 1 << 16 if self.xp is np else backend.card_chunk(self.xp, 1 << 24, 48)

    def pair_sums(self, rows: Array, columns: Array, features: slice) -> Array:
        a, b = self.x.values(rows, features), self.y.values(columns, features)
        return self.xp.stack([row_sums(terms) for terms in self.terms(a, b)])

    def terms(self, a: Any, b: Any) -> Iterable[Any]:
        """The arrays whose row sums are the formula's arguments."""
        if self.metric.is_distance:  # |x − y| is the distance of x − y from a zero row, which loses no digits
            a = a - b
            b = a * 0
        return a * b, a * a, b * b


class MaskedProduct(Product):
    """Continuous Dice on real maps. Its formula takes sums in place of squared norms, and a second product."""

    @staticmethod
    def norms_of(block: Any, name: str) -> Array:
        values = block.data if backend.is_sparse(block) else block
        if values.size and values.min() < 0:
            raise ValueError(f"{name} has negative values; continuous_dice needs values of at least 0")
        return row_sums(block) if backend.is_sparse(block) else block.sum(axis=1)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        blocks = (self.blocks(rows, columns, features) for features in self.x.features)
        sums = add_up(self.xp.stack([backend.matmul(a, b), backend.matmul(a, _signs(b))]) for a, b in blocks)
        xy, overlap = sums.astype(self.precision.work, copy=False)
        out[...] = self.metric.clipped(xy, self.xx[rows, None], self.yy[columns], overlap)

    def terms(self, a: Any, b: Any) -> Iterable[Any]:
        return a * b, a.copy(), b.copy(), a * _signs(b)


def _signs(block: Any) -> Any:
    # A softmax leaves subnormal values. CuPy takes those for 0, unless their bits are compared as integers.
    return ((block.view("i4") if backend.flushes(block) else block) > 0).astype(block.dtype)


def add_up(parts: Iterable[Array]) -> Array:
    """The sum of one or more arrays, in order, and in float64 if there are several. It may overwrite the first."""
    total = next(parts := iter(parts))
    for part in parts:
        total = total.astype(np.float64, copy=False)
        total += part
    return total


class Precision(NamedTuple):
    """The cheapest dtypes that are precise enough for a product."""

    work: np.dtype  # of the norms and the formula
    dots: np.dtype
    largest: float  # no sum of integers exceeds this; infinite for other input
    error: float  # how far a named formula's score in a tile may be from that of the pair alone


def _take_norms(sides: list[Side], dtype: np.dtype, repeatable: bool) -> Precision:
    """Take the sides' norms, for scores of `dtype`. If `repeatable`, tiles round as single pairs do."""
    integral = all(side.integral for side in sides)
    narrow = all(side.packed or side.data.dtype in (np.float16, np.float32) for side in sides)
    work = FLOAT32 if dtype == FLOAT32 and narrow and not (integral or repeatable) else FLOAT64
    if not all(side.measure(work) for side in sides):
        work = FLOAT64
        for side in sides:
            side.measure(work)
    # By Cauchy-Schwarz no partial sum exceeds the largest squared norm.
    largest = max(float(side.norms.max()) for side in sides) if integral else np.inf
    n_roundings = min(sides[0].width, FEATURE_CHUNK) + len(sides[0].features) + 8
    error = 0.0 if repeatable or largest < 2**52 else 4 * n_roundings * float(np.finfo(work).eps)
    return Precision(work, FLOAT32 if largest < 2**24 else work, largest, error)


class Gemm(Engine):
    """The plain engine."""

    def product_type(self, job: Job) -> type[Product]:
        return MaskedProduct if job.metric.masked else Product

    def tiles(self, job: Job, dtype: np.dtype, for_search: bool = False) -> Product:
        return self.product_type(job)(job, dtype, self.apply, for_search)

    def filter(self, job: Job, cut: Cut) -> Product:
        product = self.tiles(job, FLOAT32, for_search=True)
        if product.dtype == FLOAT64 or is_sharp_enough(product, cut):
            return product
        return self.tiles(job, FLOAT64, for_search=True)


def is_sharp_enough(product: Product, cut: Cut) -> bool:
    """Whether, in a sample, scoring the pairs within the margin of a hit would take less time than the product."""
    n_x, n_y = len(product.job.x), len(product.job.y)
    if n_x * n_y < SAMPLE_COLUMNS or n_y < 4:
        return True
    n_columns = min(n_y, SAMPLE_COLUMNS, max(n_y // 8, 64))
    scores = product.scores(slice(0, min(n_x, SAMPLE_ROWS)), slice(n_y - n_columns, n_y))
    doubtful = int(product.xp.count_nonzero(abs(scores - cut(scores)) <= 2 * product.margin)) - len(scores)
    return doubtful * product.rescoring_cost <= scores.size
