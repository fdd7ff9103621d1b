"""What the languages that compile to machine code have in common.

A candidate builds its code as it would anywhere, with `load_inline` or by running a compiler, so its file stands alone.
The judge steps in at those calls to cache the builds, locate errors and watch the calls into the result.
"""

import abc
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sandbox.devices.base import Device
from sandbox.devices.targets import Target
from sandbox.faults import Unusable
from sandbox.languages.base import Language, Observer
from sandbox.languages.native.builds import Builds, CompileError
from sandbox.languages.native.commands import Commands
from sandbox.languages.native.extensions import Extensions
from sandbox.languages.native.libraries import Libraries, NotLoaded
from sandbox.records import KernelFacts

# These entries to torch's operators go round the dispatcher, where the judge would see them.
TORCH_INTERNALS = r"at::(native|cpu|cuda::blas|composite\w+)::|at::_ops::\w+::redispatch"


class Native(Language):
    """A language sets the attributes below and `versions`. The other methods that it may override do nothing here."""

    interprets = False
    foreign_code = "/triton/runtime/"
    # Matches the name of each command whose runs are cached, if they name an output with -o.
    compilers = r"(\w+-)*(c\+\+|g\+\+|gcc|cc|clang\+\+|clang)(-[\d.]+)?"
    # The modules whose `load` and `load_inline` build with ninja, as torch's do.
    extension_modules: tuple[str, ...] = ("torch.utils.cpp_extension",)
    # Matches the start of each demangled symbol that a candidate's binary may import only under --allow-library.
    libraries = TORCH_INTERNALS
    # Whether each call into a candidate's binary counts as one launch. If not, `attach` reports the launches.
    calls_are_launches = True

    builds: Builds
    device: Device | None
    target: Target
    for_device: bool
    # The kernels whose launches in this workload show their sizes, by name.
    launched: dict[str, KernelFacts]

    def preload(self) -> None:
        return

    def use_cache(self, folder: Path) -> None:
        self.builds, self.launched = Builds(folder / "builds", folder.with_name("source")), {}

    def start(self, device: Device) -> None:
        return

    def compile(self, rehearse: Callable[[], None], target: Target, for_device: bool) -> set[str]:
        self.device, self.target, self.for_device = None, target, for_device
        self.intercept(None)
        rehearse()
        return {facts.name for facts in self.facts()} or self._libraries.called or self._libraries.names

    def watch(self, observer: Observer, device: Device, target: Target) -> None:
        self.device, self.target, self.for_device = device, target, True
        self.intercept(observer)

    def intercept(self, observer: Observer | None) -> None:
        """Steps in before the candidate is imported. With no observer, its code is built but not loaded."""
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{Path(sys.executable).parent}"  # for ninja
        self._libraries = Libraries(self, observer)
        self._libraries.intercept()
        commands = Commands(self)
        commands.intercept()
        Extensions(self, commands, self._libraries).intercept()

    def facts(self) -> list[KernelFacts]:
        built = {facts.name: facts for build in self.builds.used for facts in build.kernels}
        return list((built | self.launched).values())

    def begin_workload(self, tune_seconds: float) -> None:
        self.launched = {}

    def is_compile_error(self, error: BaseException) -> bool:
        return isinstance(error, CompileError)

    def is_interpreter_limit(self, error: BaseException) -> bool:
        return isinstance(error, NotLoaded) or (isinstance(error, AttributeError) and self._libraries.hides_operators)

    def borrowed(self, imported: list[str]) -> str | None:
        """The symbol, among those that a binary imports, by which a library does work that the judge cannot follow."""
        return next((name for name in imported if re.match(self.libraries, name)), None)

    def extend_command(self, command: list[str], folder: Path) -> list[str]:
        """More arguments for a compiler that the candidate runs. `folder` is for this build's temporary files."""
        return []

    def extend_extension(self, arguments: dict[str, Any], folder: Path) -> None:
        """May change the arguments of `load_inline` or `load`."""
        return

    def read_facts(self, log: str, folder: Path) -> list[KernelFacts]:
        """What the compiler's output and files say of each kernel."""
        return []

    def attach(self, path: Path, observer: Observer) -> None:
        """Called once a binary of the candidate's is loaded."""
        return

    def check_call(self) -> None:
        """Called after each call into such a binary, to raise what went wrong inside it."""
        return

    @abc.abstractmethod
    def versions(self) -> dict[str, str]:
        """Raises Unusable if the toolchain is missing."""


def tool_output(command: list[str], advice: str) -> str:
    """What a tool of the toolchain prints, such as its version."""
    if shutil.which(command[0]) is None:
        raise Unusable(f"{command[0]} was not found. {advice}")
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace").strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unusable(f"{command[0]} does not run: {error} {advice}") from None
