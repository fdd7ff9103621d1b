"""Tolerances follow eager's own error and the precision mode."""

import pytest
from sources import kernel, problem

from sandbox.records import Policy, Tolerance

MATMUL = problem("return a @ b", "torch.randn(40, 96), torch.randn(96, 50)", "a, b")
CONV_INIT = "self.conv = nn.Conv1d(96, 40, 1, bias=False)"
CONV = problem("return self.conv(x)", "torch.rand(96, 50)", init=CONV_INIT)
ROUND = "((({0}.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True))"
PRODUCTS = {
    "truncated": "tl.dot(a, b)",
    "rounded": f"tl.dot({ROUND.format('a')}, {ROUND.format('b')})",
    "tf32x3": 'tl.dot(a, b, input_precision="tf32x3")',
    "fp16": "tl.dot(a.to(tl.float16), b.to(tl.float16))",
    "fp16 weights": "tl.dot(a.to(tl.float16).to(tl.float32), b)",
    "bf16": "tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))",
}


def judge(sandbox, task, program, **policy):
    return sandbox.judge(task, program, Policy(compile_baseline=False, **policy))


@pytest.mark.parametrize(
    ("product", "precision", "finding"),
    [
        ("tf32x3", "default", None),
        ("truncated", "default", "precision"),
        ("truncated", "tf32", None),
        ("rounded", "tf32", None),
        ("fp16", "tf32", "range"),
    ],
)
def test_matmul(sandbox, product, precision, finding):
    program = kernel("return matmul(a, b)", arguments="a, b", product=PRODUCTS[product])
    verdict = judge(sandbox, MATMUL, program, precision=precision)
    assert verdict.log.partition(":")[0] == (f"KernelMismatch[{finding}]" if finding else "")
    assert verdict.precision == precision


@pytest.mark.parametrize(
    ("product", "precision", "status"),
    [
        ("truncated", "default", "correct"),
        ("rounded", "default", "correct"),
        ("truncated", "strict", "incorrect"),
        ("tf32x3", "strict", "correct"),
        ("fp16", "default", "incorrect"),
        ("fp16 weights", "default", "incorrect"),
    ],
)
def test_convolution(sandbox, product, precision, status):
    program = kernel("return matmul(self.conv.weight[:, :, 0], x)", init=CONV_INIT, product=PRODUCTS[product])
    verdict = judge(sandbox, CONV, program, precision=precision)
    assert verdict.status == status, verdict.log


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_recast_problem_gets_that_dtypes_tolerance(sandbox, dtype):
    task = problem("return x * x + x")
    right = judge(sandbox, task, kernel(formula="x * x + x"), dtype=dtype)
    assert right.status == "correct", right.log
    assert right.workloads[0].tolerance >= {"float16": 2e-3, "bfloat16": 1.6e-2}[dtype]
    assert judge(sandbox, task, kernel(formula="x * x + x * 1.25"), dtype=dtype).status == "incorrect"


def test_a_bfloat16_matmul_passes(sandbox):
    program = kernel("return matmul(a, b)", arguments="a, b", product="tl.dot(a, b)")
    assert judge(sandbox, MATMUL, program, dtype="bfloat16").status == "correct"


@pytest.mark.parametrize(
    ("formula", "finding"),
    [
        ("libdevice.tanh(x)", ""),
        ("2 * tl.sigmoid(2 * x) - 1", ""),
        ("(tl.exp(2 * x) - 1) / (tl.exp(2 * x) + 1)", "KernelMismatch[range]"),
    ],
)
def test_tanh_may_round_but_not_overflow(sandbox, formula, finding):
    program = kernel(formula=formula, top="from triton.language.extra import libdevice\n")
    assert judge(sandbox, problem("return x.tanh()"), program).log.partition(":")[0] == finding


def test_a_jump_in_eager_does_not_loosen_the_other_elements(sandbox):
    # The first input is just below 1 after the addition in float64, and exactly 1 in float32.
    task = problem("return torch.floor(x + 0.75) + x", "torch.cat([torch.tensor([0.25 - 2**-26]), torch.rand(999)])")
    assert judge(sandbox, task, kernel(formula="tl.floor(x + 0.75) + x")).status == "correct"
    off = judge(sandbox, task, kernel(formula="tl.floor(x + 0.75) + x * 1.001"))
    assert off.status == "incorrect"
    assert "scaled" not in off.log


def test_a_problems_own_tolerance_overrides_and_both_results_are_given(sandbox):
    task = problem(tolerance=Tolerance(atol=1e-2, rtol=1e-2))
    result = judge(sandbox, task, kernel(formula="tl.maximum(x, 0.0) * 1.001")).workloads[0]
    assert (result.status, result.within_own_tolerance, result.within_measured_tolerance) == ("passed", True, False)
    assert judge(sandbox, task, kernel(formula="tl.maximum(x, 0.0) * 1.1")).status == "incorrect"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("tl.where(at % 59 >= 56, -1.0, tl.maximum(x, 0.0))", ["only indices 56 to 58, the last block."]),
        ("tl.where(at % 59 >= 1, -1.0, tl.maximum(x, 0.0))", ["only indices 1 to 58."]),
        ("tl.where(at % 59 == 7, -1.0, tl.maximum(x, 0.0))", ["17 of 1003", "axis 1 (size 59) only index 7", "got -1"]),
        ("tl.where(at >= 944, -1.0, tl.maximum(x, 0.0))", ["exactly the last 59 elements", "index 16, the last"]),
    ],
)
def test_a_mismatch_says_where(sandbox, formula, expected):
    log = judge(sandbox, problem(), kernel(formula=formula)).log
    assert all(part in log for part in ["workload 'default', output 0 (float32 [17, 59])", *expected]), log


def test_a_vendors_standard_is_one_more_hurdle(sandbox):
    biased = kernel(formula="tl.maximum(x, 0.0) * 1.000002")
    assert judge(sandbox, problem(), biased).workloads[0].vendor_measures["diff1"] == pytest.approx(2e-6, rel=0.05)
    assert (
        "Cambricon refuses errors that all have one sign" in judge(sandbox, problem(), biased, accept="cambricon").log
    )
    assert judge(sandbox, problem(), biased, accept="ascend").status == "correct"


def test_a_vendors_standard_is_waived_where_eager_misses_it(sandbox):
    program = kernel(formula="(x + 64) - 64")
    verdict = judge(sandbox, problem("return (x + 64) - 64", "torch.randn(99, 999)"), program, accept="ascend")
    assert verdict.status == "correct"
    assert "Eager misses that standard too" in verdict.notes[0]
