"""The named metrics: each one's formula, the table `METRICS` of what is known about them, and `resolve`."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from ..symbolic import Value, trace
from .base import Formula, Metric, checkable

CEILING_PADDING = 1e-12  # added to an upper bound, so that rounding cannot prune a hit


def ratio(numerator: Value, denominator: Value, when_empty: int = 0) -> Value:
    """The quotient, or `when_empty` (0 or 1) for 0/0."""
    empty = denominator == 0
    return (numerator + empty if when_empty else numerator) / (denominator + empty)


def sqrt(value: Value) -> Value:
    return math.sqrt(value) if type(value) is float else np.sqrt(value)


def cosine(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return ratio(xy, sqrt(xx * yy))


def dice(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return ratio(2 * xy, xx + yy)


def tanimoto(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return ratio(xy, xx + yy - xy)


def modified_tanimoto(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    either = xx + yy - xy
    p = (xx + yy) / (2 * n)
    return (2 - p) / 3 * ratio(xy, either, 1) + (1 + p) / 3 * ratio(n - either, n - xy, 1)


def tversky(xy: Value, xx: Value, yy: Value, n: Value, alpha: Value, beta: Value) -> Value:
    return ratio(xy, xy + alpha * (xx - xy) + beta * (yy - xy))


def balanced_tversky(xy: Value, xx: Value, yy: Value, n: Value, weight: Value) -> Value:
    """Tversky with equal weights, grouped so that swapping x and y cannot change the rounding."""
    return ratio(xy, xy + weight * (xx + yy - 2 * xy))


def continuous_dice(xy: Value, x_sum: Value, y_sum: Value, overlap: Value) -> Value:
    """Takes sums in place of squared norms, and Σ x·sign(y) in place of the feature count."""
    return ratio(2 * xy, ratio(xy, overlap) * x_sum + y_sum)


def dot(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return xy


def euclidean_distance(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return np.sqrt(np.maximum(xx + yy - 2 * xy, 0.0))


def euclidean(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    """Negated, since engines keep the highest scores."""
    return -euclidean_distance(xy, xx, yy, n)


# ---- Distances as one fraction, which is rounded once, so that 1 − 7/10 is 0.3


def tanimoto_distance(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    either = xx + yy - xy
    return ratio(either - xy, either, 1)


def dice_distance(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return ratio(xx + yy - 2 * xy, xx + yy, 1)


def _complement(formula: Formula, *arguments: Value) -> Value:
    return 1 - formula(*arguments)


# ---- For `Metric.least_xy`: the least xy that scores t, where `norms` is xx + yy


def tanimoto_reached(t: Value, norms: Value) -> Value:
    return t / (1 + t) * norms


def dice_reached(t: Value, norms: Value) -> Value:
    return t / 2 * norms


def dot_reached(t: Value, norms: Value) -> Value:
    return t


# ---- The table


class NamedMetric(Metric):
    """A similarity within [−1, 1]. `facts` set the attributes of `Metric`, such as `symmetric=False`.

    Its bounds rest on two rules: the score never falls as xy rises, and on bits it never rises with yy.
    """

    bounded, bounds, symmetric = True, (-1.0, 1.0), True

    def __init__(self, name: str, formula: Formula, *parameters: float, **facts: Any) -> None:
        if unknown := [fact for fact in facts if not hasattr(self, fact)]:
            raise TypeError(f"{unknown[0]} is not an attribute of Metric")
        vars(self).update(facts, name=name, formula=formula, parameters=parameters)

    def ceiling_of(self, count: Value, xx: Value, fewest: Value, most: Value, n: Value, *parameters: Value) -> Value:
        return self.formula(count, xx, np.maximum(count, fewest), n, *parameters) + CEILING_PADDING

    def _bound(self, end: int, low: Value, high: Value, xx: Value, yy: Value, n: Value, *parameters: Value) -> Value:
        return self.formula((low, high)[end], xx, yy, n, *parameters)

    def _distance_facts(self) -> dict[str, Any]:
        exact = EXACT_DISTANCES.get(self.formula)
        formula = exact or partial(_complement, self.formula)
        return {"formula": formula, "bounds": (0.0, 2.0), "single_division": exact is not None}

    def on_bits(self) -> Metric:
        """On bits, continuous Dice is Dice."""
        if not self.masked:
            return self
        return METRICS["dice"].as_distance() if self.from_as_distance else METRICS["dice"]


class UnscaledMetric(Metric):
    """The dot product or the Euclidean distance. Bounds are derived as for a user's formula.

    Engines know the rounding error of just these two, so no other formula may be one.
    """

    unscaled = symmetric = True

    def __init__(self, formula: Formula, **facts: Any) -> None:
        vars(self).update(facts, name=formula.__name__, formula=partial(checkable, formula), _steps=trace(formula, 4))

    def _distance_facts(self) -> dict[str, Any]:
        return {"formula": partial(checkable, euclidean_distance)} if self.is_distance else super()._distance_facts()


@dataclass(frozen=True)
class Tversky:
    """The Tversky index, as a value for `metric=`: xy / (xy + α(xx − xy) + β(yy − xy)), on bits or counts.

    `alpha` weighs the bits that only the query has, and `beta` those that only the library row has. (1, 1) is
    Tanimoto and (0.5, 0.5) is Dice. The score is 0 when the denominator is.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.pairwise_similarity([[1, 1, 0, 0]], [[1, 1, 1, 1]], metric=gpusim.Tversky(1, 0))
    array([[1.]])
    """

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        for name, weight in (("alpha", self.alpha), ("beta", self.beta)):
            if not isinstance(weight, Real):
                raise TypeError(f"Tversky's {name} must be a number, not {weight!r}")
            if not 0 <= float(weight) < math.inf:
                raise ValueError(f"Tversky's {name} must be finite and at least 0, not {weight}")


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        NamedMetric("tanimoto", tanimoto, single_division=True, least_xy=tanimoto_reached),
        NamedMetric("jaccard", tanimoto, single_division=True, bits_only=True),
        NamedMetric("dice", dice, single_division=True, least_xy=dice_reached),
        NamedMetric("cosine", cosine, scale_free=True),
        NamedMetric("modified_tanimoto", modified_tanimoto, bits_only=True),
        NamedMetric("continuous_dice", continuous_dice, symmetric=False, scale_free=True, masked=True),
        UnscaledMetric(dot, least_xy=dot_reached),
        UnscaledMetric(euclidean, is_distance=True),
    )
}
EXACT_DISTANCES: dict[Formula, Formula] = {tanimoto: tanimoto_distance, dice: dice_distance}

MetricOption = str | Tversky | Metric


@lru_cache
def _tversky(alpha: float, beta: float) -> Metric:
    if alpha == beta:
        return NamedMetric("tversky", balanced_tversky, alpha, bits_only=True)
    return NamedMetric("tversky", tversky, alpha, beta, symmetric=False, bits_only=True)


def resolve(metric: MetricOption) -> Metric:
    """The `Metric` that a user's `metric=` names."""
    if isinstance(metric, str) and metric in METRICS:
        return METRICS[metric]
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, Tversky):
        return _tversky(float(metric.alpha), float(metric.beta))
    error = ValueError if isinstance(metric, str) else TypeError
    raise error(f"unknown metric {metric!r}; use one of {', '.join(METRICS)}, Tversky(alpha, beta) or Metric(formula)")


def resolve_similarity(metric: MetricOption, function: str) -> Metric:
    """`resolve` for a function that gives similarities."""
    if (resolved := resolve(metric)).is_distance:
        raise ValueError(
            f'{function} gives similarities, and "{resolved.name}" is a distance; use pairwise_distance or a search'
        )
    return resolved
