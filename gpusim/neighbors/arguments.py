"""Checks of the arguments that searches and pickers share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..backend import as_array, as_scalar, to_host
from ..data.arrays import unwrapped
from ..metrics import Metric, MetricOption, resolve
from ..rows import Operands, as_operands, refuse_ready_matrix
from ..tiles.job import count_up_to

Threshold = float | np.float32
# A float32 score is rounded once. A float64 one carries the few roundings of its formula, and of 1 − distance.
FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2.0**-24, 2.0**-51
FLOAT32_RANGE = 1e-37, 1e38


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
    if resolve(metric).is_distance and float(threshold) < 0:
        raise ValueError(f"threshold is the greatest distance, and must not be negative, but is {threshold}")
    if not math.isfinite(threshold):
        raise ValueError(f"threshold must be finite, but is {threshold}")
    return threshold if isinstance(threshold, np.float32) else float(threshold)


def checked_where(where: Any, n_rows: int) -> np.ndarray | None:
    """The mask on the host, contiguous."""
    if where is None:
        return None
    given = unwrapped(where)
    if isinstance(given, list | tuple) and not all(isinstance(flag, bool | np.bool_) for flag in given):
        odd = next(flag for flag in given if not isinstance(flag, bool | np.bool_))
        raise TypeError(f"where must hold True or False for each library row, but holds {odd!r:.60}")
    mask = to_host(as_array(given, "where"))
    if mask.dtype != bool and mask.size:
        advice = "; for row indices, pass numpy.isin(numpy.arange(len(library)), indices)" * (mask.dtype.kind in "iu")
        raise TypeError(f"where must hold True or False for each library row, not {mask.dtype}{advice}")
    if mask.shape != (n_rows,):
        found = f"{mask.size:,} entries" if mask.ndim == 1 else f"shape {mask.shape}"
        raise ValueError(f"where has {found}, but the library has {n_rows:,} rows; give one boolean for each")
    return np.ascontiguousarray(mask, bool)


def n_hits(k: int, n_rows: int, is_self: bool, where: np.ndarray | None) -> int:
    """How many hits every query has in a top k."""
    return max(0, (min(k + is_self, n_rows) if where is None else count_up_to(where, k + is_self)) - is_self)


def least_score(threshold: Threshold, dtype: np.dtype, metric: Metric) -> float:
    """The least float64 score, as engines see it, that reaches `threshold`. An infinite one lets every pair through.

    The score may fall short by the rounding of scores of `dtype`.
    """
    if math.isinf(threshold):
        return -math.inf
    value = metric.reported(float(threshold))
    size = min(max(1, abs(value)), 1024 * abs(value))  # a score of 0 must not reach a tiny threshold
    size = abs(value) if metric.is_distance else size
    allowance = size * FLOAT64_ROUNDING
    if dtype == np.float32 or isinstance(threshold, np.float32):
        # Near 1, float32's rounding would be much of the way to 1, and let in pairs that are many times as far apart.
        allowance = max(allowance, min(size * FLOAT32_ROUNDING, abs(1 - abs(value)) / 1024))
        if FLOAT32_RANGE[0] < abs(value) < FLOAT32_RANGE[1] and float(narrow := np.float32(value)) == value:
            # It may be a score that a search returned, so every score that rounds to it must reach it.
            allowance = max(allowance, (value - float(np.nextafter(narrow, np.float32(-np.inf)))) / 2)
    return value - allowance


def search_operands(queries: Any, library: Any | None, metric: MetricOption) -> Operands:
    return as_operands(queries, library, resolve(metric), ("queries", "library"))


def symmetric_operands(X: Any, metric: MetricOption, function: str) -> Operands:
    operands = as_operands(X, None, resolve(metric))
    operands.metric.require_symmetric(function)
    refuse_ready_matrix(operands.x, function)
    return operands
