"""Finds a workload's shapes, bytes and FLOPs, without allocating its tensors where the reference allows."""

import dataclasses
import inspect
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from sandbox.devices.base import Device
from sandbox.faults import Unusable
from sandbox.judge.precision import tf32_operands
from sandbox.judge.reference import Reference, state_of
from sandbox.records import Precision, Value, Workload, WorkloadInfo
from sandbox.tensors import Parcel, byte_size, distinct_tensors, dtype_name, results_in, storage_id, tensors_in
from sandbox.writes import Writes

META = torch.device("meta")
MAX_HOST_BYTES = 2 << 30
# Inputs and outputs exist in float64 and in their own type in the judge, and twice more for the runner.
MEMORY_FACTOR = 4
# The interpreter spends about 1.5 ms on each program, so what counts is the number of elements.
MAX_ELEMENTS = 1 << 18

_NEEDS_VALUES = re.compile(r"meta|data.(in)?dependent|repeat_interleave", re.IGNORECASE)


@dataclass
class Case:
    """A workload that has been surveyed. `flops` is by arithmetic unit; `packed` holds its arguments without data.

    An outline is all that is known of a workload whose reference needs values, and that cannot be run here.
    `operations` and `thin_sizes` count the reference's steps and the dimensions below 3 in their results.
    `omitted` holds the defaults of the reference's parameters that the workload does not pass.
    """

    reference: Reference
    workload: Workload
    info: WorkloadInfo
    elements: int
    flops: dict[str, int]
    packed: str
    varied_inputs: tuple[int, ...]
    mutable_inputs: list[int]
    returned_inputs: list[int]
    aliases: list[int]
    input_elements: int = 0
    operations: int = 0
    thin_sizes: int = 0
    is_outline: bool = False
    output_keys: tuple[str, ...] = ()
    shares_outputs: bool = False
    omitted: dict[str, str] = dataclasses.field(default_factory=dict)


class _FlopCount(TorchDispatchMode):
    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self.flops: Counter[str] = Counter()
        self.largest = self.operations = self.thin_sizes = 0
        self._precision = precision

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func.overloadpacket):
            unit = "tf32" if tf32_operands(func, args, self._precision) else dtype_name(tensors_in(args)[0].dtype)
            self.flops[unit] += count(*args, **(kwargs or {}), out_val=result)
        tensors = tensors_in(result)
        self.largest = max([self.largest, *(tensor.numel() for tensor in tensors)])
        self.operations += 1
        self.thin_sizes += sum(size < 3 for tensor in tensors for size in tensor.shape)
        return result


def survey(reference: Reference, workload: Workload, precision: Precision, device: Device | None) -> Case:
    """Falls back on real tensors on `device` for a reference that needs values, or if they do not fit on an outline."""
    try:
        return survey_on(reference, workload, precision, META)
    except Unusable as error:
        try:
            outline = _outline(reference, workload)
        except Unusable:
            outline = None
        if device is None or workload.skip or (outline and not _fits(outline, device)):
            if outline and _NEEDS_VALUES.search(str(error.__cause__)):
                return outline
            raise error from None
    return survey_on(reference, workload, precision, device.torch_device)


def _fits(outline: Case, device: Device) -> bool:
    if device.accelerated:
        return MEMORY_FACTOR * outline.info.bytes <= device.memory()[1]
    # Declared workloads come in dozens, too many to run only for their outputs' shapes.
    return outline.elements <= MAX_ELEMENTS if outline.workload.declared else outline.info.bytes <= MAX_HOST_BYTES


def _outline(reference: Reference, workload: Workload) -> Case:
    """From the arguments alone. A maker may need values too, so its tensors are taken as they are declared."""
    declared, drawn = workload.declared, workload
    if declared and declared.maker:
        stand_ins = [
            dataclasses.replace(one, kind="random" if one.shape else "value") if one.kind == "custom" else one
            for one in declared.arguments
        ]
        drawn = dataclasses.replace(workload, declared=dataclasses.replace(declared, arguments=stand_ins, maker=None))
    (init, model), arguments = reference.build(workload, 0, META), reference.draw(drawn, 0, META)
    held = [*distinct_tensors(arguments), *state_of(model).values()]
    info = dataclasses.replace(
        _info(workload, init, model, arguments), outputs=declared.outputs if declared else [], bytes=_bytes(held)
    )
    elements, packed = _elements(held), _packed(init, arguments)
    return Case(reference, workload, info, elements, {}, packed, (), [], [], [], elements, is_outline=True)


def survey_on(reference: Reference, workload: Workload, precision: Precision, device: torch.device) -> Case:
    init, model = reference.build(workload, 0, device)
    arguments = reference.draw(workload, 0, device)
    packed = _packed(init, arguments)
    inputs, state = distinct_tensors(arguments), state_of(model)
    count, writes = _FlopCount(precision), Writes(inputs)
    with reference.blamed("does not run"), reference.running(device, probe=True), count, writes:
        results = results_in(whole := model(*arguments))
    if not all(isinstance(result, torch.Tensor) for result in results):
        raise Unusable("The reference must return tensors or numbers, alone or in tuples, lists and dicts.")
    mutable = writes.places()
    returned = [at for at in mutable if storage_id(inputs[at]) not in map(storage_id, results)]
    results += [inputs[at] for at in returned]
    if not results:
        raise Unusable("The reference returns nothing and changes no input, so there is nothing to compare.")
    held = [*inputs, *state.values()]
    outputs = [_value(f"output{at}", result) for at, result in enumerate(results)]
    info = _info(workload, init, model, arguments)
    return Case(
        reference,
        workload,
        dataclasses.replace(info, outputs=outputs, bytes=_bytes([*held, *results]), flops=count.flops.total()),
        elements=max(_elements([*held, *results]), count.largest),
        flops=dict(count.flops),
        packed=packed,
        varied_inputs=_varied_inputs(workload, info, arguments),
        mutable_inputs=mutable,
        returned_inputs=returned,
        aliases=[at for at, result in enumerate(results) if storage_id(result) in map(storage_id, inputs)],
        input_elements=_elements(held),
        operations=count.operations,
        thin_sizes=count.thin_sizes,
        output_keys=tuple(map(str, whole)) if isinstance(whole, dict) else (),
        shares_outputs=len(set(map(storage_id, results))) < len(results),
        omitted={one.name: repr(one.default) for one in _parameters(model)[len(arguments) :]},
    )


def _info(workload: Workload, init: list[Any], model: nn.Module, arguments: list[Any]) -> WorkloadInfo:
    return WorkloadInfo(
        name=workload.name,
        inputs=list(map(_value, argument_names(model, len(arguments)), arguments)),
        init=plain(init),
        state=[_value(name, tensor) for name, tensor in state_of(model).items()],
        attributes=_attributes(model),
        timed=workload.timed,
    )


def _packed(init: list[Any], arguments: list[Any]) -> str:
    try:
        return Parcel().pack((init, arguments))
    except Exception as error:
        raise Unusable(f"The reference's arguments must be tensors and plain values: {error}.") from None


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(map(byte_size, tensors))


def _elements(tensors: list[torch.Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)


def _varied_inputs(workload: Workload, info: WorkloadInfo, values: list[Any]) -> tuple[int, ...]:
    # A definition's names for its inputs need not be those of its function's parameters.
    names = [one.name for one in workload.declared.arguments] if workload.declared else [v.name for v in info.inputs]
    arguments, inputs = dict(zip(names, values, strict=True)), distinct_tensors(values)
    if unknown := set(workload.fixed_inputs) - arguments.keys():
        raise Unusable(
            f"The fixed input {min(unknown)!r} is none of the reference's arguments: {', '.join(arguments)}."
        )
    fixed = set(map(id, tensors_in([arguments[name] for name in workload.fixed_inputs])))
    return tuple(at for at, tensor in enumerate(inputs) if can_vary(tensor) and id(tensor) not in fixed)


def can_vary(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize > 1


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except ValueError:  # a built-in function, such as torch.relu
        return []
    return [item for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]


def argument_names(model: nn.Module, count: int) -> list[str]:
    names = [item.name for item in _parameters(model)]
    return [*names, *(f"arg{at}" for at in range(len(names), count))][:count]


def plain(value: Any) -> Any:
    """The value as JSON can hold it."""
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape), "dtype": dtype_name(value.dtype)}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    return value if isinstance(value, bool | int | float | str | None) else str(value)


def _value(name: str, value: Any) -> Value:
    return Value(name, **plain(value)) if isinstance(value, torch.Tensor) else Value(name, value=plain(value))


def _attributes(model: nn.Module) -> dict[str, Any]:
    return {
        f"{prefix}.{name}".lstrip("."): plain(value)
        for prefix, part in model.named_modules()
        for name, value in vars(part).items()
        if not name.startswith("_") and isinstance(value, bool | int | float | str | list | tuple)
    }
