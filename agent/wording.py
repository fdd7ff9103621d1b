"""The phrases that the terminal, the prompts and best.py share."""

from agent.errors.cleaning import printable
from agent.models.markdown import strip_reasoning
from agent.ranking import Judged
from sandbox.records import Problem, Value, Verdict

LANGUAGES = {"triton": "Triton", "cuda": "CUDA C++", "cpp": "C++", "ascendc": "Ascend C", "bangc": "BANG C"}


def one_line(text: str, limit: int = 200) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def show_values(values: list[Value]) -> str:
    return ", ".join(
        f"{item.name}={one_line(repr(item.value))}" if item.shape is None else f"{item.name}: {item.dtype}{item.shape}"
        for item in values
    )


def over_eager(speedup: float | None) -> str:
    if speedup is None:
        return "speed not measured"
    return f"{speedup:.2f}x eager" + (" (slower than eager)" if speedup < 1 else "")


def speed_of(verdict: Verdict) -> str:
    compiled = verdict.speedup_over_compile
    return over_eager(verdict.speedup) + (f", {compiled:.2f}x torch.compile" if compiled else "")


def last_line(log: str) -> str:
    return one_line(log.strip().rpartition("\n")[2])


def outcome_of(judged: Judged) -> str:
    if judged.is_correct:
        return f"correct, {speed_of(judged.verdict)}"
    diagnosis = judged.diagnosis
    return f"{judged.verdict.status}: {one_line(diagnosis.message) if diagnosis else last_line(judged.verdict.log)}"


def idea_of(judged: Judged) -> str:
    """What a model said that it was trying, in its reply's first line."""
    answer = strip_reasoning(judged.attempt.reply.text).lstrip() if judged.attempt.reply else ""
    first = answer[:1000].partition("\n")[0]
    return "" if first.startswith(("```", "~~~", "<<<", "import ", "from ")) else one_line(first.strip("#* "), 240)


def heading_for(best: Judged, problem: Problem) -> str:
    verdict, machine = best.verdict, best.judgement.machine
    where = "in the Triton interpreter" if verdict.verified_on == "interpreter" else f"on {machine.name}"
    unused = ("python", "cuda", "cudnn", *(() if best.judgement.policy.language == "triton" else ("triton",)))
    tools = ", ".join(f"{name} {version}" for name, version in machine.versions.items() if name not in unused)
    lines = (
        f"{problem.name}: attempt {best.attempt.number} of a kernel-loop run, written by {best.attempt.author}.",
        f"Verified {where} ({tools}), precision mode {verdict.precision}: {speed_of(verdict)}.",
    )
    return "\n".join(f"# {one_line(line, 300)}" for line in lines)
