"""What every engine takes."""

from dataclasses import dataclass, replace

import numpy as np

from ..backend import Namespace
from ..fingerprints import CountFingerprints, Fingerprints
from ..fingerprints.planes import MappedFingerprints
from ..metrics import Metric
from ..rows import Rows, are_bits, awaits_packing
from ..runtime.progress import Advance, silent

FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)
MAX_BITS = (1 << 16) - 1  # the kernels count common bits in 16 bits
MAX_HALF_WIDTH = 1 << 14  # for wider rows, the error of a float16 product leaves too many pairs in doubt


@dataclass(frozen=True)
class Job:
    """Every row of `x` against every row of `y`. Neither is empty."""

    x: Rows
    y: Rows
    is_self: bool  # y is x: searches leave out each row's own index
    metric: Metric
    xp: Namespace = np  # where to compute; the rows may live elsewhere
    advance: Advance = silent
    # A hint for `top_k`, on the host: it may give the index -1 in place of pairs that do not beat their row's floor.
    floors: np.ndarray | None = None
    # For searches of queries in a library, on the host: which rows of y may be hits.
    allowed: np.ndarray | None = None

    @property
    def on_bits(self) -> bool:
        return _holds_bits(self.x) and _holds_bits(self.y)

    @property
    def on_counts(self) -> bool:
        """Whether the rows are count fingerprints, or bits so wide and sparse that they are best taken as those."""
        x, y = self.x, self.y
        return isinstance(x, CountFingerprints) or ((x.is_sparse or y.is_sparse) and are_bits(x) and are_bits(y))

    @property
    def multiplies_counts(self) -> bool:
        """Whether xy is the dot product of counts, as for the cosine, in place of the sum of their minima."""
        return isinstance(self.x, CountFingerprints) and self.metric.on_values

    @property
    def is_sparse(self) -> bool:
        """Whether this is a sparse product, which only the host makes."""
        return (self.x.is_sparse or self.y.is_sparse) and not self.on_counts

    @property
    def mirrored(self) -> bool:
        """Whether one triangle of the scores determines the other."""
        return self.is_self and self.metric.symmetric

    @property
    def reads_planes(self) -> bool:
        """Whether the host can search y in its file, reading only the planes that the queries need."""
        is_saved = isinstance(self.y, MappedFingerprints) and isinstance(self.x, Fingerprints)
        return is_saved and self.xp is np and not self.is_self

    def on_host(self) -> "Job":
        """The job with its rows fetched, if they live on a GPU."""
        if self.x.device == self.y.device == "cpu":
            return self
        x = self.x.to("cpu")
        return replace(self, x=x, y=x if self.is_self else self.y.to("cpu"))


def _holds_bits(rows: Rows) -> bool:
    return isinstance(rows, Fingerprints) or awaits_packing(rows)


def packed_span(rows: Rows, span: slice) -> tuple[Fingerprints, int]:
    """`Fingerprints` that hold this span of a job's bits, and the number of their first row."""
    return (rows, 0) if isinstance(rows, Fingerprints) else (Fingerprints.from_dense(rows.arrays[0][span]), span.start)


def count_up_to(mask: np.ndarray, most: int) -> int:
    """How many entries are True, or `most` if that is fewer. It stops early: a full count is slower than a query."""
    count, start, size = 0, 0, 1 << 14
    while count < most and start < len(mask):
        count, start, size = count + int(np.count_nonzero(mask[start : start + size])), start + size, 4 * size
    return min(count, most)


def length(span: slice) -> int:
    return span.stop - span.start


def shifted(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


def wait(xp: Namespace) -> None:
    """Block until a card has done the current stream's work."""
    if xp is not np:
        xp.cuda.get_current_stream().synchronize()
