"""The `planes` engine: a few queries in a saved library of bits, in plain NumPy, with no wait for a compiler.

A query adds up the planes of its own bits with carry-save adders, 64 rows to a word, and reads no others. Only the
rows with enough bits in common are then scored.
"""

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from ..backend import to_host
from ..fingerprints import Fingerprints, bits
from ..fingerprints.planes import MappedFingerprints, Segment
from ..runtime import pricing
from ..runtime.threads import spans
from ..tiles.engine import Engine
from ..tiles.hits import Best, Emit, Hits
from ..tiles.job import Job
from ..tiles.stream import Shape, Tiles

SAMPLE_STEP = 64  # the best scores of every 64th row give a first minimum score
TILE_ENTRIES = 1 << 20


def _add_up(planes: Iterable[np.ndarray]) -> list[np.ndarray]:
    """The binary digits of each row's sum, least significant first."""
    waiting: list[list[np.ndarray]] = []  # up to two planes of each weight

    def add(plane: np.ndarray, level: int) -> None:
        while level < len(waiting) and len(waiting[level]) == 2:
            a, b = waiting[level]
            either, carry = a ^ b, a & b
            carry |= either & plane
            either ^= plane
            waiting[level], plane, level = [either], carry, level + 1
        if level == len(waiting):
            waiting.append([])
        waiting[level].append(plane)

    for plane in planes:
        add(plane, 0)
    for level, pair in enumerate(waiting):  # which may grow
        if len(pair) == 2:
            waiting[level] = [pair[0] ^ pair[1]]
            add(pair[0] & pair[1], level + 1)
    return [digit for (digit,) in waiting]


class _Query:
    def __init__(self, job: Job, row: int) -> None:
        self.job, self.width = job, np.float64(job.x.shape[1])
        is_set = bits.unpack(to_host(cast(Fingerprints, job.x).words[row : row + 1]), job.x.shape[1])[0]
        self.count = is_set.sum(dtype=np.float64)
        self.lists_clear_bits = 2 * self.count > self.width
        self.planes = np.flatnonzero(is_set != self.lists_clear_bits)

    def segments(self) -> Iterator[tuple[int, Segment]]:
        """The number of each segment's first row, and the segment. The next one is prefetched."""
        library = cast(MappedFingerprints, self.job.y)
        for number, segment in enumerate(library.segments):
            for coming in library.segments[number : number + 2]:
                coming.fetch(self.planes)
            yield number * library.segment_rows, segment
            if number < len(library.segments) - 1:  # reading a plane may map megabytes around it
                segment.source.release(segment.planes)
            self.job.advance(len(segment) / len(library) / len(self.job.x))

    def common(self, segment: Segment) -> np.ndarray:
        """The bits that each position shares with the query."""
        total = np.zeros(len(segment), np.min_scalar_type(int(self.count) + 1))
        for digit in reversed(_add_up(map(segment.planes.__getitem__, self.planes.tolist()))):
            total += total
            total += np.unpackbits(digit.view(np.uint8), count=len(segment), bitorder="little")
        return segment.counts().astype(total.dtype) - total if self.lists_clear_bits else total

    def scores(self, segment: Segment, common: np.ndarray, positions: np.ndarray) -> np.ndarray:
        xy, yy = common[positions].astype(np.float64), segment.counts_at(positions).astype(np.float64)
        if ((xy > np.minimum(yy, self.count)) | (self.count + yy - xy > self.width)).any():
            raise segment.source.damaged("a row has the wrong number of set bits")
        return self.job.metric(xy, self.count, yy, self.width).clip(*self.job.metric.bounds)

    def allowed(self, start: int, segment: Segment) -> np.ndarray | None:
        """Whether each position may be a hit, if the job has a mask."""
        if self.job.allowed is None:
            return None
        segment.fetch(self.planes[:0], with_order=True)
        return self.job.allowed[start : start + len(segment)].take(segment.order, mode="clip")

    def reaching(
        self, segment: Segment, common: np.ndarray, floor: float, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The allowed positions that score at least `floor`, with their scores."""
        metric, yy = self.job.metric, segment.runs[:, 0].astype(np.float64)
        need = np.zeros(len(yy))  # with fewer bits in common, no row of that popcount scores enough
        with np.errstate(all="ignore"):
            for power in reversed(range(int(self.count + 1).bit_length())):
                count = np.minimum(need + (2**power - 1), self.count)
                ceiling = metric.ceiling_of(count, self.count, yy, yy, self.width, *metric.parameters)
                need = np.where(ceiling < floor, count + 1, need)
        has_enough = common >= np.repeat(need.astype(common.dtype), segment.runs[:, 1])
        positions = np.flatnonzero(has_enough if allowed is None else has_enough & allowed)
        scores = self.scores(segment, common, positions)
        return positions[scores >= floor], scores[scores >= floor]


def _kth_best(scores: np.ndarray, k: int) -> float:
    return np.partition(scores, -k)[-k] if len(scores) >= k else -np.inf


class _SegmentTiles(Tiles):
    mirrors = False

    def shape(self, in_place: bool = False) -> Shape:
        size = cast(MappedFingerprints, self.job.y).segment_rows
        return max(1, TILE_ENTRIES // min(size, len(self.job.y))), size

    def write(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        library = cast(MappedFingerprints, self.job.y)
        queries, size = [_Query(self.job, row) for row in range(rows.start, rows.stop)], library.segment_rows
        for span in spans(columns.stop, size, columns.start - columns.start % size):
            segment, start = library.segments[span.start // size], max(span.start, columns.start)
            positions = segment.positions()[start - span.start : span.stop - span.start]
            for query, scores in zip(queries, out[:, start - columns.start : span.stop - columns.start], strict=True):
                segment.fetch(query.planes)
                scores[:] = query.scores(segment, query.common(segment), positions)


class FilePlanes(Engine):
    """For a job that `reads_planes`."""

    @staticmethod
    def seconds(job: Job, is_search: bool, n_pairs: float) -> float:
        """An estimate of the job's time, from its first query."""
        n_planes = np.bitwise_count(to_host(job.x.without_ids()[:1].arrays[0])).sum(dtype=float)
        n_segments = n_pairs / min(len(job.y), cast(MappedFingerprints, job.y).segment_rows)
        # Adding a plane takes five operations on its words. A search then scores only a few of the rows.
        per_row = 5 * n_planes / bits.WORD_BITS + (4 if is_search else 30)
        return pricing.estimate(elements=n_pairs * per_row, calls=n_segments * (5 * n_planes + 100))

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        return _SegmentTiles(job, dtype, np)

    def top_k(self, job: Job, k: int) -> Best:
        indices, best = np.full((len(job.x), k), -1), np.empty((len(job.x), k))
        best[:] = -np.inf if job.floors is None else job.floors[:, None]
        for row in range(len(job.x)):
            query = _Query(job, row)
            for start, segment in query.segments():
                common, allowed = query.common(segment), query.allowed(start, segment)
                floor = np.nextafter(best[row, -1], np.inf)  # a tie goes to the earlier segment
                if best[row, -1] == -np.inf:
                    sample = np.arange(0, len(segment), SAMPLE_STEP)
                    sample = sample if allowed is None else sample[allowed[sample]]
                    floor = _kth_best(query.scores(segment, common, sample), k)
                positions, scores = query.reaching(segment, common, floor, allowed)
                kept = scores >= _kth_best(scores, k)
                rows = np.concatenate([indices[row], start + segment.rows_at(positions[kept])])
                scores = np.concatenate([best[row], scores[kept]])
                order = np.lexsort((rows, -scores))[:k]
                indices[row], best[row] = rows[order], scores[order]
        return indices, best

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        for row in range(len(job.x)):
            query = _Query(job, row)
            for start, segment in query.segments():
                positions, scores = query.reaching(
                    segment, query.common(segment), threshold, query.allowed(start, segment)
                )
                emit(Hits(np.full(len(scores), row), start + segment.rows_at(positions), scores))
