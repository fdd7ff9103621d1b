"""Runs the operators' rules over a graph, which leaves a list of stages."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from agent.drafts import ops  # noqa: F401  (registers the rules)
from agent.drafts.base import NotDraftable
from agent.drafts.builder import Builder
from agent.drafts.chip import Chip
from agent.drafts.graphs import Trace, source_of
from agent.drafts.ir.expr import ANY_FLOAT, FLOAT8, TRUE, Expr, const
from agent.drafts.ir.index import hint, ravel
from agent.drafts.ir.sizes import Sizes
from agent.drafts.ir.stages import Buffer, Shape, Stage, Value, loads, offset, plain_load, variables
from agent.drafts.ops.complex_numbers import PARTS, Complex, applied, from_pairs, holds_complex
from agent.drafts.ops.registry import RULES, parameters, rule_name, wanted
from agent.drafts.schedule import Schedule
from sandbox.records import Node, Precision

_TYPES = {"float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"}
_SIZE_NAMES = {1: "N", 2: "MN", 3: "BMN", 4: "NCHW", 5: "NCDHW"}
# Arguments that decide the form of the result, so that a draft holds for one value only.
_STRUCTURAL = re.compile(r"(start_|end_)?dim[s012]?|reduction")
_MOST_PASSES = 6


@dataclass(frozen=True)
class Result:
    buffer: Buffer
    shape: Shape


@dataclass(frozen=True)
class Lowered:
    trace: Trace
    sizes: Sizes
    stages: list[Stage]
    results: dict[str, Result]


def lower(trace: Trace, varying: Collection[str], chip: Chip, schedule: Schedule, precision: Precision) -> Lowered:
    """Each pass finds sizes that are equal, which the next one writes as the same symbol."""
    sizes = Sizes(trace.values, varying)
    for _ in range(_MOST_PASSES):
        known, sizes.guards = len(sizes.aliases), []
        lowering = _Lowering(trace, Builder(sizes, chip, schedule, precision))
        results = lowering.run()
        if len(sizes.aliases) == known:
            break
    return Lowered(trace, sizes, lowering.b.stages, results)


class _Lowering:
    def __init__(self, trace: Trace, b: Builder) -> None:
        self.trace, self.b = trace, b
        self.values: dict[str, Any] = {}

    def run(self) -> dict[str, Result]:
        trace = self.trace
        for node in trace.tensors:
            self.values[node.name] = self._given(node)
        for node in (node for node in trace.nodes.values() if not node.path):
            value = self.values[node.name] = self._computed(node)
            if isinstance(value, Value) and self._is_shared(node, value):
                self.values[node.name] = self.b.shared(value)
        results: dict[str, Result] = {}
        for name in dict.fromkeys(trace.results):
            if isinstance(self.values[name], Complex):
                raise NotDraftable("no draft returns complex numbers")
            results[name] = self._result(self.values[name], [one.buffer for one in results.values()])
        return results

    def _is_shared(self, node: Node, value: Value) -> bool:
        """A product that is read in parts is stored anyway, so what comes before the parting goes into its kernel."""
        if len(self.trace.users[node.name]) + (node.name in self.trace.results) > 1:
            return True
        return self.trace.readers(node) > 1 and any(
            (stage := load.args[0].stage) and stage.kind == "dot" and load.args[0].elements == hint(value.numel)
            for load in loads(value.element())
        )

    def _dtype(self, node: Node) -> str:
        if node.dtype in PARTS:
            return PARTS[str(node.dtype)]
        if node.dtype and node.dtype not in _TYPES and not (node.dtype in FLOAT8 and self.b.chip.has_float8):
            raise NotDraftable(f"no draft covers {node.op if not node.path else 'a tensor'} in {node.dtype}")
        return ANY_FLOAT if node.dtype and node.dtype == self.trace.float_type else node.dtype or "float32"

    def _given(self, node: Node) -> Value | Complex:
        source, sizes, hints = source_of(node), self.b.sizes, node.shape or []
        name = re.findall(r"[A-Za-z_]\w*", str(node.path))[-1] if re.search("[A-Za-z_]", str(node.path)) else "weight"
        if self.trace.is_flat and hints:
            shape = [sizes.read(f"{source}.numel()", "N")]
        else:
            names = _SIZE_NAMES.get(len(hints), "") if node is self.trace.tensors[0] else ""
            labels = list(names) or [f"{name.upper()}_{dim}" for dim in range(len(hints))]
            shape = [sizes.read(f"{source}.shape[{dim}]", label) for dim, label in enumerate(labels)]
        if node.op == "state":
            shape = [sizes.setting(size) if hint(size) == 1 else size for size in shape]
        if node.dtype in PARTS:
            shape, source = [*shape, const(2)], f"torch.view_as_real({source}.resolve_conj())"
        value = Value.of(Buffer(name, tuple(shape), self._dtype(node), source, is_constant=node.op == "state"))
        return from_pairs(value) if node.dtype in PARTS else value

    def _computed(self, node: Node) -> Any:
        b, users = self.b, self.trace.users[node.name]
        if node.op == "getitem":
            whole, at = node.args["arg0"]["node"], node.args["arg1"]
            if at >= len(self.values[whole]):
                raise NotDraftable(f"no draft covers the indices of {self.trace.nodes[whole].op}")
            return self._checked(self.values[whole][at], node)
        b.name, b.hints = re.sub(r"_\d+$", "", node.name), node.shape or []
        b.dtype = self._dtype(node if node.dtype or not users else users[-1])
        b.used = {user.args["arg1"] for user in users if user.op == "getitem"}
        b.followers = self.trace.followers(node) if "conv" in node.op else []
        rule = RULES[str(rule_name(node.op))]
        names = {name: "x" if name in ("self", "input") else name for name in node.args}
        given = wanted(rule, {names[name]: name for name in node.args})
        arguments = {key: self._argument(node.args[name], node.origins.get(name)) for key, name in given.items()}
        arguments |= {key: b.sizes.fixed(value) for key, value in arguments.items() if _STRUCTURAL.fullmatch(key)}
        arguments |= {"b": b} if "b" in parameters(rule) else {}
        if any(map(holds_complex, arguments.values())):
            result = applied(b, str(rule_name(node.op)), rule, arguments)
        else:
            result = rule(**arguments)
        return self._checked(result, node) if isinstance(result, Value) else result

    def _argument(self, value: Any, origin: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._argument, value, origin or [None] * len(value))]
        if isinstance(value, dict):
            return self.values[value["node"]]
        number = self.b.sizes.parse(origin, self._size) if origin else value
        return number.value if isinstance(number, Expr) and number.op == "const" else number

    def _size(self, name: str, dim: int) -> Expr:
        return self.values[name].shape[dim]

    def _checked(self, value: Any, node: Node) -> Any:
        if isinstance(value, Complex):
            return value
        if node.dtype in PARTS:
            raise NotDraftable(f"no draft covers {node.op} in {node.dtype}")
        if not self.trace.is_flat and [*map(hint, value.shape)] != node.shape:
            raise NotDraftable(f"no draft covers {node.op} with these arguments")
        return replace(value, dtype=self._dtype(node))

    def _result(self, value: Value, taken: list[Buffer]) -> Result:
        """A stage's buffer is returned as it is, where only a reshape lies between."""
        index = variables(value.shape)
        load = plain_load(value.at(index))
        buffer = load.args[0] if load and load.args[1] is TRUE and offset(load) is ravel(index, value.shape) else None
        is_whole = buffer and Value.of(buffer).numel is value.numel and buffer.dtype == value.dtype
        if not (buffer and is_whole and buffer.stage and not buffer.is_constant and buffer not in taken):
            self.b.staged(value)
            buffer = self.b.stages[-1].buffers[0]
        assert buffer.stage is not None
        buffer.stage.is_result, buffer.is_constant = True, False
        return Result(buffer, value.shape)
