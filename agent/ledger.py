"""A run as seen from this machine and policy: it judges what has no verdict here, and keeps best.py current."""

import dataclasses
import functools
from typing import Any, Protocol

from agent.faults import UserError
from agent.models.replies import Extraction, extract_code
from agent.progress import Progress
from agent.ranking import Judged, best_of, finalists
from agent.store import Attempt, Judgement, Run, problem_key
from agent.tuning import is_tunable, judge_and_tune
from agent.twins import same_code
from agent.wording import heading_for
from sandbox.codec import digest
from sandbox.records import JUDGE_VERSION, Description, Machine, Policy, Problem, Program, Verdict


class Judge(Protocol):
    """A sandbox, or a batch's share of one."""

    @property
    def machine(self) -> Machine: ...

    def judge(self, problem: Problem, program: Program, policy: Policy) -> Verdict: ...


def place_of(machine: Machine) -> tuple[object, ...]:
    """Verdicts hold on every machine for which this is the same."""
    return (machine.name, machine.target, machine.versions)


def context_of(problem: str, policy: Policy, machine: Machine) -> str:
    apart: dict[str, Any] = {"timeout": 0, "memory_limit": None, "sanitize": False, "profile": None}
    rules = dataclasses.replace(policy, tune_seconds=Policy.tune_seconds, **apart)  # the ledger checks these itself
    return digest(JUDGE_VERSION, problem, rules, place_of(machine))


class Ledger:
    def __init__(
        self, run: Run, sandbox: Judge, problem: Problem, description: Description, policy: Policy, progress: Progress
    ) -> None:
        self.run, self.problem, self.description, self.policy = run, problem, description, policy
        self.machine, self.progress = sandbox.machine, progress
        self.problem_key = problem_key(problem)
        self.sandbox = sandbox
        self.context = context_of(self.problem_key, policy, self.machine)
        run.update_info(context=self.context)

    @property
    def history(self) -> list[Judged]:
        attempts = self.run.attempts.values()
        return [Judged(attempt, found) for attempt in attempts if (found := self._judgement(attempt))]

    @property
    def best(self) -> Judged | None:
        return best_of(self.history)

    def new_attempt(self, **fields: Any) -> Attempt:
        return Attempt(self.run.next_number, problem=self.problem_key, context=self.context, **fields)

    def catch_up(self) -> None:
        """Judges what has no verdict under today's conditions. Stale drafts are left: new ones cost nothing."""
        self._publish()
        for attempt in list(self.run.attempts.values()):
            is_stale_draft = attempt.origin == "draft" and attempt.context != self.context
            if not (attempt.is_pending or is_stale_draft or self._judgement(attempt)):
                self.judge(attempt)

    def shown_to(self, attempt: Attempt) -> Program | None:
        parent = self.run.attempts.get(attempt.parent or 0)
        return parent.program if parent else None

    def code_in(self, attempt: Attempt) -> Extraction:
        assert attempt.reply is not None
        shown = self.shown_to(attempt)
        return extract_code(attempt.reply, self.description.entry, shown.source if shown else None)

    def judge(self, attempt: Attempt) -> Judged:
        """Saves the attempt first, so that nothing paid for is lost if judging is cut short."""
        self.run.save(attempt)
        return self._record(attempt, self._first_look(attempt))

    def adopt(self, attempt: Attempt) -> bool:
        """Records the attempt only if it is correct."""
        judgement = self._first_look(attempt)
        return judgement.verdict.status == "correct" and self._record(attempt, judgement).is_correct

    def settle(self, leaders: int | None = None) -> None:
        """The fastest of many timings is partly luck, so the leaders are judged once more, on new inputs."""
        if not self.machine.timed:
            return
        while due := [one for one in finalists(self.history)[:leaders] if not self._is_settled(one.judgement)]:
            attempt, program = due[0].attempt, due[0].program
            assert program is not None
            with self.progress.working(f"Judging again: #{attempt.number} {attempt.label}"):
                verdict = self.sandbox.judge(self.problem, program, self.policy)
            second = dataclasses.replace(due[0].judgement, policy=self.policy, verdict=verdict, final=True)
            # A copy of the first verdict must not outlive it, and give the same file another chance.
            twins = [one for one in self.history if one.attempt != attempt and same_code(one.program, program)]
            for twin in twins if verdict.status != "correct" else ():
                self.run.add_judgement(twin.attempt, dataclasses.replace(second, program=program, twin=attempt.number))
            self._record(attempt, second)

    def _is_settled(self, judgement: Judgement) -> bool:
        had, wanted = judgement.policy, self.policy
        is_unbiased = judgement.final or len(self.history) == 1  # an only attempt was not picked for its luck
        return is_unbiased and had.sanitize >= wanted.sanitize and wanted.profile in (None, had.profile)

    def _first_look(self, attempt: Attempt) -> Judgement:
        policy, program = dataclasses.replace(self.policy, sanitize=False, profile=None), attempt.program
        judgement = functools.partial(Judgement, self.context, self.problem_key, self.machine, policy)
        if program is None:
            return judgement(Verdict("error", log=f"NoCode: {self.code_in(attempt).problem}"))
        if twin := next((one for one in self.history if same_code(one.attempt.program, program)), None):
            judged = twin.program if twin.program != program else None
            return judgement(twin.verdict, program=judged, choices=twin.judgement.choices, twin=twin.attempt.number)
        with self.progress.working(f"Judging: #{attempt.number} {attempt.label}"):
            tuning = judge_and_tune(functools.partial(self.sandbox.judge, self.problem), program, policy)
        return judgement(tuning.verdict, program=tuning.program, choices=tuning.choices, comparisons=tuning.comparisons)

    def _record(self, attempt: Attempt, judgement: Judgement) -> Judged:
        diagnosis = Judged(attempt, judgement).diagnosis
        if diagnosis is not None and diagnosis.category == "environment":
            raise UserError(
                f"This machine cannot run the kernel: {diagnosis.message}\n{diagnosis.hint} The attempt is kept and is "
                f"judged when you run the command again; to drop it, delete {self.run.record_path(attempt)}."
            )
        judged = Judged(self.run.add_judgement(attempt, judgement), judgement)
        self._publish()
        self.progress.judged(judged)
        return judged

    def _judgement(self, attempt: Attempt) -> Judgement | None:
        """A limit or a tuning budget that has changed voids the verdicts that it shaped."""
        found = next((one for one in reversed(attempt.judgements) if one.context == self.context), None)
        if found is None or attempt.program is None:
            return found
        if found.verdict.log.startswith(("KernelTimeout", "MemoryLimit")):
            limits = (self.policy.timeout, self.policy.memory_limit)
            return found if (found.policy.timeout, found.policy.memory_limit) == limits else None
        has_other_budget = found.verdict.speedup and found.policy.tune_seconds != self.policy.tune_seconds
        return None if has_other_budget and is_tunable(attempt.program) else found

    def _publish(self) -> None:
        best = self.best
        self.run.publish(best.program if best else None, heading_for(best, self.problem) if best else "")
