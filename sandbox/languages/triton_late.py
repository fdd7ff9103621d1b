"""Compiles launches as the interpreter meets them, for host code that needs data and so could not be rehearsed."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from sandbox.devices.targets import Target
from sandbox.faults import Failure
from sandbox.languages import triton_offline, triton_vendors
from sandbox.languages.triton_libdevice import libdevice_modules
from sandbox.process.linux import fork

_LAUNCHERS = (JITFunction, Autotuner)


class LateCompiler:
    """The interpreter patches Triton past compiling. So this is made first, and undoes the patches in a fork."""

    def __init__(self, target: Target) -> None:
        libdevice_modules()
        modules = [one for name, one in sys.modules.items() if name.startswith("triton.") and ".language" in name]
        classes = [
            one for one in vars(tl.core).values() if isinstance(one, type) and one.__module__ == tl.core.__name__
        ]
        self._unpatched = {owner: dict(vars(owner)) for owner in (*modules, *classes, *_LAUNCHERS)}
        self._imported = set(sys.modules)
        self._target = target
        self._compiled: set[tuple[Any, ...]] = set()
        self._is_launching = False

    def install(self, describe: Callable[[BaseException], str]) -> None:
        def run(interpret: Callable[..., Any], launcher: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_launching:  # an autotuner's configurations have all been compiled by now
                return interpret(launcher, *args, **kwargs)
            if (key := _specialization(launcher, args, kwargs)) not in self._compiled:
                self._compile(lambda: launcher.run(*args, **kwargs), describe)
                self._compiled.add(key)
            self._is_launching = True
            try:
                return interpret(launcher, *args, **kwargs)
            finally:
                self._is_launching = False

        for owner in _LAUNCHERS:
            owner.run = lambda *args, _interpret=owner.run, **kwargs: run(_interpret, *args, **kwargs)

    def _compile(self, launch: Callable[[], object], describe: Callable[[BaseException], str]) -> None:
        reading, writing = os.pipe()

        def report() -> None:
            self._undo_patches()
            finding = None
            try:
                with triton_vendors.findings(self._target):
                    triton_offline.compile_in_turn(self._target)
                    launch()
            except Failure as failure:
                finding = failure.status, failure.log
            except Exception as error:
                finding = "error", describe(error)
            with os.fdopen(writing, "w") as pipe:
                json.dump(finding, pipe)

        child = fork(report)
        os.close(writing)
        with os.fdopen(reading) as pipe:
            text = pipe.read()
        os.waitpid(child, 0)
        if not text:
            raise Failure("error", "ProcessDied: Triton's compiler crashed on this kernel", "compile")
        if finding := json.loads(text):
            raise Failure(finding[0], finding[1], "compile")

    def _undo_patches(self) -> None:
        originals = {}
        for owner, unpatched in self._unpatched.items():
            for name, value in list(vars(owner).items()):
                if name in unpatched and unpatched[name] is not value:
                    originals[id(value)] = value, unpatched[name]
                    setattr(owner, name, unpatched[name])
                elif name not in unpatched and isinstance(owner, type):
                    with contextlib.suppress(AttributeError, TypeError):
                        delattr(owner, name)
        for module in sys.modules.keys() - self._imported:  # which may have imported a patch by name
            names = getattr(sys.modules[module], "__dict__", {})
            names |= {name: originals[id(one)][1] for name, one in names.items() if _is_patch(one, originals)}


def _is_patch(value: Any, originals: dict[int, Any]) -> bool:
    return isinstance(value, functools.partial) and id(value) in originals


def _specialization(launcher: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Sizes that depend on data may differ on every call, and only some of their traits make Triton compile anew."""
    function = launcher
    while not isinstance(function, JITFunction):
        function = function.fn
    at_run_time = {one.name for one in function.params if not one.is_constexpr}

    def traits(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(traits(name, one) for one in value)
        if isinstance(value, torch.Tensor):
            return value.dtype
        if name not in at_run_time:
            return repr(value)
        return type(value), value == 1, repr(getattr(value, "block_shape", None))

    named = dict(zip(function.arg_names, args, strict=False)) | kwargs
    return launcher, *((name, traits(name, value)) for name, value in named.items() if name != "grid")
