"""Says how the values fared that lost in tuning. Models use them to try out designs, and need the outcome."""

from collections.abc import Iterable, Mapping, Sequence

from sandbox.records import Tried, Tuned

_NOT_TRIED = "not tried"


def configurations_compared(winner: Tuned) -> str:
    """Each other value of an autotuner's settings, with the extra time of its best configuration."""
    chosen, tried = {name: str(value) for name, value in winner.settings.items()}, winner.tried
    offered = {name: [one.settings.get(name, "") for one in tried] for name in chosen}
    return _compared(tried, chosen, offered, like_with_like=False)


def knobs_compared(tried: list[Tried], chosen: Mapping[str, str], offered: Mapping[str, Sequence[str]]) -> str:
    """Knobs are turned one at a time, so a value must not be blamed for the others that it was tried with."""
    return _compared(tried, chosen, offered, like_with_like=True)


def assignment(name: str, value: str) -> str:
    return f"({name})=({value.removeprefix('(').removesuffix(')')})" if "," in name else f"{name}={value or repr('')}"


def _compared(
    tried: list[Tried], chosen: Mapping[str, str], offered: Mapping[str, Iterable[str]], like_with_like: bool
) -> str:
    def outcome(name: str, value: str) -> str:
        with_it = [one for one in tried if one.settings.get(name, "") == value]
        timed = sorted(((one.time, one.settings) for one in with_it if one.time), key=lambda pair: pair[0])
        if not timed:
            return _NOT_TRIED if not with_it else f"failed ({with_it[0].fault})" if with_it[0].fault else "failed"
        pairs = [(time, settings | {name: chosen[name]}) for time, settings in timed if like_with_like]
        pairs.append((timed[0][0], dict(chosen)))
        ratios = (time / one.time for time, rival in pairs for one in tried if one.settings == rival and one.time)
        return f"{round(100 * (next(ratios, 1) - 1)):+d}%"

    others = [(name, value) for name in offered for value in dict.fromkeys(offered[name]) if value != chosen[name]]
    told = [f"{assignment(name, value)} {outcome(name, value)}" for name, value in others]
    return ", ".join(sorted(told, key=lambda text: text.endswith(_NOT_TRIED)))
