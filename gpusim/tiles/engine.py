"""The interface of an engine, with the plain form of each step that an accelerator may override."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ..backend import Array, card_chunk, namespace
from ..metrics import Metric
from ..runtime.threads import spans
from . import search
from .hits import Best, Emit
from .job import FLOAT64, Job
from .matrix import mirror_tile
from .stream import Tiles

# Given a sample of scores, the values that divide each row's hits from the rest.
Cut = Callable[[Array], Array | float]
Apply = Callable[[Metric, Array, Array, Array, int, Array], None]


def apply_formula(metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
    """Set out[i, j] to the score of xy[i, j], xx[i] and yy[j], computed in the dtype of xx and yy.

    `out` may be `xy` on a GPU, or a tile of a larger matrix on the host; the other arrays are C-contiguous.
    """
    xp = namespace(xy)
    step = 1 << 15 if xp is np else card_chunk(xp, min(xy.size, 1 << 22), 64)  # on the host, it fits the cache
    for rows in spans(len(xx), step // len(yy)):
        with np.errstate(over="ignore"):  # a user's score may not fit float32, which is refused later
            out[rows] = metric.clipped(xy[rows].astype(xx.dtype, copy=False), xx[rows, None], yy, n)


def _third_best(scores: Array) -> Array:
    """Each row's third best score, which a near copy or two do not disturb."""
    return namespace(scores).partition(scores, scores.shape[1] - 3, axis=1)[:, -3:-2]


class Engine(ABC):
    """Makes tiles of scores for any metric. A subclass overrides the searches in which it can skip pairs."""

    apply = staticmethod(apply_formula)
    mirror = staticmethod(mirror_tile)

    @abstractmethod
    def tiles(self, job: Job, dtype: np.dtype) -> Tiles:
        """The job's scores, as float32 or float64."""

    def filter(self, job: Job, cut: Cut) -> Tiles:
        """The fastest tiles that are precise enough to rule out nearly all pairs that are not hits."""
        return self.tiles(job, FLOAT64)

    def top_k(self, job: Job, k: int) -> Best:
        """Each row's best `k`. There are at least `k` candidates."""
        return search.find_top_k(self.filter(job, _third_best), k)

    def threshold(self, job: Job, threshold: float, emit: Emit) -> None:
        """Emit the pairs that score at least `threshold`: if `job.mirrored`, once each, either way round."""
        search.emit_hits(self.filter(job, lambda _: np.float64(threshold)), threshold, emit)

    def nearest(self, job: Job) -> Array:
        """Each row of y's best score with any row of x."""
        return search.find_nearest(self.filter(job, _third_best))
