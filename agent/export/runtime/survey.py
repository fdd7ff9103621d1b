"""Watches the reference on a workload, without data where it allows, to learn what the operator must imitate."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from sandbox.placement import Placement
from sandbox.writes import Writes

from .cases import FACTS, IS_MODULE, OPERATOR, Case, own_random_state
from .values import attribute, form_of, results_in, strides_of, switch_dropout_off, tensors_in

META = torch.device("meta")
_TENSOR = object()


class _NoDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", "") == "torch.nn.functional" and "dropout" in func.__name__:
            return args[0]
        return func(*args, **(kwargs or {}))


class _Steps(TorchDispatchMode):
    """Two runs with equal steps compute the same thing."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self.steps: list[Any] = []
        self._seen = {id(tensor): (at, tensor) for at, tensor in enumerate(tensors)}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        places = [
            self._seen.setdefault(id(one), (len(self._seen), one))[0] for one in tensors_in([args, kwargs, result])
        ]
        self.steps.append((func, repr(form_of([args, kwargs])), places))
        return result


class Survey:
    """The operator's tensors are those of the arguments, then the module's. Its outputs are the reference's results,
    then the new values of the inputs at `mutated`. A reference that `needs_values` may give outputs of any size.
    """

    def __init__(self, case: Case, device: torch.device, given: list[Any] | None) -> None:
        self.case = case
        self.modes: dict[tuple[bool, ...], bool] = {}
        try:
            example = case.example(META)
        except Exception:
            example = case.example(device)
        leaves, self._argument_tree = pytree.tree_flatten(example)
        self._arguments = [_TENSOR if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.input_count = len(tensors_in(example))
        self._empty_inputs = [
            torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=META) for t in tensors_in(example)
        ]
        self.needs_values = False
        try:
            self._learn(META, None)
        except Exception:
            self.needs_values = True
            self._learn(device, given)

    def arguments_from(self, tensors: list[Tensor]) -> list[Any]:
        rest = iter(tensors)
        leaves = [next(rest) if leaf is _TENSOR else leaf for leaf in self._arguments]
        return list(pytree.tree_unflatten(leaves, self._argument_tree))

    def run(self, tensors: list[Tensor], module: nn.Module | None = None) -> Any:
        """The reference as it was judged, with dropout off, or else `module` as it is."""
        arguments = self.arguments_from(tensors)
        with self._surroundings(tensors[0].device, as_judged=module is None):
            if not IS_MODULE:
                return OPERATOR(*arguments)
            state = dict(zip(self.case.state_names, tensors[self.input_count :], strict=True))
            model = self._module if module is None else module
            return torch.func.functional_call(model, state, tuple(arguments), tie_weights=False)

    def is_as_judged(self, modes: tuple[bool, ...], device: torch.device, given: list[Any] | None) -> bool:
        """Whether the reference computes what it did before the judge, if its parts have these `training` flags."""
        device = device if self.needs_values else META
        module = self.case.build(OPERATOR, device) if IS_MODULE else nn.Module()
        for part, mode in zip(module.modules(), modes, strict=False):
            part.training = mode
        tensors, steps = self._tensors(module, device, given), []
        for model in (None, module):
            copies = [tensor.clone() for tensor in tensors]
            with own_random_state(device), _Steps(copies) as watched:
                self.run(copies, model)
            steps.append(watched.steps)
        return steps[0] == steps[1]

    def _learn(self, device: torch.device, given: list[Any] | None) -> None:
        self._module = self.case.build(OPERATOR, device) if IS_MODULE else nn.Module()
        switch_dropout_off(self._module)
        tensors = self._tensors(self._module, device, given)
        self.strides = [strides_of(tensor) for tensor in (*self._empty_inputs, *tensors[self.input_count :])]
        self.forms = [(tensor.shape, tensor.dtype) for tensor in tensors]
        with self._surroundings(device, as_judged=True), Writes(tensors) as writes:
            returned = (self._module if IS_MODULE else OPERATOR)(*self.arguments_from(tensors))
        self.mutated = writes.places()
        now = [attribute(self._module, name) for name in self.case.state_names]
        replaced = any(new is not old for new, old in zip(now, tensors[self.input_count :], strict=True))
        self.changes_state = replaced or any(at >= self.input_count for at in self.mutated)
        results = results_in(returned)
        outputs = [torch.as_tensor(one) for one in (*results, *(tensors[at] for at in self.mutated))]
        self.result_count, self.outputs = len(results), [torch.empty_like(one, device=META) for one in outputs]
        leaves, self.result_tree = pytree.tree_flatten(returned)
        self.sources = [self._source(leaf, results, tensors) for leaf in leaves]

    def _source(self, leaf: Any, results: list[Any], tensors: list[Tensor]) -> tuple[str, int]:
        if leaf is None:
            return "none", 0
        for at in self.mutated:
            if leaf is tensors[at]:
                return "input", at
        at = next(at for at, result in enumerate(results) if result is leaf)
        return "output" if isinstance(leaf, Tensor) else "number", at

    def _tensors(self, module: nn.Module, device: torch.device, given: list[Any] | None) -> list[Tensor]:
        inputs = self._empty_inputs if device == META else tensors_in(given or self.case.example(device))
        return [tensor.detach().clone() for tensor in inputs] + [attribute(module, n) for n in self.case.state_names]

    @contextlib.contextmanager
    def _surroundings(self, device: torch.device, as_judged: bool) -> Iterator[None]:
        # A mode also keeps torch's attention layers off their fused path, which would differ from mode to mode.
        dropout = _NoDropout() if as_judged and FACTS["has_dropout"] else contextlib.nullcontext()
        with Placement(device, default=device == META), dropout:
            yield


@contextlib.contextmanager
def unobserved(device: torch.device) -> Iterator[None]:
    """A survey is no part of the call that occasions it, which may be traced or in inference mode."""
    with _disable_current_modes(), torch.inference_mode(False), torch.no_grad(), own_random_state(device):
        yield


def survey_of(case: Case, device: torch.device, given: list[Any] | None = None) -> Any:
    if case.survey is None:
        with unobserved(device):
            case.survey = Survey(case, device, given)
    return case.survey
