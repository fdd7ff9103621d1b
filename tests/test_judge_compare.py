"""The short cuts in the error measure give what its plain definition gives."""

import math

import pytest
import torch

from sandbox.judge import compare
from sandbox.judge.mismatch import explain

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
ODD = [0.0, math.nan, math.inf, -math.inf, 3e38, 1e-40]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ours", ODD)
def test_the_worst_error_is_the_largest_of_all_errors(device, ours):
    for theirs in ODD:
        expected = torch.randn(5000, generator=torch.Generator().manual_seed(0)).to(device)
        actual = expected * 1.001
        actual[1234], expected[1234] = ours, theirs
        assert compare.worst_error(actual, expected, 1.0) == float(compare.errors(actual, expected, 1.0).max())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [1e-30, 1e-20, 1.0, 1e25])
def test_the_root_mean_square_neither_overflows_nor_underflows(device, size):
    assert compare.root_mean_square(torch.full([999], size, device=device)) == pytest.approx(size, rel=1e-5, abs=0)


def test_a_few_small_jumps_in_a_large_output_do_not_loosen_the_rest():
    exact = torch.ones(1 << 18)
    jumpy, noisy = exact.clone(), exact + 1e-3
    jumpy[::1001] += 1e-3
    assert compare.calibrate(exact, [jumpy]).tolerance == 2e-5
    assert compare.calibrate(exact, [noisy]).tolerance == pytest.approx(2e-3, rel=1e-3)


@pytest.mark.parametrize(("times", "kind"), [(1.3, "marginal"), (30, "values")])
def test_a_few_elements_just_past_the_allowance_are_put_down_to_rounding(times, kind):
    exact = torch.ones(1000, dtype=torch.float64)
    expected = compare.Expected(exact=exact, rivals=[exact.float()], rms=1.0, tolerance=1e-4, jumps=0)
    actual = exact.float()
    actual[7] += times * 2e-4
    assert explain(0, actual, expected).kind == kind
