"""Values that a kernel's file offers for tuning, in any language: `BLOCK = 256  # tune: 128, 512`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

MOST_KNOBS, MOST_CHOICES = 12, 16
_LONGEST_LINE = 500

_COMMENT = re.compile(r"(?:#|//) *tune *:")
_SETTING = re.compile(r"\s*(?:#\s*define\s+(?P<macro>\w+)\s+|(?P<target>[^=#]+)=(?!=)\s*)(?P<value>.*?[^\s;,])[\s;,]*$")
_LAST_KEYWORD = re.compile(r"(?P<macro>)(?:.*[(,]\s*)(?P<target>\w+)\s*=\s*(?P<value>[\w.]+)[\s,)]*$")
_REMARK = re.compile(r"(?<=\d) +[(A-Za-z].*")


@dataclass(frozen=True)
class Knob:
    """The value lies at `start:end` of line `line`, all counted from 0. `choices` begins with it."""

    name: str
    line: int
    start: int
    end: int
    choices: tuple[str, ...]


def find_knobs(source: str) -> list[Knob]:
    knobs = []
    for number, line in enumerate(source.split("\n")):
        comment = _COMMENT.search(line) if len(line) <= _LONGEST_LINE else None
        if comment is None or (setting := _SETTING.match(line, 0, comment.start())) is None:
            continue
        if "(" in (setting["target"] or "") or re.search(r"\w=\w", setting["value"]):
            setting = _LAST_KEYWORD.match(line, 0, comment.start()) or setting
        offered = _split(_REMARK.sub("", line[comment.end() :].strip()))
        if len(offered) == 1 and offered[0].startswith("[") and not setting["value"].startswith("["):
            offered = _split(offered[0][1:-1])
        # The first spelling stays, so that `64, 32` and `(64,32)` are one choice.
        distinct: dict[str, str] = {}
        for choice in (setting["value"], *offered):
            distinct.setdefault(re.sub(r"[\s()]", "", choice), choice)
        if len(distinct) > 1:
            choices = tuple(distinct.values())[:MOST_CHOICES]
            knobs.append(Knob(setting["macro"] or _name(setting["target"]), number, *setting.span("value"), choices))
    return knobs[:MOST_KNOBS]


def choices_by_name(knobs: list[Knob]) -> dict[str, tuple[str, ...]]:
    """A name that comes again is numbered: `num_warps`, `num_warps #2`."""
    names = [knob.name for knob in knobs]
    counts = [names[: at + 1].count(name) for at, name in enumerate(names)]
    return {knob.name + f" #{count}" * (count > 1): knob.choices for knob, count in zip(knobs, counts, strict=True)}


def with_values(source: str, values: Mapping[Knob, str]) -> str:
    lines = source.split("\n")
    for knob, value in values.items():
        lines[knob.line] = lines[knob.line][: knob.start] + value + lines[knob.line][knob.end :]
    return "\n".join(lines)


def _name(target: str) -> str:
    """Without a Python annotation or a C type."""
    names = re.split(r"(?<!:):(?!:)", target)[0].strip()
    return names if "," in names else names.rpartition(" ")[2]


def _split(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]
