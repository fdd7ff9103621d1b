"""Writes expressions into a kernel's body. Each goes into the outermost loop that has its variables."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from agent.drafts.base import NotDraftable
from agent.drafts.chip import Chip
from agent.drafts.emit.helpers import HELPERS
from agent.drafts.emit.text import Names, Text, arithmetic, indented, infix
from agent.drafts.ir.expr import FLOAT8, INDEX, TRUE, ZERO, Expr, all_of, conjuncts, from_terms, terms, walk
from agent.drafts.ir.index import advance
from agent.drafts.ir.rewrite import parts
from agent.drafts.ir.stages import Buffer, fastest, offset
from agent.drafts.tiling import Axis

SPREAD = ("[:, None]", "[None, :]")
_LONGEST_EXPRESSION = 64
_IN_FLOAT64 = {"tanh", "expm1", "log1p"}


@dataclass(frozen=True)
class Descriptor:
    """A buffer that a kernel reads in tiles of these sizes, through the tensor memory accelerator."""

    buffer: Buffer
    block: tuple[Expr, ...]


@dataclass
class _Scope:
    variables: set[Expr] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)
    known: dict[Expr, Text] = field(default_factory=dict)


class Body:
    """`writers` handle the expressions that need statements of their own. `parameters` collects what is read."""

    def __init__(self, roots: Sequence[Expr], labels: dict[Expr, str], chip: Chip) -> None:
        self.names, self.labels, self.chip = Names(HELPERS), labels, chip
        self.parameters: dict[Buffer | Descriptor | Expr, str] = {}
        self.writers: dict[str, Callable[[Expr], Text]] = {}
        self.axes: dict[Expr, Axis] = {}
        self.rank = 2
        self.is_stencil = self.has_product = self.is_last_pass = False
        self._scopes = [_Scope()]
        self._uses: Counter[Expr] = Counter()
        self.count_uses(roots)

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1].lines

    def count_uses(self, roots: Sequence[Expr]) -> None:
        everything = list(walk(*roots))
        self._uses |= Counter([*roots, *(child for part in everything if part.op != "load" for child in part.children)])

    def line(self, text: str) -> None:
        self.lines.append(text)

    def assign(self, wish: str, value: object) -> str:
        name = self.names.new(wish)
        self.line(f"{name} = {value}")
        return name

    def define(self, expr: Expr, text: str) -> None:
        """From here on, in this loop, the expression is called so."""
        self._scopes[-1].known[expr] = Text(text)
        self._scopes[-1].variables.update([expr] if expr.op == "var" else [])

    def span(self, axis: Axis, start: str = "") -> None:
        """Defines an axis's variable as a block that begins at `start`."""
        lanes = f"tl.arange(0, {self.text(axis.block)})" + ("" if self.rank == 1 else SPREAD[axis.dim])
        is_wide = start and axis.cover == "grid"
        value = f"{start} + {lanes}" if is_wide else f"{start} + {lanes}.to(INDEX)".removeprefix(" + ")
        self.axes[axis.flat] = axis
        self.define(axis.flat, self.assign(axis.flat.args[0], value))

    @contextlib.contextmanager
    def loop(self, header: str) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        lines = self._scopes.pop().lines
        self.lines.extend([header, *indented(lines)])

    def text(self, expr: Expr, wish: str | None = None) -> Text:
        if expr.op == "symbol":
            return Text(self.parameter(expr, expr.args[0].name))
        for scope in self._scopes:
            if expr in scope.known:
                return scope.known[expr]
        with self._outermost(expr.vars):
            found = self.writers[expr.op](expr) if expr.op in self.writers else self._written(expr)
            name = wish or self._name(expr, found)
            if name and not found.source.isidentifier():
                found = Text(self.assign(name, found))
            if name or expr.op in self.writers:
                self._scopes[-1].known[expr] = found
        return found

    def _name(self, expr: Expr, text: Text) -> str | None:
        if expr.op == "label":
            return str(expr.args[0])
        if expr.op == "load" or (expr.op == "cast" and expr.args[0].op == "load"):
            return str((expr if expr.op == "load" else expr.args[0]).args[0].name)
        if not expr.vars and expr.dtype in (INDEX, "bool") or expr.op == "const":
            return None
        if expr in self.labels:
            return self.labels[expr]
        if (
            expr.op in ("reduce", "scan")
            or len(text.source) > _LONGEST_EXPRESSION
            or (self._uses[expr] > 1 and len(text.source) > 14)
        ):
            return {"reduce": "reduced", "scan": "running"}.get(
                expr.op, {INDEX: "at", "bool": "inside"}.get(expr.dtype, "t")
            )
        return None

    @contextlib.contextmanager
    def _outermost(self, variables: frozenset[Expr]) -> Iterator[None]:
        scopes = self._scopes
        self._scopes = scopes[: self._depth(variables) + 1]
        yield
        self._scopes = scopes

    def parameter(self, thing: Buffer | Descriptor | Expr, wish: str) -> str:
        return self.parameters.setdefault(thing, self.names.of(thing, wish))

    def _written(self, expr: Expr) -> Text:
        if found := arithmetic(expr, self.text):
            return found
        match expr.op, expr.args:
            case "label", (_, value):
                return self.text(value)
            case "load", _:
                return self.load(expr)
            case "cast", (value,):
                return self._cast(value, "INDEX" if expr.dtype == INDEX else triton_type(expr.dtype))
            case "all", conditions:
                return self._all(conditions)
            case "call", (function, *operands):
                return self._call(self._function(function, expr.dtype), operands)
            case ((("where" | "min" | "max" | "sqrt" | "log") as op), operands):
                return self._call("tl." + {"min": "minimum", "max": "maximum"}.get(op, op), operands)
        raise NotDraftable(f"no draft computes {expr.op} in a kernel")

    def _all(self, conditions: Sequence[Expr]) -> Text:
        """Those that do not change in the innermost loop are joined before it."""
        depth = max(self._depth(one.vars) for one in conditions)
        outer = all_of(one for one in conditions if self._depth(one.vars) < depth and one.vars)
        texts = [] if outer is TRUE else [self.text(outer, "inside")]
        texts += [self.text(one) for one in conditions if one not in conjuncts(outer)]
        return Text(" & ".join(text.above(4) for text in texts), 5)

    def _depth(self, variables: frozenset[Expr]) -> int:
        return max(
            (at for at, scope in enumerate(self._scopes) if not scope.variables.isdisjoint(variables)), default=0
        )

    def _function(self, name: str, dtype: str) -> str:
        name = f"libdevice.{name}" if dtype == "float64" and name in _IN_FLOAT64 else name
        if name in self.chip.lacks:
            raise NotDraftable(f"no draft computes {name.partition('.')[2]} on this target")
        return name

    def _call(self, function: str, operands: Sequence[Expr]) -> Text:
        """Functions take tensors, and a literal has to be one where no other operand is."""
        is_literal = all(one.op == "const" for one in operands[function == "tl.where" :])
        needs_type = function.startswith("libdevice.") or (
            is_literal and (function != "tl.where" or operands[1].dtype == "float64")
        )
        texts = [
            f"tl.full((), {self.text(one)}, {triton_type(one.dtype)})"
            if needs_type and one.op == "const"
            else str(self.text(one))
            for one in operands
        ]
        return Text(f"{function}({', '.join(texts)})")

    def _cast(self, value: Expr, target: str) -> Text:
        if value.op == "load":
            return Text(f"{self.load(value)}.to({target})")
        return Text(
            f"{self.text(value).above(11)}.to({target})"
            if self._is_tensor(value)
            else f"tl.cast({self.text(value)}, {target})"
        )

    def _is_tensor(self, expr: Expr) -> bool:
        return not expr.vars.isdisjoint(self.axes) or bool(parts([expr], "load"))

    def load(self, load: Expr, other: object = 0) -> Text:
        pointer, mask = self.access(load)
        other = 0.0 if load.dtype in FLOAT8 else other
        operands = [str(one) for one in (pointer, mask) if one]
        dims = {self.axes[one].dim for one in load.vars if one in self.axes}
        if self.has_product and self.chip.has_warps and len(dims) == 1:
            # Loaded as a row or a column, it would draw the product's whole tile into its own layout.
            operands, shaping = [f"tl.ravel({one})" for one in operands], SPREAD[dims.pop()]
        else:
            shaping = ""
        operands += [str(other)] * bool(mask) + self.eviction(load)
        return Text(f"tl.load({', '.join(operands)}){shaping}")

    def eviction(self, access: Expr) -> list[str]:
        """A row that is done with leaves the cache first, so that the rows which wait for another pass stay."""
        is_of_the_row = self.is_last_pass and self.chip.has_warps and access.vars >= self.axes.keys()
        return ['eviction_policy="evict_first"'] * is_of_the_row

    def access(self, load: Expr, extra: Sequence[Expr] = ()) -> tuple[Text, Text | None]:
        """The pointer and mask. `extra` are variables that the pointer must have the shape of."""
        if load.args[0].dtype in self.chip.lacks:
            raise NotDraftable(f"kernels for this target cannot load or store {load.args[0].dtype}")
        position = offset(load) + sum(extra, ZERO)
        reached = position.vars | load.args[1].vars
        mask = all_of([load.args[1], *(axis.valid for flat, axis in self.axes.items() if flat in reached)])
        pointer = Text(self.parameter(load.args[0], f"{load.args[0].name}_ptr"))
        groups, along = self._grouped(position), self._unseen_axis(position)
        last = next((part for part in reversed(groups) if along in part.vars), None)
        for part in (part for part in groups if part is not last):
            pointer = infix("+", pointer, self.text(part))
        if along and last:
            runs = tuple(1 + (dim == self.axes[along].dim) for dim in range(self.rank))
            pointer = Text(f"lanes_along({pointer}, {self.text(last)}, {runs})")
        if position.vars.isdisjoint(self.axes) and not mask.vars.isdisjoint(self.axes):
            pointer = self.as_block(pointer)
        return pointer, None if mask is TRUE else self.text(mask, "mask" if mask.vars else None)

    def _unseen_axis(self, position: Expr) -> Expr | None:
        """The axis to lay warps along, where Triton would not. Its vectors would also slow a stencil's loads."""
        moving = [flat for flat in self.axes if flat in position.vars]
        along = fastest(position, moving)
        if along is None or not self.chip.has_warps or len({self.axes[one].dim for one in moving}) < self.rank:
            return None
        return along if self.is_stencil or (self.rank > 1 and advance(position, along) != 1) else None

    def as_block(self, pointer: Text) -> Text:
        return infix("+", pointer, Text(f"tl.zeros({(1,) * self.rank}, tl.int32)"))

    def _grouped(self, position: Expr) -> list[Expr]:
        """Terms that change in the same loop and along the same axes are added up first, while they are small."""
        groups: dict[tuple[int, ...], dict[tuple[Expr, ...], int]] = {}
        for atoms, factor in terms(position).items():
            moving = frozenset().union(*(atom.vars for atom in atoms))
            dims = sorted({self.axes[one].dim for one in moving if one in self.axes})
            groups.setdefault((self._depth(moving), len(dims), *dims), {})[atoms] = factor
        return [from_terms(groups[key]) for key in sorted(groups)]

    def shape(self, variables: frozenset[Expr]) -> str:
        sides = ["1"] * self.rank
        for flat, axis in self.axes.items():
            sides[axis.dim] = str(self.text(axis.block)) if flat in variables else sides[axis.dim]
        return f"({', '.join(sides)}{',' * (self.rank == 1)})"


def triton_type(dtype: str) -> str:
    return {"bool": "tl.int1", INDEX: "INDEX"}.get(dtype, f"tl.{FLOAT8.get(dtype, dtype)}")
