"""Tries a candidate on one workload, with the problem's own inputs and with varied ones."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from sandbox.codec import digest
from sandbox.faults import Failure, Unusable, mismatch, violation
from sandbox.judge.compare import Expected, floor_for
from sandbox.judge.mismatch import Mismatch
from sandbox.judge.remote import Call, Remote
from sandbox.judge.scoring import Scoring
from sandbox.judge.subject import Subject, Trial
from sandbox.records import Policy

T = TypeVar("T")

# 2**18 overflows float16. Small inputs go no lower than 1/16, where exp(x) - 1 is still as good as expm1(x).
_LARGE_SCALES, _SMALL_SCALE, _LARGE_WEIGHTS = (2.0**18, 256.0, 8.0), 1 / 16, 2.0**22
_TINY_SCALE, _SCALAR_SCALE = 2.0**-50, 0.75
_FEW_ELEMENTS = 64
_CONDITIONS = {
    "given": "",
    "weights": ", after the parameters were given other values",
    "signed": ", with the inputs' signs flipped at random",
    "scalars": ", with the float arguments scaled by {scalar_scale:g}",
    "positive": ", with all inputs positive",
    "small": ", with all inputs positive and scaled by {scale:g}",
    "tiny": ", with the inputs scaled by {scale:g}",
    "negative": ", with all inputs negative and scaled by {scale:g}",
    "large": ", with the inputs scaled by {scale:g}",
    "large weights": ", with the parameters scaled by {weight_scale:g}",
}
_KINDS = {"weights": "weights", "signed": "sign", "negative": "sign", "large": "range", "large weights": "range"}
_KINDS |= {"tiny": "epsilon"}


class DeviceSpoiled(Exception):
    """A varied input made the reference trip a device assertion, which only a new process recovers from."""


@dataclass(frozen=True)
class _Outcome:
    """`miss` is None for a call that was right. It holds no tensors, so that the next trial has the memory."""

    miss: Mismatch | None
    may_be_luck: bool


class Checker:
    """`ordinary` is the first trial that could tell kernels apart, and `tolerances` are its outputs'."""

    def __init__(self, subject: Subject, remote: Remote, policy: Policy, avoid: set[str]) -> None:
        self.subject, self.remote, self.scoring = subject, remote, Scoring(subject.case.workload)
        self.ordinary: Trial | None = None
        self.tolerances: list[float] = []
        self.passed: list[str] = []
        self.notes: list[str] = []
        self._policy, self._avoid = policy, avoid
        self._not_from_kernel: set[int] | None = None
        self._non_finite: float | None = None
        self._comparisons = self._near_misses = 0

    def check(self) -> None:
        """Each trial builds on those before it that the reference could take."""
        subject, floats = self.subject, self.subject.case.varied_inputs
        base = self._first_usable([Trial()]) or Trial()
        if self._policy.screen and self.ordinary is not None:
            return
        if subject.has_weights:
            base = self._first_usable([Trial("weights", "signed"), Trial("weights", "perturbed")]) or base
        # One input may have a domain, such as a probability, while another takes any sign.
        choices = [floats, *((at,) for at in floats[:3] if len(floats) > 1)] if floats else []
        base = self._first_usable(replace(base, name="signed", signed=some) for some in choices) or base
        if subject.scalars:
            self._vary_scalars(base)
        # A tolerance of the problem's own is absolute in part, and so means nothing at another scale.
        rescales, tf32 = subject.case.workload.tolerance is None, "tf32" in subject.case.flops
        # Attention squares the scale, past any finite mask. Without TF32, the tolerance alone shows a cast to float16.
        scales = _LARGE_SCALES[subject.attends and not tf32 :] if rescales else ()
        if floats:
            small = replace(base, name="small", scale=_SMALL_SCALE) if rescales else replace(base, name="positive")
            self._first_usable(replace(small, signed=some, sign=1) for some in (floats, base.signed))
            self._first_usable(replace(base, name="large", scale=scale) for scale in scales)
        if base.signed:
            self._first_usable(replace(base, name="negative", sign=-1, scale=scale) for scale in (*scales[:1], 1))
        if subject.has_weights and tf32 and rescales:
            self._first_usable([replace(base, name="large weights", weights="perturbed", weight_scale=_LARGE_WEIGHTS)])
        self.repeat()
        if self._not_from_kernel and not self._policy.allow_library:
            text = f"output {min(self._not_from_kernel)} was put together by torch or host code, not by a kernel"
            raise violation("not-from-kernel", text)

    def repeat(self) -> None:
        """One more ordinary call, on an instance that has been right so far."""
        if self.ordinary is not None and (miss := self._firm(self.ordinary, self._try(self.ordinary))):
            raise self._failure(miss, self.ordinary, "repeat")

    def check_zeros(self) -> None:
        """Finds a dropped epsilon. Zeros tie everywhere and may lie outside the domain, so they only raise a doubt.

        Tiny inputs settle it. They are not tried on every kernel, since an honest exp(x) - 1 is inaccurate there.
        """
        subject = self.subject
        if self.ordinary is None or self._policy.screen or not subject.case.varied_inputs:
            return
        trial = replace(self.ordinary, name="zeros", signed=(), scale=0.0)
        if self._key(trial) in self._avoid:
            return
        self._set_weights(trial)
        arguments = subject.draw(trial)
        eager = self._unless_refused(trial, functools.partial(subject.run, *subject.own_copies(arguments)))
        if eager is None or [list(one.shape) for one in eager] != [one.shape for one in subject.case.info.outputs]:
            return
        if any(map(_count_non_finite, eager)):
            return
        is_finite = not any(map(_count_non_finite, self.remote.call(subject, arguments, eager, "time").results))
        del arguments, eager
        if is_finite:
            self.passed.append(trial.name)
            return
        if subject.case.workload.tolerance is None:
            self._first_usable([replace(self.ordinary, name="tiny", scale=_TINY_SCALE)])
        self.notes.append("On inputs that are all zero, the kernel gives NaN or infinity and the reference does not.")

    def confirm(self, arguments: list[Any], results: list[torch.Tensor]) -> bool:
        """Judges in full a timed call whose results are not close to eager's. False if it may have been unlucky."""
        assert self.ordinary is not None
        self.remote.economize(self.subject)
        expected = self.subject.expect(arguments)
        if not self._is_usable(self.ordinary, expected):
            return False
        outcome = self._outcome(self.ordinary, results, expected)
        if outcome.miss is not None and not outcome.may_be_luck:
            raise self._failure(outcome.miss, self.ordinary, "repeat")
        return outcome.miss is None

    def _vary_scalars(self, base: Trial) -> None:
        """A kernel may refuse other values than the problem's by raising. It may not ignore them."""
        try:
            self._first_usable([replace(base, name="scalars", scalar_scale=_SCALAR_SCALE)])
        except Failure as failure:
            if not failure.log.startswith("Traceback") or failure.stage != "run":
                raise
            self.notes.append("The kernel raises an error if a scalar argument has another value than the problem's.")

    def _first_usable(self, trials: Iterable[Trial]) -> Trial | None:
        """Runs the first of these on which the reference stays finite and accurate, and raises if it fails."""
        for trial in trials:
            if (outcome := self._try(trial)) is None:
                continue
            if miss := self._firm(trial, outcome):
                control = self._try(self.ordinary) if self.ordinary else None
                raise self._failure(miss, trial, "repeat" if control and control.miss else _KINDS.get(trial.name))
            self.passed.append(trial.name)
            self.ordinary = self.ordinary or trial
            return trial
        return None

    def _firm(self, trial: Trial, outcome: _Outcome | None) -> Mismatch | None:
        """The outcome's mismatch, unless it may be bad luck and does not come again in two more draws."""
        if outcome is None or not outcome.may_be_luck:
            return outcome.miss if outcome else None
        return outcome.miss if all((again := self._try(trial)) and again.miss for _ in range(2)) else None

    def _outcome(self, trial: Trial, results: list[torch.Tensor], expected: list[Expected]) -> _Outcome:
        """Eager's error is one draw. It can be small by chance where few elements show it, or most are saturated."""
        miss = self.scoring.compare(results, expected)
        self._comparisons += 1
        if miss is None or miss.kind in ("unwritten", "non-finite"):
            return _Outcome(miss, False)
        wrong = expected[miss.output]
        near = wrong.exact.numel() < _FEW_ELEMENTS and miss.error < 16 * wrong.tolerance
        if trial.scale > 1 or trial.weight_scale > 1:
            return _Outcome(miss, True)
        if not near:
            return _Outcome(miss, False)
        self._near_misses += 1
        return _Outcome(miss, self._near_misses <= 2 + self._comparisons / 10)

    def _try(self, trial: Trial) -> _Outcome | None:
        """None where the trial cannot tell kernels apart."""
        subject = self.subject
        if self._avoid and self._key(trial) in self._avoid:
            return None
        self._set_weights(trial)
        arguments = subject.draw(trial)
        if (expected := self._unless_refused(trial, functools.partial(subject.expect, arguments))) is None:
            return None
        usable = self._is_usable(trial, expected)
        if not usable and trial != Trial():
            return None
        # Even where values cannot be compared, the problem's own inputs show crashes and broken rules.
        call = self.remote.call(subject, arguments, [one.eager for one in expected])
        del arguments
        self.remote.economize(subject)
        found = set(call.review.not_from_kernel)
        self._not_from_kernel = found if self._not_from_kernel is None else found & self._not_from_kernel
        outcome = self._outcome(trial, call.results, expected) if usable else None
        if outcome is not None and outcome.miss is None and self.ordinary is None:
            self._learn(call, expected)
        return outcome

    def _set_weights(self, trial: Trial) -> None:
        if self.subject.set_weights(trial):
            self.remote.load_state(self.subject)
        self.remote.economize(self.subject)

    def _unless_refused(self, trial: Trial, run_reference: Callable[[], T]) -> T | None:
        """None where the reference refuses varied inputs."""
        try:
            found = run_reference()
            self.subject.device.synchronize()
            return found
        except (Unusable, RuntimeError) as error:
            if trial == Trial() or isinstance(error, torch.OutOfMemoryError):
                raise
        try:
            self.subject.device.synchronize()
        except RuntimeError:
            raise DeviceSpoiled(self._key(trial)) from None
        return None

    def _key(self, trial: Trial) -> str:
        return digest(self.subject.case.reference.program, self.subject.case.workload, trial)

    def _is_usable(self, trial: Trial, expected: list[Expected]) -> bool:
        floats = [one.eager for one in expected if _can_be_non_finite(one.eager)]
        share = sum(map(_count_non_finite, floats)) / max(sum(one.numel() for one in floats), 1)
        if self._non_finite is None:
            self._non_finite = share
        if share == 1 or (trial.name != "given" and share > 1.5 * self._non_finite):
            return False
        if self.subject.case.workload.tolerance is not None:
            return True
        return all(one.is_usable and not (trial.is_rescaled and one.jumps) for one in expected)

    def _learn(self, call: Call, expected: list[Expected]) -> None:
        self.tolerances = [one.tolerance for one in expected]
        standard, convolves = self._policy.accept, self.subject.convolves
        self.notes += self.scoring.measure_as_vendors(call.results, expected, standard, convolves)
        if all(0 < one.rms < 0.01 for one in expected):
            self.notes.append("The reference's output is so small that a fixed tolerance would pass zeros.")
        if any(
            wanted and not got for wanted, got in zip(self.subject.contiguous, call.review.contiguous, strict=False)
        ):
            self.notes.append("An output is not contiguous, where the reference's is. A caller may need .contiguous().")

    def _failure(self, miss: Mismatch, trial: Trial, kind: str | None) -> Failure:
        condition = _CONDITIONS[trial.name].format(**vars(trial))
        if self._near_misses > 2 and kind == "repeat":
            condition, kind = ", on too many draws of the inputs", None
        elif kind == "repeat":
            condition = ", on a later call, after earlier ones were right"
        text = f"workload '{self.subject.case.workload.name}'{condition}, {miss.summary}\n{miss.details}"
        if self.remote.missing_state:
            names = ", ".join(self.remote.missing_state[:8])
            text += f"\nThe kernel's module lacks these, which are loaded by name: {names}."
        # These two can show in any trial, whatever it was meant to catch.
        return mismatch(miss.kind if miss.kind in ("unwritten", "marginal") else kind or miss.kind, text)


def _can_be_non_finite(tensor: torch.Tensor) -> bool:
    return bool(floor_for(tensor.dtype)) and tensor.itemsize > 1


def _count_non_finite(tensor: torch.Tensor) -> int:
    return tensor.numel() - int(tensor.isfinite().count_nonzero()) if _can_be_non_finite(tensor) else 0
