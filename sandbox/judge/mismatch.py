"""Says how an output is wrong, in terms that point at the bug."""

from dataclasses import dataclass

import numpy as np
import torch

from sandbox.judge.compare import Expected
from sandbox.runner.guards import NAN_BYTE, OTHER_BYTE
from sandbox.tensors import dtype_name

# Rounding to TF32 or float16 leaves errors below this, in most elements.
_ROUNDING = 0.02
_EXAMPLES = 3
# A fault of indexing is hardly ever this close to the allowance.
_MARGINAL = 2


@dataclass(frozen=True)
class Mismatch:
    """`kind` is "unwritten", "non-finite", "precision", "marginal" or "values"."""

    output: int
    kind: str
    summary: str
    details: str
    error: float


def explain(index: int, actual: torch.Tensor, expected: Expected) -> Mismatch:
    masks, worst, offset = [], [], 0
    for error in expected.excess(actual):
        masks.append(error > expected.tolerance)
        values, places = error.topk(min(_EXAMPLES, error.numel()))
        worst += [(value, offset + place) for value, place in zip(values.tolist(), places.tolist(), strict=True)]
        offset += error.numel()
    worst = [pair for pair in sorted(worst, key=lambda pair: -pair[0])[:_EXAMPLES] if pair[0] > expected.tolerance]
    wrong = torch.cat(masks).view(actual.shape)
    count, largest = int(wrong.count_nonzero()), worst[0][0]
    kind, remark = _kind(actual, wrong, count, largest, expected.tolerance)
    summary = (
        f"output {index} ({dtype_name(actual.dtype)} {list(actual.shape)}): {count} of {actual.numel()} elements "
        f"({100 * count / actual.numel():.3g}%) are wrong{remark}"
    )
    lines = [f"Where: {'; '.join(_clusters(wrong, count))}."] if actual.numel() > 1 else []
    if expected.tolerance:
        lines.append(f"Largest |err| / (|ref| + rms(ref)): {largest:.3g}; allowed: {expected.tolerance:.3g}.")
    for _, place in worst:
        at = tuple(map(int, np.unravel_index(place, tuple(actual.shape))))
        lines.append(f"At {list(at)}: got {actual[at].item():.7g}, expected {expected.exact[at].item():.7g}.")
    return Mismatch(index, kind, summary, "\n".join(lines), largest)


def _kind(actual: torch.Tensor, wrong: torch.Tensor, count: int, largest: float, allowed: float) -> tuple[str, str]:
    is_float = actual.is_floating_point()
    poison = torch.full((actual.itemsize,), NAN_BYTE if is_float else OTHER_BYTE, dtype=torch.uint8)
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(actual.itemsize)
    unwritten = int((wrong & (actual.view(bits) == poison.view(bits).item())).count_nonzero()) if bits else 0
    # Of many wrong 8-bit or 16-bit integers, a few equal the poison by chance.
    if unwritten > (count / 2 if not is_float and actual.itemsize <= 2 else 0):
        return "unwritten", f"; {unwritten} were never written, or copied from memory that never was"
    if is_float and actual.itemsize > 1 and (odd := int((wrong & ~actual.isfinite()).count_nonzero())):
        return "non-finite", f"; {odd} are NaN or infinite where the reference is not"
    if actual.dtype == torch.float32 and largest < _ROUNDING and count > actual.numel() / 10 > 1:
        return "precision", ", each only slightly"
    if largest < _MARGINAL * allowed:
        return "marginal", ", by less than twice the allowance"
    return "values", ""


def _clusters(wrong: torch.Tensor, count: int) -> list[str]:
    flat, found = wrong.view(-1), []
    if count == flat.numel():
        return ["everywhere"]
    if flat[-count:].all():
        found.append(f"exactly the last {count} elements in memory order")
    elif flat[:count].all():
        found.append(f"exactly the first {count} elements in memory order")
    for axis, length in enumerate(wrong.shape):
        others = tuple(other for other in range(wrong.dim()) if other != axis)
        hit = (wrong.any(dim=others) if others else wrong).nonzero().view(-1)
        if len(hit) < length and (where := _indices(hit, length)):
            found.append(f"on axis {axis} (size {length}) only {where}")
    return found or ["scattered over all axes"]


def _indices(hit: torch.Tensor, length: int) -> str | None:
    first, last = int(hit[0]), int(hit[-1])
    if len(hit) == 1:
        return f"index {first}" + (", the last" if last == length - 1 else "")
    if last - first + 1 == len(hit):
        return f"indices {first} to {last}" + (", the last block" if last == length - 1 and first >= len(hit) else "")
    gaps = hit.diff()
    if len(hit) > 2 and (gaps == gaps[0]).all():
        return f"indices {first} to {last} in steps of {int(gaps[0])}"
    return f"indices {', '.join(map(str, hit.tolist()))}" if len(hit) <= 8 else None
