"""The interface of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ..backend import Array, namespace
from . import search
from .base import FLOAT64, Job
from .hits import Best, Emit
from .matrix import fill_matrix, mirror_tile
from .tiles import Tiles

# Given a sample of scores, the values that divide each row's hits from the rest.
Cut = Callable[[Array], Array | float]


def _third_best(scores: Array) -> Array:
    """Each row's third best score, which a near copy or two do not disturb."""
    return namespace(scores).partition(scores, scores.shape[1] - 3, axis=1)[:, -3:-2]


class Engine(ABC):
    """Makes tiles of scores, and never names a metric. It overrides the reductions in which it can skip pairs."""

    mirror = staticmethod(mirror_tile)

    @abstractmethod
    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        """The job's scores, as float32 or float64."""

    def filter(self, job: Job, cut: Cut) -> Tiles:
        """The fastest tiles whose margin leaves few pairs in doubt."""
        return self.tiles(job, FLOAT64)

    def matrix(self, job: Job, out: Array) -> None:
        fill_matrix(self.tiles(job, out.dtype), out, self.mirror)

    def top_k(self, job: Job, k: int) -> Best:
        """Each row's best `k`. There are at least `k` candidates."""
        return search.find_top_k(self.filter(job, _third_best), k)

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        """Emit the pairs that score at least `threshold`: if `job.mirrored`, once each, either way round."""
        search.emit_hits(self.filter(job, lambda _: threshold), threshold, emit)

    def nearest(self, job: Job) -> Array:
        """Each row of y's best score with any row of x."""
        return search.find_nearest(self.filter(job, _third_best))
