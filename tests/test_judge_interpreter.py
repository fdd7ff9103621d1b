"""Without a GPU, a kernel gets the verdict that the compiled kernel would."""

from dataclasses import replace

import pytest
from sources import kernel, problem

from sandbox.records import Policy, Workload

POLICY = Policy(compile_baseline=False)

ROWS = """
from triton.language.extra.libdevice import float2int_rn, llrint, tanh

{decorator}
@triton.jit
def rows_kernel(x_ptr, out_ptr, scale, ROWS: tl.constexpr, BLOCK: tl.constexpr = 64):
    at = tl.arange(0, BLOCK)
    inside = at < 59
    for row in {loop}(ROWS):
        x = tl.load(x_ptr + row * 59 + at, inside, 0.0)
        {line}
        tl.store(out_ptr + row * 59 + at, x, inside)
"""
LAUNCH = "out = torch.empty_like(x, dtype=torch.float32)\nrows_kernel[(1,)](x, out, 0.3, len(x))\nreturn out"
CHECKED_LAUNCH = f"assert bool(x.isfinite().all())\n{LAUNCH}"
PREVIOUS_ROW = "x = tl.load(x_ptr + (row - 1) % ROWS * 59 + at, inside, 0.0)"


def rows(line, loop="range", body=LAUNCH, decorator=""):
    return kernel(body, top=ROWS.format(line=line, loop=loop, decorator=decorator))


@pytest.mark.parametrize(
    ("formula", "line"),
    [
        ("torch.where((x > 0) & (x < 1), x, 0)", "x = tl.where(x > 0 and ROWS > 1 and x < 1, x, 0.0)"),
        ("torch.where((x < 0) | (x > 1), x, 0)", "x = tl.where(ROWS < 1 or x < 0 or x > 1, x, 0.0)"),
        ("x.relu()", "x = tl.where(not (x < 0), x, 0.0)"),
        ("x.clamp(-1, 1)", "x = min(max(x, -1.0), 1.0)"),
        (
            "x + torch.arange(5)[:, None] - 1",
            "one, two = 1, 2; x += (row.to(tl.int64) - one.to(tl.int64)) * (two // 2)",
        ),
        ("(x.clamp(-9, 9).round() * 2)", "x = tl.clamp(x, -9.0, 9.0); x = llrint(x) + float2int_rn(x)"),
    ],
)
def test_python_means_what_it_does_to_the_compiler(sandbox, formula, line):
    verdict = sandbox.judge(problem(f"return {formula}", "torch.randn(5, 59)"), rows(line), POLICY)
    assert verdict.status == "correct", verdict.log


@pytest.mark.parametrize(("line", "status"), [("x = x * scale", "correct"), ("x = x * 0.3", "incorrect")])
def test_a_float_argument_widens_a_half_and_a_literal_does_not(sandbox, line, status):
    task = problem("return x.float() * 0.3", "torch.randn(5, 59).half()")
    assert sandbox.judge(task, rows(line), POLICY).status == status


@pytest.mark.parametrize(("flag", "status"), [(True, "correct"), (False, "incorrect")])
def test_an_argument_may_be_a_boolean(sandbox, flag, status):
    program = rows("x = tl.where(scale and x < 0, 0.0, x)", body=LAUNCH.replace("0.3", str(flag)))
    verdict = sandbox.judge(problem(inputs="torch.randn(5, 59)"), program, POLICY)
    assert verdict.status == status, verdict.log


@pytest.mark.parametrize(
    ("loop", "status"), [("range", "incorrect"), ("tl.range", "incorrect"), ("tl.static_range", "correct")]
)
def test_the_remainder_of_a_loop_index_has_its_sign(sandbox, loop, status):
    verdict = sandbox.judge(problem("return x.roll(1, 0)", "torch.randn(5, 59)"), rows(PREVIOUS_ROW, loop), POLICY)
    assert verdict.status == status, verdict.log


TANH = problem("return x.tanh()", "torch.randn(5, 59)")
ONE_DOES_NOT_FIT = "@triton.autotune([triton.Config({}, num_warps=64), triton.Config({}, num_warps=2)], key=[])"


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ("if row > 9: break", "unsupported AST node type: Break"),
        ("scale = x", "Loop-carried variable"),
    ],
)
def test_a_kernel_behind_a_host_read_must_compile_too(interpreter, line, finding):
    verdict = interpreter.judge(TANH, rows(line, body=CHECKED_LAUNCH), POLICY)
    assert (verdict.status, verdict.stage) == ("error", "compile")
    assert finding in verdict.log


def test_a_right_kernel_behind_a_host_read_is_compiled_at_the_sizes_that_run(interpreter):
    source = TANH.reference.source.replace("get_inputs()", "get_inputs(rows)").replace("randn(5,", "randn(rows,")
    workloads = [Workload(name, {}, {"rows": count}) for name, count in (("small", 5), ("large", 1 << 16))]
    task = replace(TANH, reference=replace(TANH.reference, source=source), workloads=workloads)
    program = rows("x = tanh(x) + 0 * x.sum()", body=CHECKED_LAUNCH, decorator=ONE_DOES_NOT_FIT)
    verdict = interpreter.judge(task, program, POLICY)
    assert verdict.status == "correct", verdict.log
    assert "Compiled for sm_90: rows_kernel." in verdict.notes
    assert any(note.startswith("Not every launch of the skipped workloads") for note in verdict.notes)


def test_wrong_bytes_that_equal_the_poison_are_not_called_unwritten(sandbox):
    task = problem("return x + 1", "torch.randint(-128, 127, (64, 128), dtype=torch.int8)")
    assert sandbox.judge(task, kernel(formula="x + 2"), POLICY).log.startswith("KernelMismatch[values]")
