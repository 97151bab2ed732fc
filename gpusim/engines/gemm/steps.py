"""The `gemm` engine's steps besides the product, in array code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...metrics import Metric
from ...runtime.threads import spans

# integer_dots(a, b, a_steps, b_steps, out, size) sets out = a @ b.T, with each row first rounded to a whole number of
# its steps. Rows then have norms of at most `INTEGER_NORM` steps, give or take that rounding. With a `size`, the
# product is taken as if every step were that.
IntegerDots = Callable[[Array, Array, Array, Array, Array, float | None], None]
INTEGER_NORM = 32_000
NARROW_ROWS = 512


def clipped(metric: Metric, xy: Array, xx: Array, yy: Array, n: Array | int) -> Array:
    """The scores, kept from rounding out of their range."""
    scores = metric(xy, xx, yy, n)
    return scores.clip(*metric.bounds) if metric.bounded else scores


def row_sums(block: Any) -> Array:
    """Each row's sum, in an order that only the width decides, so the same on every processor and card.

    A dense block is overwritten. A sparse one is added in column order, as SciPy's product does.
    """
    if backend.is_sparse(block):
        block = block.tocsr()
        return np.bincount(np.repeat(np.arange(block.shape[0]), np.diff(block.indptr)), block.data, block.shape[0])
    width = block.shape[1]
    is_narrow = isinstance(block, np.ndarray) and width <= NARROW_ROWS
    while half := width // 2:
        if is_narrow and width <= NARROW_ROWS // 8:  # NumPy's loops over short rows are slow, so it runs down columns
            block, is_narrow = np.asfortranarray(block[:, :width]), False
        block[:, :half] += block[:, width - half : width]
        width -= half
    return block[:, 0].copy() if width else block.sum(axis=1)


class Steps:
    """The compiled engines override these."""

    integer_dots: IntegerDots | None = None

    def apply(self, metric: Metric, xy: Array, xx: Array, yy: Array, n: int, out: Array) -> None:
        """Set out[i, j] to the score of xy[i, j], xx[i] and yy[j], computed in the dtype of xx and yy.

        `out` may be `xy` on a GPU, or a tile of a larger matrix on the host; the other arrays are C-contiguous.
        """
        # On the host, a few rows at a time keep the temporaries in cache.
        xp = backend.namespace(xy)
        step = 1 << 15 if xp is np else backend.card_chunk(xp, min(xy.size, 1 << 22), 64)
        for rows in spans(len(xx), step // len(yy)):
            with np.errstate(over="ignore"):  # a user's score may not fit float32, which is refused later
                out[rows] = clipped(metric, xy[rows].astype(xx.dtype, copy=False), xx[rows, None], yy, n)
