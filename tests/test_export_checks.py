"""What a user does with exported packages. A script, since Triton chooses its interpreter once for a process.

It runs in the folder that holds the packages: `python test_export_checks.py DEVICE CHECK...`.
"""

import copy
import importlib
import json
import pickle
import sys
import traceback
import warnings

import torch

DEVICE = sys.argv[1] if __name__ == "__main__" else "cpu"
BACKEND = "aot_eager" if DEVICE == "cpu" else "inductor"
CONV = (6, 10, [4, 3], [2, 3], [1, 2], [1, 2], 1, 2, True)
ANYWHERE, ON_GPU = [], []


def check(function):
    ANYWHERE.append(function.__name__)
    return function


def gpu_check(function):
    ON_GPU.append(function.__name__)
    return function


def load(name):
    return importlib.import_module(name)


def randn(*shape, **options):
    return torch.randn(shape, device=DEVICE, **options)


def close(actual, expected, tolerance=1e-2):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def launches(call):
    """How often the call reaches an exported operator."""
    with torch.autograd.profiler.profile() as profile:
        call()
    return sum(event.name.startswith("kernel_loop::") for event in profile.function_events)


def conv_and_input():
    layer, x = load("conv").Model(*CONV).to(DEVICE), randn(1, 6, 5, 9)
    assert layer.fallback_reason(x) is None, layer.fallback_reason(x)
    return layer, x


def linear_and_input():
    layer, x = load("linear").Model().to(DEVICE).eval(), randn(5, 24)
    assert layer.fallback_reason(x) is None, layer.fallback_reason(x)
    return layer, x


@check
def compiles_whole_on_its_first_call_and_trains():
    layer, x = load("conv").Model(*CONV).to(DEVICE), randn(1, 6, 5, 9, requires_grad=True)
    compiled = torch.compile(lambda x: layer(x * 2) + 1, fullgraph=True, backend=BACKEND)
    for _ in range(2):
        actual, expected, wrt = compiled(x), layer.conv(x * 2) + 1, [x, *layer.parameters()]
        close(actual, expected)
        close(torch.autograd.grad(actual.sum(), wrt), torch.autograd.grad(expected.sum(), wrt))
        layer.conv.weight.data.mul_(2)
    assert launches(lambda: compiled(x))


@check
def is_a_drop_in():
    trained, x = load("conv.reference").Model(*CONV).to(DEVICE), randn(1, 6, 5, 9)
    layer = load("conv").Model(6, 10, (4, 3), (2, 3), (1, 2), (1, 2), groups=2, bias=True)
    layer.load_state_dict(trained.state_dict())
    assert list(layer.state_dict()) == list(trained.state_dict())
    for one in (layer.to(DEVICE), copy.deepcopy(layer).eval(), pickle.loads(pickle.dumps(layer))):
        close(one(x=x), trained(x))
        assert launches(lambda one=one: one(x)) and one(x).stride() == trained(x).stride()
    assert not {"agent", "sandbox"} & sys.modules.keys()


@check
def passes_opcheck():
    layer, x = conv_and_input()
    tensors = [x.requires_grad_(), layer.conv.weight, layer.conv.bias]
    torch.library.opcheck(load("conv").op, (tensors, 0, False), rtol=1e-2, atol=1e-2)
    # The operator alone, before anything else of its package has run.
    torch.library.opcheck(load("other_pair").op, ([randn(7, 9, requires_grad=True)], 0, False))


@check
def follows_its_weights():
    (layer, x), (twin, _) = linear_and_input(), linear_and_input()

    def agree():
        with torch.no_grad():
            for one in (layer, twin):
                close(one(x), one.linear(x), 1e-4)

    agree()
    layer.load_state_dict({"linear.weight": randn(10, 24)})
    agree()
    for optimiser in (torch.optim.SGD(layer.parameters(), 0.1), torch.optim.Adam(layer.parameters(), 0.1, fused=True)):
        layer(x).square().mean().backward()
        optimiser.step()
        agree()
    layer.half().float()
    agree()
    layer.linear.weight.data.mul_(3)
    layer.eval()
    agree()
    with torch.inference_mode():
        made_here, _ = linear_and_input()
        close(made_here(x), made_here.linear(x), 1e-4)


@check
def has_the_references_gradients():
    layer, x = conv_and_input()
    wrt, found = [x.requires_grad_(), *layer.parameters()], []
    for one in (layer, layer.conv):
        first = torch.autograd.grad(one(x).square().mean(), wrt, create_graph=True)
        found.append([*first, *torch.autograd.grad(first[0].square().sum(), wrt[:2])])
    close(*found)
    assert all(gradient.abs().sum() > 0 for gradient in found[0])


@check
def falls_back_and_warns_once():
    layer, x = conv_and_input()
    other, changed, hooked = load("conv").Model(*CONV[:3], 1, 0, 0, 1, 2, True), *(copy.deepcopy(layer) for _ in "12")
    changed.conv.padding = (0, 0)
    hooked.conv.register_forward_hook(lambda module, inputs, output: output * 2)
    calls = {
        "shapes": (layer, randn(2, 6, 5, 9)),
        "dtypes": (copy.deepcopy(layer).double(), x.double()),
        "strides": (layer, x.contiguous(memory_format=torch.channels_last)),
        "constructor": (other.to(DEVICE), x),
        "settings": (changed, x),
        "hooks": (hooked, x),
        "kind of device" if DEVICE != "cpu" else "interpreter": (copy.deepcopy(layer).to("meta"), x.to("meta")),
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for word, (one, given) in calls.items():
            assert word in one.fallback_reason(given), one.fallback_reason(given)
            close(one(given), one.conv(given))
        with torch.autocast(DEVICE, torch.bfloat16):
            assert layer(x).dtype == torch.bfloat16
    assert sum(one.category is load("conv").FallbackWarning for one in caught) == 1


@check
def leaves_active_dropout_to_the_reference():
    layer, x = linear_and_input()
    assert "dropout" in layer.train().fallback_reason(x)
    assert (layer(x) == 0).any()


@check
def falls_back_inside_a_compiled_graph():
    layer, _ = linear_and_input()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 5, 4):
        x = randn(rows, 24)
        close(compiled(x), layer.linear(x), 1e-4)
        assert bool(launches(lambda x=x: compiled(x))) == (rows == 5)


@check
def keeps_two_functions_apart():
    x = randn(7, 9, requires_grad=True)
    for name, offset in (("pair", 1), ("other_pair", 2)):
        run = load(name).run
        for call in (run, torch.compile(run, fullgraph=True, backend="aot_eager")):
            close(call(x), (x * 1.5, x + offset), 1e-5)
            close(torch.autograd.grad(sum(call(x)).sum(), x)[0], torch.full_like(x, 2.5), 1e-5)
            assert launches(lambda call=call: call(x, factor=1.5))
        assert "scalar" in load(name).fallback_reason(x, 3.0)
        close(run(x, 3.0), (x * 3, x + offset), 1e-5)


@check
def keeps_a_recast_problems_dtype_and_strides():
    package, x = load("strided_half"), randn(9, 7, dtype=torch.float16).t()
    assert package.fallback_reason(x) is None and package.run(x).stride() == x.relu().stride() == (1, 7)
    close(package.run(x), x.relu(), 0)
    assert "dtypes" in package.fallback_reason(x.float()) and "strides" in package.fallback_reason(x.contiguous())


@check
def changes_an_input_as_the_reference_does():
    package, leaf = load("in_place"), randn(63, requires_grad=True)
    for call in (package.run, torch.compile(package.run, fullgraph=True, backend="aot_eager")):
        x = leaf * 1
        assert package.fallback_reason(x) is None and call(x) is x
        close(x, leaf.relu(), 0)
        close(torch.autograd.grad(x.sum(), leaf)[0], (leaf > 0).float(), 0)


@check
def changes_an_input_whose_version_the_reference_leaves():
    package, x = load("foreach"), randn(63)
    expected = x.relu()
    assert package.fallback_reason(x) is None and package.run(x) is x
    close(x, expected, 0)


@check
def gives_outputs_of_varying_length():
    package = load("varying")
    compiled = torch.compile(package.run, fullgraph=True, backend="aot_eager")
    for x in (randn(63) - 1, randn(63) + 1):
        close([compiled(x), package.run(x)], [x[x > 0]] * 2, 0)
        assert package.fallback_reason(x) is None


@check
def leaves_the_random_state_alone():
    layer, x = load("linear").Model().to(DEVICE).eval(), randn(5, 24)
    torch.manual_seed(0)
    expected = randn(3)
    torch.manual_seed(0)
    layer(x)
    close(randn(3), expected, 0)


@gpu_check
def runs_between_inductors_own_graphs():
    layer, x = conv_and_input()
    compiled = torch.compile(lambda x: layer(x * 2) + 1, fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(4):
            close(compiled(x.normal_()), layer.conv(x * 2) + 1)


def replays(layer, x, reference, tolerance):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(stream):
            layer(x)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            y = layer(x)
        close(layer(x), reference(x), tolerance)  # before any replay has filled what the capture packed
        for _ in range(2):
            graph.replay()
            close(y, reference(x), tolerance)
            x.normal_()
            for weight in layer.parameters():
                weight.mul_(-1.5)
            close(layer(x), reference(x), tolerance)


@gpu_check
def the_draft_runs_in_a_cuda_graph():
    layer, x = conv_and_input()
    replays(layer.eval(), x, layer.conv, 2e-2)


@gpu_check
def packed_weights_stay_fresh_in_a_cuda_graph():
    layer, x = linear_and_input()
    replays(layer, x, layer.linear, 1e-4)


if __name__ == "__main__":
    sys.path.insert(0, ".")
    for chosen in sys.argv[2:]:
        try:
            globals()[chosen]()
            failure = None
        except Exception:
            failure = traceback.format_exc()[-6000:]
        print("\n" + json.dumps([chosen, failure]), flush=True)
