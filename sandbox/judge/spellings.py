"""Spells out torch functions whose own operators would hide a simple structure from the tracer."""

import inspect
from typing import Any

import torch
from torch import nn

_EMBEDDING_BAG = nn.functional.embedding_bag
_SCALED = {"addcmul": "value", "addcdiv": "value"}


def for_each(name: str, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """`torch._foreach_NAME`, as a call for each tensor."""
    method = torch.linalg.vector_norm if name == "norm" else getattr(torch.Tensor, name)
    if (scale := _SCALED.get(name.rstrip("_"))) and len(args) > 3:
        args, kwargs = args[:3], kwargs | {scale: args[3]}
    count = len(next(one for one in args if isinstance(one, list | tuple)))

    def item(value: Any, at: int) -> Any:
        return value[at] if isinstance(value, list | tuple) else value

    return [
        method(*(item(one, at) for one in args), **{key: item(one, at) for key, one in kwargs.items()})
        for at in range(count)
    ]


def embedding_bag(*args: Any, **kwargs: Any) -> Any:
    """Bags of one length are a lookup and a reduction. Torch would flatten them, and make offsets."""
    bound = inspect.signature(_EMBEDDING_BAG).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if given["input"].dim() != 2 or given["max_norm"] is not None or given["padding_idx"] is not None:
        return _EMBEDDING_BAG(*args, **kwargs)
    rows = nn.functional.embedding(given["input"], given["weight"])
    if given["per_sample_weights"] is not None:
        rows = rows * given["per_sample_weights"].unsqueeze(-1)
    return rows.amax(1) if given["mode"] == "max" else getattr(rows, given["mode"])(1)
