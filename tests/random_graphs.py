"""Drafts seeded random graphs and runs them in the interpreter. `python -m tests.random_graphs FIRST LAST [FAMILY]`

It runs in a process of its own, since the interpreter takes over Triton. One call of each draft is a tenth of the
judge's work, which leaves time for many graphs.
"""

import contextlib
import random
import sys
import tempfile
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

from agent.drafts.chip import Chip
from agent.drafts.family import GraphFamily
from agent.drafts.schedule import CHANGES, FALLBACKS, Schedule
from sandbox.devices import find_device
from sandbox.judge.study import Study
from sandbox.judge.subject import Subject, Trial
from sandbox.languages.triton_interpreter import interpret_launches
from sandbox.languages.triton_offline import use_offline_driver
from sandbox.programs import import_program, settle_module, write_program
from sandbox.records import Machine, Policy, Problem, Program, Workload
from sandbox.tensors import results_in

H100 = Machine("cuda:0", "H100", "sm_90", True, processors=132, shared_memory=227 << 10)
MOST_ELEMENTS = 12_000

REFERENCE = """
import torch
import torch.nn.functional as F
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([{layers}])

    def forward(self, x):
        {steps}
        return {results}

def get_inputs():
    return [torch.randn({shape})]
"""

POINTWISE = """
    x.relu(); F.gelu(x); F.gelu(x, approximate="tanh"); F.mish(x); F.silu(x) * 1.5; x.tanh(); x.sigmoid() - 0.3
    F.hardswish(x); F.elu(x); F.softplus(x); x.clamp(-0.5, 0.7); F.leaky_relu(x, 0.2); x * x + x; (x.abs() + 1).log()
    x / (1 + x.abs()); torch.where(x > 0, x, x.sin() * x); x + torch.arange(x.size(-1)) / x.size(-1)
    F.prelu(x, x.new_full([1], 0.3)); x.abs() ** 1.5 + x**3; x.expm1().log1p()
    (x * 0 + 7).div(2, rounding_mode="floor")
    x.masked_fill(x > 1, 2).erf(); x.clone().mul_(2).add_(x, alpha=3); torch.atan2(x, x.cos() + 2); x.double().exp()
"""
VIEWS = """
    x.transpose({d}, -1); x.flip({d}); x.roll(2, {d}); x.flatten({d}); x.unsqueeze({d}); x[..., 1:]; x[..., ::2]
    torch.cat([x, x.exp()], {d}); torch.stack([x, -x], {d}); F.pad(x, (2, 1), value=0.5); x.narrow({d}, 1, 2)
    x.repeat_interleave(2, {d}); x.chunk(2, {d})[1]; x.select({d}, -1); x.tril(1); x.reshape(x.size(-1), -1)
    F.interpolate(x, scale_factor=2); F.interpolate(x, scale_factor=1.5); F.pad(x, (1, 2), mode="reflect")
    F.interpolate(x, scale_factor=2.5, mode="bilinear"); F.interpolate(x, 9, mode="linear", align_corners={flag})
    x.index_select({d}, torch.arange(5) * 3 % x.size({d})); F.glu(x, {d}); F.pixel_shuffle(x, 2); x.unfold({d}, 2, 1)
    x.diagonal(1, {d}, -1); F.pixel_unshuffle(x, 2); sum(x.unbind({d})[:3]); x.repeat(*[2] * x.dim()); x.triu(-1)
    x.select_scatter(x.select({d}, 0).sin(), {d}, 1); x.slice_scatter(x[..., ::2].cos(), -1, step=2)
    x.split(2, {d})[-1]; x.index_put([x > 0.5], x.new_full([], 2.0)); x.index_put([torch.tensor([1, -1])], x[:2].sin())
    x.index_put([x.sum(-1) > 0], x.flatten()[-1], {flag}); F.fold(F.unfold(x, (2, 1), 2), x.shape[-2:], (2, 1), 2)
    x.index_copy({d}, torch.tensor([2, 0]), x.narrow({d}, 0, 2).cos())
    x.scatter({d}, x.topk(2, {d}).indices[..., :2], x.sin()); x.scatter({d}, x.argmin({d}, keepdim=True), -3.0)
    x.scatter_add({d}, (x > 0).long().narrow({d}, 0, 3), x.cos()); F.one_hot((x > 0).long(), 3) * x.unsqueeze(-1)
    F.fold(F.unfold(x, 3, 1, 1, 2).sin(), x.shape[-2:], 3, 1, 1, 2)
    torch.view_as_real(torch.polar(x.abs(), x).flip({d}) * torch.complex(x, x.cos()).conj() / 2)
    (torch.view_as_complex(torch.stack([x, x.sin()], -1)).chunk(2, {d})[0] * x.mean()).imag
    torch._foreach_addcmul([x, x.sin()], [x, x.cos()], [x, x], 0.5)[1]; torch._foreach_mul([x, x], [2.0, 3.0])[1]
    F.embedding((x.flatten()[:9] > 0).long(), x); x[..., torch.tensor([1, -1, 0])]; F.pad(x, (2, 1), mode="circular")
"""
REDUCTIONS = """
    x.sum({d}); x.mean({d}, keepdim=True); x.amax({d}); x.min({d}).values; x.softmax({d}); x.log_softmax({d})
    x.logsumexp({d}); x - x.mean({d}, keepdim=True); x.var({d}); x.std(({d}, -1)); x / x.norm(); x.cumsum({d})
    x.flip({d}).cumsum({d}).flip({d}); x.tanh().cumprod({d}); F.normalize(x, dim={d}); x * x.abs().mean((0, -1), True)
    x / (kept := x.abs().amax({d}, keepdim=True) / 3 + 1)
    (x.amax({d}) - x.abs().sum({d})).relu().mean() + x; (kept := x.amin({d})).new_ones(1) * x.square().sum({d})
    F.embedding_bag((x.flatten()[:6].view(2, 3) > 0).long(), x, mode="max" if {flag} else "mean")
    torch.cdist(x, x.sin(), p=1); x.topk(2, {d}).values; x.gather({d}, x.topk(3, {d}, largest={flag}).indices)
    x.gather({d}, x.argmax({d}, keepdim=True)); F.mse_loss(x, x.flip(-1).relu()); F.rms_norm(x, x.shape[-1:])
    (x.tanh() / 9 + 1).prod({d}); x.argmin({d}) + x.mean({d}); (x > 2).any({d}) + x.sum({d}); x.norm(1, {d}); x.max()
    F.cross_entropy(x, x.flip(0).argmax(1), x.new_ones(x.size(1)).cumsum(0), ignore_index=1, label_smoothing=0.1)
    F.cross_entropy(x, x.cos().softmax(1)); F.huber_loss(x, x.sin(), "none", 0.3); F.cosine_similarity(x, x.exp(), {d})
"""
PRODUCTS = """
    x @ x.transpose(-1, -2); x.transpose(-1, -2) @ x.cos(); torch.einsum("...ij,...kj->...ki", x, x.sin())
    x @ x.mean(tuple(range(x.dim() - 1))); F.scaled_dot_product_attention(x, x.flip(-2), x.cos(), is_causal={flag})
    torch.baddbmm(x, x @ x.mT, x, beta=0.5, alpha=2); torch.einsum("...ij,...ik,...lk->jl", x, x.cos(), x.sin())
    (x @ x.sin().mT / 3).softmax(-1) @ x.cos(); ((x @ x.mT).tanh().tril() + x[..., :1]).softmax({d}) @ x
    F.scaled_dot_product_attention(x, x.sin(), x, x[..., :1].mT > 0)
    (x.cos() @ x.mT * x.mT[..., :1, :]).softmax(-1) @ x
"""


def choice_of(expressions):
    options = [one.strip() for line in expressions.strip().splitlines() for one in line.split(";")]
    return lambda rng, shape: rng.choice(options).format(d=rng.randrange(len(shape)), flag=rng.random() < 0.5)


def convolution(rng, shape):
    rank, channels = len(shape) - 2, shape[1]
    groups = rng.choice([1, 1, 1, *(n for n in (2, 3, channels) if channels % n == 0)])
    kernel, stride, padding, dilation = (
        [rng.choice(options) for _ in range(rank)] for options in ([1, 2, 3, 3, 4], [1, 1, 2, 3], [0, 1], [1, 1, 1, 2])
    )
    outputs = groups * (rng.choice([1, 2]) if groups == channels else rng.choice([3, 8, 20]))
    settings = f"{stride}, {padding}, dilation={dilation}, groups={groups}, bias={rng.random() < 0.7}"
    return f"nn.Conv{rng.choice(['', 'Transpose'])}{rank}d({channels}, {outputs}, {kernel}, {settings})"


def pooling(rng, shape):
    rank, kind, kernel = len(shape) - 2, rng.choice(["Max", "Avg"]), rng.choice([2, 2, 3])
    if rng.random() < 0.3:
        return f"nn.Adaptive{kind}Pool{rank}d({rng.choice([1, 1, 2, 3])})"
    stride, padding = rng.choice([kernel, 1, 2]), rng.choice([0, 0, 1])
    return f"nn.{kind}Pool{rank}d({kernel}, {stride}, {padding}, ceil_mode={rng.random() < 0.2})"


def normalisation(rng, shape):
    rank, channels = max(len(shape) - 2, 1), shape[1]
    groups = rng.choice([n for n in (1, 2, 3, 4) if channels % n == 0])
    layers = [f"nn.BatchNorm{rank}d({channels})", f"nn.InstanceNorm{rank}d({channels}, affine=True)"]
    return rng.choice([*layers, f"nn.GroupNorm({groups}, {channels})", f"nn.LayerNorm({shape[-rng.choice([1, 2]) :]})"])


def linear(rng, shape):
    return f"nn.Linear({shape[-1]}, {rng.choice([1, 6, 24, 70])}, bias={rng.random() < 0.7})"


pointwise, view, reduction, product = map(choice_of, (POINTWISE, VIEWS, REDUCTIONS, PRODUCTS))
# The ranks of the input, the steps that come first, and those that may follow.
FAMILIES = {
    "views": ([1, 2, 3, 4], [view], [view, pointwise]),
    "reductions": ([1, 2, 3, 4], [reduction, normalisation], [reduction, view, pointwise, pooling]),
    "products": ([2, 2, 3, 4], [linear, product], [linear, pointwise, reduction, normalisation, view]),
    "convolutions": ([3, 4, 4, 5], [convolution], [pointwise, pooling, normalisation, reduction, convolution, view]),
}


def random_problem(rng, family):
    ranks, firsts, others = FAMILIES[family]
    rank = rng.choice(ranks)
    sizes = {1: [7, 300, 2500], 2: [3, 17, 64, 100], 3: [2, 5, 16, 33], 4: [2, 3, 8, 13, 18], 5: [2, 3, 4, 7]}[rank]
    shape = [rng.choice(sizes) for _ in range(rank)]
    shape[0] = min(shape[0], 3) if rank > 2 else shape[0]
    x, layers, steps, length = torch.randn(shape), [], [], rng.randint(1, 4)
    for _ in range(100):
        # Most steps suit only some shapes, and eager says which.
        with contextlib.suppress(Exception):
            step = rng.choice(others if steps else firsts)(rng, list(x.shape))
            made = eval(step, {"x": x, "torch": torch, "F": F, "nn": nn})
            result = made(x) if isinstance(made, nn.Module) else made
            if len(steps) < length and 0 < result.numel() <= MOST_ELEMENTS and result.isfinite().all():
                steps.append(f"self.layers[{len(layers)}](x)" if isinstance(made, nn.Module) else step)
                layers += [step] if isinstance(made, nn.Module) else []
                x = result
    if not steps:
        return random_problem(rng, family)
    lines = [f"x = kept = {steps[0]}", *(f"x = {step}" for step in steps[1:])]
    results = "x, kept" if ":=" in str(steps[1:]) or (len(steps) > 1 and rng.random() < 0.2) else "x"
    source = REFERENCE.format(layers=", ".join(layers), steps="\n        ".join(lines), results=results, shape=shape)
    return Problem("op", Program(source, "op.py"), [Workload()])


def check(rng, problem, device, folder):
    """A chip with small tiles and few processors has small tensors take the paths of large ones."""
    policy = Policy(precision=rng.choice(["default", "default", "strict", "tf32"]))
    chip = rng.choice([Chip.of(H100), replace(Chip.of(H100), processors=1, resident=512, streamed=256)])
    schedule = rng.choice(
        [Schedule(), Schedule(**rng.choice(CHANGES) | rng.choice(CHANGES[:3])), *FALLBACKS[: rng.randrange(2)]]
    )
    study = Study(problem, policy, device, folder)
    with mock.patch.object(Chip, "of", return_value=chip):
        source = GraphFamily(problem, study.describe(True), H100, policy).render([schedule])
    if rng.random() < 0.2:
        source = source.replace("> 2**31 - 2**24", "> 0")
    module = import_program(write_program(Program(source), folder), folder.name).ModelNew()
    subject, trial = Subject(study.cases[0], device, policy.precision), Trial(weights="signed")
    subject.set_weights(trial)
    settle_module(module, device.torch_device, None)
    module.load_state_dict(subject.model.state_dict())
    arguments = subject.draw(trial)
    for expected, actual in zip(subject.expect(arguments), results_in(module(*arguments)), strict=True):
        assert (actual.shape, actual.dtype) == (expected.eager.shape, expected.eager.dtype)
        # One draw of eager's error can be small by chance, and faults of indexing are far larger than this margin.
        if expected.is_usable and expected.rms > 1e-4:
            assert expected.error_of(actual) <= 8 * expected.tolerance, (expected.error_of(actual), schedule, chip)


def tensors_of(kernel, arguments):
    """Those that a launch may touch. A descriptor holds its tensor."""
    held = (getattr(one, "base", one) for one in arguments)
    return contextlib.nullcontext([one for one in held if isinstance(one, torch.Tensor)])


def main(first, last, *families):
    device, failures, empty = find_device("cpu", None), 0, torch.empty
    device.start()
    warnings.simplefilter("ignore")
    use_offline_driver(device.target())
    interpret_launches(tensors_of, device.target())
    torch.empty = lambda *sizes, **options: empty(*sizes, **options).fill_(111)
    for seed in range(int(first), int(last)):
        for family in families or FAMILIES:
            rng = random.Random(f"{family} {seed}")
            torch.manual_seed(seed)
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                problem = random_problem(rng, family)
                try:
                    with mock.patch("sandbox.judge.subject.fresh_seed", lambda rng=rng: rng.getrandbits(31)):
                        check(rng, problem, device, Path(folder))
                except Exception:
                    failures += 1
                    shown = problem.reference.source.partition("__init__()\n")[2].replace("\n\n", "\n")
                    print(f"{family} {seed}:\n{shown}{traceback.format_exc(limit=-8)}", flush=True)
    print(f"{(int(last) - int(first)) * len(families or FAMILIES)} graphs checked, {failures} failed")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
