"""Loads the templates of prompts/, and those that a user has put in their place."""

import functools
import os
import re
import traceback
from collections.abc import Mapping
from pathlib import Path

import jinja2

from agent.faults import UserError
from agent.files import read_text
from agent.profiling import allowance_used, bound_of, is_under_the_floor, kernel_times, own_share_of, timed_kernels
from agent.resources import resource
from agent.wording import idea_of, one_line, outcome_of, show_values
from sandbox.records import Timing

_LOG_CHARACTERS = 3000
_FRAME = re.compile(r'^  File "([^"\n]*+)", line [^\n]*+\n(?:    [^\n]*+\n)*+', re.MULTILINE)
_CONTEXT_LINES = 3
_LARGEST_TEMPLATE = 1 << 20


def prompts_folder(choice: str | Path | None) -> Path | None:
    """A folder that would change nothing, or that holds a broken template, is refused before any work is done."""
    if not (choice := choice or os.environ.get("AGENT_PROMPTS")):
        return None
    folder, names = Path(choice).expanduser(), _builtin().list_templates()
    if not folder.is_dir():
        raise UserError(f"The prompts' folder {folder} does not exist.")
    if not (own := [name for name in names if (folder / name).is_file()]):
        raise UserError(f"{folder} holds no file named as one of the prompts: {', '.join(names)}.")
    for name in own:
        try:
            _environment(folder).get_template(name)
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"{error.filename}, line {error.lineno}: {error.message}") from None
    return folder


def render(name: str, facts: Mapping[str, object], folder: Path | None) -> str:
    try:
        return _environment(folder).get_template(f"{name}.j2").render(facts).strip()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if not (own := [frame for frame in frames if folder and Path(frame.filename).is_relative_to(folder)]):
            raise
        raise UserError(f"{own[-1].filename}, line {own[-1].lineno}: {type(error).__name__}: {error}") from None


def fenced(text: str, language: str = "") -> str:
    """A fence longer than any run of backticks inside, so that the text cannot end its block."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip(chr(10))}\n{fence}"


def _builtin() -> jinja2.BaseLoader:
    return jinja2.FileSystemLoader(resource("prompts"))


@functools.cache
def _environment(folder: Path | None) -> jinja2.Environment:
    def users(name: str) -> tuple[str, str, None] | None:
        path = folder / name if folder else None
        return (read_text(path, _LARGEST_TEMPLATE), str(path), None) if path and path.is_file() else None

    loaders = [jinja2.FunctionLoader(users), _builtin(), jinja2.PrefixLoader({"builtin": _builtin()})]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"fenced": fenced, "clipped": _clipped, "around": _around, "own_frames": _own_frames}
    environment.filters |= {"outcome": outcome_of, "values": show_values, "idea": idea_of}
    environment.filters |= {"bound": bound_of, "kernel_times": kernel_times, "own_share": own_share_of}
    environment.filters |= {"timed_kernels": timed_kernels, "is_under_the_floor": is_under_the_floor}
    environment.filters |= {"costliest": _costliest, "allowance_used": allowance_used}
    return environment


def _costliest(timing: Timing, count: int) -> str:
    return ", ".join(f"`{one_line(name, 80)}` {ms:.3g} ms" for name, ms in list(kernel_times(timing).items())[:count])


def _clipped(text: str, limit: int = _LOG_CHARACTERS) -> str:
    """A log's cause is at its start or its end."""
    return text if len(text) <= limit else f"{text[: limit // 3]}\n[...]\n{text[-2 * limit // 3 :]}"


def _own_frames(log: str) -> str:
    """A traceback without its frames in installed packages, which would crowd out the kernel's."""
    return _FRAME.sub(lambda frame: "" if "-packages/" in frame[1] else frame[0], log)


def _around(source: str, line: int) -> str:
    shown = list(enumerate(source.split("\n"), 1))[max(line - 1 - _CONTEXT_LINES, 0) : line + _CONTEXT_LINES]
    return "\n".join(f"{'>' if number == line else ' '}{number:4d}  {text[:200]}" for number, text in shown)
