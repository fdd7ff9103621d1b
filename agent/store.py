"""A run directory: plain files, each written in one step, that hold every attempt and every verdict."""

import contextlib
import dataclasses
import fcntl
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from agent.faults import UserError
from agent.files import WriteFailed, read_text, write_text
from agent.models.base import Prompt, Reply
from sandbox.codec import decode, digest, encode
from sandbox.records import Description, Machine, Policy, Problem, Program, Verdict

T = TypeVar("T")

FORMAT = 1
MAX_RECORD_BYTES = 256 << 20

Intent = Literal["write", "repair", "optimize"]


@dataclass(frozen=True)
class Judgement:
    """`context` is the key of all that the verdict depends on besides the kernel. A `final` one is a second look.

    `program` is the file that was judged, where that is not the attempt's own: it holds the `choices` of tuning, or
    is the same code from the attempt numbered `twin`. `comparisons` say how the values fared that lost in tuning.
    """

    context: str
    problem: str
    machine: Machine
    policy: Policy
    verdict: Verdict
    final: bool = False
    program: Program | None = None
    choices: list[str] = field(default_factory=list)
    twin: int | None = None
    comparisons: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Attempt:
    """One kernel and how it came about.

    `author` is "builtin", "user" or a model's name. `problem` and `context` are those that it was written for.
    A model's attempt has no `reply` while one is awaited, and no `program` if the reply held no code.
    The samples of one `turn` share its number. A draft has the version of its `generator`.
    """

    number: int
    origin: Literal["draft", "user", "model", "memory"]
    author: str
    label: str
    problem: str
    context: str
    program: Program | None = None
    intent: Intent | None = None
    parent: int | None = None
    prompt: Prompt | None = None
    reply: Reply | None = None
    judgements: list[Judgement] = field(default_factory=list)
    generator: str | None = None
    turn: int | None = None

    @property
    def is_pending(self) -> bool:
        return self.origin == "model" and self.reply is None


@dataclass(frozen=True)
class RunInfo:
    """`id` only keeps the prompts of two runs apart in one exchange folder.

    `problem` and `context` are the keys under which the run was last worked on. `iters` is the most turns that were
    ever asked for, and `since` those that had been taken by then. `asked` counts the prompts, so that no name
    is used twice.
    """

    id: str
    op: str
    problem: str
    context: str | None = None
    iters: int = 0
    since: int = 0
    asked: int = 0


@dataclass(frozen=True)
class Example:
    op: str
    reference: str
    kernel: str
    speedup: float | None


@dataclass(frozen=True)
class Recalled:
    """What the memory gave a run under `context`. Only a run with a model asks for an example and lessons."""

    context: str
    for_model: bool = False
    example: Example | None = None
    lessons: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class StoredProblem:
    problem: Problem
    description: Description


def problem_key(problem: Problem) -> str:
    return digest(problem.reference.source, problem.reference.siblings, problem.workloads)


def latest_judgement(attempts: Iterable[Attempt], context: str | None) -> Judgement | None:
    """The last one in the run's `context`, or if that is not known the last of all."""
    judgements = [one for attempt in attempts for one in attempt.judgements]
    return next((one for one in reversed(judgements) if context in (None, one.context)), None)


class Run:
    """Reads a run directory. To write, use `open_run`, which keeps other processes out."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.info = folder, read_info(folder)
        self._unsaved: Attempt | None = None
        found = (read_record(Attempt, path) for path in (folder / "attempts").glob("[0-9]*.json"))
        self.attempts = {attempt.number: attempt for attempt in sorted(found, key=lambda attempt: attempt.number)}

    @property
    def best_path(self) -> Path:
        return self.folder / "best.py"

    @property
    def next_number(self) -> int:
        return max(self.attempts, default=0) + 1

    def problem(self, key: str) -> StoredProblem:
        return read_record(StoredProblem, self.folder / "problems" / f"{key}.json")

    def record_path(self, attempt: Attempt) -> Path:
        return self.folder / "attempts" / f"{attempt.number:04d}.json"

    def update_info(self, **changes: Any) -> None:
        self.info = dataclasses.replace(self.info, **changes)
        write_record(self.folder / "run.json", self.info)

    def recalled(self, context: str) -> Recalled | None:
        path = self.folder / "recalled.json"
        found = read_record(Recalled, path) if path.exists() else None
        return found if found and found.context == context else None

    def save_recalled(self, recalled: Recalled) -> None:
        write_record(self.folder / "recalled.json", recalled)

    def save(self, attempt: Attempt) -> Attempt:
        """The record holds everything. The copy of the kernel beside it is for people."""
        self._unsaved = attempt
        write_record(self.record_path(attempt), attempt)
        self.attempts[attempt.number], self._unsaved = attempt, None
        copy = self.record_path(attempt).with_suffix(".py")
        if attempt.program is not None and not copy.exists():
            write_text(copy, attempt.program.source)
        return attempt

    def save_again(self) -> None:
        """The attempt whose record could not be written, if there is one."""
        if self._unsaved is not None:
            self.save(self._unsaved)

    def add_judgement(self, attempt: Attempt, judgement: Judgement) -> Attempt:
        return self.save(dataclasses.replace(attempt, judgements=[*attempt.judgements, judgement]))

    def publish(self, program: Program | None, heading: str) -> None:
        """Writes best.py, or removes one that no longer holds."""
        if program is None:
            self.best_path.unlink(missing_ok=True)
            return
        for name, source in program.siblings.items():
            if (self.folder / name).resolve().is_relative_to(self.folder.resolve()):
                write_text(self.folder / name, source)
        write_text(self.best_path, f"{heading}\n{program.source}")


def read_info(folder: Path) -> RunInfo:
    return read_record(RunInfo, folder / "run.json")


@contextlib.contextmanager
def open_run(folder: Path, problem: Problem, description: Description) -> Iterator[Run]:
    key = problem_key(problem)
    with locked(folder):
        if (folder / "run.json").exists():
            info = read_info(folder)
            if info.op != problem.name and info.problem != key:
                raise UserError(f"{folder} holds a run of {info.op}, not of {problem.name}. Choose another --out.")
        elif (folder / "best.py").exists() or any((folder / "attempts").glob("*")):
            raise UserError(f"{folder} is no run directory, and a run would overwrite its files. Choose another --out.")
        else:
            info = RunInfo(secrets.token_hex(3), problem.name, key)
        for place in (folder, folder / "attempts", folder / "problems"):
            for left_by_a_crash in place.glob(".*.partial"):
                left_by_a_crash.unlink(missing_ok=True)
        write_record(folder / "problems" / f"{key}.json", StoredProblem(problem, description))
        write_record(folder / "run.json", dataclasses.replace(info, op=problem.name, problem=key))
        yield Run(folder)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise WriteFailed(f"Cannot use {folder} as a run directory: {error.strerror}. Choose another --out.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another process is working in {folder}. Wait for it, or choose another --out.") from None
        yield


def write_record(path: Path, record: Any) -> None:
    write_text(path, json.dumps({"format": FORMAT, **encode(record)}, indent=1) + "\n")


def read_record(kind: type[T], path: Path) -> T:
    try:
        data = json.loads(read_text(path, MAX_RECORD_BYTES))
        version = data.get("format") if isinstance(data, dict) else None
        if type(version) is not int:
            raise ValueError("it has no format version")
        if version > FORMAT:
            raise UserError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade kernel-loop.")
        return decode(kind, data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or move it out of its folder.") from None
