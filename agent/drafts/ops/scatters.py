"""Writes at computed places. Each element of the result looks for the writes that reach it, so they must be few."""

from collections.abc import Callable, Sequence

from agent.drafts.base import NotDraftable
from agent.drafts.builder import Builder, with_axes
from agent.drafts.ir.expr import Expr, Like, all_of, const, equal, var, where
from agent.drafts.ir.index import floordiv, hint, mod
from agent.drafts.ir.rewrite import masked
from agent.drafts.ir.stages import Index, Value, variables
from agent.drafts.ops.pointwise import converted
from agent.drafts.ops.pooling import per_axis
from agent.drafts.ops.registry import lowers
from agent.drafts.ops.statistics import serial

_MOST_WRITES = 16


def _new(old: Expr, value: Expr, accumulate: bool, dtype: str) -> Expr:
    return converted(old + value if accumulate else value, dtype)


def _written(
    b: Builder, x: Value, dim: int, count: Expr, write: Callable[[Index], tuple[Expr, Expr]], accumulate: bool
) -> Value:
    """`write` gives the place along `dim` and the value, for an index that has the write's number in that dimension."""
    if hint(count) > _MOST_WRITES:
        raise NotDraftable(f"no draft covers aten.{b.name} with more than {_MOST_WRITES} indices along a dimension")
    writes, dtype = b.sizes.fixed(count), x.dtype

    def at(index: Index) -> Expr:
        result = x.at(index)
        for number in range(writes):
            place, value = write([*index[:dim], const(number), *index[dim + 1 :]])
            result = where(equal(place, index[dim]), _new(result, value, accumulate, dtype), result)
        return result

    return b.value(x.shape, at)


@lowers("scatter.src scatter.value")
def _scatter(
    b: Builder, x: Value, dim: int, index: Value, src: Value | None = None, value: Like = 0, accumulate: bool = False
) -> Value:
    dim, index, values = dim % x.rank, b.shared(index), src and b.shared(src)
    shorter = [at for at in range(x.rank) if at != dim and not b.sizes.holds(equal(index.shape[at], x.shape[at]))]

    def write(at: Index) -> tuple[Expr, Expr]:
        inside = all_of(at[other] < index.shape[other] for other in shorter)
        place = where(inside, masked(index.at(at), inside), -1)
        return place, masked(values.at(at), inside) if values else const(value)

    return _written(b, x, dim, index.shape[dim], write, accumulate)


@lowers("scatter_add")
def _scatter_add(b: Builder, x: Value, dim: int, index: Value, src: Value) -> Value:
    return _scatter(b, x, dim, index, src, accumulate=True)


@lowers("index_put")
def _index_put(b: Builder, x: Value, indices: list[Value | None], values: Value, accumulate: bool) -> Value:
    (dim, index), *others = ((dim, index) for dim, index in enumerate(indices) if index)
    if not others and index.dtype == "bool" and values.rank <= x.rank - dim - index.rank:
        mask, dtype = with_axes(index, range(index.rank, x.rank - dim)), x.dtype
        return b.map(lambda old, mask, new: where(mask, _new(old, new, accumulate, dtype), old), x, mask, values)
    if others or index.rank != 1 or index.dtype in ("bool", "uint8") or values.rank > x.rank:
        raise NotDraftable("no draft covers aten.index_put, but for one list of indices or one value under a mask")
    places = b.shared(index)
    values = b.expand(b.shared(values), (*x.shape[:dim], places.shape[0], *x.shape[dim + 1 :]))

    def write(at: Index) -> tuple[Expr, Expr]:
        place = places.at([at[dim]])
        return where(place < 0, place + x.shape[dim], place), values.at(at)

    return _written(b, x, dim, places.shape[0], write, accumulate)


@lowers("one_hot")
def _one_hot(b: Builder, x: Value, num_classes: Like) -> Value:
    return b.value([*x.shape, num_classes], lambda index: converted(equal(x.at(index[:-1]), index[-1]), "int64"))


@lowers("col2im")
def _fold(
    b: Builder,
    x: Value,
    output_size: Sequence[Like],
    kernel_size: Sequence[Like],
    dilation: Sequence[Like],
    padding: Sequence[Like],
    stride: Sequence[Like],
) -> Value:
    """Each pixel adds up the patches that cover it."""
    kernels, gaps, pads, steps = (per_axis(b, one, 2) for one in (kernel_size, dilation, padding, stride))
    sizes = [b.sizes.named(size, "SIZE") for size in output_size]
    channels = b.sizes.named(floordiv(x.shape[-2], kernels[0] * kernels[1]), "C")
    *batch, row, height, width = index = variables([*x.shape[:-2], channels, *sizes])
    patch, taps, inside = const(0), [], []
    for pixel, size, kernel, gap, pad, step in zip((height, width), sizes, kernels, gaps, pads, steps, strict=True):
        patches = b.sizes.named(floordiv(size + 2 * pad - gap * (kernel - 1) - 1, step) + 1, "PATCHES")
        taps.append(var("tap", kernel))
        start = pixel + pad - taps[-1] * gap
        inside += [start >= 0, start < patches * step, equal(mod(start, step), 0)]
        row, patch = row * kernel + taps[-1], patch * patches + floordiv(start, step)
    valid = all_of(inside)
    element = b.shared(x).at([*batch, row, patch])
    return b.stage(index, [(b.name, serial("sum", taps, where(valid, masked(element, valid), 0)), b.dtype)])[0]
