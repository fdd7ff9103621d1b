"""Complex tensors as two real ones, as far as rotations need them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agent.drafts.base import NotDraftable
from agent.drafts.builder import Builder
from agent.drafts.ir.expr import ONE, ZERO, Expr, Like, call, equal, where
from agent.drafts.ir.stages import Value
from agent.drafts.ops.registry import VIEWS, lowers

PARTS = {"complex64": "float32", "complex128": "float64"}
_SAME_ON_BOTH = VIEWS | {"cat", "stack", "flip", "roll", "repeat", "index.Tensor", "index_select", "gather", "neg"}
_OWN = {"view_as_real", "_conj", "conj_physical"}


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.real.shape


def applied(b: Builder, name: str, rule: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """A rule's result, where an argument is complex."""
    if name in _OWN:
        return rule(**arguments)
    if name == "mul":
        return _multiply(b, arguments["x"], arguments["other"])
    is_sum = name in ("add", "sub") and all(isinstance(arguments[key], Complex) for key in ("x", "other"))
    is_scaled = name == "div" and not isinstance(arguments["other"], Complex)
    if not (name in _SAME_ON_BOTH or is_sum or is_scaled):
        raise NotDraftable(f"no draft covers aten.{name} of complex numbers")
    real, imag = (rule(**{key: _part(one, part) for key, one in arguments.items()}) for part in ("real", "imag"))
    return [*map(Complex, real, imag)] if isinstance(real, list) else Complex(real, imag)


def holds_complex(argument: Any) -> bool:
    return isinstance(argument, Complex) or (isinstance(argument, list) and any(map(holds_complex, argument)))


def _part(argument: Any, part: str) -> Any:
    if isinstance(argument, list) and holds_complex(argument):
        if not all(isinstance(one, Complex) for one in argument):
            raise NotDraftable("no draft joins complex tensors with real ones")
        return [getattr(one, part) for one in argument]
    return getattr(argument, part) if isinstance(argument, Complex) else argument


def _multiply(b: Builder, x: Complex | Value, y: Complex | Value | Like) -> Complex:
    if not isinstance(x, Complex):
        assert isinstance(y, Complex)
        return _multiply(b, y, x)
    if not isinstance(y, Complex):
        return Complex(b.map(Expr.__mul__, x.real, y), b.map(Expr.__mul__, x.imag, y))
    parts = (x.real, x.imag, y.real, y.imag)
    return Complex(b.map(lambda p, q, r, s: p * r - q * s, *parts), b.map(lambda p, q, r, s: p * s + q * r, *parts))


@lowers("view_as_complex")
def from_pairs(x: Value) -> Complex:
    return Complex(x.view(x.shape[:-1], lambda at: [*at, ZERO]), x.view(x.shape[:-1], lambda at: [*at, ONE]))


@lowers("view_as_real")
def _to_pairs(b: Builder, x: Complex) -> Value:
    return b.value([*x.shape, 2], lambda at: where(equal(at[-1], 0), x.real.at(at[:-1]), x.imag.at(at[:-1])))


@lowers("complex")
def _complex(b: Builder, real: Value, imag: Value) -> Complex:
    shape = b.common_shape(real.shape, imag.shape)
    return Complex(b.expand(real, shape), b.expand(imag, shape))


@lowers("polar")
def _polar(b: Builder, abs: Value, angle: Value) -> Complex:
    real = b.map(lambda length, angle: length * call("tl.cos", angle), abs, angle)
    return Complex(real, b.map(lambda length, angle: length * call("tl.sin", angle), abs, angle))


@lowers("_conj conj_physical")
def _conjugate(b: Builder, x: Complex) -> Complex:
    return Complex(x.real, b.map(Expr.__neg__, x.imag))
