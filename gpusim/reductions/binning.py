"""`numpy.histogram` in one compiled pass, with no search and no branch.

The range is cut into equal cells, so fine that none holds two edges. A score's cell is then one multiplication away,
and one comparison with that cell's edge settles its bin.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import Kernel, helper

Array = np.ndarray

MAX_CELLS = 1 << 15
CHUNK = 512
COPIES = 4  # of the counters, so that runs of like scores do not wait on one of them


@helper
def _cell(score: float, low: float, scale: float, n_cells: int) -> np.int32:
    """It never falls as the score rises, however it rounds."""
    return np.int32(min(max((score - low) * scale + 1.5, 0.0), n_cells - 1.0))


@Kernel
def _count(scores: Array, low: float, scale: float, cuts: Array, halves: Array, fours: Array, counts: Array) -> None:
    """`fours` is `halves`, four to a word. Separate loops let each run without waiting on the others' memory."""
    for start in range(0, len(scores), CHUNK):
        chunk = scores[start : start + CHUNK]
        for at in range(len(chunk)):
            halves[at] = _cell(chunk[at], low, scale, len(cuts))
        for at in range(len(chunk)):
            halves[at] = 2 * halves[at] + (chunk[at] >= cuts[halves[at]])
        for at in range(len(chunk), CHUNK):
            halves[at] = 0  # below every edge
        for at in range(0, len(fours), 2):
            for four in fours[at], fours[at + 1]:
                for copy in range(COPIES):
                    counts[
                        (four >> np.uint64(16 * copy) & np.uint64(0xFFFF)) * np.uint64(COPIES) + np.uint64(copy)
                    ] += 1


class Cells(NamedTuple):
    low: float
    scale: float
    cuts: np.ndarray  # each cell's edge, or infinity
    starts: np.ndarray  # where each edge's half of a cell is, among all the halves

    @classmethod
    def between(cls, edges: np.ndarray) -> "Cells | None":
        """None if the edges are too many, or too uneven."""
        with np.errstate(over="ignore"):
            scale = 1.25 / np.diff(edges).min()
            if not (size := (edges[-1] - edges[0]) * scale + 3) <= MAX_CELLS or not scale:
                return None
        cuts, low = np.full(int(size), np.inf), float(edges[0])
        edges = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))  # the last bin holds its right edge too
        cells = np.array([_cell(edge, low, scale, len(cuts)) for edge in edges])
        cuts[cells] = edges
        return cls(low, float(scale), cuts, 2 * cells + 1) if np.diff(cells).all() else None

    def counts(self, scores: np.ndarray) -> np.ndarray:
        counts, halves = np.zeros(2 * len(self.cuts) * COPIES, np.uint32), np.empty(CHUNK, np.uint16)
        _count(scores, self.low, self.scale, self.cuts, halves, halves.view(np.uint64), counts)
        return np.add.reduceat(counts, COPIES * self.starts, dtype=np.int64)[:-1]
