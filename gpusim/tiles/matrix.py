"""Tiles into a matrix: in place where the engine can write there, and otherwise through a copy."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .. import backend
from ..backend import Array, CardArray
from ..runtime.threads import run_tasks, spans
from .job import length, shifted, wait
from .stream import Place, Tiles, panels, squarish, store_condensed, walk

# mirror(out, rows, columns) copies what that tile of `out` has above the diagonal to its place below.
Mirror = Callable[[Array, slice, slice], None]

# The entries in a tile that is copied from a card to the host, and in each thread's task of storing it there.
DOWNLOAD_ENTRIES, STORE_ENTRIES = 1 << 23, 1 << 19


def mirror_tile(out: Array, rows: slice, columns: slice) -> None:
    """The plain `Mirror`, in NumPy or CuPy."""
    xp = backend.namespace(out)
    if rows.start == columns.start:
        square = out[rows, rows]
        square[...] = xp.where(xp.tri(len(square), dtype=bool), square.T, square)
        columns = slice(rows.stop, columns.stop)
    out[columns, rows] = out[rows, columns].T


def _finish(tiles: Tiles, rows: slice, columns: slice, scores: Array) -> None:
    if tiles.job.metric.from_as_distance:
        tiles.set_own(rows, columns, scores, 0.0)
    tiles.require_finite(scores)
    if scores.dtype == np.float32 and not tiles.is_finite:  # a finite score may round to -inf
        tiles.require_finite(-scores.min())


def fill_matrix(tiles: Tiles, out: Array, mirror: Mirror = mirror_tile) -> None:
    """Fill `out`, wherever it lives. A 1-D `out` takes the upper triangle, in SciPy's condensed order."""
    job, xp, condensed = tiles.job, backend.namespace(out), out.ndim == 1
    mirrored, in_place = job.mirrored and tiles.mirrors and not condensed, tiles.can_write(out)

    def write(rows: slice, columns: slice) -> None:
        tile = out[rows, columns]
        if in_place and tiles.can_write(tile):
            tiles.write(rows, columns, tile)
        else:
            tile[...] = backend.move(tiles.scores(rows, columns), xp)
        _finish(tiles, rows, columns, tile)
        if mirrored:
            (mirror if in_place and out.flags.c_contiguous else mirror_tile)(out, rows, columns)

    if xp is np and tiles.xp is not np:
        _download(tiles, out, mirrored)
    elif condensed:
        walk(tiles, lambda rows, columns: tiles.write_condensed(rows, columns, out), True, tiles.shape(in_place))
        tiles.require_finite(out)
    else:
        walk(tiles, write, mirrored, tiles.shape(in_place))


def _from_card(tiles: Tiles, triangle: bool, mirrored: bool) -> Iterator[tuple[Place, CardArray]]:
    """The tiles of a matrix for the host. Mirrored ones are transposed on the card, which does that far faster."""
    (height, width), (most_rows, most_columns) = squarish(tiles, DOWNLOAD_ENTRIES), tiles.shape()
    shape = min(height, most_rows), min(width, most_columns)
    for places in panels(tiles, shape, triangle):
        for place in places:
            rows, columns, _ = place
            _finish(tiles, rows, columns, scores := tiles.scores(rows, columns))
            n_own = length(rows) if mirrored and rows.start == columns.start else 0
            if n_own:
                mirror_tile(scores, slice(0, n_own), slice(0, n_own))
            yield place, scores
            if mirrored and n_own < length(columns):
                yield Place(slice(columns.start + n_own, columns.stop), rows, 0), scores[:, n_own:].T


def _download(tiles: Tiles, out: np.ndarray, mirrored: bool) -> None:
    """While one tile is stored from pinned memory, the card scores and copies the next."""

    def store(place: Place, scores: np.ndarray) -> None:
        def store_part(part: slice) -> None:
            rows = shifted(part, place.rows.start)
            if out.ndim == 1:
                store_condensed(out, len(tiles.job.x), rows, place.columns, scores[part])
            else:
                out[rows, place.columns] = scores[part]

        run_tasks(store_part, spans(len(scores), STORE_ENTRIES // scores.shape[1]))
        tiles.job.advance(place.share)

    xp = tiles.xp
    arrived: list[tuple[Place, np.ndarray]] = []
    try:
        for place, scores in _from_card(tiles, mirrored or out.ndim == 1, mirrored):
            pinned = np.frombuffer(xp.cuda.alloc_pinned_memory(scores.nbytes), scores.dtype, math.prod(scores.shape))
            scores.get(out=pinned.reshape(scores.shape), blocking=False)
            if arrived:
                store(*arrived.pop())
            wait(xp)
            arrived.append((place, pinned.reshape(scores.shape)))
    finally:
        wait(xp)  # after Ctrl-C, a copy must not land in memory that has been freed
    store(*arrived.pop())
