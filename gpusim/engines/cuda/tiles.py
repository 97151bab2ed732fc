"""Tiles of scores of packed bits."""

import numpy as np

from ...backend import Array
from ..base import Job, length, shifted
from ..tiles import Shape, Tiles, squarish
from .launch import CudaKernel
from .panels import BLOCK_SIDE, BLOCK_THREADS, Side, n_blocks, rows_per_launch, tile_arguments

# A block scores this many squares, and so reads its own rows from the L2 cache only once for all of them.
STEPS_PER_BLOCK = 8
TILE_ENTRIES = 1 << 25


def matrix_kernel(job: Job, dtype: np.dtype) -> CudaKernel:
    return CudaKernel.of("matrix", job.metric, Real=job.metric.arithmetic(dtype, job.x.shape[1]), Score=dtype)


class PanelTiles(Tiles):
    mirrors = False  # writing bounds the speed
    grain = BLOCK_SIDE

    def __init__(self, job: Job, dtype: np.dtype) -> None:
        super().__init__(job, dtype, job.xp)
        self.y_side = Side(job.y, job.xp, by_count=False)
        self.x_side = self.y_side if job.is_self else Side(job.x, job.xp, by_count=False)
        if len(self.y_side.cuts) > 1:
            self.panel_length = max(1, self.y_side.piece_rows // BLOCK_SIDE) * BLOCK_SIDE

    def load(self, panel: slice) -> None:
        (self.y,) = self.y_side.pieces([panel])

    def can_write(self, out: Array) -> bool:
        return super().can_write(out) and self.panel_length >= len(self.job.y)

    def shape(self, in_place: bool = False) -> Shape:
        if not in_place:
            return squarish(self, TILE_ENTRIES)
        height = rows_per_launch(self.xp, len(self.job.y), self.y_side.depth)
        return max(1, min(height, self.x_side.piece_rows + BLOCK_SIDE - 1) // BLOCK_SIDE) * BLOCK_SIDE, len(self.job.y)

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        (x,), y = self.x_side.pieces([rows]), self.y
        splits = -(-n_blocks(length(columns)) // STEPS_PER_BLOCK)
        matrix_kernel(self.job, out.dtype).launch(
            self.xp,
            n_blocks(length(rows)) * splits,
            BLOCK_THREADS,
            **tile_arguments(self.job, x, y, shifted(rows, -x.start)),
            first_column=columns.start - y.start,
            end_column=columns.stop - y.start,
            splits=splits,
            condensed=out.ndim == 1,
            out=out,
        )

    def write_condensed(self, rows: slice, columns: slice, out: Array) -> None:
        (self.write if self.can_write(out) else super().write_condensed)(rows, columns, out)
