"""Imports a kernel's file and builds what it defines."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sandbox.faults import Failure
from sandbox.placement import Placement
from sandbox.programs import import_program, settle_module
from sandbox.runner.disguise import Disguise
from sandbox.tensors import Slot, loose_tensors


class Candidate:
    def __init__(
        self, path: Path, entry: str, device: torch.device, dtype: torch.dtype | None, disguise: torch.device | None
    ) -> None:
        """`disguise` is the device that host code is told it has, where that is not at hand."""
        self._device, self._dtype, self._entry = device, dtype, entry
        self._disguise = disguise
        sys.path.append(str(path.parent))
        with self._placement(default=False):
            module = import_program(path, "candidate")
        if not callable(getattr(module, entry, None)):
            names = [name for name, item in vars(module).items() if getattr(item, "__module__", "") == "candidate"]
            raise Failure("error", f"MissingEntry: the file defines no {entry}, only: {', '.join(names)}", "import")
        self._definition: Callable[..., Any] = getattr(module, entry)
        self._built = self._definition
        self._takes_outputs = False
        self._loaded: set[str] = set()

    def build(self, init: list[Any], arguments: int, outputs: int, omitted: dict[str, str]) -> None:
        if self._entry == "ModelNew":
            takes_nothing = getattr(self._definition, "__init__", None) is nn.Module.__init__
            _check_signature((lambda: None) if takes_nothing else self._definition, len(init), "ModelNew")
            self._built = self._definition  # frees the last workload's weights first
            with self._placement(default=True):
                self._built = self._definition(*init)
        if isinstance(self._built, nn.Module):
            settle_module(self._built, self._device, self._dtype)
            _check_defaults(self._built.forward, arguments, omitted, "forward")
            _check_signature(self._built.forward, arguments, "forward")
        else:
            _check_defaults(self._built, arguments, omitted, self._entry)
            self._takes_outputs = not _accepts(self._built, arguments) and _accepts(self._built, arguments + outputs)
            _check_signature(self._built, arguments + outputs * self._takes_outputs, self._entry)

    def weights(self) -> list[torch.Tensor]:
        """Those that were loaded from the reference. Any other tensor that the module holds may be a workspace."""
        if not isinstance(self._built, nn.Module):
            return []
        held = loose_tensors(self._built) | self._built.state_dict(keep_vars=True)
        return [held[name] for name in self._loaded & held.keys()]

    def load_state(self, state: dict[str, torch.Tensor]) -> list[str]:
        """Loads by name, as a checkpoint is loaded. Returns the names that found no place."""
        if not isinstance(self._built, nn.Module):
            return list(state)
        self._loaded, loose = set(state), loose_tensors(self._built)
        for name in loose.keys() & state.keys():
            if loose[name].shape == state[name].shape:
                loose[name].copy_(state[name])
        saved = {name: tensor.clone() for name, tensor in state.items() if name not in loose}
        return list(self._built.load_state_dict(saved, strict=False).unexpected_keys)

    def calling(self) -> AbstractContextManager[Any]:
        return (
            Disguise(self._device, False, self._disguise, is_call=True) if self._disguise else contextlib.nullcontext()
        )

    def __call__(self, arguments: list[Any], outputs: list[Slot]) -> Any:
        if not self._takes_outputs:
            return self._built(*arguments)
        destinations = [torch.empty(slot.shape, dtype=slot.dtype, device=self._device) for slot in outputs]
        self._built(*arguments, *destinations)
        return destinations

    def _placement(self, default: bool) -> Placement:
        return Disguise(self._device, default, self._disguise) if self._disguise else Placement(self._device, default)


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _check_defaults(function: Callable[..., Any], count: int, omitted: dict[str, str], name: str) -> None:
    """Such a parameter would otherwise be taken for an output's. `out=None` does stand for one."""
    if _accepts(function, count):
        return
    for one in list(inspect.signature(function).parameters.values())[count:]:
        if one.name in omitted.keys() - {"out", "output"} and one.default is one.empty:
            told = f"the workload does not pass `{one.name}`, so {name} must take `{one.name}={omitted[one.name]}`"
            raise Failure("error", f"MissingDefault: {told}, as the reference does", "build")


def _check_signature(function: Callable[..., Any], count: int, name: str) -> None:
    if not _accepts(function, count):
        raise Failure(
            "error",
            f"WrongOperator: {name}({', '.join(inspect.signature(function).parameters)}) does not take the {count} "
            f"argument{'s' * (count != 1)} that the reference takes, so the kernel looks written for another operator",
            "build",
        )
