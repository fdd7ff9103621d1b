"""What each turn builds on, several samples a turn, and when a run stops early."""

import dataclasses
from types import SimpleNamespace

import pytest
from scripted_judge import ScriptedJudge, chain, failing, fast, labels, search

from agent.export.best import read_best
from agent.faults import UserError
from agent.models.base import AwaitingReply
from agent.models.exchange import Exchange
from agent.reports.runs import read_run
from agent.store import Run
from sandbox.records import Policy, Verdict

FAULTS = [failing(f"{kind}Error: no") for kind in ("Name", "Type", "Index", "Key", "Value")]


def test_a_line_of_repair_is_left_after_three_repairs(tmp_path):
    ledger, _ = search(tmp_path, *FAULTS)
    assert labels(ledger) == ["write", "repair #1", "repair #2", "repair #3", "write"]


def test_it_is_left_sooner_if_one_fault_keeps_coming_back(tmp_path):
    ledger, _ = search(tmp_path, fast(2), *(failing("NameError: no", mark) for mark in range(3)), fast(3))
    assert labels(ledger) == ["write", "optimize #1", "repair #2", "repair #3", "optimize #1"]


@pytest.mark.parametrize(("fruitless", "repairs"), [("No code.", 3), (FAULTS[0], 2)])
def test_replies_that_change_nothing_use_up_a_line_of_repair(tmp_path, fruitless, repairs):
    ledger, _ = search(tmp_path, FAULTS[0], *[fruitless] * 4)
    assert labels(ledger) == ["write", *["repair #1"] * repairs, *["write"] * (4 - repairs)]


def test_a_close_second_gets_a_turn_once_the_best_is_stuck(tmp_path):
    ledger, prompts = search(tmp_path, fast(2), fast(1.9), fast(1), fast(1.1), fast(1.2))
    assert labels(ledger) == ["write", "optimize #1", "optimize #1", "optimize #1", "optimize #2"]
    assert "A kernel close to the best" in prompts[-1].user


def test_samples_share_a_turn_and_are_told_to_differ(tmp_path):
    ledger, prompts = search(tmp_path, fast(2), *FAULTS[:2], fast(3), fast(4), fast(5), samples=3)
    assert [attempt.turn for attempt in ledger.run.attempts.values()] == [1, 1, 1, 2, 2, 2]
    assert [label.split()[0] for label in labels(ledger)] == ["write"] * 3 + ["repair", "repair", "optimize"]
    assert ["try a different one" in prompt.user for prompt in prompts[:3]] == [False, True, True]
    assert ledger.best.verdict.speedup == 5


def test_paid_samples_are_kept_when_another_call_fails(tmp_path):
    with pytest.raises(UserError, match="quota"):
        search(tmp_path, fast(2), UserError("quota"), fast(3), samples=3)
    assert [len(attempt.judgements) for attempt in Run(tmp_path).attempts.values()] == [1, 1]


def test_the_exchange_gets_all_of_a_turns_prompts_at_once(tmp_path):
    def go():
        return search(tmp_path / "run", iters=1, samples=2, model=Exchange(tmp_path / "mail"))[0]

    for left in (2, 1):
        with pytest.raises(AwaitingReply) as waiting:
            go()
        assert ("the 1 after it" in str(waiting.value)) == (left == 2)
        assert len(list((tmp_path / "mail").glob("*.prompt.md"))) == 2
        waiting.value.reply_path.write_text(f"```python\n{fast(left)}```")
    assert sorted(judged.verdict.speedup for judged in go().history) == [1, 2]


def test_the_same_code_is_judged_once_whatever_its_comments(tmp_path):
    judge = ScriptedJudge()
    ledger, prompts = search(tmp_path, fast(2), f"# Better.\n\n{fast(2)}", fast(1), judge=judge)
    assert [program.source for _, program, _ in judge.jobs] == [fast(2), fast(1), fast(2)], (
        "the last is the second look"
    )
    assert "the same code as #1" in prompts[2].user
    assert ledger.best.attempt.number == 1


@pytest.mark.parametrize(
    ("speedups", "turns", "reason"), [([2, 95, 1, 1], 2, "at the roofline"), ([1, 9, 2, 3, 4, 5, 6], 6, "no gain")]
)
def test_a_run_stops_early_and_a_higher_iters_goes_on(tmp_path, capsys, speedups, turns, reason):
    replies = [fast(speedup, mark) for mark, speedup in enumerate(speedups)]
    assert len(search(tmp_path, *replies, iters=8)[1]) == turns
    assert reason in capsys.readouterr().err
    assert search(tmp_path, iters=8)[1] == []
    assert len(search(tmp_path, *(fast(0.5, mark) for mark in range(3)), iters=9)[1]) == (1 if turns == 2 else 3)


def test_an_edit_changes_the_kernel_that_was_shown(tmp_path):
    edit = "Twice as fast.\n<<<<<<< SEARCH\nSPEEDUP = {}\n=======\nSPEEDUP = 4\n>>>>>>> REPLACE\n"
    ledger, prompts = search(tmp_path, edit.format(2), fast(2), edit.format(7), edit.format(2), fast(1))
    assert "No kernel was shown" in prompts[1].user
    assert "`SPEEDUP = 7`, are not in the file" in prompts[3].user
    assert ledger.best.program.source == fast(4)
    assert "(Twice as fast.): correct, 4.00x eager" in prompts[4].user


def test_the_tuned_file_is_the_one_kept_and_exported(tmp_path):
    ledger, prompts = search(tmp_path, fast("2  # tune: 3, 5"), fast(1))
    assert "SPEEDUP = 5  #" in ledger.run.best_path.read_text()
    assert "SPEEDUP = 5  #" in read_best(tmp_path).kernel.source
    assert "what tuning chose: SPEEDUP=5 (3 tried)" in prompts[1].user


def test_the_model_learns_how_its_other_values_fared(tmp_path):
    _, prompts = search(tmp_path, fast("2  # tune: 4, 5"), fast(1))
    assert "- SPEEDUP=2 +150%, SPEEDUP=4 +25%\n" in prompts[1].user


def test_the_model_learns_the_times_of_its_last_kernels_that_lost(tmp_path):
    _, prompts = search(tmp_path, *map(fast, (1, 10, 2, 4, "5  # tune: 2.5", 3)))
    history = prompts[5].user.partition("# The best")[0]
    assert [line.split()[1] for line in history.splitlines() if line.startswith("  default")] == ["0.5", "0.25", "0.2"]
    assert "  Tuning chose SPEEDUP=5 (2 tried). The others: SPEEDUP=2.5 +100%.\n" in history


def test_a_gain_that_noise_hides_is_timed_again_before_the_next_turn(tmp_path):
    judge, lows = ScriptedJudge(), iter([1.99, 1.5])

    def noisy(*job, right=judge.judge):
        verdict = right(*job)
        return dataclasses.replace(verdict, speedup_low=next(lows, verdict.speedup_low))

    judge.judge = noisy
    ledger, _ = search(tmp_path, fast(2), fast(2.2), fast(1), judge=judge)
    assert labels(ledger) == ["write", "optimize #1", "optimize #2"]


def test_another_tuning_budget_has_only_tunable_kernels_judged_again(tmp_path):
    search(tmp_path, fast("2  # tune: 5"), fast(1), policy=Policy(tune_seconds=0))
    ledger, _ = search(tmp_path, iters=2, judge=(judge := ScriptedJudge()))
    assert ledger.best.verdict.speedup == 5
    assert all("tune" in program.source for _, program, _ in judge.jobs)


def test_counters_are_read_for_the_best_kernel_alone(tmp_path):
    judge = ScriptedJudge()
    _, prompts = search(tmp_path, fast(2), fast(1), fast(1.1), judge=judge, policy=Policy(profile="ncu"))
    assert [program.source for _, program, policy in judge.jobs if policy.profile] == [fast(2)]
    assert "`kernel`: DRAM busy 41%." in prompts[1].user


def test_a_deleted_attempt_costs_one_turn_under_a_new_name(tmp_path):
    _, before = search(tmp_path, fast(1), fast(2), fast(3))
    (tmp_path / "attempts" / "0002.json").unlink()
    _, (prompt,) = search(tmp_path, fast(4), iters=3)
    assert prompt.name not in [one.name for one in before]


def test_a_kernel_that_fails_its_second_look_takes_its_twins_along(tmp_path):
    judge, verdicts = ScriptedJudge(), iter([None, Verdict("incorrect"), None])
    judge.judge = lambda *job, right=judge.judge: next(verdicts) or right(*job)
    ledger, _ = search(tmp_path, fast(2), f"# Again.\n{fast(2)}", judge=judge)
    assert [judged.verdict.status for judged in ledger.history] == ["incorrect", "incorrect"]
    assert not ledger.run.best_path.exists()


def test_drafts_are_made_anew_under_other_conditions(tmp_path, monkeypatch):
    drafter = SimpleNamespace(next=lambda tried, left: None if tried else SimpleNamespace(label="d", source=fast(50)))
    monkeypatch.setattr("agent.loop.drafter_for", lambda *_: drafter)
    search(tmp_path, fast(2), draft=True)
    ledger, _ = search(tmp_path, iters=1, draft=True, policy=Policy(compile_baseline=False))
    assert ledger.best.verdict.speedup == 50


def test_a_reply_that_comes_after_the_problem_has_changed_is_judged(tmp_path):
    with pytest.raises(AwaitingReply) as waiting:
        search(tmp_path / "run", iters=1, model=Exchange(tmp_path))
    waiting.value.reply_path.write_text(f"```python\n{fast(7)}```")
    with pytest.raises(AwaitingReply) as waiting:
        search(tmp_path / "run", iters=1, model=Exchange(tmp_path), task=chain("relu", "relu"))
    assert "correct, 7.00x eager" in waiting.value.prompt_path.read_text()


def test_a_report_counts_turns_and_shows_the_tuned_file(tmp_path, agent):
    search(tmp_path / "run", fast("2  # tune: 9"), FAULTS[0], fast(1), fast(3), samples=2)
    assert sorted(one.iteration for one in read_run(tmp_path / "run", "run", []).outcomes) == [1, 1, 2, 2]
    assert agent("report", "run", "--html", "page.html").returncode == 0
    assert "SPEEDUP = 9  #" in (tmp_path / "page.html").read_text()
