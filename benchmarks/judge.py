"""How fast and how steady the judge is. Run as `python -m benchmarks.judge PART...`."""

import argparse
import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from agent.problems import load_problem
from agent.programs import read_program
from agent.resources import resource
from agent.sandbox_client import Sandbox
from sandbox.records import Policy, Problem, Program, Verdict, Workload

EXAMPLE = resource("data", "examples", "triton")
PROBLEM = load_problem(str(EXAMPLE / "problem.py"))

# The least that a judge in a new process must do: no confinement, one trial, one baseline.
BARE_JUDGE = """
import sys, torch, triton.testing
sys.path[:0] = sys.argv[1:]
import kernel, problem
init, (x,) = problem.get_init_inputs(), problem.get_inputs()
reference, candidate, x = problem.Model(*init).cuda(), kernel.ModelNew(*init).cuda(), x.cuda()
with torch.no_grad():
    torch.testing.assert_close(candidate(x), reference(x), rtol=1e-4, atol=1e-4)
    print(triton.testing.do_bench(lambda: reference(x)) / triton.testing.do_bench(lambda: candidate(x)))
"""

AS_IS = Policy(allow_library=True, compile_baseline=False)
STEADY_WORK = {
    "pointwise": ("x.relu()", "5120, 8192"),
    "matmul": ("x @ x", "1536, 1536"),
    "convolution": ("torch.conv2d(x, x[:64, :, :3, :3])", "64, 64, 48, 48"),
}

ROW_SUM = """
import torch, triton, triton.language as tl
@triton.jit
def row_sum(x, out):
    row = tl.program_id(0)
    tl.store(out + row, tl.sum(tl.load(x + row * 4096 + tl.arange(0, 4096), eviction_policy={hint!r})))
class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = x.new_empty(len(x))
        row_sum[(len(x),)](x, out, num_warps=8)
        return out
"""


def candidates(count: int) -> Iterator[Program]:
    """Right kernels that all differ, so that no compile cache helps."""
    source = read_program(EXAMPLE / "kernel.py").source
    for _ in range(count):
        yield Program(source.replace("gated_row_sum", f"kernel_{time.time_ns()}"))


def its_own_kernel(formula: str, shape: str) -> Problem:
    source = (
        f"import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return {formula}\n"
        f"ModelNew = Model\ndef get_inputs():\n    return [torch.randn({shape})]\n"
    )
    return Problem("example", Program(source), [Workload()])


def passed(verdict: Verdict) -> Verdict:
    if verdict.status != "correct":
        raise SystemExit(f"A right kernel was judged {verdict.status}: {verdict.log}")
    return verdict


def latency(sandbox: Sandbox, count: int = 15) -> None:
    passed(sandbox.judge(PROBLEM, next(candidates(1)), Policy()))
    warm = []
    for program in candidates(count):
        began = time.perf_counter()
        passed(sandbox.judge(PROBLEM, program, Policy()))
        warm.append(time.perf_counter() - began)
    middle = statistics.median(warm)
    print(f"latency, warm: median {middle:.2f} s, slowest {max(warm):.2f} s of {count}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.py")
        commands = {
            "`agent eval`": (1, ["-m", "agent", "eval", "--op", str(EXAMPLE / "problem.py"), str(path)]),
            "a bare check and timing": (3, ["-c", BARE_JUDGE, folder, str(EXAMPLE)]),
        }
        for name, (runs, command) in commands.items():
            seconds = []
            for program in candidates(runs):
                path.write_text(program.source)
                began = time.perf_counter()
                subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
                seconds.append(time.perf_counter() - began)
            fresh = statistics.median(seconds)
            print(f"latency, a new process for {name}: median {fresh:.2f} s, {fresh / middle:.1f} times as long")


def throughput(sandbox: Sandbox, count: int = 64) -> None:
    passed(sandbox.judge(PROBLEM, next(candidates(1)), Policy()))
    began = time.perf_counter()
    for verdict in sandbox.judge_all(PROBLEM, candidates(count), Policy()):
        passed(verdict)
    print(f"throughput: {60 * count / (time.perf_counter() - began):.0f} candidates a minute, over {count}")


def steadiness(sandbox: Sandbox, count: int = 20) -> None:
    for name, (formula, shape) in STEADY_WORK.items():
        problem = its_own_kernel(formula, shape)
        verdicts = [passed(verdict) for verdict in sandbox.judge_all(problem, [problem.reference] * count, AS_IS)]
        ratios = sorted(verdict.speedup or 0 for verdict in verdicts)
        timing = verdicts[0].workloads[0].timing
        assert timing is not None, "steadiness needs an accelerator"
        within = sum(abs(ratio - 1) <= 0.02 for ratio in ratios)
        print(
            f"steadiness, {name} ({timing.eager.ms:.3f} ms): {within} of {count} within 2% of 1.00, "
            f"from {ratios[0]:.3f} to {ratios[-1]:.3f}"
        )


def cache(sandbox: Sandbox) -> None:
    """Each input is read once, so a hint to keep it gains only where the cache is not cold."""
    problem = its_own_kernel("x.sum(1)", "512, 4096")
    for hint in ("", "evict_last"):
        timing = passed(sandbox.judge(problem, Program(ROW_SUM.format(hint=hint)), AS_IS)).workloads[0].timing
        assert timing is not None, "cache needs an accelerator"
        print(f"cache: 8 MiB read with {hint or 'no hint'} in {1000 * timing.kernel.ms:.1f} us")


def size(sandbox: Sandbox) -> None:
    problem = its_own_kernel("x / x.abs().mean(dim=1, keepdim=True)", "32768, 65535")
    verdict = passed(sandbox.judge(problem, problem.reference, dataclasses.replace(AS_IS, compile_baseline=True)))
    print(f"size: 17 GB of inputs and outputs judged in {verdict.seconds:.1f} s, on {verdict.workloads[0].trials}")
    print(f"size: the reference against itself gives {verdict.speedup:.3f}")


def memory(sandbox: Sandbox, count: int = 1000) -> None:
    for number, verdict in enumerate(sandbox.judge_all(PROBLEM, candidates(count), Policy()), 1):
        passed(verdict)
        if number in (count // 10, count // 2, count):
            agent = Path("/proc/self")
            server = _first_child(agent)
            sizes = {"agent": agent, "fork server": server, "judge": _first_child(server)}
            shown = ", ".join(f"{name} {_resident_mib(process):.1f}" for name, process in sizes.items())
            print(f"memory after {number} candidates, MiB resident: {shown}")


def _first_child(process: Path) -> Path:
    children = [pid for task in (process / "task").iterdir() for pid in (task / "children").read_text().split()]
    return Path("/proc", children[0])


def _resident_mib(process: Path) -> float:
    return int((process / "status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def main() -> None:
    parts = {part.__name__: part for part in (latency, throughput, steadiness, cache, size, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts, metavar="PART", help=", ".join(parts))
    chosen = parser.parse_args().parts
    with Sandbox() as sandbox:
        print(f"{sandbox.machine.name}, {sandbox.machine.versions}, {sandbox.jobs} jobs")
        for name in chosen:
            parts[name](sandbox)


if __name__ == "__main__":
    main()
