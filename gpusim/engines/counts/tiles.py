"""Counts on any engine: its tiles of the head's common bits, plus the tail, and then the formula."""

from dataclasses import replace
from functools import partial

import numpy as np

from ... import backend
from ...backend import Array
from ...fingerprints import CountFingerprints, Fingerprints, bits
from ...metrics import NamedMetric, Value
from ...rows import Rows, Vectors
from ...rows.counted import as_values
from ...runtime.threads import checkpoint
from ..base import FLOAT64, MAX_BITS, Job, length
from ..engine import Engine
from ..gemm import Gemm
from ..gemm.steps import Steps
from ..tiles import Shape, Tiles
from .tails import LIST, POSITION_MASK, Index, Lists, Lookups

HOST_MATCHES, DEVICE_MATCHES = 1 << 17, 1 << 24  # handled at a time


def _common(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return xy


COMMON_BITS = NamedMetric("common bits", _common, single_division=True)
COMMON_BITS.bounds = (0.0, float(MAX_BITS))


def _of_bits(rows: Rows) -> CountFingerprints:
    if isinstance(rows, Vectors) and rows.is_sparse:
        return CountFingerprints.from_dense(rows.data)
    parts = (rows[span] for span in bits.row_chunks(rows.anchor, rows.shape[1]))
    return CountFingerprints.concatenate(CountFingerprints.from_dense(np.asarray(part)) for part in parts)


def counted(job: Job) -> tuple[CountFingerprints, CountFingerprints]:
    """The sides of a job that is `on_counts`, with sparse bits as counts of 1."""
    x, y = (
        rows if isinstance(rows, CountFingerprints) else rows.prepared("counted", _of_bits) for rows in (job.x, job.y)
    )
    return x, y


def _indexed(library: CountFingerprints) -> tuple[Index, Fingerprints, Lists]:
    """The head and the lists stay where the rows live."""
    heads: list[Fingerprints] = []
    index = Index(library.to("cpu"), np.arange(len(library)), lambda _, head: heads.append(head))
    xp = backend.namespace(library.anchor)
    return (
        index,
        Fingerprints.concatenate(heads).to(library.device),
        Lists(*(backend.move(field, xp) for field in index.lists)),
    )


class CountTiles(Tiles):
    def __init__(self, job: Job, dtype: np.dtype, engine: Engine, steps: Steps) -> None:
        super().__init__(job, dtype, job.xp)
        x, y = counted(job)
        index, head, lists = y.prepared("index", _indexed)
        queries, move = index.queries(x), partial(backend.move, xp=job.xp)
        self.heads = engine.tiles(replace(job, x=queries.head, y=head, is_self=False, metric=COMMON_BITS), FLOAT64)
        self.calls_blas, self.grain, self.panel_length = (
            self.heads.calls_blas,
            self.heads.grain,
            self.heads.panel_length,
        )
        self.lists, self.lookups = Lists(*map(move, lists)), Lookups(*map(move, queries.lookups))
        self.xx, self.yy = (move(rows.counts).astype(np.float64) for rows in (x, y))
        self.steps = steps

    def shape(self, in_place: bool = False) -> Shape:
        return self.heads.shape()

    def load(self, panel: slice) -> None:
        self.heads.load(panel)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        self._add_tails(rows, columns, xy := self.heads.scores(rows, columns))
        self.steps.apply(self.job.metric, xy, self.xx[rows], self.yy[columns], max(1, self.job.x.shape[1]), out)

    def _add_tails(self, rows: slice, columns: slice, xy: Array) -> None:
        xp, (places, counts), indptr = self.xp, self.lists, self.lookups.indptr[rows.start : rows.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        if not length(entries):
            return
        lists = places[self.lookups.starts[entries]] >> LIST << LIST
        starts, stops = (places.searchsorted(lists + np.uint64(edge)) for edge in (columns.start, columns.stop))
        ends = (stops - starts).cumsum()
        row_starts = (indptr.searchsorted(xp.arange(entries.start, entries.stop), "right") - 1) * length(columns)
        n_matches, step = int(ends[-1]), HOST_MATCHES if xp is np else backend.card_chunk(xp, DEVICE_MATCHES, 96)
        for first in range(0, n_matches, step):
            checkpoint()
            matches = xp.arange(first, min(first + step, n_matches))
            entry = ends.searchsorted(matches, "right")
            listed = matches + (stops - ends)[entry]
            targets = row_starts[entry] + ((places[listed] & POSITION_MASK).astype(np.int64) - columns.start)
            shared = xp.minimum(counts[listed], self.lookups.values[entries][entry])
            xp.add.at(xy.reshape(-1), targets, shared.astype(np.float64))


class OnCounts(Engine):
    """An engine for bits, and the steps that apply a formula beside it, as an engine for counts."""

    def __init__(self, engine: Engine, steps: Steps) -> None:
        self.engine, self.steps = engine, steps

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        if job.multiplies_counts:
            x, y = as_values(*counted(job))
            return Gemm().tiles(replace(job, x=x, y=y), dtype)
        return CountTiles(job, dtype, self.engine, self.steps)
