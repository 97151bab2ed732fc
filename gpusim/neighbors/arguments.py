"""Checks of the arguments that searches and pickers share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..backend import as_scalar
from ..metrics import MetricOption, resolve
from ..rows import Operands, as_operands

Threshold = float | np.float32
# A float32 score is rounded once. A float64 one carries the few roundings of its formula, and of 1 − distance.
FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2.0**-24, 2.0**-51


def checked_k(k: Any, name: str = "k") -> int:
    k = as_scalar(k)
    if isinstance(k, bool) or not isinstance(k, Integral):
        raise TypeError(f"{name} must be a whole number, not {k!r}")
    if int(k) < 0:
        raise ValueError(f"{name} must not be negative, but is {k}")
    return int(k)


def checked_threshold(threshold: Any, metric: MetricOption) -> Threshold:
    threshold = as_scalar(threshold)
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        raise TypeError(f"threshold must be a number, not {threshold!r}")
    if resolve(metric).bounded and not -1 <= float(threshold) <= 1:
        raise ValueError(f"threshold is a similarity, such as 0.7, from -1 to 1, but is {threshold}")
    if not math.isfinite(threshold):
        raise ValueError(f"threshold must be finite, but is {threshold}")
    return threshold if isinstance(threshold, np.float32) else float(threshold)


def least_score(threshold: Threshold, dtype: np.dtype) -> float:
    """The least float64 score that reaches `threshold`: it may fall short by the rounding of scores of `dtype`."""
    value, is_narrow = float(threshold), dtype == np.float32 or isinstance(threshold, np.float32)
    size = min(max(1, abs(value)), 1024 * abs(value))  # a score of 0 must not reach a tiny threshold
    return value - size * (FLOAT32_ROUNDING if is_narrow else FLOAT64_ROUNDING)


def search_operands(queries: Any, library: Any | None, metric: MetricOption) -> Operands:
    return as_operands(queries, library, resolve(metric), ("queries", "library"))


def symmetric_operands(X: Any, metric: MetricOption, function: str) -> Operands:
    operands = as_operands(X, None, resolve(metric))
    operands.metric.require_symmetric(function)
    return operands
