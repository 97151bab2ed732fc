"""A metric's formula inside Numba kernels, compiled from its traced expression."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...metrics import Metric
from ...runtime.intrinsics import Typed
from ...runtime.jit import Constant, constant, helper
from ...symbolic import fold
from ...tiles.job import FLOAT64
from .simd import has_feature


class KernelFormula(NamedTuple):
    """A metric as a kernel argument. `constants` is `(n, *parameters)`, and its dtype sets the precision."""

    score: Constant
    ceiling: Constant
    constants: tuple[np.floating, ...]


@lru_cache
def formula_for(metric: Metric, n: int, precision: np.dtype = FLOAT64) -> KernelFormula:
    score, ceiling = (constant((steps, metric.bounded)) for steps in (metric.expression, metric.ceiling))
    return KernelFormula(score, ceiling, tuple(map(precision.type, (n, *metric.parameters))))


@helper
def score(formula: KernelFormula, xy: float, xx: float, yy: float) -> float:
    return evaluate(formula.score, (xy, xx, yy), formula.constants)


@helper
def ceiling(formula: KernelFormula, count: int, xx: int, fewest: int, most: int) -> float:
    """An upper bound on the score; see `Metric.ceiling`."""
    return evaluate(formula.ceiling, (count, xx, fewest, most), formula.constants)


@intrinsic
def evaluate(_: Any, steps: Any, variables: Any, constants: Any) -> Typed:
    """The expression's value, in strict IEEE arithmetic."""
    (expression, bounded), real = steps.value, constants.dtype

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(real)
        given = zip(cgutils.unpack_tuple(builder, args[1]), variables, strict=True)
        values = [context.cast(builder, value, source, real) for value, source in given]
        values += cgutils.unpack_tuple(builder, args[2])
        fixed = [values[len(variables)]]  # n, and its multiples

        def call(name: str, *operands: Any) -> Any:
            function = ir.FunctionType(kind, [kind] * len(operands))
            return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [kind], function), operands)

        def compare(sign: str, a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(sign, a, b), kind(1), kind(0))

        def extreme(sign: str, a: Any, b: Any) -> Any:
            """As in NumPy, NaN if either is."""
            chosen = builder.select(builder.fcmp_ordered(sign, a, b), a, b)
            return chosen if bounded else builder.select(builder.fcmp_unordered("uno", a, a), a, chosen)

        def is_fixed(value: Any) -> bool:
            return isinstance(value, ir.Constant) or any(value is other for other in fixed)

        def multiply(a: Any, b: Any) -> Any:
            product = builder.fmul(a, b)
            fixed.extend([product] if is_fixed(a) and is_fixed(b) else [])
            return product

        def divide(a: Any, b: Any) -> Any:
            return by_reciprocal(a, b) if bounded and is_fixed(b) else builder.fdiv(a, b)

        def by_reciprocal(a: Any, b: Any) -> Any:
            if not has_feature(context, "fma"):
                return builder.fdiv(a, b)
            # The reciprocal leaves the loop, and two fused steps give the quotient exactly as a division rounds it
            # (Brisebarre, Muller and Raina 2004).
            reciprocal = builder.fdiv(kind(1), b)
            guess = builder.fmul(a, reciprocal)
            return call("fma", call("fma", builder.fneg(guess), b, a), reciprocal, guess)

        def quotient(a: Any, b: Any) -> Any:
            are_zero = builder.and_(*(builder.fcmp_ordered("==", value, kind(0)) for value in (a, b)))
            if a is values[0] and b is values[1] and isinstance(variables[1], types.Integer):
                return by_reciprocal(a, builder.fadd(b, compare("==", b, kind(0))))  # xy / xx, on counts
            return builder.select(are_zero, kind(0), builder.fdiv(a, b))

        rules: dict[str, Any] = {
            "argument": values.__getitem__,
            "number": kind,
            "add": builder.fadd,
            "subtract": builder.fsub,
            "multiply": multiply,
            "divide": divide,
            "quotient": quotient,
            "sqrt": partial(call, "sqrt"),
            "absolute": partial(call, "fabs"),
            "minimum": partial(extreme, "<"),
            "maximum": partial(extreme, ">"),
            "equal": partial(compare, "=="),
            "less": partial(compare, "<"),
            "where": lambda test, a, b: builder.select(builder.fcmp_unordered("!=", test, kind(0)), a, b),
        }
        return fold(expression, rules)

    return real(steps, variables, constants), build
