"""What all jobs of one judge share: the device, the fork server and the problems seen lately."""

import dataclasses
import os
import platform
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

from sandbox.channel import Channel, Message
from sandbox.codec import digest, encode
from sandbox.faults import Failure, Unusable
from sandbox.judge.build_cache import BuildCache
from sandbox.judge.child import Budget, Child
from sandbox.judge.lease import Lease
from sandbox.judge.lending import Lender
from sandbox.judge.roofline import Ceilings
from sandbox.judge.study import Study
from sandbox.judge.trials import DeviceSpoiled
from sandbox.languages import check_pairing, device_for, find_language
from sandbox.languages.base import Language
from sandbox.placement import add_vendor_methods
from sandbox.records import Machine, Policy, Problem

T = TypeVar("T")

_KEPT_STUDIES = 32
# Torch keeps about 0.6 MiB of each problem for good, so a judge asks to be replaced after so many.
_MOST_STUDIES = 200


@dataclasses.dataclass(frozen=True)
class _Greeting:
    gaps: list[str]


class Bench:
    def __init__(self, hello: Message, forkserver: Channel, folder: Path) -> None:
        self.avoid = set(hello["avoid"])
        self._forkserver, self._folder, self._prebuilt = forkserver, folder, folder / "prebuilt"
        self._studies: OrderedDict[str, Study] = OrderedDict()
        self._remembering, self._learned = threading.Lock(), 0
        self._spoiled: DeviceSpoiled | None = None
        self.builds = BuildCache(Path(hello["cache"]))
        self.toolchains: dict[str, dict[str, str]] = {}
        self._first_language = hello["language"]
        self.device = device_for(self._first_language, hello["device"], hello["target"])
        # Seeds, precision flags and library handles are per process or per thread, so one thread does all torch work.
        self._torch_thread = ThreadPoolExecutor(1)
        self.on_device(self._start, hello)

    def _start(self, hello: Message) -> None:
        torch.set_grad_enabled(False)
        add_vendor_methods()
        try:
            self.device.start()
        except RuntimeError as error:
            raise Unusable(f"The device cannot be started: {str(error).partition(chr(10))[0]}") from None
        self.target = self.device.target()
        self.lease, self.ceilings = Lease(self.device), Ceilings(self.device, Path(hello["cache"]))
        if self.device.kind == "cuda":  # the other vendors' compilers may use the device in ways that are not known
            Lender(self.lease).install()
        versions = {"python": platform.python_version(), "torch": str(torch.__version__), **self.device.versions()}
        self._prebuilt.mkdir()
        self._start_language(self._first_language)
        versions |= find_language("triton").versions() | self.toolchains[self._first_language]
        self.machine = Machine(
            device=str(self.device.torch_device),
            name=self.device.name(),
            target=self.target.name,
            timed=self.device.accelerated,
            versions=versions,
            processors=self.target.processors,
            shared_memory=self.target.shared_memory,
            memory=self.device.memory()[1],
            missing_confinement=self._probe_confinement(),
        )

    def _start_language(self, name: str) -> None:
        check_pairing(name, self.device)
        language = find_language(name)
        language.use_cache(self._prebuilt)
        try:
            language.start(self.device)
        finally:
            find_language("triton").use_cache(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "triton"))
        self.toolchains[name] = language.versions()

    def language(self, name: str) -> Language:
        """Raises Unusable if it does not work on this device."""
        if name not in self.toolchains:
            self.on_device(self._start_language, name)
        return find_language(name)

    @property
    def is_worn(self) -> bool:
        return self._learned >= _MOST_STUDIES

    def on_device(self, work: Callable[..., T], *arguments: Any) -> T:
        return self._torch_thread.submit(self._unless_spoiled, work, *arguments).result()

    def _unless_spoiled(self, work: Callable[..., T], *arguments: Any) -> T:
        """On a spoiled device all fails: the cleaning up, which hides the cause, and the jobs that were waiting."""
        if self._spoiled is not None:
            raise self._spoiled
        try:
            return work(*arguments)
        except Exception as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, DeviceSpoiled):
                cause = cause.__context__
            if cause is None:
                raise
            self._spoiled = cause
        raise self._spoiled

    def study(self, problem: Problem, policy: Policy, shrinks: bool = True) -> Study:
        """Waits for the torch thread only for a new problem. A study that is dropped stays usable to its jobs."""
        key = digest(problem.reference, problem.workloads, policy.precision, policy.dtype, shrinks)
        return self._recall(key) or self.on_device(
            lambda: self._recall(key) or self._learn(key, problem, policy, shrinks)
        )

    def _recall(self, key: str) -> Study | None:
        with self._remembering:
            if key in self._studies:
                self._studies.move_to_end(key)
            return self._studies.get(key)

    def _learn(self, key: str, problem: Problem, policy: Policy, shrinks: bool) -> Study:
        self._learned += 1
        with self.lease.held(alone=False):
            study = Study(problem, policy, self.device, self._folder, shrinks)
        with self._remembering:
            self._studies[key] = study
            if len(self._studies) > _KEPT_STUDIES:
                self._studies.popitem(last=False)
        return study

    def wait_for_queue(self) -> None:
        """Returns when the device work that was queued before now is done."""
        self.on_device(lambda: None)

    def new_scratch(self) -> Path:
        """A folder for one candidate, with a compile cache that no other candidate can reach."""
        scratch = Path(tempfile.mkdtemp(dir=self._folder, prefix="candidate-"))
        (scratch / "cache").mkdir()
        return scratch

    def spawn(self, scratch: Path, policy: Policy, budget: Budget, **setup: Any) -> Child:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        defaults = {"program": "", "entry": "", "needs_device": True, "wrapper": []}
        folders = {"scratch": str(scratch), "prebuilt": str(self._prebuilt)}
        shared = {"device": str(self.device.torch_device), "target": encode(self.target), "policy": encode(policy)}
        limit = {"memory_limit": policy.memory_limit or min(memory // 2, 16 << 30)}
        return Child(self._forkserver, defaults | folders | shared | limit | setup, budget)

    def _probe_confinement(self) -> list[str]:
        scratch = self.new_scratch()
        child = self.spawn(scratch, Policy(self._first_language), Budget(Policy.timeout))
        try:
            return child.ask("greet", "run", _Greeting).gaps
        except Failure as failure:
            raise Unusable(f"The sandbox cannot start a confined process: {failure.log[-600:]}") from None
        finally:
            child.close()
            shutil.rmtree(scratch)
