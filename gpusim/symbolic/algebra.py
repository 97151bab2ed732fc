"""Exact algebra on a user's formula of (xy, xx, yy, n): it collects like terms, and proves symmetry."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import partial, reduce
from itertools import product
from operator import add
from typing import NamedTuple

import numpy as np

from .tracing import ARITHMETIC, TRANSCENDENTAL, Expression, Symbol, Value, fold, trace

SWAPPED = (0, 2, 1, 3)
COMMUTATIVE = ("add", "multiply", "minimum", "maximum")
# Weights that are multiples of 1/64, up to 64, keep sums of counts exact in float64.
EXACT_WEIGHT = 64
MAX_TERMS = 1000


def _rules(step: Callable[..., Value]) -> dict[str, Callable[..., Value]]:
    return {name: partial(step, name) for name in ARITHMETIC + TRANSCENDENTAL}


def _is_exact(weights: np.ndarray) -> bool:
    return bool((abs(weights) <= EXACT_WEIGHT).all() and not (weights * EXACT_WEIGHT % 1).any())


def _collected(expression: Expression) -> Expression:
    """The formula with like terms of its sums collected, wherever that changes no value on counts.

    Each argument then occurs once in such a sum, which makes its bounds tight, and xx and yy are added first.
    """

    def rewritten(xy: Symbol, xx: Symbol, yy: Symbol, n: Symbol) -> Value:
        def value(term: Value) -> Value:
            if not isinstance(term, np.ndarray):
                return term
            weighted = zip((xx, yy, xy, n), term[[1, 2, 0, 3]].tolist(), strict=True)
            parts = [x if weight == 1 else weight * x for x, weight in weighted if weight]
            return reduce(add, [*parts, float(term[4])] if term[4] or not parts else parts)

        def step(name: str, *terms: Value) -> Value:
            """A linear term is an array: the weights of the four arguments, and a constant."""
            a, b = terms[0], terms[-1]
            if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
                total = a + b if name == "add" else a - b if name == "subtract" else None
                if name == "multiply" and not (a[:4].any() and b[:4].any()):
                    total = a * b[4] if a[:4].any() else a[4] * b
                if total is not None and _is_exact(total):
                    return total
            return xy.apply(name, *map(value, terms))

        def number(number: float) -> Value:
            return number * units[4] if _is_exact(np.array(number)) else number

        units = np.eye(5)
        return value(fold(expression, _rules(step) | {"argument": units.__getitem__, "number": number}))

    return trace(rewritten, 4)


def _agrees_when_swapped(expression: Expression, leaf: Callable[..., Hashable], step: Callable[..., Hashable]) -> bool:
    rules = _rules(step) | {"number": partial(leaf, "number")}
    straight = fold(expression, rules | {"argument": partial(leaf, "argument")})
    return straight == fold(expression, rules | {"argument": lambda at: leaf("argument", SWAPPED[at])})


def _node(name: str, *operands: Hashable) -> Hashable:
    # A frozenset caches its hash, which nested tuples would compute again and again.
    return frozenset([(name, frozenset(operands) if name in COMMUTATIVE else operands)])


def _rounds_symmetrically(expression: Expression) -> bool:
    """Whether swapping xx and yy changes no bit of the value."""
    return _agrees_when_swapped(expression, _node, _node)


Monomial = frozenset[tuple[Hashable, int]]  # factors and their powers
Polynomial = frozenset[tuple[Monomial, Fraction]]
ONE: Polynomial = frozenset([(frozenset(), Fraction(1))])


class _Ratio(NamedTuple):
    """A ratio of polynomials. Common factors are never cancelled, since x/x is not 1 at 0."""

    above: Polynomial
    below: Polynomial = ONE

    @property
    def whole(self) -> Polynomial:
        return self.above if self.below == ONE else _factor(self)


def _factor(atom: Hashable) -> Polynomial:
    return frozenset([(frozenset([(atom, 1)]), Fraction(1))])


def _sum(terms: list[tuple[Monomial, Fraction]]) -> Polynomial:
    total: dict[Monomial, Fraction] = {}
    for monomial, weight in terms:
        total[monomial] = total.get(monomial, 0) + weight
    return frozenset(term for term in total.items() if term[1])


def _negated(a: Polynomial) -> Polynomial:
    return frozenset((monomial, -weight) for monomial, weight in a)


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    if len(a) * len(b) > MAX_TERMS:
        return _factor(_node("multiply", a, b))
    return _sum([(frozenset((Counter(dict(p)) + Counter(dict(q))).items()), u * v) for (p, u), (q, v) in product(a, b)])


def _leaf(kind: str, value: float) -> _Ratio:
    is_number = kind == "number" and math.isfinite(value)
    return _Ratio(_sum([(frozenset(), Fraction(value))]) if is_number else _factor((kind, value)))


def _step(name: str, *operands: _Ratio) -> _Ratio:
    a, b = operands[0], operands[-1]
    if name in ("add", "subtract"):
        return _Ratio(_sum([*a.whole, *(b.whole if name == "add" else _negated(b.whole))]))
    if name == "multiply":
        return _Ratio(_times(a.above, b.above), _times(a.below, b.below))
    if name == "divide":
        return _Ratio(a.above, _times(a.below, b.whole))
    if name == "absolute":
        return _step("maximum", a, _Ratio(_negated(a.above), a.below))
    return _Ratio(_factor(_node(name, *operands)))


def _larger_first(expression: Expression, xy: Symbol, xx: Symbol, yy: Symbol, n: Symbol) -> Value:
    """The formula with xx and yy sorted, so that swapping them cannot change its rounding."""
    arguments = xy, xy.apply("maximum", xx, yy), xy.apply("minimum", xx, yy), n
    return fold(expression, _rules(xy.apply) | {"number": float, "argument": arguments.__getitem__})


def tidied(expression: Expression) -> tuple[Expression, bool]:
    """The formula as engines run it, and whether it is provably symmetric. If so, it also rounds symmetrically."""
    expression = _collected(expression)
    if _rounds_symmetrically(expression):
        return expression, True
    if _agrees_when_swapped(expression, _leaf, _step):
        return trace(partial(_larger_first, expression), 4), True
    return expression, False
