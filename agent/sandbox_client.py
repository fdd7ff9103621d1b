"""Starts the sandbox and asks it to describe problems and judge kernels. Safe to use from several threads."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import sandbox
from agent.faults import UserError
from sandbox.channel import Channel, Message
from sandbox.codec import decode, encode
from sandbox.records import Description, Machine, Policy, Problem, Program, Verdict

# Everything else, keys included, stays outside. A name must be listed in full: prefixes let tokens through.
_PASSED_ON = """
    PATH LANG LC_ALL LC_CTYPE TZ PYTHONPATH LD_LIBRARY_PATH LIBRARY_PATH CPATH CC CXX OPENBLAS_CORETYPE
    CUDA_HOME CUDA_PATH CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER TRITON_PTXAS_PATH TRITON_LIBCUDA_PATH
    ASCEND_HOME_PATH ASCEND_TOOLKIT_HOME ASCEND_OPP_PATH ASCEND_AICPU_PATH TOOLCHAIN_HOME ASCEND_RT_VISIBLE_DEVICES
    NEUWARE_HOME MLU_VISIBLE_DEVICES CN_VISIBLE_DEVICES
""".split()  # noqa: SIM905
_START_SECONDS = 300
_REFERENCE_SECONDS = 600
_STOP_SECONDS = 30
_RESTARTS = 12


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "kernel-loop").absolute()


def passed_environment() -> dict[str, str]:
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = ":".join(str(Path(path).absolute()) for path in paths.split(":") if path)
    return environment | {"HOME": str(Path.home())}


def interpreter_path(python: str | None) -> Path:
    return Path(shutil.which(python) or python if python else sys.executable).absolute()


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), 8)


class Sandbox:
    """`python` is the interpreter that has torch and Triton. Up to `jobs` kernels are compiled at once.

    `machine` describes the toolchain of `language`. For "cpp", the device is the processor itself.
    """

    def __init__(
        self,
        device: str = "auto",
        target: str | None = None,
        python: str | None = None,
        jobs: int | None = None,
        language: str = "triton",
    ) -> None:
        self.jobs = jobs or default_jobs()
        self._python = python or sys.executable
        self._hello: Message = {"device": device, "target": target, "jobs": self.jobs, "cache": str(cache_folder())}
        self._hello["language"] = language
        self._avoid: list[str] = []
        self._starting = threading.Lock()
        self._process: _Process | None = None
        self._worn: _Process | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def machine(self) -> Machine:
        return self._running().machine

    def describe(self, problem: Problem, policy: Policy, graph: bool = False, shrinks: bool = True) -> Description:
        """`shrinks` allows the search for a size that can be interpreted, which takes seconds."""
        request = {"do": "describe", "problem": encode(problem), "policy": encode(policy)}
        request |= {"graph": graph, "shrinks": shrinks}
        return decode(Description, self._ask(request, max(_REFERENCE_SECONDS, policy.timeout)))

    def judge(self, problem: Problem, program: Program, policy: Policy) -> Verdict:
        request = {"do": "judge", "problem": encode(problem), "program": encode(program), "policy": encode(policy)}
        each = _REFERENCE_SECONDS * len(problem.workloads) + 11 * policy.timeout
        return decode(Verdict, self._ask(request, each * self.jobs))

    def judge_all(self, problem: Problem, programs: Iterable[Program], policy: Policy) -> Iterator[Verdict]:
        """In the order given. No more are under way than can soon be delivered, so memory stays flat."""
        pool, under_way = ThreadPoolExecutor(self.jobs), deque[Future[Verdict]]()
        try:
            for program in programs:
                under_way.append(pool.submit(self.judge, problem, program, policy))
                if len(under_way) > 4 * self.jobs:
                    yield under_way.popleft().result()
            while under_way:
                yield under_way.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._closed = True
        for process in filter(None, (self._process, self._worn)):
            process.stop()

    def _running(self) -> "_Process":
        with self._starting:
            if self._closed:
                raise UserError("The sandbox was closed.")
            if self._process is None or self._process.is_gone or self._process.is_worn:
                self._worn = self._process  # it still answers what it was asked
                self._process = _Process(self._python, self._hello | {"avoid": self._avoid})
                # After a restart, "auto" would put the interpreter in the place of an accelerator that was lost.
                self._hello["device"] = self._process.machine.device
            return self._process

    def _ask(self, request: Message, seconds: float) -> Any:
        for _ in range(_RESTARTS):
            process = self._running()
            try:
                reply = process.ask(request).result(seconds)
            except TimeoutError:
                process.stop()
                raise UserError(f"The reference did not finish within {seconds:.0f} s. Check it for a loop.") from None
            if "avoid" in reply:
                self._avoid.append(reply["avoid"])
            if "avoid" in reply or reply.get("restart") or process.is_spent:
                process.stop()
            if "unusable" in reply:
                raise UserError(reply["unusable"])
            if "result" in reply:
                return reply["result"]
        raise UserError("The reference keeps faulting the device. Check that its inputs are valid.")


class _Process:
    """One life of the sandbox. It ends, with all its children, when this end of its socket closes."""

    def __init__(self, python: str, hello: Message) -> None:
        self.is_gone = self.is_worn = self._expected_to_end = False
        self._waiting: dict[int, Future[Message]] = {}
        self._ids, self._lock = itertools.count(), threading.Lock()
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._folder = tempfile.mkdtemp(prefix="kernel-loop-")
        except OSError as error:
            raise UserError(f"The sandbox cannot make a temporary folder: {error.strerror}. Check TMPDIR.") from None
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._popen = self._launch(python, theirs.fileno())
        try:
            with contextlib.suppress(EOFError):
                self._channel.send(hello)
            reply = self._channel.receive(_START_SECONDS)
        except (EOFError, TimeoutError):
            reply = {"unusable": f"The sandbox did not start under {python}. {self._last_words()}"}
        except BaseException:
            self.stop()
            raise
        if "unusable" in reply:
            self.stop()
            raise UserError(reply["unusable"])
        self.machine = decode(Machine, reply["machine"])
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_spent(self) -> bool:
        with self._lock:
            return self.is_worn and not self._waiting

    def ask(self, request: Message) -> Future[Message]:
        future: Future[Message] = Future()
        with self._lock:
            if self.is_gone or self.is_worn:
                future.set_result({})
                return future
            self._waiting[number := next(self._ids)] = future
        with contextlib.suppress(EOFError, OSError):
            self._channel.send({"id": number, **request})
        return future

    def stop(self) -> None:
        self.is_gone = self._expected_to_end = True
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        try:
            self._popen.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            self._popen.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _launch(self, python: str, fd: int) -> subprocess.Popen[bytes]:
        environment = passed_environment() | {
            "TMPDIR": self._folder,
            "PYTHONUTF8": "1",
            # A small tensor in a part of a large cached block would keep all of it from being freed.
            "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:1024",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # the usual check starts CUDA, after which a fork cannot use it
            "TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        script = Path(sandbox.__file__).with_name("__main__.py")
        try:
            return subprocess.Popen(
                [str(interpreter_path(python)), str(script), "serve", str(fd), self._folder],
                env=environment,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[fd],
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise UserError(f"Cannot run the interpreter {python}: {error.strerror}. Check --python.") from None

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                reply = self._channel.receive()
                self._expected_to_end |= "avoid" in reply
                with self._lock:
                    self.is_worn |= reply.get("worn", False)
                    future = self._waiting.pop(reply["id"], None)
                if future is not None:
                    future.set_result(reply)
        with self._lock:
            self.is_gone, orphans = True, list(self._waiting.values())
        crash = {"unusable": f"The judge crashed, most likely in the reference. {self._last_words()}", "restart": True}
        for future in orphans:  # an empty reply has the request sent again
            future.set_result({} if self._expected_to_end else crash)
        self._channel.close()
        self._log.close()

    def _last_words(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(size - 1000, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"It said: {lines[-1]}" if lines else "It printed nothing."
