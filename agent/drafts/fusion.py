"""Groups stages into kernels. From the last to the first, each is computed inside its readers or starts a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from agent.drafts.chip import Chip
from agent.drafts.ir.expr import (
    TRUE,
    ZERO,
    Expr,
    all_of,
    by_age,
    conjuncts,
    is_below,
    is_nonnegative,
    make,
    walk,
    where,
)
from agent.drafts.ir.index import count
from agent.drafts.ir.products import Product, refinement
from agent.drafts.ir.rewrite import masked, parts, rebound, substitute, transformed
from agent.drafts.ir.sizes import Sizes
from agent.drafts.ir.stages import Buffer, Stage, fastest, free, largest_load, loads, offset
from agent.drafts.schedule import Schedule

WIDEST_PRODUCT = 256
_CHEAP = 24  # operations that cost less than a trip through memory
_DEEP = 1024
_LARGEST_KERNEL = 1500


@dataclass(frozen=True)
class Store:
    """`place` is written as a load, whose mask says where to store."""

    place: Expr
    value: Expr

    @property
    def buffer(self) -> Buffer:
        return self.place.args[0]


@dataclass(eq=False)
class Kernel:
    """Programs share out the `outer` variables. Reductions and scans run over the `inner` ones."""

    root: Stage
    outer: list[Expr]
    inner: list[Expr]
    stores: list[Store]
    names: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, stage: Stage) -> "Kernel":
        places = [make("load", (one, TRUE, *(() if one.is_peak else stage.index)), one.dtype) for one in stage.buffers]
        reductions, scans = parts(stage.values, "reduce"), parts(stage.values, "scan")
        inner = list(reductions[0].bound) if reductions else [scan.args[1] for scan in scans]
        outer = [one for one in free(stage.index) if one not in inner]
        return cls(stage, outer, inner, [*map(Store, places, stage.values)], [stage.name])

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    @property
    def place(self) -> Expr:
        """Of its largest store."""
        return max((store.place for store in reversed(self.stores)), key=lambda place: place.args[0].elements)

    @property
    def is_constant(self) -> bool:
        return all(store.buffer.is_constant for store in self.stores)

    @property
    def product(self) -> Product | None:
        return next(map(Product, parts(self.values, "dot", "attention")), None)

    def loads_of(self, stage: Stage) -> list[Expr]:
        return [load for load in loads(*self.values) if load.args[0].stage is stage]

    def changed(self, change: Callable[[Expr], Expr]) -> "Kernel":
        values = transformed(self.values, change)
        return replace(
            self, stores=[Store(store.place, value) for store, value in zip(self.stores, values, strict=True)]
        )

    def refined(self, stage: Stage, sizes: Sizes) -> "Kernel":
        """With variables split where the stage is read at their quotients or remainders."""
        step = refinement(sizes, [place for load in self.loads_of(stage) for place in load.args[2:]], self.outer)
        if step is None:
            return self
        pairs = [[masked(substitute(one, step.values), step.valid) for one in (s.place, s.value)] for s in self.stores]
        return replace(self, outer=step.applied(self.outer), stores=[Store(*pair) for pair in pairs]).refined(
            stage, sizes
        )

    def repeats(self, load: Expr) -> float:
        """How often each element that a load reads would be computed here."""
        touches_inner = not load.vars.isdisjoint(self.inner)
        return count({*self.outer, *(self.inner if touches_inner else ()), *load.vars}) / load.args[0].elements

    def is_along_rows(self) -> bool:
        """Whether memory is contiguous along the inner variables."""
        load = largest_load(*self.values, *(store.place for store in self.stores))
        assert load is not None
        return fastest(offset(load), [*self.outer, *sorted(load.vars - {*self.outer}, key=by_age)]) not in self.outer


def fuse(stages: Sequence[Stage], sizes: Sizes, chip: Chip, schedule: Schedule) -> list[Kernel]:
    fusion = _Fusion(sizes, chip, schedule)
    _finish_reductions(stages)
    for stage in reversed(stages):
        fusion.place(stage)
    return fusion.kernels[::-1]


def _finish_reductions(stages: Sequence[Stage]) -> None:
    """A reduction that only goes into one value for each row, such as a scale, is computed as part of that value."""
    read = {stage: {load.args[0].stage for load in loads(*stage.values)} for stage in stages}
    for stage in (stage for stage in stages if stage.is_result and not stage.is_pinned and stage.kind == "pointwise"):
        found = loads(*stage.values)
        source = found[0].args[0].stage if len(found) == 1 else None
        if source is None or source.kind != "reduce" or source.is_merge or source.is_result:
            continue
        if sum(source in some for some in read.values()) == 1 and _covers(Kernel.of(stage), stage, found[0]):
            stage.values, stage.covers = _inlined(Kernel.of(stage), source).values, source.covers


class _Fusion:
    def __init__(self, sizes: Sizes, chip: Chip, schedule: Schedule) -> None:
        self.sizes, self.chip, self.schedule = sizes, chip, schedule
        self.kernels: list[Kernel] = []
        self._readers: dict[Stage, set[int]] = {}

    def place(self, stage: Stage) -> None:
        readers = sorted(self._readers.get(stage, ()), reverse=True)  # the first to run comes first
        if not readers and not stage.is_result:
            return
        can_move = not stage.is_pinned and readers
        if can_move and not stage.is_result and self._recompute(stage, readers):
            return
        is_kept = stage.is_result or len(readers) > 1
        fused = self._merged(stage, self.kernels[readers[0]], is_kept) if can_move else None
        # A stage belongs with its product if it is stored anyway, shrinks the result, or would burden a transpose.
        is_packing = fused and fused.root.is_pinned and not fused.inner
        if fused and (is_kept or stage.kind == "window" or is_packing) and not self._hosts(fused, stage):
            fused = None if self._hosts(Kernel.of(stage), stage) else fused
        last = len(self.kernels) - 1
        if not fused and self.kernels and last not in readers and (both := _beside(self.kernels[last], stage)):
            self._put(last, both)
        else:
            self._put(readers[0] if fused else len(self.kernels), fused or Kernel.of(stage))

    def _hosts(self, kernel: Kernel, stage: Stage) -> Kernel | None:
        """The kernel, which computes the stage, with the product before that in it too."""
        load = largest_load(*stage.values)
        producer = load.args[0].stage if load else None
        if producer is None or producer is stage or not _can_host(producer) or not kernel.loads_of(producer):
            return None
        merged = self._merged(producer, kernel, is_kept=False)
        return merged if merged is None or producer.kind == "dot" else self._hosts(merged, producer)

    def _put(self, at: int, kernel: Kernel) -> None:
        self.kernels[at : at + 1] = [kernel]
        for load in loads(*kernel.values):
            if load.args[0].stage:
                self._readers.setdefault(load.args[0].stage, set()).add(at)

    def _recompute(self, stage: Stage, readers: list[int]) -> bool:
        """Every reader computes a value for itself, if that costs less than a trip through memory."""
        kernels = [self.kernels[at] for at in readers]
        if stage.kind == "pointwise" and _is_cheap(stage, kernels):
            merged = [_inlined(kernel, stage) for kernel in kernels]
        elif len(readers) == 2 and stage.kind in ("pointwise", "dot") and kernels[0].root.valid is not TRUE:
            # The first reader takes statistics in chunks, so they are few, and cheap for the second to read.
            merged = [*filter(None, (self._merged(stage, kernel, is_kept=False) for kernel in kernels))]
            hosts = [kernel if stage.kind == "dot" else self._hosts(kernel, stage) for kernel in merged]
            if len(merged) < 2 or not all(host and self._is_shallow(host) for host in hosts):
                return False
        else:
            return False
        for at, kernel in zip(readers, merged, strict=True):
            self._put(at, kernel)
        return True

    def _is_shallow(self, kernel: Kernel) -> bool:
        product = kernel.product
        return bool(product and product.kind.method == "plain" and count(product.expr.bound) <= self.schedule.shallow)

    def _merged(self, stage: Stage, kernel: Kernel, is_kept: bool) -> Kernel | None:
        """The kernel with the stage computed in it, and stored too if it is kept for others."""
        if stage.buffers[0].is_constant != kernel.is_constant or _operations(kernel.values) > _LARGEST_KERNEL:
            return None
        if stage.kind in ("reduce", "scan", "window") and any(store.buffer.is_peak for store in kernel.stores):
            return None
        if stage.kind in ("reduce", "dot", "attention"):
            kernel = kernel.refined(stage, self.sizes)
        found = kernel.loads_of(stage)
        if len({load.args[1:] for load in found}) != 1 or kernel.repeats(found[0]) > 1.3 and stage.kind != "reduce":
            return None
        if _is_operand(found[0], kernel) or (is_kept and not _covers(kernel, stage, found[0])):
            return None
        merge = {"reduce": self._reduction, "scan": _scan, "dot": self._product, "attention": self._product}
        merged = merge.get(stage.kind, _inlined)(_storing(kernel, stage, found[0]) if is_kept else kernel, stage)
        return merged and replace(merged, names=[stage.name, *kernel.names])

    def _reduction(self, kernel: Kernel, stage: Stage) -> Kernel | None:
        load, own = kernel.loads_of(stage)[0], Kernel.of(stage)
        outer = [one for one in kernel.outer if one in load.vars]
        inner = kernel.inner or [one for one in kernel.outer if one not in outer]
        if load.args[1] is not TRUE or kernel.product or parts(kernel.values, "scan") or load.vars != set(outer):
            return None
        if stage.is_merge and inner:
            return None
        if count(outer) != stage.buffers[0].elements or (kernel.inner and outer != kernel.outer):
            return None
        merged = replace(kernel, outer=outer, inner=inner or own.inner)
        if inner and (merged.is_along_rows() != own.is_along_rows() or count(inner) > 4 * self.chip.resident):
            return None
        is_alike = [one.extent for one in merged.inner] == [one.extent for one in own.inner]
        names = dict(zip(own.inner, merged.inner, strict=False))

        def shared(part: Expr) -> Expr:
            return rebound(part, merged.inner, names) if part.op == "reduce" and is_alike and inner else part

        return _inlined(merged, replace(stage, values=transformed(stage.values, shared)), stage)

    def _product(self, kernel: Kernel, stage: Stage) -> Kernel | None:
        load = kernel.loads_of(stage)[0]
        # A product cannot be masked, so the places that the mask guards must exist.
        pairs = zip(load.args[2:], load.args[0].shape, strict=True)
        guarded = [(at, size) for at, size in pairs if any(_guards(one, at) for one in conjuncts(load.args[1]))]
        is_inside = all(is_nonnegative(at) and is_below(at, size) for at, size in guarded)
        reductions = parts(kernel.values, "reduce", "scan")
        if kernel.product or not is_inside or any(list(one.bound) != kernel.inner for one in reductions):
            return None
        is_plain = not kernel.inner and load.vars <= set(kernel.outer)
        tiles = count({*kernel.outer, *kernel.inner}) / (128 * 64)
        if tiles < 2 * self.chip.processors <= load.args[0].elements / (128 * 64 * 4):  # pooled into too few programs
            return None
        if not is_plain and (not self.schedule.fuse_reductions or _is_deep(Kernel.of(stage))):
            return None
        unmasked = make("load", (load.args[0], TRUE, *load.args[2:]), load.dtype)
        merged = kernel.changed(lambda part: stage.inlined(unmasked) if part is load else part)
        product = merged.product
        layout = product and product.layout(merged.outer, merged.inner)
        if not product or not layout or _is_narrowed(product, layout.rows, layout.columns, Kernel.of(stage)):
            return None
        return (
            merged
            if count(merged.inner) * (layout.run if layout.columns == merged.inner else 1) <= WIDEST_PRODUCT
            else None
        )


def _beside(kernel: Kernel, stage: Stage) -> Kernel | None:
    """The kernel with another reduction along the same rows of the same tensor, so that these are read once."""
    own, roots = Kernel.of(stage), (stage, kernel.root)
    if any(one.kind != "reduce" or one.is_pinned or one.is_merge or one.valid is not TRUE for one in roots):
        return None
    extents = [[[one.extent for one in some] for some in (each.outer, each.inner)] for each in (own, kernel)]
    if extents[0] != extents[1] or own.is_constant != kernel.is_constant or kernel.product:
        return None
    outer, inner = dict(zip(own.outer, kernel.outer, strict=True)), dict(zip(own.inner, kernel.inner, strict=True))
    own = own.changed(lambda part: rebound(part, kernel.inner, inner) if part.op == "reduce" else part)
    stores = [Store(substitute(store.place, outer), substitute(store.value, outer)) for store in own.stores]
    shared = {*loads(*kernel.values)} & {*loads(*(store.value for store in stores))}
    if not any(load.vars == {*kernel.outer, *kernel.inner} for load in shared):
        return None
    return replace(kernel, stores=[*stores, *kernel.stores], names=[stage.name, *kernel.names])


def _is_deep(alone: Kernel) -> bool:
    """Whether a product takes so much longer than storing its result that it must keep its best tile."""
    own = alone.product
    assert own is not None
    depth = count(own.expr.bound) * (1 if own.kind.method == "plain" else 3)
    return own.expr.op == "attention" or (not own.kind.is_convolution and depth > _DEEP)


def _guards(condition: Expr, index: Expr) -> bool:
    return not condition.vars or not index.vars or not condition.vars.isdisjoint(index.vars)


def _is_narrowed(product: Product, rows: list[Expr], columns: list[Expr], alone: Kernel) -> bool:
    """Whether fusion would leave a side of the tile much shorter than it could be."""
    own = alone.product
    assert own is not None
    return count(columns) < min(product.kind.channels, 64) or count(rows) < min(count(own.rows), 64)


def _is_cheap(stage: Stage, readers: list[Kernel]) -> bool:
    large = [load for load in loads(*stage.values) if 4 * load.args[0].elements > stage.buffers[0].elements]
    is_epilogue = any(load.args[0].stage and _can_host(load.args[0].stage) for load in large)
    if len(large) > 1 or is_epilogue or _operations(stage.values) > _CHEAP:
        return False
    return not any(_is_operand(load, kernel) for kernel in readers for load in kernel.loads_of(stage))


def _can_host(stage: Stage) -> bool:
    return not stage.is_pinned and stage.kind != "reduce"


def _operations(values: Sequence[Expr]) -> int:
    weights = {"call": 6, "/": 4, "load": 1, "+": 1, "-": 1, "*": 1, "where": 1}
    return sum(weights.get(part.op, 0) for part in walk(*values))


def _is_operand(load: Expr, kernel: Kernel) -> bool:
    return load in loads(*parts(kernel.values, "dot", "attention"))


def _inlined(kernel: Kernel, stage: Stage, original: Stage | None = None) -> Kernel:
    def inline(part: Expr) -> Expr:
        return stage.inlined(part) if part.op == "load" and part.args[0].stage is (original or stage) else part

    return kernel.changed(inline)


def _covers(kernel: Kernel, stage: Stage, load: Expr) -> bool:
    """Whether the kernel reads every element of the buffer, and each in one program only."""
    buffer, mask, *index = load.args
    if kernel.root.covers is buffer:
        return load.vars <= {*kernel.outer, *kernel.inner}
    pairs = zip(index, buffer.shape, strict=True)
    is_whole = all(at.extent is size if at.op == "var" else at is ZERO and size.value == 1 for at, size in pairs)
    is_once = len(set(free(index))) == len(free(index))
    is_everywhere = load.vars in ({*kernel.outer}, {*kernel.outer, *kernel.inner}) or stage.kind == "reduce"
    return mask is TRUE and is_whole and is_once and is_everywhere


def _storing(kernel: Kernel, stage: Stage, load: Expr) -> Kernel:
    _, mask, *index = load.args
    valid = all_of([mask, kernel.root.valid]) if kernel.root.covers is load.args[0] else mask
    stores = [
        Store(make("load", (buffer, valid, *index), buffer.dtype), make("load", (buffer, mask, *index), buffer.dtype))
        for buffer in stage.buffers
    ]
    return replace(kernel, stores=[*stores, *kernel.stores])


def _scan(kernel: Kernel, stage: Stage) -> Kernel | None:
    """The reader may run along the scan in either direction, and may start before it."""
    load, (scan,) = kernel.loads_of(stage)[0], parts(stage.values, "scan")
    dim = stage.index.index(scan.args[1])
    position, others = load.args[2 + dim], [at for other, at in enumerate(load.args[2:]) if other != dim]
    if kernel.inner or kernel.product or len(position.vars) != 1 or not position.vars <= set(kernel.outer):
        return None
    (along,) = position.vars
    is_forward = not (position - along).vars
    first = substitute(position, {along: ZERO if is_forward else along.extent - 1})
    if (position + along).vars and not is_forward or first.op != "const" or first.value > 0:
        return None
    if any(along in at.vars for at in others):
        return None
    reached = [position >= 0, position < scan.args[1].extent]
    valid = all_of([*reached, *(one for one in conjuncts(load.args[1]) if along not in one.vars)])

    def inline(part: Expr) -> Expr:
        if part is not load:
            return part
        kind, _, element = stage.inlined(make("load", (load.args[0], valid, *load.args[2:]), load.dtype)).args
        return make("scan", (kind, position, where(valid, element, int(kind == "prod"))), scan.dtype)

    return replace(kernel.changed(inline), outer=[one for one in kernel.outer if one is not along], inner=[along])
