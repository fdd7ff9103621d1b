"""Gives Triton's interpreter the functions of libdevice, which it lacks."""

import functools
import importlib
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from sandbox.languages.triton_semantics import to_block

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot "
    "isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan tanh trunc"
)
_FAST = "cos exp exp10 log log10 log2 pow sin tan tanh"
_ROUNDINGS = {"rn": torch.round, "rz": torch.trunc, "rd": torch.floor, "ru": torch.ceil}
_OTHER_TYPES = {np.dtype(np.bool_): tl.int1, np.dtype(np.int32): tl.int32, np.dtype(np.int64): tl.int64}


def _round_away(x: torch.Tensor) -> torch.Tensor:
    return torch.trunc(x + torch.copysign(torch.tensor(0.5), x))


def _to_integer(rounded: Callable[..., torch.Tensor], dtype: torch.dtype, x: torch.Tensor) -> torch.Tensor:
    """A GPU saturates."""
    limits = torch.iinfo(dtype)
    return rounded(x).nan_to_num().clamp(limits.min, math.nextafter(limits.max + 1, 0)).to(dtype)


_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": _round_away,
    "llrint": functools.partial(_to_integer, torch.round, torch.int64),
    "llround": functools.partial(_to_integer, _round_away, torch.int64),
    "normcdf": torch.special.ndtr,
    "erfcx": torch.special.erfcx,
    "finitef": torch.isfinite,
    "isfinited": torch.isfinite,
    "fma": lambda x, y, z: x * y + z,
    "fma_rn": lambda x, y, z: x * y + z,
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: torch.copysign(x.abs() ** (1 / 3), x),
    "saturatef": lambda x: x.nan_to_num().clamp(0, 1),
    "add_rn": torch.add,
    "sub_rn": torch.sub,
    "mul_rn": torch.mul,
    "div_rn": torch.div,
    "sqrt_rn": torch.sqrt,
    "rsqrt_rn": torch.rsqrt,
    "rcp_rn": torch.reciprocal,
    "fast_dividef": torch.div,
    "reciprocal": torch.reciprocal,
    "relu": torch.relu,
}
_FUNCTIONS |= {f"fast_{name}f": _FUNCTIONS[name] for name in _FAST.split()}
_FUNCTIONS |= {f"float2int_{end}": functools.partial(_to_integer, how, torch.int32) for end, how in _ROUNDINGS.items()}


def _call(name: str, *arguments: Any, _builder: Any = None) -> Any:
    if name not in _FUNCTIONS:
        raise NotImplementedError(f"the interpreter has no libdevice.{name}")
    blocks = list(map(to_block, arguments))
    data = _FUNCTIONS[name](*(torch.tensor(block.handle.data, dtype=torch.float64) for block in blocks)).numpy()
    if (kind := _OTHER_TYPES.get(data.dtype)) is None:
        kind, data = blocks[0].dtype, data.astype(blocks[0].handle.data.dtype)
    is_block = any(block.type.is_block() for block in blocks)
    return tl.tensor(interpreter.TensorHandle(data, kind), tl.block_type(kind, list(data.shape)) if is_block else kind)


def libdevice_modules() -> list[types.ModuleType]:
    vendors = [package for package in tl.extra.__all__ if package.endswith((".cuda", ".ascend", ".mlu"))]
    return [importlib.import_module(f"{package}.libdevice") for package in (tl.extra.__name__, *vendors)]


def supply_libdevice() -> None:
    for module in (*libdevice_modules(), tl.math):  # Ascend's tl.math holds some of its libdevice
        for name, value in list(vars(module).items()):
            if isinstance(value, types.FunctionType) and (module is not tl.math or "libdevice" in value.__module__):
                setattr(module, name, functools.partial(_call, name))
