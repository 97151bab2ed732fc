"""The cheapest arithmetic that serves a product."""

from typing import NamedTuple

import numpy as np

from ..base import FLOAT32, FLOAT64
from .operand import FEATURE_CHUNK, Operand


class Precision(NamedTuple):
    work: np.dtype  # of the norms and the formula
    dots: np.dtype
    largest: float  # no sum of integers exceeds this; infinite for other input
    error: float  # how far a named formula's score in a tile may be from that of the pair alone


def measure(sides: list[Operand], dtype: np.dtype, repeatable: bool) -> Precision:
    """Take the sides' norms, for scores of `dtype`. If `repeatable`, a tile already adds as a single pair does."""
    integral = all(side.integral for side in sides)
    narrow = all(side.packed or side.data.dtype in (np.float16, np.float32) for side in sides)
    work = FLOAT32 if dtype == FLOAT32 and narrow and not (integral or repeatable) else FLOAT64
    if not all(side.measure(work) for side in sides):
        work = FLOAT64
        for side in sides:
            side.measure(work)
    # By Cauchy-Schwarz no partial sum exceeds the largest squared norm.
    largest = max(float(side.norms.max()) for side in sides) if integral else np.inf
    n_roundings = min(sides[0].width, FEATURE_CHUNK) + len(sides[0].features) + 8
    error = 0.0 if repeatable or largest < 2**52 else 4 * n_roundings * float(np.finfo(work).eps)
    return Precision(work, FLOAT32 if largest < 2**24 else work, largest, error)
