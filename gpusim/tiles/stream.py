"""The stream of score tiles, which every engine makes and any reduction can walk."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array, MaybeNone, Namespace
from ..rows import Vectors
from ..runtime.threads import SharedTasks, get_num_threads, spans
from .job import Job, length

Shape = tuple[int, int]


class Place(NamedTuple):
    """Where a tile lies among a job's pairs."""

    rows: slice
    columns: slice
    share: float  # of the job


class Tiles(ABC):
    """A job made ready to give the scores of any rectangle of its pairs, as `dtype`."""

    margin = 0.0  # how far a tile's score may be from that of `exact_scores`
    calls_blas = False
    mirrors = True  # copying a score across the diagonal takes less time than making it
    grain = 1  # a tile's first row and column are multiples of this

    def __init__(self, job: Job, dtype: np.dtype, xp: Namespace) -> None:
        self.job, self.dtype, self.xp = job, dtype, xp
        self.panel_length = len(job.y)  # the columns that `load` can make ready at once
        self._scratch: dict[tuple[int, str], np.ndarray] = {}

    @abstractmethod
    def shape(self, in_place: bool = False) -> Shape:
        """The best size for a tile that passes through the cache or, if `in_place`, goes straight into a matrix."""

    @abstractmethod
    def write(self, rows: slice, columns: slice, out: Array) -> None:
        """Set `out`, for which `can_write` holds, to a tile's scores."""

    def load(self, panel: slice) -> None:  # noqa: B027
        """Make these columns ready for the tiles that follow."""

    def can_write(self, out: Array) -> bool:
        if not isinstance(out, self.xp.ndarray):
            return False
        if out.flags.c_contiguous:
            return True
        return self.xp is np and out.ndim == 2 and out.flags.aligned and out.strides[0] > out.strides[1] == out.itemsize

    def scratch(self, name: str, shape: Shape, dtype: np.dtype) -> Array:
        """A buffer that is reused when this thread asks for that name again, since allocating is slower than a tile."""
        if self.xp is not np:
            return self.xp.empty(shape, dtype)
        key, size = (threading.get_ident(), name), shape[0] * shape[1]
        if len(self._scratch.get(key, ())) < size:
            self._scratch[key] = np.empty(size, dtype)
        return self._scratch[key][:size].reshape(shape)

    def kept_for_thread(self, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that this thread makes once for the job."""
        if (key := (threading.get_ident(), name)) not in self._scratch:
            self._scratch[key] = make()
        return self._scratch[key]

    def scores(self, rows: slice, columns: slice) -> Array:
        """One tile's scores, in a buffer that this thread's next tile overwrites."""
        self.write(rows, columns, out := self.scratch("scores", (length(rows), length(columns)), self.dtype))
        return out

    def write_condensed(self, rows: slice, columns: slice, out: Array) -> None:
        """Put the tile's pairs above the diagonal in their places in SciPy's condensed order."""
        scores = backend.move(self.scores(rows, columns), backend.namespace(out))
        store_condensed(out, len(self.job.x), rows, columns, scores)

    def products(
        self, rows: slice, columns: slice, across: Array | MaybeNone, down: Array | MaybeNone
    ) -> tuple[Any, Any]:
        """tile @ across.T and tile.T @ down.T. A product that has no factor is not to be used."""
        self.require_finite(scores := self.scores(rows, columns))
        of_rows = None if across is None else backend.matmul(scores, across)
        return of_rows, None if down is None else backend.matmul(scores.T, down)

    @cached_property
    def is_finite(self) -> bool:
        """Whether the scores are sure to be finite, which saves a pass over them."""
        x, y, metric = self.job.x, self.job.y, self.job.metric
        if metric.bounded or isinstance(x, Vectors) or isinstance(y, Vectors) or self.job.reads_planes:
            return metric.bounded
        xx, yy = (backend.to_host(rows.counts).astype(np.float64) for rows in (x, y))
        return metric.stays_finite(np.unique(xx), yy.min(), yy.max(), float(x.shape[1]))

    def require_finite(self, scores: Array) -> None:
        if not self.is_finite:
            self.job.metric.require_finite(scores)

    def set_own(self, rows: slice, columns: slice, scores: Array, value: Array | float) -> None:
        """In a tile of a set against itself, set each row's score with itself to `value`, or to `value[row]`."""
        start, stop = max(rows.start, columns.start), min(rows.stop, columns.stop)
        if self.job.is_self and start < stop:
            own = backend.namespace(scores).arange(start, stop)
            scores[own - rows.start, own - columns.start] = value if isinstance(value, float) else value[start:stop]

    def widest(self, height: int) -> int:
        """The greatest width for a search's tile of this height, or 0 to keep that of `shape`."""
        return 0

    def peaks(self, scores: Array, n_groups: int) -> Array:
        """Each row's best score in each of `n_groups` disjoint groups of columns."""
        height, width = scores.shape
        return scores[:, : width - width % n_groups].reshape(height, -1, n_groups).max(axis=1)

    def reaching(self, scores: Array, floors: Array) -> Array:
        """The flat indices, in order, of a tile's scores that are at least their row's floor."""
        xp, width = self.xp, scores.shape[1]
        active = xp.flatnonzero(scores.max(axis=1) >= floors)  # in most tiles, few rows have a hit
        if 2 * len(active) >= len(scores):
            return xp.flatnonzero(scores >= floors[:, None])
        flat = xp.flatnonzero(scores[active] >= floors[active, None])
        return active[flat // width] * width + flat % width

    def histogram(self, edges: np.ndarray) -> tuple[Callable[[slice, slice], None], Array] | None:
        """A faster way to count than from `scores`, if there is one: a function that counts a tile, and its counts.

        After the bins' counts come that of the scores above them, and that of the infinite ones.
        """
        return None

    def exact_scores(self, rows: Array, columns: Array, found: Array) -> Array:
        """The float64 scores of single pairs, for which tiles gave `found`. They depend on the two rows alone."""
        return found

    def best_possible(self, rows: Array) -> Array | float:
        """An upper bound on the scores of each of these rows."""
        return math.inf


def condensed_offset(row: Any, n: int) -> Any:
    """The pair (row, column) of an n-row self-matrix is at this offset plus `column` in condensed order."""
    return n * row - row * (row + 1) // 2 - row - 1


def store_condensed(out: Array, n: int, rows: slice, columns: slice, scores: Array) -> None:
    xp = backend.namespace(out)
    if xp is np:
        for row, values in enumerate(scores, rows.start):
            first, offset = max(columns.start, row + 1), condensed_offset(row, n)
            out[offset + first : offset + columns.stop] = values[first - columns.start :]
    else:
        down, across = xp.arange(rows.start, rows.stop)[:, None], xp.arange(columns.start, columns.stop)
        upper = across > down
        out[(condensed_offset(down, n) + across)[upper]] = scores[upper]


def squarish(tiles: Tiles, entries: int) -> Shape:
    """A tile shape of about so many entries: a square, or longer if one side has few rows."""
    side = math.isqrt(entries)
    height, width = (max(side, entries // len(other)) for other in (tiles.job.y, tiles.job.x))
    return max(1, height // tiles.grain) * tiles.grain, max(1, width // tiles.grain) * tiles.grain


def panels(tiles: Tiles, shape: Shape, triangle: bool) -> Iterator[list[Place]]:
    """Load each panel (the columns that an engine holds at once) in turn, and give the places of its tiles.

    In a `triangle`, a strip's first tile starts with the whole square on the diagonal, and the rest lie above it.
    """
    n_x, n_y, (height, width) = len(tiles.job.x), len(tiles.job.y), shape
    scale = (1 + triangle) / (n_x * n_y)
    for panel in spans(n_y, tiles.panel_length):
        tiles.load(panel)
        cuts, places = spans(panel.stop, width, panel.start), []
        # No strip of a triangle straddles a panel's edge.
        strips = spans(panel.start, height) + spans(panel.stop, height, panel.start) if triangle else spans(n_x, height)
        for rows in strips:
            strip, repeated = cuts, 0.0
            if triangle and rows.start >= panel.start:
                first = (rows.stop - 1 - panel.start) // width
                strip, repeated = [slice(rows.start, cuts[first].stop), *cuts[first + 1 :]], length(rows) / 2
            for columns in strip:
                places.append(Place(rows, columns, length(rows) * (length(columns) - repeated) * scale))
                repeated = 0.0
        if len(places) > 2 and tiles.xp is np:
            # Threads take neighbouring strips: in one strip they would wait for the same pages and locks.
            band = height * get_num_threads()
            places.sort(key=lambda place: (place.rows.start // band, place.columns.stop))
        yield places


class _InOrder:
    """Runs numbered steps one at a time and in order, though threads may add them in any order."""

    def __init__(self) -> None:
        self.waiting: dict[int, Callable[[], object] | None] = {}
        self.turn, self.lock = 0, threading.Lock()

    def add(self, number: int, step: Callable[[], object] | None) -> None:
        with self.lock:
            self.waiting[number] = step
            while self.turn in self.waiting:
                if step := self.waiting.pop(self.turn):
                    step()
                self.turn += 1


def walk(
    tiles: Tiles,
    visit: Callable[[slice, slice], Callable[[], object] | None],
    triangle: bool = False,
    shape: Shape | None = None,
    calls_blas: bool = False,
) -> None:
    """Call `visit(rows, columns)` for each tile, from several threads.

    `visit` may return a function, such as one that adds to a total. Those run one at a time, for each row from left to
    right and for each column downwards, so they need no lock, and sums round alike in every run.
    """
    shape, all_rows, all_columns = shape or tiles.shape(), slice(0, len(tiles.job.x)), slice(0, len(tiles.job.y))
    calls_blas = tiles.xp is np and (calls_blas or tiles.calls_blas)
    if not calls_blas and all_rows.stop <= shape[0] and all_columns.stop <= min(shape[1], tiles.panel_length):
        tiles.load(all_columns)  # sharing out one small tile would take longer than scoring it
        if step := visit(all_rows, all_columns):
            step()
        tiles.job.advance(1.0)
        return
    queued: list[Any] = []

    def wait_for_card() -> None:
        """Queue at most one tile ahead of the GPU, so that progress counts finished work and Ctrl-C stops it."""
        if tiles.xp is not np:
            queued.append(tiles.xp.cuda.get_current_stream().record())
            if len(queued) > 1:
                queued.pop(0).synchronize()

    def work(numbered: tuple[int, Place]) -> None:
        number, (rows, columns, share) = numbered
        steps.add(number, visit(rows, columns))
        wait_for_card()
        tiles.job.advance(share)

    for places in panels(tiles, shape, triangle):
        steps = _InOrder()
        with SharedTasks(work, enumerate(places), None if tiles.xp is np else 1, calls_blas) as mine:
            for numbered in mine:
                work(numbered)
