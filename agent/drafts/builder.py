"""What the rule for an operator works with: sizes, broadcasting, reshapes, and stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agent.drafts.chip import Chip
from agent.drafts.ir.expr import ONE, ZERO, Expr, Like, const, product
from agent.drafts.ir.index import hint, ravel, unravel
from agent.drafts.ir.sizes import Sizes
from agent.drafts.ir.stages import Buffer, Index, Shape, Stage, Value, loads, plain_load, variables
from agent.drafts.schedule import Schedule
from sandbox.records import Precision


@dataclass
class Builder:
    """`name`, `dtype` and `hints` describe the result of the node at hand.

    `used` says which of several results are read. `followers` are the next ops downstream that are not elementwise.
    `products` has each matrix product's operands, and `softmaxes` a softmax's input and result, by its sum.
    """

    sizes: Sizes
    chip: Chip
    schedule: Schedule
    precision: Precision
    stages: list[Stage] = field(default_factory=list)
    name: str = ""
    dtype: str = "float32"
    hints: list[int] = field(default_factory=list)
    used: set[int] = field(default_factory=set)
    followers: list[str] = field(default_factory=list)
    products: dict[Buffer, tuple[Value, Value]] = field(default_factory=dict)
    softmaxes: dict[Buffer, tuple[Value, Value]] = field(default_factory=dict)

    def value(self, shape: Sequence[Like], at: Callable[[Index], Expr], dtype: str | None = None) -> Value:
        return Value(self.name, tuple(self.sizes.named(size, "SIZE") for size in shape), dtype or self.dtype, at)

    def stage(self, index: Index, results: Sequence[tuple[str, Expr, str]], pinned: bool = False) -> list[Value]:
        """Each result is a name, a value and the type to store it as."""
        shape = tuple(ONE if position is ZERO else position.extent for position in index)
        stage = Stage(list(index), [value for _, value, _ in results], is_pinned=pinned)
        is_constant = all(load.args[0].is_constant for load in loads(*stage.values))
        stage.buffers = [Buffer(name, shape, dtype, None, stage, is_constant) for name, _, dtype in results]
        self.stages.append(stage)
        return [Value.of(buffer) for buffer in stage.buffers]

    def staged(self, x: Value, pinned: bool = False) -> Value:
        index = variables(x.shape)
        return self.stage(index, [(x.name, x.at(index), x.dtype)], pinned)[0]

    def shared(self, x: Value) -> Value:
        """For a value that is read more than once. Fusion decides whether to store it or compute it again."""
        element = x.element()
        return x if plain_load(element) or not loads(element) else self.staged(x)

    def stored(self, x: Value) -> Value:
        """The value as a view of memory."""
        load = plain_load(x.element())
        if load is None or load.args[0].dtype != x.dtype:
            return self.staged(x, pinned=True)
        if load.args[0].stage:
            load.args[0].stage.is_pinned = True
        return x

    def common_shape(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes), default=0)
        result = []
        for sizes in zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            largest = max(sizes, key=lambda size: (hint(size), size is not ONE))
            for size in sizes:
                if hint(size) == hint(largest) and size is not ONE:
                    largest = self.sizes.same(largest, size)
            result.append(largest)
        return tuple(result)

    def expand(self, x: Value, shape: Shape) -> Value:
        repeats = []
        for own, size in zip(x.shape, shape[len(shape) - x.rank :], strict=True):
            repeats.append(own is ONE or hint(own) != hint(size))
            self.sizes.same(own, ONE if repeats[-1] else size)

        def source(index: Index) -> Index:
            trailing = index[len(shape) - x.rank :]
            return [ZERO if is_repeated else position for is_repeated, position in zip(repeats, trailing, strict=True)]

        return x.view(shape, source)

    def map(self, function: Callable[..., Expr], *operands: Value | Like, dtype: str | None = None) -> Value:
        """Applies a function to the elements of tensors, which are broadcast, and to numbers."""
        shape = self.common_shape(*(one.shape for one in operands if isinstance(one, Value)))
        spread = [self.expand(one, shape) if isinstance(one, Value) else const(one) for one in operands]

        def at(index: Index) -> Expr:
            return function(*(one.at(index) if isinstance(one, Value) else one for one in spread))

        return self.value(shape, at, dtype)

    def reshape(self, x: Value, sizes: Sequence[Like]) -> Value:
        """Dimensions that stay at either end keep their index, and the rest go through one flat offset."""
        shape = tuple(self.sizes.named(size, "SIZE") for size in sizes)
        old, new = ([at for at, size in enumerate(some) if size is not ONE] for some in (x.shape, shape))
        kept = {}
        for end in (0, -1):
            while old and new and x.shape[old[end]] is shape[new[end]]:
                kept[old.pop(end)] = new.pop(end)
        if len(old) == 1 and len(new) == 2:
            self.sizes.factor(x.shape[old[0]], shape[new[0]], shape[new[1]])
        elif len(old) == 2 and len(new) == 1:
            self.sizes.factor(shape[new[0]], x.shape[old[0]], x.shape[old[1]])

        def source(index: Index) -> Index:
            flat = ravel([index[at] for at in new], [shape[at] for at in new])
            found = dict(zip(old, unravel(flat, [x.shape[at] for at in old]), strict=True))
            return [index[kept[at]] if at in kept else found.get(at, ZERO) for at in range(x.rank)]

        return x.view(shape, source)

    def flatten(self, x: Value, start: int, end: int) -> Value:
        return self.reshape(x, [*x.shape[:start], product(x.shape[start:end]), *x.shape[end:]])


def permuted(x: Value, order: Sequence[int]) -> Value:
    order = [dim % x.rank for dim in order]
    return x.view([x.shape[dim] for dim in order], lambda index: [index[order.index(dim)] for dim in range(x.rank)])


def along(x: Value, dim: int, size: Like, position: Callable[[Expr], Expr]) -> Value:
    """A view that differs from `x` in one dimension."""
    shape = [*x.shape[:dim], size, *x.shape[dim + 1 :]]
    return x.view(shape, lambda index: [*index[:dim], position(index[dim]), *index[dim + 1 :]])


def with_axes(x: Value, dims: Sequence[int]) -> Value:
    """With dimensions of size 1 at these places of the result."""
    sizes = iter(x.shape)
    shape = [ONE if dim in dims else next(sizes) for dim in range(x.rank + len(dims))]
    return x.view(shape, lambda index: [position for dim, position in enumerate(index) if dim not in dims])


def without_axes(x: Value, dims: Sequence[int]) -> Value:
    def source(index: Index) -> Index:
        positions = iter(index)
        return [ZERO if dim in dims else next(positions) for dim in range(x.rank)]

    return x.view([size for dim, size in enumerate(x.shape) if dim not in dims], source)
