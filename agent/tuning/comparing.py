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
        best = next((one for one in (*timed, *tried) if one.settings.get(name, "") == value), None)
        if best is None:
            return "not tried"
        if best.time and fastest.time:
            return f"+{best.time / fastest.time - 1:.0%}"
        return f"failed ({best.fault})" if best.fault else "failed"

    return ", ".join(
        f"{assignment(name, value)} {outcome(name, value)}"
        for name, values in offered.items()
        for value in dict.fromkeys(values)
        if value != fastest.settings[name]
    )


def assignment(name: str, value: str) -> str:
    return f"({name})=({value.removeprefix('(').removesuffix(')')})" if "," in name else f"{name}={value or repr('')}"
