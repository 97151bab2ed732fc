"""Every similarity formula, written once, and what engines may rely on about each.

A formula is a branch-free function of `(xy, xx, yy, n)`: the dot product, the two squared norms and the
feature count. That lets it run on numbers, on NumPy and CuPy tiles, and on `Symbol`s, which record it for the
Numba and CUDA kernels.
"""

import inspect
import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from . import symbolic
from .symbolic import Expression, Value, enclosure, trace

Formula = Callable[..., Value]

# A named formula's ceiling gives way by more than rounding could bend it from rising with xy.
SLACK = 1e-12
ROUNDING_ABOVE_1 = 1e-9  # how far a user's formula may round past 1, and still give a distance of 0
SOME_NORMS = np.array([1.0, 2, 7, 90])
USE_A_DISTANCE = 'Use metric="euclidean", or a similarity such as "cosine".'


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


def tanimoto_reached(t: Value, norms: Value) -> Value:
    return t / (1 + t) * norms


def dice_reached(t: Value, norms: Value) -> Value:
    return t / 2 * norms


def dot_reached(t: Value, norms: Value) -> Value:
    return t


def tanimoto_distance(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    either = xx + yy - xy
    return ratio(either - xy, either, 1)


def dice_distance(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return ratio(xx + yy - 2 * xy, xx + yy, 1)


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


def _checked_complement(formula: Formula, *arguments: Value) -> Value:
    """1 − score, or infinity for a score above 1, which has no distance."""
    distance = 1 - formula(*arguments)
    return np.where(np.less(distance, -ROUNDING_ABOVE_1), math.inf, np.maximum(distance, 0.0))


def _complement(formula: Formula, *arguments: Value) -> Value:
    return 1 - formula(*arguments)


def _checkable(formula: Formula, xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    """Infinity for any score that is not finite: it wins every search, where `require_finite` finds it."""
    score = formula(xy, xx, yy, n)
    with np.errstate(all="ignore"):
        return np.where(np.less(abs(score), math.inf), score, math.inf)


class Metric:
    """Your own formula, as a value for `metric=` in any function.

    Parameters
    ----------
    formula : function of (xy, xx, yy, n)
        The score of a query x and a row y, from their dot product, their squared norms and the number of
        features. On bits, those are the bits in common, the bits of each, and the width. It may use
        `+ - * /`, whole powers, and NumPy's `sqrt`, `abs`, `minimum`, `maximum`, `log` and `arcsin`, and no
        branch. 0/0 is 0, and any other score that is infinite or NaN is an error. It may have any range, and
        need be neither symmetric nor monotonic.

    Examples
    --------
    >>> import gpusim
    >>> kulczynski = gpusim.Metric(lambda xy, xx, yy, n: (xy / xx + xy / yy) / 2)
    >>> gpusim.pairwise_similarity([[1, 1, 0, 0]], [[1, 1, 1, 1], [0, 0, 0, 0]], metric=kulczynski)
    array([[0.75, 0.  ]])
    """

    name: str
    formula: Formula
    symmetric: bool
    parameters: tuple[float, ...] = ()  # passed after n, at run time, so that one kernel serves every value
    # Scores lie within `bounds`, and scaling both rows by one factor leaves them alone.
    bounded = False
    bounds = (-math.inf, math.inf)
    bits_only = False
    scale_free = False  # scaling one row leaves its scores alone
    masked = False  # x is a 0/1 mask and y is non-negative; see `continuous_dice`
    # One division of integers: in float32 it equals the float64 quotient rounded, for counts below 2**24.
    single_division = False
    unscaled = False  # a named metric in the rows' own units: the dot product, or the Euclidean distance
    is_distance = False  # engines score minus the Euclidean distance, and users see the distance
    from_as_distance = False
    # From (t, xx + yy), the least xy that scores t, if that is linear in the second. Searches of reals filter by it.
    least_xy: Formula | None = None

    def __init__(self, formula: Formula) -> None:
        try:
            inspect.signature(formula).bind("xy", "xx", "yy", "n")
        except (TypeError, ValueError):
            raise TypeError(f"a formula must be a function of (xy, xx, yy, n), not {formula!r}") from None
        steps = trace(formula, 4)
        if any(step[0] in symbolic.CONDITIONS for step in steps):
            raise TypeError(symbolic.BRANCH)
        steps, self.symmetric = symbolic.tidied(steps)
        if not {("argument", position) for position in range(3)}.intersection(steps):
            raise TypeError("a formula must depend on xy, xx or yy")
        name = getattr(formula, "__name__", "")
        self.name, self._steps = name if name.isidentifier() else "formula", steps
        self.formula = partial(_checkable, partial(symbolic.evaluate, steps))

    def __call__(self, xy: Value, xx: Value, yy: Value, n: Value) -> Value:
        return self.formula(xy, xx, yy, n, *self.parameters)

    def clipped(self, xy: Value, xx: Value, yy: Value, n: Value) -> Value:
        """The scores of arrays, kept from rounding out of their range."""
        scores = self(xy, xx, yy, n)
        return scores.clip(*self.bounds) if self.bounded else scores

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Metric) and self._identity == other._identity

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.expression, self.parameters, self.unscaled

    def __hash__(self) -> int:
        return hash((len(self.expression), self.parameters))

    def __repr__(self) -> str:
        return f"Metric({self.name})"

    @cached_property
    def expression(self) -> Expression:
        """The score, from `(xy, xx, yy, n, *parameters)`."""
        return trace(self.formula, 4 + len(self.parameters))

    @cached_property
    def ceiling(self) -> Expression:
        """From `(count, xx, fewest, most, n, *parameters)`: a score that no pair beats, or NaN, if it has at most
        `count` bits in common and its yy is from `fewest` to `most`. Searches prune by it."""
        return trace(self.ceiling_of, 5 + len(self.parameters))

    def ceiling_of(self, count: Value, xx: Value, fewest: Value, most: Value, n: Value, *parameters: Value) -> Value:
        if self.bounded:  # on bits, no named formula falls as xy rises, or rises with yy
            return self.formula(count, xx, np.maximum(count, fewest), n, *parameters) + SLACK
        return enclosure(self._steps, (0.0, count), (xx, xx), (fewest, most), (n, n)).high

    @cached_property
    def score_bounds(self) -> tuple[Expression, Expression]:
        """From `(low, high, xx, yy, n, *parameters)`: the least and the greatest score, or NaN, of real rows whose
        xy is from `low` to `high`. Searches on a GPU filter by them."""

        def bound(end: int, low: Value, high: Value, xx: Value, yy: Value, n: Value, *parameters: Value) -> Value:
            if self.bounded:  # every named score rises with xy
                return self.formula((low, high)[end], xx, yy, n, *parameters)
            return enclosure(self._steps, (low, high, True), (xx, xx), (yy, yy), (n, n))[end]

        n_arguments = 5 + len(self.parameters)
        return trace(partial(bound, 0), n_arguments), trace(partial(bound, 1), n_arguments)

    @cached_property
    def compilable(self) -> bool:
        """Whether kernels round it as NumPy does."""
        return self.bounded or not any(step[0] in symbolic.TRANSCENDENTAL for step in self._steps)

    @property
    def uses_width(self) -> bool:
        return ("argument", 3) in self.expression

    def as_distance(self) -> "Metric":
        """The metric 1 − this one, for matrices."""
        return self._as_distance

    @cached_property
    def _as_distance(self) -> "Metric":
        other = copy(self)
        vars(other).pop("expression", None)
        other.from_as_distance = True
        if self.bounded:  # a fraction is rounded once, so that 1 − 7/10 is 0.3
            other.formula = EXACT_DISTANCES.get(self.formula) or partial(_complement, self.formula)
            other.bounds, other.single_division = (0.0, 2.0), self.formula in EXACT_DISTANCES
        elif self.is_distance:
            other.formula = partial(_checkable, euclidean_distance)
        elif (abs(self(SOME_NORMS, SOME_NORMS, SOME_NORMS, 101.0) - 1) <= ROUNDING_ABOVE_1).all():
            other.formula = partial(_checkable, partial(_checked_complement, partial(symbolic.evaluate, self._steps)))
        else:
            raise ValueError(
                f"{self!r} has no distance 1 − score: a row does not score 1 with itself. {USE_A_DISTANCE}"
            )
        return other

    def reported(self, scores: Value) -> Value:
        """An engine's scores as the user sees them, and the other way round."""
        return 0 - scores if self.is_distance else scores

    @property
    def score_name(self) -> str:
        return "distance" if self.is_distance else "similarity"

    @property
    def on_values(self) -> bool:
        """Whether count fingerprints are scored by their dot product, in place of the sum of their minima."""
        return self.scale_free or self.unscaled

    def on_bits(self) -> "Metric":
        """The metric to use when both sides are 0/1, where continuous Dice is Dice."""
        if not self.masked:
            return self
        return METRICS["dice"].as_distance() if self.from_as_distance else METRICS["dice"]

    def arithmetic(self, dtype: np.dtype, most: int) -> np.dtype:
        """The type to score counts up to `most` in: float32 only where that gives float64's value, rounded."""
        return dtype if self.single_division and most < 2**23 else np.dtype(np.float64)

    def require_symmetric(self, user: str) -> None:
        if not self.symmetric:
            verdict = "is not one" if self.bounded else "cannot be shown to be one: xx and yy must play the same part"
            raise ValueError(f"{user} needs a symmetric metric, and this {self.name} {verdict}")

    def stays_finite(self, xx: np.ndarray, fewest: float, most: float, n: float) -> bool:
        """Whether bounds show that counts with one of these `xx`, and a yy in this range, have a finite score."""
        if self.bounded or self.from_as_distance or not self.compilable:
            return self.bounded
        low, high, _ = enclosure(self._steps, (0.0, np.minimum(xx, most)), (xx, xx), (fewest, most), (n, n))
        return bool(np.all(np.maximum(abs(low), abs(high)) < np.finfo(np.float32).max / 2))

    def require_finite(self, scores: Any) -> None:
        if not self.bounded and scores.size and not float(scores.max()) < math.inf:
            if self.from_as_distance and not self.is_distance:
                raise ValueError(
                    f"{self!r} has no distance 1 − score: it scores some pair above 1, or NaN. {USE_A_DISTANCE}"
                )
            raise ValueError(
                f"{self!r} gives an infinite or NaN score for some pair of rows. Only 0/0 is taken as 0: look for "
                "another division by 0, the root of a negative number, or values too large to square"
            )


class NamedMetric(Metric):
    """One of gpusim's formulas, with what is known about it."""

    bounded, bounds, symmetric = True, (-1.0, 1.0), True

    def __init__(self, name: str, formula: Formula, *parameters: float, **facts: Any) -> None:
        vars(self).update(facts, name=name, formula=formula, parameters=parameters)


class UnscaledMetric(Metric):
    """A named formula that has no bounds, and so runs as a user's does."""

    unscaled = symmetric = True

    def __init__(self, formula: Formula, **facts: Any) -> None:
        vars(self).update(facts, name=formula.__name__, formula=partial(_checkable, formula), _steps=trace(formula, 4))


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
