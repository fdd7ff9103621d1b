"""Which compiled Triton kernels a workload launches, and what their metadata and PTX say about them."""

import math
from typing import Any

from sandbox.languages.cuda_facts import ptx_facts
from sandbox.records import KernelFacts

_MOST_CONSTANTS_SHOWN = 3


class Launches:
    """One function compiled with different constants is several kernels, named as in `conv[AGAIN=True]`."""

    def __init__(self) -> None:
        self._grids: dict[Any, tuple[int, ...]] = {}
        self._labels: dict[Any, str] = {}

    def note(self, kernel: Any, grid: tuple[int, ...]) -> str:
        """The kernel's name, which is final once all its namesakes have been launched."""
        self._grids[kernel] = grid
        if kernel not in self._labels:
            self._labels |= _labels([one for one in self._grids if one.name == kernel.name])
        return self._labels[kernel]

    def facts(self) -> list[KernelFacts]:
        named = {self._labels[kernel]: (kernel, grid) for kernel, grid in self._grids.items()}
        return [_facts_of(name, *launch) for name, launch in named.items()]


def _labels(namesakes: list[Any]) -> dict[Any, str]:
    constants = {kernel: _constants(kernel) for kernel in namesakes}
    names = dict.fromkeys(name for own in constants.values() for name in own)
    differing = [name for name in names if len({own.get(name) for own in constants.values()}) > 1]
    shown = {
        kernel: ", ".join([f"{name}={own[name]}" for name in differing if name in own][:_MOST_CONSTANTS_SHOWN])
        for kernel, own in constants.items()
    }
    return {kernel: f"{kernel.name}[{text}]" if text else kernel.name for kernel, text in shown.items()}


def _constants(kernel: Any) -> dict[str, str]:
    """A kernel that was compiled from its IR has none."""
    constants = getattr(kernel.src, "constants", {})
    return {kernel.src.fn.arg_names[path[0]]: str(value)[:20] for path, value in constants.items()}


def _facts_of(name: str, kernel: Any, grid: tuple[int, ...]) -> KernelFacts:
    """Registers and spills are known once the kernel is loaded. Triton counts spills in words."""
    ptx = kernel.asm.get("ptx", "")
    return KernelFacts(
        name=name,
        registers=getattr(kernel, "n_regs", 0) or 0,
        spilled_bytes=4 * (getattr(kernel, "n_spills", 0) or 0),
        shared_memory=getattr(kernel.metadata, "shared", 0),
        programs=math.prod(grid),
        threads=32 * kernel.metadata.num_warps if ptx else 0,
        **ptx_facts(ptx),
    )
