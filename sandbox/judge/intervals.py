"""Medians and speedups with their intervals."""

import math
import statistics

from sandbox.records import Time


def summarize(samples: list[float]) -> Time:
    """The interval runs between the order statistics that hold the median with 95% confidence."""
    ordered, count = sorted(samples), len(samples)
    skipped, tail = 0, 1
    while (tail := tail + math.comb(count, skipped + 1)) <= 0.025 * 2**count:
        skipped += 1
    return Time(statistics.median(ordered), ordered[skipped], ordered[-1 - skipped], count)


def spread(time: Time) -> float:
    """Half the interval's width, as a log ratio."""
    return math.log(time.high / time.low) / 2


def speedup(pairs: list[tuple[Time, Time]]) -> tuple[float, float, float]:
    """The geometric mean of baseline over kernel, and its interval. A kernel's slow lap widens only the low side."""
    mean = statistics.geometric_mean(baseline.ms / kernel.ms for baseline, kernel in pairs)
    down = [ratio for baseline, kernel in pairs for ratio in (baseline.ms / baseline.low, kernel.high / kernel.ms)]
    up = [ratio for baseline, kernel in pairs for ratio in (baseline.high / baseline.ms, kernel.ms / kernel.low)]
    below, above = (math.exp(math.hypot(*map(math.log, side)) / len(pairs)) for side in (down, up))
    return mean, mean / below, mean * above
