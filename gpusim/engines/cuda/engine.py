"""The `cuda` engine, which tries each kernel against the `gemm` engine before it relies on it."""

from dataclasses import replace

import numpy as np

from ...backend import Array
from ...fingerprints import Fingerprints
from ...runtime.progress import silent
from ..base import Job
from ..engine import Engine
from ..gemm import Gemm
from ..hits import Best, Emit, Hits
from ..tiles import Tiles
from .launch import same
from .reals import Reals
from .threshold import emit_hits, threshold_kernel
from .tiles import PanelTiles, matrix_kernel
from .top_k import find_top_k, top_k_kernel

FALLBACK = Reals()


def _trials(job: Job) -> tuple[Job, Job]:
    """One small job with this metric, for the card and for the host.

    It has more than a block of rows and a panel of bits, every density from empty to full, and equal rows.
    """
    dense = np.random.default_rng(0).random((150, 600)) < np.linspace(0, 1, 150)[:, None]
    dense[100:103] = dense[70]
    rows = Fingerprints.from_dense(dense[np.arange(150) * 7 % 150])
    trial = replace(job, x=rows, y=rows, is_self=True, advance=silent)
    return trial, replace(trial, xp=np)


def _check_matrix(job: Job, dtype: np.dtype) -> bool:
    trial, reference = _trials(job)
    everything, tiles = slice(0, len(trial.x)), PanelTiles(trial, dtype)
    tiles.load(everything)
    return same([tiles.scores(everything, everything)], [Gemm().tiles(reference, dtype).scores(everything, everything)])


def _check_top_k(job: Job) -> bool:
    trial, reference = _trials(job)
    return all(map(np.array_equal, find_top_k(trial, 5), Gemm().top_k(reference, 5)))


def _check_threshold(job: Job) -> bool:
    trial, reference = _trials(job)
    found: list[Hits] = []
    expected: list[Hits] = []
    emit_hits(trial, 0.5, found.append)
    Gemm().threshold(reference, 0.5, expected.append)

    def listed(parts: list[Hits]) -> list[tuple[float, ...]]:
        hits = (hit for part in parts for hit in zip(*(field.tolist() for field in part), strict=True))
        return sorted((*(sorted(pair) if trial.mirrored else pair), score) for *pair, score in hits)

    return listed(found) == listed(expected)


class Cuda(Engine):
    """Packed bits on a GPU."""

    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        usable = matrix_kernel(job, dtype).passes(job.xp, lambda: _check_matrix(job, dtype))
        return (PanelTiles if usable else FALLBACK.tiles)(job, dtype)

    def nearest(self, job: Job) -> Array:
        if not job.metric.symmetric:
            return super().nearest(job)
        return self.top_k(replace(job, x=job.y, y=job.x), 1)[1][:, 0]

    def top_k(self, job: Job, k: int) -> Best:
        usable = top_k_kernel(job).passes(job.xp, lambda: _check_top_k(job))
        return (find_top_k if usable else FALLBACK.top_k)(job, k)

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        usable = threshold_kernel(job).passes(job.xp, lambda: _check_threshold(job))
        (emit_hits if usable else FALLBACK.threshold)(job, threshold, emit)
