"""Sums, extremes, softmax, norms of vectors, scans and losses."""

import math
from collections.abc import Sequence
from dataclasses import replace

from agent.drafts.base import NotDraftable
from agent.drafts.builder import Builder, with_axes, without_axes
from agent.drafts.ir.expr import ZERO, Expr, Like, all_of, binary, cast, const, equal, is_float, make, product, where
from agent.drafts.ir.index import hint
from agent.drafts.ir.stages import Value, loads, variables
from agent.drafts.ops.indexing import gather
from agent.drafts.ops.pointwise import absolute, converted, exp, log, maximum, power, sqrt, xlogy
from agent.drafts.ops.registry import lowers
from agent.drafts.ops.statistics import EXPONENTIALS, MOMENTS, NOWHERE, below, extreme, is_hit, reduce, shift, simple
from agent.drafts.ops.views import cat

Dims = int | list[int] | None
_MOST_PICKED = 8
_NONE, _MEAN, _SUM = range(3)  # torch's codes for a loss's reduction


def _dims(x: Value, dim: Dims) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted({one % x.rank for one in given}) if x.rank else []


def _shaped(result: Value, dims: Sequence[int], keepdim: bool, dtype: str) -> Value:
    return replace(result if keepdim else without_axes(result, dims), dtype=dtype)


def _as_result(b: Builder, x: Value) -> Value:
    dtype = b.dtype
    return b.map(lambda element: converted(element, dtype), x)


def fold(b: Builder, kind: str, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    dims = _dims(x, dim)
    return _shaped(reduce(b, x, dims, simple(kind))[0], dims, keepdim, b.dtype)


@lowers("sum")
def _sum(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return fold(b, "sum", _as_result(b, x), dim, keepdim)


@lowers("prod")
def _prod(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return fold(b, "prod", _as_result(b, x), dim, keepdim)


@lowers("mean")
def mean(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    number = product(x.shape[one] for one in _dims(x, dim))
    return b.map(lambda total: total / number, _sum(b, x, dim, keepdim))


@lowers("amax max.default any")
def _amax(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _as_result(b, fold(b, "max", _as_result(b, x), dim, keepdim))


@lowers("amin min.default all")
def _amin(b: Builder, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _as_result(b, fold(b, "min", _as_result(b, x), dim, keepdim))


def _position(b: Builder, kind: str, x: Value, dim: Dims, keepdim: bool) -> Value:
    dims = _dims(x, dim)
    found = _shaped(reduce(b, x, dims, extreme(kind))[1], dims, keepdim, "int64")
    return b.map(lambda position: cast(position, "int64"), found, dtype="int64")


@lowers("argmax")
def _argmax(b: Builder, x: Value, dim: Dims, keepdim: bool) -> Value:
    return _position(b, "max", x, dim, keepdim)


@lowers("argmin")
def _argmin(b: Builder, x: Value, dim: Dims, keepdim: bool) -> Value:
    return _position(b, "min", x, dim, keepdim)


def _extreme(b: Builder, kind: str, x: Value, dim: int, keepdim: bool) -> list[Value]:
    dims = _dims(x, dim)
    best, *position = reduce(b, x, dims, extreme(kind) if 1 in b.used else simple(kind))
    wide = [b.map(lambda at: cast(at, "int64"), one) for one in position]
    return [_shaped(best, dims, keepdim, x.dtype), *(_shaped(one, dims, keepdim, "int64") for one in wide)]


@lowers("max.dim")
def _max(b: Builder, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _extreme(b, "max", x, dim, keepdim)


@lowers("min.dim")
def _min(b: Builder, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _extreme(b, "min", x, dim, keepdim)


@lowers("topk")
def _topk(b: Builder, x: Value, k: Like, dim: int, largest: bool) -> list[Value]:
    """One reduction for each result, over the elements that no earlier one took."""
    dim, x = dim % x.rank, b.shared(x)
    if b.sizes.fixed(k) > _MOST_PICKED or not is_float(x.dtype):
        raise NotDraftable(f"no draft covers aten.topk of integers, or of more than {_MOST_PICKED} elements")
    places = b.value(x.shape, lambda index: cast(index[dim], "int32"), "int32")
    picks: list[list[Value]] = []
    for _ in range(hint(k)):
        is_left = b.map(
            lambda place, *taken: all_of(binary("!=", place, one) for one in taken), places, *(at for _, at in picks)
        )
        others = b.map(lambda x, is_left: where(is_left, x, -math.inf if largest else math.inf), x, is_left)
        (best,) = reduce(b, others, [dim], simple("max" if largest else "min"))
        hits = b.map(
            lambda x, best, is_left, place: where(is_left & is_hit(x, best), place, NOWHERE), x, best, is_left, places
        )
        picks.append([best, *reduce(b, hits, [dim], simple("min"))])
    values, indices = (list(some) for some in zip(*picks, strict=True))
    b.dtype = x.dtype
    found = cat(b, values, dim)
    b.dtype = "int64"
    return [found, cat(b, indices, dim)]


@lowers("var_mean")
def _var_mean(
    b: Builder, x: Value, dim: Dims = None, unbiased: bool = True, correction: Like | None = None, keepdim: bool = False
) -> list[Value]:
    dims = _dims(x, dim)
    number, lost = product(x.shape[one] for one in dims), int(unbiased) if correction is None else correction
    centre, variance = reduce(b, x, dims, MOMENTS)
    variance = b.map(lambda biased: biased * (number / (number - lost)), variance)
    return [_shaped(one, dims, keepdim, x.dtype) for one in (variance, centre)]


@lowers("std_mean")
def _std_mean(b: Builder, **arguments: Value) -> list[Value]:
    variance, centre = _var_mean(b, **arguments)  # type: ignore[arg-type]
    return [b.map(sqrt, variance, dtype=variance.dtype), centre]


lowers("var")(lambda b, **arguments: _var_mean(b, **arguments)[0])
lowers("std")(lambda b, **arguments: _std_mean(b, **arguments)[0])


@lowers("softmax _softmax _safe_softmax")
def softmax(b: Builder, x: Value, dim: int) -> Value:
    shared = b.shared(x)
    peak, total = reduce(b, shared, [dim], EXPONENTIALS)
    result = b.map(lambda x, peak, total: exp(below(x, peak)) * (1.0 / total), shared, peak, total)
    if dim in (-1, x.rank - 1):
        b.softmaxes[loads(total.element())[0].args[0]] = x, result
    return result


@lowers("log_softmax _log_softmax")
def _log_softmax(b: Builder, x: Value, dim: int) -> Value:
    x = b.shared(x)
    return b.map(lambda x, peak, total: below(x, peak) - log(total), x, *reduce(b, x, [dim], EXPONENTIALS))


@lowers("logsumexp")
def _logsumexp(b: Builder, x: Value, dim: Dims, keepdim: bool) -> Value:
    dims, x = _dims(x, dim), _as_result(b, x)
    result = b.map(lambda peak, total: log(total) + shift(peak), *reduce(b, x, dims, EXPONENTIALS))
    return _shaped(result, dims, keepdim, b.dtype)


@lowers("linalg_vector_norm")
def _norm(b: Builder, x: Value, ord: Like, dim: Dims, keepdim: bool) -> Value:
    p = b.sizes.fixed(ord)
    if math.isinf(p):
        return fold(b, "max" if p > 0 else "min", b.map(absolute, x), dim, keepdim)
    if p == 0:
        return _sum(b, b.map(lambda x: binary("!=", x, 0), x), dim, keepdim)
    total = _sum(b, b.map(lambda x: power(x if p == 2 else absolute(x), p), x), dim, keepdim)
    return b.map(lambda total: power(total, 1 / p), total)


@lowers("pairwise_distance")
def _pairwise_distance(b: Builder, x1: Value, x2: Value, p: Like, eps: Like, keepdim: bool) -> Value:
    return _norm(b, b.map(lambda x1, x2: x1 - x2 + eps, x1, x2), p, -1, keepdim)


@lowers("_cdist_forward")
def _cdist(b: Builder, x1: Value, x2: Value, p: Like) -> Value:
    x1, x2 = with_axes(b.shared(x1), [x1.rank - 1]), with_axes(b.shared(x2), [x2.rank - 2])
    return _norm(b, b.map(Expr.__sub__, x1, x2), p, -1, False)


@lowers("cosine_similarity")
def _cosine_similarity(b: Builder, x1: Value, x2: Value, dim: int, eps: Like) -> Value:
    shape = b.common_shape(x1.shape, x2.shape)
    x1, x2 = (b.expand(b.shared(one), shape) for one in (x1, x2))
    inner = _sum(b, b.map(lambda x1, x2: x1 * x2, x1, x2), dim)
    norms = (_norm(b, one, 2, dim, False) for one in (x1, x2))
    return b.map(lambda inner, a, c: inner / maximum(a, eps) / maximum(c, eps), inner, *norms)


def _scan(b: Builder, kind: str, x: Value, dim: int) -> Value:
    x, index = _as_result(b, x), variables(x.shape)
    if not index or index[dim] is ZERO:
        return x
    element = x.at(index)
    return b.stage(index, [(b.name, make("scan", (kind, index[dim], element), element.dtype), b.dtype)])[0]


lowers("cumsum")(lambda b, x, dim: _scan(b, "sum", x, dim))
lowers("cumprod")(lambda b, x, dim: _scan(b, "prod", x, dim))


def _loss(b: Builder, terms: Value, reduction: int) -> Value:
    return terms if reduction == _NONE else mean(b, terms) if reduction == _MEAN else _sum(b, terms)


def _of_difference(name: str, term: object) -> None:
    def rule(b: Builder, x: Value, target: Value, reduction: int, beta: Like = 0, delta: Like = 0) -> Value:
        return _loss(b, b.map(lambda x, y: term(absolute(x - y), const(beta) + delta), x, target), reduction)  # type: ignore[operator]

    lowers(name)(rule)


_of_difference("l1_loss", lambda d, _: d)
_of_difference("mse_loss", lambda d, _: d * d)
_of_difference("smooth_l1_loss", lambda d, beta: where(d < beta, d * d * (0.5 / beta), d - 0.5 * beta))
_of_difference("huber_loss", lambda d, delta: where(d < delta, 0.5 * d * d, delta * (d - 0.5 * delta)))


@lowers("kl_div")
def _kl_div(b: Builder, x: Value, target: Value, reduction: int, log_target: bool) -> Value:
    return _loss(b, b.map(lambda x, y: exp(y) * (y - x) if log_target else xlogy(y, y) - y * x, x, target), reduction)


@lowers("nll_loss_nd")
def _nll_loss(
    b: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Like, smoothing: Like = 0
) -> Value:
    dim = min(1, x.rank - 1)
    classes = with_axes(weight, range(1, x.rank - dim)) if weight else 1.0
    weights = b.expand(b.map(lambda share: share, classes), x.shape)
    weighted = b.map(lambda x, share: x * share, x, weights)

    def picked(values: Value) -> Value:
        return without_axes(gather(b, values, dim, with_axes(target, [dim])), [dim])

    def counted(values: Value) -> Value:
        return b.map(lambda value, label: where(equal(label, ignore_index), 0, value), values, target)

    terms = b.map(Expr.__neg__, picked(weighted))
    if b.sizes.holds(const(smoothing) > 0):
        terms = b.map(lambda own, others: own * (1 - smoothing) - others * smoothing, terms, mean(b, weighted, dim))
    if reduction != _MEAN:
        return _loss(b, counted(terms), reduction)
    return b.map(Expr.__truediv__, _sum(b, counted(terms)), _sum(b, counted(picked(weights))))


@lowers("cross_entropy_loss")
def _cross_entropy(
    b: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Like, label_smoothing: Like
) -> Value:
    dim = min(1, x.rank - 1)
    logs = _log_softmax(b, x, dim)
    if target.rank != x.rank:
        return _nll_loss(b, logs, target, weight, reduction, ignore_index, label_smoothing)
    if weight:
        raise NotDraftable("no draft covers aten.cross_entropy_loss with both probabilities and weights")
    terms = b.map(lambda log, p: -log * (p * (1 - label_smoothing) + label_smoothing / x.shape[dim]), logs, target)
    return _loss(b, _sum(b, terms, dim), reduction)
