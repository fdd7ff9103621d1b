"""The problems given with --exclude, and whether a run's problem is one of them."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent.dataset.episodes import Episode
from agent.faults import UserError
from agent.fingerprints import family_key, graph_key
from agent.problems import catalog, load_problem
from agent.sandbox_client import Sandbox
from sandbox.records import Description, Policy, Problem


class Benchmark:
    def __init__(self, paths: Sequence[str], sandbox: Sandbox, note: Callable[[str], None]) -> None:
        problems = [problem for path in paths for problem in _problems_at(path, note)]
        self._sandbox, self._note = sandbox, note
        self._torch = sandbox.machine.versions.get("torch")
        self._families = {family_key(problem) for problem in problems}
        self._graphs = {key for problem in problems for key in self._trace(problem)}

    def holds(self, episode: Episode) -> bool:
        task = episode.task
        if family_key(task.problem) in self._families:
            return True
        # A stored graph saves tracing, unless a recast or another torch may have changed its operators.
        is_comparable = task.policy.dtype is None and task.machine.versions.get("torch") == self._torch
        stored = _graph_keys(task.description) if is_comparable else set()
        return not self._graphs.isdisjoint(stored or self._trace(task.problem))

    def _trace(self, problem: Problem) -> set[str]:
        try:
            description = self._sandbox.describe(problem, Policy(), graph=True, shrinks=False)
        except UserError as error:
            keys, reason = set(), str(error)
        else:
            keys = _graph_keys(description)
            reason = next((info.graph_error for info in description.workloads if info.graph_error), "")
        if not keys:
            self._note(f"{problem.name} has no graph, so --exclude compares only its source. {reason}")
        return keys


def _graph_keys(description: Description) -> set[str]:
    return {graph_key(info.graph) for info in description.workloads if info.graph}


def _problems_at(path: str, note: Callable[[str], None]) -> list[Problem]:
    if path in catalog() or not (path and os.path.isdir(path)):  # noqa: PTH112 (Path's raises on a name too long)
        return [load_problem(path)]
    problems, passed_over = [], []
    for file in _files_under(Path(path)):
        try:
            problems.append(load_problem(str(file)))
        except UserError as error:
            passed_over.append(f"--exclude passes over {file}: {error}")
    if not problems:
        raise UserError("\n".join([f"--exclude {path} holds no problem.", *passed_over[:1]]))
    for message in passed_over:
        note(message)
    return problems


def _files_under(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.")

    seen = set()
    for place, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (identity := os.path.realpath(place)) in seen:
            folders.clear()
            continue
        seen.add(identity)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        names = ["definition.json"] if "definition.json" in files else sorted(files)
        yield from (Path(place, name) for name in names if name[0] != "." and name.endswith((".py", ".json")))
