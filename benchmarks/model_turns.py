"""What each turn of a model gains, from the draft and without it. Run as `python -m benchmarks.model_turns`.

The model answers through the file exchange. Run this, answer the prompts in OUT/mail, and run it again until it
prints its tables. OUT may move between machines in between.
"""

import argparse
import itertools
import json
import signal
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from agent.ranking import Judged, best_of
from agent.reports.runs import judgement_in
from agent.store import Run

# Numbers are a KernelBench level and problem.
PROBLEMS = {
    "triton": ["conv_transpose2d", "yolo_box", "psroi_pooling", "1/42", "1/50", "1/70", "1/89", "2/11", "2/24", "2/88"],
    "cuda": ["upsample_nearest2d", "1/85"],
}
ARMS = {"draft": [], "no-draft": ["--no-draft"]}
# Their references are many small torch calls, so any kernel is tens of times faster.
NOT_IN_MEANS = ("yolo_box", "psroi_pooling")


def op_for(problem: str, checkout: Path) -> str:
    level, _, number = problem.partition("/")
    if not number:
        return problem
    found = list(checkout.glob(f"KernelBench/level{level}/{number}_*.py"))
    if len(found) != 1:
        raise SystemExit(f"{checkout} is no KernelBench checkout: it lacks level {level}, problem {number}.")
    return str(found[0])


def advance(ops: list[str], options: list[str], turns: int) -> list[dict[str, Any]]:
    """Judges the replies that have come. A run that stops early is sent on, so that all have the same turns."""
    rows: dict[str, dict[str, Any]] = {}
    for iters in itertools.count(turns):
        command = [sys.executable, "-m", "agent", "batch", *ops, *options, "--iters", str(iters), "--json"]
        ended = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if ended.returncode not in (0, 1, 3):
            raise SystemExit(ended.returncode)
        rows |= dict(zip(ops, map(json.loads, ended.stdout.splitlines()), strict=True))
        ops = [
            op for op in ops if rows[op]["state"] == "finished" and rows[op]["speedup"] and _is_short(rows[op], turns)
        ]
        if not ops:
            break
    return list(rows.values())


def _is_short(row: dict[str, Any], turns: int) -> bool:
    return max((one.attempt.turn or 0 for one in history_of(row)), default=0) < turns


def history_of(row: dict[str, Any]) -> list[Judged]:
    run = Run(Path(row["run"]))
    return [Judged(one, found) for one in run.attempts.values() if (found := judgement_in(one, run.info.context))]


def print_arm(arm: str, histories: dict[str, list[Judged]], turns: int) -> None:
    """A cell has the best kernel so far over torch.compile, and how the turn ended if it failed."""
    authors = {one.attempt.author for history in histories.values() for one in history if one.attempt.turn}
    bests = {
        name: [best_of(one for one in history if (one.attempt.turn or 0) <= turn) for turn in range(turns + 1)]
        for name, history in histories.items()
    }
    print(f"\n{arm}, written by {', '.join(sorted(authors))}\n")
    print(
        _line(["Problem", "Draft", *(f"Turn {turn + 1}" for turn in range(turns))]),
        _line(["---"] * (turns + 2)),
        sep="\n",
    )
    for name, history in histories.items():
        failures = {one.attempt.turn: f" ({one.verdict.status})" for one in history if not one.is_correct}
        print(_line([name, *(_speed(best) + failures.get(turn, "") for turn, best in enumerate(bests[name]))]))
    counted = [row for name, row in bests.items() if name not in NOT_IN_MEANS]
    print(_line(["Correct", *(str(sum(map(bool, column))) for column in zip(*bests.values(), strict=True))]))
    columns = [[(row[0], row[turn]) for row in counted] for turn in range(turns + 1)]
    over_compile = ([best.verdict.speedup_over_compile for _, best in column if best] for column in columns)
    print(_line(["Mean over torch.compile", *map(_mean, over_compile)]))
    over_faster = ([_over_the_faster(best) for _, best in column if best] for column in columns)
    print(_line(["Mean over the faster of that and eager", *map(_mean, over_faster)]))
    over_draft = ([_gain(draft, best) for draft, best in column if draft and best] for column in columns)
    print(_line(["Mean over the draft", *map(_mean, over_draft)]))


def _over_the_faster(best: Judged) -> float | None:
    return min(filter(None, (best.verdict.speedup, best.verdict.speedup_over_compile)), default=None)


def _gain(draft: Judged, best: Judged) -> float | None:
    return best.verdict.speedup and draft.verdict.speedup and best.verdict.speedup / draft.verdict.speedup


def _speed(best: Judged | None) -> str:
    return "none" if best is None else _mean([best.verdict.speedup_over_compile]) or "correct"


def _mean(ratios: list[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"{statistics.geometric_mean(known):.2f}x" if known else ""


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("kernelbench", type=Path, help="a checkout of KernelBench")
    parser.add_argument("out", type=Path)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--arm", choices=ARMS, action="append", help="by default, both")
    given, more = parser.parse_known_args()

    def step(arm: str, language: str) -> list[dict[str, Any]]:
        options = ["--lang", language, "--model", f"exchange:{given.out / 'mail'}", *ARMS[arm], *more]
        ops = [op_for(problem, given.kernelbench) for problem in PROBLEMS[language]]
        return advance(ops, [*options, "--out", str(given.out / f"{arm}-{language}")], given.turns)

    signal.signal(signal.SIGINT, lambda *_: None)  # the batches get it too, and save their work before they end
    with ThreadPoolExecutor(len(PROBLEMS) * len(ARMS)) as pool:
        steps = {arm: [pool.submit(step, arm, language) for language in PROBLEMS] for arm in given.arm or ARMS}
    arms = {arm: [row for future in futures for row in future.result()] for arm, futures in steps.items()}
    if waiting := [row["prompt"] for rows in arms.values() for row in rows if row["state"] == "waiting"]:
        print("\n".join(waiting))
        raise SystemExit(3)
    for arm, rows in arms.items():
        print_arm(arm, {row["op"]: history_of(row) if row["attempts"] else [] for row in rows}, given.turns)


if __name__ == "__main__":
    main()
