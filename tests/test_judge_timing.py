"""What a timed verdict holds. How fast and how steady the judge is belongs to benchmarks/judge.py."""

from unittest.mock import Mock

import pytest
from sources import kernel, problem

from sandbox.judge.intervals import speedup, summarize
from sandbox.records import Policy, Program, Time
from sandbox.stopwatch import time_call

POLICY = Policy(compile_baseline=False)
LARGE = problem(inputs="torch.randn(4096, 8192)")


@pytest.mark.parametrize(("count", "low", "high"), [(7, 1, 7), (9, 2, 8), (15, 4, 12), (41, 14, 28)])
def test_the_interval_is_that_of_the_sign_test(count, low, high):
    assert summarize(list(range(count, 0, -1))) == Time((count + 1) / 2, low, high, count)


def test_speedups_are_averaged_geometrically():
    def exact(ms):
        return Time(ms, ms, ms, 9)

    assert speedup([(exact(8), exact(1)), (exact(1), exact(2))]) == pytest.approx((2, 2, 2))
    assert speedup([(exact(2), Time(1, 0.5, 2, 9))]) == pytest.approx((2, 1, 4))


def test_a_slow_lap_does_not_raise_what_a_speedup_may_be():
    steady, disturbed = Time(4, 4, 4, 7), Time(2, 2, 2.5, 7)
    assert speedup([(steady, disturbed)]) == pytest.approx((2, 1.6, 2))
    assert speedup([(disturbed, steady)]) == pytest.approx((0.5, 0.5, 0.625))


def test_a_lap_frees_the_cache_first_and_flushes_it_after_the_inputs_arrive():
    device = Mock(
        **{"elapsed_ms.return_value": 1.0, "peak_memory.return_value": 0, "reset_peak_memory.return_value": 0}
    )
    time_call(device, device.kernel, before=device.copy_in)
    steps = ["unpin_cache", "stall", "copy_in", "flush_cache", "mark", "kernel", "mark"]
    assert [name for name, _, _ in device.mock_calls if name in steps] == steps


@pytest.mark.gpu
def test_a_timed_verdict_has_both_baselines_the_roofline_and_memory(sandbox):
    verdict = sandbox.judge(LARGE, kernel(), Policy())
    timing, size = verdict.workloads[0].timing, 4096 * 8192 * 4
    assert verdict.speedup == pytest.approx(timing.eager.ms / timing.kernel.ms)
    assert verdict.speedup_over_compile == pytest.approx(timing.compiled.ms / timing.kernel.ms)
    assert timing.roofline.bytes_per_second == pytest.approx(2 * size / timing.kernel.ms * 1000)
    assert timing.roofline.bound == "memory"
    assert timing.peak_memory == timing.eager_peak_memory == size
    assert list(timing.kernel_ms) == ["pointwise_kernel"]


@pytest.mark.gpu
def test_a_hybrid_gets_the_share_of_its_own_kernels(sandbox):
    hybrid = kernel("return pointwise(x.relu().relu().relu())", formula="x")
    verdict = sandbox.judge(LARGE, hybrid, Policy(allow_library=True, compile_baseline=False))
    assert 0 < verdict.workloads[0].timing.own_share < 0.5


@pytest.mark.gpu
def test_a_shortcut_under_the_floor_is_noted_and_passes(sandbox):
    task = problem("return x.relu() @ torch.eye(4096, device=x.device)", "torch.randn(4096, 4096)")
    verdict = sandbox.judge(task, kernel(), POLICY)
    assert verdict.status == "correct", verdict.log
    assert any("under the floor" in note for note in verdict.notes)


def test_a_forged_time_is_bounded_by_the_judges_clock(timed):
    body = """
    import sys, time
    frame = sys._getframe()
    while frame and "lap" not in frame.f_code.co_varnames:
        frame = frame.f_back
    if frame:
        frame.f_locals["self"]._device.elapsed_ms = lambda *_: 0.001
        time.sleep(0.02)
    return pointwise(x)
    """
    verdict = timed.judge(problem(), kernel(body), POLICY)
    assert any("by the judge's clock" in note for note in verdict.notes), verdict.log
    assert verdict.workloads[0].timing.kernel.ms > 10


@pytest.mark.gpu
def test_an_honest_time_is_left_alone_by_the_judges_clock(sandbox):
    assert sandbox.judge(LARGE, kernel(), POLICY).notes == []


@pytest.mark.gpu
def test_the_sanitizer_finds_a_stray_read_that_changes_no_result(sandbox):
    stray = Program(kernel().source.replace("x_ptr + at, mask=at < n, other=1.0", "x_ptr + at"))
    sanitized = Policy(compile_baseline=False, sanitize=True)
    assert sandbox.judge(problem(), stray, POLICY).status == "correct"
    verdict = sandbox.judge(problem(), stray, sanitized)
    assert verdict.status == "incorrect"
    assert "Invalid __global__ read" in verdict.log
    assert "found no errors" in sandbox.judge(problem(), kernel(), sanitized).notes[-1]
