"""Builds reductions. A long one is split into chunks, whose results a second stage merges."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agent.drafts.builder import Builder, with_axes
from agent.drafts.ir.expr import (
    INDEX,
    TRUE,
    ZERO,
    Expr,
    Like,
    all_of,
    binary,
    call,
    cast,
    const,
    equal,
    is_float,
    make,
    var,
    where,
)
from agent.drafts.ir.index import cdiv, count, extent_of, lesser, mod, power_of_two, ravel, unravel
from agent.drafts.ir.products import Product, expanded, refinement
from agent.drafts.ir.rewrite import masked, parts, substitute
from agent.drafts.ir.stages import Buffer, Value, fastest, free, largest_load, offset, plain_load, variables
from agent.drafts.ops.pointwise import absolute, exp

# A tile that reduces down columns needs this many of them for whole memory sectors.
LEAST_COLUMNS = 16
NOWHERE = 2**31 - 1
_LONGEST_SERIAL = 64
_NEARLY_NONE = 1e-30  # the count of an empty chunk, which can be divided by
_SHORTEST_CHUNK = 16
_PRODUCT_CHUNK = 256


@dataclass(frozen=True)
class Over:
    """The elements that are reduced together: all values of `bound` where `valid` holds. `size` counts them."""

    bound: tuple[Expr, ...]
    position: Expr = ZERO
    valid: Expr = TRUE
    op: str = "reduce"
    size: Expr | None = None

    def fold(self, kind: str, x: Like) -> Expr:
        """The kinds are sum, prod, max and min, which pass NaNs on, and peak, a maximum that need not."""
        x = const(x)
        x = cast(x, "int32") if x.dtype == "bool" else x
        return make(self.op, (kind, self.bound, self.valid, x), x.dtype) if self.bound else x

    def count(self, x: Expr) -> Expr:
        """Without a tie to the elements, Triton would have one thread count them all. A NaN spoils them anyway."""
        if self.size or self.valid is TRUE:
            return self.size or extent_of(self.bound)
        return call("tl.maximum", self.fold("sum", where(equal(x, x), 1.0, x)), _NEARLY_NONE)


@dataclass(frozen=True)
class Statistic:
    """`whole` computes the results from elements, and `merged` from the results of chunks.

    Results beyond `names` are only for merging.
    """

    names: tuple[str, ...]
    whole: Callable[[Expr, Over], list[Expr]]
    merged: Callable[[list[Expr], Over], list[Expr]]


def simple(kind: str) -> Statistic:
    return Statistic(("",), lambda x, over: [over.fold(kind, x)], lambda chunks, over: [over.fold(kind, chunks[0])])


def _moments(x: Expr, over: Over) -> list[Expr]:
    number = cast(over.count(x), x.dtype)
    mean = over.fold("sum", x) * (1.0 / number)
    return [mean, over.fold("sum", (x - mean) * (x - mean)) * (1.0 / number), number]


def _merged_moments(chunks: list[Expr], over: Over) -> list[Expr]:
    means, variances, counts = chunks
    number = over.fold("sum", counts)
    mean = over.fold("sum", counts * means) / number
    return [mean, over.fold("sum", counts * (variances + (means - mean) * (means - mean))) / number, number]


def shift(peak: Expr) -> Expr:
    """What to subtract before exponentiating."""
    return where(absolute(peak) < math.inf, peak, 0)


def below(x: Like, peak: Expr) -> Expr:
    return call("below", x, peak)


def _exponentials(chunks: Sequence[Like], over: Over) -> list[Expr]:
    peak = over.fold("peak", chunks[0])
    return [peak, over.fold("sum", exp(below(chunks[0], peak)) * chunks[1])]


def is_hit(x: Expr, best: Expr) -> Expr:
    """A NaN beats every number."""
    return equal(x, best) | binary("!=", x, x) if is_float(x.dtype) else equal(x, best)


def extreme(kind: str) -> Statistic:
    """The largest or smallest element, and where it first occurs."""

    def find(chunks: list[Expr], over: Over) -> list[Expr]:
        x, position = chunks
        best = over.fold(kind, x)
        return [best, over.fold("min", where(is_hit(x, best), position, NOWHERE))]

    return Statistic(("", "index"), lambda x, over: find([x, cast(over.position, "int32")], over), find)


MOMENTS = Statistic(("mean", "variance"), _moments, _merged_moments)
EXPONENTIALS = Statistic(("peak", "total"), lambda x, over: _exponentials([x, 1], over), _exponentials)


def reduce(b: Builder, x: Value, dims: Sequence[int], statistic: Statistic, whole: Value | None = None) -> list[Value]:
    """The results keep the reduced dimensions, with size 1. `x` may be known to be a reshape of `whole`."""
    dims = sorted({dim % x.rank for dim in dims}) if x.rank else []
    index = variables(x.shape)
    outer, inner = [one for dim, one in enumerate(index) if dim not in dims], [index[dim] for dim in dims]
    element, position = x.at(index), ravel(inner, [x.shape[dim] for dim in dims])
    plan = _Reduction(b, statistic, outer, free(inner), element, position, _covered(whole or x))
    return [with_axes(result, dims) for result in replace(plan).beside_product() or plan.alone()]


def _covered(x: Value) -> Buffer | None:
    """The buffer whose elements are those of `x`, each once."""
    index = variables(x.shape)
    load = plain_load(x.at(index))
    if load is None or load.args[1] is not TRUE or load.args[0].elements != count(free(index)):
        return None
    is_permuted = set(free(load.args[2:])) == set(free(index))
    is_whole = x.numel is Value.of(load.args[0]).numel
    return load.args[0] if is_whole and (is_permuted or offset(load) is ravel(index, x.shape)) else None


@dataclass
class _Reduction:
    b: Builder
    statistic: Statistic
    outer: list[Expr]
    inner: list[Expr]
    element: Expr
    position: Expr
    covers: Buffer | None
    valid: Expr = TRUE

    def alone(self) -> list[Value]:
        chip, load = self.b.chip, largest_load(self.element)
        is_along_rows = not load or fastest(offset(load), [*free(self.outer), *self.inner]) not in self.outer
        rows, length = count(free(self.outer)), count(self.inner)
        width = 1 if is_along_rows else min(power_of_two(rows), LEAST_COLUMNS)
        programs, wanted = math.ceil(rows / (1 if is_along_rows else 4 * LEAST_COLUMNS)), 2 * chip.processors
        if length * width <= chip.resident:
            return self._whole()
        if len(self.statistic.names) > 1:
            # Several passes are cheap only while all rows stay in the cache.
            if is_along_rows and length <= 4 * chip.resident and rows * length <= 1 << 18:
                return self._whole()
            return self._split(self.inner, chip.resident // (2 if is_along_rows else 8 * width), is_along_rows)
        if programs >= 8 * wanted or (programs >= wanted and length <= 4 * chip.resident):
            return self._whole()
        chunk = power_of_two(length * programs // (32 * wanted))
        return self._split(self.inner, max(chunk, chip.resident // (2 * width * width)), is_along_rows)

    def beside_product(self) -> list[Value] | None:
        """Reduces a convolution's pixels in chunks of its own tile, so that the two can be one kernel."""
        if not self.b.schedule.fuse_reductions or not (found := self._convolution()):
            return None
        pixels = [one for one in self.inner if one in found.lefts[0].vars]
        if pixels == self.inner and count(pixels) <= _LONGEST_SERIAL and len(self.statistic.names) == 1:
            is_window = found.rows.issuperset(pixels) and found.rows.intersection(self.outer[2:])
            return self._whole("window") if is_window and pixels else None
        if count(pixels) < _PRODUCT_CHUNK or found.kind.run != power_of_two(found.kind.run):
            return None
        while step := refinement(self.b.sizes, [found.expr], self.inner):
            self.inner = step.applied(self.inner)
            self.element, self.position = (substitute(one, step.values) for one in (self.element, self.position))
            self.valid = all_of([substitute(self.valid, step.values), step.valid])
            found = self._convolution() or found
        pixels = [one for one in self.inner if one in found.rows] + [one for one in self.inner if one is found.lane]
        return self._split(pixels, _PRODUCT_CHUNK // 2 * found.kind.run, False) if pixels else None

    def _convolution(self) -> Product | None:
        products = [Product(one) for one in parts([expanded(self.element)], "dot")]
        return products[0] if len(products) == 1 and products[0].kind.is_convolution else None

    def _whole(self, op: str = "reduce") -> list[Value]:
        results = self.statistic.whole(self.element, Over(tuple(self.inner), self.position, op=op))
        return self._stage(self.outer, results[: len(self.statistic.names)], "", self.covers)

    def _split(self, cut: list[Expr], size: int, chunks_last: bool) -> list[Value]:
        """The variables in `cut` are flattened and cut into chunks. Other reduced ones wait for the merge."""
        length, size = self.b.sizes.named(extent_of(cut), "LENGTH"), max(size, _SHORTEST_CHUNK)
        # A very long chunk is shorter for a small input, whose programs would otherwise loop over nothing.
        step = self.b.chip.resident
        width = self.b.sizes.named(lesser(cdiv(length, step) * step, size), "CHUNK") if size > step else const(size)
        chunk, lane = var("chunk", self.b.sizes.blocks(length, width, "CHUNKS")), var("r", width)
        flat, shape = chunk * width + lane, [one.extent for one in cut]
        # Beside a product, which cannot be masked, the last chunk wraps round instead.
        wraps = self._convolution() is not None and not chunks_last
        places = dict(zip(cut, unravel(mod(flat, length) if wraps else flat, shape), strict=True))
        element, position, valid = (substitute(one, places) for one in (self.element, self.position, self.valid))
        over = Over(
            (lane,),
            position,
            valid & (flat < length),
            size=lesser(length - chunk * width, width) if valid is TRUE else None,
        )
        results = self.statistic.whole(masked(element, valid if wraps else over.valid), over)
        waiting = [one for one in self.inner if one not in cut]
        index = [*self.outer, *waiting, chunk] if chunks_last else [*self.outer[:1], chunk, *self.outer[1:], *waiting]
        index = index if chunks_last or len(self.outer) > 1 else [chunk, *self.outer, *waiting]
        chunks = self._stage(index, results, "partial", self.covers)
        self.b.stages[-1].valid = over.valid
        return self._merge([one.at(index) for one in chunks], free([chunk, *waiting]), chunks_last)

    def _merge(self, chunks: list[Expr], bound: list[Expr], chunks_last: bool) -> list[Value]:
        """Many chunks of few results are merged in two steps, so that enough programs share the work."""
        most = self.b.chip.resident // (1 if chunks_last else LEAST_COLUMNS)
        if count(bound) > most and count(free(self.outer)) < 64 * self.b.chip.processors:
            length = extent_of(bound)
            group, lane = var("group", self.b.sizes.blocks(length, 128, "MERGES")), var("r", 128)
            places = dict(zip(bound, unravel(group * 128 + lane, [one.extent for one in bound]), strict=True))
            over = Over((lane,), valid=group * 128 + lane < length)
            results = self.statistic.merged([masked(substitute(one, places), over.valid) for one in chunks], over)
            index = [group, *self.outer]
            chunks, bound = [one.at(index) for one in self._stage(index, results, "merged", None)], free([group])
        results = self.statistic.merged(chunks, Over(tuple(bound)))
        merged = self._stage(self.outer, results[: len(self.statistic.names)], "", None)
        self.b.stages[-1].is_merge = True
        return merged

    def _stage(self, index: list[Expr], results: list[Expr], suffix: str, covers: Buffer | None) -> list[Value]:
        names = ["_".join(filter(None, (self.b.name, name, suffix))) for name in (*self.statistic.names, "count")]
        typed = [cast(one, "int64") if one.dtype == INDEX else one for one in results]
        values = self.b.stage(index, [(name, one, one.dtype) for name, one in zip(names, typed, strict=False)])
        self.b.stages[-1].covers = covers
        return values


def serial(kind: str, bound: Sequence[Expr], element: Expr, valid: Expr = TRUE) -> Expr:
    """A short reduction that each lane does on its own, such as over a pooling window."""
    return Over(tuple(free(bound)), valid=valid, op="window").fold(kind, masked(element, valid))
