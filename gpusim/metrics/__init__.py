"""Every similarity formula, written once, and what engines may rely on about each.

A formula is a branch-free function of `(xy, xx, yy, n)`: the dot product, the two squared norms and the
feature count. That lets it run on numbers, on NumPy and CuPy tiles, and on `Symbol`s, which record it for the
Numba and CUDA kernels. `named` has the built-in formulas and their table, and `base` the `Metric` that holds one.
"""

import sys

from .. import old_pickles
from ..symbolic import Value
from .base import ROUNDING_ABOVE_1, Metric
from .named import (
    METRICS,
    MetricOption,
    NamedMetric,
    Tversky,
    continuous_dice,
    cosine,
    dice,
    dot,
    dot_reached,
    euclidean,
    modified_tanimoto,
    ratio,
    resolve,
    resolve_similarity,
    tanimoto,
    tversky,
)

__all__ = [
    "METRICS",
    "ROUNDING_ABOVE_1",
    "Metric",
    "MetricOption",
    "NamedMetric",
    "Tversky",
    "Value",
    "continuous_dice",
    "cosine",
    "dice",
    "dot",
    "dot_reached",
    "euclidean",
    "modified_tanimoto",
    "ratio",
    "resolve",
    "resolve_similarity",
    "tanimoto",
    "tversky",
]

old_pickles.forward(sys.modules[__name__], old_pickles.LEFT_METRICS)
