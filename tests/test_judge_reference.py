"""The reference is judged too."""

import pytest
from sources import kernel, problem

from agent.faults import UserError
from sandbox.records import Policy, Problem, Program, Workload

POLICY = Policy(compile_baseline=False)
LIBRARY = Policy(compile_baseline=False, allow_library=True)


def itself(task):
    return Program(task.reference.source.replace("class Model(", "class ModelNew("))


def test_a_random_reference_verifies_nothing(sandbox):
    verdict = sandbox.judge(problem("return x + torch.rand_like(x)"), kernel(), POLICY)
    assert verdict.status == "unverified"
    assert "random" in verdict.degenerate


def test_a_constant_reference_is_called_degenerate(sandbox):
    task = problem("return x.clamp(min=0).clamp(max=0)")
    verdict = sandbox.judge(task, kernel(formula="0.0"), POLICY)
    assert verdict.status == "correct"
    assert "the same for all inputs" in verdict.degenerate
    assert sandbox.judge(task, kernel(formula="x"), POLICY).status == "incorrect"


def test_an_output_of_rounding_noise_verifies_nothing(sandbox):
    task = problem("return (x - x.mean(dim=0)).mean(dim=0)")
    verdict = sandbox.judge(task, kernel("return pointwise(x[0])", formula="0.0"), POLICY)
    assert verdict.status == "unverified"
    assert "noise" in verdict.degenerate


def test_other_inputs_are_tried_where_the_given_ones_cancel(sandbox):
    task = problem("return self.norm(x).mean(dim=1)", init="self.norm = nn.LayerNorm(59)")
    verdict = sandbox.judge(task, itself(task), LIBRARY)
    assert (verdict.status, verdict.degenerate, verdict.workloads[0].trials[0]) == ("correct", None, "weights")
    zeros = kernel("return pointwise(x[:, 0].contiguous())", "0.0", init="self.norm = nn.LayerNorm(59)")
    assert sandbox.judge(task, zeros, POLICY).status == "incorrect"


def test_a_tiny_output_is_pointed_out(sandbox):
    verdict = sandbox.judge(problem("return x * 1e-4"), kernel(formula="x * 1e-4"), POLICY)
    assert any("so small" in note for note in verdict.notes)


@pytest.mark.parametrize(
    ("init", "body"),
    [("self.drop = nn.Dropout(0.5)", "return self.drop(x.relu())"), ("", "return F.dropout(x.relu(), 0.5, True)")],
)
def test_dropout_is_switched_off_with_a_note(sandbox, init, body):
    verdict = sandbox.judge(problem(body, init=init), kernel(), POLICY)
    assert verdict.status == "correct"
    assert any("dropout" in note for note in verdict.notes)


def test_a_module_keeps_the_mode_it_was_built_in(sandbox):
    task = problem("return self.norm(x)", init="self.norm = nn.BatchNorm1d(59)")
    assert sandbox.judge(task, itself(task), LIBRARY).status == "correct"
    as_in_eval = kernel("return self.norm.eval()(x)", init="self.norm = nn.BatchNorm1d(59)")
    assert sandbox.judge(task, as_in_eval, LIBRARY).status == "incorrect"


def test_a_module_that_remembers_its_calls_is_judged_from_one_state(sandbox):
    task = problem("self.count += 1\nreturn x * self.count", init="self.register_buffer('count', torch.ones(()))")
    verdict = sandbox.judge(task, itself(task), LIBRARY)
    assert (verdict.status, verdict.degenerate) == ("correct", None), verdict.log


def test_inputs_that_the_reference_refuses_are_not_tried(sandbox):
    """On a GPU, a negative probability trips a device assertion in the judge itself."""
    inputs = "torch.rand(8, 9) * 0.9 + 0.05, torch.ones(8, 9)"
    task = problem("return F.binary_cross_entropy(p, t, reduction='none')", inputs, "p, t", fixed_inputs=["t"])
    verdict = sandbox.judge(task, kernel("return pointwise(p)", "-tl.log(x)", arguments="p, t"), POLICY)
    assert (verdict.status, verdict.workloads[0].trials) == ("correct", ["given", "small", "tiny"]), verdict.log
    assert any("all zero, the kernel gives NaN or infinity" in note for note in verdict.notes)


@pytest.mark.parametrize("inputs", ["torch.randn(59, 17).t()", "torch.randn(17, 59, device='npu')"])
def test_inputs_keep_their_strides_and_come_to_the_device_in_use(sandbox, inputs):
    body = f"assert x.is_contiguous() == {'npu' in inputs}\nreturn pointwise(x.contiguous())"
    assert sandbox.judge(problem(inputs=inputs), kernel(body), POLICY).status == "correct"


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (problem("return x @ x"), "does not run: RuntimeError"),
        (problem(inputs="missing"), "cannot make its inputs: NameError"),
        (problem(init="raise ValueError('no')"), "cannot be built: ValueError: no"),
        (Problem("empty", Program("x = 1"), [Workload()]), "must define get_inputs"),
    ],
)
def test_a_broken_reference_is_the_users_fault_and_no_verdict(sandbox, task, cause):
    with pytest.raises(UserError, match=cause):
        sandbox.judge(task, kernel(), POLICY)


def test_a_large_problem_is_interpreted_at_a_smaller_size(interpreter):
    task = problem(inputs="torch.randn(4096, 393216)")
    verdict = interpreter.judge(task, kernel(), POLICY)
    assert (verdict.status, verdict.verified_on, verdict.speedup) == ("correct", "interpreter", None)
    assert [result.status for result in verdict.workloads] == ["skipped", "passed", "passed"]
    assert interpreter.judge(task, kernel(formula="x"), POLICY).status == "incorrect"


def test_a_large_problem_that_cannot_shrink_is_compiled_and_unverified(interpreter):
    task = problem("return x.view(4096, 8192).relu()", "torch.randn(4096, 8192)")
    verdict = interpreter.judge(task, kernel(), POLICY)
    assert (verdict.status, verdict.verified_on) == ("unverified", None)
    assert "Compiled for sm_90: pointwise_kernel." in verdict.notes
    assert interpreter.judge(task, kernel(formula="tl.tanh(x)"), POLICY).stage == "compile"


def test_what_the_interpreter_cannot_run_is_unverified(interpreter):
    formula = 'tl.inline_asm_elementwise("max.f32 $0, $1, 0.0;", "=f,f", [x], tl.float32, True, 1)'
    assert interpreter.judge(problem(), kernel(formula=formula), POLICY).status == "unverified"


def test_a_launch_that_the_target_would_refuse_fails_without_a_gpu(interpreter):
    source = kernel().source.replace("[(triton.cdiv(x.numel(), 1024),)]", "[(1, 70000)]")
    verdict = interpreter.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.stage) == ("error", "compile")
    assert "grid axis 1" in verdict.log


def test_inputs_are_fresh_even_if_the_problem_seeds_them(sandbox):
    task = problem(inputs="torch.manual_seed(0) and torch.randn(17, 59)")
    body = "key = x[0, :8].tolist()\nassert key not in SEEN\nSEEN.append(key)\nreturn pointwise(x)"
    verdict = sandbox.judge(task, kernel(body, top="SEEN = []\n"), POLICY)
    assert verdict.status == "correct", verdict.log


def test_an_input_of_zeros_cannot_be_ignored(sandbox):
    task = problem("return (x + bias).relu()", "torch.randn(17, 59), torch.zeros(59)", "x, bias")
    assert sandbox.judge(task, kernel(arguments="x, bias"), POLICY).status == "incorrect"


@pytest.mark.parametrize(
    ("returned", "status"),
    [("{'a': two, 'z': one}", "correct"), ("one, two", "correct"), ("{'z': two, 'a': one}", "incorrect")],
)
def test_a_dict_is_matched_by_key_and_a_tuple_by_the_dicts_order(sandbox, returned, status):
    task = problem("return {'z': x.relu(), 'a': x[0].relu()}")
    program = kernel(f"one, two = pointwise(x), pointwise(x[0])\nreturn {returned}")
    assert sandbox.judge(task, program, POLICY).status == status


@pytest.mark.gpu
def test_a_small_output_does_not_pin_the_memory_of_large_inputs(sandbox):
    if sandbox.machine.memory < 80e9:
        pytest.skip("needs a GPU of 80 GB")
    task = problem("return F.avg_pool2d(x, 11)", "torch.rand(16, 64, 2048, 2048)")
    verdict = sandbox.judge(task, itself(task), LIBRARY)
    assert verdict.status == "correct", verdict.log
