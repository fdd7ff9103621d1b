"""Drafts of whole graphs: random ones at odd shapes, and what they promise beyond values."""

import re
import subprocess
import sys

import pytest

from agent.drafts import NotDraftable, drafter_for, family
from agent.drafts.family import GraphFamily
from agent.drafts.schedule import Schedule
from agent.problems import catalog, load_problem
from sandbox.records import Machine, Policy, Program, Time, Timing, Verdict, WorkloadResult
from tests.sources import problem

H100 = Machine("cuda:0", "H100", "sm_90", True, processors=132, shared_memory=227 << 10)
POLICY = Policy(compile_baseline=False)
DETECTION = {"generate_proposals_v2", "ml_nms", "poly_nms", "prior_box", "psroi_pooling", "roi_crop", "yolo_box"}
PACKED_ATTENTION = (
    "F.scaled_dot_product_attention(*self.layer(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)).transpose(1, 2)"
)


def on_h100(sandbox, task):
    return drafter_for(task, sandbox.describe(task, POLICY, graph=True), H100, POLICY)


def launches(source):
    """Those of every call, which leaves out the preparing of weights."""
    return re.findall(r"(\w+?)_kernel\d*\[grid\]", source[source.index("def launch(") :])


def assert_correct(sandbox, task, source):
    verdict = sandbox.judge(task, Program(source), POLICY)
    assert verdict.status == "correct", verdict.log
    return verdict


def timed(ms):
    time = Time(ms, ms, ms, 20)
    return Verdict("correct", workloads=[WorkloadResult("default", "passed", timing=Timing(time, time))])


def search(drafter, milliseconds):
    drafts, tried = [], []
    while draft := drafter.next(tried, 30 - len(tried)):
        drafts.append(draft.source)
        tried.append((draft.label, timed(milliseconds(draft.source))))
    return drafts


def test_random_graphs(pytestconfig):
    command = [sys.executable, "-m", "tests.random_graphs", "0", "15"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("layer", ["nn.ConvTranspose1d(5, 3, 3, 2)", "nn.Conv1d(5, 3, 3)"])
def test_a_reduced_row_may_end_within_a_fold(sandbox, layer):
    task = problem("return self.conv(x).softmax(-1)", "torch.randn(3, 5, 37)", init=f"self.conv = {layer}", timed=False)
    drafts = GraphFamily(task, sandbox.describe(task, POLICY, graph=True), H100, POLICY)
    assert_correct(sandbox, task, drafts.render([Schedule(other_operands=True)]))


def test_the_catalog_is_drafted_but_for_detection(sandbox):
    for name in sorted(catalog().keys() - DETECTION):
        assert "@triton.jit" in on_h100(sandbox, load_problem(name)).next([], 1).source, name


def test_float16_operands_keep_the_range_of_float32(sandbox):
    init = "self.conv, self.linear = nn.Conv2d(5, 6, 3, padding=1), nn.Linear(7, 9)"
    task = problem("return self.conv(x), self.linear(x)", "torch.randn(1, 5, 4, 7)", init=init, timed=False)
    graphs = GraphFamily(task, sandbox.describe(task, POLICY, graph=True), sandbox.machine, POLICY)
    source = graphs.render([Schedule(other_operands=True)])
    assert "for again in" in source and "split_dot" in source
    assert {"small", "large", "large weights"} <= set(assert_correct(sandbox, task, source).workloads[0].trials)


def test_sizes_and_scales_are_read_from_the_inputs(sandbox):
    body = "return (x.view(x.size(0), 3, -1) * x.size(1) ** -0.5).softmax(-1).transpose(0, 1)"
    traced, other = (problem(body, f"torch.randn{shape}", timed=False) for shape in ((4, 24), (7, 39)))
    assert_correct(sandbox, other, on_h100(sandbox, traced).next([], 1).source)


def test_a_draft_refuses_what_it_was_not_made_for(sandbox):
    traced, other = (problem("return x.sum(-1)", f"torch.randn{shape}") for shape in ((4, 24), (2, 2, 24)))
    verdict = sandbox.judge(other, Program(on_h100(sandbox, traced).next([], 1).source), POLICY)
    assert (verdict.status, "does not cover these arguments" in verdict.log) == ("error", True)


@pytest.mark.parametrize(
    ("layers", "body", "shape", "count"),
    [
        ("nn.Conv2d(32, 64, 3)", "self.layer(x).relu().amax(1).tanh()", (64, 32, 66, 66), 2),
        ("nn.Conv2d(32, 64, 3)", "nn.functional.max_pool2d(self.layer(x).sigmoid(), 2)", (64, 32, 66, 66), 2),
        ("nn.Linear(2048, 2048)", "self.layer(x).relu() + x", (4096, 2048), 2),
        ("nn.LayerNorm(768)", "self.layer(x + x.roll(1, 0)).sigmoid()", (4096, 768), 1),
        ("None", "((x @ x.mT).tril() / 8).softmax(-1) @ x", (8, 12, 512, 64), 1),
        ("None", "x.amin(1), x.sum(1)", (8192, 8192), 1),
        ("nn.Linear(768, 2304)", f"{PACKED_ATTENTION}.reshape(x.shape)", (8, 197, 768), 3),
    ],
    ids=["reduction", "pooling", "residual", "norm", "attention", "siblings", "packed heads"],
)
def test_intermediates_skip_memory(sandbox, layers, body, shape, count):
    """A float32 product has one launch before it, which narrows its input."""
    task = problem(f"return {body}", f"torch.randn{shape}", init=f"self.layer = {layers}")
    assert len(launches(on_h100(sandbox, task).next([], 1).source)) == count


HALF_SPLIT_ROTATION = """
with torch.autocast(x.device.type, enabled=False):
    angles = torch.arange(x.size(1), device=x.device)[:, None] * self.rates
return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()
"""
COMPLEX_ROTATION = "return torch.view_as_real(torch.view_as_complex(x.unflatten(2, (-1, 2))) * self.turns).flatten(2)"
ROUTING = """
weights, chosen = x.topk(2)
gates = torch.zeros_like(x).scatter(-1, chosen, weights)
return gates.scatter_add(-1, chosen, x[..., :2]) + F.one_hot(chosen[..., 0], 8)
"""
OPTIMISER_STEP = """
torch._foreach_mul_([x, y], 0.9)
torch._foreach_add_([x, y], [x.sin(), y.cos()], alpha=0.1)
return torch.stack(torch._foreach_norm([x, y], 2))
"""


@pytest.mark.parametrize(
    ("init", "body"),
    [
        ("self.rates = nn.Buffer(torch.rand(8))", HALF_SPLIT_ROTATION),
        ("self.turns = nn.Buffer(torch.randn(5, 4, dtype=torch.cfloat))", COMPLEX_ROTATION),
        ("", OPTIMISER_STEP),
        ("", ROUTING),
        (
            "self.layer = nn.Linear(8, 48)",
            f"return {PACKED_ATTENTION.replace('64', '8')}.reshape(2, 5, 16)",
        ),
    ],
    ids=["autocast", "complex", "foreach", "scatters", "packed heads"],
)
def test_idioms_of_real_networks(sandbox, init, body):
    task = problem(body, "torch.randn(2, 5, 8), torch.randn(7)", "x, y", init, timed=False)
    assert_correct(sandbox, task, on_h100(sandbox, task).next([], 1).source)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("x.scatter(0, x.argmax(1, True).expand(-1, 2), 1.0)", "aten.scatter with more than 16 indices"),
        ("x.index_put([x.argmax(1) * 0, x.argmin(1)], x.new_ones(()))", "aten.index_put"),
        ("torch.view_as_complex(x)", "returns complex numbers"),
        ("torch.view_as_complex(x).exp().real", "aten.exp of complex numbers"),
        ('setattr(x, "data", x.relu()) or x * 2', "replaced through .data"),
        ("F.batch_norm(x.sin(), x[0], x[1], training=True)", "running statistics"),
    ],
)
def test_a_refusal_names_the_op(sandbox, body, reason):
    with pytest.raises(NotDraftable, match=reason):
        on_h100(sandbox, problem(f"return {body}", "torch.randn(40, 2)"))


def test_the_search_builds_on_its_best_schedule(sandbox):
    task = problem("return self.conv(x).relu()", "torch.randn(64, 32, 66, 66)", init="self.conv = nn.Conv2d(32, 64, 3)")
    first, in_place, *later = drafts = search(on_h100(sandbox, task), lambda source: 1 + ("x_half" in source))
    assert "x_half" in first and later and not any("x_half" in source for source in (in_place, *later))
    assert len(set(drafts)) == len(drafts)


def test_a_lone_transposed_convolution_goes_on_with_the_faster_generator(sandbox):
    task = problem("return self.up(x)", "torch.randn(8, 32, 64, 64)", init="self.up = nn.ConvTranspose2d(32, 32, 3)")
    for wins in (False, True):
        drafts = search(on_h100(sandbox, task), lambda source, wins=wins: 1 + (("Tile(" in source) != wins))
        assert ["Tile(" in source for source in drafts[:4]] == [False, True, wins, wins]


def test_a_fault_of_the_generator_leaves_the_problem_to_a_model(sandbox, monkeypatch):
    monkeypatch.setattr(family, "fuse", lambda *_: [][0])
    with pytest.raises(NotDraftable, match="IndexError"):
        on_h100(sandbox, problem())


def test_a_stream_takes_as_many_bytes_of_any_type(sandbox):
    task = problem("return x.sigmoid() * x", "torch.randn(37, 129)", timed=False)
    source = on_h100(sandbox, task).next([], 1).source
    assert "BLOCK = 8192 // x.element_size()" in source
    assert_correct(sandbox, task, source)


def test_a_vector_beside_a_matrix_is_left_to_wide_loads(sandbox):
    task = problem("return x @ y", "torch.randn(64, 65536), torch.randn(65536, 1)", arguments="x, y")
    assert "lanes_along" not in on_h100(sandbox, task).next([], 1).source


def test_wide_heads_are_read_through_descriptors_that_end_with_each_head(sandbox):
    body = "return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)"
    inputs = "*(torch.randn(shape).half() for shape in ((1, 4, 90, 72), (1, 2, 77, 72), (1, 2, 77, 72)))"
    task = problem(body, inputs, "q, k, v", timed=False)
    source = on_h100(sandbox, task).next([], 1).source
    assert "in_tiles(k, 1," in source
    assert_correct(sandbox, task, source)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "body",
    [
        "(x * 1.1e12).softmax(-1)",
        "(x * 1.1e12).log_softmax(-1)",
        "(x * 1.1e12).logsumexp(-1)",
        "(x * 1.1e12).view(4, -1).softmax(-1)",
        "(x @ x.transpose(-1, -2) * 1.1e12).softmax(-1) @ x",
        "(x @ x.transpose(-1, -2) * -1.1e12).softmax(-1) @ x",
    ],
)
def test_a_huge_product_does_not_pass_its_own_peak(sandbox, body):
    """Only a GPU fuses the product into the subtraction of the peak. With whole numbers, no two scores nearly tie."""
    task = problem(f"return {body}", "torch.randn(8, 4, 256, 64).mul(16).round()", timed=False)
    assert_correct(sandbox, task, on_h100(sandbox, task).next([], 1).source)
