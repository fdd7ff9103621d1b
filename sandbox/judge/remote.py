"""Calls the candidate in its runner as if it were a local module."""

import dataclasses
import math
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import torch

from sandbox.devices.base import Arena, Device
from sandbox.faults import violation
from sandbox.judge.child import Child
from sandbox.judge.reference import state_of
from sandbox.judge.subject import Subject
from sandbox.judge.survey import Case
from sandbox.records import KernelFacts, Tuned, Value
from sandbox.runner.calls import MAX_SHIFT
from sandbox.stopwatch import TICK_MS
from sandbox.tensors import ALIGNMENT, Parcel

_SPARE_BYTES = 1 << 20
_SLOWEST_PACE = 4
_CASE_FIELDS = ("mutable_inputs", "returned_inputs", "aliases", "output_keys", "shares_outputs")


@dataclass(frozen=True)
class Nothing:
    pass


@dataclass(frozen=True)
class Facts:
    kernels: list[KernelFacts]
    tuned: list[Tuned]


@dataclass(frozen=True)
class Claim:
    """What the runner says of a call. The candidate shares that process, so none of it is taken on trust."""

    ms: float
    host_ms: float
    peak_memory: int


@dataclass(frozen=True)
class Review:
    launched: list[str]
    kernel_ms: dict[str, float]
    contiguous: list[bool]
    not_from_kernel: list[int] = field(default_factory=list)
    launches: int = 0


@dataclass(frozen=True)
class _Loaded:
    missing: list[str]


@dataclass(frozen=True)
class Call:
    results: list[torch.Tensor]
    claim: Claim
    review: Review
    wall_ms: float


def returned_values(case: Case) -> list[Value]:
    """The outputs, without the inputs that are compared because the reference changes them."""
    return case.info.outputs[: len(case.info.outputs) - len(case.returned_inputs)]


class Remote:
    def __init__(self, child: Child, device: Device) -> None:
        self.launched: set[str] = set()
        self.missing_state: list[str] = []
        self._child, self._device = child, device
        self._arena: Arena | None = None
        self._memory = device.memory()[1]
        self.calls = self._shift = 0
        self._call_began = self._longest_call = 0.0
        self._was_timed = False

    def build(self, subject: Subject, tune_seconds: float = 0.0) -> None:
        parcel = Parcel()
        init = parcel.pack(subject.init)
        self._deliver(parcel)
        inputs, outputs = len(subject.case.info.inputs), len(returned_values(subject.case))
        order: dict[str, Any] = {"init": init, "seed": subject.seed, "arguments": inputs, "outputs": outputs}
        self._child.ask("build", "build", Nothing, tune_seconds=tune_seconds, omitted=subject.case.omitted, **order)
        self.load_state(subject)

    def load_state(self, subject: Subject) -> None:
        if state := state_of(subject.model):
            parcel = Parcel()
            packed = parcel.pack(state)
            self._deliver(parcel)
            self.missing_state = self._child.ask("load_state", "build", _Loaded, state=packed).missing

    def call(
        self, subject: Subject, arguments: list[Any], like: list[torch.Tensor], how: str = "audit", lead_ms: float = 1.0
    ) -> Call:
        """`how` is "audit", "time", "profile" or "bare". An audit may use the list of arguments up.

        The results must have the shapes and dtypes of `like`.
        """
        if subject.keeps_state:
            self.load_state(subject)
        case, parcel = subject.case, Parcel()
        order: dict[str, Any] = {"arguments": parcel.pack(arguments), "shift": self._next_shift()}
        slots = [parcel.reserve(tensor) for tensor in like]
        order |= {"results": parcel.pack(slots), "how": how, "lead_ms": lead_ms}
        order |= {name: getattr(case, name) for name in _CASE_FIELDS}
        arena = self._room_for(parcel)
        # After one timed call, the runner has the memory for the next. Freeing more would only disturb the device.
        makes_room = self._is_large(subject) and not (self._was_timed and how != "audit")
        self._was_timed = how == "time"
        if makes_room:
            self._device.release_memory()
        self._child.ask("arm", "run", Nothing, **order)
        self._deliver(parcel)
        if makes_room:  # what the judge does not need must not be the kernel's out-of-memory error
            del parcel
            if how == "audit":
                arguments.clear()
            self._device.release_memory()
        self._call_began = time.perf_counter()
        claim = self._child.ask("call", "run", Claim)
        seconds = time.perf_counter() - self._call_began
        self._longest_call = max(self._longest_call, seconds)
        wall_ms = seconds * 1000 - self._device.transfer_ms(arena.numel())
        # Taken at once: what the candidate's process writes after its time is up does not count.
        results = [slot.tensor_in(arena).clone() for slot in slots]
        self._device.synchronize()
        review = self._child.ask("review", "run", Review)
        if not all(0 <= ms < math.inf for ms in (claim.ms, claim.host_ms, *review.kernel_ms.values())):
            raise violation("protocol", "the kernel's process reported an impossible time")
        self.launched.update(review.launched)
        return Call(results, dataclasses.replace(claim, ms=max(claim.ms, TICK_MS)), review, wall_ms)

    @property
    def was_keeping_pace(self) -> bool:
        """Whether the last call, if it was cut short, had not yet taken much longer than one that ended."""
        return time.perf_counter() - self._call_began < _SLOWEST_PACE * self._longest_call

    def economize(self, subject: Subject) -> None:
        """Makes room for the reference, if the workload is a large part of the device's memory."""
        if self._is_large(subject) and self._arena is not None:
            self.release()

    def _is_large(self, subject: Subject) -> bool:
        return subject.case.info.bytes > self._memory / 20

    def release(self) -> None:
        """Frees the device memory that calls use, on both sides."""
        self._child.ask("release", "run", Nothing)
        self._was_timed = False
        self.close()
        self._device.release_memory()

    def close(self) -> None:
        if self._arena is not None:
            self._arena.close()
            self._arena = None

    def _next_shift(self) -> int:
        """Two calls in a row get their inputs at one address, and the next two at another."""
        self.calls += 1
        if self.calls % 2:
            self._shift = (self._shift + ALIGNMENT * (1 + secrets.randbelow(3))) % MAX_SHIFT
        return self._shift

    def _room_for(self, parcel: Parcel) -> torch.Tensor:
        if self._arena is not None and self._arena.bytes.numel() < parcel.size:
            self.release()
        if self._arena is None:
            self._device.release_memory()
            # With some to spare, for outputs whose length varies from call to call.
            self._arena = self._device.create_arena(parcel.size + _SPARE_BYTES)
            self._child.ask("attach", "run", Nothing, [self._arena.fd], size=self._arena.bytes.numel())
        return self._arena.bytes

    def _deliver(self, parcel: Parcel) -> None:
        parcel.fill(self._room_for(parcel))
        self._device.synchronize()
