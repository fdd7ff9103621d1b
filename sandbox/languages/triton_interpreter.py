"""Runs Triton launches in its interpreter, mended where that would pass wrong kernels or fail right ones."""

import dataclasses
import functools
import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import InterpreterError
from triton.runtime.jit import JITFunction

from sandbox.devices.targets import Target
from sandbox.languages import triton_ascend, triton_vendors
from sandbox.languages.base import OutOfBounds
from sandbox.languages.triton_libdevice import supply_libdevice
from sandbox.languages.triton_offline import grid_of
from sandbox.languages.triton_semantics import IS_OLD, as_passed, mend_python

Handle = interpreter.TensorHandle

_KEPT_BITS = {"TF32": np.uint32(0xFFFFE000), "HF32": np.uint32(0xFFFFF000)}


def interpret_launches(
    observe: Callable[[str, Any], AbstractContextManager[list[torch.Tensor]]], target: Target
) -> None:
    """Triton was imported for compiling, so its functions are pointed at the interpreter here."""
    interpreted = functools.cache(lambda function: interpreter.InterpretedFunction(function))
    bounds, called = _Bounds(), set[Any]()

    def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            return
        grid = grid_of(function, grid, args, kwargs)
        with observe(function.__name__, (*args, *kwargs.values())) as tensors, torch._C.DisableTorchFunction():
            bounds.allow(tensors)
            called.clear()
            args, kwargs = as_passed(function, args, kwargs)
            interpreted(function.fn).run(*args, grid=grid, warmup=False, **kwargs)

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        """Triton would patch its whole language anew for each call, though once in a launch is enough."""
        body = interpreted(function.fn).rewrite() if function.fn in called else interpreted(function.fn)
        called.add(function.fn)
        return body(*args, **kwargs)

    JITFunction.run, JITFunction.__call__ = run, call
    JITFunction.__get__ = lambda function, block, _=None: (
        types.MethodType(function, block) if isinstance(block, tl.tensor) else function
    )
    Autotuner.run = _run_configs_in_turn
    np.seterr(all="ignore")
    if triton_ascend.IS_INSTALLED:
        triton_ascend.mend_interpreter(interpreter)
    _mend_loop_bounds()
    _mend_bfloat16()
    _mend_float8()
    _mend_comparisons()
    _mend_dot(target)
    mend_python()
    supply_libdevice()


def _run_configs_in_turn(tuner: Any, *args: Any, **kwargs: Any) -> None:
    """A GPU may pick any configuration, so each launch takes the next."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = list(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)
    for tries_left in reversed(range(len(configs))):
        tuner.turn = getattr(tuner, "turn", -1) + 1
        config = tuner.best_config = configs[tuner.turn % len(configs)]
        if config.pre_hook:
            config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
        try:
            if len(configs) > 1 and not hasattr(tuner, "is_tuned"):  # tuning runs the kernel on the real arguments
                tuner.pre_hook(tuner.nargs | kwargs)
                tuner.fn.run(*args, **kwargs, **config.all_kwargs())
                tuner.post_hook(tuner.nargs | kwargs, exception=None)
                tuner.pre_hook(tuner.nargs | kwargs, reset_only=True)
                tuner.is_tuned = True
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            return
        except InterpreterError as error:
            if not (tries_left and isinstance(error.__cause__, AssertionError)):  # a static assertion passes it over
                raise


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a method by a function that gets the original as its first argument."""
    original = getattr(owner, name)
    return lambda change: setattr(owner, name, lambda *args, **kwargs: change(original, *args, **kwargs))


class _Bounds:
    """The interpreter follows any pointer. This stops it at those that lie in none of the launch's tensors."""

    def __init__(self) -> None:
        self._ranges: list[tuple[int, int]] | None = None
        builder = interpreter.interpreter_builder
        accesses = {"create_masked_load": ("load", 0, 1), "create_masked_store": ("store", 0, 2)}
        for method, where in (accesses | {"create_atomic_rmw": ("atomic", 1, 3)}).items():
            _wrap(builder, method)(functools.partial(self._check, *where))
        _wrap(builder, "create_int_to_ptr")(self._give_up)

    def allow(self, tensors: list[torch.Tensor]) -> None:
        storages = [tensor.untyped_storage() for tensor in tensors]
        self._ranges = sorted({(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages})

    def _give_up(self, original: Any, *args: Any) -> Any:
        self._ranges = None
        return original(*args)

    def _check(self, access: str, pointer_at: int, mask_at: int, original: Any, *args: Any, **kwargs: Any) -> Any:
        pointers, mask = np.broadcast_arrays(args[pointer_at].data, args[mask_at].data)
        used = pointers[mask.astype(bool)]
        if self._ranges is not None and used.size:
            low, high = int(used.min()), int(used.max())
            if not any(start <= low and high < end for start, end in self._ranges):
                for start, end in self._ranges:
                    used = used[(used < start) | (used >= end)]
                if used.size:
                    raise OutOfBounds(f"a {access} reaches {used.size} elements outside the kernel's tensors")
        return original(*args, **kwargs)


def _mend_loop_bounds() -> None:
    """Triton up to 3.6 calls int() on an array of one element, which numpy 2.4 refuses."""

    def patch(original: Any, tensor: Any, *scope: Any) -> None:
        original(tensor, *scope)
        (setattr if IS_OLD else scope[0].set_attr)(tensor, "__index__", lambda block: int(block.handle.data.item()))

    _wrap(interpreter, "_patch_lang_tensor")(patch)


def _mend_float8() -> None:
    """The interpreter loses the carry when it rounds up to a power of two. A GPU also saturates."""
    kinds = {tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}

    def cast(original: Any, source: Any, kind: Any, rounding: Any) -> Any:
        if kind.scalar not in kinds or source.dtype.scalar.is_fp8() or getattr(rounding, "name", "") != "RTNE":
            return original(source, kind, rounding)
        wide, most = torch.tensor(_widened(source).data).float(), torch.finfo(kinds[kind.scalar]).max
        return Handle(wide.clamp(-most, most).to(kinds[kind.scalar]).view(torch.uint8).numpy(), kind.scalar)

    _wrap(interpreter.interpreter_builder, "create_fp_to_fp")(cast)


def _mend_comparisons() -> None:
    """The interpreter gives a comparison its operands' type, which a scalar then takes on when it is broadcast."""

    def typed(original: Any, *args: Any) -> Any:
        result = original(*args)
        return Handle(result.data, tl.int1) if result.data.dtype == np.bool_ else result

    _wrap(interpreter.interpreter_builder, "binary_op")(typed)


def _is_bfloat16(handle: Any) -> bool:
    return bool(handle.dtype.scalar == tl.bfloat16 and handle.data.dtype == np.uint16)


def _widened(handle: Any) -> Any:
    if not _is_bfloat16(handle):
        return handle
    return Handle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _narrowed(data: np.ndarray) -> Any:
    bits = data.astype(np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return Handle(np.where(np.isnan(data), 0x7FC0, rounded).astype(np.uint16), tl.bfloat16)


def _mend_bfloat16() -> None:
    """The interpreter holds bfloat16 as integers, does arithmetic on those, and truncates where a GPU rounds."""
    builder = interpreter.interpreter_builder
    builder.get_bf16 = lambda value: _narrowed(np.array([value], dtype=np.float32))

    def arithmetic(original: Any, *args: Any) -> Any:
        if not any(isinstance(arg, Handle) and _is_bfloat16(arg) for arg in args):
            return original(*args)
        result = original(*(_widened(arg) if isinstance(arg, Handle) else arg for arg in args))
        return result if result.data.dtype == np.bool_ else _narrowed(result.data)

    def cast(original: Any, source: Any, kind: Any) -> Any:
        return _narrowed(_widened(source).data) if kind.scalar == tl.bfloat16 else original(_widened(source), kind)

    def fold(original: Any, operation: Any, blocks: Any) -> Any:
        if any(_is_bfloat16(block.handle) for block in blocks):
            raise NotImplementedError("the interpreter cannot reduce or scan in bfloat16")
        return original(operation, blocks)

    for method in ("binary_op", "unary_op", "ternary_op", "create_fma", "create_fabs"):
        _wrap(builder, method)(arithmetic)
    _wrap(builder, "cast_impl")(cast)
    _wrap(interpreter.ReduceOps, "apply_impl")(fold)
    _wrap(interpreter.ScanOps, "apply_impl")(fold)


def _mend_dot(target: Target) -> None:
    """The interpreter ignores TF32, and would pass a float32 matmul that a GPU gets wrong."""
    builder = interpreter.interpreter_builder
    precisions = (*builder.options.allowed_dot_input_precisions, "bf16x3", "bf16x6")
    # The overflow checks only count in debug mode, and take two fifths of the time.
    builder.options = dataclasses.replace(
        builder.options, allowed_dot_input_precisions=precisions, sanitize_overflow=False
    )
    if target.kind != "cuda":
        builder.options = dataclasses.replace(builder.options, **triton_vendors.dot_options(target))
        builder.codegen_fns["min_dot_size"] = lambda *_: (1, 1, 1)

    def dot(original: Any, left: Any, right: Any, total: Any, precision: Any, *rest: Any) -> Any:
        def operand(handle: Any) -> Any:
            if handle.data.dtype == np.float32 and precision.name in _KEPT_BITS:
                return Handle((handle.data.view(np.uint32) & _KEPT_BITS[precision.name]).view(np.float32), tl.float32)
            return _widened(handle)

        return original(operand(left), operand(right), total, precision, *rest)

    _wrap(builder, "create_dot")(dot)
