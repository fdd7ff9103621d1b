"""Lays a kernel's variables out over the grid and the one or two axes of a tile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agent.drafts.chip import Chip
from agent.drafts.fusion import WIDEST_PRODUCT, Kernel, Store
from agent.drafts.ir.expr import (
    ANY_FLOAT,
    INDEX,
    TRUE,
    Expr,
    Symbol,
    all_of,
    conjuncts,
    const,
    loop,
    make,
    product,
    symbol,
    walk,
)
from agent.drafts.ir.index import count, extent_of, floordiv, greater, hint, lesser, mod, power_of_two, unravel
from agent.drafts.ir.products import Product
from agent.drafts.ir.rewrite import parts, rebound, substitute, transformed
from agent.drafts.ir.sizes import Sizes
from agent.drafts.ir.stages import fastest, largest_load, loads, offset, plain_load, stride
from agent.drafts.ops.statistics import LEAST_COLUMNS
from agent.drafts.schedule import Schedule
from agent.drafts.tiles import Tile, Work, attention_tile, product_tile


@dataclass(frozen=True)
class Axis:
    """A flat variable along dimension `dim` of the tile. The grid covers it, or a loop, or else one block."""

    flat: Expr
    block: Expr
    dim: int
    cover: str
    valid: Expr


@dataclass
class Tiled:
    """`names` are for the expressions that the kernel's variables have become. `operands` are a product's two axes."""

    kernel: Kernel
    rank: int = 2
    warps: int = 4
    note: str = ""
    scalars: list[Expr] = field(default_factory=list)
    axes: list[Axis] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    names: dict[Expr, str] = field(default_factory=dict)
    tile: Tile | None = None
    operands: tuple[Axis, ...] = ()
    run: int = 1
    is_stencil: bool = False


def tile(kernel: Kernel, sizes: Sizes, chip: Chip, schedule: Schedule) -> Tiled:
    tiler = _Tiler(kernel, sizes, chip, schedule)
    if found := kernel.product:
        tiler.product(found)
    elif kernel.inner:
        tiler.reduction()
    else:
        tiler.pointwise()
    return tiler.finish()


class _Tiler:
    def __init__(self, kernel: Kernel, sizes: Sizes, chip: Chip, schedule: Schedule) -> None:
        self.kernel, self.sizes, self.chip, self.schedule = kernel, sizes, chip, schedule
        self.tiled = Tiled(kernel)
        self.accesses = [*loads(*kernel.values), *(store.place for store in kernel.stores)]
        self.has_window = bool(parts(kernel.values, "window"))
        self._places: dict[Expr, Expr] = {}
        self._reduced: dict[Expr, Axis] = {}

    def pointwise(self) -> None:
        """The last axis is the run of variables that memory is contiguous along, so that it needs no division."""
        variables, place = self.kernel.outer, self.kernel.place
        load = largest_load(*self.kernel.values)
        size = int(self.chip.streamed * self.schedule.stream) // (1 + (self.has_window or place.dtype == "float32"))
        if self.has_window and load and load.args[0].elements > 2 * count(variables):  # strided windows fill the cache
            size //= 2
        taps = [tap for window in parts(self.kernel.values, "window") for tap in window.bound]
        self.tiled.is_stencil = bool(load) and any(0 < stride(offset(load), tap) < 4 for tap in taps if load)
        across = fastest(offset(load), variables) if load and 4 * load.args[0].elements > count(variables) else None
        if across is not None and across is not fastest(offset(place), variables) and self._is_transpose(across):
            first = [variables[-1]]
            block = min(power_of_two(count(first)), 64)
            self._axis(first, block, 0)
            length = max((size if self.has_window else 2 * self.chip.streamed) // block, 8)
            others = sorted(variables[:-1], key=lambda one: one is across)
            by_image = [one for one in self.accesses if others[0] in one.vars and across not in one.vars]
            if by_image and _waste(count(others[1:]), length) < 1.05:  # such as a norm's statistics, then read once
                self.tiled.scalars, others = others[:1], others[1:]
            self._axis(others, length, 1)
            self.tiled.note = "a transpose, in tiles that are contiguous both to read and to write"
            return
        at = max(len(variables) - 1, 0)
        while at > 0 and (self._merges(variables[at - 1 :]) or _waste(count(variables[at:]), 32) > 1.2):
            at -= 1
        if at == 0:
            self._flat(size, load)
            return
        block = _fit(count(variables[at:]), min(size, 128) if self.has_window else size)
        rows, height = variables[:at], min(size // block, power_of_two(count(variables[:at])))
        has_weights = any(
            one.vars.isdisjoint(variables[at - 1 :]) and taps and one.vars >= {taps[-1]} for one in self.accesses
        )
        if has_weights and _waste(count(rows[-1:]), height) < 1.15:  # within one plane, all share their weights
            self.tiled.scalars, rows = rows[:-1], rows[-1:]
        blocks: list[Any] = [height, block]
        if self.has_window and self.chip.has_warps:  # narrower images get taller tiles, and not idle lanes
            width = self.sizes.named(
                lesser(make("next_power_of_2", (extent_of(variables[at:]),), INDEX), block), "BLOCK_N"
            )
            blocks = [self.sizes.named(floordiv(height * block, width), "BLOCK_M"), width]
        self._axis(rows, blocks[0], 0)
        self._axis(variables[at:], blocks[1], 1)
        self.tiled.note = "each program takes a tile of output rows"

    def _flat(self, size: int, load: Expr | None) -> None:
        self.tiled.rank, self.tiled.note = 1, "each program takes one block of the flattened output"
        block: int | Expr = size
        if self.chip.has_warps and not self.has_window:
            block, self.tiled.warps = 2 * size, 16  # 16 bytes a thread
            if load and load.dtype == ANY_FLOAT and load.args[0].source:
                block = symbol(Symbol("BLOCK", 2 * size, f"{4 * size} // {load.args[0].source}.element_size()"))
        self._axis(self.kernel.outer, block if self.kernel.root.index else 1, 0)

    def _is_transpose(self, across: Expr) -> bool:
        return hint(across.extent) >= 8 and len(self.kernel.outer) > 1 and across is not self.kernel.outer[-1]

    def _merges(self, variables: Sequence[Expr]) -> bool:
        flat = loop("flat", extent_of(variables))
        places = dict(zip(variables, unravel(flat, [one.extent for one in variables]), strict=True))
        used = [substitute(one, places) for load in self.accesses for one in (offset(load), load.args[1])]
        return not any(flat in part.vars for part in parts(used, "//", "%"))

    def reduction(self) -> None:
        kernel, chip = self.kernel, self.chip
        reductions, scans = parts(kernel.values, "reduce"), parts(kernel.values, "scan")
        groups = [kernel.inner, *(list(one.bound) for one in reductions)]
        length, rows = max(map(count, groups)), count(kernel.outer)
        is_along_rows = kernel.is_along_rows() or not kernel.outer
        is_one_pass = all(
            len(parts([store.value], "reduce")) <= 1 and store.place.vars <= {*kernel.outer} for store in kernel.stores
        )
        steps = 1 if self.has_window or not chip.has_warps else 2 if is_along_rows else 4
        area = int(chip.streamed * self.schedule.stream) * steps
        least = 1 if is_along_rows else min(LEAST_COLUMNS, power_of_two(rows))
        fits = power_of_two(length) * least <= (area if is_one_pass or scans else chip.resident)
        # A loop suits any length. Holding a row pays only where a large tensor would be read more than once.
        is_resident = fits and not is_one_pass and not kernel.root.is_merge and not self.schedule.is_cautious
        if fits:
            block = power_of_two(length)
        elif is_along_rows:
            block = min(power_of_two(length), area if is_one_pass or scans else chip.resident)
        else:
            block = min(power_of_two(length), 32 if rows >= 128 * chip.processors else 128)
        across = max(least, min(area // (block if fits or is_along_rows else 2 * block), power_of_two(rows), 512))
        while across > least and rows / across < 2 * chip.processors:
            across //= 2
        self.tiled.rank = 1 + bool(kernel.outer)
        dim = self.tiled.rank - 1 if is_along_rows else 0
        if kernel.outer:
            self._axis(kernel.outer, across, 1 - dim)
        for group in groups:
            self._reduce_along(group, None if is_resident else block, dim, max(2 * block, 4 * chip.resident // across))
        # A loop hides its loads' latency with more threads. For several passes, one program also fills a processor,
        # so that fewer rows are under way and they stay in the cache.
        if is_along_rows or self.has_window:
            each = 32 if fits or scans else 16
        else:
            each = 64 if fits or scans or not is_one_pass else 8
        self.tiled.warps = min(max(block * across // (32 * each), 4), 32)
        work, line = "scans" if scans else "reduces", "rows" if is_along_rows else "columns"
        self.tiled.note = f"each program {work} whole {line}, " + (
            "held in registers" if is_resident else "block by block"
        )

    def _reduce_along(self, variables: list[Expr], block: int | None, dim: int, limit: int, least: int = 1) -> Axis:
        """With no block, one tile holds them all, as long as they are at most `limit`."""
        extent = self.sizes.named(extent_of(variables), "R")
        if extent not in self._reduced:
            if block is None:
                self.sizes.assume(extent <= limit)
                whole = self.sizes.named(greater(self.sizes.power_of_two(extent, "BLOCK_R"), least), "BLOCK_R")
            self._reduced[extent] = self._axis(variables, block or whole, dim, "loop" if block else "block")
        axis = self._reduced[extent]
        self._place(variables, axis.flat, [one.extent for one in variables])
        return axis

    def product(self, found: Product) -> None:
        kernel, tiled = self.kernel, self.tiled
        layout = found.layout(kernel.outer, kernel.inner)
        assert layout is not None
        image, pixels = layout.rows[:1], layout.rows[1:]
        is_read_by_image = any(one.vars.issuperset(image) and one.vars.isdisjoint(pixels) for one in self.accesses)
        fills_tiles = _waste(count(pixels), 128 * layout.run) < (1.15 if is_read_by_image else 1.04)
        if found.kind.is_convolution and layout.rows != kernel.inner and fills_tiles:
            # With one image a program, what depends on the image is read once for a whole tile.
            layout = replace(layout, scalars=[*layout.scalars, *image], rows=pixels)
        tiled.scalars, tiled.run = layout.scalars, layout.run
        lanes = layout.run if found.lane in layout.rows else 1
        rows = math.ceil(count(layout.rows) / (found.kind.run if lanes > 1 else layout.run))
        fixed = None if not kernel.inner else "rows" if kernel.inner == layout.rows else "columns"
        if found.expr.op == "attention":
            tiled.tile = attention_tile(found.kind, rows, hint(found.depth.extent), self.chip, self.schedule)
            blocks = [tiled.tile.rows, max(16, power_of_two(count(layout.columns)))]
            tiled.note = "each program takes a block of queries through the keys, with an online softmax"
        else:
            depth, steps, columns = (
                hint(found.depth.extent),
                hint(found.step.extent),
                count(layout.columns) * layout.run,
            )
            is_pooled = not found.expr.vars <= {*kernel.outer, *kernel.inner}
            calls = [one for one in parts(kernel.values, "call") if found.expr in walk(one)]
            is_busy = sum(one.args[0] not in ("maximum", "minimum", "tl.maximum") for one in calls) > 1
            work = Work(found.kind, rows, columns, count(layout.scalars), depth, steps, fixed, is_pooled, is_busy)
            tiled.tile = product_tile(work, self.chip, self.schedule)
            blocks = [tiled.tile.rows * layout.run, max(tiled.tile.columns // layout.run, 1)]
            what = "an implicit GEMM of pixels by channels" if found.kind.is_convolution else "a GEMM"
            tiled.note = f"{what}, one tile a program, with what follows applied to the tile"
        place = kernel.place
        rows_last = fastest(offset(place), [*kernel.outer, *kernel.inner]) in layout.rows
        if place.vars.isdisjoint(layout.rows) or place.vars.isdisjoint(layout.columns):
            rows_last = tiled.tile.swap
        axes = []
        for side, variables, block, dim in zip(
            ("rows", "columns"), (layout.rows, layout.columns), blocks, (rows_last, not rows_last), strict=True
        ):
            if side == fixed:
                least = 16 * layout.run if side == "rows" else max(16 // layout.run, 1)
                axes.append(self._reduce_along(variables, None, int(dim), min(block, WIDEST_PRODUCT), least))
            else:
                name = "BLOCK_M" if side == "rows" else "BLOCK_N"
                axes.append(
                    self._axis(
                        variables, self.sizes.tunable(block, name), int(dim), lanes=lanes if side == "rows" else 1
                    )
                )
        tiled.operands, tiled.warps = tuple(axes), tiled.tile.warps

    def _axis(self, variables: list[Expr], block: int | Expr, dim: int, cover: str = "grid", lanes: int = 1) -> Axis:
        """With `lanes`, the last variable is padded to that many values."""
        if cover == "grid" and isinstance(block, int) and not self.chip.has_warps:
            variables = self._linear_run(variables)
            block = min(block, power_of_two(count(variables)))
        shape = [one.extent for one in variables]
        if lanes > 1:
            shape[-1] = const(lanes)
        name = variables[0].args[0] if len(variables) == 1 else "r" if cover != "grid" else ("row", "column")[dim]
        flat = loop("index" if self.tiled.rank == 1 and len(variables) != 1 else name, product(shape))
        if isinstance(block, int):
            name = "BLOCK_R" if cover != "grid" else "BLOCK" if self.tiled.rank == 1 else ("BLOCK_M", "BLOCK_N")[dim]
            block = self.sizes.tunable(block, name)
        is_exact = block is flat.extent or (flat.extent.op == "const" and flat.extent.value % hint(block) == 0)
        bounds = [] if is_exact and cover != "grid" else [make("<", (flat, flat.extent), "bool")]
        if lanes > 1:
            bounds.append(mod(flat, lanes) < variables[-1].extent)
        self._place(variables, flat, shape)
        self.tiled.axes.append(Axis(flat, block, dim, cover, all_of(bounds)))
        return self.tiled.axes[-1]

    def _linear_run(self, variables: list[Expr]) -> list[Expr]:
        """Leaves to the grid the variables that a tile would have to divide out, unless too little then remains."""
        at = max(len(variables) - 1, 0)
        while at > 0 and self._merges(variables[at - 1 :]):
            at -= 1
        if count(variables[at:]) < LEAST_COLUMNS:
            return variables
        self.tiled.scalars += variables[:at]
        return variables[at:]

    def _place(self, variables: list[Expr], flat: Expr, shape: list[Expr]) -> None:
        for one, position in zip(variables, unravel(flat, shape), strict=True):
            self._places[one] = position
            self.tiled.names.setdefault(position, one.args[0])

    def finish(self) -> Tiled:
        def flatten(part: Expr) -> Expr:
            if part.op != "reduce":
                return part
            flat = self._reduced[self.sizes.named(extent_of(part.bound), "R")].flat
            return rebound(part, [flat], {one: self._places[one] for one in part.bound})

        kernel = self.kernel.changed(flatten)
        for store in kernel.stores:
            place, value = (substitute(one, self._places) for one in (store.place, store.value))
            self.tiled.stores.append(Store(*transformed([place, value], _without_needless_choice)))
        return self.tiled


def _without_needless_choice(part: Expr) -> Expr:
    """A masked load gives zero by itself."""
    load = plain_load(part.args[1]) if part.op == "where" and part.args[2].value == 0 else None
    is_masked = (
        load is not None and load.args[1] is not TRUE and {*conjuncts(part.args[0])} <= {*conjuncts(load.args[1])}
    )
    return part.args[1] if is_masked else part


def _waste(length: int, block: int) -> float:
    return math.ceil(length / block) * block / length


def _fit(length: int, most: int) -> int:
    """The longest block that wastes few lanes."""
    block = min(most, power_of_two(length))
    while block > 32 and _waste(length, block) > 1.15:
        block //= 2
    return block
