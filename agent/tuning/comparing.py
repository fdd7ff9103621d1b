"""Says how the values fared that lost in tuning. Models use them to try out designs, and need the outcome."""

from collections.abc import Mapping, Sequence

from sandbox.records import Tried


def compared(tried: list[Tried], offered: Mapping[str, Sequence[str]] | None = None) -> str:
    """Each value that the fastest variant lacks, with the extra time of the fastest variant that has it."""
    timed = sorted((one for one in tried if one.time), key=lambda one: one.time or 0)
    if not timed:
        return ""
    fastest = timed[0]
    offered = offered or {name: [one.settings.get(name, "") for one in tried] for name in fastest.settings}

    def outcome(name: str, value: str) -> str:
        times = [one.time for one in tried if one.settings.get(name, "") == value]
        best = min(filter(None, times), default=None)
        return f"+{best / fastest.time - 1:.0%}" if best and fastest.time else "failed" if times else "not tried"

    return ", ".join(
        f"{assignment(name, value)} {outcome(name, value)}"
        for name, values in offered.items()
        for value in dict.fromkeys(values)
        if value != fastest.settings[name]
    )


def assignment(name: str, value: str) -> str:
    return f"({name})=({value.removeprefix('(').removesuffix(')')})" if "," in name else f"{name}={value or repr('')}"
