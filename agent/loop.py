"""Propose, judge, record, choose the next step."""

import functools
from dataclasses import dataclass
from pathlib import Path

from agent import drafts
from agent.drafts import NotDraftable, drafter_for
from agent.ledger import Ledger
from agent.memory.keeping import remember
from agent.memory.recalling import recall
from agent.memory.shelf import Shelf
from agent.models.base import Model
from agent.ranking import is_disputed
from agent.search import reason_to_stop
from agent.turns import Asking, OutOfTokens, is_awaiting, take_turn, turns_taken
from sandbox.codec import digest
from sandbox.records import Program

DRAFTS_BEFORE_A_MODEL = 8


@dataclass(frozen=True)
class Plan:
    """`iters` counts the model's turns or, with no model, the drafts.

    With `redraft`, drafts from another version of the generator use up none of the budget. `samples` are asked for in
    each turn. `memory` and `prompts` are folders.
    """

    iters: int
    model: Model | None = None
    draft: bool = True
    start: Program | None = None
    max_tokens_total: int | None = None
    redraft: bool = False
    samples: int = 1
    memory: Path | None = None
    prompts: Path | None = None

    @property
    def needs_graph(self) -> bool:
        return bool(self.draft or self.model or self.memory)


@functools.cache
def generator_version() -> str:
    files = sorted(path for path in Path(drafts.__file__).parent.rglob("*") if path.suffix in (".py", ".j2"))
    return digest([path.read_text(encoding="utf-8") for path in files])


def improve(ledger: Ledger, plan: Plan) -> None:
    """Takes the run from wherever it stands to the end of the plan. All its state is in the run directory."""
    ledger.catch_up()
    if plan.start is not None:
        _start_from(ledger, plan.start)
    if shelf := plan.memory and Shelf(plan.memory, ledger.progress.note):
        recall(ledger, shelf, with_start=plan.draft and plan.start is None, for_model=plan.model is not None)
    if plan.draft and plan.model is None:
        _draft(ledger, plan.iters, plan.redraft)
    elif plan.draft and plan.start is None:
        _draft(ledger, DRAFTS_BEFORE_A_MODEL, plan.redraft)
    if plan.model is not None:
        _converse(ledger, plan.iters, Asking(plan.model, plan.samples, plan.max_tokens_total, plan.prompts))
    ledger.settle()
    if shelf:
        remember(ledger, shelf)


def _start_from(ledger: Ledger, program: Program) -> None:
    if not any(attempt.origin == "user" and attempt.program == program for attempt in ledger.run.attempts.values()):
        ledger.judge(ledger.new_attempt(origin="user", author="user", label=program.filename, program=program))


def _draft(ledger: Ledger, budget: int, redraft: bool) -> None:
    try:
        drafter = drafter_for(ledger.problem, ledger.description, ledger.machine, ledger.policy)
    except NotDraftable as reason:
        ledger.progress.note(f"The built-in generator has no draft: {reason}. A model (--model) can write one.")
        return
    version = generator_version()
    own = (version,) if redraft else (version, None)
    while not _nothing_to_gain(ledger, ("draft", "user", "memory")):
        earlier = [one.attempt for one in ledger.history if one.attempt.origin == "draft"]
        # The first verdicts, which chose the later drafts, and not those of the finalists' second timing.
        tried = [(attempt.label, attempt.judgements[0].verdict) for attempt in earlier if attempt.generator in own]
        left = budget - len(tried if redraft else earlier)
        if left < 1 or (draft := drafter.next(tried, left)) is None:
            return
        made = {"label": draft.label, "program": Program(draft.source), "generator": version}
        ledger.judge(ledger.new_attempt(origin="draft", author="builtin", **made))


def _converse(ledger: Ledger, iters: int, asking: Asking) -> None:
    if iters > ledger.run.info.iters or turns_taken(ledger) < ledger.run.info.since:
        ledger.run.update_info(iters=iters, since=turns_taken(ledger))
    while (taken := turns_taken(ledger)) < iters:
        if not is_awaiting(ledger):
            if _nothing_to_gain(ledger, ("model",)):
                return
            if is_disputed(ledger.history):
                ledger.settle()
            if reason := reason_to_stop(ledger.history, taken, ledger.run.info.since, iters):
                ledger.progress.note(f"Stopped early, as {reason}. A higher --iters goes on.")
                return
            if ledger.policy.profile:
                ledger.settle(leaders=1)
        try:
            take_turn(ledger, asking)
        except OutOfTokens as spent:
            ledger.progress.note(str(spent))
            return


def _nothing_to_gain(ledger: Ledger, origins: tuple[str, ...]) -> bool:
    """Where nothing is timed, a correct kernel is all there is to get. Where nothing can run, one that compiles is."""
    verdicts = [one.verdict for one in ledger.history if one.attempt.origin in origins]
    return any(
        verdict.speedup is None if verdict.status == "correct" else verdict.status == "unverified" and not verdict.stage
        for verdict in verdicts
    )
