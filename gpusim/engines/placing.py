"""Where a job runs: on the CPU, or on a GPU."""

from .. import backend
from ..backend import DeviceOption, Placement
from ..rows import Operands
from ..runtime import pricing
from ..runtime.threads import get_num_threads
from .base import Job

# Rough single-core costs in seconds.
GEMM_PER_PRODUCT, PLANES_PER_PRODUCT = 2e-11, 2e-13
# Turning a saved library's planes back into rows, as a GPU needs them, takes as long as copying them this many times.
READ_ROWS_COST = 6
HEAD_BITS = 2048  # typical, for count fingerprints


def place(device: DeviceOption, operands: Operands, result_bytes: int = 0, n_pairs: int | None = None) -> Placement:
    """Where to compare the operands, given the size of the result and the pairs scored (by default, all)."""
    x, y = operands.x, operands.y
    if (engine := pricing.engine_name()) in ("cpu", "cuda") and backend.device_name(device) == "auto":
        device = engine
    n_pairs = x.shape[0] * y.shape[0] if n_pairs is None else n_pairs
    if n_pairs * x.shape[1] * GEMM_PER_PRODUCT <= backend.GPU_CALL_SECONDS:  # too small to be worth an estimate
        return backend.place(device, x.anchor, y.anchor)
    job = Job(x, y, operands.is_self, operands.metric)
    per_product = PLANES_PER_PRODUCT if job.on_bits or job.on_counts else 0 if job.is_sparse else GEMM_PER_PRODUCT
    seconds = n_pairs * (HEAD_BITS if job.on_counts else x.shape[1]) * per_product
    if seconds > backend.GPU_CALL_SECONDS:
        seconds /= get_num_threads()
    copied = x.nbytes + y.nbytes * (READ_ROWS_COST if job.reads_planes else 1) + result_bytes
    return backend.place(device, x.anchor, y.anchor, cpu_seconds=seconds, copied_bytes=copied)
