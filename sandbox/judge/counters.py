"""Reads a few hardware counters of a correct kernel with Nsight Compute. They are advice, and change no verdict."""

import contextlib
import csv
import dataclasses
import re
import shutil
from collections.abc import Callable

from sandbox.judge.bench import Bench
from sandbox.judge.child import Budget, Child
from sandbox.judge.study import Study
from sandbox.judge.wrapped import call_under_tool, toolkit_program
from sandbox.records import Policy, Verdict

# All are percentages. Each tells one cause of slowness from the others.
_COUNTERS = {
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "DRAM busy",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed": "L2 busy",
    "l1tex__throughput.avg.pct_of_peak_sustained_elapsed": "L1 and shared memory busy",
    "sm__issue_active.avg.pct_of_peak_sustained_elapsed": "issue slots busy",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": "tensor cores busy",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy",
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct": "loaded bytes used",
}
_MOST_KERNELS, _MOST_LAUNCHES = 4, 12


def with_counters(bench: Bench, study: Study, policy: Policy, spawn: Callable[..., Child], verdict: Verdict) -> Verdict:
    """Of the slowest kernels, on the slowest workload."""
    if bench.device.kind != "cuda" or (tool := toolkit_program("ncu")) is None:
        return _without(verdict, "it needs an NVIDIA GPU, and ncu on PATH or under CUDA_HOME")
    timings = {result.name: result.timing for result in verdict.workloads if result.timing}
    workload = max(timings, key=lambda name: timings[name].kernel.ms)
    times = timings[workload].kernel_ms
    # A native launcher's name is not its kernels'.
    names = sorted((kernel.name for kernel in verdict.kernels), key=lambda name: -times.get(name, 0))[:_MOST_KERNELS]
    words = [found[0] for name in names if (found := re.search(r"\w+(?=[<(\[]|$)", name))]
    if not words:
        return _without(verdict, "the kernels' names are not known")
    log = bench.new_scratch() / "ncu.csv"  # out of the candidate's reach
    options = f"--csv --clock-control none --launch-count {_MOST_LAUNCHES} --metrics {','.join(_COUNTERS)}"
    command = [tool, *options.split(), "--kernel-name", f"regex:^({'|'.join(words)})$", "--log-file", str(log)]
    try:
        runner = spawn(Budget(2 * policy.timeout), wrapper=command)
        report, stop = bench.on_device(call_under_tool, bench, study, policy, runner, {workload})
        text = log.read_text(errors="replace") if log.exists() else ""
    finally:
        shutil.rmtree(log.parent, ignore_errors=True)
    if counters := read_counters(text):
        return dataclasses.replace(verdict, counters=counters)
    complaints = [line for line in text.splitlines() if line.startswith(("==ERROR==", "==WARNING=="))]
    return _without(verdict, complaints[0] if complaints else (stop.log if stop else report["output"])[-300:])


def read_counters(text: str) -> dict[str, dict[str, float]]:
    """From ncu's CSV, which has a row for each launch and metric. A kernel's first launch counts."""
    counters: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in text.splitlines() if line.startswith('"')):
        with contextlib.suppress(KeyError, ValueError, AttributeError):
            label, value = _COUNTERS[row["Metric Name"]], float(row["Metric Value"].replace(",", "."))
            counters.setdefault(row["Kernel Name"].partition("(")[0], {}).setdefault(label, value)
    return counters


def _without(verdict: Verdict, reason: str) -> Verdict:
    note = f"Nsight Compute gave no counters: {reason.strip().rstrip('.')}."
    return dataclasses.replace(verdict, notes=[*verdict.notes, note])
