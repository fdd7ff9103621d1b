"""Traces a workload to a graph of ATen operators without mutation, by running it on tensors that hold no data.

torch.export would turn every attribute and weight size into a literal. Here each keeps its origin.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from sandbox.judge import origins
from sandbox.judge.spellings import embedding_bag, for_each
from sandbox.judge.survey import META, Case, argument_names, plain
from sandbox.records import Graph, Node
from sandbox.tensors import distinct_tensors, dtype_name, loose_tensors, storage_id

GRAPH_VERSION = 2
aten = torch.ops.aten

# Decomposing these would hide their structure, lose their sizes' origins or cost accuracy. Core operators stay too.
_KEPT = """
    linear matmul einsum mv dot scaled_dot_product_attention conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d max_pool1d max_pool2d max_pool3d avg_pool1d adaptive_avg_pool1d adaptive_avg_pool2d
    adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d batch_norm instance_norm group_norm
    layer_norm rms_norm softmax log_softmax logsumexp sum mean var std var_mean std_mean max min all any cumprod
    linalg_vector_norm cross_entropy_loss nll_loss_nd mse_loss l1_loss smooth_l1_loss huber_loss kl_div
    cosine_similarity pairwise_distance linalg_cross reshape view_as reshape_as expand_as flatten unflatten squeeze
    transpose chunk split unbind narrow stack roll pad tril triu repeat repeat_interleave pixel_shuffle pixel_unshuffle
    upsample_nearest1d upsample_nearest2d upsample_nearest3d silu mish softplus hardswish hardsigmoid elu xlogy
    masked_fill clamp_min clamp_max rsub floor_divide arange zeros_like ones_like empty_like full_like fill zeros ones
    new_zeros new_ones new_full new_empty glu prelu upsample_linear1d upsample_trilinear3d unsafe_chunk
    lstm gru rnn_tanh rnn_relu col2im one_hot
"""
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "alias", "detach", "view_as")
_LONGEST_LITERAL = 64


def trace(case: Case) -> Graph:
    # Inference mode lets composite operators, such as linear, arrive whole.
    with torch.inference_mode():
        _, model = case.reference.build(case.workload, 0, META)
        arguments = case.reference.draw(case.workload, 0, META)
        settings: dict[str, Any] = {}
        names = argument_names(model, len(arguments))
        arguments = [origins.mark(value, name, settings) for name, value in zip(names, arguments, strict=True)]
        origins.mark_attributes(model, settings)
        recorder = _Recorder()
        inputs = recorder.declare(model, dict(zip(names, arguments, strict=True)))
        # Python functions of nn.functional are traced through, like the reference's own code.
        overrides = [name for name in vars(nn.functional) if name.startswith("has_torch_function")]
        patches: dict[str, Any] = dict.fromkeys(overrides, lambda *_: False) | {"embedding_bag": embedding_bag}
        with (
            case.reference.running(META, probe=True),
            mock.patch.multiple(nn.functional, **patches),
            origins.through_math(),
            recorder,
            _Calls(recorder),
        ):
            result = model(*arguments)
    outputs: list[str] = []
    returned = _returned(result, recorder, outputs)
    updates = {name: recorder.name_of(tensor) for name, tensor in inputs.items() if recorder.name_of(tensor) != name}
    followed = {storage_id(inputs[name]) for name in updates}
    if any(storage_id(distinct_tensors(arguments)[at]) not in followed for at in case.mutable_inputs):
        raise TypeError("an input is replaced through .data, or holds running statistics")
    return Graph(list(recorder.nodes.values()), outputs, returned, updates, settings, GRAPH_VERSION)


def _returned(result: Any, recorder: "_Recorder", outputs: list[str]) -> str:
    if isinstance(result, torch.Tensor):
        outputs.append(recorder.name_of(result))
        return f"{{{len(outputs) - 1}}}"
    if isinstance(result, Mapping):
        keys = {key: repr(key).replace("{", "{{").replace("}", "}}") for key in result}
        return "{{" + ", ".join(f"{keys[key]}: {_returned(result[key], recorder, outputs)}" for key in result) + "}}"
    if isinstance(result, list | tuple):
        items = ", ".join(_returned(item, recorder, outputs) for item in result)
        return f"[{items}]" if isinstance(result, list) else f"({items}{',' * (len(result) == 1)})"
    if result is not None:
        raise TypeError(f"the reference returns a {type(origins.untraced(result)).__name__}, not a tensor")
    return "None"


class _Calls(TorchFunctionMode):
    """Gives out traced sizes, and shows the recorder the numbers of each call."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.Tensor.size, torch.Tensor.shape.__get__, torch.Tensor.numel):  # type: ignore[attr-defined]
            name = self._recorder.name_of(args[0])
            shape = origins.Shape(origins.traced(n, f"size({name!r}, {at})") for at, n in enumerate(args[0].shape))
            dim = args[1] if len(args) > 1 else kwargs.get("dim")
            return shape.numel() if func is torch.Tensor.numel else shape if dim is None else shape[dim]
        if getattr(func, "__name__", "").startswith("_foreach_"):
            with self:
                return for_each(func.__name__.removeprefix("_foreach_"), args, kwargs)
        self._recorder.call = origins.Call(args, kwargs, func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__))
        result = func(*origins.untraced(args), **origins.untraced(kwargs))
        if func in (torch.tensor, torch.as_tensor) and args and not isinstance(args[0], torch.Tensor):
            self._recorder.literal(result, args[0])
        return result


@dataclass
class _Known:
    """A tensor's current node. A view also has its parent, and the steps that made it from the parent's node `seen`."""

    tensor: torch.Tensor
    name: str
    parent: "_Known | None" = None
    seen: str = ""
    steps: tuple[Node, ...] = ()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[str, Node] = {}
        self.call = origins.Call((), {})
        self._known: dict[int, _Known] = {}
        self._counts: dict[str, int] = {}

    def declare(self, model: nn.Module, arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
        """Adds a node for each weight and input, and returns the inputs by node."""
        for path, tensor in (
            dict(model.named_parameters()) | dict(model.named_buffers()) | loose_tensors(model)
        ).items():
            self._bind(tensor, Node(path.replace(".", "_"), "state", path))
        return {
            self._bind(leaf, Node(name, "input", name + pytree.keystr(path))).name: leaf
            for name, tree in arguments.items()
            for path, leaf in pytree.tree_leaves_with_path(tree)
            if isinstance(leaf, torch.Tensor)
        }

    def literal(self, tensor: torch.Tensor, data: Any) -> None:
        values = pytree.tree_leaves(data)
        if len(values) <= _LONGEST_LITERAL and all(isinstance(value, int | float) for value in values):
            found = {"values": [getattr(value, "origin", None) for value in values]}
            self._bind(tensor, Node("literal", "literal", args={"values": origins.untraced(values)}, origins=found))

    def name_of(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._known:
            self._bind(tensor, Node("outside", "a tensor that is neither an argument nor a module's own"))
        return self._current(self._known[id(tensor)])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name.endswith("_") and hasattr(aten, name.rstrip("_")) and isinstance(args[0], torch.Tensor):
            return self._in_place(func, args, kwargs)
        if name not in _KEPT.split() and (torch.Tag.core not in func.tags or name == "grid_sampler_2d"):
            with self:
                result = func.decompose(*args, **kwargs)
                if result is NotImplemented and func in _decompositions():
                    with _Calls(self):
                        result = _decompositions()[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if any(isinstance(one, torch.Tensor) for one in pytree.tree_leaves(result)):
            self._record(func, args, kwargs, result)
        return result

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        schema = func._schema.arguments
        given = dict(zip((item.name for item in schema), args, strict=False)) | kwargs
        values = {item.name: given.get(item.name, item.default_value) for item in schema}
        found = {name: origin for name, value in values.items() if (origin := self.call.origin(name, value))}
        values = pytree.tree_map_only(torch.Tensor, lambda tensor: {"node": self.name_of(tensor)}, values)
        node = Node(func.overloadpacket.__name__.strip("_"), str(func), None, plain(values), origins=found)
        source = self._known.get(id(args[0])) if args else None
        if isinstance(result, torch.Tensor):
            if source is None or result is not source.tensor:
                self._bind(result, node, source)
            return
        whole = self._add(node)
        for at, item in enumerate(result):
            part = Node(node.name, "getitem", args={"arg0": {"node": whole.name}, "arg1": at})
            # Whoever writes to an unsafe chunk has promised not to read the whole again.
            self._bind(item, part, None if node.name == "unsafe_chunk" else source, whole)

    def _in_place(self, func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        target, functional = args[0], getattr(aten, func.overloadpacket.__name__.rstrip("_"))
        self.name_of(target)
        known = self._known[id(target)]
        if torch.Tag.inplace_view in func.tags:
            twin = target.as_strided(target.shape, target.stride())
            self._known[id(twin)] = replace(known, tensor=twin)
            with self:
                view = functional(twin, *args[1:], **kwargs)
            self._known[id(target)] = replace(self._known[id(view)], tensor=target)
            return func(*args, **kwargs)
        with self:
            value = functional(*args, **kwargs).to(target.dtype)
        self._write(known, self.name_of(value))
        return target

    def _write(self, known: _Known, name: str) -> None:
        """A write through a view gives its parent a new value too."""
        known.name = name
        if known.parent is None:
            return
        step, parent, new = known.steps[-1], {"node": self._current(known.parent)}, {"node": name}
        kind = step.op.removeprefix("aten.").partition(".")[0]
        if kind in ("slice", "select"):
            node = replace(step, op=f"aten.{kind}_scatter.default", args=step.args | {"self": parent, "src": new})
        elif kind == "transpose":
            node = replace(step, args=step.args | {"self": new})
        else:
            op = "aten.view_as.default" if kind in _RESHAPES else f"a write through {kind}"
            node = Node("written", op, args={"self": new, "other": parent})
        known.seen = self._add(_formed(node, known.parent.tensor)).name
        self._write(known.parent, known.seen)

    def _current(self, known: _Known) -> str:
        """A view is taken again once its parent has changed."""
        if known.parent is not None and (name := self._current(known.parent)) != known.seen:
            known.seen = name
            for step in known.steps:
                first = next(iter(step.args))
                name = self._add(replace(step, args=step.args | {first: {"node": name}})).name
            known.name = name
        return known.name

    def _bind(self, tensor: torch.Tensor, node: Node, source: _Known | None = None, *earlier: Node) -> Node:
        node = self._add(_formed(node, tensor))
        known = self._known[id(tensor)] = _Known(tensor, node.name)
        if source is not None and storage_id(source.tensor) == storage_id(tensor):
            known.parent, known.seen, known.steps = source, source.name, (*earlier, node)
        return node

    def _add(self, node: Node) -> Node:
        name = node.name
        while name in self.nodes:
            self._counts[node.name] = self._counts.get(node.name, 0) + 1
            name = f"{node.name}_{self._counts[node.name]}"
        self.nodes[name] = replace(node, name=name)
        return self.nodes[name]


def _formed(node: Node, tensor: torch.Tensor) -> Node:
    return replace(node, shape=list(tensor.shape), dtype=dtype_name(tensor.dtype))


@functools.cache
def _decompositions() -> dict[Any, Any]:
    found = torch._decomp._core_aten_decompositions_post_autograd()
    return found | torch._decomp.get_decompositions([aten.grid_sampler_2d])
