"""NVIDIA GPUs."""

import contextlib
import ctypes
import functools
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from sandbox.devices.base import Arena, Device
from sandbox.devices.targets import Target
from sandbox.faults import Unusable

_CYCLES_PER_MS = 2_000_000
_PAGE = 2 << 20
_PINNED, _POSIX_FD, _ON_DEVICE, _READ_WRITE, _OUT_OF_MEMORY = 1, 1, 1, 3, 2


class Cuda(Device):
    kind = "cuda"
    accelerated = True

    def absence(self) -> str | None:
        if torch.version.cuda is None:
            return f"torch {torch.__version__} is not a CUDA build"
        count = torch.cuda.device_count()
        return None if self.index < count else f"torch sees {count} NVIDIA GPUs"

    def start(self) -> None:
        torch.cuda.set_device(self.index)
        torch.empty(1, device=self.torch_device)

    def name(self) -> str:
        return torch.cuda.get_device_name(self.index)

    def identity(self) -> str:
        return str(self._properties.uuid)

    def target(self) -> Target:
        found = self._properties
        capability = found.major * 10 + found.minor
        if self.wanted_target not in (None, f"sm_{capability}"):
            raise Unusable(f"This GPU is sm_{capability}. Add --device cpu to compile for {self.wanted_target}.")
        return Target(f"sm_{capability}", capability, found.multi_processor_count, found.shared_memory_per_block_optin)

    def files(self) -> list[Path]:
        return [*Path("/dev").glob("nvidia*"), Path("/dev/dxg")]

    def versions(self) -> dict[str, str]:
        return {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}

    def create_arena(self, size: int) -> Arena:
        size = -(-size // _PAGE) * _PAGE
        properties = (ctypes.c_int * 8)(_PINNED, _POSIX_FD, _ON_DEVICE, self.index)
        handle, fd, zero = ctypes.c_uint64(), ctypes.c_int(), ctypes.c_uint64(0)
        _driver("cuMemCreate", ctypes.byref(handle), ctypes.c_size_t(size), properties, zero)
        _driver("cuMemExportToShareableHandle", ctypes.byref(fd), handle, _POSIX_FD, zero)
        return self._map(handle, fd.value, size)

    def open_arena(self, fd: int, size: int) -> Arena:
        handle = ctypes.c_uint64()
        _driver("cuMemImportFromShareableHandle", ctypes.byref(handle), ctypes.c_void_p(fd), _POSIX_FD)
        return self._map(handle, fd, size)

    def _map(self, handle: ctypes.c_uint64, fd: int, size: int) -> Arena:
        address, length, zero = ctypes.c_uint64(), ctypes.c_size_t(size), ctypes.c_uint64(0)
        _driver("cuMemAddressReserve", ctypes.byref(address), length, zero, zero, zero)
        _driver("cuMemMap", address, length, zero, handle, zero)
        access = (ctypes.c_int * 3)(_ON_DEVICE, self.index, _READ_WRITE)
        _driver("cuMemSetAccess", address, length, access, ctypes.c_size_t(1))

        def close() -> None:
            self.synchronize()
            _driver("cuMemUnmap", address, length)
            _driver("cuMemRelease", handle)
            _driver("cuMemAddressFree", address, length)
            os.close(fd)

        layout = {"shape": (size,), "typestr": "|u1", "data": (address.value, False), "version": 2}
        memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=self.torch_device)
        return Arena(fd, memory, close)

    def mark(self) -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def elapsed_ms(self, start: torch.cuda.Event, end: torch.cuda.Event) -> float:
        return float(start.elapsed_time(end))

    def memory(self) -> tuple[int, int]:
        return torch.cuda.mem_get_info(self.index)

    def stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def stall(self, ms: float, stream: int | None = None) -> None:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)) if stream else contextlib.nullcontext():
            torch.cuda._sleep(int(ms * _CYCLES_PER_MS))

    def unpin_cache(self) -> None:
        """Lines read with `evict_last` outlive a flush, and take in the next inputs that are written there."""
        if self._properties.major >= 8:
            _library().cuCtxResetPersistingL2Cache()

    def flush_cache(self) -> None:
        self._flush_buffer.zero_()

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def reset_peak_memory(self) -> int:
        torch.cuda.reset_peak_memory_stats()
        return self._allocated("current")

    def peak_memory(self) -> int:
        return self._allocated("peak")

    def _allocated(self, which: str) -> int:
        """Torch's own functions for this first flatten and sort all its statistics, on every timed call."""
        return int(torch.cuda.memory_stats_as_nested_dict(self.index)["allocated_bytes"]["all"][which])

    @functools.cached_property
    def _properties(self) -> Any:
        return torch.cuda.get_device_properties(self.index)

    @functools.cached_property
    def _flush_buffer(self) -> torch.Tensor:
        return torch.empty(self._properties.L2_cache_size, dtype=torch.int32, device=self.torch_device)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(name: str, *arguments: Any) -> None:
    status = getattr(_library(), name)(*arguments)
    if status == _OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(f"CUDA out of memory in {name}")
    if status:
        raise Unusable(f"The CUDA driver refused to share memory between processes: {name} gave error {status}.")


DEVICE = Cuda
