"""Where a job runs: on the CPU, or on a GPU."""

import numpy as np

from .. import backend
from ..backend import Cost, DeviceOption, Placement
from ..cards import Card, Product
from ..rows import Operands
from ..runtime import pricing
from ..runtime.threads import get_num_threads
from .base import MAX_BITS, MAX_HALF_WIDTH, Job

# Rough costs of one multiply-add on one core, in seconds.
GEMM_PER_PRODUCT, PLANES_PER_PRODUCT = 2e-11, 2e-13
# Turning a saved library's planes back into rows, as a GPU needs them, takes as long as copying them this many times.
READ_ROWS_COST = 6
BITS_PER_COUNTED_ROW = 2048  # comparing two count fingerprints costs about as much as this many bits


def _card_product(job: Job, dtype: np.dtype | None) -> Product:
    """The arithmetic that a GPU would use, for scores of `dtype` or, with None, for a search."""
    if job.on_counts or (job.on_bits and job.x.shape[1] <= MAX_BITS and job.metric.compilable):
        return "bits"
    if dtype is None and job.x.shape[1] <= MAX_HALF_WIDTH and job.metric.compilable and not job.metric.masked:
        return "float16"
    is_narrow = all(rows.anchor.dtype in (np.float16, np.float32) for rows in (job.x, job.y))
    return "float32" if job.on_bits or (is_narrow and dtype != np.float64 and job.metric.bounded) else "float64"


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
    if n_scored * x.shape[1] * GEMM_PER_PRODUCT <= backend.GPU_CALL_SECONDS:  # too small to be worth an estimate
        return backend.place(device, x.anchor, y.anchor)
    job = Job(x, y, operands.is_self, operands.metric)
    width = BITS_PER_COUNTED_ROW if job.on_counts else x.shape[1]
    per_product = PLANES_PER_PRODUCT if job.on_bits or job.on_counts else 0 if job.is_sparse else GEMM_PER_PRODUCT
    seconds = n_scored * width * per_product
    if seconds > backend.GPU_CALL_SECONDS:
        seconds /= get_num_threads()

    def card_seconds(card: Card) -> float:
        return card.seconds(_card_product(job, dtype if card.runs_cuda else operands.dtype), n_scored, width)

    copied = x.nbytes + y.nbytes * (READ_ROWS_COST if job.reads_planes else 1) + result_bytes
    held = x.nbytes + y.nbytes * (not job.is_self)
    return backend.place(device, x.anchor, y.anchor, cost=Cost(seconds, card_seconds, copied, held))
