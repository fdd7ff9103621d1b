"""Division of indices, and the values that expressions take on a workload."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agent.drafts.ir.expr import (
    INDEX,
    ONE,
    ZERO,
    Expr,
    Like,
    Terms,
    const,
    from_terms,
    is_below,
    is_float,
    is_nonnegative,
    make,
    product,
    terms,
)

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow},
    **{"//": operator.floordiv, "%": operator.mod, "<<": operator.lshift, "neg": operator.neg},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne},
    **{"sum": lambda *parts: sum(parts), "product": lambda *parts: math.prod(parts), "all": lambda *parts: all(parts)},
    **{"min": min, "max": max, "where": lambda condition, chosen, otherwise: chosen if condition else otherwise},
    **{"sqrt": math.sqrt, "log": math.log, "next_power_of_2": lambda size: power_of_two(size)},
}


def power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def quotient(index: Expr, divisor: Expr) -> Expr | None:
    """`index / divisor`, where the form of the two shows that it is whole."""
    whole, rest = _divided(index, divisor)
    return whole if rest is ZERO else None


def _divided(index: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The terms that are multiples of the divisor, divided by it, and the other terms."""
    if len(terms(divisor)) != 1:
        return (ONE, ZERO) if index is divisor else (ZERO, index)
    ((needed, scale),) = terms(divisor).items()
    whole: Terms = {}
    rest: Terms = {}
    for atoms, factor in terms(index).items():
        if factor % scale == 0 and Counter(needed) <= Counter(atoms):
            whole[tuple((Counter(atoms) - Counter(needed)).elements())] = factor // scale
        else:
            rest[atoms] = factor
    return from_terms(whole), from_terms(rest)


def floordiv(index: Like, divisor: Like) -> Expr:
    """Kernels truncate, so a negative index must be masked out by whoever divides it."""
    index, divisor = const(index), const(divisor)
    if index.op == divisor.op == "const":
        return const(index.value // divisor.value)
    whole, rest = _divided(index, divisor)
    if not is_nonnegative(rest):
        return make("//", (index, divisor), INDEX)
    if is_below(rest, divisor):
        return whole
    if rest.op == "//":
        return whole + floordiv(rest.args[0], rest.args[1] * divisor)
    if rest.op == "%" and (times := quotient(rest.args[1], divisor)):
        return whole + mod(floordiv(rest.args[0], divisor), times)
    for atoms, factor in terms(rest).items() if rest.vars else ():
        step = factor * product(atom for atom in atoms if not atom.vars)
        if step is not ONE and (smaller := quotient(divisor, step)):
            steps, left = _divided(rest, step)
            if is_below(left, step):
                return whole + floordiv(steps, smaller)
    return whole + (floordiv(rest, divisor) if rest.op == divisor.op == "const" else make("//", (rest, divisor), INDEX))


def mod(index: Like, divisor: Like) -> Expr:
    index, divisor = const(index), const(divisor)
    rest = _divided(index, divisor)[1]
    if rest.op == divisor.op == "const" and (index.op == "const" or rest.value >= 0):
        return const(rest.value % divisor.value)
    if not is_nonnegative(rest):
        return make("%", (index, divisor), INDEX)
    if rest.op == "%" and quotient(rest.args[1], divisor):
        return mod(rest.args[0], divisor)
    return rest if is_below(rest, divisor) else make("%", (rest, divisor), INDEX)


def cdiv(index: Like, divisor: Like) -> Expr:
    index, divisor = const(index), const(divisor)
    if whole := quotient(index, divisor):
        return whole
    return floordiv(index + divisor - 1, divisor)


def lesser(a: Like, b: Like) -> Expr:
    a, b = const(a), const(b)
    return a if is_below(a, b + 1) else b if is_below(b, a + 1) else make("min", (a, b), INDEX)


def greater(a: Like, b: Like) -> Expr:
    a, b = const(a), const(b)
    return a if is_nonnegative(a - b) else b if is_nonnegative(b - a) else make("max", (a, b), INDEX)


def recombined(index: Expr) -> Expr:
    """Joins quotients and remainders again: `i // n * n + i % n` is `i`."""
    parts = terms(index)
    for atoms, factor in parts.items():
        for low in (atom for atom in atoms if atom.op == "%" and atom.vars):
            whole, size = low.args
            scale, high = factor * product(atom for atom in atoms if atom is not low), floordiv(whole, size)
            options = [(high, whole)]
            options += [
                (other, make("%", (whole, size * other.args[1]), INDEX))
                for some in parts
                for other in some
                if other.op == "%" and other.args[0] is high
            ]
            for upper, joined in options:
                wanted = terms(scale * size * upper).items()
                if wanted and all(parts.get(key) == value for key, value in wanted):
                    return recombined(index + scale * (joined - size * upper - low))
    return index


def advance(index: Expr, variable: Expr) -> int | None:
    """The step of an index from an even value of a variable to the next, if its form shows that to be 0 or 1."""
    if variable not in index.vars or index is variable:
        return int(index is variable)
    steps = [advance(child, variable) for child in index.children]
    if not any(step != 0 for step in steps):
        return 0
    if index.op == "sum" and steps.count(0) == len(steps) - 1 and 1 in steps:
        return 1
    if index.op == "product" and index.args[0] == 1 and steps.count(0) == len(steps) - 1 and 1 in steps:
        others = [child for child, step in zip(index.children, steps, strict=True) if step == 0]
        return 1 if all(one.op == "symbol" and hint(one) == 1 for one in others) else None  # sizes are constants
    if index.op in ("//", "%") and steps == [1, 0] and hint(index.args[1]) % 2 == 0:
        return int(index.op == "%")
    return None


def ravel(index: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    offset = ZERO
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return recombined(offset)


def unravel(offset: Expr, shape: Sequence[Expr]) -> list[Expr]:
    strides = [product(shape[at + 1 :]) for at in range(len(shape))]
    first = next((at for at, size in enumerate(shape) if size is not ONE), None)
    return [
        floordiv(offset, stride) if at == first else mod(floordiv(offset, stride), size)
        for at, (size, stride) in enumerate(zip(shape, strides, strict=True))
    ]


def evaluate(expr: Expr, leaf: Callable[[Expr], Any]) -> Any:
    """`leaf` gives the values of symbols, variables and whatever else is no arithmetic."""
    if expr.op not in _OPERATORS:
        if expr.op == "cast" and not expr.args[0].vars:
            return (float if is_float(expr.dtype) else int)(evaluate(expr.args[0], leaf))
        return expr.value if expr.op == "const" else leaf(expr)
    return _OPERATORS[expr.op](*(evaluate(arg, leaf) if isinstance(arg, Expr) else arg for arg in expr.args))


def hint(expr: Like, variables: Mapping[Expr, int] | None = None) -> Any:
    """The value on the traced workload. Variables that are not given, and loaded values, count as 0."""
    if not isinstance(expr, Expr):
        return expr
    return evaluate(expr, lambda leaf: leaf.args[0].hint if leaf.op == "symbol" else (variables or {}).get(leaf, 0))


def extent_of(variables: Sequence[Expr]) -> Expr:
    return product(variable.extent for variable in variables)


def count(variables: Any) -> int:
    """How many values these variables take together on the traced workload."""
    return math.prod(hint(variable.extent) for variable in variables)
