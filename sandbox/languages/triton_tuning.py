"""Autotunes within a time budget, on a cold cache as the judge times, and reports the winners."""

import math
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from triton.runtime.autotuner import Autotuner

from sandbox.devices.base import Device
from sandbox.records import Tried, Tuned
from sandbox.stopwatch import time_call

_LAPS, _LEAD_MS = 5, 1.0
# A configuration that is this much slower than the best after one lap gets no more.
_HOPELESS = 1.3


class Tuner:
    def __init__(self, device: Device, surround: Callable[[str, Any], AbstractContextManager[Any]]) -> None:
        """`surround` is given the kernel's name and arguments, around the trial runs of each configuration."""
        self._device, self._surround = device, surround
        self._seconds = self._spent = 0.0
        self.is_trying = False
        self._tried: list[Tried] = []
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()
        self._winners: list[Tuned] = []

    def install(self) -> None:
        run, bench = Autotuner.run, Autotuner._bench

        def run_and_note(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            known, self._tried = len(tuner.cache), []
            result = run(tuner, *args, **kwargs)
            if len(tuner.cache) > known:
                self._used.add(tuner)
                arguments = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
                self._winners.append(_winner(tuner, arguments, self._tried))
            return result

        def bench_within_budget(tuner: Any, *args: Any, **kwargs: Any) -> list[float]:
            if self._spent >= self._seconds and math.isfinite(self._fastest_ms):
                return [math.inf] * 3
            began, tuner.do_bench, self.is_trying = time.monotonic(), self._time, True
            try:
                with self._surround(tuner.base_fn.__name__, (*args, *kwargs.values())):
                    times: list[float] = bench(tuner, *args, **kwargs)
            finally:
                self.is_trying = False
            self._spent += time.monotonic() - began
            settings = {name: str(value) for name, value in kwargs["config"].all_kwargs().items()}
            self._tried.append(Tried(settings, times[0] if math.isfinite(times[0]) else None))
            return times

        Autotuner.run, Autotuner._bench = run_and_note, bench_within_budget

    def begin(self, seconds: float) -> None:
        """A new workload is tuned anew, since a winner on a small one says nothing of a large one."""
        self._seconds, self._spent = seconds, 0.0
        for tuner in self._used:
            tuner.cache.clear()

    def take_winners(self) -> list[Tuned]:
        winners, self._winners = self._winners, []
        return winners

    @property
    def _fastest_ms(self) -> float:
        return min((one.time for one in self._tried if one.time is not None), default=math.inf)

    def _time(self, launch: Callable[[], object], quantiles: Any = None) -> list[float]:
        launch()  # loads it
        laps = [time_call(self._device, launch, _LEAD_MS).ms]
        if laps[0] < _HOPELESS * self._fastest_ms:
            laps += [time_call(self._device, launch, _LEAD_MS).ms for _ in range(_LAPS - 1)]
        return [sorted(laps)[len(laps) // 3]] * 3


def _winner(tuner: Any, arguments: dict[str, Any], tried: list[Tried]) -> Tuned:
    config, function = tuner.best_config, tuner.base_fn
    sizes = {name: int(arguments[name]) for name in tuner.keys if isinstance(arguments.get(name), int)}
    settings = config.all_kwargs()
    hook = getattr(config.pre_hook, "__name__", "") if config.pre_hook else None
    is_plain = all(type(value) in (int, bool, float, str) for value in settings.values())
    is_named = hook is None or function.__globals__.get(hook) is config.pre_hook
    return Tuned(_name_of(tuner), sizes, settings if is_plain and is_named else {}, hook, tried)


def _name_of(tuner: Any) -> str:
    """The first that the file binds it to, since one function can have several autotuners."""
    function = tuner.base_fn
    return str(next((name for name, value in function.__globals__.items() if value is tuner), function.__name__))
