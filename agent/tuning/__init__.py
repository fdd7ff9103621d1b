"""Finds the best values for what a correct kernel declares as tunable, and writes them into its source."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from agent.ranking import beats, diagnosis_of
from agent.tuning.comparing import assignment, configurations_compared, knobs_compared
from agent.tuning.knobs import Knob, choices_by_name, find_knobs, with_values
from agent.tuning.pinning import pinned
from agent.wording import one_line
from sandbox.records import Policy, Program, Tried, Tuned, Verdict

_SIDE_BY_SIDE = 8
_MOST_CHOICES_SHOWN = 8
_UNPINNED = "Not all winners of autotuning could be written into the file, so at some sizes it tunes again."

Judging = Callable[[Program, Policy], Verdict]
Values = tuple[str, ...]


@dataclass(frozen=True)
class Tuning:
    """`verdict` is that of `program`, judged in full. Where `program` is None, it is that of the file as written.

    `choices` say what won, and `comparisons` how the other values fared.
    """

    verdict: Verdict
    program: Program | None = None
    choices: list[str] = field(default_factory=list)
    comparisons: list[str] = field(default_factory=list)


def is_tunable(program: Program) -> bool:
    return "autotune" in program.source or bool(find_knobs(program.source))


def judge_and_tune(judge: Judging, program: Program, policy: Policy) -> Tuning:
    best = _judge_and_pin(judge, program, policy)
    if best.verdict.speedup is not None and policy.tune_seconds:
        best = _turn_knobs(judge, best.program or program, policy, best)
    return best


def _judge_and_pin(judge: Judging, program: Program, policy: Policy) -> Tuning:
    """A winner that is wrong on another workload fails the kernel, since autotuning could choose it there too."""
    free = judge(program, policy)
    if free.speedup is None or not free.tuned:
        return Tuning(free)
    fixed = dataclasses.replace(program, source=pinned(program.source, free.tuned))
    shown = free.tuned[:_MOST_CHOICES_SHOWN]
    choices = [f"{_place(one)}: {_listed(one.settings)}" for one in shown]
    comparisons = [f"{_place(one)}: {text}" for one in shown if (text := configurations_compared(one))]
    verdict = judge(fixed, policy) if fixed != program else None
    if verdict is not None and not _is_pinnings_fault(verdict, fixed):
        return Tuning(_noted(verdict) if verdict.tuned else verdict, fixed, choices, comparisons)
    return Tuning(_noted(free), None, choices, comparisons)


def _place(winner: Tuned) -> str:
    return f"`{winner.kernel}`" + (f" at {_listed(winner.sizes)}" if winner.sizes else "")


def _is_pinnings_fault(verdict: Verdict, program: Program) -> bool:
    """An autotuner would have passed over a configuration that does not compile, but not one that runs amok."""
    diagnosis = diagnosis_of(verdict, program)
    ran_amok = diagnosis is not None and diagnosis.category in ("memory-access", "device")
    return verdict.status not in ("correct", "incorrect") and not ran_amok


def _turn_knobs(judge: Judging, program: Program, policy: Policy, given: Tuning) -> Tuning:
    knobs = find_knobs(program.source)
    if not knobs:
        return given
    offered = choices_by_name(knobs)

    def variant(values: Values) -> Program:
        return dataclasses.replace(program, source=with_values(program.source, dict(zip(knobs, values, strict=True))))

    def named(values: Values) -> dict[str, str]:
        return dict(zip(offered, values, strict=True))

    screening = dataclasses.replace(policy, screen=True, compile_baseline=False)
    values, seen = _descend(knobs, lambda some: judge(variant(some), screening), given.verdict, policy.tune_seconds)
    chosen = f"{_listed(named(values))} ({len(seen)} tried)"
    tried = [_tried(named(some), verdict, variant(some)) for some, verdict in seen.items()]
    if comparison := knobs_compared(tried, named(values), offered):
        given = dataclasses.replace(given, comparisons=[*given.comparisons, comparison])
    if variant(values) == program:
        return dataclasses.replace(given, choices=[*given.choices, chosen])
    turned = _judge_and_pin(judge, variant(values), policy)  # these values may reach another autotuner
    if beats(turned.verdict, given.verdict):
        choices = list(dict.fromkeys([*given.choices, chosen, *turned.choices]))
        return Tuning(
            turned.verdict, turned.program or variant(values), choices, given.comparisons + turned.comparisons
        )
    outcome = "was no faster when timed again" if turned.verdict.status == "correct" else "failed the full check"
    return dataclasses.replace(given, choices=[*given.choices, f"the values as written, as {chosen} {outcome}"])


def _tried(settings: dict[str, str], verdict: Verdict, program: Program) -> Tried:
    diagnosis = diagnosis_of(verdict, program)
    return Tried(
        settings, verdict.speedup and 1 / verdict.speedup, one_line(diagnosis.message, 120) if diagnosis else ""
    )


def _descend(
    knobs: list[Knob], screen: Callable[[Values], Verdict], first: Verdict, seconds: float
) -> tuple[Values, dict[Values, Verdict]]:
    """Tries each knob's choices with the others held, then their best together, until nothing gains."""
    deadline, best = time.monotonic() + seconds, tuple(knob.choices[0] for knob in knobs)
    seen = {best: first}

    def attempt(values: Values) -> None:
        if values not in seen and time.monotonic() < deadline:
            seen[values] = screen(values)

    def fastest(options: list[Values]) -> Values:
        leader = max((one for one in (best, *options) if one in seen), key=lambda one: seen[one].speedup or 0)
        return leader if beats(seen[leader], seen[best]) else best

    pool = ThreadPoolExecutor(_SIDE_BY_SIDE)
    try:
        while True:
            rows = [[(*best[:at], one, *best[at + 1 :]) for one in knob.choices] for at, knob in enumerate(knobs)]
            # Across the knobs first, so that a short budget reaches each of them.
            order = [row[at] for at in range(max(map(len, rows))) for row in rows if at < len(row)]
            list(pool.map(attempt, order))
            attempt(together := tuple(fastest(row)[at] for at, row in enumerate(rows)))
            if (leader := fastest([*order, together])) == best:
                return best, seen
            best = leader
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _listed(values: Mapping[str, object]) -> str:
    shown = {name: value for name, value in values.items() if (name, value) != ("num_ctas", 1)}
    return ", ".join(assignment(name, str(value)) for name, value in shown.items())


def _noted(verdict: Verdict) -> Verdict:
    return dataclasses.replace(verdict, notes=[*verdict.notes, _UNPINNED])
