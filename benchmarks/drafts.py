"""The built-in generator against fixed marks. Needs an H100. Run as `python -m benchmarks.drafts PART --out DIR`.

`peer CHECKOUT`: the five KernelBench problems for which KernelAgent published kernels, in bfloat16.
`streaming [OP...]`: each workload against eager and the copy rate; by default upsample_nearest2d and gelu.
Other options go to `agent batch`.
"""

import argparse
from pathlib import Path

from benchmarks.kernelbench import Result, number_of, problems_in, sweep, table

# KernelAgent's published kernels, by their number in level 1: medians of triton.testing.do_bench on an H100 80GB HBM3.
PEER_MS = {4: 1.403, 36: 2.516, 43: 1.676, 77: 5.399, 82: 0.838}


def peer(checkout: Path, out: Path, options: list[str]) -> str:
    paths = [path for path in problems_in(checkout) if path.parent.name == "level1" and number_of(path) in PEER_MS]
    rows = []
    for path, result in zip(paths, sweep([*map(str, paths)], out, ["--dtype", "bfloat16", *options]), strict=True):
        theirs, workloads = PEER_MS[number_of(path)], result.verdict.workloads if result.verdict else []
        ours = [one.timing.kernel.ms for one in workloads if one.timing]
        figures = [f"{ours[0]:.3f}", f"{theirs / ours[0]:.2f}x"] if ours else ["", ""]
        rows.append([path.stem[:40], result.remark, theirs, *figures])
    return table(["problem", "verdict", "KernelAgent ms", "draft ms", "over KernelAgent"], rows)


def _workloads(result: Result) -> list[list[object]]:
    workloads = result.verdict.workloads if result.verdict else []
    passed = sum(one.status == "passed" for one in workloads)
    rows: list[list[object]] = [[result.op, f"{result.remark} on {passed} of {len(workloads)}", "", "", "", ""]]
    for name, timing in ((one.name, one.timing) for one in workloads if one.timing):
        if timing and (line := timing.roofline):
            megabytes = f"{timing.kernel.ms * line.bytes_per_second / 1e9:.0f}" if line.bound == "memory" else ""
            speedup = f"{timing.eager.ms / timing.kernel.ms:.2f}x"
            rows.append(["", name, megabytes, f"{timing.kernel.ms:.4f}", speedup, f"{line.share:.0%}"])
    return rows


def streaming(ops: list[str], out: Path, options: list[str]) -> str:
    rows = [row for result in sweep(ops or ["upsample_nearest2d", "gelu"], out, options) for row in _workloads(result)]
    return table(["problem", "workload", "MB moved", "ms", "over eager", "share of the roofline"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=["peer", "streaming"])
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    arguments, options = parser.parse_known_args()
    options = ["--no-compile-baseline", *options]
    if arguments.part == "streaming":
        print(streaming(arguments.paths, arguments.out, options))
    elif len(arguments.paths) == 1:
        print(peer(Path(arguments.paths[0]), arguments.out, options))
    else:
        parser.error("peer takes the path of a KernelBench checkout")


if __name__ == "__main__":
    main()
