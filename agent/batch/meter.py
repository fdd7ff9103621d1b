"""A batch's progress on standard error: a line for each run that ends, with the time that the rest will take."""

import datetime
import time

from agent.batch.asking import SharedModel
from agent.batch.outcomes import Outcome
from agent.batch.request import Budget
from agent.progress import Progress
from agent.wording import one_line, over_eager

_QUIET_SECONDS = 30


class Meter:
    """`begun` sums the shares that the runs under way have done. Without it, early estimates are far too high."""

    def __init__(self, total: int, budget: Budget, model: SharedModel | None, progress: Progress) -> None:
        self._total, self._budget, self._model, self._progress = total, budget, model, progress
        self._began = self._spoke = time.monotonic()
        self._ended = self._worked = 0

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._spoke > _QUIET_SECONDS

    def count(self, name: str, outcome: Outcome, begun: float) -> None:
        self._ended += 1
        self._worked += not outcome.reused  # the others take no time, and would make the estimate too low
        self.say(f"{name}: {described(outcome)}", None if outcome.state == "stopped" else begun)

    def say(self, news: str, begun: float | None) -> None:
        self._spoke, facts = time.monotonic(), [f"{self._ended}/{self._total}"]
        if begun is not None and self._worked + begun and self._ended < self._total:
            seconds = (self._spoke - self._began) / (self._worked + begun) * (self._total - self._ended - begun)
            facts.append(f"ETA {datetime.timedelta(seconds=round(seconds))}")
        if self._model and self._model.asked:
            facts.append(spending(self._budget, self._model.asked, self._model.answered))
        self._progress.note(one_line(f"[{', '.join(facts)}] {news}", 400))


def spending(budget: Budget, asked: int, answered: int) -> str:
    cost = budget.cost(asked, answered)
    return f"{asked + answered:,} tokens" + ("" if cost is None else f", cost {cost:,.2f}")


def described(outcome: Outcome) -> str:
    speed = over_eager(outcome.speedup)
    result = f"correct, {speed}" if outcome.status == "correct" else outcome.status if outcome.attempts else "no kernel"
    if outcome.state == "waiting":
        return f"waiting for {outcome.reply}"
    said = (
        result if outcome.state == "finished" else f"{outcome.state}, {result}" if outcome.attempts else outcome.state
    )
    return f"{said}. {outcome.reason}" if outcome.reason else said
