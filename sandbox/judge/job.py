"""Takes one candidate from source to verdict. Compiling needs no device, so jobs do it side by side."""

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sandbox.codec import digest
from sandbox.faults import Failure, Unusable, violation
from sandbox.judge.bench import Bench
from sandbox.judge.child import Budget, Child
from sandbox.judge.counters import with_counters
from sandbox.judge.examination import Examination
from sandbox.judge.remote import Nothing, returned_values
from sandbox.judge.sanitizer import sanitize, sanitizer_command
from sandbox.programs import write_program
from sandbox.records import KernelFacts, Policy, Problem, Program, Verdict, WorkloadResult


@dataclasses.dataclass(frozen=True)
class _Compiled:
    """`stopped` is the error, if any, that ended the host code early when it ran on tensors without data."""

    compiled: list[str]
    stopped: str | None
    kernels: list[KernelFacts]


class Job:
    def __init__(self, bench: Bench, problem: Problem, program: Program, policy: Policy) -> None:
        self._language = bench.language(policy.language)
        self._began = time.monotonic()
        self._bench, self._program, self._policy = bench, program, policy
        self._sanitizer = sanitizer_command(bench.device) if policy.sanitize else None
        self._study = bench.study(problem, policy)
        self._budget = Budget(policy.timeout)
        self._children: list[Child] = []

    def run(self, deliver: Callable[[Verdict], None]) -> None:
        """The verdict goes out before the processes are gone, since a device takes a while to let go of them."""
        self._scratch = self._bench.new_scratch()
        try:
            self._path = write_program(self._program, self._scratch / "source")
            can_run = self._bench.device.accelerated or self._language.interprets
            verdict = self._judge() if can_run else self._only_compile()
            device = self._bench.device
            deliver(
                dataclasses.replace(
                    verdict,
                    notes=[*verdict.notes, *device.caveats, *self._language.caveats(device, self._bench.target)],
                    precision=self._policy.precision,
                    missing_confinement=self._bench.machine.missing_confinement,
                    seconds=round(time.monotonic() - self._began, 3),
                )
            )
        finally:
            with self._bench.lease.held(alone=False):
                for child in self._children:
                    child.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _only_compile(self) -> Verdict:
        compiler, target = self._spawn(self._budget, needs_device=False), self._bench.target.name
        try:
            compiled = self._compile(compiler)
            if not compiled.compiled and not self._policy.allow_library:
                nothing = violation("no-launch", "the call returned without building a kernel")
                raise Failure("error", compiled.stopped, "run") if compiled.stopped else nothing
        except Failure as failure:
            return Verdict(failure.status, stage=failure.stage, log=failure.log, output=compiler.stop()["output"])
        notes = [f"Compiled for {target}: {', '.join(compiled.compiled)}."] if compiled.compiled else []
        if compiled.stopped:
            notes.append(f"The host code stopped early: {_last_line(compiled.stopped)}")
        reason = f"{self._policy.language} kernels run only on a device, and there is none"
        return Verdict(
            "unverified",
            workloads=[WorkloadResult(case.workload.name, "skipped", reason) for case in self._study.cases],
            log=f"No workload could be checked: {reason}.",
            output=compiler.stop()["output"],
            notes=notes,
            kernels=compiled.kernels,
        )

    def _judge(self) -> Verdict:
        compiler = self._spawn(self._budget, needs_device=False)
        runner_budget = Budget(max(self._policy.timeout, Policy.timeout))
        runner = self._spawn(runner_budget)
        with ThreadPoolExecutor(1) as starter:
            started = starter.submit(self._start, runner)
            try:
                compiled = self._compile(compiler)
            except Failure as failure:
                return Verdict(failure.status, stage=failure.stage, log=failure.log, output=compiler.stop()["output"])
            finally:
                started.result()
        if compiled.stopped and not self._bench.device.accelerated:
            runner.ask("compile_late", "run", Nothing)
        runner_budget.total, runner_budget.spent = self._budget.total, self._budget.spent
        examination = Examination(self._bench, self._study, self._policy, runner)
        verdict = self._bench.on_device(self._examine, examination, runner)
        if verdict.status == "correct" and self._sanitizer:
            checked = self._spawn(Budget(10 * self._policy.timeout), wrapper=self._sanitizer)
            verdict = self._bench.on_device(sanitize, self._bench, self._study, self._policy, checked, verdict)
        if verdict.speedup is not None and self._policy.profile:
            verdict = with_counters(self._bench, self._study, self._policy, self._spawn, verdict)
        verdict = dataclasses.replace(verdict, kernels=verdict.kernels or compiled.kernels)
        if self._bench.device.accelerated:
            return verdict
        return dataclasses.replace(verdict, notes=verdict.notes + self._compile_notes(compiled, examination))

    def _spawn(self, budget: Budget, **setup: Any) -> Child:
        setup |= {"program": str(self._path), "entry": self._study.entry}
        self._children.append(self._bench.spawn(self._scratch, self._policy, budget, **setup))
        return self._children[-1]

    def _start(self, runner: Child) -> None:
        """No timing goes on while a runner starts, so those of the waiting jobs start together, between two rounds."""
        self._bench.wait_for_queue()
        try:
            with self._bench.lease.held(alone=False):
                runner.ask("start", "run", Nothing)
        except Failure as failure:  # the candidate has not been imported yet
            raise Unusable(f"A runner cannot start on the device: {failure.log[-1500:]}") from None

    def _compile(self, compiler: Child) -> _Compiled:
        """On a device this only warms the cache, and the runner meets any error for real."""
        study, on_device = self._study, self._bench.device.accelerated
        cases = {id(case): case for case in (*study.runnable, *([] if on_device else study.compilable))}.values()
        workloads = [
            (case.packed, [(one.shape, one.dtype) for one in returned_values(case)], case.omitted) for case in cases
        ]
        bench, name, builds = self._bench, self._policy.language, self._scratch / "cache" / "builds"
        key = digest(
            self._program, name, bench.toolchains[name], bench.machine.name, bench.target, bench.machine.versions
        )
        bench.builds.restore(key, builds)
        # Where the host is the device, a compiler would disturb another kernel's timing.
        quietly = bench.lease.held(alone=False) if bench.device.kind == "cpu" else contextlib.nullcontext()
        try:
            with quietly:
                return compiler.ask("compile", "compile", _Compiled, workloads=workloads)
        except Failure:
            if not on_device or self._budget.spent >= self._budget.total:
                raise
            return _Compiled([], None, [])
        finally:
            compiler.close()
            bench.builds.keep(key, builds)

    def _examine(self, examination: Examination, runner: Child) -> Verdict:
        device, lease = self._bench.device, self._bench.lease
        with lease.memory(self._study.needed_memory):
            try:
                verdict = examination.run()
                return dataclasses.replace(verdict, output=runner.stop()["output"])
            finally:
                runner.stop()
                device.release_memory()
                free, total = device.memory()
                if free < total * 0.75:  # the next candidate must not find the device full of this one's memory
                    with lease.held(alone=False):
                        runner.close()

    def _compile_notes(self, compiled: _Compiled, examination: Examination) -> list[str]:
        target = self._bench.target.name
        late = examination.remote.launched - set(compiled.compiled) if compiled.stopped else set()
        names = sorted({*compiled.compiled, *late})
        notes = [f"Compiled for {target}: {', '.join(names)}."] if names else []
        if compiled.stopped and (late or not self._study.runnable) and self._study.skipped:
            reason = _last_line(compiled.stopped)
            notes.append(f"Not every launch of the skipped workloads was compiled, as the host code stopped: {reason}")
        return notes


def _last_line(log: str) -> str:
    return log.strip().splitlines()[-1][:200]
