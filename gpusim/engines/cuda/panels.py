"""Fingerprints in the layout of kernels/layout.cuh, a piece at a time where they do not all fit the card."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...fingerprints import Fingerprints, bits
from ...rows import Rows
from ...runtime.threads import spans
from ..base import Job, packed_span, shifted, wait
from .launch import CudaKernel, formula_arguments, multiprocessors
from .transfers import uploads

# These restate kernels/tile.cuh.
BLOCK_SIDE, BLOCK_THREADS, WARPS_ACROSS, PANEL_WORDS = 128, 256, 2, 4
MAX_ROWS = 1 << 30  # of a piece, since kernels number its rows in 32 bits
PIECE_BYTES = 256 << 20
# Pairs of 2,048 bits for one multiprocessor in one launch, calculated to take a fraction of a second, so that
# Ctrl-C is prompt. The A100 and H100 are fast at both the 1-bit product and float64; Turing has neither.
LAUNCH_PAIRS, OTHER_LAUNCH_PAIRS = {"75": 1 << 25, "80": 1 << 30, "90": 1 << 30}, 1 << 27

ARRANGE = CudaKernel("arrange")


@dataclass(frozen=True)
class Panels:
    """Consecutive rows of a set, on the card, perhaps reordered."""

    bits: Array
    counts: Array
    ids: Array  # each row's number within the piece, before reordering
    start: int  # the piece's first row in the set
    depth: int  # panels to a row

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self))

    def interleaved(self, rows: slice) -> Array:
        """A copy of the blocks that hold these rows, in the layout for x."""
        parts = self.bits[rows.start // BLOCK_SIDE : n_blocks(rows.stop)].view(np.uint32).reshape(-1, 2, 2)
        return parts.swapaxes(1, 2).copy().reshape(-1).view(np.uint64)


def n_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_SIDE)


def block_spans(stop: int, most: int, start: int = 0) -> list[slice]:
    """Spans that begin on a block's edge, of at most `most` rows or else one block."""
    return spans(stop, max(1, most // BLOCK_SIDE) * BLOCK_SIDE, start)


def rows_per_launch(xp: Namespace, n_columns: int, depth: int) -> int:
    """How many rows to compare with so many columns between two looks at Ctrl-C."""
    pairs = LAUNCH_PAIRS.get(xp.cuda.Device().compute_capability, OTHER_LAUNCH_PAIRS) * multiprocessors(xp)
    return min(pairs * 8 // max(depth, 8) // n_columns, PIECE_BYTES // (8 * PANEL_WORDS * depth))


def tile_arguments(job: Job, x: Panels, y: Panels, rows: slice) -> dict[str, Any]:
    """What every kernel on tile.cuh takes."""
    sides = {"x": x.interleaved(rows), "x_counts": x.counts, "y": y.bits, "y_counts": y.counts, "depth": x.depth}
    return sides | {"first_row": rows.start, "end_row": rows.stop} | formula_arguments(job.metric, job.x.shape[1])


def _depth(n_words: int) -> int:
    return -(-n_words // PANEL_WORDS)


def _row_bytes(rows: Rows) -> int:
    return 8 * PANEL_WORDS * _depth(bits.n_words(rows.shape[1]))


def _arrange(words: Array, counts: Array, start: int, by_count: bool) -> Panels:
    xp, (n_rows, n_words), depth = backend.namespace(words), words.shape, _depth(words.shape[1])
    order = xp.argsort(counts) if by_count else xp.arange(n_rows)
    panels = xp.empty((n_blocks(n_rows), BLOCK_SIDE * depth * PANEL_WORDS), np.uint64)
    ARRANGE.launch_each(
        xp,
        panels.size,
        words=words,
        n_words=n_words,
        order=order,
        n_rows=n_rows,
        depth=depth,
        panels=panels,
        size=panels.size,
    )
    return Panels(panels, counts[order], order.astype(np.int32), start, depth)


def _whole_if_room(rows: Fingerprints, by_count: bool) -> Panels | None:
    xp = backend.namespace(rows.words)
    if len(rows) > MAX_ROWS or not backend.fits(xp, len(rows) * _row_bytes(rows)):
        return None
    panels = _arrange(rows.words, rows.counts, 0, by_count)
    wait(xp)  # a later call may be on another stream
    return panels


class Side:
    """One side of a job, cut into pieces. Fingerprints that live on the card keep their panels if they fit."""

    def __init__(self, rows: Rows, xp: Namespace, by_count: bool) -> None:
        self.rows, self.xp, self.by_count, self.whole = rows, xp, by_count, None
        if isinstance(rows, Fingerprints) and backend.on_device(rows.anchor):
            self.whole = rows.prepared(("panels", by_count), partial(_whole_if_room, by_count=by_count))
        self.piece_rows, self.depth = len(rows), _depth(bits.n_words(rows.shape[1]))
        if not self.whole:  # the card holds a piece and the next, each as words and as panels
            n_bytes = _row_bytes(rows)
            self.piece_rows = backend.n_that_fit(xp, min(len(rows), PIECE_BYTES // n_bytes), 4 * n_bytes)
        self.cuts = spans(len(rows), self.piece_rows)

    def _words(self, cut: slice) -> Array:
        fingerprints, first = packed_span(self.rows, cut)
        return fingerprints.words[shifted(cut, -first)]

    def pieces(self, cuts: list[slice]) -> Iterator[Panels]:
        if self.whole:
            yield from [self.whole] * len(cuts)
        elif cuts:
            parts = [self._words(cut) for cut in cuts]
            on_card = parts if backend.on_device(parts[0]) else uploads(self.xp, parts)
            for cut, words in zip(cuts, on_card, strict=True):
                piece = _arrange(words, bits.count(words), cut.start, self.by_count)
                self.whole = piece if len(piece) == len(self.rows) else None
                yield piece


def piece_pairs(job: Job, triangle: bool = False) -> Iterator[tuple[Panels, Panels, float]]:
    """Each piece of x with each piece of y, sorted by count, and their share of the job.

    In a self job a piece comes first with itself, as one object. A `triangle` leaves out the earlier pieces.
    """
    x_side = Side(job.x, job.xp, True)
    y_side = x_side if job.is_self else Side(job.y, job.xp, True)
    n_pairs = len(job.x) * len(job.y)
    for at, x in enumerate(x_side.pieces(x_side.cuts)):
        others = y_side.cuts
        if job.is_self:
            yield x, x, len(x) ** 2 / n_pairs
            others = others[at + 1 :] + ([] if triangle else others[:at])
        for y in y_side.pieces(others):
            yield x, y, (1 + triangle) * len(x) * len(y) / n_pairs
