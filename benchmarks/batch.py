"""How much a batch overlaps, and how it scales. Run as `python -m benchmarks.batch overlap|scale`."""

import argparse
import importlib
import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.resources import resource

ROOT = Path(__file__).parents[1]
EXAMPLE = resource("data", "examples", "triton")
REPLY_SECONDS, LEAST_GAIN = 2, 5
RESUME_SECONDS, MOST_MEMORY_GROWTH, MOST_TIME_GROWTH = 10, 1.1, 1.25
servers, stand_ins = (importlib.import_module(f"tests.{name}") for name in ("scripted_server", "instant_sandbox"))


@dataclass
class Measured:
    """The memory and the processor time are those of the command's own process."""

    seconds: float
    cpu: float
    mib: float
    rows: list[dict[str, Any]]

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s, {self.cpu:6.1f} s of CPU, {self.mib:5.1f} MiB, load {os.getloadavg()[0]:.1f}"


def run(folder: Path, *arguments: object, cache: str = "cache", quiet: bool = True) -> Measured:
    command = [sys.executable, "-m", "agent", *map(str, arguments), "--json"]
    paths = ":".join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": str(folder / cache)}
    with (folder / "out.txt").open("w+") as out, (folder / "log.txt").open("w+") as log:
        began, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log if quiet else None)
        # The peak that the kernel reports at the end would include this process's, from before the exec.
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1]) / 1024
            time.sleep(0.02)
        seconds, times = time.perf_counter() - began, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
        if process.wait():
            raise SystemExit(f"{' '.join(command)} failed:\n{Path(log.name).read_text()[-2000:]}")
        out.seek(0)
        return Measured(seconds, sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), peak, list(map(json.loads, out)))


def write_problems(folder: Path, count: int) -> list[Path]:
    """No two have the same sizes or the same right kernel, so no cache helps."""
    folder.mkdir(parents=True)
    source = (EXAMPLE / "problem.py").read_text().replace("(7, ", "(8192, ")
    paths = [folder / f"p{number:05d}.py" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_text(source.replace("1500", str(2048 + 16 * number)).replace("dim=1)", f"dim=1) * {number + 2}"))
    return paths


def factor_in(request: Any) -> str:
    return re.findall(r"dim=1\) \* (\d+)", request.user)[0]


def right_reply(request: Any, block: int = 1024) -> str:
    source = (EXAMPLE / "kernel.py").read_text().replace("BLOCK=1024", f"BLOCK={block}")
    source = source.replace("tl.sum(total)", f"tl.sum(total) * {factor_in(request)}")
    return f"```python\n{source.replace('gated_row_sum', f'kernel_{time.time_ns()}')}```"


def overlap(folder: Path, count: int, turns: int, seconds: float) -> bool:
    def answer(request: Any) -> str:
        time.sleep(REPLY_SECONDS)
        return right_reply(request, next(blocks[factor_in(request)]))

    blocks = defaultdict[str, Iterator[int]](lambda: itertools.cycle([32 << 2 * (turn % 3) for turn in range(turns)]))
    deadline, problems = time.monotonic() + seconds, write_problems(folder / "ops", count)
    with servers.ScriptedServer(then=answer) as server:
        options = ("--iters", turns, "--no-draft", "--memory", "off", "--model", "scripted", "--base-url", server.url)
        batch = run(folder, "batch", "ops", "--out", "batch", *options, quiet=False)
        correct = sum(row["status"] == "correct" for row in batch.rows)
        print(f"agent batch: {batch.seconds:.1f} s, {correct} of {count} correct, {len(server.requests)} replies")
        times: list[float] = []
        for problem, row in zip(problems, batch.rows, strict=True):
            # The first fills caches for those after it, so it cannot stand for them.
            if len(times) > 1 and time.monotonic() + min(times) > deadline:
                break
            alone = run(folder, "generate", "--op", problem, "--out", problem.stem, *options, cache="other cache")
            times.append(alone.seconds)
            # Problems that did not fit the time count as the quickest of those that did.
            total = sum(times) + (count - len(times)) * min(times)
            print(
                f"agent generate, {len(times)} of {count}: {alone.seconds:.1f} s; all would take {total:.0f} s, "
                f"{total / batch.seconds:.1f} times the batch. Speedups alone {_speedups(alone.rows[0])}, "
                f"in the batch {_speedups(row)}"
            )
    return correct == count and total / batch.seconds > LEAST_GAIN


def _speedups(row: dict[str, Any]) -> list[float | None]:
    return [(value := row.get(key)) and round(value, 3) for key in ("speedup", "speedup_over_compile")]


def scale(folder: Path, count: int) -> bool:
    """The sandbox is a stand-in that answers at once, so these are the costs of the batch itself."""
    small, large = (_at_size(folder / str(size), size) for size in (count // 10, count))
    met = large["resume"].seconds < RESUME_SECONDS
    for name in small:
        memory, time_each = large[name].mib / small[name].mib, large[name].cpu / small[name].cpu / 10
        print(f"{name:<16} memory {memory:.2f} times, CPU time for each problem {time_each:.2f} times")
        met &= memory < MOST_MEMORY_GROWTH and time_each < MOST_TIME_GROWTH
    return met


def _at_size(folder: Path, size: int) -> dict[str, Measured]:
    def measure(name: str, *arguments: object) -> list[dict[str, Any]]:
        found[name] = run(folder, *arguments)
        print(f"{size:6,} {name:<16}{found[name]}")
        return found[name].rows

    write_problems(folder / "ops", size)
    sandbox, found = stand_ins.InstantSandbox(folder / "sandbox"), dict[str, Measured]()
    with servers.ScriptedServer(then=right_reply) as server:
        options = ("--python", sandbox.python, "--model", "scripted", "--base-url", server.url, "--no-stream")
        batch = ("batch", "ops", "--out", "runs", "--iters", 1, "--no-draft", *options)
        correct = sum(row["status"] == "correct" for row in measure("batch", *batch))
        sandbox.take_log()
        reused = sum(row["reused"] for row in measure("resume", *batch))
        if sandbox.take_log() or not correct == reused == len(server.requests) == size:
            raise SystemExit(f"{correct} correct, {reused} reused and {len(server.requests)} asked, or a sandbox ran.")
    for suffix in ("jsonl", "parquet"):
        (facts,) = measure(f"dataset {suffix}", "dataset", "runs", "--format", "sft", "--out", f"sft.{suffix}")
        if facts["rows"] != size:
            raise SystemExit(f"The dataset has {facts['rows']} rows.")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("overlap", "scale"))
    parser.add_argument("--problems", type=int, help="32 for overlap and 10,000 for scale")
    parser.add_argument("--turns", type=int, default=3, help="overlap: the model's turns for each problem")
    parser.add_argument("--seconds", type=float, default=math.inf, help="overlap: by when to end")
    asked = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with tempfile.TemporaryDirectory() as folder:
        if asked.part == "scale":
            met = scale(Path(folder), asked.problems or 10_000)
        else:
            met = overlap(Path(folder), asked.problems or 32, asked.turns, asked.seconds)
    print("The targets are met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
