"""Runs a job: chooses its device and its engine, and hands it over.

The plain engine of `gemm.py` serves every job. An accelerator takes over where it has a kernel that is worth loading.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TypeVar

import numpy as np

from . import backend
from .accelerators.counts import OnCounts
from .accelerators.file_planes import FilePlanes
from .backend import Array, Cost, DeviceOption, Placement, to_host
from .fingerprints import CountFingerprints
from .gemm import Gemm
from .rows import Operands, Vectors
from .runtime import jit, pricing
from .runtime.cards import Arithmetic, Card
from .runtime.progress import part
from .runtime.threads import get_num_threads
from .tiles.engine import Engine
from .tiles.hits import Best, Emit, Hits
from .tiles.job import FLOAT32, MAX_BITS, MAX_HALF_WIDTH, Job
from .tiles.matrix import fill_matrix
from .tiles.stream import Tiles, walk

__all__ = ["Hits", "Job", "Tiles", "walk"]

Result = TypeVar("Result")

PLAIN = Gemm()
FORMULA_PASSES = 4  # NumPy's passes over a tile, for a typical formula
CALLS_PER_JOB = 50  # the calls to NumPy in a small job
TYPICAL_COUNT_BITS = 2048  # count fingerprints cost about as much as this many bits
BIT_KERNEL_SPEEDUP = 100  # over a GEMM of the unpacked bits
FEW_QUERIES = 16
# Turning a saved library's planes back into rows, as a GPU needs them, takes as long as copying them this many times.
READ_ROWS_COST = 6


def fill(job: Job, out: Array) -> None:
    """Fill `out`, which is float32 or float64. A 1-D `out` takes the upper triangle, in SciPy's condensed order."""
    if not job.is_self and (job.x.is_in_parts or job.y.is_in_parts):
        for rows, columns, block in _parts(job):
            fill(block, out[rows, columns])
        return
    for engine, attempt in _choices(job, out.dtype.char):
        with attempt:
            fill_matrix(engine.tiles(job, out.dtype), out, engine.mirror)
            return


def reduce(job: Job, dtype: np.dtype, reduction: Callable[[Tiles], Result]) -> Result:
    """`reduction` of the job's tiles. It starts again if a kernel does not compile."""
    return _run(job, dtype.char, lambda engine: reduction(engine.tiles(job, dtype)))


def top_k(job: Job, k: int) -> Best:
    """Each row's best `k`, on the host or on `job.xp`. There are at least `k` candidates."""
    indices, scores = _run(job, "top k", lambda engine: engine.top_k(job, k))
    job.metric.require_finite(scores)
    return indices, scores


def threshold(job: Job, least: float, emit: Emit) -> None:
    """Emit the pairs that score at least `least`: if `job.mirrored`, once each, either way round."""

    def checked(hits: Hits) -> None:
        job.metric.require_finite(hits.scores)
        emit(hits)

    _run(job, "threshold", lambda engine: engine.threshold(job, least, checked))


def nearest(job: Job, n_pairs: int | None = None) -> Array:
    """Each row of y's best score with any row of x. `n_pairs` counts those of the calls that will follow too."""
    if job.y.is_in_parts:
        scores = np.full(len(job.y), -np.inf)
        for _, columns, block in _parts(job):
            scores[columns] = np.maximum(scores[columns], to_host(nearest(block, n_pairs)))
        return scores
    scores = _run(job, "nearest", lambda engine: engine.nearest(job), n_pairs)
    job.metric.require_finite(scores)
    return scores


def check_values(job: Job) -> None:
    """Raise now, with the user's row numbers, for values that a product would refuse. A side may be empty."""
    for rows in (job.x,) if job.is_self else (job.x, job.y):
        if isinstance(rows, Vectors) and len(rows) and not rows.all_bits:
            alone = replace(job, x=rows, y=rows, is_self=True)
            on_card = job.xp is not np and rows.device == "cuda"
            (_accelerator("cuda")(alone, "reals") if on_card else PLAIN).tiles(alone, FLOAT32)


def _parts(job: Job) -> Iterator[tuple[slice, slice, Job]]:
    """For each pair of the two sides' `parts`: the rows and the columns that it covers, and its job."""
    for rows, x in job.x.parts():
        for columns, y in job.y.parts():
            advance = part(job.advance, len(x) * len(y) / len(job.x) / len(job.y))
            yield rows, columns, replace(job, x=x, y=y, advance=advance)


# ---- Which engine


def _run(job: Job, reduction: str, task: Callable[[Engine], Result], n_pairs: float | None = None) -> Result:
    for engine, attempt in _choices(job, reduction, n_pairs):
        with attempt:
            return task(engine)
    raise AssertionError("the last choice needs no kernel")


def _choices(
    job: Job, reduction: str, n_pairs: float | None = None
) -> Iterator[tuple[Engine, AbstractContextManager[object]]]:
    """The engines to try for a job that scores `n_pairs` (by default, all), fastest first.

    Each comes with the context to try it in, which passes on to the next if a kernel does not compile.
    """
    kind, is_search = _kind_of(job), reduction in ("top k", "threshold")
    if job.xp is not np and not job.is_sparse:
        yield _accelerator("cuda")(job, kind), nullcontext()
        return
    n_pairs = len(job.x) * len(job.y) / (1 + job.mirrored) if n_pairs is None else n_pairs
    # Without kernels, sparse bits are faster in SciPy's product than as counts.
    plain: Engine = OnCounts(PLAIN) if isinstance(job.x, CountFingerprints) else PLAIN
    seconds, has_kernels = _plain_seconds(job, kind, n_pairs), True
    if job.reads_planes:
        on_file = FilePlanes.seconds(job, is_search, n_pairs)
        if on_file < _plain_seconds(job, "bits", n_pairs) or (is_search and job.y.is_in_parts):
            plain, seconds = FilePlanes(), on_file
            has_kernels = kind == "bits" and (is_search or len(job.x) > FEW_QUERIES)  # others read the whole file
    kernels = kind, reduction, job.metric.expression, is_search and job.reads_planes
    if has_kernels and pricing.worth_compiling(kernels, seconds, job.metric.is_custom):
        engine_for = None
        with pricing.FallingBack(kernels):
            engine_for = _accelerator("cpu")
        if engine_for:
            yield engine_for(job, kind), pricing.FallingBack(kernels)
    yield plain, nullcontext()


def _kind_of(job: Job) -> str:
    """Which kernels could serve the job: those for "bits", for "counts", or for "reals", which take anything."""
    if job.on_bits:
        return "bits" if 0 < job.x.shape[1] <= MAX_BITS and job.metric.compilable else "reals"
    return "counts" if job.on_counts else "reals"


def _plain_seconds(job: Job, kind: str, n_pairs: float) -> float:
    """The part of the plain engine's time that kernels would save."""
    width, formula = TYPICAL_COUNT_BITS if kind == "counts" else job.x.shape[1], FORMULA_PASSES * n_pairs
    if kind != "reals":  # all of it, with unpacking the bits
        unpacking = (len(job.x) + len(job.y)) * width / 2
        return pricing.estimate(products=n_pairs * width, elements=formula + unpacking, calls=CALLS_PER_JOB)
    if isinstance(job.y, Vectors) and not job.is_sparse:  # kernels read the rows once, and filter in integers
        reading = len(job.y) * width / (8 if job.y.data.dtype.char in "fd" else 1)  # other types must be converted
        return pricing.estimate(products=n_pairs * width / 3, elements=formula + reading)
    return pricing.estimate(elements=formula)


@cache
def _accelerator(name: str) -> Callable[[Job, str], Engine]:
    """The `engine_for` of "cpu" or "cuda". They are imported on first use, since Numba takes long to import."""
    with jit.importing_kernels() if name == "cpu" else nullcontext():
        return import_module(f"{__package__}.accelerators.{name}").engine_for


# ---- Which device


def place(
    device: DeviceOption,
    operands: Operands,
    result_bytes: int = 0,
    n_pairs: int | None = None,
    dtype: np.dtype | None = None,
) -> Placement:
    """Where to compare the operands, given the size of the result and the pairs scored (by default, all).

    `dtype` is that of the scores if the job needs every one, and None for a search.
    """
    x, y = operands.x, operands.y
    if (engine := pricing.engine_name()) in ("cpu", "cuda") and backend.device_name(device) == "auto":
        device = engine
    n_scored = x.shape[0] * y.shape[0] if n_pairs is None else n_pairs
    if pricing.estimate(products=n_scored * x.shape[1]) <= backend.GPU_CALL_SECONDS:  # too small for any card
        return backend.place(device, x.anchor, y.anchor)
    job = Job(x, y, operands.is_self, operands.metric)
    width = TYPICAL_COUNT_BITS if job.on_counts else x.shape[1]
    seconds = 0 if job.is_sparse else pricing.estimate(products=n_scored * width)
    seconds /= BIT_KERNEL_SPEEDUP if job.on_bits or job.on_counts else 1
    seconds /= get_num_threads() if seconds > backend.GPU_CALL_SECONDS else 1

    def card_seconds(card: Card) -> float:
        return card.seconds(_card_arithmetic(job, dtype if card.runs_cuda else operands.dtype), n_scored, width)

    copied = x.nbytes + y.nbytes * (READ_ROWS_COST if job.reads_planes else 1) + result_bytes
    held = x.nbytes + y.nbytes * (not job.is_self)
    return backend.place(device, x.anchor, y.anchor, cost=Cost(seconds, card_seconds, copied, held))


def _card_arithmetic(job: Job, dtype: np.dtype | None) -> Arithmetic:
    """The product that a GPU would use, for scores of `dtype` or, with None, for a search."""
    if _kind_of(job) != "reals":
        return "bits"
    if dtype is None and job.x.shape[1] <= MAX_HALF_WIDTH and job.metric.compilable and not job.metric.masked:
        return "float16"
    is_narrow = all(rows.anchor.dtype in (np.float16, np.float32) for rows in (job.x, job.y))
    allows_float32 = job.metric.bounded or (job.metric.unscaled and not job.metric.is_distance)
    return "float32" if job.on_bits or (is_narrow and allows_float32 and dtype != np.float64) else "float64"
