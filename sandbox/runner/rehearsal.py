"""Calls a candidate on tensors that have shapes and no data, to compile its launches at their real sizes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sandbox.faults import violation
from sandbox.runner import operators
from sandbox.runner.candidate import Candidate
from sandbox.tensors import Slot, results_in, storage_id, tensors_in, unpack

META = torch.device("meta")


class _Lineage(TorchDispatchMode):
    """Notes which tensors torch computed from the inputs. It holds on to them, which without data costs nothing."""

    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self._held = {storage_id(tensor): tensor for tensor in inputs}
        self.computed: dict[int, str] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        read = [key for key in map(storage_id, tensors_in((args, kwargs))) if key in self._held]
        if read and name not in operators.READ_NO_DATA:
            own = (
                name
                if func.namespace == "aten" and operators.body_of(func) is None and operators.computes(func)
                else None
            )
            culprit = next((self.computed[key] for key in read if key in self.computed), own)
            for tensor in tensors_in(result):
                self._held[storage_id(tensor)] = tensor
                self.computed |= {storage_id(tensor): culprit} if culprit else {}
        return result


def rehearse(
    load: Callable[[], Candidate], packed: str, forms: list[Any], omitted: dict[str, str], allow_library: bool
) -> None:
    """Also catches a fallback to torch at sizes that cannot be run. Host code that needs data raises."""

    def blank(slot: Slot) -> torch.Tensor:
        return torch.empty_strided(slot.shape, slot.stride, dtype=slot.dtype, device=META)

    init, arguments = unpack(packed, blank)
    outputs = [Slot(0, tuple(shape), (), getattr(torch, dtype)) for shape, dtype in forms]
    candidate = load()
    candidate.build(init, len(arguments), len(outputs), omitted)
    with _Lineage(tensors_in(arguments)) as lineage, candidate.calling():
        returned = candidate(arguments, outputs)
    for result in tensors_in(results_in(returned)):
        if not allow_library and (name := lineage.computed.get(storage_id(result))):
            shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors_in(arguments))
            raise violation("torch-compute", f"torch's {name} computes an output, for inputs of shape {shapes}")
