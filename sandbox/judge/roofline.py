"""The fastest that a workload could run, from ceilings measured on the device itself."""

import contextlib
import json
import math
import re
import statistics
from collections.abc import Callable
from pathlib import Path

import torch

from sandbox.devices.base import Device
from sandbox.judge.survey import Case
from sandbox.records import Roofline
from sandbox.stopwatch import time_call

_FORMAT = 1
_COPY_BYTES = 1 << 30
_SIDE = 8192
_HOST_COPY_BYTES, _HOST_SIDE = 512 << 20, 1024
# Ascend's and Cambricon's torch have no product of 8-bit integers to measure. This is more than either chip gains.
_INT8_GAIN = 4
# Over TF32 on NVIDIA's tensor cores, with as many digits.
_FLOAT16_GAIN = 2
_NARROW = ("float16", "bfloat16", "int8", "uint8", "float8_e4m3fn", "float8_e5m2")


class Ceilings:
    """Bytes or FLOP per second, measured when first needed and then kept in `folder`."""

    def __init__(self, device: Device, folder: Path) -> None:
        self._device, self._is_host = device, device.kind == "cpu"
        name = re.sub(r"\W+", "-", f"{device.name()}-torch-{torch.__version__}")
        self._path = folder / f"ceilings-{_FORMAT}-{name}.json"
        self._rates: dict[str, float] = {}
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._rates = {unit: float(rate) for unit, rate in json.loads(self._path.read_text()).items()}

    def floor(self, case: Case, float32_gain: int = 1) -> tuple[float, float]:
        """The least milliseconds for the bytes, and for the arithmetic."""
        # A reference that widens narrow inputs before it multiplies them does not oblige a kernel to.
        tensors = [item for item in case.info.inputs if item.shape is not None]
        largest = max(tensors, key=lambda item: math.prod(item.shape or ()), default=None)
        narrow = largest.dtype if largest and largest.dtype in _NARROW else None
        gains = {"float32": float32_gain, "tf32": float32_gain}
        work = [(narrow or unit, flops) for unit, flops in case.flops.items()]
        arithmetic = sum(flops / self._arithmetic(unit) / gains.get(unit, 1) for unit, flops in work)
        return 1000 * case.info.bytes / self._rate("bytes"), 1000 * arithmetic

    def roofline(self, case: Case, ms: float) -> Roofline:
        moving, computing = self.floor(case)
        floor = max(moving, computing)
        lower = max(self.floor(case, _FLOAT16_GAIN)) if self._device.kind == "cuda" else floor
        return Roofline(
            bytes_per_second=case.info.bytes / ms * 1000,
            flops_per_second=case.info.flops / ms * 1000,
            floor_ms=floor,
            share=floor / ms,
            bound="memory" if moving >= computing else "compute",
            lower_floor_ms=lower if lower < floor else None,
        )

    def _arithmetic(self, unit: str) -> float:
        if self._is_host:  # torch may have no fast product of narrow types here, and a kernel can always widen them
            return self._rate("float64") if unit == "float64" else self._rate("float32")
        if unit == "float32":  # three TF32 products give a float32 one
            return max(self._rate(unit), self._rate("tf32") / 3)
        if unit in ("tf32", "float16", "bfloat16", "float64"):
            return self._rate(unit)
        return self._rate("int8") if self._device.kind == "cuda" else _INT8_GAIN * self._rate("float16")

    def _rate(self, unit: str) -> float:
        if unit not in self._rates:
            self._rates[unit] = self._measure_bytes() if unit == "bytes" else self._measure_matmul(unit)
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_text(json.dumps(self._rates))
        return self._rates[unit]

    def _measure_bytes(self) -> float:
        size = min(_HOST_COPY_BYTES if self._is_host else _COPY_BYTES, self._device.memory()[0] // 4) // 4
        source, copy = torch.rand(2, size, device=self._device.torch_device)
        return max(8 * size / self._seconds(lambda: copy.copy_(source)), 4 * size / self._seconds(copy.zero_))

    def _measure_matmul(self, unit: str) -> float:
        side = _HOST_SIDE if self._is_host else _SIDE // 2 if unit in ("float32", "float64") else _SIDE
        while 16 * side**2 > self._device.memory()[0]:
            side //= 2
        dtype = torch.float32 if unit == "tf32" else getattr(torch, unit)
        left, right = (torch.randn(2, side, side, device=self._device.torch_device) * 8).to(dtype)
        multiply = torch._int_mm if unit == "int8" else torch.mm
        precision = self._device.precision
        self._device.set_precision("tf32" if unit == "tf32" else "strict")
        try:
            return 2 * side**3 / self._seconds(lambda: multiply(left, right.t()))
        finally:
            self._device.set_precision(precision)

    def _seconds(self, work: Callable[[], object]) -> float:
        return statistics.median(time_call(self._device, work).ms for _ in range(5)) / 1000
