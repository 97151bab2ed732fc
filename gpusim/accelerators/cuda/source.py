"""A kernel's full text: its types, its formula printed as C, and its .cu file with the headers inlined."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from operator import add, mul
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...metrics import Metric
from ...symbolic import Expression, fold
from ...tiles.job import MAX_BITS

DIRECTORY = Path(__file__).with_name("kernels")
# Fused multiply-adds would round differently from NumPy.
OPTIONS = ("--std=c++17", "--fmad=false")
FORMULA_ARGUMENTS = ("xy", "xx", "yy", "n", "alpha", "beta")
CEILING_ARGUMENTS = ("count", "xx", "fewest", "most", *FORMULA_ARGUMENTS[3:])
BOUND_ARGUMENTS = ("low", "high", *FORMULA_ARGUMENTS[1:])

C_TYPES: dict[str, np.dtype] = {
    "bool": np.dtype(bool),
    "signed char": np.dtype(np.int8),
    "unsigned char": np.dtype(np.uint8),
    "short": np.dtype(np.int16),
    "unsigned short": np.dtype(np.uint16),
    "int": np.dtype(np.int32),
    "unsigned": np.dtype(np.uint32),
    "long long": np.dtype(np.int64),
    "unsigned long long": np.dtype(np.uint64),
    "struct Half": np.dtype(np.float16),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}
_C_NAMES = {dtype: name for name, dtype in C_TYPES.items()}
# Other names for an array's elements.
C_TYPES |= {"Half": np.dtype(np.float16), "struct Word": np.dtype(np.uint64), "float4": np.dtype(np.float32)}

MAX_DIVIDED_COUNT = 1 << 19  # for `divide_counts` in formula.cuh


class Parameter(NamedTuple):
    """A kernel's parameter, or a member of one."""

    name: str
    dtype: np.dtype  # of a number, or of an array's elements; for a struct, its layout
    is_array: bool = False
    members: tuple["Parameter", ...] = ()


class _Term(NamedTuple):
    text: str
    most: float = math.inf  # the largest magnitude, where the value is known to be an integer


_C_STEPS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "quotient": "{0} == 0 && {1} == 0 ? 0 : {0} / {1}",
    "sqrt": "sqrt({})",
    "absolute": "fabs({})",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "equal": "{} == {}",
    "less": "{} < {}",
    "where": "{} != 0 ? {} : {}",
}
_MOST: dict[str, Callable[..., float]] = {"add": add, "subtract": add, "multiply": mul, "equal": lambda *_: 1}


def _number(value: float) -> _Term:
    bits = np.float64(value).view(np.int64)
    text = repr(value) if math.isfinite(value) else f"__longlong_as_double({bits}ll)"
    return _Term(f"Real({text})", abs(value) if value.is_integer() else math.inf)


def _printed(expression: Expression, names: tuple[str, ...], most: float) -> str:
    """A C expression, whose arguments up to n are integers no larger than `most`."""
    lines: list[str] = []

    def step(name: str, *terms: _Term) -> _Term:
        of_counts = name == "divide" and all(term.most < MAX_DIVIDED_COUNT for term in terms)
        text = ("divide_counts({}, {})" if of_counts else _C_STEPS[name]).format(*(term.text for term in terms))
        lines.append(f"const Real v{len(lines)} = {text};")
        return _Term(f"v{len(lines) - 1}", _MOST[name](*(term.most for term in terms)) if name in _MOST else math.inf)

    rules: dict[str, Callable[..., _Term]] = {name: partial(step, name) for name in _C_STEPS}
    rules |= {"number": _number, "argument": lambda at: _Term(names[at], most if at <= names.index("n") else math.inf)}
    result = fold(expression, rules).text
    return f"[&] {{ {' '.join(lines)} return {result}; }}()"


def _formula_macros(metric: Metric, on_bits: bool) -> dict[str, str]:
    """The macros that formula.cuh needs."""
    most = MAX_BITS if on_bits and metric.bounded else math.inf  # `divide_counts` cannot divide by 0
    lowest, highest = (_printed(bound, BOUND_ARGUMENTS, math.inf) for bound in metric.score_bounds)
    scores = {"FORMULA": _printed(metric.expression, FORMULA_ARGUMENTS, most), "LOWEST": lowest, "HIGHEST": highest}
    if metric.bounded and not (on_bits and metric.single_division):
        bounds = ", ".join(_number(bound).text for bound in metric.bounds)
        scores = {name: f"clip({text}, {bounds})" for name, text in scores.items()}
    return scores | {"CEILING": _printed(metric.ceiling, CEILING_ARGUMENTS, most)}


def prelude(settings: Mapping[str, Any], metric: Metric | None, on_bits: bool) -> str:
    """The definitions that make one variant of a kernel.

    A setting in capitals is a macro. Any other is a type: a dtype, or the name of one of the kernels' structs.
    """
    lines = []
    for name, value in {**settings, **(_formula_macros(metric, on_bits) if metric else {})}.items():
        if len(name) > 1 and name.isupper():
            lines.append(f"#define {name} {int(value) if isinstance(value, bool) else value}")
        else:
            c_type = f"struct {value}" if isinstance(value, str) else _C_NAMES[np.dtype(value)]
            lines.append(f"typedef {c_type} {name};")
    return "\n".join(lines)


@cache
def body(name: str) -> str:
    """The text of `name`.cu. Headers are pasted in, since CuPy's cache would not see a change in one."""
    seen = set()

    def read(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = (DIRECTORY / file).read_text(encoding="utf-8")
        return re.sub(r'#include "(.+)"', lambda match: read(match[1]), text)

    return read(f"{name}.cu")


def parameters(name: str, text: str) -> list[Parameter]:
    """What the kernel `name` takes, read from its own declaration.

    A struct that it takes has its data first, up to an empty line, and may be a template over one type T.
    """
    text = re.sub(r"\s*//.*", "", text)
    aliases = {alias: c for c, alias in re.findall(r"^typedef (.+) (\w+);", text, re.M)}

    def declared(declaration: str) -> Iterator[Parameter]:
        """From "const int *a, *b" or the like."""
        found = re.fullmatch(r"\s*(?:const )?([\w <>]+?)(\*? \*?\w+(?:, \*?\w+)*)\s*", declaration)
        assert found, declaration
        kind = aliases.get(found[1]) or found[1]
        for star, variable in re.findall(r"(\*?) ?(\w+)", found[2]):
            yield Parameter(variable, C_TYPES[kind], bool(star)) if kind in C_TYPES else struct(variable, kind)

    def struct(variable: str, kind: str) -> Parameter:
        kind, _, argument = kind.removeprefix("struct ").removesuffix(">").partition("<")
        (data,) = re.findall(rf"^struct {kind} {{\n(.*?);\n(?:\n|}};)", text, re.M | re.S)
        members = tuple(member for line in re.sub(r"\bT\b", argument, data).split(";") for member in declared(line))
        layout = [(member.name, np.uintp if member.is_array else member.dtype) for member in members]
        return Parameter(variable, np.dtype(layout, align=True), members=members)

    (declaration,) = re.findall(rf"__global__ [^{{;]*?\b{name}\((.*?)\)", text, re.S)
    return [parameter for part in declaration.split(",") for parameter in declared(part)]
