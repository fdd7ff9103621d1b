"""The light form, `torch.cuda._compile_kernel`. Torch's own code compiles and launches, as it will for a user."""

import ctypes
import dataclasses
import functools
import math
import threading
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.cuda import _utils as torch_rtc

from sandbox.devices.targets import Target
from sandbox.languages.base import Observer
from sandbox.languages.cuda_facts import kernel_facts, parameter_types, plain_name
from sandbox.languages.cuda_toolkit import find_nvcc, find_nvrtc
from sandbox.languages.native import Native
from sandbox.languages.native.builds import Build
from sandbox.languages.native.commands import run_tool
from sandbox.records import KernelFacts

_GRID_LIMITS, _BLOCK_LIMITS, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_USUAL_SHARED_MEMORY = 48 << 10


class LightForm:
    def __init__(self, language: Native, observer: Observer | None) -> None:
        self._language, self._observer = language, observer
        self._compiling = threading.Lock()

    def compile_kernel(
        self,
        kernel_source: str,
        kernel_name: str,
        compute_capability: str | None = None,
        cuda_include_dirs: list[Any] | None = None,
        nvcc_options: list[str] | None = None,
    ) -> "_Kernel":
        language, folders = self._language, list(map(str, cuda_include_dirs or ()))
        request = (kernel_source, kernel_name, str(compute_capability or language.target.capability), folders)
        options = [*(nvcc_options or ()), "--ptxas-options=-v"]
        content = (request[:3], options, language.builds.headers(folders))
        with self._compiling:
            build = language.builds.get(content, functools.partial(self._make, request, options))
        if self._observer is None:
            return _Kernel(build, language, None, None)
        loaded: Any = torch_rtc._cuda_load_module(Path(build.path).read_bytes(), [build.name])
        return _Kernel(build, language, self._observer, loaded[build.name])

    def _make(self, request: tuple[str, str, str, list[str]], options: list[str], folder: Path) -> Build:
        source, name = request[:2]
        nvrtc = find_nvrtc()
        try:
            cubin, symbol, log, ptx = (
                _by_nvrtc(nvrtc, request, options) if nvrtc else _by_nvcc(request, options, folder)
            )
        except RuntimeError as error:
            log = str(error).replace(f"{name}.cu", "source.cu").removeprefix("Kernel compilation failed:\n")
            raise self._language.builds.error(log, {"source.cu": source}) from None
        (folder / "cubin").write_bytes(cubin)
        facts = kernel_facts(log, ptx).get(symbol)
        return Build(str(folder / "cubin"), symbol, [facts] if facts else [], parameter_types(ptx, symbol))


class _Reading:
    """NVRTC as torch sees it. Reads the log and the PTX of a program before torch destroys it."""

    def __init__(self, nvrtc: ctypes.CDLL) -> None:
        self._nvrtc = nvrtc
        self.texts: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._nvrtc, name)

    def nvrtcDestroyProgram(self, reference: Any) -> Any:
        for part in ("ProgramLog", "PTX"):
            size = ctypes.c_size_t(1)
            self._nvrtc[f"nvrtcGet{part}Size"](reference._obj, ctypes.byref(size))
            self._nvrtc[f"nvrtcGet{part}"](reference._obj, text := ctypes.create_string_buffer(size.value))
            self.texts.append(text.value.decode(errors="replace"))
        return self._nvrtc.nvrtcDestroyProgram(reference)


def _by_nvrtc(nvrtc: ctypes.CDLL, request: tuple[Any, ...], options: list[str]) -> tuple[bytes, str, str, str]:
    source, name, capability, folders = request
    reading = _Reading(nvrtc)
    with mock.patch.object(torch_rtc, "_get_gpu_rtc_library", lambda: reading):
        cubin, symbol = torch_rtc._nvrtc_compile(source, name, capability, folders, options)
    log, ptx = reading.texts or ("", "")
    return cubin, symbol, log, ptx


def _by_nvcc(request: tuple[Any, ...], options: list[str], folder: Path) -> tuple[bytes, str, str, str]:
    """For a machine with a CPU build of torch and no NVRTC. Taking the kernel's address instantiates a template."""
    source, name, capability, folders = request
    (folder / "source.cu").write_text(f"{source}\n__device__ void* kernel_loop_entry = (void*)&{name};\n", "utf-8")
    flags = [f"-arch=sm_{capability}", *(f"-I{path}" for path in folders), *options]
    flags += torch_rtc._get_gpu_rtc_compatible_flags()
    result = run_tool([str(find_nvcc()), "-cubin", "--keep", *flags, "source.cu"], cwd=folder)
    if result.returncode:
        raise RuntimeError(result.stdout)
    ptx = (folder / "source.ptx").read_text(errors="replace")
    symbol = ptx.partition("kernel_loop_entry = ")[2].partition(";")[0]
    return (folder / "source.cubin").read_bytes(), symbol, result.stdout, ptx


class _Kernel:
    """Refuses, with the cause, a launch that the driver would refuse without one, or would run on garbage."""

    def __init__(self, build: Build, language: Native, observer: Observer | None, loaded: Any) -> None:
        self._name, self._build, self._language = plain_name(build.name), build, language
        self._observer, self._loaded = observer, loaded
        self._allowed_shared_memory = _USUAL_SHARED_MEMORY - 1

    def __call__(
        self, grid: Any = (1, 1, 1), block: Any = (1, 1, 1), args: Any = None, shared_mem: int = 0, stream: Any = None
    ) -> None:
        arguments = list(args or ())
        self._check_sizes(grid, block, shared_mem, self._language.target)
        self._check_arguments(arguments)
        if self._observer is not None and self._language.device is not None:
            tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
            handle = self._language.device.stream() if stream is None else stream.cuda_stream
            self._language.launched |= {
                one.name: _as_launched(one, grid, block, shared_mem) for one in self._build.kernels
            }
            with self._observer.launch(self._name, tensors, handle):
                self._loaded(grid, block, arguments, shared_mem, stream)

    def set_shared_memory_config(self, shared_mem_bytes: int) -> None:
        self._allowed_shared_memory = max(shared_mem_bytes, _USUAL_SHARED_MEMORY - 1)
        if self._loaded is not None:
            self._loaded.set_shared_memory_config(shared_mem_bytes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loaded, name)

    def _check_sizes(self, grid: Any, block: Any, shared: int, target: Target) -> None:
        for what, sizes, limits in (("grid", grid, _GRID_LIMITS), ("block", block, _BLOCK_LIMITS)):
            if not isinstance(sizes, tuple | list) or [type(size) for size in sizes] != [int] * 3:
                raise TypeError(f"{self._name}: {what} must be three integers, not {sizes!r}")
            if not all(0 < size <= limit for size, limit in zip(sizes, limits, strict=True)):
                raise LaunchRefused(
                    f"invalid configuration argument: {what} {sizes} of {self._name} is not within {limits}"
                )
        facts = next(iter(self._build.kernels), None)
        if math.prod(block) > _MOST_THREADS:
            raise LaunchRefused(f"invalid configuration argument: block {block} has over {_MOST_THREADS} threads")
        if facts and facts.registers * math.prod(block) > 65536:
            text = f"{math.prod(block)} threads of {facts.registers} registers, where a block has 65536"
            raise LaunchRefused(f"too many resources requested for launch of {self._name}: {text}")
        if (total := shared + (facts.shared_memory if facts else 0)) > target.shared_memory:
            raise LaunchRefused(f"{self._name} uses too much shared data: {total} bytes of {target.shared_memory}")
        if shared > self._allowed_shared_memory:
            raise LaunchRefused(
                f"{self._name} uses too much shared data: call set_shared_memory_config({shared}) first"
            )

    def _check_arguments(self, arguments: list[Any]) -> None:
        if (types := self._build.parameters) is None:
            return
        if len(arguments) != len(types):
            raise TypeError(f"{self._name}() takes {len(types)} positional arguments but {len(arguments)} were given")
        for at, (argument, kind) in enumerate(zip(arguments, types, strict=True)):
            if not _fits(argument, kind):
                shown = "a tensor" if isinstance(argument, torch.Tensor) else repr(argument)
                raise TypeError(
                    f"argument {at} of {self._name} must be of the parameter's type, {kind}, not {shown}: "
                    "a tensor is passed as a pointer, an int as a 32-bit int, and a float as a double"
                )


class LaunchRefused(RuntimeError):
    __module__ = "builtins"

    def __init__(self, text: str) -> None:
        super().__init__(f"CUDA error: {text}")


def _as_launched(facts: KernelFacts, grid: Any, block: Any, shared: int) -> KernelFacts:
    shared += facts.shared_memory
    return dataclasses.replace(facts, programs=math.prod(grid), threads=math.prod(block), shared_memory=shared)


def _fits(argument: Any, kind: str) -> bool:
    """An int is zero-extended, so one that is not negative also serves a 64-bit parameter."""
    if isinstance(argument, torch.Tensor):
        return kind in ("u64", "b64")
    if isinstance(argument, int):
        return kind[0] != "f" and (0 if kind.endswith("64") else -(2**31)) <= argument < 2**32
    return isinstance(argument, float) and kind in ("f64", "b64")
