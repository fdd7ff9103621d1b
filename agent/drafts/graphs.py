"""Reads a workload's traced graph: the nodes that matter, the numbers that it offers, and what sets it apart."""

import json
import math
from collections import defaultdict
from functools import cached_property
from typing import Any

from agent.drafts.base import NotDraftable
from agent.drafts.ops.registry import ELEMENTWISE, VIEWS, rule_name
from sandbox.records import Node, WorkloadInfo

_GRAPH_VERSION = 2
_MOST_NODES = 2000
_WHOLE_REDUCTIONS = {"sum.default", "mean.default", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"}


class Trace:
    """One workload's graph, without the nodes that no result depends on."""

    def __init__(self, workload: WorkloadInfo) -> None:
        graph = workload.graph
        if graph is None:
            raise NotDraftable(f"workload {workload.name} could not be traced: {workload.graph_error}")
        if graph.version != _GRAPH_VERSION:
            raise NotDraftable(f"workload {workload.name} was traced by another release")
        self.workload, self.graph = workload, graph
        self.results = [*graph.outputs, *graph.updates.values()]
        needed = {*self.results, *graph.updates}
        self.users: dict[str, list[Node]] = defaultdict(list)
        for node in reversed(graph.nodes):
            for name in dict.fromkeys(mentioned(node.args)) if node.name in needed else ():
                self.users[name].append(node)
            needed.update([*mentioned(node.args), *_measured(node, graph.nodes)] if node.name in needed else ())
        self.nodes = {node.name: node for node in graph.nodes if node.name in needed}
        self.tensors = sorted((node for node in self.nodes.values() if node.path), key=lambda node: node.op != "input")
        unknown = {
            node.op for node in self.nodes.values() if not (node.path or node.op == "getitem" or rule_name(node.op))
        }
        if unknown:
            raise NotDraftable(f"no draft covers {', '.join(sorted(unknown))}")
        if len(self.nodes) > _MOST_NODES:
            raise NotDraftable(f"the graph has {len(self.nodes)} nodes, and drafts cover up to {_MOST_NODES}")
        if any(0 in (self.nodes[name].shape or ()) for name in self.results):
            raise NotDraftable(f"workload {workload.name} has an empty output")

    @cached_property
    def is_flat(self) -> bool:
        """Whether every tensor can be taken as one row, whatever its rank."""
        shapes = {tuple(node.shape or ()) for node in self.nodes.values()} - {()}
        steps = [node for node in self.nodes.values() if not node.path]
        return (
            len(shapes) == 1
            and any(node.shape for node in self.tensors)
            and not any("complex" in str(node.dtype) for node in self.nodes.values())
            and not any("size(" in str(node.origins) for node in steps)
            and all(_is_elementwise(node) or {rule_name(node.op), node.op[5:]} & _WHOLE_REDUCTIONS for node in steps)
        )

    @cached_property
    def float_type(self) -> str | None:
        """The one type of all floats, where the same kernels would do for another."""
        found = {node.dtype for node in self.nodes.values() if "float" in str(node.dtype)}
        is_general = self.is_flat and len(found) == 1 and found <= {"float32", "float16", "bfloat16"}
        is_cast = any(node.args.get("dtype") or node.op == "state" for node in self.nodes.values())
        return found.pop() if is_general and not is_cast and self.tensors[0].dtype in found else None

    @cached_property
    def signature(self) -> str:
        """Equal for two workloads that differ only in numbers whose origins are known."""

        def essence(node: Node) -> Any:
            args = {name: _either(node.origins.get(name), value) for name, value in node.args.items()}
            rank = bool(node.shape) if self.is_flat else len(node.shape or ())
            return node.name, node.op, node.path, args, rank, node.dtype == self.float_type or node.dtype

        steps = [essence(node) for node in self.nodes.values()]
        return json.dumps([steps, self.results, self.graph.returned], sort_keys=True)

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every number that a draft can read, by its source."""
        found = {source: value for source, value in self.graph.settings.items() if type(value) in (int, float)}
        for node in self.tensors:
            found[f"{source_of(node)}.numel()"] = math.prod(node.shape or ())
            found |= {f"{source_of(node)}.shape[{dim}]": size for dim, size in enumerate(node.shape or ())}
        return found

    def readers(self, node: Node) -> int:
        """How many operators and results take a node's elements, through views too."""
        users = self.users[node.name]
        through = [user for user in users if user.op == "getitem" or rule_name(user.op) in VIEWS]
        return (node.name in self.results) + len(users) - len(through) + sum(map(self.readers, through))

    def followers(self, node: Node) -> list[str]:
        """The next operators downstream that are not elementwise."""
        found, seen, waiting = [], set(), list(self.users[node.name])
        while waiting:
            user = waiting.pop()
            if user.name not in seen and _is_elementwise(user):
                waiting += self.users[user.name]
            elif user.name not in seen:
                found.append(str(rule_name(user.op)))
            seen.add(user.name)
        return found


def _is_elementwise(node: Node) -> bool:
    return rule_name(node.op) in ELEMENTWISE


def _either(origin: Any, value: Any) -> Any:
    return [*map(_either, origin, value)] if isinstance(origin, list) else origin or value


def _measured(node: Node, nodes: list[Node]) -> list[str]:
    """The nodes whose sizes went into this one's numbers."""
    text = str(node.origins)
    return [one.name for one in nodes if f"size({one.name!r}," in text] if "size(" in text else []


def mentioned(argument: Any) -> list[str]:
    if isinstance(argument, dict):
        return [argument["node"]] if set(argument) == {"node"} else mentioned(list(argument.values()))
    return [name for item in argument for name in mentioned(item)] if isinstance(argument, list) else []


def source_of(node: Node) -> str:
    """The expression for an input or a weight. Parts of a module's dotted path may be indices."""
    if node.op == "input":
        return str(node.path)
    expression = "self"
    for part in str(node.path).split("."):
        expression = f"{expression}.{part}" if part.isidentifier() else f"getattr({expression}, {part!r})"
    return expression
