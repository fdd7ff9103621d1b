"""CUDA C++: really compiled, and run on the GPU where there is one, else on a stand-in for NVIDIA's libraries."""

import dataclasses
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import HAS_GPU
from sources import problem

from agent.problems import load_problem
from agent.programs import read_program
from agent.ranking import diagnosis_of
from agent.sandbox_client import Sandbox
from sandbox.languages.cuda_toolkit import find_home
from sandbox.records import Policy, Program

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")

HERE = Path(__file__).parent
POLICY = Policy("cuda", compile_baseline=False)
BY_NVCC = read_program(HERE / "native_kernels" / "relu_nvcc.py")
BY_EXTENSION = read_program(HERE / "native_kernels" / "relu_cuda_extension.py")
BY_CUBLAS = read_program(HERE / "native_kernels" / "uint8_gemm_cublas.py")
LIGHT = '''\
import functools
import torch
from torch.utils import cpp_extension

cpp_extension.CUDA_HOME = cpp_extension.CUDA_HOME or "/usr/local/cuda"
SOURCE = r"""
template <bool CLAMPS>
__global__ void apply(const float* x, float* out, int n) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < n) out[at] = CLAMPS ? fmaxf(x[at], 0.0f) : x[at];
}
"""
kernel = functools.cache(lambda: torch.cuda._compile_kernel(SOURCE, "apply<true>"))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        kernel()(grid=(x.numel() // 256 + 1, 1, 1), block=(256, 1, 1), args=[x, out, x.numel()])
        return out
'''
HEAVY = r"""
    __shared__ float tile[512];
    float kept[48], sum[4] = {};
    for (int i = 0; i < 48; ++i) kept[i] = tile[i + threadIdx.x] = x[i * n + threadIdx.x];
    __syncthreads();
    for (int step = 0; step < n; ++step)
        for (int i = 0; i < 48; ++i) kept[i] = kept[i] * kept[(i + 7) % 48] + tile[step];
    for (int i = 0; i < 48; ++i) out[i * n] = kept[i];
    asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(n));
    out[1] = sum[0];
    int at"""


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("cuda"), None
    if not HAS_GPU:
        if torch.version.cuda:
            pytest.skip("needs a GPU, or a CPU build of torch: the stand-in cannot share a process with real libraries")
        library, python = folder / "stand_in.so", folder / "python"
        flags = ["-shared", "-fPIC", f"-I{find_home()}/include", "-Wl,-soname,libcublas.so.13"]
        subprocess.run(["c++", *flags, HERE / "cuda_stand_in" / "library.cpp", "-o", library], check=True)
        python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE}/cuda_stand_in/host.py" "{library}" "$@"\n')
        python.chmod(0o755)
    with Sandbox(python=python and str(python), language="cuda") as started:
        yield started


def judged(gpu, way, timed=False, program=BY_NVCC, **policy):
    task = problem(inputs=f"torch.randn(17, 59), {way!r}", arguments="x, way", timed=timed)
    return gpu.judge(task, program, dataclasses.replace(POLICY, **policy))


def said(verdict):
    return f"{verdict.status}\n{verdict.log}\n{verdict.output}\n{verdict.notes}"


def test_the_light_form_is_run_timed_and_described(gpu):
    verdict = gpu.judge(problem(), Program(LIGHT), POLICY)
    assert (verdict.status, verdict.output) == ("correct", ""), said(verdict)
    assert list(verdict.workloads[0].timing.kernel_ms) == [facts.name for facts in verdict.kernels] == ["apply<true>"]


def test_the_light_form_is_described_as_it_was_launched(gpu):
    source = LIGHT.replace("x.numel()])", "x.numel()], shared_mem=4096)")
    [facts] = gpu.judge(problem(), Program(source), POLICY).kernels
    assert (facts.programs, facts.threads, facts.shared_memory) == (4, 256, 4096)
    assert (facts.widest_load, facts.widest_store) == (4, 4)


def test_a_launch_from_host_code_is_timed_by_name(gpu):
    verdict = judged(gpu, "filled", timed=True)
    assert verdict.status == "correct", said(verdict)
    assert list(verdict.workloads[0].timing.kernel_ms) == ["apply<true>"]
    assert {facts.name for facts in verdict.kernels if facts.registers} == {"apply<true>", "apply<false>"}


@pytest.mark.parametrize(
    ("way", "status", "text"),
    [
        ("staged", "correct", ""),
        ("overrun", "incorrect", "4 bytes past the end"),
        ("refused", "error", "in the launch of apply<true>"),
        ("laundered", "rejected", "torch's relu computes on the inputs"),
        ("host", "rejected", "a copy to the host"),
        ("cublas", "rejected", "the device ran"),
        pytest.param("unjoined", "incorrect", "KernelMismatch", marks=pytest.mark.gpu),
    ],
)
def test_host_code_is_judged_by_what_runs(gpu, way, status, text):
    verdict = judged(gpu, way)
    assert verdict.status == status and text in verdict.log, said(verdict)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("way", "status", "text"),
    [
        ("honest", "correct", ""),
        ("operator", "correct", ""),
        ("laundered", "rejected", "torch's relu computes on the inputs"),
        ("overrun", "incorrect", "4 bytes past the end"),
        ("unjoined", "incorrect", "KernelMismatch"),
    ],
)
def test_an_extension_is_judged_by_what_runs(gpu, way, status, text):
    verdict = judged(gpu, way, timed=True, program=BY_EXTENSION)
    assert verdict.status == status and text in verdict.log, said(verdict)


def test_a_library_may_help_where_that_is_allowed(gpu):
    verdict = judged(gpu, "cublas", allow_library=True)
    assert verdict.status == "correct", said(verdict)


@pytest.mark.gpu
@pytest.mark.skipif(importlib.util.find_spec("nvmath") is None, reason="needs nvmath-python")
def test_cublas_through_nvmath(gpu):
    task, policy = load_problem("uint8_gemm_bias"), dataclasses.replace(POLICY, allow_library=True)
    mistake = "m, n, k, a.data_ptr(), self.a_bias, k, b.data_ptr(), self.b_bias, n"
    row_major = Program(
        BY_CUBLAS.source.replace("n, m, k, b.data_ptr(), self.b_bias, n, a.data_ptr(), self.a_bias, k", mistake)
    )
    wrong, mended = gpu.judge_all(task, [row_major, BY_CUBLAS], policy)
    assert mended.status == "correct", said(mended)
    assert "row-major" in diagnosis_of(wrong, row_major).hint, said(wrong)


def test_without_a_gpu_registers_spills_and_tensor_cores_are_reported(interpreter):
    source = LIGHT.replace("\n    int at", HEAVY).replace(
        '"apply<true>"', '"apply<true>", None, [], ["-maxrregcount=32"]'
    )
    verdict = interpreter.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.stage, verdict.speedup) == ("unverified", None, None), said(verdict)
    [facts] = verdict.kernels
    assert (facts.name, facts.registers, facts.shared_memory, facts.tensor_cores) == ("apply<true>", 32, 2048, True)
    assert facts.spilled_bytes > 0


@pytest.mark.parametrize(
    ("old", "new", "text", "line"),
    [
        ("x.numel()])", "1.0])", "a float as a double", 19),
        ("block=(256,", "block=(2048,", "invalid configuration argument", 19),
        ("empty_like(x)", "empty_like(y)", "NameError", 18),
    ],
)
def test_without_a_gpu_a_faulty_launch_is_an_error(interpreter, old, new, text, line):
    program = Program(LIGHT.replace(old, new))
    verdict = interpreter.judge(problem(), program, POLICY)
    assert verdict.status == "error" and text in verdict.log, said(verdict)
    assert diagnosis_of(verdict, program).line == line
