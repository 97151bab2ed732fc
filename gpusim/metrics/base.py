"""`Metric`: a formula, and what engines may rely on about it. By itself it holds a user's formula."""

import inspect
import math
from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import symbolic
from ..symbolic import Expression, Value, enclosure, trace

Formula = Callable[..., Value]

ROUNDING_ABOVE_1 = 1e-9  # how far a user's formula may round past 1, and still give a distance of 0
SOME_NORMS = np.array([1.0, 2, 7, 90])  # at which a formula is tested for scoring a row 1 with itself
USE_A_DISTANCE = 'Use metric="euclidean", or a similarity such as "cosine".'


def _checked_complement(formula: Formula, *arguments: Value) -> Value:
    """1 − score, or infinity for a score above 1, which has no distance."""
    distance = 1 - formula(*arguments)
    return np.where(np.less(distance, -ROUNDING_ABOVE_1), math.inf, np.maximum(distance, 0.0))


def checkable(formula: Formula, xy: Value, xx: Value, yy: Value, n: Value) -> Value:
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
    # A `NamedMetric`: scores lie within `bounds`, and scaling both rows by one factor leaves them alone.
    bounded = False
    bounds = (-math.inf, math.inf)
    bits_only = False  # it takes bits and count fingerprints, but no real vectors
    scale_free = False  # scaling one row leaves its scores alone
    masked = False  # x is a 0/1 mask and y is non-negative; see `continuous_dice`
    # One division of integers: in float32 it equals the float64 quotient rounded, for counts below 2**24.
    single_division = False
    unscaled = False  # a named metric in the rows' own units: the dot product, or the Euclidean distance
    is_distance = False  # engines score minus the Euclidean distance, and users see the distance
    from_as_distance = False  # made by `as_distance`, so its scores are distances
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
        self.formula = partial(checkable, partial(symbolic.evaluate, steps))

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
        return enclosure(self._steps, (0.0, count), (xx, xx), (fewest, most), (n, n)).high

    @cached_property
    def score_bounds(self) -> tuple[Expression, Expression]:
        """From `(low, high, xx, yy, n, *parameters)`: the least and the greatest score, or NaN, of real rows whose
        xy is from `low` to `high`. Searches on a GPU filter by them."""
        n_arguments = 5 + len(self.parameters)
        return trace(partial(self._bound, 0), n_arguments), trace(partial(self._bound, 1), n_arguments)

    def _bound(self, end: int, low: Value, high: Value, xx: Value, yy: Value, n: Value, *parameters: Value) -> Value:
        return enclosure(self._steps, (low, high, True), (xx, xx), (yy, yy), (n, n))[end]

    @cached_property
    def compilable(self) -> bool:
        """Whether kernels round it as NumPy does."""
        return self.bounded or not any(step[0] in symbolic.TRANSCENDENTAL for step in self._steps)

    @property
    def is_custom(self) -> bool:
        """Whether this is a user's formula."""
        return not (self.bounded or self.unscaled)

    @property
    def uses_width(self) -> bool:
        return ("argument", 3) in self.expression

    def as_distance(self) -> "Metric":
        """The metric whose scores are this one's distances, for matrices: 1 − score, or the Euclidean distance."""
        return self._as_distance

    @cached_property
    def _as_distance(self) -> "Metric":
        other = copy(self)
        vars(other).pop("expression", None)
        vars(other).update(self._distance_facts(), from_as_distance=True)
        return other

    def _distance_facts(self) -> dict[str, Any]:
        """The attributes in which `as_distance()` differs from this metric."""
        if not (abs(self(SOME_NORMS, SOME_NORMS, SOME_NORMS, 101.0) - 1) <= ROUNDING_ABOVE_1).all():
            cause = "a row does not score 1 with itself"
            raise ValueError(f"{self!r} has no distance 1 − score: {cause}. {USE_A_DISTANCE}")
        return {"formula": partial(checkable, partial(_checked_complement, partial(symbolic.evaluate, self._steps)))}

    def reported(self, scores: Value) -> Value:
        """An engine's scores as the user sees them, and the other way round."""
        return 0 - scores if self.is_distance else scores

    def narrowed(self, scores: Any, dtype: np.dtype) -> Any:
        """Float64 scores as `dtype`, which must be able to hold them."""
        may_overflow = not self.bounded and dtype != scores.dtype and scores.size
        if may_overflow and float(abs(scores).max()) > float(np.finfo(dtype).max):
            raise ValueError(f"{self!r} gives a score too large for {dtype}; pass the rows as float64")
        return scores.astype(dtype, copy=False)

    @property
    def score_name(self) -> str:
        return "distance" if self.is_distance else "similarity"

    @property
    def on_values(self) -> bool:
        """Whether count fingerprints are scored by their dot product, in place of the sum of their minima."""
        return self.scale_free or self.unscaled

    def on_bits(self) -> "Metric":
        """The metric to use when both sides are 0/1."""
        return self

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
                "another division by 0, the root of a negative number, or values too large for their dtype"
            )
