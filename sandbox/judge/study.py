"""What the judge knows of a problem before any candidate: its workloads, and which of them can run here."""

import dataclasses
from pathlib import Path

from sandbox.devices.base import Device
from sandbox.faults import Unusable
from sandbox.judge.baselines import Baselines
from sandbox.judge.graph import trace
from sandbox.judge.reference import Reference
from sandbox.judge.shrink import load, shrink
from sandbox.judge.survey import MEMORY_FACTOR, Case, survey, survey_on
from sandbox.records import Description, Policy, Problem, Program, Workload, WorkloadInfo, WorkloadResult

_SHRUNK_CASES = 3


class Study:
    def __init__(self, problem: Problem, policy: Policy, device: Device, folder: Path, shrinks: bool = True) -> None:
        self._problem, self._policy, self._device, self._folder = problem, policy, device, folder
        self.reference = Reference(problem, policy, device.torch_device, folder)
        self.cases = [self._case(workload) for workload in problem.workloads]
        self.compilable = [case for case in self.cases if not self._missing_dtype(case)]
        self.entry = "ModelNew" if self.reference.is_module else "run"
        self.notes = self._notes()
        obstacles = [(case, self._obstacle(case)) for case in self.cases]
        self.runnable = sorted((case for case, reason in obstacles if not reason), key=load)
        self.skipped = [WorkloadResult(case.workload.name, "skipped", reason) for case, reason in obstacles if reason]
        if shrinks and self.compilable and not self.runnable and not device.accelerated:
            self._add_small_case()
        self.baselines = {case.workload.name: Baselines() for case in self.runnable}

    def describe(self, with_graph: bool) -> Description:
        infos = [self._traced(case) if with_graph else case.info for case in self.cases]
        return Description(self.entry, infos, self.notes)  # type: ignore[arg-type]

    @property
    def needed_memory(self) -> int:
        """An estimate. A reference's largest step may far exceed its inputs, and three are held at once in float64."""
        return max((max(MEMORY_FACTOR * case.info.bytes, 24 * case.elements) for case in self.runnable), default=0)

    def _case(self, workload: Workload) -> Case:
        try:
            return survey(self.reference, workload, self._policy.precision, self._device)
        except Unusable as error:
            if len(self._problem.workloads) == 1:
                raise
            raise Unusable(f"Workload '{workload.name}': {error}") from error

    def _notes(self) -> list[str]:
        notes = ["The reference's dropout is switched off."] if self.reference.had_dropout else []
        if (operator := self.reference.operator) not in ("Model", "run"):
            notes.append(f"The operator is the function {operator}. A kernel defines run, with the same arguments.")
        if reasons := [workload.skip for workload in self._problem.workloads if workload.skip]:
            notes.append(f"{len(reasons)} of {len(self.cases)} workloads cannot be run. {reasons[0]}.")
        return notes

    def _obstacle(self, case: Case) -> str | None:
        if case.workload.skip:
            return case.workload.skip
        if dtype := self._missing_dtype(case):
            return f"{self._device.target().name} has no {dtype}; recast the problem with --dtype"
        if not self._device.accelerated:
            return "too large for the interpreter" if load(case) > 1 else None
        needed, total = MEMORY_FACTOR * case.info.bytes, self._device.memory()[1]
        return f"needs about {needed / 1e9:.0f} GB of the device's {total / 1e9:.0f} GB" if needed > total else None

    def _missing_dtype(self, case: Case) -> str | None:
        """A kernel can take unsigned integers as a signed view, but nothing stands in for a kind of float."""
        used = {str(value.dtype) for value in (*case.info.inputs, *case.info.state, *case.info.outputs)}
        return next((dtype for dtype in self._device.target().lacks if dtype in used and "int" not in dtype), None)

    def _add_small_case(self) -> None:
        for case in sorted((case for case in self.compilable if not case.workload.skip), key=load)[:_SHRUNK_CASES]:
            if found := shrink(case, self._survey):
                break
        else:
            self.notes.append("The problem is too large to interpret, and no smaller size of it was found.")
            return
        self.runnable, small = found, found[0]
        shapes = ", ".join(f"{item.name} {item.shape}" for item in small.info.inputs if item.shape is not None)
        self.notes.append(f"The problem is too large to interpret, so it was checked at a smaller size: {shapes}.")
        before, after = case.workload.declared, small.workload.declared
        if (
            before
            and after
            and (changed := [name for name, size in before.constants.items() - after.constants.items()])
        ):
            self.notes.append(
                f"That changed the constant axes {', '.join(sorted(changed))}: read them from the inputs."
            )

    def _survey(self, program: Program, workload: Workload, with_values: bool) -> Case:
        reference = self.reference
        if program != reference.program:
            problem = dataclasses.replace(self._problem, reference=program)
            reference = Reference(problem, self._policy, self._device.torch_device, self._folder)
        if with_values:
            return survey_on(reference, workload, self._policy.precision, self._device.torch_device)
        return survey(reference, workload, self._policy.precision, None)

    def _traced(self, case: Case) -> WorkloadInfo:
        try:
            return dataclasses.replace(case.info, graph=trace(case))
        except Exception as error:  # tracing fails in many ways, and a problem can be judged without a graph
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
            return dataclasses.replace(case.info, graph_error=reason)
