"""Rows, formula and reduction meet here.

An `Engine` turns a `Job`, which is two sets of rows and a formula, into `Tiles` of scores. Reductions `walk` those:
`matrix` and `search` do, and so does any caller of `reduce`. An engine that can skip pairs has searches of its own.

`gemm` serves every input on either array module, and is the reference for the others. `cpu` and `cuda` are the same
product for packed bits. `choice` picks one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..backend import Array, to_host
from ..rows import Vectors
from ..runtime.progress import part
from .base import FLOAT32, Job
from .choice import plain_reals, run
from .gemm import Gemm
from .hits import Best, Emit, Hits
from .placing import place
from .tiles import Tiles, walk

__all__ = ["Gemm", "Hits", "Job", "Tiles", "check_values", "place", "walk"]

Result = TypeVar("Result")


def _parts(job: Job) -> Iterator[tuple[slice, slice, Job]]:
    """For each pair of the two sides' `parts`: the rows and the columns that it covers, and its job."""
    for rows, x in job.x.parts():
        for columns, y in job.y.parts():
            yield (
                rows,
                columns,
                replace(job, x=x, y=y, advance=part(job.advance, len(x) * len(y) / len(job.x) / len(job.y))),
            )


def check_values(job: Job) -> None:
    """Raise now, with the user's row numbers, for values that a product would refuse. A side may be empty."""
    for rows in (job.x,) if job.is_self else (job.x, job.y):
        if isinstance(rows, Vectors) and len(rows) and not rows.all_bits:
            plain_reals(alone := replace(job, x=rows, y=rows, is_self=True)).tiles(alone, FLOAT32)


def fill(job: Job, out: Array) -> None:
    """Fill `out`, which is float32 or float64. A 1-D `out` takes the upper triangle, in SciPy's condensed order."""
    if job.is_self or not (job.x.is_in_parts or job.y.is_in_parts):
        return run(job, out.dtype.char, lambda engine: engine.matrix(job, out))
    for rows, columns, block in _parts(job):
        fill(block, out[rows, columns])
    return None


def reduce(job: Job, dtype: np.dtype, reduction: Callable[[Tiles], Result]) -> Result:
    """`reduction` of the job's tiles. It starts again if a kernel does not compile."""
    return run(job, dtype.char, lambda engine: reduction(engine.tiles(job, dtype)))


def top_k(job: Job, k: int) -> Best:
    """Each row's best `k`, on the host or on `job.xp`. There are at least `k` candidates."""
    indices, scores = run(job, "top k", lambda engine: engine.top_k(job, k))
    job.metric.require_finite(scores)
    return indices, scores


def threshold(job: Job, least: float, emit: Emit) -> None:
    """Emit the pairs that score at least `least`: if `job.mirrored`, once each, either way round."""

    def checked(hits: Hits) -> None:
        job.metric.require_finite(hits.scores)
        emit(hits)

    run(job, "threshold", lambda engine: engine.threshold(job, least, checked))


def nearest(job: Job, n_pairs: int | None = None) -> Array:
    """Each row of y's best score with any row of x. `n_pairs` counts those of the calls that will follow too."""
    if job.y.is_in_parts:
        scores = np.full(len(job.y), -np.inf)
        for _, columns, block in _parts(job):
            scores[columns] = np.maximum(scores[columns], to_host(nearest(block, n_pairs)))
        return scores
    scores = run(job, "nearest", lambda engine: engine.nearest(job), n_pairs)
    job.metric.require_finite(scores)
    return scores
