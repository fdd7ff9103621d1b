"""--device cpu for Ascend and Cambricon chips: with the real triton-ascend, and with Triton's front end alone."""

import random
import sys
from dataclasses import replace

import pytest
from sources import kernel, problem
from test_drafts_kernels import REFERENCE, random_workload, workload

from agent.ascend_environment import install_ascend_environment
from agent.drafts import drafter_for
from agent.problems import load_problem
from agent.ranking import diagnosis_of
from agent.sandbox_client import Sandbox
from sandbox.records import Policy, Problem, Program

MATMUL = problem("return a @ b", "torch.randn(40, 24), torch.randn(24, 20)", "a, b")
LARGE = problem(inputs="torch.randn(70000, 1024)")


@pytest.fixture(scope="module")
def ascend():
    if sys.version_info[:2] != (3, 11):
        pytest.skip("triton-ascend has no wheel for this Python")
    with Sandbox("cpu", "ascend910b", str(install_ascend_environment())) as started:
        yield started


@pytest.fixture(scope="module")
def mlu370():
    with Sandbox("cpu", "mlu370") as started:
        yield started


@pytest.fixture(scope="module")
def mlu290():
    with Sandbox("cpu", "mlu290") as started:
        yield started


def edited(program, *pairs):
    source = program.source
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return Program(source)


def with_block(size, **parts):
    return edited(kernel(**parts), "1024", str(size))


def matmul(product):
    return kernel("return matmul(a, b)", arguments="a, b", product=product)


def judged(sandbox, program, task=None):
    verdict = sandbox.judge(task or problem(), program, Policy())
    return verdict, diagnosis_of(verdict, program)


def assert_refused(sandbox, program, rule, words, task=None):
    verdict, diagnosis = judged(sandbox, program, task)
    assert (verdict.status, verdict.stage, diagnosis.rule) == ("error", "compile", rule), verdict.log
    assert words in diagnosis.message and diagnosis.hint
    assert "_kernel[" in diagnosis.source_line


ASCEND_HABITS = """
import torch_npu
from triton.language.extra.ascend import libdevice
from triton.runtime import driver

CORES = driver.active.utils.get_device_properties(torch.npu.current_device())["num_vectorcore"]
assert CORES == torch_npu.npu.get_device_properties(0).vector_core_num == 40


@triton.autotune([triton.Config({"BLOCK": 65536}), triton.Config({"BLOCK": 24})], key=["n"])
@triton.jit
def walk(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < n)
        tl.compile_hint(x, "dot_pad_only_k")
        head = libdevice.tanh(tl.extract_slice(x, (0,), (8,), (1,)))
        tl.store(out_ptr + at, tl.insert_slice(tl.math.tanh(x), head, (0,), (8,), (1,)), mask=at < n)
"""


def test_a_kernel_in_ascends_own_dialect_is_lowered_and_checked(ascend):
    body = """
        assert x.is_npu and x.device.type == "npu" and not x.is_cuda
        out = torch.empty(x.shape, device="npu")
        walk[(CORES,)](x, out, x.numel(), multibuffer=True)
        return out
    """
    verdict, _ = judged(ascend, kernel(body, top=ASCEND_HABITS), problem("return x.tanh()", "torch.randn(100)"))
    assert (verdict.status, verdict.verified_on, verdict.speedup) == ("correct", "interpreter", None), verdict.log
    assert "Compiled for ascend910b: walk." in verdict.notes
    assert any("bishengir-compile" in note and "short of machine code" in note for note in verdict.notes)


def test_wrong_numbers_are_found_under_triton_ascend(ascend):
    assert judged(ascend, kernel(formula="tl.abs(x)"))[0].status == "incorrect"
    assert "OutOfBounds" in judged(ascend, edited(kernel(), "mask=at < n)", "mask=at <= n)"))[0].log


def test_ascends_own_reductions_are_interpreted_as_they_are_defined(ascend):
    task = problem("return x - x.max() + x.argmin() + 2 * x.argmax() - 3 * x.min()", "torch.randn(1024)")
    formula = "x - tl.max(x, 0) + tl.argmin(x, 0) + 2 * tl.argmax(x, 0) - 3 * tl.min(x, 0)"
    verdict, _ = judged(ascend, kernel(formula=formula), task)
    assert verdict.status == "correct", verdict.log


def test_the_real_compiler_finds_an_overflow_of_the_unified_buffer(ascend):
    assert_refused(ascend, with_block(65536), "target.ub", "while 1572864 bits available")


def test_ascend_limits_the_whole_grid(ascend):
    assert_refused(ascend, kernel(), "target.grid", "grid of [70000]", LARGE)


def test_ascend_cannot_load_unsigned_tensors(ascend):
    task = problem("return x + 1", "torch.randint(9, (50,), dtype=torch.uint8)")
    assert_refused(ascend, edited(kernel(formula="x + 1"), "other=1.0", "other=1"), "target.dtype", "uint8", task)


def test_ascend_multiplies_exactly_unless_asked_for_hf32_and_has_no_tf32(ascend):
    assert judged(ascend, matmul("tl.dot(a, b)"), MATMUL)[0].status == "correct"
    assert "[precision]" in judged(ascend, matmul('tl.dot(a, b, input_precision="hf32")'), MATMUL)[0].log
    verdict, diagnosis = judged(ascend, matmul('tl.dot(a, b, input_precision="tf32")'), MATMUL)
    assert (verdict.stage, "tf32" in diagnosis.source_line) == ("compile", True), verdict.log


def test_only_ascend_has_an_environment_to_install(agent):
    done = agent("doctor", "--target", "mlu370", "--install")
    assert done.returncode == 2 and "--target ascend910b" in done.stderr


def test_without_its_compiler_a_verdict_for_ascend_says_so():
    with Sandbox("cpu", "Ascend910B") as sandbox:
        verdict, _ = judged(sandbox, kernel())
        assert verdict.status == "correct" and any("only Triton's front end ran" in note for note in verdict.notes)
        assert_refused(sandbox, with_block(65536), "target.ub", "256 KB of tiles at once (an estimate)")


def test_a_kernel_with_cambricons_habits_is_checked(mlu370):
    top = "import torch_mlu\nfrom triton.language.extra.mlu import libdevice\n"
    body = "assert torch.mlu.get_device_properties(x.device).cluster_count == 8 and x.is_mlu\nreturn pointwise(x)"
    program = edited(kernel(body, "libdevice.tanh(x)", top), "BLOCK=1024", 'BLOCK=1024, bottleneck="simd"')
    verdict, _ = judged(mlu370, program, problem("return x.tanh()"))
    assert verdict.status == "correct", verdict.log
    assert any("not Cambricon's compiler" in note for note in verdict.notes)
    assert judged(mlu370, matmul("tl.dot(a, b)"), MATMUL)[0].status == "correct"


def test_nram_holds_what_is_alive_at_once(mlu370):
    """One tile takes 512 KB of the 640."""
    small = problem(inputs="torch.randn(9)")
    assert judged(mlu370, with_block(131072, formula="tl.maximum(x * 2, 0.0) / 2"), small)[0].status == "correct"
    both = with_block(131072, formula="(tl.abs(x) + x) / 2")
    assert_refused(mlu370, both, "target.nram", "1024 KB of tiles at once (an estimate)")


def test_a_cluster_counts_four_times_on_the_grid(mlu370):
    program = edited(kernel(), "BLOCK=1024", "BLOCK=1024, num_warps=4")
    assert_refused(mlu370, program, "target.grid", "grid of [20000]", problem(inputs="torch.randn(20000, 1024)"))


def test_float64_inside_a_kernel_is_refused(mlu370):
    assert_refused(mlu370, kernel(formula="tl.exp(x.to(tl.float64)).to(tl.float32)"), "target.dtype", "float64")


def test_a_block_length_that_only_the_vendor_allows_is_unverified_and_not_an_error(mlu370):
    assert judged(mlu370, with_block(1000))[0].status == "unverified"


def test_a_kernel_that_names_cuda_fails_as_it_would_on_the_chip(mlu370):
    verdict, _ = judged(mlu370, kernel('return pointwise(x, torch.empty(x.shape, device="cuda"))'))
    assert verdict.status == "error" and "its tensors are on mlu" in verdict.log


def test_a_workload_in_a_float_that_the_chip_lacks_is_skipped(mlu370):
    verdict, _ = judged(mlu370, kernel(), problem(inputs="torch.randn(9, dtype=torch.bfloat16)"))
    assert verdict.status == "unverified" and "mlu370 has no bfloat16" in verdict.log


@pytest.mark.parametrize("chip", ["ascend", "mlu370"])
@pytest.mark.parametrize(("formula", "status"), [("max(x, 0.0)", "correct"), ("x[0]", "error")])
def test_a_launch_behind_a_host_read_is_compiled(request, chip, formula, status):
    program = kernel("assert bool(x.isfinite().all())\nreturn pointwise(x)", formula)
    verdict, _ = judged(request.getfixturevalue(chip), program)
    assert (verdict.status, verdict.stage) == (status, "compile" if status == "error" else None), verdict.log


def assert_drafted(sandbox, task):
    description = sandbox.describe(task, Policy(), graph=True)
    draft = drafter_for(task, description, sandbox.machine, Policy()).next([], 1)
    verdict = sandbox.judge(task, Program(draft.source), Policy())
    assert verdict.status == "correct", verdict.log
    assert any(note.startswith("Compiled for") for note in verdict.notes)
    assert not any(note.startswith("Not every launch") for note in verdict.notes)


@pytest.mark.parametrize("chip", ["ascend", "mlu290", "mlu370"])
@pytest.mark.parametrize("name", ["conv_transpose2d", "hard_sigmoid", "softmax", "matmul_3d"])
def test_first_drafts_keep_to_the_chips_limits_at_full_size(request, chip, name):
    """Large workloads are compiled and checked against the limits, and one small one is interpreted."""
    task = load_problem(name)
    small = next(one for one in task.workloads if not one.timed)
    if name == "conv_transpose2d":
        small = replace(small, init={"args": [3, 5, 2, [1, 2]]}, inputs={"shape": [1, 3, 1, 3]})
    large = [one for one in task.workloads if one.timed]
    assert_drafted(request.getfixturevalue(chip), replace(task, workloads=[*large, small]))


def test_a_long_row_with_much_arithmetic_fits_in_the_unified_buffer(ascend):
    task = problem("return F.gelu(x + y).softmax(1)", "torch.randn(2, 8192), torch.randn(8192)", "x, y")
    assert_drafted(ascend, task)


def test_the_transposed_convolution_for_cores_is_right_on_awkward_geometries(ascend):
    settings = {"out_channels": 4, "kernel_size": 3, "stride": 2, "padding": 1, "dilation": [2, 1], "groups": 2}
    cases = {2: workload("grouped", [1, 66, 2, 2], **settings), 1: random_workload(random.Random(1), 1, "random")}
    for rank, case in cases.items():
        assert_drafted(ascend, Problem("op", Program(REFERENCE.format(rank=rank), "op.py"), [case]))
