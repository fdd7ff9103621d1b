"""What the judge and the runner need from a kernel language."""

import abc
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import torch

from sandbox.devices.base import Device
from sandbox.devices.targets import Target
from sandbox.records import KernelFacts, Tuned


class Observer(Protocol):
    # False where libraries are allowed, and under a sanitizer.
    is_strict: bool

    def launch(self, name: str, tensors: list[torch.Tensor], stream: int) -> AbstractContextManager[None]:
        """Surrounds each launch of one of the candidate's own kernels."""

    def paused(self) -> AbstractContextManager[None]:
        """Surrounds the language's own housekeeping, such as autotuning."""

    def native_call(
        self, name: str, tensors: Callable[[], list[torch.Tensor]], is_launch: bool
    ) -> AbstractContextManager[None]:
        """Surrounds a call into the candidate's binary, which reaches these tensors and all that torch gives it."""

    def transfer(self, target: int, source: int, size: int, to_host: bool, stream: int) -> AbstractContextManager[None]:
        """Surrounds a copy that native code makes between addresses, or with a source of 0 a fill."""

    def adopt(self, operator: Any) -> None:
        """This torch operator is the candidate's own native code."""

    def library(self, evidence: str) -> None:
        """The candidate has a library do some of its work."""

    def device_kernel(self, name: str) -> None:
        """The driver is launching a kernel, whoever asked for it."""


class Language(abc.ABC):
    # The one kind of device that the language is for. Where that is absent, its kernels are compiled all the same.
    device_kind: str | None = None
    interprets = True
    # An error that passes through these files shows a kernel in another language.
    foreign_code = "torch/utils/cpp_extension"

    @abc.abstractmethod
    def preload(self) -> None:
        """Does in the fork server the slow set-up that every runner would repeat. It must not touch the device."""

    @abc.abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abc.abstractmethod
    def use_cache(self, folder: Path) -> None: ...

    @abc.abstractmethod
    def start(self, device: Device) -> None:
        """Builds, in the cache, what all kernels need on this device. Raises Unusable if the toolchain is broken."""

    @abc.abstractmethod
    def compile(self, rehearse: Callable[[], None], target: Target, for_device: bool) -> set[str]:
        """Compiles every kernel that `rehearse` launches, with no device, and returns their names.

        With `for_device` this only fills the cache. Without, a launch that the target would refuse raises.
        """

    @abc.abstractmethod
    def watch(self, observer: Observer, device: Device, target: Target) -> None:
        """Reports all later launches to `observer`, and interprets them where there is no accelerator."""

    @abc.abstractmethod
    def is_compile_error(self, error: BaseException) -> bool: ...

    @abc.abstractmethod
    def is_interpreter_limit(self, error: BaseException) -> bool:
        """Whether the error says only that the interpreter cannot run this kernel."""

    def compile_late(self, describe: Callable[[BaseException], str]) -> None:  # noqa: B027
        """For a language with an interpreter: from now on, each launch is compiled before it is interpreted."""

    def caveats(self, device: Device, target: Target) -> list[str]:
        """What a verdict must say of how far kernels could be checked."""
        return []

    def facts(self) -> list[KernelFacts]:
        """Of the kernels built so far in this process. The runner is asked, and if it knows of none the compiler."""
        return []

    def begin_workload(self, tune_seconds: float) -> None:  # noqa: B027
        """For a language with an autotuner: it starts afresh, and may take this long."""

    def take_winners(self) -> list[Tuned]:
        """What the autotuner has chosen since this was last asked."""
        return []


class OutOfBounds(Exception):
    """A kernel touched memory outside its tensors."""
