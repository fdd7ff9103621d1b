"""Which attempt is the best, and which are too close to it to tell."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from agent.errors import Diagnosis, diagnose
from agent.store import Attempt, Judgement
from sandbox.records import Program, Status, Verdict

# The intervals cover the noise within one judging. This covers the drift between two.
MARGIN = 1.01
_CLOSE, _CLEARLY = 0.97, 1.02
_MAX_FINALISTS = 3


@dataclass(frozen=True)
class Judged:
    """An attempt with the judgement that counts for it here and now."""

    attempt: Attempt
    judgement: Judgement

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def is_correct(self) -> bool:
        return self.verdict.status == "correct"

    @property
    def program(self) -> Program | None:
        """The file that the verdict is for."""
        return self.judgement.program or self.attempt.program

    @property
    def diagnosis(self) -> Diagnosis | None:
        return diagnosis_of(self.verdict, self.program)

    @property
    def fault(self) -> tuple[str, str] | None:
        """Equal for attempts that failed in the same way, whatever the numbers in the message."""
        if (diagnosis := self.diagnosis) is None:
            return None
        return diagnosis.rule, re.sub(r"\d[-+.\de]*", "", diagnosis.message.partition("\n")[0])


def diagnosis_of(verdict: Verdict, program: Program | None) -> Diagnosis | None:
    """From the stored log and today's rules. An unverified kernel has no fault to diagnose."""
    if verdict.status in ("correct", "unverified"):
        return None
    return diagnose(verdict.log, program.source, program.filename) if program else diagnose(verdict.log)


def beats(challenger: Verdict, holder: Verdict) -> bool:
    if not (challenger.speedup and challenger.speedup_low and holder.speedup and holder.speedup_high):
        return False
    return challenger.speedup_low > holder.speedup_high and challenger.speedup > MARGIN * holder.speedup


def best_of(history: Iterable[Judged]) -> Judged | None:
    """The earliest correct attempt, until a later one is faster beyond noise."""
    best = None
    for judged in history:
        if judged.is_correct and (best is None or beats(judged.verdict, best.verdict)):
            best = judged
    return best


def is_disputed(history: list[Judged]) -> bool:
    """Whether only noise keeps a clearly higher speedup from being the best."""
    speedups = [one.verdict.speedup or 0 for one in finalists(history)]
    return any(rival > _CLEARLY * speedups[0] for rival in speedups)


def status_of(history: list[Judged]) -> Status:
    """A run's: that of its best kernel or, with none that is correct or unverified, of its last."""
    statuses = [judged.verdict.status for judged in history] or ["error"]
    return "correct" if "correct" in statuses else "unverified" if "unverified" in statuses else statuses[-1]


def finalists(history: list[Judged]) -> list[Judged]:
    """The best, and the fastest few that a second timing might put ahead of it."""
    if (best := best_of(history)) is None:
        return []
    close = [
        judged
        for judged in history
        if judged.is_correct
        and judged is not best
        and judged.judgement.twin is None
        and (judged.verdict.speedup or 0) > _CLOSE * (best.verdict.speedup or 1)
    ]
    return [best, *sorted(close, key=lambda judged: -(judged.verdict.speedup or 0))[: _MAX_FINALISTS - 1]]
