"""Triton."""

import contextlib
import importlib
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel
from triton.runtime.errors import InterpreterError

from sandbox.devices.base import Device
from sandbox.devices.targets import Target, find_target
from sandbox.faults import Unusable
from sandbox.languages import triton_ascend, triton_interpreter, triton_offline, triton_vendors
from sandbox.languages.base import Language, Observer, OutOfBounds
from sandbox.languages.triton_facts import Launches
from sandbox.languages.triton_late import LateCompiler
from sandbox.languages.triton_tuning import Tuner
from sandbox.records import KernelFacts, Tuned

_BACKENDS = {
    "cuda": ("nvidia", "upstream's build"),
    "npu": ("ascend", "triton-ascend"),
    "mlu": ("mlu", "Cambricon's build"),
}


class Triton(Language):
    def __init__(self) -> None:
        self._tuner: Tuner | None = None
        self._late: LateCompiler | None = None
        self._launches = Launches()

    def preload(self) -> None:
        # Triton 3.9 gives it for every kernel, and it would pass for the kernel's own output.
        warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION is unset")
        (getattr(triton.runtime.cache, "triton_key", None) or triton.compiler.compiler.triton_key)()
        for name in ("compiler.code_generator", "language.extra.cuda", "tools.tensor_descriptor", "testing"):
            with contextlib.suppress(ModuleNotFoundError):  # in a vendor's build
                importlib.import_module(f"triton.{name}")
        # Asks ptxas for its version, which is cached. A vendor's build has no NVIDIA back end.
        with contextlib.suppress(RuntimeError):
            triton.compiler.make_backend(triton_offline.gpu_target(find_target(None))).hash()

    def versions(self) -> dict[str, str]:
        return {"triton": triton.__version__, **triton_ascend.versions()}

    def use_cache(self, folder: Path) -> None:
        os.environ["TRITON_CACHE_DIR"] = str(folder)

    def start(self, device: Device) -> None:
        kind = device.target().kind
        if (device.accelerated or kind == "cuda") and _BACKENDS[kind][0] not in triton.backends.backends:
            raise Unusable(
                f"Triton for {device.target().name} needs {_BACKENDS[kind][1]}, and {sys.executable} has the back ends "
                f"{', '.join(triton.backends.backends)}. Choose another --target, or an interpreter with --python."
            )
        try:
            if device.accelerated:
                triton.runtime.driver.active.get_current_target()
        except (RuntimeError, AssertionError, OSError, subprocess.CalledProcessError) as error:
            raise Unusable(
                f"Triton cannot build its driver module, which needs a C compiler and Python's headers: {error}"
            ) from None

    def compile(self, rehearse: Callable[[], None], target: Target, for_device: bool) -> set[str]:
        if for_device and target.kind != "cuda":  # the vendors' compilers ask the device for its name
            return set()
        with triton_vendors.findings(target):
            return triton_offline.compile_launches(rehearse, target, for_device)

    def watch(self, observer: Observer, device: Device, target: Target) -> None:
        if not device.accelerated:
            triton_offline.use_offline_driver(target)
            self._late = LateCompiler(target)
            triton_interpreter.interpret_launches(lambda name, args: _observe(observer, name, args, 0), target)
            return

        def observed(launcher: Callable[..., Any], name: str, kernel: Any = None) -> Callable[..., Any]:
            def launch(*args: Any) -> Any:
                label = name if kernel is None or tuner.is_trying else self._launches.note(kernel, args[:3])
                with _observe(observer, label, args, stream=args[3]):
                    return launcher(*args)

            return launch

        @contextlib.contextmanager
        def as_one_launch(name: str, arguments: Any) -> Iterator[None]:
            with _observe(observer, name, arguments, device.stream()), observer.paused():
                yield

        self._tuner = tuner = Tuner(device, as_one_launch)
        tuner.install()
        if target.kind == "cuda":
            launcher_of = CompiledKernel.run.fget
            CompiledKernel.run = property(lambda kernel: observed(launcher_of(kernel), kernel.name, kernel))
        else:  # Triton 3.2 keeps the launcher in a plain attribute. On Ascend, the kind of core follows the name.
            driver = triton.runtime.driver.active
            make = driver.launcher_cls
            driver.launcher_cls = lambda source, metadata: observed(make(source, metadata), metadata.name.split()[0])

    def compile_late(self, describe: Callable[[BaseException], str]) -> None:
        if self._late is not None:
            self._late.install(describe)

    def caveats(self, device: Device, target: Target) -> list[str]:
        if device.accelerated or target.kind == "cuda":
            return []
        return [f"For {target.name}, {triton_vendors.extent(target)}."]

    def begin_workload(self, tune_seconds: float) -> None:
        self._launches = Launches()
        if self._tuner is not None:
            self._tuner.begin(tune_seconds)

    def take_winners(self) -> list[Tuned]:
        return self._tuner.take_winners() if self._tuner else []

    def facts(self) -> list[KernelFacts]:
        return self._launches.facts()

    def is_compile_error(self, error: BaseException) -> bool:
        frames = []
        trace = error.__traceback__
        while trace is not None:
            frames.append(trace.tb_frame.f_code.co_filename)
            trace = trace.tb_next
        is_limit = isinstance(error, triton.OutOfResources | triton_vendors.TargetLimit)
        return is_limit or any("triton/compiler/" in name for name in frames)

    def is_interpreter_limit(self, error: BaseException) -> bool:
        """The compiler has accepted the kernel by now, so whatever else the interpreter trips over is its own fault."""
        if not isinstance(error, InterpreterError):
            return False
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        return not isinstance(cause, OutOfBounds | AssertionError)


@contextlib.contextmanager
def _observe(observer: Observer, name: str, arguments: Any, stream: int) -> Iterator[list[torch.Tensor]]:
    tensors = list(_tensors_in(arguments))
    with observer.launch(name, tensors, stream):
        yield tensors


def _tensors_in(arguments: Any) -> Iterator[torch.Tensor]:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            yield argument
        elif isinstance(argument, tuple):
            yield from _tensors_in(argument)
        elif isinstance(getattr(argument, "base", None), torch.Tensor):  # a descriptor, or a reinterpreted tensor
            yield argument.base


LANGUAGE = Triton()
