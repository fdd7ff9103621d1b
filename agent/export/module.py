"""The `module` format: a Python package that needs only torch and the kernel's own imports."""

import ast
import re
from pathlib import Path
from typing import Any

import sandbox
from agent.export.best import Best
from agent.export.evidence import evidence_for
from agent.export.relocation import relocate
from agent.export.rendering import as_json, render
from agent.export.writing import write_folder
from agent.faults import UserError
from agent.problems.sources import parse_python
from sandbox.codec import digest, encode
from sandbox.judge.axes import axis_values
from sandbox.records import Program, Value, Workload, WorkloadInfo

_RUNTIME = Path(__file__).with_name("runtime")
_DEVICE = re.compile(r"""["'](cuda|npu|mlu)(?::\d+)?["']|\.(cuda|npu|mlu)\(""")


def write_module(best: Best, out: Path) -> list[str]:
    name = out.resolve().name
    if "." in name or not name:
        raise UserError(f"A module is exported as a package, so --out names a folder without a dot, not {name!r}.")
    _refuse_running_statistics(best)
    evidence, facts = evidence_for(best), _facts(best)
    files = relocate(best.kernel, "kernel") | relocate(best.problem.reference, "reference") | _runtime()
    facts["key"] = digest(files, facts)[:10]
    values = {"package": name, "evidence": evidence, "is_module": facts["operator"] == "Model", "facts": facts}
    files |= {
        "_runtime/cases.json": as_json(facts),
        "__init__.py": render("package.py", **values),
        "README.md": render("package.md", **values),
        "evidence.json": as_json(evidence),
    }
    write_folder(out, files)
    notes = [] if name.isidentifier() else [f"`import` cannot spell {name!r}: rename the folder, or use importlib."]
    if best.is_interpreted or not any(case["verified"] for case in facts["cases"]):
        notes.append("On a device it runs the reference until you call allow_unverified(). Run its test there first.")
    if facts["language"] != "triton":
        notes.append("The kernel is compiled at its first use in each process, so its compiler must be installed.")
    return notes


def _runtime() -> dict[str, str]:
    paths = {f"_runtime/{path.name}": path for path in sorted(_RUNTIME.glob("*.py"))}
    paths["test_kernel.py"] = paths.pop("_runtime/checks.py")
    paths |= {f"_runtime/{name}": Path(sandbox.__file__).with_name(name) for name in ("placement.py", "writes.py")}
    sources = {name: path.read_text(encoding="utf-8") for name, path in paths.items()}
    moved = {name: source.replace("from sandbox.", "from .") for name, source in sources.items()}
    return moved | {"_runtime/__init__.py": ""}


def _refuse_running_statistics(best: Best) -> None:
    for info in best.description.workloads:
        for owner, _, name in (value.name.rpartition(".") for value in info.state):
            if name == "running_mean" and info.attributes.get(f"{owner}.training".lstrip(".")):
                raise UserError(
                    f"The kernel was verified in training mode, where {owner or 'the module'} updates running "
                    "statistics, and was checked neither for that update nor for eval mode. End the reference's "
                    "constructor with self.eval() and generate again, or use --format kernelbench."
                )


def _facts(best: Best) -> dict[str, Any]:
    judgement, reference = best.judged.judgement, best.problem.reference
    sources = [text for one in (reference, best.kernel) for text in (one.source, *one.siblings.values())]
    pairs = zip(best.problem.workloads, best.description.workloads, strict=True)
    cases = [_case(best, workload, info) for workload, info in pairs]
    return {
        "operator": best.problem.declared_operator or ("Model" if best.description.entry == "ModelNew" else "run"),
        "language": judgement.policy.language,
        "dtype": judgement.policy.dtype,
        "device": "interpreter" if best.is_interpreted else judgement.machine.device.partition(":")[0],
        "target": judgement.machine.target,
        "written_for": judgement.machine.vendor_kind or "cuda",
        "has_dropout": any("dropout" in text.lower() for text in (reference.source, *reference.siblings.values())),
        "named_devices": _named_devices(reference),
        "calls_vendor_methods": any(re.search(r"\.(npu|mlu)\(", text) for text in sources),
        "cases": sorted(cases, key=lambda case: not case["verified"]),
    }


def _named_devices(reference: Program) -> list[str]:
    """Those that the operator itself may ask for. What `get_inputs` names does not matter to a call."""
    statements = parse_python(reference.source, reference.filename).body
    code = [ast.unparse(node) for node in statements if getattr(node, "name", "") != "get_inputs"]
    return sorted({"".join(found) for text in (*code, *reference.siblings.values()) for found in _DEVICE.findall(text)})


def _case(best: Best, workload: Workload, info: WorkloadInfo) -> dict[str, Any]:
    result, declared = best.results.get(workload.name), None
    verified = result is not None and result.status == "passed"
    if (declaration := workload.declared) is not None:
        scalars = {one.name: one.value for one in declaration.arguments if one.kind == "value"}
        axes = axis_values(declaration) | scalars
        declared = {"arguments": encode(declaration.arguments), "maker": declaration.maker, "axes": axes}
    widest = max((one.tolerance or 0.0 for one in best.results.values()), default=0.0)
    return {
        "name": workload.name,
        "verified": verified,
        "interpretable": verified if best.is_interpreted or best.is_for_cpu else info.bytes <= 1 << 20,
        "tolerance": result.tolerance if result and result.tolerance is not None else widest,
        "own_tolerance": encode(workload.tolerance),
        "init": info.init,
        "inputs": list(map(_plain, info.inputs)),
        "state": {value.name: _plain(value) for value in info.state},
        "init_options": workload.init,
        "input_options": workload.inputs,
        "declared": declared,
    }


def _plain(value: Value) -> Any:
    return value.value if value.shape is None else {"shape": value.shape, "dtype": value.dtype}
