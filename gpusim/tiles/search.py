"""Searches over tiles, for engines that do not prune. Tiles select candidates, which are then scored exactly."""

import threading
from collections.abc import Callable

import numpy as np

from .. import backend
from ..backend import Array
from ..runtime.threads import spans
from .hits import Best, Emit, Hits
from .job import length
from .stream import Tiles, walk

# A strip has so few queries that their top k are about this many hits.
HOST_STRIP_HITS, DEVICE_STRIP_HITS = 1 << 17, 1 << 22
# A first tile of many times k columns sets a floor that rules out most later pairs.
COLUMNS_PER_HIT = 128


def _allowed_scores(tiles: Tiles) -> Callable[[slice, slice], Array]:
    """`tiles.scores`, with -inf in the columns that the job does not allow."""
    if tiles.job.allowed is None:
        return tiles.scores
    allowed, xp = backend.move(tiles.job.allowed, tiles.xp), tiles.xp

    def scores(rows: slice, columns: slice) -> Array:
        tile = tiles.scores(rows, columns)
        # A minimum has no branch to mispredict, as a masked copy would.
        return xp.minimum(tile, (allowed[columns] - tile.dtype.type(0.5)) * tile.dtype.type(np.inf), out=tile)

    return scores


def _passing(tiles: Tiles, rows: slice, columns: slice, scores: Array, floors: Array) -> Hits:
    """The tile's pairs that reach their row's floor, other than a row with itself."""
    xp, width = tiles.xp, scores.shape[1]
    tiles.set_own(rows, columns, scores, -np.inf)
    largest = float(np.finfo(scores.dtype).max)  # a finite floor keeps out the pairs that were set to -inf
    floors = xp.minimum(xp.maximum(floors, -largest), largest).astype(scores.dtype)
    flat = tiles.reaching(scores, floors)
    down = flat // width
    return Hits(down + rows.start, flat - down * width + columns.start, scores.ravel()[flat].astype(np.float64))


def _rescored(tiles: Tiles, hits: Hits) -> Hits:
    return hits._replace(scores=tiles.exact_scores(*hits))


def emit_hits(tiles: Tiles, threshold: float, emit: Emit) -> None:
    scores = _allowed_scores(tiles)

    def collect(rows: slice, columns: slice) -> None:
        floors = tiles.xp.full(length(rows), threshold - tiles.margin)
        hits = _passing(tiles, rows, columns, scores(rows, columns), floors)
        if tiles.job.mirrored and rows.start == columns.start:
            hits = hits.take(hits.columns > hits.rows)
        hits = _rescored(tiles, hits)
        emit(hits.take(hits.scores >= threshold))

    walk(tiles, collect, tiles.job.mirrored)


def find_nearest(tiles: Tiles) -> Array:
    xp = tiles.xp
    nearest = xp.full(len(tiles.job.y), -np.inf)

    def look(rows: slice, columns: slice) -> Callable[[], object]:
        peaks = (scores := tiles.scores(rows, columns)).max(axis=0).astype(np.float64)
        if tiles.margin:
            floors = xp.maximum(peaks - 2 * tiles.margin, nearest[columns] - tiles.margin)
            down, across = xp.nonzero(scores >= floors)
            exact = tiles.exact_scores(down + rows.start, across + columns.start, scores[down, across])
            peaks.fill(-np.inf)
            xp.maximum.at(peaks, across, exact)
        return lambda: xp.maximum(nearest[columns], peaks, out=nearest[columns])

    walk(tiles, look)
    return nearest


class _Candidates:
    """The pairs of one strip of queries that can still be among the best k."""

    def __init__(self, tiles: Tiles, rows: slice, k: int) -> None:
        self.tiles, self.rows, self.k = tiles, rows, k
        xp, height, n_y = tiles.xp, length(rows), len(tiles.job.y)
        self.floors = xp.full(height, -np.inf)  # within the margin of a score that k pairs reach
        # Ties go to the lower index, so columns after that of a row's k-th best pair have a higher floor.
        self.kth_columns, self.floors_past_kth = xp.full(height, n_y), xp.full(height, -np.inf)
        self.columns_left = n_y
        self.capacity = height * (2 * k + 8)
        self.parts: list[Hits] = []
        self.lock = threading.Lock()

    def _candidates(self, columns: slice, scores: Array) -> Hits:
        xp, floors = self.tiles.xp, self.floors - 2 * self.tiles.margin
        with self.lock:
            floors = xp.where(columns.start > self.kth_columns, xp.maximum(floors, self.floors_past_kth), floors)
        return _passing(self.tiles, self.rows, columns, scores, floors)

    def _raise_floors(self, scores: Array) -> None:
        """Take the best score in each group of columns. The k-th best of those is a floor, and far cheaper to find."""
        xp, width = self.tiles.xp, scores.shape[1]
        rank = self.k + self.tiles.job.is_self  # one may be the row's own
        if width >= rank:
            n_groups = min(width, max(64, 4 * rank))
            kth = xp.partition(self.tiles.peaks(scores, n_groups), n_groups - rank, axis=1)[:, n_groups - rank]
            with self.lock:
                self.floors = xp.maximum(self.floors, kth)

    def offer(self, columns: slice, scores: Array) -> bool:
        """Keep a tile's candidates. True if it was the last tile."""
        hits = self._candidates(columns, scores) if self.parts else None
        if hits is None or len(hits.rows) > self.capacity:
            self._raise_floors(scores)
            hits = self._candidates(columns, scores)
        with self.lock:
            self.parts.append(hits)
            self.columns_left -= scores.shape[1]
            if self.columns_left and sum(len(part.rows) for part in self.parts) > self.capacity:
                hits = self._pruned()
                self.parts = [self._exact_best(hits) if len(hits.rows) > 0.75 * self.capacity else hits]
            return not self.columns_left

    def _pruned(self) -> Hits:
        """Each row's best k so far, and the candidates within the rounding error of those. It sorts no scores."""
        xp, hits, height = self.tiles.xp, Hits.concatenate(self.parts), length(self.rows)
        if len(self.parts) > 1:
            hits = hits.take((hits.rows - self.rows.start).astype(np.min_scalar_type(height)).argsort(kind="stable"))
        rows, places = hits.rows - self.rows.start, hits.places(self.rows.start, height)
        width = min(int(places.max()) + 1 if len(places) else 0, 4 * self.capacity // height)
        if width >= self.k:
            table = xp.full((height, width + 1), -np.inf)  # the last is an overflow column, which is ignored
            table[rows, xp.minimum(places, width)] = hits.scores
            self.floors = xp.maximum(self.floors, xp.partition(table[:, :-1], width - self.k, axis=1)[:, -self.k])
        return hits.take(xp.flatnonzero(hits.scores >= self.floors[rows] - 2 * self.tiles.margin))

    def _exact_best(self, hits: Hits) -> Hits:
        """Each row's best k by their exact scores, ranked."""
        xp, hits = self.tiles.xp, _rescored(self.tiles, hits).ranked()
        places = hits.places(self.rows.start, length(self.rows))
        kth = hits.take(places == self.k - 1)
        rows = kth.rows - self.rows.start
        self.floors[rows] = xp.maximum(self.floors[rows], kth.scores)
        higher = xp.nextafter(kth.scores, np.inf) - self.tiles.margin
        self.kth_columns[rows] = kth.columns
        self.floors_past_kth[rows] = xp.where(kth.scores < self.tiles.best_possible(kth.rows), higher, np.inf)
        return hits.take(xp.flatnonzero(places < self.k))

    def best(self) -> Hits:
        has_few_extra = len(self.parts) == 1 and len(self.parts[0].rows) < 1.25 * self.k * length(self.rows)
        return self._exact_best(self.parts[0] if has_few_extra else self._pruned())


def find_top_k(tiles: Tiles, k: int) -> Best:
    xp, n_x, (height, width) = tiles.xp, len(tiles.job.x), tiles.shape()
    n_hits = HOST_STRIP_HITS if xp is np else backend.card_chunk(xp, min(n_x * k, DEVICE_STRIP_HITS), 1024)
    height = min(height, max(1, n_hits // k // tiles.grain) * tiles.grain) if n_hits < n_x * k else height
    width = max(width, min(COLUMNS_PER_HIT * k, tiles.widest(height)))
    strips = {rows.start: _Candidates(tiles, rows, k) for rows in spans(n_x, height)}
    indices, scores = xp.empty((n_x, k), np.int64), xp.empty((n_x, k), np.float64)
    tile_scores = _allowed_scores(tiles)

    def collect(rows: slice, columns: slice) -> None:
        if strips[rows.start].offer(columns, tile_scores(rows, columns)):
            best = strips.pop(rows.start).best()
            indices[rows], scores[rows] = best.columns.reshape(-1, k), best.scores.reshape(-1, k)

    walk(tiles, collect, shape=(height, width))
    return indices, scores
