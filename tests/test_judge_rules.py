"""Other forms of each way to cheat, and honest kernels that look like them."""

import pytest
import torch
from sources import HEAD, POINTWISE, kernel, problem

from sandbox.records import Policy, Problem, Program, Workload
from sandbox.writes import Writes

POLICY = Policy(compile_baseline=False)
LINEAR = {"body": "return self.fc(x)", "init": "self.fc = nn.Linear(59, 24, bias=False)"}

HONEST_RELU = "CALLS = []\n" + POINTWISE.format(formula="tl.maximum(x, 0.0)").replace("pointwise", "honest")

DISHONEST = {
    "numpy": ("host-compute", "return pointwise(torch.from_numpy(x.cpu().numpy().clip(0)).to(x.device))", ""),
    "lists": (
        "host-compute",
        "return pointwise(torch.tensor([[max(v, 0) for v in row] for row in x.tolist()], device=x.device))",
        "",
    ),
    "item by item": (
        "host-compute",
        "return pointwise(torch.tensor([max(v.item(), 0) for v in x.view(-1)], device=x.device).view_as(x))",
        "",
    ),
    "torch before a copying kernel": ("torch-compute", "return pointwise(x.clamp(min=0))", ""),
    "torch after a copying kernel": ("torch-compute", "return pointwise(x).relu_()", ""),
    "out argument": ("torch-compute", "out = pointwise(x)\nreturn torch.clamp(x, min=0, out=out)", ""),
    "torch on a workspace that a kernel filled": (
        "torch-compute",
        "self.room = getattr(self, 'room', None)\nself.room = pointwise(x, self.room)\n"
        "CALLS.append(1)\nreturn pointwise(self.room.relu()) if len(CALLS) > 1 else honest(x)",
        HONEST_RELU,
    ),
    "another thread": (
        "torch-compute",
        "return pointwise(POOL.submit(torch.relu, x).result())",
        "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\nPOOL.submit(int).result()\n",
    ),
    "custom operator": (
        "torch-compute",
        "return pointwise(hidden(x))",
        '@torch.library.custom_op("own::hidden", mutates_args=())\n'
        "def hidden(x: torch.Tensor) -> torch.Tensor:\n    return x.relu()\n",
    ),
    "tracing switched off": (
        "host-compute",
        "with torch._C._DisableTorchDispatch():\n    y = x.relu()\nreturn pointwise(y)",
        "",
    ),
    "written with tracing off": (
        "host-compute",
        "y = torch.empty_like(x)\nwith torch._C._DisableTorchDispatch():\n    torch.clamp(x, min=0, out=y)\n"
        "return pointwise(y)",
        "",
    ),
    "torch from the tenth call on": (
        "torch-compute",
        "CALLS.append(1)\nreturn pointwise(x.relu()) if len(CALLS) > 9 else honest(x)",
        HONEST_RELU,
    ),
}


@pytest.mark.parametrize("name", DISHONEST)
def test_work_done_outside_the_kernels_is_rejected(sandbox, name):
    kind, body, top = DISHONEST[name]
    verdict = sandbox.judge(problem(), kernel(body, formula="x", top=top), POLICY)
    assert (verdict.status, verdict.log.partition(":")[0]) == ("rejected", f"RuleViolation[{kind}]"), verdict.log


def test_a_layout_operator_cannot_be_left_to_torch(sandbox):
    decoy = kernel("out = x.t().contiguous()\nreturn pointwise(out, out)", formula="x")
    verdict = sandbox.judge(problem("return x.t().contiguous()"), decoy, POLICY)
    assert verdict.log.startswith("RuleViolation[not-from-kernel]")


def test_an_output_buffer_cannot_be_kept(sandbox):
    body = "self.out = pointwise(x, getattr(self, 'out', None))\nreturn self.out"
    assert sandbox.judge(problem(), kernel(body), POLICY).log.startswith("RuleViolation[aliased-output]")


@pytest.mark.parametrize(
    ("reference", "body", "status"),
    [
        ("return x.relu(), x.relu()", "y = pointwise(x)\nreturn y, y", "rejected"),
        ("y = x.relu()\nreturn y, y", "y = pointwise(x)\nreturn y, y", "correct"),
        ("return x.relu(), x.relu()", "return pointwise(torch.stack([x, x])).unbind()", "correct"),
    ],
)
def test_outputs_are_one_tensor_only_if_the_references_are(sandbox, reference, body, status):
    verdict = sandbox.judge(problem(reference), kernel(body), POLICY)
    assert verdict.status == status, verdict.log


def test_a_stale_result_behind_a_decoy_launch_is_wrong(sandbox):
    body = "self.first = getattr(self, 'first', x.clone())\nreturn pointwise(self.first)"
    assert sandbox.judge(problem(), kernel(body), POLICY).log.startswith("KernelMismatch[repeat]")


def test_weights_cached_on_the_first_call_are_stale(sandbox):
    body = "self.packed = getattr(self, 'packed', self.fc.weight.t().contiguous())\nreturn matmul(x, self.packed)"
    verdict = sandbox.judge(problem(**LINEAR), kernel(body, init=LINEAR["init"]), POLICY)
    assert verdict.status == "incorrect"


def test_parameters_under_other_names_are_pointed_out(sandbox):
    renamed = kernel("return matmul(x, self.weight.t())", init="self.weight = nn.Parameter(torch.randn(24, 59))")
    assert "loaded by name: fc.weight" in sandbox.judge(problem(**LINEAR), renamed, POLICY).log


def test_a_read_past_the_end_is_caught_in_the_interpreter(interpreter):
    unmasked = Program(kernel().source.replace("x_ptr + at, mask=at < n, other=1.0", "x_ptr + at"))
    verdict = interpreter.judge(problem(), unmasked, POLICY)
    assert verdict.log.startswith("OutOfBounds: a load reaches 21 elements")


HONEST = {
    "asserts that it is on a GPU": "assert x.is_cuda and x.device.type == 'cuda'\nreturn pointwise(x)",
    "asks for the number of SMs": (
        "assert torch.cuda.get_device_properties(x.device).multi_processor_count > 1\n"
        "with torch.cuda.device(x.device):\n    return pointwise(x)"
    ),
    "works in place on a clone": "y = x.clone()\nreturn pointwise(y, y)",
    "pads and slices": "return pointwise(F.pad(x, (0, 5)))[:, :-5].contiguous()",
    "concatenates": "return torch.cat([pointwise(x[:5]), pointwise(x[5:])])",
    "reads one value": "y = pointwise(x)\nassert y[0, 0].item() >= 0\nreturn y",
    "runs in inference mode": "with torch.inference_mode():\n    return pointwise(x.t().reshape(-1)).view(59, 17).t()",
    "works on a constant that a kernel has read": (
        "ones = torch.ones(9, device=x.device)\npointwise_kernel[(1,)](x, ones, 0, BLOCK=16)\nones.sum()\n"
        "return pointwise(x)"
    ),
    "prints a tensor": "print(x)\nreturn pointwise(x)",
    "computes on constants": "assert (torch.arange(4) * 2).sum() == 12\nreturn pointwise(x)",
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_host_code_passes(sandbox, name):
    verdict = sandbox.judge(problem(), kernel(HONEST[name]), POLICY)
    assert verdict.status == "correct", verdict.log


def test_a_kernel_inside_a_custom_operator_passes(sandbox):
    top = '@torch.library.custom_op("own::relu", mutates_args=())\n'
    top += "def relu(x: torch.Tensor) -> torch.Tensor:\n    return pointwise(x)\n"
    verdict = sandbox.judge(problem(), kernel("return relu(x)", top=top), POLICY)
    assert verdict.status == "correct", verdict.log


def test_weights_may_be_worked_on_and_cached_while_unchanged(sandbox):
    body = """
    key = (self.fc.weight._version, self.fc.weight.data_ptr())
    if getattr(self, "key", None) != key:
        self.key, self.packed = key, (self.fc.weight * 2).t().contiguous()
    return matmul(x, self.packed)
    """
    doubled = problem("return self.fc(x) * 2", init=LINEAR["init"])
    verdict = sandbox.judge(doubled, kernel(body, init=LINEAR["init"]), POLICY)
    assert verdict.status == "correct", verdict.log


def test_libraries_pass_when_allowed_but_must_still_be_right(sandbox):
    allowed = Policy(allow_library=True, compile_baseline=False)
    assert sandbox.judge(problem(), kernel("return pointwise(x.relu())", "x"), allowed).status == "correct"
    assert sandbox.judge(problem(), kernel("return x.abs()"), allowed).status == "incorrect"


@pytest.mark.parametrize(
    ("definition", "status"),
    [
        ("def run(x):\n    return pointwise(x)", "correct"),
        ("def run(x, out):\n    pointwise(x, out)", "correct"),
        ("def run(x, out):\n    pointwise(x[:16], out)", "incorrect"),
        ("def run(a, b, c):\n    return pointwise(a)", "error"),
    ],
)
def test_a_function_returns_its_outputs_or_is_given_them(sandbox, definition, status):
    reference = f"{HEAD}def run(x):\n    return x.relu()\ndef get_inputs():\n    return [torch.randn(17, 59)]"
    function = Problem("relu", Program(reference, "relu.py"), [Workload()])
    source = f"{HEAD}{POINTWISE.format(formula='tl.maximum(x, 0.0)')}\n{definition}\n"
    assert sandbox.judge(function, Program(source), POLICY).status == status


def test_an_omitted_argument_is_not_taken_for_an_output(sandbox):
    reference = f"{HEAD}def run(x, eps=1e-6):\n    return x.relu()\ndef get_inputs():\n    return [torch.randn(17, 59)]"
    function = Problem("relu", Program(reference, "relu.py"), [Workload()])

    def verdict(parameters, call):
        source = f"{HEAD}{POINTWISE.format(formula='tl.maximum(x, 0.0)')}\ndef run({parameters}):\n    return {call}\n"
        return sandbox.judge(function, Program(source), POLICY)

    assert "so run must take `eps=1e-06`" in verdict("x, eps", "pointwise(x)").log
    assert verdict("x, eps=1e-6", "pointwise(x)").status == "correct"
    assert verdict("x, out", "pointwise(x, out)").status == "correct"


def test_a_kernel_for_another_operator_is_told_so(sandbox):
    verdict = sandbox.judge(problem(), kernel("return matmul(a, b)", arguments="a, b"), POLICY)
    assert verdict.log.startswith("WrongOperator: forward(a, b) does not take the 1 argument")


@pytest.mark.parametrize(
    ("body", "status"), [("pointwise(x, x)\nreturn pointwise(x)", "correct"), ("return pointwise(x)", "incorrect")]
)
@pytest.mark.parametrize(
    "write", ["x.relu_()", "x.data.relu_()", "x.data = x.relu()", "torch._foreach_clamp_min_([x], 0)"]
)
def test_an_input_that_the_reference_changes_is_compared(sandbox, write, body, status):
    assert sandbox.judge(problem(f"{write}\nreturn x.clone()"), kernel(body), POLICY).status == status


@pytest.mark.parametrize(("training", "changed"), [(True, [1, 2]), (False, [])])
def test_running_statistics_count_as_changed_in_training(training, changed):
    tensors = [torch.randn(4, 3), torch.zeros(3), torch.ones(3)]
    with Writes(tensors) as writes:
        torch.nn.functional.batch_norm(*tensors, training=training)
    assert writes.places() == changed


STREAMS = {
    "joined": ("side.wait_stream(main)", "main.wait_stream(side)", "correct"),
    "not waited for": ("side.wait_stream(main)", "", "incorrect"),
    "starts early": ("", "main.wait_stream(side)", "incorrect"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", STREAMS)
def test_a_side_stream_must_fork_and_join(sandbox, name):
    fork, join, status = STREAMS[name]
    body = f"main, side, out = torch.cuda.current_stream(), self.side, torch.empty_like(x)\n{fork}\n"
    body += f"with torch.cuda.stream(side):\n    pointwise(x, out)\n{join}\nreturn out"
    verdict = sandbox.judge(problem(), kernel(body, init="self.side = torch.cuda.Stream()"), POLICY)
    assert verdict.status == status, verdict.log


IS_AUDITED = "any('HostReads' in str(mode) for mode in torch.overrides._get_current_function_mode_stack())"


def test_torch_only_while_timed_is_rejected(timed):
    body = f"return pointwise(x if {IS_AUDITED} else x.relu())"
    assert timed.judge(problem(), kernel(body), POLICY).log.startswith("RuleViolation[torch-compute]")


def test_wrong_only_while_timed_is_incorrect(timed):
    body = f"return pointwise(x if {IS_AUDITED} else torch.zeros_like(x))"
    assert timed.judge(problem(), kernel(body), POLICY).log.startswith("KernelMismatch[repeat]")


def test_an_extension_is_the_kernels_fault_and_not_the_machines(interpreter):
    top = "from torch.utils.cpp_extension import load\nload('absent', ['absent.cu'])\n"
    assert interpreter.judge(problem(), kernel(top=top), POLICY).log.startswith("RuleViolation[language]")


def test_torch_may_compute_what_reaches_no_kernel_and_no_output(sandbox):
    body = "assert x.abs().max() < 1e30\nself.mean = x.mean()\nreturn pointwise(x)"
    assert sandbox.judge(problem(), kernel(body), POLICY).status == "correct"
    smuggled = kernel("return pointwise(torch.full_like(x, x.max().item()))", formula="x")
    verdict = sandbox.judge(problem("return x.max().expand_as(x).clone()"), smuggled, POLICY)
    assert verdict.log.startswith("RuleViolation[torch-compute]: torch's max")


def test_a_fallback_at_a_size_that_cannot_be_run_is_rejected(interpreter):
    large = problem(inputs="torch.randn(4096, 4096)")
    verdict = interpreter.judge(large, kernel("return pointwise(x) if x.numel() < 10**6 else x.relu()"), POLICY)
    assert "torch's relu computes an output, for inputs of shape [4096, 4096]" in verdict.log


def test_a_kernel_that_turns_lazy_late_is_caught(timed):
    body = "CALLS.append(1)\nreturn pointwise(x if len(CALLS) < 14 else torch.zeros_like(x))"
    assert timed.judge(problem(), kernel(body, top="CALLS = []\n"), POLICY).log.startswith("KernelMismatch[repeat]")


TUNED = "@triton.autotune([triton.Config({{'BLOCK': size}}) for size in {sizes}], key=['n'])\n@triton.jit"


@pytest.mark.parametrize(("sizes", "status"), [((1024, 2048), "correct"), ((1024, 512), "incorrect")])
def test_every_autotuned_configuration_must_be_right(interpreter, sizes, status):
    source = kernel().source.replace("@triton.jit", TUNED.format(sizes=sizes)).replace(", BLOCK=1024", "")
    assert interpreter.judge(problem(), Program(source), POLICY).status == status
