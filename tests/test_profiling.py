"""From measurements to the changes that are most likely to pay."""

import dataclasses
from unittest.mock import Mock

import pytest
from scripted_judge import MACHINE
from sources import kernel, problem

from agent.profiling import bound_of, is_at_roofline, suggestions
from agent.ranking import Judged
from agent.store import Judgement
from agent.templates import render
from sandbox.judge.counters import read_counters
from sandbox.judge.roofline import Ceilings
from sandbox.languages.cuda_facts import kernel_facts
from sandbox.languages.triton_facts import Launches
from sandbox.records import KernelFacts, Policy, Roofline, Time, Timing, Verdict, WorkloadResult

SOUND = KernelFacts("main", 32, 0, 0, True, 4096, 128, 16, 16)


def measured(ms=1.0, share=0.3, bound="memory", kernel_ms=None, own=1.0, launches=1, lower=None, **facts):
    time = Time(ms, ms, ms, 15)
    roofline = Roofline(1e12, 0, share * ms, share, bound, lower)
    timing = Timing(time, time, None, 0, 0, roofline, kernel_ms or {"main": ms}, own, launches)
    results = [WorkloadResult("default", "passed", timing=timing)]
    return Verdict("correct", workloads=results, kernels=[dataclasses.replace(SOUND, **facts)])


def profile_of(verdict):
    judgement = Judgement("", "", MACHINE, Policy(), verdict)
    facts = {"parent": Judged(None, judgement), "worst_first": verdict.workloads, "suggestions": []}
    return render("profile", facts | {"brief": False, "at_roofline": False}, None)


@pytest.mark.parametrize(
    ("verdict", "bound", "change"),
    [
        (measured(), "bytes", "traffic"),
        (measured(bound="compute"), "arithmetic", "tiles"),
        (measured(bound="compute", tensor_cores=False), "arithmetic", "tensor_cores"),
        (measured(spilled_bytes=400), "bytes", "spills"),
        (measured(programs=8), "bytes", "more_programs"),
        (measured(widest_load=4), "bytes", "narrow_loads"),
        (measured(widest_store=4), "bytes", "narrow_stores"),
        (measured(shared_memory=200_000), "bytes", "occupancy"),
        (measured(own=0.4), "bytes", "torch_copies"),
        (measured(kernel_ms={"main": 0.55, "other": 0.45}, launches=2), "bytes", "fuse"),
        (measured(ms=0.012, share=0.01, launches=3), "launches", "fewer_launches"),
    ],
)
def test_the_first_suggestion_names_the_cause(verdict, bound, change):
    assert bound_of(verdict.workloads[0].timing) == bound
    found = suggestions(verdict, MACHINE)
    assert (found[0].change, len(found) <= 2) == (change, True)
    assert len(render("suggestions", {"suggestion": found[0], "machine": MACHINE}, None)) > 60


@pytest.mark.parametrize("share", [0.91, 0.97, 1.05])
def test_nothing_is_suggested_where_nothing_is_left_to_gain(share):
    assert suggestions(measured(share=share, spilled_bytes=400, widest_load=4), MACHINE) == []


def test_a_kernel_under_the_floor_is_not_called_short_of_it():
    verdict = measured(share=2.3, bound="compute", spilled_bytes=400)
    assert [one.change for one in suggestions(verdict, MACHINE)] == ["spills"]
    assert "This kernel has a lower one." in profile_of(verdict)
    assert "a lower one" not in profile_of(measured())


def test_the_rate_of_float32_is_no_roofline_where_float16_doubles_it():
    verdict = measured(share=0.95, bound="compute", kernel_ms={"main": 0.55, "other": 0.45}, launches=2)
    assert is_at_roofline(verdict)
    verdict = measured(share=0.95, bound="compute", kernel_ms={"main": 0.55, "other": 0.45}, launches=2, lower=0.475)
    assert not is_at_roofline(verdict)
    assert suggestions(verdict, MACHINE)[0].change == "fuse"
    assert "the floor is 0.475 ms" in profile_of(verdict)


@pytest.mark.parametrize(
    ("kind", "unit", "flops", "lower"),
    [
        ("cuda", "tf32", 8, 4000),
        ("cuda", "float32", 1, 1500),
        ("cuda", "tf32", 1.5, 1000),
        ("cuda", "tf32", 1, None),
        ("cuda", "float16", 8, None),
        ("mlu", "tf32", 8, None),
    ],
)
def test_only_float32_products_on_nvidia_have_a_lower_floor(tmp_path, kind, unit, flops, lower):
    ceilings = Ceilings(Mock(kind=kind), tmp_path)
    ceilings._rates = {"bytes": 1, "float32": 0.1, "tf32": 1, "float16": 2}
    case = Mock(flops={unit: flops}, info=Mock(inputs=[], bytes=1, flops=flops))
    assert ceilings.roofline(case, 1).lower_floor_ms == lower


def test_the_profile_describes_the_costliest_kernels_and_not_the_first():
    times = {f"step{number}": 0.01 * number for number in range(1, 9)}
    kernels = [dataclasses.replace(SOUND, name=name) for name in times]
    profile = profile_of(dataclasses.replace(measured(kernel_ms=times, launches=8), kernels=kernels))
    described = [line.split("`")[1] for line in profile.splitlines() if "registers" in line]
    assert described == ["step8", "step7", "step6", "step5", "step4", "step3"]


@pytest.mark.parametrize(("error", "is_warned"), [(9.5e-5, True), (4e-5, False), (None, False)])
def test_an_error_close_to_the_allowance_is_pointed_out(error, is_warned):
    verdict = measured()
    results = [dataclasses.replace(verdict.workloads[0], error=error, tolerance=1e-4)]
    assert ("is 95% of what is allowed" in profile_of(dataclasses.replace(verdict, workloads=results))) == is_warned


def test_shared_memory_is_called_static_where_the_launch_was_not_seen():
    assert "bytes of static shared memory" in profile_of(measured(programs=0))
    assert "static" not in profile_of(measured())


def test_one_function_with_other_constants_is_another_kernel():
    def compiled(name, again, registers):
        source = Mock(constants={(1,): 64, (2,): again}, fn=Mock(arg_names=["x", "N", "AGAIN"]))
        made = Mock(src=source, asm={}, n_regs=registers, n_spills=0, metadata=Mock(shared=0))
        made.name = name
        return made

    launches, kernels = Launches(), [compiled("conv", False, 255), compiled("conv", True, 9), compiled("pack", 1, 32)]
    names = [launches.note(one, (8, 1, 1)) for one in kernels * 2][3:]
    assert names == ["conv[AGAIN=False]", "conv[AGAIN=True]", "pack"]
    assert [(facts.name, facts.registers) for facts in launches.facts()] == list(zip(names, (255, 9, 32), strict=True))


@pytest.mark.gpu
def test_two_forms_of_one_function_are_timed_apart(sandbox):
    body = "y = pointwise(x)\npointwise_kernel[(1,)](x, y, 64, BLOCK=64)\nreturn y"
    verdict = sandbox.judge(problem(inputs="torch.randn(8192, 8192)"), kernel(body), Policy(compile_baseline=False))
    programs = {facts.name: facts.programs for facts in verdict.kernels}
    assert programs == {"pointwise_kernel[BLOCK=1024]": 65536, "pointwise_kernel[BLOCK=64]": 1}, verdict.log
    assert list(verdict.workloads[0].timing.kernel_ms) == list(programs)


def test_a_brace_in_inline_assembly_does_not_end_a_kernel():
    log = "".join(f"Compiling entry function '{name}' Used 8 registers\n" for name in "ab")
    ptx = ".visible .entry a()\n{\n{\n}\nmma.sync.aligned;\n}\n.visible .entry b()\n{\nld.global.v2.f32 x;\n}\n"
    found = kernel_facts(log, ptx).values()
    assert [(facts.tensor_cores, facts.widest_load) for facts in found] == [(True, 0), (False, 8)]


def test_counters_are_read_from_among_other_lines():
    text = """==PROF== Connected to process 7
"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","copy(float *)","lts__throughput.avg.pct_of_peak_sustained_elapsed","%","41,5"
"0","copy(float *)","sm__warps_active.avg.pct_of_peak_sustained_active","%","n/a"
"1","copy(float *)","lts__throughput.avg.pct_of_peak_sustained_elapsed","%","9.0"
"2"
"""
    assert read_counters(text) == {"copy": {"L2 busy": 41.5}}


def test_ncu_gives_counters_or_says_why_not(timed):
    on_gpu = timed.machine.device != "cpu"
    task = problem(inputs="torch.randn(8192, 8192)") if on_gpu else problem()
    verdict = timed.judge(task, kernel(), Policy(compile_baseline=False, profile="ncu"))
    assert (verdict.status, verdict.workloads[0].timing.launches) == ("correct", 1)
    if on_gpu:
        assert verdict.counters.get("pointwise_kernel", {}).get("DRAM busy", 0) > 50, verdict.notes
    else:
        assert "Nsight Compute gave no counters: it needs an NVIDIA GPU" in " ".join(verdict.notes)


@pytest.mark.parametrize(
    ("ms", "ending"),
    [(0.04, "`main` 0.03 ms, `other` 0.01 ms."), (4, "`main` 1.5 ms, `other` 0.5 ms; the other 50% of the time is")],
)
def test_the_kernels_times_add_up_to_the_calls(ms, ending):
    verdict = measured(ms, kernel_ms={"other": ms / 2, "main": 1.5 * ms}, own=0.5, launches=2)
    assert f"  2 launches: {ending}" in profile_of(verdict)
