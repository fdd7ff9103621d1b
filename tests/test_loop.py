"""The loop, with the real sandbox and a model behind a scripted server."""

import json

import pytest
from scripted_judge import ScriptedJudge, chain, failing, fast
from scripted_server import ScriptedServer, error, say
from sources import kernel, problem, reply

from agent.export.best import read_best
from agent.faults import UserError
from agent.ledger import Ledger
from agent.loop import Plan, improve
from agent.models import ModelOptions, open_model
from agent.progress import Progress
from agent.ranking import beats
from agent.store import Run, open_run
from agent.turns import tokens_counted
from sandbox.records import Policy, Program, Verdict

POLICY = Policy(compile_baseline=False)
RIGHT, WRONG, BROKEN = kernel(), kernel(formula="x"), kernel(formula="tl.relu(x)")


@pytest.fixture
def run(tmp_path):
    """Runs the loop against scripted replies, and returns the ledger and the prompts that the server got."""

    def run(sandbox, *steps, iters=None, task=None, policy=POLICY, **plan):
        task = task or problem()
        with ScriptedServer(*(reply(step) if isinstance(step, Program) else step for step in steps)) as server:
            model = open_model("scripted", ModelOptions(base_url=server.url), print)
            description = sandbox.describe(task, policy, graph=True)
            with open_run(tmp_path / "run", task, description) as stored:
                ledger = Ledger(stored, sandbox, task, description, policy, Progress(quiet=True))
                improve(ledger, Plan(iters or len(steps), model, **{"draft": False} | plan))
        return ledger, [request.user for request in server.requests]

    return run


def outline(ledger):
    return [(judged.attempt.label, judged.verdict.status) for judged in ledger.history]


def test_a_broken_kernel_is_repaired_from_its_diagnosis(run, interpreter):
    ledger, prompts = run(interpreter, BROKEN, WRONG, RIGHT, iters=8)
    assert outline(ledger) == [("write", "error"), ("repair #1", "incorrect"), ("repair #2", "correct")]
    assert all("return torch.relu(x)" in prompt for prompt in prompts)
    assert "has no attribute 'relu'" in prompts[1]
    assert ">  12      tl.store(out_ptr + at, tl.relu(x), mask=at < n)" in prompts[1]
    assert "elements (" in prompts[2]
    best = ledger.run.best_path.read_text()
    assert best.endswith(RIGHT.source)
    assert "written by scripted" in best
    assert "speed not measured" in best


def test_only_a_clear_win_replaces_the_best(run):
    """With scripted times, since real ones overlap on a busy machine."""
    winner = fast(4)
    sources = (fast(2), winner, fast(1), failing("ValueError: no"))
    ledger, prompts = run(ScriptedJudge(), *map(Program, sources), task=chain("relu"))
    assert [label for label, _ in outline(ledger)] == ["write", "optimize #1", "optimize #2", "optimize #2"]
    assert "Make the kernel faster" in prompts[1]
    assert "ms; eager" in prompts[1]
    assert ledger.run.best_path.read_text().endswith(winner)
    assert [judgement.final for judgement in ledger.best.attempt.judgements] == [False, True]


@pytest.mark.parametrize(("policy", "finals"), [(Policy(), [False]), (Policy(sanitize=True), [False, True])])
def test_an_only_attempt_is_judged_again_only_for_what_its_verdict_lacks(run, policy, finals):
    ledger, _ = run(ScriptedJudge(), Program(fast(2)), task=chain("relu"), policy=policy)
    assert [judgement.final for judgement in ledger.best.attempt.judgements] == finals


@pytest.mark.parametrize(
    ("challenger", "wins"), [((2.1, 2.01, 2.2), False), ((2.1, 2.06, 2.2), True), ((1.5, 1.4, 2.5), False)]
)
def test_a_win_within_noise_is_no_win(challenger, wins):
    def verdict(speedup, low, high):
        return Verdict("correct", speedup=speedup, speedup_low=low, speedup_high=high)

    assert beats(verdict(*challenger), verdict(2.0, 1.95, 2.05)) == wins
    assert not beats(verdict(2.01, 2.01, 2.01), verdict(2.0, 2.0, 2.0))


def test_a_fault_that_repeats_is_pointed_out(run, interpreter):
    _, prompts = run(interpreter, BROKEN, kernel(formula="tl.relu(x + 0)"), RIGHT)
    assert "same fault" not in prompts[1]
    assert "same fault ended attempt #1 too" in prompts[2]


def test_replies_without_code_cost_a_turn_and_nothing_else(run, interpreter):
    ledger, prompts = run(interpreter, "I cannot.", say("```python\nimport tor", finish="length"), RIGHT)
    assert [judged.diagnosis and judged.diagnosis.category for judged in ledger.history] == ["no-code", "no-code", None]
    assert "Your last reply could not be used" in prompts[1]


def test_the_users_kernel_is_the_starting_point(run, interpreter):
    ledger, prompts = run(interpreter, RIGHT, start=Program(WRONG.source, "mine.py"))
    assert outline(ledger) == [("mine.py", "incorrect"), ("repair #1", "correct")]
    assert WRONG.source.strip() in prompts[0]
    assert ledger.history[0].attempt.author == "user"


def test_a_model_gets_one_turn_even_if_a_correct_kernel_is_there(run, interpreter):
    ledger, _ = run(interpreter, kernel(formula="tl.where(x > 0, x, 0.0)"), iters=5, start=RIGHT)
    assert outline(ledger) == [("kernel.py", "correct"), ("optimize #1", "correct")]
    assert ledger.best.attempt.number == 1


def test_raising_iters_continues_and_judges_nothing_twice(run, interpreter):
    first, _ = run(interpreter, WRONG)
    assert run(interpreter, iters=1)[1] == []
    ledger, prompts = run(interpreter, RIGHT, iters=2)
    assert (len(prompts), outline(ledger)) == (1, [("write", "incorrect"), ("repair #1", "correct")])
    assert ledger.history[0] == first.history[0]


def test_another_policy_has_paid_kernels_judged_again(run, interpreter):
    hybrid = kernel("return pointwise(x.relu())")
    ledger, _ = run(interpreter, hybrid, policy=Policy(allow_library=True))
    assert ledger.run.best_path.exists()
    ledger, prompts = run(interpreter, iters=1)
    assert (prompts, outline(ledger)) == ([], [("write", "rejected")])
    assert not ledger.run.best_path.exists()


def test_the_token_limit_stops_the_run_cleanly(run, interpreter):
    costly = say(reply(WRONG), usage=(3000, 1000))
    ledger, prompts = run(interpreter, costly, costly, costly, max_tokens_total=8500)
    assert (len(prompts), tokens_counted(ledger.run.attempts.values())) == (2, 8000)


def test_a_prompt_that_overflows_is_shortened(run, interpreter):
    overflow = error(400, "too long", code="context_length_exceeded")
    ledger, prompts = run(interpreter, WRONG, overflow, overflow, RIGHT, iters=2)
    assert len(prompts[1]) > len(prompts[2]) > len(prompts[3])
    assert outline(ledger) == [("write", "incorrect"), ("write", "correct")]


def test_a_fault_of_the_machine_stops_the_run_and_keeps_the_reply(run, interpreter, monkeypatch, tmp_path):
    log = "RuntimeError: Failed to find C compiler. Please specify via CC environment variable."
    with monkeypatch.context() as patch:
        patch.setattr(interpreter, "judge", lambda *_: Verdict("error", log=log))
        with pytest.raises(UserError, match="Failed to find C compiler"):
            run(interpreter, RIGHT)
    assert Run(tmp_path / "run").attempts[1].judgements == []
    ledger, prompts = run(interpreter, iters=1)
    assert (prompts, outline(ledger)) == ([], [("write", "correct")])


def test_a_prompt_stays_bounded_whatever_the_kernel_prints_and_raises(run, interpreter):
    noisy = kernel("print('`' * 10**6)\nraise ValueError('y' * 10**6)")
    _, prompts = run(interpreter, noisy, "no code")
    assert len(prompts[1]) < 12_000


def test_a_folder_of_other_work_is_refused(run, interpreter, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "best.py").write_text("mine")
    with pytest.raises(UserError, match="no run directory"):
        run(interpreter, RIGHT)
    assert (tmp_path / "run" / "best.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "Upgrade kernel-loop"), ({"number": "one"}, "0001.json is damaged")]
)
def test_a_record_that_cannot_be_read_is_named(run, interpreter, tmp_path, change, message):
    run(interpreter, "no code")
    path = tmp_path / "run" / "attempts" / "0001.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        Run(tmp_path / "run")


def test_two_processes_cannot_share_a_run(interpreter, tmp_path):
    task = problem()
    description = interpreter.describe(task, POLICY)
    with open_run(tmp_path, task, description), pytest.raises(UserError, match="Another process"):  # noqa: SIM117
        with open_run(tmp_path, task, description):
            pass


def test_going_back_to_an_earlier_policy_makes_its_verdicts_the_current_ones(run, interpreter):
    first, _ = run(interpreter, RIGHT)
    run(interpreter, iters=1, policy=Policy(dtype="float16"))
    again, _ = run(interpreter, iters=1)
    assert len(again.best.attempt.judgements) == 2
    assert read_best(again.run.folder).judged.judgement == first.best.judgement
