"""Formulas as data, so that one Python definition serves NumPy, Numba and CUDA.

`trace` records a formula as a list of steps, and `fold` runs such a list with any rules: to evaluate it, or to print it
as code. For a user's formula, `enclosure` derives the bounds that searches prune by, and `tidied` proves symmetry.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from fractions import Fraction
from functools import partial, reduce
from itertools import product
from numbers import Real
from operator import add
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# ("argument", position), ("number", value), or the name of a NumPy function and the steps that it takes.
Step = tuple[Any, ...]
Expression = tuple[Step, ...]  # the last step is the result
Value = Any  # a number, an array or a Symbol

ARITHMETIC = ("add", "subtract", "multiply", "divide", "sqrt", "absolute", "minimum", "maximum")
TRANSCENDENTAL = ("log", "arcsin")  # each maths library rounds these in its own way
CONDITIONS = ("equal", "less", "where", "quotient")  # for gpusim's own use; a comparison gives 1 or 0
MAX_POWER = 64

RULE = "A formula may use + - * /, whole powers, and NumPy's sqrt, abs, minimum, maximum, log and arcsin."
BRANCH = f"a formula must not compare its arguments or branch on them, as `if`, min and max do. {RULE}"


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Symbol) or 2 * exponent % 1 or abs(exponent) > MAX_POWER:
        raise TypeError(f"a formula's powers must be fixed whole numbers or halves, up to {MAX_POWER}. {RULE}")
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent <= 1:
        return 1.0 if not exponent else base if exponent == 1 else np.sqrt(base)
    half = _power(base, exponent // 2)
    return half * half * _power(base, exponent % 2) if exponent % 2 else half * half


_REWRITES: dict[str, Callable[..., Value]] = {
    "positive": lambda a: a,
    "negative": lambda a: 0 - a,
    "square": lambda a: a * a,
    "fabs": abs,
    "power": _power,
}


class Symbol(NDArrayOperatorsMixin):
    """A placeholder for a number. Arithmetic on it is recorded in `tape`, which numbers the distinct steps."""

    def __init__(self, tape: dict[Step, int], *step: Any) -> None:
        self.tape, self.at = tape, tape.setdefault(step, len(tape))

    def _lift(self, operand: Value) -> int:
        if not isinstance(operand, Symbol | Real | np.bool_):
            raise TypeError(f"a formula's values must be single real numbers, not {operand!r:.60}")
        return operand.at if isinstance(operand, Symbol) else Symbol(self.tape, "number", float(operand)).at

    def apply(self, name: str, *operands: Value) -> "Symbol":
        if name in _REWRITES:
            return _REWRITES[name](*operands)
        if name not in ARITHMETIC + TRANSCENDENTAL + CONDITIONS:
            is_comparison = name.startswith(("less", "greater", "not_equal"))
            raise TypeError(BRANCH if is_comparison else f"a formula cannot use {name}. {RULE}")
        return Symbol(self.tape, name, *map(self._lift, operands))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Value, out: object = None) -> "Symbol":
        return self.apply(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", *operands)

    def __array_function__(self, function: Any, types: object, operands: Any, options: object) -> "Symbol":
        return self.apply(function.__name__, *operands)

    def __getitem__(self, key: tuple[()]) -> "Symbol":
        return self  # as a 0-d array gives its number

    def __bool__(self) -> NoReturn:
        raise TypeError(BRANCH)

    def __float__(self) -> NoReturn:
        raise TypeError(f"a formula cannot use `math` or `float` on its arguments. {RULE}")


def trace(function: Callable[..., Value], n_arguments: int) -> Expression:
    """Call `function` on `Symbol`s, and return the steps that its result depends on, without repeats."""
    tape: dict[Step, int] = {}
    arguments = [Symbol(tape, "argument", position) for position in range(n_arguments)]
    needed = {arguments[0]._lift(function(*arguments))}
    for step, at in reversed(tape.items()):
        if at in needed and step[0] not in ("argument", "number"):
            needed.update(step[1:])
    place = {at: index for index, at in enumerate(sorted(needed))}
    steps = (step for step, at in tape.items() if at in needed)
    return tuple(step if step[0] in ("argument", "number") else (step[0], *map(place.get, step[1:])) for step in steps)


def fold(expression: Expression, rules: Mapping[str, Any]) -> Value:
    """Run the steps in order, with one function for each kind."""
    values: list[Value] = []
    for kind, *operands in expression:
        values.append(rules[kind](*(operands if kind in ("argument", "number") else map(values.__getitem__, operands))))
    return values[-1]


def quotient(a: Value, b: Value) -> Value:
    """a / b, where 0/0 is 0."""
    if isinstance(b, float) and b:
        return a / b
    if symbol := next(([value] for value in (a, b) if isinstance(value, Symbol)), None):
        return symbol[0].apply("quotient", a, b)
    return np.divide(a, b + (a == 0) * (b == 0))


_NUMPY = {name: getattr(np, name) for name in ARITHMETIC + TRANSCENDENTAL} | {"number": float, "divide": quotient}


def evaluate(expression: Expression, *arguments: Value) -> Value:
    """The value of a user's formula on numbers, arrays or `Symbol`s."""
    with np.errstate(all="ignore"):
        return fold(expression, _NUMPY | {"argument": arguments.__getitem__})


# ---- Bounds on a formula over ranges of its arguments
#
# Rounding never reverses an order, so bounds that take the formula's own steps enclose its rounded value. Where a step
# may divide by 0 or take the root of a negative number, both bounds are NaN, and nothing is ruled out.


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


# ---- Exact algebra, which collects like terms and proves symmetry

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
