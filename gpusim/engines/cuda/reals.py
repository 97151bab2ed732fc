"""Real vectors on a GPU: the `gemm` engine on cuBLAS, with the fused formula and few copies."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...rows import Rows, storage, to_card
from ...runtime.threads import spans
from ..base import Emit, Job
from ..gemm import Gemm
from ..gemm.matrix import mirror_tile
from ..gemm.product import Product
from . import transfers
from .formula import apply_formula
from .launch import wait
from .transfers import Tile

GEMM = Gemm(apply_formula)


class Reals:
    """The `Engine` for dense rows of any type on a GPU."""

    def matrix(self, job: Job, out: Array) -> None:
        if backend.on_device(out):
            GEMM.matrix(_settled(job), out)
        else:
            transfers.store_tiles(job, _tiles(_settled(job), out), out)

    def top_k(self, job: Job, k: int) -> tuple[Array, Array]:
        return GEMM.top_k(_settled(job), k)

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        GEMM.threshold(_settled(job), threshold, emit)


def _on_card(rows: Rows, xp: Namespace) -> Rows:
    """The rows copied once if they fit, with their scaled copy. Otherwise each tile copies its own."""
    data = storage(rows)
    return to_card(rows) if not backend.on_device(data) and backend.fits(xp, 2 * data.nbytes) else rows


def _settled(job: Job) -> Job:
    def advance(share: float) -> None:
        wait(job.xp)  # or progress would count tiles as they queue, and Ctrl-C would leave them running
        job.advance(share)

    x = _on_card(job.x, job.xp)
    return replace(job, x=x, y=x if job.is_self else _on_card(job.y, job.xp), advance=advance)


def _tiles(job: Job, out: np.ndarray) -> Iterator[Tile]:
    """The tiles of a matrix for the host. Mirrored ones are turned on the card, which does that far faster."""
    product, side = Product(job, out.dtype, apply_formula), math.isqrt(transfers.TILE_ENTRIES)
    places = [
        (rows, columns)
        for rows in spans(len(job.x), side)
        for columns in spans(len(job.y), side, rows.start if job.mirrored else 0)
    ]
    for rows, columns in places:
        scores, whole = product.scores(rows, columns, out.dtype), job.mirrored and out.ndim == 2
        if whole and rows == columns:
            mirror_tile(scores, slice(None), slice(None))
        yield Tile(rows, columns, scores, 1 / len(places))
        if whole and rows != columns:
            yield Tile(columns, rows, scores.T, 0)
