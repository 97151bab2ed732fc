"""Real vectors on a card: matrices on cuBLAS in full precision, and searches that filter in float16.

**What is rounded.** Scale each row to a unit vector u, and take a centre c near the mean of those. Then u = c + r·a,
for a radius r and a unit direction a, and since u·v = 1 − |u − v|² / 2,

    cos(u, v) = (1 − r²) / 2 + (1 − s²) / 2 + r·s·(a·b)      where v = c + s·b.

Only the directions are rounded to float16. So the error shrinks with the radii, and a common offset costs no digits.
For the Euclidean distance the rows are not scaled, and its square is r² + s² − 2·r·s·(a·b).

**The margin**, for w features. Rounding moves a direction by at most η = 2⁻¹¹ + 2⁻²⁸ √w: the second term is for values
that are subnormal in float16, even after scaling by 2¹⁴. That moves a·b by at most 2η + η². Tensor cores multiply
exactly, and each of their w additions may truncate, by under 2⁻²³ of the sum of the terms' sizes, which is about 1.
Twice that is allowed. Every pair whose score might reach its floor within this margin is scored from the rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...gemm import MaskedProduct, Product
from ...rows import Rows
from ...runtime.threads import spans
from ...tiles.job import FLOAT64, MAX_HALF_WIDTH, Job, length
from ...tiles.sides import FEATURE_CHUNK, Side, median_row, sample_of, squared_norms
from . import pairs
from .launch import CudaKernel
from .pairs import Taken, row_type, rows_struct
from .search import KeeperName, TileSearch, strip_height
from .sides import Piece, Pieces
from .tiles import CardTiles, Sums

HALF_SCALE = 2.0**14  # as in kernels/to_halves.cu
ALIGNMENT = 8  # tensor cores want each row of a matrix to start at a multiple of so many values
CENTRE_ROWS = 256
MEASURE_BYTES = 64  # a row's `Measures`, and the sums that its norm comes from


def product_margin(width: int) -> float:
    """How far the float16 product of two directions may be from their true one."""
    moved = 2.0**-11 + 2.0**-28 * width**0.5
    return 2 * moved + moved**2 + 2.0**-22 * width


def float64_slack(width: int) -> float:
    """How far float64's roundings may move a cosine: those of a few steps, and of sums that are 12 deep in a chunk."""
    return 2.0**-49 * (32 + -(-width // FEATURE_CHUNK))


def on_card(job: Job) -> Job:
    """The job with host rows copied once, if they fit with their layout. Otherwise each tile copies its own."""

    def copied(rows: Rows) -> Rows:
        return rows.to("cuda") if not backend.on_device(rows.anchor) and backend.fits(job.xp, 2 * rows.nbytes) else rows

    x = copied(job.x)
    return replace(job, x=x, y=x if job.is_self else copied(job.y))


class CardSide(Side):
    def _measure(self, dtype: np.dtype) -> bool:
        is_plain = self.norms_of is squared_norms and self.packed is None and backend.on_device(self.data)
        is_plain &= self.offset is None
        if not is_plain or (norms := pairs.squared_norms(self.rows, dtype)) is None:
            return super()._measure(dtype)
        self.norms = norms
        return True


class _ExactByKernel(Product):
    def pair_scores(self, rows: Array, columns: Array) -> Array:
        sides = self.x.rows, self.y.rows
        if not (len(rows) and all(backend.on_device(side.anchor) for side in sides)):
            return super().pair_scores(rows, columns)
        scores = self.xp.empty(len(rows))
        for span in spans(len(rows), backend.n_that_fit(self.xp, len(rows), 64 * len(self.x.features))):
            part = pairs.pair_scores(Taken(sides[0], rows[span]), Taken(sides[1], columns[span]), self.metric)
            scores[span] = super().pair_scores(rows[span], columns[span]) if part is None else part
        return scores


class CardMaskedProduct(_ExactByKernel, MaskedProduct):
    pass


class CardProduct(_ExactByKernel, CardTiles):
    side_type = CardSide

    def sum_types(self) -> tuple[np.dtype, np.dtype, np.dtype] | None:
        if self.scaled or self.rescores_close_pairs:
            return None
        return self.precision.dots if len(self.x.features) == 1 else FLOAT64, self.precision.work, self.precision.work

    def sums(self, rows: slice, columns: slice) -> Sums:
        return self.dots(rows, columns), self.xx[rows], self.yy[columns]


@dataclass(frozen=True)
class Halves(Piece):
    """Rows as they are, their directions in float16, and their `Measures` of kernels/halves.cuh."""

    rows: dict[str, Any]
    directions: Array
    measures: dict[str, Array]


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _exact_norms(rows: Rows) -> Array | None:
    return rows.prepared("exact norms", pairs.squared_norms)


def _centre(rows: Rows) -> Array:
    sample = rows.without_ids()[:: -(-len(rows) // CENTRE_ROWS)].to("cuda")
    xp, (n_rows, width) = backend.namespace(sample.anchor), sample.shape
    centre, kernel = xp.zeros(width), CudaKernel.of("find_centre", X=row_type(rows), DISTANCE=False)
    kernel.launch_warps(xp, n_rows, rows=rows_struct(sample), n_rows=n_rows, width=width, centre=centre)
    return centre


def _halves(rows: Rows, start: int, centre: Array, is_distance: bool) -> Halves:
    xp, (n_rows, width), struct = backend.namespace(centre), rows.shape, rows_struct(rows)
    directions = xp.empty((n_rows, _aligned(width)), np.float16)
    if (norms := _exact_norms(rows)) is None:
        raise RuntimeError("the rows changed during the search, or their norms cannot be taken on this GPU")
    measures = {"norms": norms, "radii": xp.empty(n_rows), "rough": xp.empty((n_rows, 4), np.float32)}
    given = {"rows": struct, "n_rows": n_rows, "width": width, "centre": centre, "pitch": directions.shape[1]}
    kernel = CudaKernel.of("to_halves", X=row_type(rows), DISTANCE=is_distance)
    kernel.launch_warps(xp, n_rows, **given, measures=measures, halves=directions)
    return Halves(start, n_rows, struct, directions, measures)


def multiply_halves(xp: Namespace, a: Array, b: Array) -> Array:
    """The products of directions, summed in float32. Each row of the result is padded for alignment."""
    out = xp.empty((len(a), _aligned(len(b))), np.float32)
    cublas, half, single, width = xp.cuda.cublas, xp.cuda.runtime.CUDA_R_16F, xp.cuda.runtime.CUDA_R_32F, a.shape[1]
    scale, zero = np.array(HALF_SCALE**-2, np.float32), np.array(0, np.float32)
    # cuBLAS counts columns first, so it is asked for the transpose.
    cublas.gemmEx(
        xp.cuda.get_cublas_handle(),
        *(cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, len(b), len(a), width),
        *(scale.ctypes.data, b.data.ptr, half, width, a.data.ptr, half, width),  # type: ignore[attr-defined]
        *(zero.ctypes.data, out.data.ptr, single, out.shape[1]),
        *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
    )
    return out


class HalfSearch(TileSearch[Halves]):
    entry_bytes = 4

    @staticmethod
    def takes(job: Job) -> bool:
        return 0 < job.x.shape[1] <= MAX_HALF_WIDTH and not (job.metric.masked or job.on_bits)

    def kernel(self, keeper: KeeperName) -> CudaKernel:
        metric, types = self.job.metric, {"X": row_type(self.job.x), "Y": row_type(self.job.y), "Keeper": keeper}
        facts = {"BOUNDED": metric.bounded, "SCALE_FREE": metric.scale_free, "UNSCALED": metric.unscaled}
        return CudaKernel.of("search_halves", metric, False, **types, **facts, DISTANCE=metric.is_distance)

    def suits(self) -> bool:
        """Whether no row needs scaling. A row with NaN is left to the plain path too, which names it."""

        def is_ordinary(rows: Rows) -> bool:
            if backend.on_device(rows.anchor):
                return _exact_norms(rows) is not None
            return (side := Side(rows, np, squared_norms)).measure(FLOAT64) and side.exponents is None

        return is_ordinary(self.job.x) and is_ordinary(self.job.y)

    @cached_property
    def larger(self) -> Rows:
        """The centre comes from this side alone, so that its cached layout serves any queries."""
        return max(self.job.y, self.job.x, key=len)

    @cached_property
    def centre(self) -> Array:
        rows, is_distance = self.larger, self.job.metric.is_distance
        find = (lambda rows: median_row(sample_of(rows, self.xp)).copy()) if is_distance else _centre
        return rows.prepared(("centre", is_distance), find) if backend.on_device(rows.anchor) else find(rows)

    def side(self, rows: Rows) -> Pieces[Halves]:
        row_bytes = 2 * _aligned(rows.shape[1]) + MEASURE_BYTES
        row_bytes += 0 if backend.on_device(rows.anchor) else rows.nbytes // len(rows)
        key = ("halves", self.job.metric.is_distance) if rows is self.larger else None
        lay_out = partial(_halves, centre=self.centre, is_distance=self.job.metric.is_distance)
        return Pieces(rows, self.xp, lay_out, row_bytes, key)

    def strip_height(self, n_columns: int) -> int:
        return min(super().strip_height(n_columns), strip_height(self.xp, "float16", n_columns, self.job.x.shape[1]))

    def scan_tile(self, x: Halves, y: Halves, rows: slice, columns: slice, **common: Any) -> None:
        tile, width = multiply_halves(self.xp, x.directions[rows], y.directions[columns]), self.job.x.shape[1]
        self.kernel(common.pop("keeper_name")).launch_warps(
            self.xp,
            length(rows) * common["splits"],
            tile=tile,
            pitch=tile.shape[1],
            x=x.rows,
            x_measures=x.measures,
            y=y.rows,
            y_measures=y.measures,
            width=width,
            rounding={"margin": product_margin(width), "slack": float64_slack(width)},
            **common,
        )
