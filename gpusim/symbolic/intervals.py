"""Bounds on a user's formula over ranges of its arguments, which let a search prune without knowing its shape.

Rounding never reverses an order, so bounds that take the formula's own steps enclose its rounded value. Where
a step may divide by 0 or take the root of a negative number, both bounds are NaN, and nothing is ruled out.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from .tracing import Expression, Value, fold


class Interval(NamedTuple):
    low: Value
    high: Value
    signed: bool = False  # it may reach below 0


def _add(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high, a.signed or b.signed)


def _multiply(a: Interval, b: Interval) -> Interval:
    if not (a.signed or b.signed):
        return Interval(a.low * b.low, a.high * b.high)
    if a is b:
        return _multiply(size := _absolute(a), size)
    a, b = (b, a) if b.low is b.high and isinstance(b.low, float) else (a, b)
    if a.low is a.high and isinstance(a.low, float):
        ends = a.low * b.low, a.low * b.high
        return Interval(*(ends[::-1] if a.low < 0 else ends), True)
    corners = [p * q for p in a[:2] for q in b[:2]]
    return Interval(reduce(np.minimum, corners), reduce(np.maximum, corners), True)


def _divide(a: Interval, b: Interval) -> Interval:
    is_positive = np.less(0.0, b.low)
    least, most = (np.where(is_positive, end, math.nan)[()] for end in b[:2])
    if not a.signed:
        return Interval(a.low / most, a.high / least)
    return Interval(np.minimum(a.low / least, a.low / most), np.maximum(a.high / least, a.high / most), True)


def _sqrt(a: Interval) -> Interval:
    low = np.sqrt(a.low)
    return Interval(low, np.maximum(low, np.sqrt(a.high)) if a.signed else np.sqrt(a.high))


def _absolute(a: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(a.low, -a.high), 0.0), np.maximum(-a.low, a.high))


_RULES = {
    "number": lambda value: Interval(value, value, value < 0),
    "add": _add,
    "subtract": lambda a, b: Interval(a.low - b.high, a.high - b.low, True),
    "multiply": _multiply,
    "divide": _divide,
    "sqrt": _sqrt,
    "absolute": _absolute,
    "minimum": lambda a, b: Interval(np.minimum(a.low, b.low), np.minimum(a.high, b.high), a.signed or b.signed),
    "maximum": lambda a, b: Interval(np.maximum(a.low, b.low), np.maximum(a.high, b.high), a.signed and b.signed),
}


def enclosure(expression: Expression, *arguments: tuple[Value, ...]) -> Interval:
    """The formula's bounds, with each argument given as the fields of an `Interval`."""
    ranges = [Interval(*ends) for ends in arguments]
    with np.errstate(all="ignore"):
        return fold(expression, {**_RULES, "argument": ranges.__getitem__})
