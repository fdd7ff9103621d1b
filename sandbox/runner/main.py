"""Confines a new process, then carries out the judge's orders on one candidate."""

import contextlib
import faulthandler
import functools
import gc
import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import torch

from sandbox.channel import Channel, Message
from sandbox.codec import decode, encode
from sandbox.devices.base import Arena
from sandbox.devices.cpu import Host
from sandbox.devices.targets import Target
from sandbox.faults import Failure, violation
from sandbox.languages import device_for, find_language
from sandbox.languages.base import OutOfBounds
from sandbox.placement import add_vendor_methods
from sandbox.process.confine import isolate, restrict
from sandbox.programs import format_error, seed_everything
from sandbox.records import Policy
from sandbox.runner.calls import Caller
from sandbox.runner.candidate import Candidate
from sandbox.runner.disguise import NeedsDevice, pretend
from sandbox.runner.guards import NAN_BYTE, Guarded, check_guards
from sandbox.runner.integrity import Integrity
from sandbox.runner.rehearsal import META, rehearse
from sandbox.runner.watcher import Watcher
from sandbox.tensors import unpack


def start(setup: Message, fd: int) -> None:
    """With a `wrapper`, such as a sanitizer, the runner starts anew under that command."""
    scratch = Path(setup["scratch"])
    os.chdir(scratch)
    os.environ.update(HOME=str(scratch), TMPDIR=str(scratch), XDG_CACHE_HOME=str(scratch))
    os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
    tempfile.tempdir = None
    setup["own_network"] = isolate()
    if setup["wrapper"]:
        os.set_inheritable(fd, True)
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        command = [*setup["wrapper"], sys.executable, str(Path(__file__).parents[1] / "__main__.py")]
        os.execv(command[0], [*command, "run", json.dumps(setup), str(fd)])
    main(json.dumps(setup), str(fd))


def main(setup: str, fd: str) -> None:
    faulthandler.enable()
    sys.stdout, sys.stderr = (open(fd, "w", 1, "utf-8", "replace", closefd=False) for fd in (1, 2))  # noqa: SIM115
    channel = Channel(socket.socket(fileno=int(fd)))
    runner = _Runner(json.loads(setup))
    with contextlib.suppress(EOFError):
        while True:
            order, fds = channel.receive_with_fds()
            channel.send(runner.obey(order, fds))


class _Runner:
    def __init__(self, setup: Message) -> None:
        self._setup = setup
        self._policy = decode(Policy, setup["policy"])
        self._target = decode(Target, setup["target"])
        vendors_chip = None if self._target.kind == "cuda" else self._target.name
        self._device = device_for(self._policy.language, setup["device"], vendors_chip, known=True)
        self._language = find_language(self._policy.language)
        self._path = Path(setup["program"])
        self._dtype = getattr(torch, self._policy.dtype) if self._policy.dtype else None
        self._integrity: Integrity | None = None
        self._arena: Arena | None = None
        if not setup["wrapper"]:
            self._restrict()
        self._cache = Path(setup["scratch"], "cache")
        self._language.use_cache(self._cache)
        torch.set_grad_enabled(False)
        add_vendor_methods()

    def obey(self, order: Message, fds: list[int]) -> Message:
        try:
            reply: Message = getattr(self, f"_{order['do']}")(order, *fds) or {}
            if self._integrity is not None and order["do"] not in ("arm", "call"):
                self._integrity.check()
            return reply
        except BaseException as error:  # sys.exit is one more way for a candidate to fail
            failure = self._blame(error, order)
            return {"failure": {"status": failure.status, "log": failure.log, "stage": failure.stage}}

    def _blame(self, error: BaseException, order: Message) -> Failure:
        if isinstance(error, Failure):
            return error
        log = format_error(error, self._path.parent)
        if isinstance(error, SystemExit):
            return Failure("error", f"ProcessDied[exit 0]: the kernel's file calls sys.exit\n{log}", "run")
        if self._language.foreign_code in log:  # or a missing toolkit would pass for a fault of the machine
            text = f"the kernel must be in {self._policy.language}, as --lang says, but is in another language"
            return violation("language", f"{text}\n{log}")
        if isinstance(error, NeedsDevice) or self._language.is_interpreter_limit(error):
            return Failure("unverified", log, "run")
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, OutOfBounds):
            cause = cause.__cause__
        if cause is not None:
            return Failure("incorrect", f"OutOfBounds: {cause}\n{log if cause is not error else ''}".strip(), "run")
        if self._language.is_compile_error(error):
            return Failure("error", log, "compile")
        return Failure("error", log, {"load": "import", "build": "build"}.get(order["do"], "run"))  # type: ignore[arg-type]

    def _restrict(self) -> None:
        files = self._device.files() if self._setup["needs_device"] else []
        self._gaps = restrict(
            Path(self._setup["scratch"]), Path(self._setup["prebuilt"]), files, self._setup["own_network"]
        )

    def _greet(self, order: Message) -> Message:
        return {"gaps": self._gaps}

    def _compile(self, order: Message) -> Message:
        disguise = None if isinstance(self._device, Host) else pretend(self._target)

        def rehearse_all() -> None:
            for packed, forms, omitted in order["workloads"]:
                try:
                    rehearse(load, packed, forms, omitted, self._policy.allow_library)
                except BaseException as error:
                    if (
                        isinstance(error, Failure)
                        or self._language.is_compile_error(error)
                        or self._is_last_word(error)
                    ):
                        raise
                    stops.append(format_error(error, self._path.parent))

        stops: list[str] = []
        load = functools.cache(lambda: Candidate(self._path, self._setup["entry"], META, self._dtype, disguise))
        compiled = self._language.compile(rehearse_all, self._target, self._device.accelerated)
        return {"compiled": sorted(compiled), "stopped": stops[-1] if stops else None, **self._facts(order)}

    def _is_last_word(self, error: BaseException) -> bool:
        """Whether host code that will never run with data has failed in a way that data would not mend."""
        is_plain = isinstance(error, NameError | AttributeError | TypeError | ImportError | SyntaxError)
        will_run = self._device.accelerated or self._language.interprets
        return is_plain and not will_run and not self._language.is_interpreter_limit(error)

    def _facts(self, order: Message) -> Message:
        return {"kernels": encode(self._language.facts()), "tuned": encode(self._language.take_winners())}

    def _start(self, order: Message) -> None:
        self._device.start()
        self._device.set_precision(self._policy.precision)
        self._language.use_cache(Path(self._setup["prebuilt"]))
        self._language.start(self._device)
        self._language.use_cache(self._cache)
        self._disguise = None if self._device.accelerated else pretend(self._target)
        self._watcher = Watcher(self._device, not (self._policy.allow_library or self._setup["wrapper"]))
        self._language.watch(self._watcher, self._device, self._target)
        # Loads the device code of the runner's own checks while the kernel is still compiling.
        sample = Guarded("", 64, self._device.torch_device, NAN_BYTE)
        check_guards([sample])
        torch.equal(sample.content, sample.content.clone())
        self._device.stall(0)
        self._device.flush_cache()
        self._device.synchronize()
        gc.freeze()

    def _compile_late(self, order: Message) -> None:
        self._language.compile_late(lambda error: format_error(error, self._path.parent))

    def _load(self, order: Message) -> None:
        if self._setup["wrapper"]:  # not sooner: it connects to this process when the device starts
            self._restrict()
        self._integrity = Integrity()
        where = self._device.torch_device
        self._candidate = Candidate(self._path, self._setup["entry"], where, self._dtype, self._disguise)
        self._caller = Caller(self._candidate, self._device, self._watcher, self._policy, self._path.parent)

    def _attach(self, order: Message, fd: int) -> None:
        self._arena = self._device.open_arena(fd, order["size"])

    def _release(self, order: Message) -> None:
        if self._arena is not None:
            self._arena.close()
            self._arena = None
        self._caller.release()
        self._device.release_memory()

    def _build(self, order: Message) -> None:
        self._attached.fetch()
        init = unpack(order["init"], lambda slot: slot.tensor_in(self._shared).clone())
        seed_everything(order["seed"])
        self._language.begin_workload(order["tune_seconds"])
        self._candidate.build(init, order["arguments"], order["outputs"], order["omitted"])

    def _load_state(self, order: Message) -> Message:
        self._attached.fetch()
        missing = self._candidate.load_state(unpack(order["state"], lambda slot: slot.tensor_in(self._shared)))
        self._device.synchronize()
        return {"missing": missing}

    def _arm(self, order: Message) -> None:
        self._caller.arm(order, self._shared)

    def _call(self, order: Message) -> Message:
        self._attached.fetch()
        claim = self._caller.call(self._shared)
        self._attached.publish()
        return claim

    def _review(self, order: Message) -> Message:
        return self._caller.review()

    @property
    def _attached(self) -> Arena:
        assert self._arena is not None
        return self._arena

    @property
    def _shared(self) -> torch.Tensor:
        return self._attached.bytes
