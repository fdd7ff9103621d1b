"""The user's reference code: its modules and inputs, made on the device in use."""

import contextlib
import copy
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from sandbox.faults import Unusable
from sandbox.judge.declared_inputs import make_arguments
from sandbox.placement import Placement
from sandbox.programs import format_error, import_program, seed_everything, settle_module, write_program
from sandbox.records import Policy, Problem, Workload
from sandbox.tensors import loose_tensors, map_tensors

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_AUTOCAST = torch.autocast.__init__


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


class Reference:
    def __init__(self, problem: Problem, policy: Policy, device: torch.device, folder: Path) -> None:
        self.program, self.device, self._stored = problem.reference, device, problem.stored
        self.had_dropout = False
        self.needs_placement = False
        self._dtype = getattr(torch, policy.dtype) if policy.dtype else None
        # Kept for as long as the reference lives, since tracing and tracebacks read its file.
        self._folder = Path(tempfile.mkdtemp(dir=folder, prefix="reference_"))
        weakref.finalize(self, _forget, self._folder)
        loaded = set(sys.modules)
        try:
            with self.blamed("cannot be imported"), Placement(device, default=False):
                self.module = import_program(write_program(self.program, self._folder), self._folder.name)
        finally:
            # Another problem may have siblings of the same names.
            for name in set(sys.modules) - loaded - {self._folder.name}:
                if str(getattr(sys.modules[name], "__file__", "")).startswith(str(self._folder)):
                    del sys.modules[name]
        self.operator = problem.declared_operator or ("Model" if hasattr(self.module, "Model") else "run")
        self.is_module = self.operator == "Model"
        if problem.declared_operator and not callable(getattr(self.module, self.operator, None)):
            raise Unusable(f"{self.operator} in {self.program.filename} is no function.")
        if not problem.declared_operator and not {"get_inputs", self.operator} <= vars(self.module).keys():
            raise Unusable(
                f"{self.program.filename} is no problem: it must define get_inputs(), and Model or run(). "
                "For a plain function, write FILE:FUNCTION and give its arguments with --input."
            )

    @contextlib.contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Unusable, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            lines = format_error(error, self._folder).strip().splitlines()
            places = [line.strip() for line in lines if line.startswith(f'  File "{self.program.filename}"')]
            where = f" ({places[-1].removeprefix('File ')})" if places else ""
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:400]}"
            advice = f"Mend {self.program.filename}"
            if isinstance(error, ModuleNotFoundError):
                advice = f"Install that package for {sys.executable}, or choose another interpreter with --python"
            raise Unusable(f"The reference {what}: {cause}{where}. {advice}.") from error

    def build(self, workload: Workload, seed: int, device: torch.device) -> tuple[list[Any], nn.Module]:
        """The constructor's arguments, and the module made from them right after `seed` was set."""
        if not self.is_module:
            return [], _Function(getattr(self.module, self.operator))
        with self.blamed("cannot be built"), Placement(device):
            seed_everything(seed + 1)
            make_init = getattr(self.module, "get_init_inputs", list)
            init = list(self._settle(make_init(**workload.init) or [], device))
            seed_everything(seed)
            model = self.module.Model(*copy.deepcopy(init))
            self.had_dropout |= settle_module(model, device, self._dtype)
        return init, model

    def draw(self, workload: Workload, seed: int, device: torch.device) -> list[Any]:
        with self.blamed("cannot make its inputs"), Placement(device):
            seed_everything(seed)
            if (declared := workload.declared) is None:
                inputs = self.module.get_inputs(**workload.inputs)
            else:
                maker = getattr(self.module, declared.maker) if declared.maker else None
                inputs = make_arguments(declared, device, self._stored, maker)
            return list(self._settle([inputs] if isinstance(inputs, torch.Tensor) else inputs, device))

    @contextlib.contextmanager
    def running(self, device: torch.device, probe: bool = False) -> Iterator[None]:
        """The surroundings of a forward call. A probe finds out which of them later calls can do without."""

        def no_dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
            if probe and training and p > 0:
                self.had_dropout = True
            return input

        placement = Placement(device, default=device.type == "meta")
        with contextlib.ExitStack() as stack:
            if probe or self.had_dropout:
                for name in _DROPOUTS:
                    stack.enter_context(mock.patch.object(nn.functional, name, no_dropout))
            if probe or self.needs_placement or device.type == "cpu" != self.device.type:
                stack.enter_context(placement)
            if device.type == "meta":
                stack.enter_context(mock.patch.object(torch.autocast, "__init__", _autocast_without_data))
            yield
        self.needs_placement |= bool(placement.named - {self.device.type})

    def _settle(self, values: Any, device: torch.device) -> Any:
        def settle(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach().to(device, self._dtype if tensor.is_floating_point() else None)

        return map_tensors(settle, values)


def _autocast_without_data(autocast: torch.autocast, device_type: str, *args: Any, **kwargs: Any) -> None:
    """Code that passes on `x.device.type` would name the meta device, which autocast refuses."""
    _AUTOCAST(autocast, "cpu" if device_type == "meta" else device_type, *args, **kwargs)


def _forget(folder: Path) -> None:
    sys.modules.pop(folder.name, None)
    shutil.rmtree(folder, ignore_errors=True)


def state_of(model: nn.Module) -> dict[str, torch.Tensor]:
    saved = {name: value for name, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    return loose_tensors(model) | saved
