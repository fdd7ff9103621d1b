"""Writes the loops that run on tensor cores: matrix products and attention."""

import math
from dataclasses import replace

from agent.drafts.emit.body import Body, Descriptor
from agent.drafts.emit.text import Text
from agent.drafts.ir.expr import (
    HALVES,
    ONE,
    TRUE,
    Expr,
    all_of,
    binary,
    call,
    conjuncts,
    const,
    equal,
    loop,
    make,
    where,
)
from agent.drafts.ir.index import cdiv, floordiv, greater, hint, mod, quotient, ravel
from agent.drafts.ir.products import Kind, Product
from agent.drafts.ir.rewrite import parts, substitute
from agent.drafts.ir.sizes import Sizes
from agent.drafts.tiling import Axis, Tiled

_TO_BASE_2 = math.log2(math.e)
_LARGEST = 3.4e38


class Products:
    """`starts` holds the source of each grid axis's first index."""

    def __init__(self, body: Body, tiled: Tiled, starts: dict[Expr, str], sizes: Sizes) -> None:
        self.body, self.tiled, self.starts, self.sizes = body, tiled, starts, sizes

    def dot(self, expr: Expr) -> Text:
        body, tiled, product = self.body, self.tiled, Product(expr)
        assert tiled.tile is not None
        outer, swap = dict(body.axes), tiled.tile.swap
        rows, columns, left_places, right_places = self._sides(swap)
        sides = [(rows, product.lefts, left_places), (columns, product.rights, right_places)][:: -1 if swap else 1]
        operands = []
        for dim, (axis, halves, places) in enumerate(sides):
            depth = Axis(loop("k", product.depth.extent), product.depth.extent, 1 - dim, "block", TRUE)
            operands.append([(substitute(half, places | {product.depth: depth.flat}), axis, depth) for half in halves])
        body.count_uses([operand for halves in operands for operand, _, _ in halves])
        tiles = {operand: self._descriptor(*operand) for halves in operands for operand in halves}
        for first, *_ in operands:
            if tiles[first] is None:
                body.span(first[2])
        shape = ", ".join(str(body.text(axis.block)) for axis, _, _ in sides)
        total, step = body.assign("acc", f"tl.zeros(({shape}), tl.{expr.dtype})"), body.names.new("step")
        with body.loop(f"for {step} in range({body.text(product.step.extent)}):"):
            body.define(product.step, body.assign("at_step", f"tl.cast({step}, INDEX)"))
            lefts, rights = ([self._operand(*one, tiles[one]) for one in halves] for halves in operands)
            self._multiply(product.kind, lefts, rights, total, operands[0][0][0].op == "load")
        body.axes = outer
        return self._as_tile(total, swap)

    def _sides(self, swap: bool) -> tuple[Axis, Axis, dict[Expr, Expr], dict[Expr, Expr]]:
        """The product's own rows and columns, and what the kernel's variables are in terms of them."""
        (rows, columns), run = self.tiled.operands, self.tiled.run
        if run == 1 and rows.dim == swap:
            return rows, columns, {}, {}
        own = []
        for axis, name, dim in ((rows, "m", swap), (columns, "n", not swap)):
            # A reduced axis is not padded to whole runs, so its last run may be short.
            extent = cdiv(axis.flat.extent, run) if axis is rows else axis.flat.extent * run
            block = floordiv(axis.block, run) if axis is rows else axis.block * run
            flat = loop(name, extent)
            valid = TRUE if axis.valid is TRUE else make("<", (flat, flat.extent), "bool")
            own.append(Axis(flat, block, int(dim), axis.cover, valid))
            if axis.flat in self.starts:
                self.starts[flat] = self.starts[axis.flat] + (
                    "" if run == 1 else f" {'//' if axis is rows else '*'} {run}"
                )
            self.body.span(own[-1], self.starts.get(flat, ""))
        m, n = own[0].flat, own[1].flat
        return own[0], own[1], {rows.flat: m * run}, {rows.flat: mod(n, run), columns.flat: floordiv(n, run)}

    def _as_tile(self, total: str, swap: bool) -> Text:
        """Each run of columns moves next to its row, and the whole is turned as the kernel's tile lies."""
        (rows, columns), run = self.tiled.operands, self.tiled.run
        if run == 1:
            return Text(total if rows.dim == swap else self.body.assign("tile", f"tl.trans({total})"))
        sizes = {"m": self.body.text(floordiv(rows.block, run)), "n": self.body.text(columns.block), "f": run}
        before, after = "nfm" if swap else "mnf", "nmf" if rows.dim else "mfn"
        split, order = (
            ", ".join(map(str, items)) for items in ([sizes[one] for one in before], map(before.index, after))
        )
        shape = self.body.shape(frozenset([rows.flat, columns.flat]))
        return Text(self.body.assign("tile", f"{total}.reshape({split}).permute({order}).reshape{shape}"))

    def _descriptor(self, operand: Expr, side: Axis, depth: Axis) -> tuple[Descriptor, Expr, Expr, bool] | None:
        """For an operand that is a plain tile of a matrix: its first row and depth, and whether depth comes last."""
        if not self.body.chip.has_descriptors or operand.op != "load" or operand.dtype not in (*HALVES, "int8"):
            return None
        buffer, mask, *index = operand.args
        is_depth_last = len(index) != 2 or depth.flat in index[-1].vars
        if len(index) < 2 or (not is_depth_last and operand.dtype == "int8"):
            return None
        across, along = (ravel(index[:-1], buffer.shape[:-1]), index[-1]) if is_depth_last else index[::-1]
        first, start = across - side.flat, along - depth.flat
        is_bounded = all(one.op == "<" and one.args == (along, buffer.shape[-is_depth_last]) for one in conjuncts(mask))
        if (
            not is_bounded
            or not (first.vars | start.vars).isdisjoint([side.flat, depth.flat])
            or hint(side.block) > 256
        ):
            return None
        if not is_depth_last and first.value != 0:  # a tile has to start on 16 bytes
            return None
        is_aligned = quotient(buffer.shape[-1], depth.block) is not None
        if not is_aligned and (
            hint(buffer.shape[-1]) % 16 or not self.sizes.holds(equal(mod(buffer.shape[-1], 16), 0))
        ):
            return None
        block = (side.block, depth.block) if is_depth_last else (depth.block, side.block)
        return Descriptor(buffer, block), first, start, is_depth_last

    def _operand(self, operand: Expr, side: Axis, depth: Axis, tile: tuple[Descriptor, Expr, Expr, bool] | None) -> str:
        body = self.body
        if tile is None:
            return self._spread(operand, side, depth)
        descriptor, first, start, is_depth_last = tile
        pieces = [*([str(body.text(first))] if first.value != 0 else []), *filter(None, [self.starts.get(side.flat)])]
        corner = [f"tl.cast({one}, tl.int32)" for one in (" + ".join(pieces) or "0", body.text(start))]
        name, is_turned = descriptor.buffer.name, is_depth_last != (depth.dim == 1)
        tiles = body.parameter(descriptor, f"{name}_tiles")
        return body.assign(
            name, f"{tiles}.load([{', '.join(corner[:: 1 if is_depth_last else -1])}]){'.T' * is_turned}"
        )

    def _spread(self, operand: Expr, *axes: Axis) -> str:
        text, flats = self.body.text(operand), frozenset(axis.flat for axis in axes)
        return str(text) if flats <= operand.vars else f"tl.broadcast_to({text}, {self.body.shape(flats)})"

    def _multiply(self, kind: Kind, lefts: list[str], rights: list[str], total: str, is_loaded: bool) -> None:
        if kind.method == "split":
            self.body.line(f"{total} += split_dot({', '.join(lefts + rights)})")
        elif kind.method == "tf32" and (kind.is_convolution or not is_loaded):
            self.body.line(f"{total} = tf32_dot({lefts[0]}, {rights[0]}, {total})")
        else:
            result = f"tl.dot({lefts[0]}, {rights[0]}, {total}{_options(kind)})"
            self.body.line(f"{total} = {result if is_loaded else f'awaited({result})'}")

    def attention(self, expr: Expr) -> Text:
        """Two loops over the keys: the blocks that every query sees in full, and then those that need a mask."""
        body, tiled, product = self.body, self.tiled, Product(expr)
        assert tiled.tile is not None
        outer, (rows, columns, row_places, column_places) = dict(body.axes), self._sides(swap=False)
        places = row_places | {flat: place for flat, place in column_places.items() if place.vars}
        query, value, key, scores, last, unseen = (substitute(one, places) for one in expr.args[3:])
        scores, unit = self._without_factor(scores)
        width = self.sizes.named(greater(self.sizes.power_of_two(product.depth.extent, "BLOCK_D"), 16), "BLOCK_D")
        depths = [_bounded(product.depth, width, dim, "block") for dim in (1, 0)]
        for depth in depths:
            body.span(depth)
        query, key = (substitute(one, {product.depth: at.flat}) for one, at in zip((query, key), depths, strict=True))
        queries = body.assign("queries", self._spread(query, rows, depths[0]))
        block = self.sizes.tunable(tiled.tile.columns, "BLOCK_KEYS")
        height, length, size = body.text(rows.block), body.text(product.step.extent), body.text(block)
        acc = body.assign("acc", f"tl.zeros(({height}, {body.text(columns.block)}), tl.float32)")
        peak = body.assign("peak", f'tl.full(({height},), float("-inf"), tl.float32)')
        total = body.assign("total", f"tl.zeros(({height},), tl.float32)")
        state, precision = f"{acc}, {peak}, {total}", "ieee" if product.kind.method == "plain" else product.kind.method
        is_causal = rows.flat in last.vars
        ends = [f"tl.minimum(tl.{end}({body.text(last)}) + 1, {length})" for end in ("min", "max")] if is_causal else []
        seen, end = ends or [f"{body.text(last + 1).above(8)}"] * 2
        pair = ((key, depths[1]), (value, columns))
        is_copied = all(self._is_matrix_of_keys(operand, product.step, axis) for operand, axis in pair)
        whole = body.assign("whole", f"{seen} // {size} * {size}")
        for first, stop, is_masked in (("0", whole, False), (whole, end, True)):
            start = body.names.new("start")
            with body.loop(f"for {start} in range({first}, {stop}, {size}):"):
                across, down = (_bounded(product.step, block, dim, "loop") for dim in (1, 0))
                for axis in (across,) if is_copied else (across, down):
                    body.span(axis if is_masked else replace(axis, valid=TRUE), start)
                if is_copied:
                    keys = f"{self._block_of_keys(key, start, block, depths[1])}.T"
                else:
                    keys = self._spread(substitute(key, {product.step: across.flat}), depths[1], across)
                own = substitute(scores, {product.step: across.flat})
                dots = body.assign("dots", f"tl.dot({queries}, {keys}{_options(product.kind)})")
                body.define(parts([own], "score")[0], dots)
                if is_masked:
                    is_seen = [across.flat <= last] if last.op != "sum" or last.vars else []
                    own = where(all_of([across.valid, *is_seen]), own, -math.inf)
                shown = body.text(own, "scores")
                if is_copied:
                    values = self._block_of_keys(value, start, block, columns)
                else:
                    values = self._spread(substitute(value, {product.step: down.flat}), down, columns)
                body.line(f'{state} = attend({shown}, {values}, {state}, {body.text(unit)}, "{precision}")')
                for axis in (across, down):
                    body.axes.pop(axis.flat, None)
        body.axes = outer
        body.line(f"{acc} = tl.where({total}[:, None] == 0, {body.text(unseen)}, {acc} / {total}[:, None])")
        return self._as_tile(acc, False)

    def _is_matrix_of_keys(self, operand: Expr, step: Expr, across: Axis) -> bool:
        """Whether a descriptor can read it. That pays for heads wider than 64, and only if keys and values both do."""
        if not self.body.chip.has_descriptors or operand.op != "load" or operand.dtype not in HALVES:
            return False
        buffer, mask, *index = operand.args
        width = buffer.shape[-1]
        return (
            mask is TRUE
            and index[-2:] == [step, across.flat]
            and (buffer.shape[-2], width) == (step.extent, across.flat.extent)
            and all(one.vars.isdisjoint([step, *self.body.axes]) for one in index[:-2])
            and 64 < hint(across.block) <= 256
            and hint(width) % 8 == 0
            and self.sizes.holds(equal(mod(width, 8), 0))
        )

    def _without_factor(self, scores: Expr) -> tuple[Expr, Expr]:
        """The scores, and the factor that takes them to base 2 once their peak is subtracted.

        Any other product would be fused into the subtraction unrounded, and could pass its peak, but for a minimum.
        """
        last = _unlabelled(scores)
        is_uniform = last.op in ("*", "/") and not parts([last.args[1]], "var", "load")
        if is_uniform and self.sizes.holds(last.args[1] > 0):
            inner, unit = self._without_factor(last.args[0])
            return inner, binary(last.op, unit, last.args[1])
        is_rounded = last.op in ("score", "+", "-", "where")
        return scores if is_rounded else call("minimum", scores, _LARGEST), const(_TO_BASE_2)

    def _block_of_keys(self, operand: Expr, start: str, block: Expr, across: Axis) -> str:
        """Each head is a plane of the descriptor, so that keys past its end are zeros."""
        body, (buffer, _, *index) = self.body, operand.args
        tiles = body.parameter(Descriptor(buffer, (ONE, block, across.block)), f"{buffer.name}_tiles")
        places = (body.text(ravel(index[:-2], buffer.shape[:-2])), start, self.starts.get(across.flat, "0"))
        corner = ", ".join(f"tl.cast({one}, tl.int32)" if one != "0" else "0" for one in map(str, places))
        shape = f"{body.text(block)}, {body.text(across.block)}"
        plane = body.assign("plane", f"{tiles}.load([{corner}])")
        return body.assign(buffer.name, f"{plane}.reshape({shape})")


def _bounded(like: Expr, block: Expr, dim: int, cover: str) -> Axis:
    flat = loop(like.args[0], like.extent)
    return Axis(flat, block, dim, cover, make("<", (flat, flat.extent), "bool"))


def _unlabelled(value: Expr) -> Expr:
    return _unlabelled(value.args[-1]) if value.op == "label" else value


def _options(kind: Kind) -> str:
    if kind.dtype == "int8":
        return ", out_dtype=tl.int32"
    return "" if kind.method == "plain" else f', input_precision="{kind.method}"'
