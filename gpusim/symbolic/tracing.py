"""Records a formula as a list of steps, from which every engine runs it."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NoReturn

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
