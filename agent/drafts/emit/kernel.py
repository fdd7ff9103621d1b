"""Writes one kernel: its place in the grid, its loops and reductions, and its stores."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from agent.drafts.chip import Chip
from agent.drafts.emit.body import Body, Descriptor, triton_type
from agent.drafts.emit.products import Products
from agent.drafts.emit.text import Text, indented, listed, literal
from agent.drafts.fusion import Store
from agent.drafts.ir.expr import HALVES, INDEX, TRUE, Expr, all_of, is_float, walk, where
from agent.drafts.ir.index import hint
from agent.drafts.ir.rewrite import parts
from agent.drafts.ir.sizes import Sizes
from agent.drafts.ir.stages import Buffer, plain_load
from agent.drafts.tiling import Axis, Tiled

_UNROLLED_TAPS = 50
_GROUP = 8  # of row blocks, whose programs run together and share their columns in the cache


@dataclass(frozen=True)
class Written:
    """`source` has NAME for the kernel's name. The grid is the product of each size in `grid`, divided by its block."""

    name: str
    source: str
    arguments: dict[Buffer | Descriptor | Expr, str]
    grid: Sequence[tuple[Expr, Expr | None]]
    options: dict[str, int]
    stored: list[Buffer]
    is_constant: bool
    most_programs: int | None = None


def write_kernel(tiled: Tiled, sizes: Sizes, chip: Chip) -> Written:
    writer = _Writer(tiled, sizes, chip)
    writer.write()
    body, stored = writer.body, [store.buffer for store in tiled.stores]

    def order(thing: Buffer | Descriptor | Expr) -> tuple[bool, ...]:
        is_size = isinstance(thing, Expr) and thing.dtype == INDEX
        return is_size, isinstance(thing, Expr), is_size and body.parameters[thing].startswith("BLOCK"), thing in stored

    repeats = any(buffer.is_peak for buffer in stored)
    arguments = {one: body.parameters[one] for one in sorted(body.parameters, key=order)}
    kinds = {INDEX: ": tl.constexpr"}
    parameters = [
        body.parameters[one] + (kinds.get(one.dtype, "") if isinstance(one, Expr) else "") for one in arguments
    ]
    head = listed("def NAME(", [*parameters, *["again"] * repeats, "INDEX: tl.constexpr"], "):", 0)
    source = "\n".join([f"# Schedule: {tiled.note}.", "@triton.jit", *head, *indented(writer.lines())])
    first, last = (re.sub(r"_(partial|merged)$", "", tiled.kernel.names[at]) for at in (0, -1))
    grid = [(one.extent, None) for one in tiled.scalars] + [(one.flat.extent, one.block) for one in writer.spread]
    options = {"num_warps": tiled.warps} | ({"num_stages": tiled.tile.stages} if tiled.tile else {})
    options = options if chip.has_warps else {}
    name = last if last.startswith(first) else f"{first}_{last}"
    cores = None if chip.has_warps else chip.processors
    return Written(f"{name}_kernel", source, arguments, grid, options, stored, tiled.kernel.is_constant, cores)


class _Writer:
    def __init__(self, tiled: Tiled, sizes: Sizes, chip: Chip) -> None:
        self.tiled = tiled
        labels = tiled.names | {store.value: store.buffer.name for store in tiled.stores if store.value.op == "reduce"}
        self.body = body = Body([store.value for store in tiled.stores], labels, chip)
        self.spread = sorted((axis for axis in tiled.axes if axis.cover == "grid"), key=self._pace)
        self._starts: dict[Expr, str] = {}
        self._walk = ""  # the loop in which one program takes the place of many
        self._carries: dict[Expr, str] = {}
        products = Products(body, tiled, self._starts, sizes)
        body.rank, body.is_stencil, body.has_product = tiled.rank, tiled.is_stencil, tiled.tile is not None
        body.writers = {"reduce": self._reduce, "window": self._window, "scan": self._scan, "rescale": self._rescale}
        body.writers |= {"dot": products.dot, "attention": products.attention}

    def _pace(self, axis: Axis) -> float:
        """The axis that changes fastest from one program to the next comes last. A product's shorter side does."""
        if self.tiled.tile:
            return -math.ceil(hint(axis.flat.extent) / hint(axis.block))
        return axis.dim

    def write(self) -> None:
        values = [store.value for store in self.tiled.stores]
        for scale in parts(values, "rescale"):
            self.body.text(scale)
        self._locate()
        loops = [axis for axis in self.tiled.axes if axis.cover == "loop"]
        for axis in self.tiled.axes:
            if axis.cover == "block":
                self.body.span(axis)
        waiting = [one for one in parts(values, "reduce") if loops]
        stores = [store for store in self.tiled.stores if any(axis.flat in store.place.vars for axis in loops)]
        rest = [store for store in self.tiled.stores if store not in stores]
        is_first = True
        while waiting or stores:
            ready = [one for one in waiting if set(waiting).isdisjoint(walk(*one.children))]
            storable = [store for store in stores if set(waiting).isdisjoint(walk(store.value))]
            self.body.is_last_pass, is_first = not is_first and not waiting, False
            for axis in loops:
                own = [store for store in storable if axis.flat in store.place.vars]
                self._pass(axis, [one for one in ready if one.bound[0] is axis.flat], own)
            waiting, stores = (
                [one for one in waiting if one not in ready],
                [one for one in stores if one not in storable],
            )
        self.body.is_last_pass = False
        for store in rest:
            self._store(store)

    def lines(self) -> list[str]:
        return [self._walk, *indented(self.body.lines)] if self._walk else self.body.lines

    def _locate(self) -> None:
        body, spread = self.body, self.spread
        if not spread and not self.tiled.scalars:
            return
        turn = "" if body.chip.has_warps else body.names.new("turn")
        program = body.assign("program", f"tl.cast({turn}, INDEX)" if turn else "tl.program_id(0).to(INDEX)")
        counts = [f"tl.cdiv({body.text(axis.flat.extent)}, {body.text(axis.block)})" for axis in spread]
        limits = [body.text(one.extent).above(8) for one in self.tiled.scalars] + counts
        if turn:
            self._walk = f"for {turn} in range(tl.program_id(0), {' * '.join(limits)}, tl.num_programs(0)):"
        wishes = [one.args[0] for one in self.tiled.scalars] + [f"{axis.flat.args[0]}_block" for axis in spread]
        places = [program] * len(limits)
        for at in range(len(limits) - 1, 0, -1):
            places[at] = body.names.new(wishes[at])
            body.line(f"{places[at]}, {program} = {program} % {limits[at]}, {program} // {limits[at]}")
        blocks = places[len(self.tiled.scalars) :]
        if self.tiled.tile and len(spread) == 2 and -self._pace(spread[1]) > 2 * _GROUP:
            pair = [body.names.new(wish) for wish in ("first_block", "second_block")]
            body.line(f"{', '.join(pair)} = tl.swizzle2d({', '.join(blocks + counts)}, {_GROUP})")
            blocks = pair
        for one, place in zip(self.tiled.scalars, places, strict=False):
            body.define(one, place if place != program else body.assign(one.args[0], program))
        for axis, block in zip(spread, blocks, strict=True):
            self._starts[axis.flat] = f"{block} * {body.text(axis.block)}"
            body.span(axis, self._starts[axis.flat])

    def _pass(self, axis: Axis, reductions: Sequence[Expr], stores: Sequence[Store]) -> None:
        """One loop along a reduced axis. Each lane keeps its own result, and they are combined at the end."""
        if not reductions and not stores:
            return
        body, scans = self.body, parts([store.value for store in stores], "scan")
        body.axes = {flat: other for flat, other in body.axes.items() if other.cover != "loop"} | {axis.flat: axis}
        lanes = [self._initial(one, one.vars | {axis.flat}, "lanes") for one in reductions]
        self._carries = {scan: self._initial(scan, frozenset(body.axes) - {axis.flat}, "carry") for scan in scans}
        start, length, block = body.names.new("start"), body.text(axis.flat.extent), body.text(axis.block)
        steps = f"0, {length}, {block}"
        if any(map(_is_reversed, scans)):
            steps = f"({length} - 1) // {block} * {block}, -1, -{block}"
        with body.loop(f"for {start} in range({steps}):"):
            body.span(axis, start)
            for store in stores:
                self._store(store)
            for name, reduction in zip(lanes, reductions, strict=True):
                body.line(_accumulated(reduction, name, self._element(reduction, axis)))
        for name, reduction in zip(lanes, reductions, strict=True):
            body.define(
                reduction, body.assign(body.labels.get(reduction, "reduced"), _folded(reduction, name, axis.dim))
            )

    def _initial(self, reduction: Expr, variables: frozenset[Expr], wish: str) -> str:
        shape = self.body.shape(variables)
        return self.body.assign(wish, f"tl.full({shape}, {_identity(reduction)}, {triton_type(reduction.dtype)})")

    def _element(self, reduction: Expr, axis: Axis | None) -> str:
        """What is reduced, with the identity wherever there is no element."""
        *_, valid, element = reduction.args
        valid = all_of([valid, axis.valid]) if axis else valid
        if axis and axis.flat not in element.vars | valid.vars:
            valid = valid & Expr(">=", (axis.flat, axis.flat * 0), "bool")  # gives the element the axis's shape
        load = plain_load(element)
        if not axis and load and load.dtype in ("float32", *HALVES) and load.args[1] is valid and valid is not TRUE:
            widening = "" if load is element else f".to({triton_type(element.dtype)})"
            return self.body.assign(load.args[0].name, f"{self.body.load(load, _identity(reduction))}{widening}")
        value = self.body.text(element)
        return str(value) if valid is TRUE else f"tl.where({self.body.text(valid)}, {value}, {_identity(reduction)})"

    def _reduce(self, reduction: Expr) -> Text:
        axis = self.body.axes[reduction.bound[0]]
        return Text(_folded(reduction, self._element(reduction, axis), axis.dim))

    def _window(self, window: Expr) -> Text:
        has_product = bool(parts([window], "dot"))
        result = self._initial(window, frozenset(self.body.axes) if has_product else window.vars, "window")
        self._taps(window, list(window.bound), result, has_product)
        return Text(result)

    def _taps(self, window: Expr, taps: list[Expr], result: str, has_product: bool) -> None:
        body = self.body
        if not taps:
            body.line(_accumulated(window, result, self._element(window, None)))
            return
        is_unrolled = not has_product and math.prod(hint(tap.extent) for tap in taps) <= _UNROLLED_TAPS
        name = body.names.new(taps[0].args[0])
        with body.loop(f"for {name} in {'tl.static_range' if is_unrolled else 'range'}({body.text(taps[0].extent)}):"):
            body.define(taps[0], name if is_unrolled else f"tl.cast({name}, INDEX)")
            self._taps(window, taps[1:], result, has_product)

    def _scan(self, scan: Expr) -> Text:
        body, (kind, position, element) = self.body, scan.args
        axis = next(body.axes[flat] for flat in position.vars)
        values = body.assign("values", f"tl.where({body.text(axis.valid)}, {body.text(element)}, {_identity(scan)})")
        local = f"tl.cum{kind}({values}, {axis.dim}{', reverse=True' * _is_reversed(scan)})"
        if axis.cover != "loop":
            return Text(local)
        carry, sign = self._carries[scan], "+" if kind == "sum" else "*"
        result = body.assign("running", f"{carry} {sign} {local}")
        edge = "0" if _is_reversed(scan) else f"{body.text(axis.block)} - 1"
        is_edge = f"{body.text(axis.flat)} % {body.text(axis.block)} == {edge}"
        body.line(f"{carry} = tl.sum(tl.where({is_edge}, {result}, 0), {axis.dim}, keep_dims=True)")
        return Text(result)

    def _rescale(self, scale: Expr) -> Text:
        body = self.body
        body.line("# The first launch finds the peak. The second ends here, unless the values have to be scaled.")
        name = body.assign("scale", f"tl.where(again, {body.text(scale.args[0])}, 1.0)")
        body.lines.extend([f"if again & ({name} == 1):", "    return"])
        return Text(name)

    def _store(self, store: Store) -> None:
        body = self.body
        if store.buffer.is_peak:
            values = body.text(where(all_of(axis.valid for axis in self.spread), store.value, 0))
            peak = body.parameter(store.buffer, f"{store.buffer.name}_ptr")
            body.line(f'tl.atomic_max({peak}, tl.max({values}), sem="relaxed")')
            return
        value = body.text(store.value, None if store.value.op in ("label", "const") else store.buffer.name)
        missing = [axis.flat for axis in self.spread if axis.flat not in store.place.vars]
        pointer, mask = body.access(store.place, missing)
        if store.place.vars.isdisjoint(body.axes) and not missing:
            pointer = body.as_block(pointer)
        operands = [str(one) for one in (pointer, value, mask) if one] + body.eviction(store.place)
        body.lines.extend(listed("tl.store(", operands, ")", 2))


def _is_reversed(scan: Expr) -> bool:
    (along,) = scan.args[1].vars
    return bool((scan.args[1] - along).vars)


def _identity(reduction: Expr) -> Text:
    kind, dtype = reduction.args[0], reduction.dtype
    if kind in ("sum", "prod"):
        return literal((float if is_float(dtype) else int)(kind == "prod"))
    most = math.inf if is_float(dtype) else 2**63 - 1 if dtype == "int64" else 2**31 - 1
    return literal(most if kind == "min" else -most if is_float(dtype) else -most - 1)


def _accumulated(reduction: Expr, name: str, element: str) -> str:
    kind = reduction.args[0]
    if kind in ("sum", "prod"):
        return f"{name} {'+' if kind == 'sum' else '*'}= {element}"
    library = "" if is_float(reduction.dtype) and kind != "peak" else "tl."
    return f"{name} = {library}{'minimum' if kind == 'min' else 'maximum'}({name}, {element})"


def _folded(reduction: Expr, element: str, dim: int) -> str:
    kind = reduction.args[0]
    if kind == "prod":
        return f"tl.reduce({element}, {dim}, times, keep_dims=True)"
    if kind in ("max", "min") and is_float(reduction.dtype):
        return f"{'largest' if kind == 'max' else 'smallest'}({element}, {dim})"
    return f"tl.{'max' if kind == 'peak' else kind}({element}, {dim}, keep_dims=True)"
