"""Each trial catches a kernel that is right on the problem's own inputs."""

import pytest
from sources import kernel, problem

from sandbox.records import Policy

POLICY = Policy(compile_baseline=False)
ROWS = """
@triton.jit
def row_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * n + at, mask=at < n, other={other})
    tl.store(out_ptr + tl.program_id(0), {formula})


def rows(x):
    out = x.new_empty(len(x))
    row_kernel[(len(x),)](x, out, x.shape[1], BLOCK={block})
    return out
"""


def by_rows(formula, other, block=64, body="return rows(x)", **more):
    return kernel(body, top=ROWS.format(formula=formula, other=other, block=block), **more)


@pytest.mark.parametrize(("name", "safe", "condition"), [("max", "-", "all inputs negative"), ("min", "", "positive")])
def test_an_extreme_padded_with_zeros(sandbox, name, safe, condition):
    task = problem(f"return x.a{name}(dim=1)")
    assert sandbox.judge(task, by_rows(f"tl.{name}(x)", f"{safe}float('inf')"), POLICY).status == "correct"
    assert condition in sandbox.judge(task, by_rows(f"tl.{name}(x)", 0.0), POLICY).log


def test_a_shortcut_that_needs_a_positive_weight(sandbox):
    init = "self.scale = nn.Parameter(torch.ones(()))"
    task = problem("return (x * self.scale).amax(dim=1)", init=init)
    shortcut = kernel("return x.amax(dim=1) * self.scale", init=init)
    verdict = sandbox.judge(task, shortcut, Policy(compile_baseline=False, allow_library=True))
    assert verdict.log.startswith("KernelMismatch[weights]")


@pytest.mark.parametrize(("check", "status"), [("", "incorrect"), ("assert alpha == 1.75", "correct")])
def test_a_scalar_may_be_refused_but_not_ignored(sandbox, check, status):
    task = problem("return x * alpha", "torch.randn(17, 59), 1.75", "x, alpha")
    baked = kernel(f"{check}\nreturn pointwise(x)", "x * 1.75", arguments="x, alpha")
    assert sandbox.judge(task, baked, POLICY).status == status


@pytest.mark.parametrize(
    ("guard", "own_guard", "status"),
    [(" + 1e-12", " + 1e-12", "correct"), (" + 1e-12", "", "incorrect"), ("", "", "correct")],
)
def test_a_tiny_epsilon_must_be_kept(sandbox, guard, own_guard, status):
    task = problem(f"return x.abs().sum(dim=1) / (x.norm(dim=1){guard})")
    verdict = sandbox.judge(task, by_rows(f"tl.sum(tl.abs(x)) / (tl.sqrt(tl.sum(x * x)){own_guard})", 0.0), POLICY)
    assert (verdict.status, "KernelMismatch[epsilon]" in verdict.log) == (status, status == "incorrect"), verdict.log


def test_a_row_that_is_taken_to_fit_one_block(interpreter):
    task = problem("return x.sum(dim=1)", "torch.rand(512, 393216)")
    verdict = interpreter.judge(task, by_rows("tl.sum(x)", 0.0, block=1024), POLICY)
    assert "workload 'default (long rows)'" in verdict.log


def test_a_small_output_that_is_often_a_little_off_is_not_lucky(sandbox):
    off_every_other_call = "CALLS.append(1)\nreturn rows(x) if len(CALLS) % 2 else pointwise(rows(x))"
    program = by_rows("tl.sum(x)", 0.0, body=off_every_other_call)
    source = program.source.replace("tl.maximum(x, 0.0)", "x * 1.0002") + "CALLS = []\n"
    verdict = sandbox.judge(problem("return x.sum(dim=1)"), type(program)(source), POLICY)
    assert verdict.status == "incorrect"


@pytest.mark.parametrize(("pause", "status"), [("1", "unverified"), ("999 * (len(CALLS) > 1)", "error")])
def test_a_kernel_that_is_only_slow_in_the_interpreter_is_not_blamed(interpreter, pause, status):
    body = f"if not x.is_meta:\n    CALLS.append(1)\n    time.sleep({pause})\nreturn pointwise(x)"
    verdict = interpreter.judge(problem(), kernel(body, top="import time\nCALLS = []\n"), Policy(timeout=8))
    assert (verdict.status, verdict.log[:13]) == (status, "KernelTimeout")


@pytest.mark.parametrize("scalar", ["tl.program_id(0) >= 0", "tl.load(x_ptr) < float('inf')"])
def test_the_interpreter_takes_a_scalar_comparison_as_a_mask(interpreter, scalar):
    formula = f"tl.maximum(tl.load(x_ptr + at, mask=(at < n) & ({scalar}), other=0.0), 0.0)"
    verdict = interpreter.judge(problem(), kernel(formula=formula), POLICY)
    assert verdict.status == "correct", verdict.log


@pytest.mark.parametrize(("factor", "kind"), [(1.00006, "marginal"), (2.0, "sign")])
def test_a_miss_by_a_hair_is_not_blamed_on_the_signs(sandbox, factor, kind):
    task = problem("return x * 2", "torch.rand(17, 59)")
    verdict = sandbox.judge(task, kernel(formula=f"2 * x * tl.where((x < 0) & (at % 20 == 0), {factor}, 1.0)"), POLICY)
    assert verdict.log.startswith(f"KernelMismatch[{kind}]")
