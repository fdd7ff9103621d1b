"""Says how the values fared that lost in tuning. Models use them to try out designs, and need the outcome."""

from collections.abc import Mapping, Sequence

from sandbox.records import Tried


def compared(tried: list[Tried], chosen: Mapping[str, str], offered: Mapping[str, Sequence[str]] | None = None) -> str:
    """Each value that was not chosen, with the extra time that it takes."""
    offered = offered or {name: [one.settings.get(name, "") for one in tried] for name in chosen}
    return ", ".join(
        f"{assignment(name, value)} {_outcome(tried, chosen, name, value)}"
        for name, values in offered.items()
        for value in dict.fromkeys(values)
        if value != chosen[name]
    )


def assignment(name: str, value: str) -> str:
    return f"({name})=({value.removeprefix('(').removesuffix(')')})" if "," in name else f"{name}={value or repr('')}"


def _outcome(tried: list[Tried], chosen: Mapping[str, str], name: str, value: str) -> str:
    """Like is compared with like where both were timed, so that a value is not blamed for the company it had."""
    with_it = [one for one in tried if one.settings.get(name, "") == value]
    timed = sorted(((one.time, one.settings) for one in with_it if one.time), key=lambda pair: pair[0])
    if not timed:
        return "not tried" if not with_it else f"failed ({with_it[0].fault})" if with_it[0].fault else "failed"
    pairs = [(time, settings | {name: chosen[name]}) for time, settings in timed] + [(timed[0][0], dict(chosen))]
    ratios = (time / one.time for time, rival in pairs for one in tried if one.settings == rival and one.time)
    return f"{round(100 * (next(ratios, 1) - 1)):+d}%"
