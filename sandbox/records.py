"""What the sandbox is asked and what it answers. Runs store these, so a new field needs a default."""

from dataclasses import dataclass, field
from typing import Any, Literal

# The version of these records on the wire, and of the rules behind a verdict. Raising it has kernels judged again.
JUDGE_VERSION = 1

Status = Literal["correct", "incorrect", "error", "rejected", "unverified"]
Precision = Literal["default", "tf32", "strict"]
Stage = Literal["import", "compile", "build", "run", "check"]


@dataclass(frozen=True)
class Program:
    """A Python file, with the sibling files that it imports."""

    source: str
    filename: str = "kernel.py"
    siblings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tolerance:
    """A tolerance written in the problem's own file: `matched` of the elements lie within atol + rtol * |ref|."""

    atol: float
    rtol: float
    matched: float = 1.0
    cap: float | None = None


@dataclass(frozen=True)
class Argument:
    """An argument that is declared rather than coded. Each size in `shape` is a number or an expression of axes.

    A "value" is passed as it is. A "random" tensor is drawn from `distribution`, and is a Python number if it has no
    shape. A "list" holds `items`. A "custom" one comes from the declaration's `maker`. A "stored" tensor's `value`
    is the SHA-256 of its bytes, which `Problem.stored` locates.
    """

    name: str
    kind: Literal["value", "random", "list", "custom", "stored"]
    value: Any = None
    dtype: str | None = None
    shape: list[Any] | None = None
    distribution: str = "randn"
    parameters: dict[str, float] = field(default_factory=dict)
    items: list["Argument"] = field(default_factory=list)


@dataclass(frozen=True)
class Declaration:
    """A call of the reference's `operator`, which is a function's name or "Model".

    `axes` are the workload's own sizes, `constants` the problem's, and `expressions` follow from both. `outputs` is
    what the problem says of the results. It serves only to describe a workload that cannot be run here.
    """

    operator: str
    arguments: list[Argument]
    axes: dict[str, int] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)
    expressions: dict[str, str] = field(default_factory=dict)
    maker: str | None = None
    outputs: list["Value"] = field(default_factory=list)


@dataclass(frozen=True)
class Workload:
    """`init` and `inputs` are keyword arguments for the reference's `get_init_inputs` and `get_inputs`.

    `fixed_inputs` names the arguments that are valid only as they are made, so that no trial flips or rescales them.
    `declared` takes the place of `get_inputs`. `skip` says why the workload cannot be run, such as a missing file.
    """

    name: str = "default"
    init: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    tolerance: Tolerance | None = None
    timed: bool = True
    fixed_inputs: list[str] = field(default_factory=list)
    declared: Declaration | None = None
    skip: str | None = None


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor's bytes begin in a file of this machine."""

    path: str
    offset: int


@dataclass(frozen=True)
class Origin:
    """What a solution.json and its traces must repeat of a definition.json. `workloads` holds the records as read."""

    dialect: Literal["npu-kernelbench", "sol-execbench", "flashinfer-bench"]
    definition: str
    op_type: str | None = None
    outputs: list[str] = field(default_factory=list)
    workloads: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Problem:
    """The reference defines `get_inputs` and the module `Model` or the function `run`, unless workloads are declared.

    Only `reference` and `workloads` make a problem's identity.
    """

    name: str
    reference: Program
    workloads: list[Workload]
    stored: dict[str, StoredTensor] = field(default_factory=dict)
    origin: Origin | None = None

    @property
    def declared_operator(self) -> str | None:
        return next((item.declared.operator for item in self.workloads if item.declared), None)


@dataclass(frozen=True)
class Policy:
    """The choices that can change a verdict.

    A `screen` only checks and times the timed workloads on their own inputs, to rank variants of a correct kernel.
    """

    language: str = "triton"
    precision: Precision = "default"
    dtype: str | None = None
    allow_library: bool = False
    compile_baseline: bool = True
    timeout: float = 120.0
    memory_limit: int | None = None
    sanitize: bool = False
    accept: Literal["cambricon", "ascend"] | None = None
    tune_seconds: float = 20.0
    screen: bool = False
    profile: Literal["ncu"] | None = None


@dataclass(frozen=True)
class Machine:
    """Where kernels run. `target` is the chip that they are compiled for."""

    device: str
    name: str
    target: str
    timed: bool
    versions: dict[str, str] = field(default_factory=dict)
    processors: int = 0
    shared_memory: int = 0
    memory: int = 0
    missing_confinement: list[str] = field(default_factory=list)

    @property
    def vendor_kind(self) -> str | None:
        """The kind of device that an Ascend or Cambricon target belongs to, whether or not one is at hand."""
        return "npu" if self.target.startswith("ascend") else "mlu" if self.target.startswith("mlu") else None


@dataclass(frozen=True)
class Value:
    """An argument or result: a tensor has a shape and a dtype, anything else a value."""

    name: str
    shape: list[int] | None = None
    dtype: str | None = None
    value: Any = None


@dataclass(frozen=True)
class Node:
    """One step of a traced graph.

    `op` is "input" or "state", whose `path` is the argument's name or the attribute's dotted path, or else an
    ATen operator such as "aten.conv2d.default". `args` holds every argument by its name in the operator's schema,
    with `{"node": name}` for another node's result. `origins` says how the reference computed a number among them,
    as in `size('x', 1) // setting('self.heads')`; for a list it has an entry for each item.
    """

    name: str
    op: str
    path: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    shape: list[int] | None = None
    dtype: str | None = None
    origins: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    """`returned` is the source of the result, with `{0}` for the first output.

    `updates` gives the last value of each input that is changed in place. `settings` holds the plain attributes and
    arguments by their source, such as "self.conv.stride[0]". Graphs of version 1 have only core operators.
    """

    nodes: list[Node]
    outputs: list[str]
    returned: str = "{0}"
    updates: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    version: int = 1


@dataclass(frozen=True)
class WorkloadInfo:
    """One workload as the reference sees it. `attributes` are the module's plain settings, by dotted path."""

    name: str
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    init: list[Any] = field(default_factory=list)
    state: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    bytes: int = 0
    flops: int = 0
    timed: bool = True
    graph: Graph | None = None
    graph_error: str | None = None


@dataclass(frozen=True)
class Description:
    """`entry` is the name that a kernel file must define."""

    entry: Literal["ModelNew", "run"]
    workloads: list[WorkloadInfo]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Time:
    """A median in milliseconds, with its 95% interval."""

    ms: float
    low: float
    high: float
    samples: int


@dataclass(frozen=True)
class Roofline:
    """`lower_floor_ms` is there if the floor falls when float16 tensor cores do the work of float32."""

    bytes_per_second: float
    flops_per_second: float
    floor_ms: float
    share: float
    bound: Literal["memory", "compute"]
    lower_floor_ms: float | None = None


@dataclass(frozen=True)
class Timing:
    kernel: Time
    eager: Time
    compiled: Time | None = None
    peak_memory: int = 0
    eager_peak_memory: int = 0
    roofline: Roofline | None = None
    kernel_ms: dict[str, float] = field(default_factory=dict)
    own_share: float | None = None
    launches: int = 0


@dataclass(frozen=True)
class WorkloadResult:
    """`error` and `tolerance` belong to the trial that came closest to failing. `reason` explains a skip."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    reason: str | None = None
    trials: list[str] = field(default_factory=list)
    error: float | None = None
    tolerance: float | None = None
    within_measured_tolerance: bool | None = None
    within_own_tolerance: bool | None = None
    vendor_measures: dict[str, float] = field(default_factory=dict)
    timing: Timing | None = None


@dataclass(frozen=True)
class KernelFacts:
    """What the compiler says of one kernel. Registers and spills are a thread's, shared memory a block's.

    The widest load and store are in bytes a thread. What is not known is 0. Where `programs` is, the launch was not
    seen, and dynamic shared memory is not counted.
    """

    name: str
    registers: int = 0
    spilled_bytes: int = 0
    shared_memory: int = 0
    tensor_cores: bool = False
    programs: int = 0
    threads: int = 0
    widest_load: int = 0
    widest_store: int = 0


@dataclass(frozen=True)
class Tried:
    """One variant of a kernel under tuning. `time` compares with its rivals', and is None if the variant failed."""

    settings: dict[str, str]
    time: float | None
    fault: str = ""


@dataclass(frozen=True)
class Tuned:
    """The configuration that won autotuning at these sizes. `settings` is empty if they are no plain values."""

    kernel: str
    sizes: dict[str, int]
    settings: dict[str, Any]
    hook: str | None = None
    tried: list[Tried] = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    """Speedups are geometric means over the timed workloads. `log` says why the status is not `correct`."""

    status: Status
    verified_on: str | None = None
    precision: Precision = "default"
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    speedup_over_compile: float | None = None
    workloads: list[WorkloadResult] = field(default_factory=list)
    stage: Stage | None = None
    log: str = ""
    output: str = ""
    degenerate: str | None = None
    notes: list[str] = field(default_factory=list)
    missing_confinement: list[str] = field(default_factory=list)
    seconds: float = 0.0
    kernels: list[KernelFacts] = field(default_factory=list)
    tuned: list[Tuned] = field(default_factory=list)
    counters: dict[str, dict[str, float]] = field(default_factory=dict)
