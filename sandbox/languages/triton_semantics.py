"""Where Triton's compiler gives Python another meaning than Python does, makes the interpreter follow the compiler."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

# Triton 3.2, on which the vendors build, patches its language for good and has one set of semantic functions.
IS_OLD = not hasattr(interpreter, "interpreter_semantic")

_ANNOTATED: dict[str, tuple[Any, Any]] = {
    "fp32": (np.float32, tl.float32),
    "fp64": (np.float64, tl.float64),
    "i64": (np.int64, tl.int64),
}


def to_block(value: Any) -> Any:
    if IS_OLD:
        return tl.semantic.to_tensor(value, interpreter.interpreter_builder)
    return interpreter.interpreter_semantic.to_tensor(value)


def as_passed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A float argument is a float32 value, which widens 16-bit operands. Left as it is, it would take their type."""

    def passed(parameter: Any, value: Any) -> Any:
        if parameter.is_constexpr:
            return value
        if type(value) is tuple:
            return tuple(passed(parameter, one) for one in value)
        if isinstance(value, int | float) and parameter.annotation_type in _ANNOTATED:
            return _scalar(value, *_ANNOTATED[parameter.annotation_type])
        if isinstance(value, bool):  # Triton 3.6 refuses these
            return _scalar(value, np.bool_, tl.int1)
        return _scalar(value, np.float32, tl.float32) if isinstance(value, float) else value

    named = {one.name: one for one in function.params[len(args) :] if one.name in kwargs or one.has_default}
    return (
        tuple(map(passed, function.params, args)),
        {name: passed(one, kwargs.get(name, one.default)) for name, one in named.items()},
    )


def mend_python() -> None:
    """The interpreter copies its module's names into each kernel's, which is how rewritten code finds these."""
    vars(interpreter).update({_name_of(helper): helper for helper in (_indices, _joined, _negated, _extreme, _values)})
    interpreter.FunctionRewriter.ast_transformer = _Rewriter()


def _scalar(value: float, stored: type[np.generic], kind: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(np.array([value], stored), kind), kind)


def _indices(make: Callable[..., range], *bounds: Any, **options: Any) -> Iterator[Any]:
    """A loop's index is a value on the device: its // and % round to zero, and it can overflow."""
    is_wide = any(to_block(one).dtype.primitive_bitwidth == 64 for one in bounds if one is not None)
    kind = (np.int64, tl.int64) if is_wide else (np.int32, tl.int32)
    return (_scalar(index, *kind) for index in make(*bounds, **options))


def _joined(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """`and` and `or` work on each element, and only constants cut them short."""
    masks, value = [], None
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            masks.append(value)
        elif bool(value) != is_and:
            return value
    if len(masks) < 2:
        return masks[0] if masks else value
    return functools.reduce(operator.and_ if is_and else operator.or_, (mask != 0 for mask in masks))


def _negated(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def _extreme(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    if function not in (min, max) or not any(isinstance(one, tl.tensor) for one in operands):
        return function(*operands, **options)
    return functools.reduce(functools.partial(tl.minimum if function is min else tl.maximum, **options), operands)


def _values(*items: Any) -> tuple[Any, ...]:
    """`a, b = 0, 1` makes values on the device, as `a = 0` does."""
    return tuple(to_block(one) if isinstance(one, int | float) else one for one in items)


def _name_of(helper: Callable[..., Any]) -> str:
    return f"_as_compiled{helper.__name__}"


def _through(helper: Callable[..., Any], node: ast.expr, *args: ast.expr) -> ast.expr:
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return ast.copy_location(ast.Call(ast.Name(_name_of(helper), ast.Load()), list(args), keywords), node)


class _Rewriter(interpreter.ASTTransformer):
    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if isinstance(call := node.iter, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "range":
            node.iter = _through(_indices, call, call.func, *call.args)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        lazily = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), value) for value in node.values]
        return _through(_joined, node, ast.Constant(isinstance(node.op, ast.And)), *lazily)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _through(_negated, node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_extreme = isinstance(node.func, ast.Name) and node.func.id in ("min", "max")
        return _through(_extreme, node, node.func, *node.args) if is_extreme else node

    def visit_Assign(self, node: ast.Assign) -> Any:
        node.value = self.visit(node.value)  # Triton up to 3.6 does not look inside
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            node.value = _through(_values, node.value, *node.value.elts)
        return super().visit_Assign(node)
