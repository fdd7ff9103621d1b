"""Reads what ptxas reports, and the PTX itself."""

import ctypes
import functools
import re
from typing import Any

from sandbox.records import KernelFacts

_ENTRY = re.compile(
    r"\.entry\s+([\w$]+)\s*(?:\((.*?)\))?(.*?)(?=^(?:\.\w+ +)*\.(?:entry|func)\s|\Z)", re.DOTALL | re.MULTILINE
)
_TENSOR_CORES = re.compile(r"\b(w?mma\.(sync|sp|mma)|wgmma\.mma_async|tcgen05\.mma)")
_ACCESS = re.compile(r"\b(ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_ASYNC_LOAD = re.compile(r"cp\.async\.c[ag]\.shared\S*?\.global[^;]*?\], *(0x[0-9a-f]+|\d+)[,;]")
_BULK = {
    "ld": re.compile(r"cp\.async\.bulk\S*?\.shared\S*\.global"),
    "st": re.compile(r"cp\.async\.bulk\S*?\.global\.shared"),
}
_WIDEST = 16


def kernel_facts(log: str, ptx: str) -> dict[str, KernelFacts]:
    """By mangled name. `log` is the output of `ptxas -v`."""
    bodies = {name: body for name, _, body in _ENTRY.findall(ptx)}
    found = {}
    for name, text in re.findall(r"Compiling entry function '([^']+)'(.*?Used \d+ registers[^\n]*)", log, re.DOTALL):
        found[name] = KernelFacts(
            name=plain_name(name),
            registers=_number(r"Used (\d+) registers", text),
            spilled_bytes=_number(r"(\d+) bytes spill stores", text),
            shared_memory=_number(r"(\d+) bytes smem", text),
            **ptx_facts(bodies.get(name, "")),
        )
    return found


def ptx_facts(ptx: str) -> dict[str, Any]:
    """The fields of KernelFacts that one kernel's PTX shows."""
    widths: dict[str, list[int]] = {way: [_WIDEST] if bulk.search(ptx) else [] for way, bulk in _BULK.items()}
    widths["ld"] += [int(size, 0) for size in _ASYNC_LOAD.findall(ptx)]
    for way, lanes, bits in _ACCESS.findall(ptx):
        widths[way].append(int(lanes or 1) * int(bits) // 8)
    return {
        "tensor_cores": bool(_TENSOR_CORES.search(ptx)),
        "widest_load": max(widths["ld"], default=0),
        "widest_store": max(widths["st"], default=0),
    }


def parameter_types(ptx: str, name: str) -> list[str] | None:
    """Such as "u32" and "f64". None if one is a structure."""
    listed = next((parameters for entry, parameters, _ in _ENTRY.findall(ptx) if entry == name), None)
    return None if listed is None or "[" in listed else re.findall(r"\.param\s+\.([a-z]\d+)", listed)


@functools.cache
def plain_name(symbol: str) -> str:
    """Without the result and the parameters: `scale<float, 4>` for a template."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    text = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    if text is None:
        return symbol
    name = text.decode().removeprefix("void ").replace("(anonymous namespace)::", "")
    depth = 0
    for at in reversed(range(len(name))):
        depth += (name[at] == ")") - (name[at] == "(")
        if not depth:
            return str(name[:at] if name[at] == "(" else name)[:200]
    return symbol


def _number(pattern: str, text: str) -> int:
    match = re.search(pattern, text)
    return int(match[1]) if match else 0
