"""Any engine on a saved library of bits whose rows do not fit in memory, a few segments at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .. import backend
from ..backend import Array, to_host
from ..fingerprints.planes import MappedFingerprints
from ..rows import Rows
from ..runtime.progress import part
from ..runtime.threads import spans
from .base import Job, length
from .engine import Engine
from .hits import Best, Emit, Hits, merge_top_k
from .tiles import Tiles


def _is_too_large(rows: Rows) -> bool:
    # An engine lays out as much again.
    return isinstance(rows, MappedFingerprints) and not rows.is_read and not backend.fits(np, 2 * rows.nbytes)


class InPieces(Engine):
    def __init__(self, engine: Engine, split_x: bool, split_y: bool) -> None:
        self.engine, self.splits = engine, (split_x, split_y)

    @classmethod
    def if_needed(cls, engine: Engine, job: Job, reads_rows_of_y: bool) -> Engine:
        if not (isinstance(job.x, MappedFingerprints) or isinstance(job.y, MappedFingerprints)):
            return engine
        splits = _is_too_large(job.x), reads_rows_of_y and _is_too_large(job.y)
        return cls(engine, *splits) if any(splits) and not job.is_self else engine

    @staticmethod
    def _cut(rows: Rows, split: bool) -> Iterator[tuple[slice, Rows]]:
        if not (split and isinstance(rows, MappedFingerprints)):
            return iter([(slice(0, len(rows)), rows)])
        return ((span, rows.without_ids()[span]) for span in spans(len(rows), rows.segment_rows))

    def _jobs(self, job: Job) -> Iterator[tuple[slice, slice, Job]]:
        for rows, x in self._cut(job.x, self.splits[0]):
            for columns, y in self._cut(job.y, self.splits[1]):
                advance = part(job.advance, length(rows) * length(columns) / (len(job.x) * len(job.y)))
                yield rows, columns, replace(job, x=x, y=y, advance=advance, floors=None)

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        return self.engine.tiles(job, dtype)

    def matrix(self, job: Job, out: Array) -> None:
        for rows, columns, piece in self._jobs(job):
            self.engine.matrix(piece, out[rows, columns])

    def top_k(self, job: Job, k: int) -> Best:
        indices, scores = np.full((len(job.x), k), -1), np.empty((len(job.x), k))
        scores[:] = -np.inf if job.floors is None else job.floors[:, None]
        for rows, columns, piece in self._jobs(job):
            floors = scores[rows, -1].copy()
            found, best = map(to_host, self.engine.top_k(replace(piece, floors=floors), min(k, len(piece.y))))
            found = np.where(found < 0, found, found + columns.start)
            best = np.where(found < 0, -np.inf, best)
            indices[rows], scores[rows] = merge_top_k([(indices[rows], scores[rows]), (found, best)], k)
        return indices, scores

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        for rows, columns, piece in self._jobs(job):

            def emit_shifted(hits: Hits, top: int = rows.start, left: int = columns.start) -> None:
                emit(Hits(hits.rows.astype(np.int64) + top, hits.columns.astype(np.int64) + left, hits.scores))

            self.engine.threshold(piece, threshold, emit_shifted)

    def nearest(self, job: Job) -> Array:
        scores = np.full(len(job.y), -np.inf)
        for _, columns, piece in self._jobs(job):
            scores[columns] = np.maximum(scores[columns], to_host(self.engine.nearest(piece)))
        return scores
