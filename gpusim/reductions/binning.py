"""`numpy.histogram` in one compiled pass, with no search and no branch.

The range is cut into equal cells, so fine that none holds two edges. A score's cell is then one multiplication away,
and one comparison with that cell's edge settles its bin. Where no score comes near an edge, the cells are the bins.
"""

from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..runtime.jit import Kernel, helper

MAX_CELLS = 1 << 15
CHUNK = 512
COPIES = 4  # of the counters, so that runs of like scores do not wait on one of them

# The lowest edge, the cells to a unit, that edge's place in cells, and the first and the last cell.
Grid = tuple[np.floating, ...]


@helper
def _cell(score: float, grid: Grid) -> np.int32:
    """It never falls as the score rises, however it rounds."""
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
