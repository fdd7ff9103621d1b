"""A variant is a graph's kernels for one workload's sizes, with the conditions under which they suit others."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isqrt
from typing import Any

from agent.drafts.base import NotDraftable
from agent.drafts.emit.host import spelled_out
from agent.drafts.emit.kernel import Written
from agent.drafts.graphs import Trace, source_of
from agent.drafts.ir.sizes import value_on
from agent.drafts.lowering import Lowered

_OTHER = object()


def switches(trace: Trace, others: Sequence[Trace]) -> list[str]:
    """Conditions on all that is no number and may steer the reference: flags, modes, absent tensors and ranks."""
    own, conditions = trace.graph.settings, []
    for source in dict.fromkeys(source for one in others for source in one.graph.settings):
        found = [one.graph.settings.get(source, _OTHER) for one in others]
        value, owner = own.get(source, _OTHER), source.rpartition(".")[0]
        differs = any(one != value for one in found)
        if source.endswith(".training"):
            matters = f"{owner}.track_running_stats" in own or differs
        else:
            matters = differs or owner in ("", "self")
        if matters and value is None:
            conditions.append(f"{source} is None")
        elif matters and isinstance(value, bool):
            conditions.append(f"{'not ' * (not value)}{source}")
        elif matters and isinstance(value, str):
            conditions.append(f"{source} == {value!r}")
        elif None in found and differs:
            conditions.append(f"{source} is not None")
        elif any(f"{source}[0]" in one.graph.settings for one in others):
            conditions.append(f"{'not ' * (value is not _OTHER)}isinstance({source}, list | tuple)")
    inputs = [source_of(node) for node in trace.tensors if node.shape]
    if trace.is_flat:
        conditions += [f"{source}.shape == {inputs[0]}.shape" for source in inputs[1:]]
    for node in (node for node in trace.tensors if node.op == "input"):
        source, is_general = source_of(node), node.dtype == trace.float_type
        conditions += [] if trace.is_flat and node.shape else [f"{source}.dim() == {len(node.shape or ())}"]
        if not is_general:
            conditions.append(f"{source}.dtype == torch.{node.dtype}")
        elif node is not trace.tensors[0]:
            conditions.append(f"{source}.dtype == {source_of(trace.tensors[0])}.dtype")
        else:
            conditions.append(f"{source}.dtype in (torch.float32, torch.float16, torch.bfloat16)")
    return conditions


@dataclass
class Variant:
    """`limits` are bounds on numbers, by their source, that leave other workloads to the variants after it."""

    lowered: Lowered
    kernels: list[Written]
    switches: list[str]
    traces: list[Trace]
    limits: list[tuple[str, str, Any]] = field(default_factory=list)

    def accepts(self, trace: Trace, its_switches: list[str]) -> bool:
        comparisons = {"==": lambda a, b: a == b, "<=": lambda a, b: a <= b, ">": lambda a, b: a > b}
        try:
            return (
                its_switches == self.switches
                and all(comparisons[sign](trace.values[source], bound) for source, sign, bound in self.limits)
                and all(value_on(guard, trace.values) for guard in self.lowered.sizes.guards)
            )
        except (KeyError, ZeroDivisionError):
            return False

    def exclude(self, other: Trace) -> None:
        """Adds a limit that its own workloads meet and the other does not."""
        must = other.signature != self.lowered.trace.signature
        shared = [source for source in other.values if all(source in one.values for one in self.traces)]
        # A graph that differs does so for a setting. One that only runs better on other tiles does so for a size.
        for source in sorted(shared, key=lambda source: (".shape" in source or "numel" in source) == must):
            own, theirs = [one.values[source] for one in self.traces], other.values[source]
            if must and len(set(own)) == 1 and own[0] != theirs:
                return self.limits.append((source, "==", own[0]))
            if theirs > max(own) >= 0:
                return self.limits.append((source, "<=", _between(max(own), theirs)))
            if 0 <= theirs < min(own):
                return self.limits.append((source, ">", _between(theirs, min(own))))
        if must:
            raise NotDraftable(
                f"workload {other.workload.name} takes other steps, and no attribute or argument says so"
            )
        return None

    def conditions(self) -> list[str]:
        """Equalities on neighbouring items of one tuple are joined."""
        guards = dict.fromkeys(str(spelled_out(guard)) for guard in self.lowered.sizes.guards)
        items: dict[str, dict[int, str]] = defaultdict(dict)
        rest = []
        for guard in guards:
            if found := re.fullmatch(r"([^ ]+(?:, '\w+'\)[^ ]*)*)\[(\d+)\] == (\d+)", guard):
                items[found[1]][int(found[2])] = found[3]
            else:
                rest.append(guard)
        joined = []
        for source, values in items.items():
            first, last = min(values), max(values)
            if 1 < len(values) == last - first + 1:
                span = (
                    ""
                    if first == 0 and f"{source}[{last + 1}]" not in self.lowered.trace.values
                    else f"[{first}:{last + 1}]"
                )
                joined.append(f"tuple({source}{span}) == ({', '.join(values[at] for at in sorted(values))})")
            else:
                joined += [f"{source}[{at}] == {value}" for at, value in values.items()]
        tightest = {(source, sign): f"{source} {sign} {bound!r}" for source, sign, bound in self.limits}
        return [*self.switches, *tightest.values(), *joined, *rest]


def _between(low: Any, high: Any) -> Any:
    return max(isqrt(low * high), low) if isinstance(low, int) and isinstance(high, int) else (low + high) / 2
