"""The distribution of all pairs' scores."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .. import backend, engines
from ..backend import Array, DeviceOption
from ..engines import Job, Tiles
from ..metrics import MetricOption, resolve_similarity
from ..rows import Rows, Vectors, as_operands
from ..runtime import pricing
from ..runtime.jit import Kernel, helper
from ..runtime.progress import ProgressOption, reporting
from ..tiles.job import FLOAT32, FLOAT64

MAX_BINS = 1 << 20
FLOAT32_GAP = 2.0**-20  # half of this exceeds the roundings of a float32 score and of finding its bin

Count = Callable[[Array], Array]  # a tile's number of scores in each bin


def similarity_histogram(
    X: Any,
    Y: Any | None = None,
    *,
    bins: Any = 100,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> tuple[Array, Array]:
    """`numpy.histogram` of the matrix of `pairwise_similarity`, which is never stored.

    Without `Y`, each unordered pair of `X` counts once, and no row counts with itself; the metric must then be
    symmetric. A bin holds its left edge, so 7/10 falls in the one that starts at 0.7. The last holds both.
    Bits are binned by their float64 scores, whatever type holds them.

    Parameters
    ----------
    bins : int or increasing sequence of edges
        A number gives equal bins over [0, 1], or over [−1, 1] for signed data or a `Metric` that scores below 0.
        Scores outside given edges are not counted. Give edges for "dot", whose scores have no bounds.

    Returns
    -------
    counts, edges : arrays of int64 and float64

    Examples
    --------
    >>> import gpusim
    >>> gpusim.similarity_histogram([[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]], bins=4)
    (array([1, 1, 1, 0]), array([0.  , 0.25, 0.5 , 0.75, 1.  ]))
    """
    x, y, is_self, resolved, dtype = operands = as_operands(X, Y, resolve_similarity(metric, "similarity_histogram"))
    if is_self:
        resolved.require_symmetric("a histogram without Y, which counts each pair once,")
    n_pairs = len(x) * (len(x) - 1) // 2 if is_self else len(x) * len(y)
    placement, bins = engines.place(device, operands, dtype=dtype), backend.as_scalar(bins)
    edges = _both_signs(bins) if (is_number := isinstance(bins, Integral)) else _given_edges(bins)
    with placement.active(), reporting(progress, "histogram") as advance:
        job, counts = Job(x, y, is_self, resolved, placement.xp, advance), np.zeros(len(edges) - 1, np.int64)
        if n_pairs:
            # A fraction of bit counts is either on an edge or at least `gap` from it, so a cut can go in between.
            are_fractions = is_number and job.on_bits and resolved.single_division
            gap = 1 / (2 * max(x.shape[1], 1) * int(bins)) if are_fractions else 0
            if is_spaced := gap >= FLOAT32_GAP:
                cuts, precision = np.append(edges[:-1] - gap / 2, 1), FLOAT32
            else:  # in float32, 7/10 would fall short of 0.7
                cuts, precision = edges, FLOAT64 if job.on_bits or job.on_counts else dtype
            counts = backend.to_host(engines.reduce(job, precision, partial(_histogram, cuts, is_spaced)))
        else:
            engines.check_values(job)
        if is_number:
            if counts.sum() != n_pairs:
                raise ValueError(f"{resolved!r} scores some pairs outside [-1, 1]; give bins as the edges that suit it")
            signed = counts[:bins].any() or (resolved.bounded and (_is_signed(x) or _is_signed(y)))
            counts, edges = (counts[::2] + counts[1::2], edges[::2]) if signed else (counts[bins:], edges[bins:])
        return placement.deliver(counts), placement.deliver(edges.copy())


def _is_signed(rows: Rows) -> bool:
    if not isinstance(rows, Vectors) or rows.all_bits or rows.data.dtype.kind in "bu":
        return False
    values = rows.data.data if rows.is_sparse else rows.data
    return rows.prepared("is signed", lambda _: bool(values.size and values.min() < 0))


def _both_signs(bins: Integral) -> np.ndarray:
    """The edges for [0, 1] and for [−1, 1] together, so that one pass serves either. Each is rounded once."""
    if isinstance(bins, bool) or not 1 <= int(bins) <= MAX_BINS:
        raise ValueError(f"bins must be from 1 to {MAX_BINS:,}, or the edges, but is {bins}")
    return np.arange(-int(bins), int(bins) + 1) / int(bins)


def _given_edges(bins: Any) -> np.ndarray:
    edges = backend.to_host(backend.as_array(bins, "bins"))
    if edges.dtype.kind not in "iuf" or edges.ndim != 1:
        raise TypeError(f"bins must be a whole number or a sequence of edges, not {bins!r:.60}")
    edges = edges.astype(np.float64)
    if not (2 <= len(edges) <= MAX_BINS + 1 and np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all()):
        raise ValueError(f"bins must hold from 2 to {MAX_BINS + 1:,} finite edges, each above the one before")
    return edges


def _binned(edges: Array, scores: Array) -> Array:
    xp, scores = backend.namespace(scores), scores.astype(np.float64, copy=False)
    if xp is np:
        return np.histogram(scores, edges)[0]  # it sorts, which a processor does faster than it searches
    return xp.bincount(edges.searchsorted(scores, "right") - (scores == edges[-1]), minlength=len(edges) + 1)[1:-1]


def _histogram(edges: np.ndarray, is_spaced: bool, tiles: Tiles) -> Array:
    job, xp = tiles.job, tiles.xp
    if kernel := tiles.histogram(edges):
        engines.walk(tiles, kernel[0], job.is_self)
        counts = backend.to_host(kernel[1])
        job.metric.require_finite(np.full(min(counts[-1], 1), np.inf))
        return counts[:-2]

    def counted(count: Count) -> Array:
        total = xp.zeros(len(edges) - 1, np.int64)

        def tally(rows: slice, columns: slice) -> Callable[[], object]:
            scores = tiles.scores(rows, columns)
            if job.is_self and rows.start == columns.start:
                square = scores[:, : len(scores)]
                xp.copyto(square, -np.inf, where=xp.tri(len(square), dtype=bool))
            tiles.require_finite(scores)
            return partial(xp.add, total, count(scores.ravel()), total)

        engines.walk(tiles, tally, job.is_self)
        return total

    by_array_code = partial(counted, partial(_binned, backend.move(edges, xp)))
    if xp is not np or not (cells := (Bins.of_equal if is_spaced else Bins.between)(edges)):
        return by_array_code()
    seconds = pricing.estimate(elements=6 * len(job.x) * len(job.y) / (1 + job.is_self))
    return pricing.fastest("histogram", seconds, partial(counted, cells.counts), by_array_code)


# ---- `numpy.histogram` in one compiled pass, with no search and no branch
#
# The range is cut into equal cells, so fine that none holds two edges. A score's cell is then one multiplication away,
# and one comparison with that cell's edge settles its bin. Where no score comes near an edge, the cells are the bins.

MAX_CELLS = 1 << 15
CHUNK = 512
COPIES = 4  # of the counters, so that runs of like scores do not wait on one of them

# The lowest edge, the cells to a unit, that edge's place in cells, and the first and the last cell.
Grid = tuple[np.floating, ...]


@helper
def _cell(score: float, grid: Grid) -> np.int32:
    """The score's cell. It never falls as the score rises, however it rounds."""
    low, scale, place, first, last = grid
    return np.int32(min(max((score - low) * scale + place, first), last))


@Kernel
def _count(scores: Array, grid: Grid, cuts: Array | None, slots: Array, fours: Array, counts: Array) -> None:
    """`fours` is `slots`, four to a word. Separate loops let each run without waiting on the others' memory."""
    for start in range(0, len(scores), CHUNK):
        chunk = scores[start : start + CHUNK]
        for at in range(len(chunk)):
            slots[at] = _cell(chunk[at], grid)
        if cuts is not None:
            for at in range(len(chunk)):
                slots[at] = 2 * slots[at] + (chunk[at] >= cuts[slots[at]])
        for at in range(len(chunk), CHUNK):
            slots[at] = 0  # below every edge
        for at in range(0, len(fours), 2):
            for four in fours[at], fours[at + 1]:
                for copy in range(COPIES):
                    slot = four >> np.uint64(16 * copy) & np.uint64(0xFFFF)
                    counts[slot * np.uint64(COPIES) + np.uint64(copy)] += 1


class Bins(NamedTuple):
    grid: Grid
    cuts: Array | None  # each cell's edge, or infinity; a cell then has two slots
    starts: Array  # each edge's slot

    @classmethod
    def between(cls, edges: Array) -> "Bins | None":
        """None if the edges are too many, or too uneven."""
        with np.errstate(over="ignore"):
            scale = 1.25 / np.diff(edges).min()
            if not (size := (edges[-1] - edges[0]) * scale + 3) <= MAX_CELLS or not scale:
                return None
        cuts, grid = np.full(int(size), np.inf), tuple(np.array([edges[0], scale, 1.5, 0, int(size) - 1]))
        edges = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))  # the last bin holds its right edge too
        cells = np.array([_cell(edge, grid) for edge in edges])
        cuts[cells] = edges
        return cls(grid, cuts, 2 * cells + 1) if np.diff(cells).all() else None

    @classmethod
    def of_equal(cls, edges: Array) -> "Bins | None":
        """For equal bins, and float32 scores that keep clear of every edge. The last bin takes all above it."""
        n_bins = len(edges) - 1
        grid = np.array([edges[0], 1 / (edges[1] - edges[0]), 1, 0, n_bins], np.float32)
        return cls(tuple(grid), None, np.arange(1, n_bins + 2)) if n_bins < MAX_CELLS else None

    def counts(self, scores: Array) -> Array:
        counts, slots = np.zeros(2 * (int(self.grid[-1]) + 1) * COPIES, np.uint32), np.empty(CHUNK, np.uint16)
        _count(scores, self.grid, self.cuts, slots, slots.view(np.uint64), counts)
        return np.add.reduceat(counts, COPIES * self.starts, dtype=np.int64)[:-1]
