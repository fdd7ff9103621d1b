"""The runs that the tests of exports share, and the way to try their packages in a process of their own."""

import dataclasses
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sources import HEAD, POINTWISE, kernel, problem

from agent.export import export_run
from agent.ledger import Ledger
from agent.loop import Plan, improve
from agent.problems import load_problem
from agent.progress import Progress
from agent.store import open_run
from sandbox.records import Policy, Problem, Program, Workload

POLICY = Policy(compile_baseline=False)
UNTIMED = [Workload(timed=False)]

SCALING = """

@triton.jit
def scale_kernel(x_ptr, out_ptr, other_ptr, factor, n):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.store(out_ptr + at, x * factor, mask=at < n)
    tl.store(other_ptr + at, x + OFFSET, mask=at < n)


def run(x, factor, scaled, shifted):
    scale_kernel[(1,)](x, scaled, shifted, factor, x.numel())
"""

PACKING = """
key = self.linear.weight._version
if getattr(self, "key", None) != key:
    self.key, self.packed = key, self.linear.weight.t().contiguous()
return matmul(x, self.packed)
"""

COMPACTING = """

@triton.jit
def compact_kernel(x_ptr, out_ptr, count_ptr, n):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at, mask=at < n, other=0.0)
    keep = (x > 0).to(tl.int32)
    tl.store(out_ptr + tl.cumsum(keep, 0) - 1, x, mask=x > 0)
    tl.store(count_ptr, tl.sum(keep))


def run(x):
    out, count = torch.empty_like(x), x.new_empty(1, dtype=torch.int32)
    compact_kernel[(1,)](x, out, count, x.numel())
    return out[: count.item()]
"""


def function(body, inputs, arguments="x", top="", siblings=None):
    source = f"{HEAD}{top}\n\ndef run({arguments}):\n    {body}\n\n\ndef get_inputs():\n    return [{inputs}]\n"
    return Problem("example", Program(source, "example.py", siblings or {}), UNTIMED)


def pair(offset):
    """Two outputs, a scalar, destinations, an NPU in the reference, and on both sides a sibling of one name."""
    siblings = {"constants.py": f"OFFSET = {offset}\n"}
    body = "return x * factor, x + torch.tensor(constants.OFFSET, device='npu')"
    reference = function(body, "torch.randn(7, 9, device='npu'), 1.5", "x, factor=1.5", "import constants", siblings)
    top = "import constants\nOFFSET = tl.constexpr(constants.OFFSET)\n"
    return reference, Program(HEAD + top + SCALING, siblings=siblings), POLICY


def examples():
    conv = load_problem("conv_transpose2d")
    conv = dataclasses.replace(conv, workloads=[one for one in conv.workloads if one.name == "odd_grouped"])
    layers = "self.linear = nn.Linear(24, 10, bias=False)\nself.drop = nn.Dropout(0.5)"
    linear = problem("return self.drop(self.linear(x))", "torch.randn(5, 24)", init=layers, timed=False)
    relu = HEAD + POINTWISE.format(formula="tl.maximum(x, 0.0)") + "\n\ndef run(x):\n    return "
    return {
        "conv": (conv, None, POLICY),
        "linear": (linear, kernel(PACKING, init=layers), POLICY),
        "pair": pair(1.0),
        "other_pair": pair(2.0),
        "strided_half": (
            function("return torch.relu(x)", "torch.randn(9, 7).t()"),
            Program(relu + "pointwise(x.contiguous())\n"),
            dataclasses.replace(POLICY, dtype="float16"),
        ),
        "in_place": (function("return x.relu_()", "torch.randn(63)"), Program(relu + "pointwise(x, x)\n"), POLICY),
        "foreach": (
            function("torch._foreach_clamp_min_([x], 0)\n    return x", "torch.randn(63)"),
            Program(relu + "pointwise(x, x)\n"),
            POLICY,
        ),
        "varying": (function("return x[x > 0]", "torch.randn(63)"), Program(HEAD + COMPACTING), POLICY),
    }


def make_run(sandbox, folder, task, program, policy=POLICY):
    """Without a program, the built-in generator writes one."""
    description = sandbox.describe(task, policy, graph=program is None)
    with open_run(folder, task, description) as run:
        ledger = Ledger(run, sandbox, task, description, policy, Progress(quiet=True))
        improve(ledger, Plan(1, draft=program is None, start=program))
        assert ledger.best, [judged.verdict.log for judged in ledger.history]
    return folder


def export_examples(sandbox, folder, names):
    """Returns the reason for each that failed, so that it does not hide the others."""

    def export(name):
        try:
            export_run(make_run(sandbox, folder / "runs" / name, *examples()[name]), folder / name)
        except Exception as error:
            return f"{name} was not exported: {error!r}\n"
        return ""

    with ThreadPoolExecutor(sandbox.jobs) as pool:
        return "".join(pool.map(export, names))


def as_a_user(folder, device, *arguments):
    """Nothing of this project is on the path."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "TRITON_INTERPRET")}
    environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)


def run_checks(folder, device, names):
    """Each check's traceback, or None if it passed."""
    done = as_a_user(folder, device, Path(__file__).with_name("test_export_checks.py"), device, *names)
    reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('["')]
    return dict.fromkeys(names, f"It was not reached.\n{done.stderr[-3000:]}") | dict(reports)
