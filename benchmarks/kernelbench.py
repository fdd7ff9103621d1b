"""The built-in generator on KernelBench levels 1 and 2, through `agent batch`. The same command resumes.

Run as `python -m benchmarks.kernelbench CHECKOUT --out DIR`. Other options go to `agent batch`, such as
`--iters 4`, `--no-compile-baseline` and `--max-time 10m`. The table is written to DIR/table.md.
With `--with-tf32`, the problems that `--precision tf32` changes are also judged in that mode, for DIR/table-tf32.md.
"""

import argparse
import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from agent.ranking import Judged, best_of
from agent.reports.runs import judgement_in
from agent.store import Run
from sandbox.records import Description, Verdict

LEVELS = ("level1", "level2")
# Convolutions may use TF32 by default, so these are all that --precision tf32 changes.
_MATMUL = re.compile(r"mm|matmul|linear|einsum|attention")


@dataclass(frozen=True)
class Result:
    """`verdict` is that of the best kernel or else of the last, and None for a problem that was not judged."""

    op: str
    verdict: Verdict | None
    state: str
    has_matmul: bool = False

    @property
    def is_correct(self) -> bool:
        return self.verdict is not None and self.verdict.status == "correct"

    @property
    def remark(self) -> str:
        if self.verdict is None:
            return self.state
        return self.verdict.degenerate or self.verdict.status


def sweep(ops: Sequence[str], out: Path, options: Sequence[str]) -> list[Result]:
    """One draft for each problem, unless the options say otherwise."""
    command = [sys.executable, "-m", "agent", "batch", *ops, "--out", str(out), "--model", "builtin", "--iters", "1"]
    usual = signal.signal(signal.SIGINT, lambda *_: None)  # the batch gets it too, and saves its work before it ends
    done = subprocess.run([*command, *options, "--json"], stdout=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, usual)
    if done.returncode == 128 + signal.SIGINT:
        raise SystemExit(done.returncode)
    rows = {row["source"]: row for row in map(json.loads, done.stdout.splitlines())}
    if not rows:
        raise SystemExit(done.returncode)
    return [_result(op, rows.get(op, {})) for op in ops]


def _result(op: str, row: dict[str, str]) -> Result:
    history, has_matmul = [], False
    if row.get("run"):
        run = Run(Path(row["run"]))
        judgements = ((attempt, judgement_in(attempt, run.info.context)) for attempt in run.attempts.values())
        history = [Judged(attempt, found) for attempt, found in judgements if found]
        has_matmul = bool(history) and _has_matmul(run.problem(history[-1].judgement.problem).description)
    chosen = best_of(history) or (history[-1] if history else None)
    state = {"finished": "no draft", "broken": "broken"}.get(row.get("state", ""), "not run")
    return Result(op, chosen.verdict if chosen else None, state, has_matmul)


def _has_matmul(description: Description) -> bool:
    return any(_MATMUL.search(node.op) for info in description.workloads if info.graph for node in info.graph.nodes)


def problems_in(checkout: Path) -> list[Path]:
    """By level and number."""
    root = checkout / "KernelBench" if (checkout / "KernelBench" / LEVELS[0]).is_dir() else checkout
    found = [path for level in LEVELS for path in (root / level).glob("[0-9]*_*.py")]
    if not found:
        raise SystemExit(f"{checkout} is no KernelBench checkout: it has no problems in {' or '.join(LEVELS)}.")
    return sorted(found, key=lambda path: (path.parent.name, number_of(path)))


def number_of(path: Path) -> int:
    return int(path.name.partition("_")[0])


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(str(cell).replace('|', '/') for cell in line)} |\n" for line in lines)


def _ratio(value: float | None) -> str:
    return f"{value:.2f}x" if value else ""


def _summary(level: str, results: list[Result]) -> list[object]:
    """Means cover every correct kernel, slow ones too, but no degenerate problem."""
    verdicts = [one.verdict for one in results if one.verdict and one.is_correct and not one.verdict.degenerate]
    eager = [one.speedup for one in verdicts if one.speedup]
    compiled = [one.speedup_over_compile for one in verdicts if one.speedup_over_compile]
    tried = [one for one in results if one.verdict or one.state != "not run"]
    means = [_ratio(mean(some)) if some else "" for some in (eager, compiled) for mean in (geometric_mean, median)]
    wins = f"{sum(ratio > 1 for ratio in compiled)} of {len(compiled)}" if compiled else ""
    return [level, f"{len(tried)} of {len(results)}", sum(one.is_correct for one in tried), len(eager), *means, wins]


def _row(result: Result) -> list[object]:
    path, verdict = Path(result.op), result.verdict
    timing = next((one.timing for one in verdict.workloads if one.timing), None) if verdict else None
    figures = [""] * 6
    if verdict and timing:
        figures = [f"{one.ms:.3f}" if one else "" for one in (timing.kernel, timing.eager, timing.compiled)]
        figures += [_ratio(verdict.speedup), _ratio(verdict.speedup_over_compile)]
        figures.append(f"{timing.roofline.share:.0%}" if timing.roofline else "")
    return [path.parent.name[-1], path.stem[:60], result.remark, *figures]


def report(results: list[Result]) -> str:
    summary = ["", "judged", "correct", "in the means", "over eager: geometric mean", "median"]
    summary += ["over torch.compile: geometric mean", "median", "faster than torch.compile"]
    levels = [_summary(level, [one for one in results if Path(one.op).parent.name == level]) for level in LEVELS]
    headings = ["level", "problem", "verdict", "ms", "eager ms", "torch.compile ms", "over eager", "over torch.compile"]
    headings.append("share of the roofline")
    degenerate = [one for one in results if one.verdict and one.verdict.degenerate]
    usual = [one for one in results if one not in degenerate and one.remark != "not run"]
    parts = [table(summary, levels), "## Problems\n", table(headings, [*map(_row, usual)])]
    if degenerate:
        parts += ["## Degenerate problems\n", table(headings, [*map(_row, degenerate)])]
    return "\n".join(parts)


def _publish(results: list[Result], path: Path, began: float) -> None:
    path.write_text(text := report(results), encoding="utf-8")
    print(text.partition("\n\n")[0])
    print(f"\nThis pass took {time.perf_counter() - began:.0f} s. The table is in {path}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--with-tf32", action="store_true")
    arguments, options = parser.parse_known_args()
    began, out = time.perf_counter(), arguments.out
    results = sweep([str(path) for path in problems_in(arguments.checkout)], out / "default", options)
    _publish(results, out / "table.md", began)
    if arguments.with_tf32 and (changed := [one.op for one in results if one.has_matmul]):
        began = time.perf_counter()
        again = {one.op: one for one in sweep(changed, out / "tf32", [*options, "--precision", "tf32"])}
        _publish([again.get(one.op, one) for one in results], out / "table-tf32.md", began)


if __name__ == "__main__":
    main()
