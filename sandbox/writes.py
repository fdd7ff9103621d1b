"""Finds which tensors a call changes. Exported packages carry a copy, so it imports nothing of the project."""

from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


class Writes(TorchDispatchMode):
    """Version counters alone miss writes through `.data`, by `_foreach` operators, and to running statistics."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        # Holding the storages keeps their addresses from being reused.
        self._before = [(tensor, tensor._version, tensor.untyped_storage()) for tensor in tensors]
        self._written: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, kwargs = func._schema, kwargs or {}
        given = dict(zip((one.name for one in schema.arguments), args, strict=False)) | kwargs
        names = [one.name for one in schema.arguments if one.alias_info and one.alias_info.is_write]
        if torch.Tag.inplace_view in func.tags:  # changes one tensor's shape, and no data
            names = []
        if "batch_norm" in schema.name and given.get("training"):  # the schemas do not say so
            names += ["running_mean", "running_var"]
        for value in pytree.tree_leaves([given.get(name) for name in names]):
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                self._written.add(value.untyped_storage()._cdata)
        return func(*args, **kwargs)

    def places(self) -> list[int]:
        return [
            at
            for at, (tensor, version, storage) in enumerate(self._before)
            if tensor._version != version
            or storage._cdata in self._written
            or storage._cdata != tensor.untyped_storage()._cdata
        ]
