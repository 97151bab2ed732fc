"""Packed bits on a card: their layout, their matrix and their search, all on the product of kernels/tile.cuh."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...fingerprints import Fingerprints, bits
from ...rows import Rows
from ...runtime.cards import current_card
from ...tiles.job import Job, length, shifted
from ...tiles.stream import Shape
from ..counts import COMMON_BITS
from .checks import tiles_are_right
from .launch import CudaKernel, formula_struct, region_struct
from .search import BLOCK_SIDE, Keeper, KeeperName, Search, n_blocks, strip_height
from .sides import PIECE_BYTES, Piece, Pieces
from .tiles import PieceTiles, Sums

BLOCK_THREADS, WARPS_ACROSS, PANEL_WORDS = 256, 2, 4  # as in kernels/tile.cuh
# A block of a matrix scores this many squares, and so reads its own rows from the L2 cache only once for all of them.
STEPS_PER_BLOCK = 8
# Pruning makes a search's blocks uneven, so there are many more of them than run at once.
BLOCKS_PER_MULTIPROCESSOR = 32
NO_COUNTS = dict.fromkeys(("indptr", "keys", "values"))
UINT16, INT32 = np.dtype(np.uint16), np.dtype(np.int32)

ARRANGE = CudaKernel("arrange")


@dataclass(frozen=True)
class Panels(Piece):
    """Bits in the layout of kernels/layout.cuh."""

    bits: Array
    set_bits: Array
    totals: Array
    ids: Array
    depth: int  # panels to a row
    counts: dict[str, Any]  # the `CountRows` that these bits are a sketch of, if any

    @property
    def order(self) -> Array:
        return self.ids

    def as_y(self) -> dict[str, Any]:
        rows = {"set_bits": self.set_bits, "totals": self.totals, "ids": self.ids}
        return {"bits": self.bits, "first": 0, "depth": self.depth, **rows}

    def as_x(self, rows: slice) -> dict[str, Any]:
        """`as_y`, but with a copy of the blocks that hold these rows, in the layout for x."""
        parts = self.bits[rows.start // BLOCK_SIDE : n_blocks(rows.stop)].view(np.uint32).reshape(-1, 2, 2)
        return self.as_y() | {"bits": parts.swapaxes(1, 2).copy().reshape(-1).view(np.uint64), "first": rows.start}


def row_bytes(n_bits: int) -> int:
    return 8 * PANEL_WORDS * -(-bits.n_words(n_bits) // PANEL_WORDS)


def arrange(
    words: Array, set_bits: Array, totals: Array, start: int, order: Array | None, counts: dict[str, Any] = NO_COUNTS
) -> Panels:
    xp, (n_rows, n_words), n_padded = backend.namespace(words), words.shape, n_blocks(len(words)) * BLOCK_SIDE
    depth = -(-n_words // PANEL_WORDS)
    panels = xp.empty((n_blocks(n_rows), BLOCK_SIDE * depth * PANEL_WORDS), np.uint64)
    facts = xp.empty((3, n_padded), np.int32)
    given = {"words": words, "set_bits": set_bits, "totals": totals, "n_rows": n_rows, "n_words": n_words}
    ARRANGE.launch_each(
        xp, panels.size, **given, order=order, depth=depth, panels=panels, facts=facts, n_padded=n_padded
    )
    return Panels(start, n_rows, panels, facts[0], facts[1], facts[2], depth, counts)


def order_by(totals: Array) -> Array | None:
    """None stands for the order that the rows have."""
    return totals.argsort() if len(totals) > 1 else None


def _lay_out(rows: Fingerprints, start: int, by_total: bool) -> Panels:
    return arrange(rows.words, rows.counts, rows.counts, start, order_by(rows.counts) if by_total else None)


def _side(rows: Rows, xp: Namespace, by_total: bool) -> Pieces[Panels]:
    return Pieces(rows, xp, partial(_lay_out, by_total=by_total), row_bytes(rows.shape[1]), ("panels", by_total))


def _strip_height(xp: Namespace, n_columns: int, n_bits: int) -> int:
    copied = min(strip_height(xp, "bits", n_columns, n_bits), PIECE_BYTES // row_bytes(n_bits))  # by `as_x`
    return backend.n_that_fit(xp, copied, 2 * row_bytes(n_bits))


def matrix_kernel(job: Job, dtype: np.dtype) -> CudaKernel:
    types = {"Real": job.metric.arithmetic(dtype, job.x.shape[1]), "Score": dtype}
    return CudaKernel.of("matrix", job.metric, **types, BIT_PRODUCT=current_card(job.xp).has_bit_product)


class PanelTiles(PieceTiles[Panels]):
    mirrors = False  # the speed is that of writing to memory, so copying a score saves nothing
    on_bits = True

    def __init__(self, job: Job, dtype: np.dtype) -> None:
        y_side = _side(job.y, job.xp, by_total=False)
        super().__init__(job, dtype, y_side if job.is_self else _side(job.x, job.xp, by_total=False), y_side)

    @staticmethod
    def works(job: Job, dtype: np.dtype) -> bool:
        return matrix_kernel(job, dtype).passes(job.xp, partial(tiles_are_right, job, partial(PanelTiles, dtype=dtype)))

    def can_write(self, out: Array) -> bool:
        return super().can_write(out) and self.panel_length >= len(self.job.y)

    def shape(self, in_place: bool = False) -> Shape:
        if not in_place:
            return super().shape()
        height = _strip_height(self.xp, len(self.job.y), self.job.x.shape[1])
        return max(1, min(height, self.x_side.piece_rows + BLOCK_SIDE - 1) // BLOCK_SIDE) * BLOCK_SIDE, len(self.job.y)

    def _launch(self, kernel: CudaKernel, rows: slice, columns: slice, out: Array) -> Sums:
        (x,), y = self.x_side.pieces([rows]), self.y
        rows, columns = shifted(rows, -x.start), shifted(columns, -y.start)
        splits = -(-n_blocks(length(columns)) // STEPS_PER_BLOCK)
        kernel.launch(
            self.xp,
            n_blocks(length(rows)) * splits,
            BLOCK_THREADS,
            x=x.as_x(rows),
            y=y.as_y(),
            region=region_struct(rows, columns),
            splits=splits,
            formula=formula_struct(self.job.metric, self.job.x.shape[1]),
            condensed=out.ndim == 1,
            out=out,
        )
        return out, x.totals[rows], y.totals[columns]

    def write(self, rows: slice, columns: slice, out: Array) -> None:
        self._launch(matrix_kernel(self.job, out.dtype), rows, columns, out)

    def write_condensed(self, rows: slice, columns: slice, out: Array) -> None:
        (self.write if self.can_write(out) else super().write_condensed)(rows, columns, out)

    def sum_types(self) -> tuple[np.dtype, np.dtype, np.dtype] | None:
        works = self.works(replace(self.job, metric=COMMON_BITS), UINT16)
        return (UINT16, INT32, self.job.metric.arithmetic(self.dtype, self.job.x.shape[1])) if works else None

    def sums(self, rows: slice, columns: slice) -> Sums:
        common = self.xp.empty((length(rows), length(columns)), UINT16)
        return self._launch(matrix_kernel(replace(self.job, metric=COMMON_BITS), UINT16), rows, columns, common)


class BitSearch(Search[Panels]):
    min_lists = WARPS_ACROSS
    is_sketched = False

    @property
    def n_bits(self) -> int:
        return self.job.x.shape[1]

    def kernel(self, keeper: KeeperName) -> CudaKernel:
        macros = {"BIT_PRODUCT": current_card(self.xp).has_bit_product, "SKETCHED": self.is_sketched}
        return CudaKernel.of("search_bits", self.job.metric, not self.is_sketched, Keeper=keeper, **macros)

    def side(self, rows: Rows) -> Pieces[Panels]:
        return _side(rows, self.xp, by_total=True)

    def strip_height(self, n_columns: int) -> int:
        return _strip_height(self.xp, n_columns, self.n_bits)

    def n_lists(self, n_rows: int, n_columns: int, most: int) -> int:
        wanted = -(-BLOCKS_PER_MULTIPROCESSOR * current_card(self.xp).multiprocessors // n_blocks(n_rows))
        return WARPS_ACROSS * max(1, min(wanted, n_blocks(n_columns), most // WARPS_ACROSS))

    def scan(self, x: Panels, y: Panels, rows: slice, columns: slice, pairs: int, keeper: Keeper) -> None:
        splits = keeper.n_lists // WARPS_ACROSS
        self.kernel(keeper.name).launch(
            self.xp,
            n_blocks(length(rows)) * splits,
            BLOCK_THREADS,
            x=x.as_x(rows),
            y=y.as_y(),
            x_counts=x.counts,
            y_counts=y.counts,
            region=region_struct(rows, columns, pairs),
            splits=splits,
            formula=self.formula,
            keeper=keeper.struct,
        )
