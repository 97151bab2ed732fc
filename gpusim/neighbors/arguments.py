"""Checks of the arguments that searches and pickers share."""

from numbers import Integral, Real
from typing import Any

from ..backend import as_scalar
from ..metrics import Metric, MetricOption, resolve
from ..rows import Operands, as_operands


def checked_k(k: Any) -> int:
    k = as_scalar(k)
    if isinstance(k, bool) or not isinstance(k, Integral):
        raise TypeError(f"k must be a whole number, not {k!r}")
    if int(k) < 0:
        raise ValueError(f"k must not be negative, but is {k}")
    return int(k)


def checked_threshold(threshold: Any) -> float:
    threshold = as_scalar(threshold)
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        raise TypeError(f"threshold must be a number, not {threshold!r}")
    if not -1 <= float(threshold) <= 1:
        raise ValueError(f"threshold is a similarity, such as 0.7, from -1 to 1, but is {threshold}")
    return float(threshold)


def search_operands(queries: Any, library: Any | None, metric: MetricOption) -> Operands:
    return as_operands(queries, library, resolve(metric), ("queries", "library"))


def require_symmetric(metric: Metric, function: str) -> None:
    if not metric.symmetric:
        raise ValueError(f"{function} needs a symmetric metric, and this {metric.name} is not one")


def symmetric_operands(X: Any, metric: MetricOption, function: str) -> Operands:
    operands = as_operands(X, None, resolve(metric))
    require_symmetric(operands.metric, function)
    return operands
