"""What the judge and the runner need from a device."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sandbox.devices.targets import Target
from sandbox.records import Precision


@dataclass
class Arena:
    """Memory that two processes share through a file descriptor.

    Where `bytes` is only a copy of it, `fetch` brings that copy up to date and `publish` writes it back.
    """

    fd: int
    bytes: torch.Tensor
    close: Callable[[], None]
    fetch: Callable[[], object] = lambda: None
    publish: Callable[[], object] = lambda: None


class Device(abc.ABC):
    """The defaults suit a device whose work is done when the call returns."""

    kind: str
    accelerated: bool
    has_float64 = True
    # What every verdict from this device must say.
    caveats: tuple[str, ...] = ()

    def __init__(self, index: int, target: str | None) -> None:
        self.index = index
        self.wanted_target = target
        self.precision: Precision = "default"

    @property
    def torch_device(self) -> torch.device:
        return torch.device(self.kind, self.index) if self.accelerated else torch.device(self.kind)

    @property
    def judging_device(self) -> torch.device:
        """Where the reference runs in float64, and results are compared."""
        return self.torch_device if self.has_float64 else torch.device("cpu")

    @abc.abstractmethod
    def absence(self) -> str | None:
        """What is missing, or None if the device can be used."""

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def identity(self) -> str:
        """The same for all processes on this machine that use this very device."""

    @abc.abstractmethod
    def target(self) -> Target: ...

    @abc.abstractmethod
    def create_arena(self, size: int) -> Arena: ...

    @abc.abstractmethod
    def open_arena(self, fd: int, size: int) -> Arena: ...

    @abc.abstractmethod
    def mark(self) -> Any:
        """A point in the current stream's time."""

    @abc.abstractmethod
    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    @abc.abstractmethod
    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""

    def files(self) -> list[Path]:
        """The device nodes that a confined process may open."""
        return []

    def versions(self) -> dict[str, str]:
        return {}

    def set_precision(self, precision: Precision) -> None:
        self.precision = precision
        self.allow_tf32(precision != "strict", precision == "tf32")

    def allow_tf32(self, convolutions: bool, matmuls: bool) -> None:
        torch.backends.cudnn.allow_tf32 = convolutions
        torch.backends.cuda.matmul.allow_tf32 = matmuls

    def transfer_ms(self, size: int) -> float:
        """The most that a runner takes to fetch and publish an arena of this size."""
        return 0.0

    def stream(self) -> int:
        return 0

    def synchronize(self) -> None:
        return

    def stall(self, ms: float, stream: int | None = None) -> None:
        """Keeps a stream busy without making the host wait."""
        return

    def unpin_cache(self) -> None:
        """Lets the next flush reach what kernels asked the cache to keep. Takes effect at once, not in a stream."""
        return

    def flush_cache(self) -> None:
        return

    def release_memory(self) -> None:
        return

    def reset_peak_memory(self) -> int:
        """Returns the bytes in use now."""
        return 0

    def peak_memory(self) -> int:
        return 0
