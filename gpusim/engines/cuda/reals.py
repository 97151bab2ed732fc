"""Real vectors on a GPU: the `gemm` engine on cuBLAS, with the fused formula and few copies."""

from dataclasses import replace

import numpy as np

from ... import backend
from ...backend import Namespace
from ...rows import Rows
from ..base import Job
from ..engine import Cut
from ..gemm import Gemm, Product
from .formula import KernelSteps


def _on_card(rows: Rows, xp: Namespace) -> Rows:
    """The rows copied once if they fit, with their scaled copy. Otherwise each tile copies its own."""
    return rows.to("cuda") if not backend.on_device(rows.anchor) and backend.fits(xp, 2 * rows.nbytes) else rows


def _settled(job: Job) -> Job:
    x = _on_card(job.x, job.xp)
    return replace(job, x=x, y=x if job.is_self else _on_card(job.y, job.xp))


class Reals(Gemm):
    steps = KernelSteps()

    def tiles(self, job: Job, dtype: np.dtype, for_search: bool = False) -> Product:
        return super().tiles(_settled(job), dtype, for_search)

    def filter(self, job: Job, cut: Cut) -> Product:
        return super().filter(_settled(job), cut)
