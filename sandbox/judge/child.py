"""The judge's end of one confined process. Whatever comes from it is checked, and only parsed as JSON."""

import contextlib
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from sandbox.channel import Channel, Message
from sandbox.codec import decode
from sandbox.faults import Failure, violation
from sandbox.records import Stage

T = TypeVar("T")

_MAX_REPLY_BYTES = 1 << 20
_DYING_SECONDS = 5.0
_REAPING_SECONDS = 60.0


@dataclass(frozen=True)
class _Reported:
    status: Literal["incorrect", "error", "rejected", "unverified"]
    log: str
    stage: Stage | None


@dataclass
class Budget:
    """The seconds that a candidate may take. Time that the judge spends, or a queue, is not counted."""

    total: float
    spent: float = 0.0


class Child:
    def __init__(self, forkserver: Channel, setup: Message, budget: Budget) -> None:
        work, control = socket.socketpair(), socket.socketpair()
        with work[1], control[1]:
            forkserver.send(setup, [work[1].fileno(), control[1].fileno()])
        self._work, self._control = Channel(work[0], _MAX_REPLY_BYTES), Channel(control[0])
        self._budget = budget
        self._report: Message | None = None

    def ask(self, do: str, stage: Stage, kind: type[T], fds: Sequence[int] = (), **order: Any) -> T:
        began = time.monotonic()
        try:
            self._work.send({"do": do, **order}, fds)
            reply = self._work.receive(self._budget.total - self._budget.spent)
            if "failure" in reply:
                raise Failure(**vars(decode(_Reported, reply["failure"])))
            return decode(kind, reply)
        except TimeoutError:
            self.stop()
            heading = "KernelTimeout[compile]" if stage == "compile" else "KernelTimeout"
            text = f"{heading}: no result within {self._budget.total:g} s; it was at the stage '{stage}'"
            raise Failure("error", text, stage) from None
        except EOFError:
            raise self._death(stage) from None
        except ValueError as error:
            raise violation("protocol", f"the kernel's process answered the judge with {error}") from None
        finally:
            self._budget.spent += time.monotonic() - began

    def hang_up(self) -> Message:
        """Lets the process end by itself, and returns its keeper's report."""
        self._work.close()
        return self.stop(max(self._budget.total - self._budget.spent, _DYING_SECONDS))

    def stop(self, patience: float = 0.0) -> Message:
        """Kills the process and its children. The report has their output and, if they ended first, how."""
        if self._report is None:
            with contextlib.suppress(TimeoutError, EOFError):
                self._report = self._control.receive(patience)
        if self._report is None:
            self._control.socket.shutdown(socket.SHUT_WR)
            self._report = {"output": ""}
            with contextlib.suppress(TimeoutError, EOFError):
                self._report = self._control.receive(_REAPING_SECONDS)
        return self._report

    def close(self) -> None:
        """Returns once the processes are gone, and with them their hold on the device."""
        if self._control.socket.fileno() >= 0:
            self.stop()
            with contextlib.suppress(TimeoutError, EOFError):
                self._control.receive(_REAPING_SECONDS)
            self._work.close()
            self._control.close()

    def _death(self, stage: Stage) -> Failure:
        report = self.stop(_DYING_SECONDS)
        if "broke" in report:
            return Failure("error", report["broke"], stage)
        if "died" not in report:
            return violation("protocol", "the kernel's process closed its connection to the judge")
        log = f"ProcessDied[{report['died']}]: the kernel's process ended at the stage '{stage}'\n{report['output']}"
        return Failure("error", log.strip(), stage)
