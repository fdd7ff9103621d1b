"""Times one call. Baselines and kernels go through this same code."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sandbox.devices.base import Device

SHORTEST_LEAD_MS, LONGEST_LEAD_MS = 0.5, 4.0
# No call is taken to be faster than the timer can tell.
TICK_MS = 0.0005


@dataclass
class Lap:
    """`host_ms` is how long the host took to queue the call, and `wall_ms` the whole lap by the host's clock."""

    returned: Any
    ms: float
    host_ms: float
    wall_ms: float
    peak_memory: int


def time_call(
    device: Device,
    call: Callable[[], Any],
    lead_ms: float = LONGEST_LEAD_MS,
    before: Callable[[], object] = lambda: None,
    after: Callable[[Any], object] = lambda returned: None,
) -> Lap:
    """The device idles for `lead_ms` first, so that the host runs ahead and its overhead stays out of the time.

    `before` and `after` queue work on the caller's stream, just outside the timed span. A runner copies the inputs in
    and the outputs out there, so work on another stream is wrong unless it forks from the span and joins it.
    """
    device.unpin_cache()
    began = time.perf_counter()
    device.stall(lead_ms)
    before()
    device.flush_cache()
    in_use = device.reset_peak_memory()
    start = device.mark()
    returned = call()
    end = device.mark()
    queued = time.perf_counter()
    after(returned)
    device.synchronize()
    host_ms, wall_ms = 1000 * (queued - began), 1000 * (time.perf_counter() - began)
    return Lap(returned, max(device.elapsed_ms(start, end), TICK_MS), host_ms, wall_ms, device.peak_memory() - in_use)
