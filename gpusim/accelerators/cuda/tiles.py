"""What follows a tile of xy on a card, in one pass each: the formula, and the histogram."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Generic

import numpy as np

from ... import backend
from ...backend import Array
from ...metrics import Metric
from ...runtime.cards import current_card
from ...tiles import engine
from ...tiles.job import Job
from ...tiles.stream import Shape, Tiles, squarish
from .launch import ALL_PAIRS, PLAIN_THREADS, UPPER_TRIANGLE, CudaKernel, formula_struct, region_struct, same
from .search import BLOCK_SIDE
from .sides import LaidOut, Pieces

Sums = tuple[Array, Array, Array]  # a tile's xy, and the xx of its rows and the yy of its columns

TILE_ENTRIES, BYTES_PER_ENTRY = 1 << 26, 48  # with what a reduction makes of the scores
ROWS_PER_THREAD = 8  # as in kernels/apply_formula.cu
SHARED_COUNTERS, SEGMENT = 8192, 1024  # as in kernels/histogram.cu
BLOCKS_PER_MULTIPROCESSOR = 6


def _trial_sums(dot: np.dtype, norm: np.dtype) -> Sums:
    rows = np.tri(19, 23, -1)[:, ::-1] * (np.arange(23) % 3 > 0)
    norms = rows.sum(axis=1).astype(norm)
    return (rows @ rows[:11].T).astype(dot), norms, norms[:11]


def formula_kernel(metric: Metric, dot: np.dtype, real: np.dtype, score: np.dtype) -> CudaKernel:
    return CudaKernel.of("apply_formula", metric, on_bits=False, Dot=dot, Real=real, Score=score)


def apply_formula(metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
    xp = backend.namespace(xy)

    def run(xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
        arrays, shape = {"xy": xy, "xx": xx, "yy": yy, "out": out}, {"n_rows": len(xx), "n_columns": len(yy)}
        n_threads = -(-len(xx) // ROWS_PER_THREAD) * len(yy)
        kernel.launch_each(xp, n_threads, **arrays, **shape, formula=formula_struct(metric, n))

    def check() -> bool:
        sums = _trial_sums(xy.dtype, xx.dtype)
        expected, found = np.empty(sums[0].shape, out.dtype), xp.empty(sums[0].shape, out.dtype)
        engine.apply_formula(metric, *sums, 23, expected)
        run(xp.asarray(sums[0]), xp.asarray(sums[1]), xp.asarray(sums[2]), 23, found)
        return same([found], [expected])

    if metric.compilable and (kernel := formula_kernel(metric, xy.dtype, xx.dtype, out.dtype)).passes(xp, check):
        run(xy, xx, yy, n, out)
    else:
        engine.apply_formula(metric, xy, xx, yy, n, out)


def histogram_kernel(
    metric: Metric, on_bits: bool, dot: np.dtype, norm: np.dtype, real: np.dtype, score: np.dtype
) -> CudaKernel:
    key = np.dtype(f"i{score.itemsize}")
    return CudaKernel.of("histogram", metric, on_bits, Dot=dot, Norm=norm, Real=real, Score=score, Key=key)


def _bin_starts(edges: np.ndarray, score: np.dtype) -> np.ndarray:
    """The least score of each bin, as the integers of kernels/histogram.cu.

    Beside the user's bins, there is one for the scores below them, one for those above, and one for infinity.
    """
    cuts = np.append(edges[:-1], [np.nextafter(edges[-1], np.inf), np.inf])
    with np.errstate(over="ignore", under="ignore"):
        rounded = cuts.astype(score)
    bits = rounded.view(f"i{score.itemsize}")
    limits = np.iinfo(bits.dtype)
    keys = np.where(bits < 0, -(bits & limits.max), bits) + (rounded < cuts)
    return np.append(bits.dtype.type(limits.min), keys)


class CardTiles(Tiles):
    """Tiles that can give their xy, so that a histogram needs no scores in memory."""

    on_bits = False

    @abstractmethod
    def sums(self, rows: slice, columns: slice) -> Sums: ...

    @abstractmethod
    def sum_types(self) -> tuple[np.dtype, np.dtype, np.dtype] | None:
        """The dtypes of xy, of the norms and of the formula's arithmetic; or None if `sums` cannot be used."""

    def histogram(self, edges: np.ndarray) -> tuple[Callable[[slice, slice], None], Array] | None:
        xp, metric = self.xp, self.job.metric
        if not metric.compilable or not (types := self.sum_types()):
            return None
        dot, norm, real = types
        kernel = histogram_kernel(metric, self.on_bits, dot, norm, real, self.dtype)

        def counter(edges: np.ndarray, n: int, pairs: int) -> tuple[Callable[[Sums, slice, slice], None], Array]:
            starts, counts = xp.asarray(_bin_starts(edges, self.dtype)), xp.zeros(len(edges) + 2, np.uint64)
            step = (min(edges[-1], 1e30) - max(edges[0], -1e30)) / (len(edges) - 1)
            guess = {"origin": np.clip(edges[0] - step, -1e30, 1e30), "scale": 1 / max(step, 1e-30)}
            copies = min(32, 1 << (SHARED_COUNTERS // len(counts)).bit_length() >> 1)
            fixed = {"bins": {"starts": starts, "size": len(counts), **guess}, "copies": copies, "counts": counts}

            def count(sums: Sums, rows: slice, columns: slice) -> None:
                blocks = min(-(-sums[0].size // SEGMENT), BLOCKS_PER_MULTIPROCESSOR * current_card(xp).multiprocessors)
                tile = dict(zip(("tile", "xx", "yy"), sums, strict=True), region=region_struct(rows, columns, pairs))
                kernel.launch(xp, blocks, PLAIN_THREADS, **tile, **fixed, formula=formula_struct(metric, n))

            return count, counts.view(np.int64)[1:]

        def check() -> bool:
            (xy, xx, yy), trial_edges = _trial_sums(dot, norm), np.array([0.125, 0.3, 0.5, 0.55, 1])
            scores = np.empty(xy.shape, self.dtype)
            engine.apply_formula(metric, xy, xx.astype(real), yy.astype(real), 23, scores)
            count, counts = counter(trial_edges, 23, UPPER_TRIANGLE)
            count((xp.asarray(xy), xp.asarray(xx), xp.asarray(yy)), slice(0, len(xx)), slice(0, len(yy)))
            upper = scores[np.triu_indices(len(xx), 1, len(yy))].astype(np.float64)
            return same([counts[:-2]], [np.histogram(upper, trial_edges)[0]])

        if not kernel.passes(xp, check):
            return None
        count, counts = counter(edges, self.job.x.shape[1], UPPER_TRIANGLE if self.job.is_self else ALL_PAIRS)
        return lambda rows, columns: count(self.sums(rows, columns), rows, columns), counts


class PieceTiles(CardTiles, Generic[LaidOut]):
    """Tiles of two `Pieces`."""

    grain = BLOCK_SIDE

    def __init__(self, job: Job, dtype: np.dtype, x_side: Pieces[LaidOut], y_side: Pieces[LaidOut]) -> None:
        super().__init__(job, dtype, job.xp)
        self.x_side, self.y_side = x_side, y_side
        if len(y_side.cuts) > 1:
            self.panel_length = max(1, y_side.piece_rows // BLOCK_SIDE) * BLOCK_SIDE

    def load(self, panel: slice) -> None:
        (self.y,) = self.y_side.pieces([panel])

    def shape(self, in_place: bool = False) -> Shape:
        most = min(TILE_ENTRIES, max(len(self.job.x), BLOCK_SIDE) * max(len(self.job.y), BLOCK_SIDE))
        n_entries = backend.n_that_fit(self.xp, most, BYTES_PER_ENTRY)
        if n_entries >= len(self.job.x) * len(self.job.y) and len(self.x_side.cuts) == 1:
            return len(self.job.x), len(self.job.y)
        height, width = squarish(self, n_entries)
        return min(height, -(-self.x_side.piece_rows // BLOCK_SIDE) * BLOCK_SIDE), width
