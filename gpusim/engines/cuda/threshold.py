"""Threshold search on packed bits."""

import numpy as np

from ..base import Job, length
from ..hits import Emit, Hits
from .launch import CudaKernel, multiprocessors
from .panels import (
    BLOCK_SIDE,
    BLOCK_THREADS,
    Panels,
    block_spans,
    n_blocks,
    piece_pairs,
    rows_per_launch,
    tile_arguments,
)

ALL_PAIRS, NOT_OWN, UPPER_TRIANGLE = range(3)  # as in kernels/threshold.cu
BATCH_HITS = 1 << 23  # at least a block's square
# Pruning makes blocks uneven, so there are many more of them than run at once.
BLOCKS_PER_MULTIPROCESSOR = 32

Region = tuple[slice, slice]


def threshold_kernel(job: Job) -> CudaKernel:
    return CudaKernel.of("threshold", job.metric, Real=np.float64)


def emit_hits(job: Job, threshold: float, emit: Emit) -> None:
    """`Engine.threshold`. A region whose hits overflow the batch is searched again in parts."""
    capacity = min(len(job.x) * len(job.y), BATCH_HITS)
    batch = Hits(*(job.xp.empty(capacity, dtype) for dtype in (np.int32, np.int32, np.float64)))
    for x, y, share in piece_pairs(job, triangle=job.mirrored):
        pairs = ALL_PAIRS if not (job.is_self and x is y) else UPPER_TRIANGLE if job.mirrored else NOT_OWN
        strips = [
            (rows, slice(rows.start if pairs == UPPER_TRIANGLE else 0, len(y)))
            for rows in block_spans(len(x), rows_per_launch(job.xp, len(y), y.depth))
        ]
        waiting = _weighted(strips, share)
        while waiting:
            region, weight = waiting.pop()
            n_hits = _search(job, x, y, region, pairs, threshold, batch)
            if n_hits > capacity:
                waiting += _weighted(_quarters(*region), weight)
                continue
            if n_hits:
                rows, columns, scores = batch.take(slice(n_hits))
                emit(Hits(rows + np.int64(x.start), columns + np.int64(y.start), scores.copy()))
            job.advance(weight)


def _weighted(regions: list[Region], share: float) -> list[tuple[Region, float]]:
    areas = [length(rows) * length(columns) for rows, columns in regions]
    scale = share / sum(areas)
    return [(region, area * scale) for region, area in zip(regions, areas, strict=True)]


def _quarters(rows: slice, columns: slice) -> list[Region]:
    def cut(span: slice) -> list[slice]:
        return block_spans(span.stop, -(-n_blocks(length(span)) // 4) * BLOCK_SIDE, span.start)

    if length(rows) > BLOCK_SIDE:
        return [(part, columns) for part in cut(rows)]
    return [(rows, part) for part in cut(columns)]


def _search(job: Job, x: Panels, y: Panels, region: Region, pairs: int, floor: float, batch: Hits) -> int:
    """Fill `batch` with the region's hits. Returns their number, or any above the batch's size."""
    xp, (rows, columns) = job.xp, region
    height = n_blocks(length(rows))
    splits = min(-(-BLOCKS_PER_MULTIPROCESSOR * multiprocessors(xp) // height), n_blocks(length(columns)))
    n_hits = xp.zeros(1, np.uint64)
    threshold_kernel(job).launch(
        xp,
        height * splits,
        BLOCK_THREADS,
        **tile_arguments(job, x, y, rows),
        **batch._asdict(),
        x_ids=x.ids,
        y_ids=y.ids,
        first_column=columns.start,
        end_column=columns.stop,
        splits=splits,
        pairs=pairs,
        floor=floor,
        capacity=len(batch.rows),
        n_hits=n_hits,
    )
    return n_hits.item()
