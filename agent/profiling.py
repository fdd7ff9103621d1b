"""Reads a correct kernel's measurements: what bounds it, and the changes most likely to pay."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sandbox.records import KernelFacts, Machine, Timing, Verdict

AT_THE_ROOFLINE = 0.92
# The best kernels that only stream memory end here. Far above 1, a kernel does less work than the floor counts.
_REACHABLE, _UNDER_THE_FLOOR = 0.95, 1.1
# On a cold cache, even an empty kernel takes the device about this long.
_LAUNCH_MS = 0.003
_BRIEF_MS = 0.03
_WORTHWHILE = 0.1
_SUGGESTIONS = 2
_REGISTERS_PER_PROCESSOR = 65536
# Without tensor cores, an H100 has reached about a fifth of its peak here.
_BUSY_FLOPS = 1e13

Bound = Literal["bytes", "arithmetic", "launches"]


@dataclass(frozen=True)
class Suggestion:
    """`saving` is a rough share of one workload's time. `change` names the text in prompts/suggestions.j2."""

    change: str
    saving: float
    kernel: KernelFacts | None = None


def bound_of(timing: Timing) -> Bound:
    overhead = _LAUNCH_MS * max(timing.launches, 1)
    if timing.roofline is None or (timing.launches and overhead > max(timing.kernel.ms / 2, timing.roofline.floor_ms)):
        return "launches"
    return "bytes" if timing.roofline.bound == "memory" else "arithmetic"


def own_share_of(timing: Timing) -> float:
    """Timing each launch apart costs microseconds, which in a brief call would pass for torch's work."""
    is_clear = timing.kernel.ms > _BRIEF_MS * max(timing.launches, 1)
    return timing.own_share if is_clear and timing.own_share is not None else 1.0


def kernel_times(timing: Timing) -> dict[str, float]:
    """Slowest first, and without the cost of timing them apart."""
    scale = timing.kernel.ms * own_share_of(timing) / (sum(timing.kernel_ms.values()) or 1)
    return {name: ms * scale for name, ms in sorted(timing.kernel_ms.items(), key=lambda item: -item[1])}


def timed_kernels(verdict: Verdict) -> list[KernelFacts]:
    """Costliest first. All of them where the launches have other names, as those of a C++ launcher do."""
    shares: dict[str, float] = defaultdict(float)
    for timing in (result.timing for result in verdict.workloads if result.timing):
        for name, ms in kernel_times(timing).items():
            shares[name] += ms / timing.kernel.ms
    timed = [kernel for kernel in verdict.kernels if kernel.name in shares]
    return sorted(timed, key=lambda kernel: -shares[kernel.name]) or verdict.kernels


def allowance_used(verdict: Verdict) -> float:
    """The largest error of any workload, as a share of its tolerance."""
    return max((one.error / one.tolerance for one in verdict.workloads if one.error and one.tolerance), default=0)


def is_at_roofline(verdict: Verdict) -> bool:
    timings = [result.timing for result in verdict.workloads if result.timing]
    return bool(timings) and all(_share_of(one) >= AT_THE_ROOFLINE for one in timings)


def is_under_the_floor(timing: Timing) -> bool:
    return _share_of_the_lowest_floor(timing) > _UNDER_THE_FLOOR


def _share_of_the_lowest_floor(timing: Timing) -> float:
    roofline = timing.roofline
    return (roofline.lower_floor_ms or roofline.floor_ms) / timing.kernel.ms if roofline else 0


def _share_of(timing: Timing) -> float:
    """0 where the roofline does not say how much is left to gain."""
    return 0 if is_under_the_floor(timing) else _share_of_the_lowest_floor(timing)


def suggestions(verdict: Verdict, machine: Machine) -> list[Suggestion]:
    """The score is a geometric mean, so a share saved counts alike on every workload."""
    timings = [result.timing for result in verdict.workloads if result.timing]
    facts = {kernel.name: kernel for kernel in verdict.kernels}
    totals: dict[tuple[str, KernelFacts | None], float] = defaultdict(float)
    for timing in timings:
        room = 1 - _share_of(timing) / _REACHABLE
        for one in _for_workload(timing, facts, machine):
            totals[one.change, one.kernel] += min(one.saving, max(room, 0)) / len(timings)
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return [Suggestion(change, saving, kernel) for (change, kernel), saving in ranked[:_SUGGESTIONS] if saving >= 0.05]


def _for_workload(timing: Timing, facts: dict[str, KernelFacts], machine: Machine) -> Iterator[Suggestion]:
    if bound_of(timing) == "launches":
        if timing.launches > 1:
            yield Suggestion("fewer_launches", 1 - 1 / timing.launches)
        return
    own = own_share_of(timing)
    if 1 - own > _WORTHWHILE:
        yield Suggestion("torch_copies", 1 - own)
    shares = {name: ms / timing.kernel.ms for name, ms in kernel_times(timing).items()}
    if len(shares) > 1 and (rest := own - max(shares.values())) > _WORTHWHILE:
        yield Suggestion("fuse", 0.7 * rest)
    for name, share in shares.items():
        kernel = facts.get(name, KernelFacts(name))
        is_main = share == max(shares.values())
        for change, part in _for_kernel(kernel, timing, machine, is_main, name in facts):
            yield Suggestion(change, part * share, kernel)


def _for_kernel(
    kernel: KernelFacts, timing: Timing, machine: Machine, is_main: bool, is_known: bool
) -> Iterator[tuple[str, float]]:
    """Each change, with the share of this kernel's time that it tends to save."""
    assert timing.roofline is not None
    computes = timing.roofline.bound == "compute"
    if kernel.spilled_bytes:
        yield "spills", 0.5 if kernel.spilled_bytes > 64 else 0.1
    if 0 < kernel.programs < machine.processors:
        yield "more_programs", 0.8 * (1 - kernel.programs / machine.processors)
    multiplies = computes or timing.roofline.flops_per_second > _BUSY_FLOPS
    if is_main and is_known and multiplies and machine.device.startswith("cuda") and not kernel.tensor_cores:
        yield "tensor_cores", 0.6
    if 0 < kernel.widest_load < 8:
        yield "narrow_loads", 0.3
    if 0 < kernel.widest_store < 8 and not computes and is_main:
        yield "narrow_stores", 0.2
    is_alone = 2 * kernel.shared_memory > machine.shared_memory > 0
    if not computes and (is_alone or 2 * kernel.registers * kernel.threads > _REGISTERS_PER_PROCESSOR):
        yield "occupancy", 0.25
    if is_main and not is_under_the_floor(timing):
        yield "tiles" if computes else "traffic", 0.15
