"""Compiles Triton launches for a target with no device at hand, side by side on the host's cores."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from sandbox.devices.targets import Target
from sandbox.languages import triton_vendors
from sandbox.process.linux import fork

_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_MAX_WARPS = 32
# What makes the autotuner pass over a configuration. By name, since each vendor's Triton has its own.
_REFUSALS = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError", "MLIRCompilationError", "TargetLimit")


def gpu_target(target: Target) -> Any:
    return GPUTarget("cuda", target.capability, 32) if target.kind == "cuda" else triton_vendors.gpu_target(target)


def use_offline_driver(target: Target) -> None:
    """Answers Triton's questions about the device, so that it specializes a kernel just as it would on one."""
    properties = {"max_shared_mem": target.shared_memory, "multiprocessor_count": target.processors}
    properties |= {"max_num_regs": 65536, "warpSize": 32}
    if target.kind != "cuda":
        properties = triton_vendors.properties(target)
        triton_vendors.use_backend(target)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device=None: 0,
            get_current_target=lambda: gpu_target(target),
            get_active_torch_device=lambda: torch.device(target.kind, 0),
            get_device_interface=lambda: getattr(torch, target.kind),
            get_benchmarker=lambda: None,
            utils=SimpleNamespace(get_device_properties=lambda device: properties),
        )
    )


def grid_of(function: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> tuple[int, ...]:
    defaults = {parameter.name: parameter.default for parameter in function.params if parameter.has_default}
    arguments = defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs
    return tuple(grid(arguments) if callable(grid) else grid)


def compile_launches(rehearse: Callable[[], None], target: Target, for_device: bool) -> set[str]:
    use_offline_driver(target)
    run = JITFunction.run
    Autotuner.run = _try_every_config
    _side_by_side(_collect(rehearse, run, for_device))
    if for_device:
        return set()
    JITFunction.run = run
    compiled = compile_in_turn(target)
    rehearse()
    return compiled


def compile_in_turn(target: Target) -> set[str]:
    """From now on a launch only compiles, and raises if the target would refuse it. The set gathers their names."""
    run, compiled = JITFunction.run, set[str]()

    def check(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
        if not warmup:
            grid = grid_of(function, grid, args, kwargs)
            if target.kind == "cuda":
                _check_limits(kernel, grid, target)
            else:
                triton_vendors.check_launch(function.__name__, kernel.metadata, grid, (args, kwargs), target)
        compiled.add(function.__name__)
        return kernel

    JITFunction.run, Autotuner.run = check, _try_every_config
    return compiled


def _collect(rehearse: Callable[[], None], run: Any, for_device: bool) -> list[Callable[[], object]]:
    """One task for each distinct specialization. Errors are left for the pass that meets them in order."""
    tasks: dict[Any, Callable[[], object]] = {}

    def note(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        task = functools.partial(run, function, *args, grid=grid, warmup=True, **kwargs)

        def skip_compiling(key: str, compile: dict[str, Any], **_: Any) -> bool:
            tasks[function, key] = task
            if for_device:
                source = SimpleNamespace(fn=function, signature=compile["signature"], constants=compile["constants"])
                tasks[str(source.signature)] = functools.partial(_build_launcher, source, task)
            return True

        _set_cache_hook(skip_compiling)
        try:
            task()
        finally:
            _set_cache_hook(None)

    JITFunction.run = note
    with contextlib.suppress(Exception):
        rehearse()
    return list(tasks.values())


def _set_cache_hook(hook: Callable[..., bool] | None) -> None:
    if hasattr(triton, "knobs"):
        triton.knobs.runtime.jit_cache_hook = hook
    else:  # Triton 3.2, on which the vendors build
        JITFunction.cache_hook = hook


def _build_launcher(source: Any, compile_kernel: Callable[[], Any]) -> None:
    """Triton 3.6 builds a C launcher for each signature, which if optimised takes longer than a small kernel."""
    driver: Any = importlib.import_module("triton.backends.nvidia.driver")
    if hasattr(driver, "make_launcher"):
        driver.compile_module_from_src = functools.partial(driver.compile_module_from_src, ccflags=["-O0"])
        needs_metadata = "tensordesc" in str(source.signature)
        driver.CudaLauncher(source, compile_kernel().metadata if needs_metadata else None)


def _side_by_side(tasks: list[Callable[[], object]]) -> None:
    """The results are left in Triton's cache."""

    def quietly(task: Callable[[], object]) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        task()

    cores, running = len(os.sched_getaffinity(0)), 0
    for task in tasks:
        if running == cores:
            os.wait()
            running -= 1
        fork(functools.partial(quietly, task))
        running += 1
    for _ in range(running):
        os.wait()


def _try_every_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Like the autotuner, passes over configurations that do not fit, as long as one does."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    fitting, refusals = [], []
    for config in tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs:
        if config.pre_hook is not None:
            config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
        try:
            fitting.append(tuner.fn.run(*args, **kwargs, **config.all_kwargs()))
            tuner.best_config = config
        except Exception as refusal:
            if type(refusal).__name__ not in _REFUSALS:
                raise
            refusals.append(refusal)
    if not fitting:
        raise refusals[0]
    return fitting[-1]


def _check_limits(kernel: Any, grid: Any, target: Target) -> None:
    if kernel.metadata.shared > target.shared_memory:
        raise triton.OutOfResources(kernel.metadata.shared, target.shared_memory, "shared memory")
    if kernel.metadata.num_warps > _MAX_WARPS:
        raise triton.OutOfResources(kernel.metadata.num_warps * 32, _MAX_WARPS * 32, "threads")
    for axis, (size, limit) in enumerate(zip(grid, _GRID_LIMITS, strict=False)):
        if size > limit:
            raise triton.OutOfResources(size, limit, f"programs on grid axis {axis}")
