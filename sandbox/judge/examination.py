"""The part of judging that needs the device: every workload is checked, and timed where that is possible."""

import contextlib
import dataclasses
import statistics
import time

import torch

from sandbox.faults import Failure
from sandbox.judge.bench import Bench
from sandbox.judge.child import Child
from sandbox.judge.intervals import speedup
from sandbox.judge.remote import Facts, Nothing, Remote
from sandbox.judge.study import Study
from sandbox.judge.subject import Subject
from sandbox.judge.survey import Case
from sandbox.judge.timing import Timer
from sandbox.judge.trials import Checker
from sandbox.records import KernelFacts, Policy, Tuned, Verdict, WorkloadResult

# A kernel that turns lazy after a few calls is caught by timing, or where there is none by further calls.
_FEWEST_CALLS, _MOST_CALLS, _REPEAT_SECONDS = 12, 64, 1.0
_RANDOM = "the reference is random: two runs on the same inputs differ"
_NOISE = "the reference's output is rounding noise or not finite on all inputs tried, so nearly anything would pass"
_CONSTANT = "the reference's output is the same for all inputs tried"


class Examination:
    def __init__(self, bench: Bench, study: Study, policy: Policy, runner: Child) -> None:
        self.remote = Remote(runner, bench.device)
        self._bench, self._device, self._study, self._policy, self._runner = bench, bench.device, study, policy, runner
        self._results: dict[str, WorkloadResult] = {}
        self._notes: list[str] = []
        self._degenerate: dict[str, str] = {}
        self._timed = list(filter(self._is_timed, study.runnable))
        self._facts: list[tuple[float, Facts]] = []

    def run(self) -> Verdict:
        self._measure_quiet()
        current = None
        try:
            with self._bench.lease.held(alone=False):
                self._free_at_start = self._free_memory()
                self._runner.ask("load", "import", Nothing)
            for current in self._timed if self._policy.screen else self._study.runnable:
                self._results[current.workload.name] = result = self._examine(current)
                ms = result.timing.kernel.ms if result.timing else 0
                self._facts.append((ms, self._runner.ask("facts", "check", Facts)))
        except Failure as raised:
            failure = self._unless_only_slow(raised)
            if current is not None:
                name = current.workload.name
                self._results[name] = WorkloadResult(name, "skipped" if failure.status == "unverified" else "failed")
                self._notes.append(f"It stopped at workload '{name}': {_shapes(current)}.")
            return self._verdict(Verdict(failure.status, stage=failure.stage, log=failure.log))
        finally:
            self.remote.close()
        return dataclasses.replace(self._verdict(self._success()), kernels=self._kernels(), tuned=self._winners())

    def _unless_only_slow(self, failure: Failure) -> Failure:
        """The interpreter takes milliseconds for each step of each program. That is no fault of the kernel's."""
        if self._device.accelerated or not failure.log.startswith("KernelTimeout") or not self.remote.was_keeping_pace:
            return failure
        reason = "its calls end, but are too slow in the interpreter. Raise --timeout, or use fewer, larger tiles"
        return Failure("unverified", f"KernelTimeout: not checked within {self._policy.timeout:g} s: {reason}.", "run")

    def _kernels(self) -> list[KernelFacts]:
        """Each as it ran on the slowest workload that launched it, of those that were timed if any was."""
        slowest = max((ms for ms, _ in self._facts), default=0)
        ranked = sorted((one for one in self._facts if one[0] or not slowest), key=lambda one: one[0])
        kernels = [kernel for _, facts in ranked for kernel in facts.kernels]
        return list({kernel.name: kernel for kernel in sorted(kernels, key=lambda one: one.programs > 0)}.values())

    def _winners(self) -> list[Tuned]:
        """Those of the timed workloads. A kernel that none of them launches keeps what it first ran with."""
        tuned = [winner for ms, facts in self._facts if ms for winner in facts.tuned]
        others = {winner.kernel: winner for _, facts in reversed(self._facts) for winner in facts.tuned}
        return tuned + [others[name] for name in sorted(others.keys() - {winner.kernel for winner in tuned})]

    def _is_timed(self, case: Case) -> bool:
        return self._device.accelerated and case.workload.timed

    def _measure_quiet(self) -> None:
        for case in self._timed:
            baselines = self._study.baselines[case.workload.name]
            if baselines.quiet_ms is None:
                with self._bench.lease.held(alone=True), contextlib.suppress(torch.OutOfMemoryError):
                    baselines.measure_quiet(Subject(case, self._device, self._policy.precision))

    def _examine(self, case: Case) -> WorkloadResult:
        try:
            return self._check_and_time(case)
        except torch.OutOfMemoryError:
            pass  # handled below, once the traceback has let go of its tensors
        self.remote.release()
        if self._free_at_start - self._free_memory() > 2 * case.info.bytes + (1 << 30):
            raise Failure("error", "MemoryLimit: the kernel holds so much device memory that the judge has none", "run")
        return WorkloadResult(case.workload.name, "skipped", "the device ran out of memory while running the reference")

    def _free_memory(self) -> int:
        self._device.release_memory()
        return self._device.memory()[0]

    def _check_and_time(self, case: Case) -> WorkloadResult:
        name = case.workload.name
        with self._bench.lease.held(alone=False):
            subject = Subject(case, self._device, self._policy.precision)
            if subject.is_random():
                self._degenerate[name] = _RANDOM
                return WorkloadResult(name, "skipped", _RANDOM)
            seconds = min(self._policy.tune_seconds, self._policy.timeout / 2)
            self.remote.build(subject, seconds / len(self._timed) if self._is_timed(case) else 0.0)
            checker = Checker(subject, self.remote, self._policy, self._bench.avoid)
            checker.check()
            if checker.ordinary is None:
                self._degenerate[name] = _NOISE
                return WorkloadResult(name, "skipped", _NOISE)
            if case is self._study.runnable[0]:
                checker.check_zeros()
            if case is self._study.runnable[0] and not self._is_timed(case):
                deadline = time.monotonic() + (0 if self._timed else _REPEAT_SECONDS)
                for calls in range(self.remote.calls, _MOST_CALLS):
                    if calls < _FEWEST_CALLS or time.monotonic() < deadline:
                        checker.repeat()
        timing = None
        if self._is_timed(case):
            baselines = self._study.baselines[name]
            with self._bench.lease.held(alone=True):
                timing = Timer(checker, baselines, self._bench.ceilings, self._policy.compile_baseline).measure()
            if baselines.compile_fault:
                self._notes.append(f"torch.compile failed on the reference: {baselines.compile_fault}")
        if checker.scoring.is_constant():
            self._degenerate[name] = _CONSTANT
        if subject.float64_fault:
            self._notes.append(f"The reference does not run in float64, so eager stands in: {subject.float64_fault}")
        self._notes += checker.notes
        return dataclasses.replace(checker.scoring.result(checker.passed), timing=timing)

    def _success(self) -> Verdict:
        if not any(result.status == "passed" for result in self._results.values()):
            reasons = {str(result.reason) for result in (*self._results.values(), *self._study.skipped)}
            return Verdict("unverified", log=f"No workload could be checked: {'; '.join(sorted(reasons))}.")
        verdict = Verdict("correct", self._device.name() if self._device.accelerated else "interpreter")
        timings = [result.timing for result in self._results.values() if result.timing]
        if not timings:
            return verdict
        mean, low, high = speedup([(timing.eager, timing.kernel) for timing in timings])
        ratios = [timing.compiled.ms / timing.kernel.ms for timing in timings if timing.compiled]
        over_compile = statistics.geometric_mean(ratios) if len(ratios) == len(timings) else None
        return dataclasses.replace(
            verdict, speedup=mean, speedup_low=low, speedup_high=high, speedup_over_compile=over_compile
        )

    def _verdict(self, verdict: Verdict) -> Verdict:
        names = dict.fromkeys(case.workload.name for case in (*self._study.cases, *self._study.runnable))
        known = {result.name: result for result in self._study.skipped} | self._results
        everywhere = len(self._degenerate) == len(self._study.runnable) > 0
        notes = [f"Workload '{name}': {reason}." for name, reason in self._degenerate.items()]
        return dataclasses.replace(
            verdict,
            workloads=[known.get(name, WorkloadResult(name, "skipped", "not reached")) for name in names],
            degenerate=next(iter(self._degenerate.values())) if everywhere else None,
            notes=list(dict.fromkeys([*self._study.notes, *notes, *self._notes])),
        )


def _shapes(case: Case) -> str:
    inputs = (
        f"{item.name}={item.value if item.shape is None else f'{item.dtype}{item.shape}'}" for item in case.info.inputs
    )
    return ", ".join([*inputs, *([f"constructed with {case.info.init}"] if case.info.init else [])])[:600]
