"""A saved library's planes, copied a few blocks at a time into the layout that `scan` reads.

In the file each plane is contiguous, so one block of all planes lies on thousands of pages. Copying the planes that a
task's queries use, into a window that stays in cache, costs less than reading them in place.
"""

from collections.abc import Iterator

import numpy as np

from ...fingerprints.bits import WORD_BITS, n_words
from ...fingerprints.planes import MappedFingerprints, Segment
from ...runtime.intrinsics import prefetch_l2
from ...runtime.jit import Kernel
from ...runtime.threads import spans
from .layout import FREQUENCY_SAMPLE_BLOCKS, NO_ROW, BitOrder, Planes, Queries, bit_order
from .simd import LANES, PLANE_WORDS, aligned_empty, copy_plane

WINDOW_PLANES, MOST_WINDOW_BLOCKS = 1 << 15, 256
PLANES_AHEAD = 4


def sampled_bit_order(library: MappedFingerprints) -> BitOrder:
    first = library.segments[0]
    first.fetch(np.arange(library.n_bits))
    sample = first.planes[:, :: -(-first.planes.shape[1] // (PLANE_WORDS * FREQUENCY_SAMPLE_BLOCKS))]
    return bit_order(np.pad(np.bitwise_count(sample).sum(axis=1), (0, -library.n_bits % WORD_BITS)))


@Kernel
def _renumber(queries: Queries, slots: np.ndarray, used: np.ndarray) -> int:
    """List the planes that the queries use, and point the queries at their places in that list."""
    offsets, n_used = queries.offsets[: queries.starts[-1]], 0
    for offset in offsets:
        slots[offset // PLANE_WORDS] = 1
    for plane in range(len(slots)):
        if slots[plane]:
            slots[plane], used[n_used] = n_used * PLANE_WORDS, plane
            n_used += 1
    for at in range(len(offsets)):
        offsets[at] = slots[offsets[at] // PLANE_WORDS]
    return n_used


@Kernel
def _copy_planes(planes: np.ndarray, used: np.ndarray, first: int, stop: int, window: np.ndarray) -> None:
    plane_words, block_words = planes.shape[1], window.shape[1]
    whole = min(stop, plane_words // PLANE_WORDS)
    for slot in range(len(used)):
        source, ahead = used[slot] * plane_words, used[min(slot + PLANES_AHEAD, len(used) - 1)] * plane_words
        for block in range(first, whole):
            prefetch_l2(planes, ahead + block * PLANE_WORDS)
            copy_plane(planes, source + block * PLANE_WORDS, window, (block - first) * block_words + slot * PLANE_WORDS)
        if whole < stop:
            source, target = whole * PLANE_WORDS, window[whole - first, slot * PLANE_WORDS :]
            for word in range(PLANE_WORDS):
                target[word] = planes[used[slot], source + word] if source + word < plane_words else np.uint64(0)


@Kernel
def _describe_lanes(order: np.ndarray, runs: np.ndarray, first: int, stop: int, first_row: int, window: Planes) -> bool:
    """Set the window's rows and counts, in the order in which `store_counts` writes lanes. False for a bad row."""
    run, run_stop, highest = 0, runs[0, 1], 0
    for block in range(first, stop):
        start = block * LANES
        while run_stop <= start:
            run += 1
            run_stop += runs[run, 1]
        rows, counts, source = (
            window.rows[start - first * LANES :],
            window.counts[start - first * LANES :],
            order[start:],
        )
        if start + LANES <= run_stop:
            count, block_highest = runs[run, 0], source[0]
            for lane in range(LANES):
                counts[lane], block_highest = count, max(block_highest, source[lane])
            highest = max(highest, block_highest)
            for high in range(64):
                for low in range(8):
                    rows[np.uint64(64 * low + high)] = first_row + source[np.uint64(8 * high + low)]
            continue
        for lane in range(LANES):
            row, place = NO_ROW, lane % 8 * 64 + lane // 8
            if lane < len(source):
                if start + lane == run_stop:
                    run += 1
                    run_stop += runs[run, 1]
                row, highest = first_row + source[lane], max(highest, source[lane])
            rows[place], counts[place] = row, runs[run, 0]
    return highest < len(order)


class Window:
    """One task's copy of part of the library. The queries' offsets are rewritten to point into it."""

    def __init__(self, library: MappedFingerprints, queries: Queries) -> None:
        n_planes = WORD_BITS * n_words(library.n_bits) + 1
        used = np.empty(n_planes, np.int64)
        n_used = _renumber(queries, np.zeros(n_planes, np.uint32), used)
        self.library, self.typical_count = library, queries.counts[len(queries.counts) // 2]
        self.used = used[: used[:n_used].searchsorted(library.n_bits)]  # the rest are planes of zeros
        self.n_blocks = max(1, min(WINDOW_PLANES // (n_used + 1), MOST_WINDOW_BLOCKS, -(-len(library) // LANES)))
        planes = aligned_empty(self.n_blocks * (n_used | 1) * PLANE_WORDS, np.uint64).reshape(self.n_blocks, -1)
        planes[:, len(self.used) * PLANE_WORDS :] = 0
        self.planes = Planes(
            planes, np.empty(self.n_blocks * LANES, np.int64), np.empty(self.n_blocks * LANES, np.int32)
        )

    def _spans(self, segment: Segment) -> list[slice]:
        """The segment's blocks, those with as many bits as the queries first: good early hits prune the rest."""
        middle = int(segment.runs[segment.runs[:, 0] < self.typical_count, 1].sum()) // LANES
        return sorted(spans(-(-len(segment) // LANES), self.n_blocks), key=lambda span: abs(span.start - middle))

    def slide(self, stripe: int, n_stripes: int) -> Iterator[int]:
        """Fill `planes` with each group of blocks in this stripe in turn, and give its number of blocks."""
        segments = self.library.segments
        for number, segment in enumerate(segments):
            for coming in segments[number : number + 2]:
                coming.fetch(self.used, with_order=True)
            first_row = number * self.library.segment_rows
            for span in self._spans(segment):
                if (number + span.start // self.n_blocks) % n_stripes == stripe:
                    _copy_planes(segment.planes, self.used, span.start, span.stop, self.planes.planes)
                    if not _describe_lanes(segment.order, segment.runs, span.start, span.stop, first_row, self.planes):
                        raise segment.source.damaged("a row number is out of range")
                    yield span.stop - span.start
