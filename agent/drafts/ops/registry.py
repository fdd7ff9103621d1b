"""The rule for each ATen operator. A rule names the arguments that it needs as the schema does, with `x` for `self`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
# Operators whose result at an index depends on their operands at that index alone.
ELEMENTWISE: set[str] = set()
# Operators whose results are their operand's elements, in another arrangement.
_VIEWS = """
    view reshape _unsafe_view view_as reshape_as flatten unflatten unsqueeze squeeze permute transpose expand expand_as
    slice narrow select unbind split split_with_sizes chunk unsafe_chunk clone alias detach
"""
VIEWS = set(_VIEWS.split())


def lowers(names: str) -> Callable[[F], F]:
    """A name without an overload stands for all that have no rule of their own."""

    def register(rule: F) -> F:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def rule_name(op: str) -> str | None:
    name = op.removeprefix("aten.")
    return next((one for one in (name, name.partition(".")[0]) if one in RULES), None)


@functools.cache
def parameters(rule: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(rule).parameters)


def wanted(rule: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    if "arguments" in parameters(rule):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters(rule)}
