"""Prints results. Text from users, models and logs is never read as markup or terminal codes."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.errors import Diagnosis
from agent.errors.cleaning import printable
from agent.wording import last_line, speed_of
from sandbox.codec import encode
from sandbox.records import KernelFacts, Verdict, WorkloadResult

_PIPED_WIDTH = 160


def print_json(content: Any) -> None:
    try:
        line = json.dumps(content, allow_nan=False)  # most content is plain, and a batch prints much of it
    except (TypeError, ValueError):
        line = json.dumps(_finite(encode(content)))
    print(line, flush=True)


def print_text(text: str = "") -> None:
    print(printable(text), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns that are empty in every row are left out."""
    rows = list(rows)
    kept = [at for at in range(len(headings)) if any(row[at] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(headings))
    for at in kept:
        table.add_column(headings[at], overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(row[at])) for at in kept))
    console = Console()
    (console if console.is_terminal else Console(width=_PIPED_WIDTH)).print(table)


def print_verdict(name: str, verdict: Verdict, diagnosis: Diagnosis | None) -> None:
    if verdict.status == "correct":
        where = "in the interpreter" if verdict.verified_on == "interpreter" else f"on {verdict.verified_on}"
        print_text(f"{name}: correct {where}, {speed_of(verdict)} (precision mode {verdict.precision})")
    else:
        print_text(f"{name}: {verdict.status}" + (f" ({diagnosis.category})" if diagnosis else ""))
    if diagnosis is not None:
        print_text(verdict.log if verdict.log.startswith("KernelMismatch") else diagnosis.message)
        if diagnosis.line:
            print_text(f"Line {diagnosis.line}: {diagnosis.source_line or ''}")
        if diagnosis.hint:
            print_text(f"Hint: {diagnosis.hint}")
    elif verdict.log:
        print_text(last_line(verdict.log))
    if verdict.status == "correct" or len(verdict.workloads) > 1:
        columns = ("workload", "result", "error", "allowed", "ms", "eager ms", "compile ms", "speedup", "roofline")
        print_table(columns, map(_workload_row, verdict.workloads))
    if verdict.kernels:
        headings = ("kernel", "registers", "spilled bytes", "shared memory", "tensor cores")
        print_table(headings, map(_kernel_row, verdict.kernels))
    for kernel, counters in verdict.counters.items():
        print_text(f"{kernel}: {', '.join(f'{label} {value:.0f}%' for label, value in counters.items())}")
    for note in (*verdict.notes, *(f"Not confined: {gap}." for gap in verdict.missing_confinement)):
        print_text(note)


def _kernel_row(facts: KernelFacts) -> list[str]:
    counts = (facts.registers, facts.spilled_bytes, facts.shared_memory)
    return [facts.name, *map(str, counts), "yes" if facts.tensor_cores else "no"]


def _workload_row(result: WorkloadResult) -> list[str]:
    def number(value: float | None, digits: int) -> str:
        return "" if value is None else f"{value:.{digits}g}"

    row = [result.name, f"{result.status}: {result.reason}" if result.reason else result.status]
    row += [number(result.error, 2), number(result.tolerance, 2)]
    if (timing := result.timing) is None:
        return row + [""] * 5
    times = (timing.kernel.ms, timing.eager.ms, timing.compiled.ms if timing.compiled else None)
    roofline = f"{timing.roofline.share:.0%} of {timing.roofline.bound}" if timing.roofline else ""
    return [*row, *(number(ms, 4) for ms in times), f"{timing.eager.ms / timing.kernel.ms:.2f}x", roofline]


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
