"""Budgets, outages and crashes: a batch stops cleanly, and loses and repeats nothing."""

import itertools
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest
from batches import RIGHT, WRONG
from instant_sandbox import ROOT
from processes import can_mount, eventually
from scripted_server import ScriptedServer, error, say

from agent.store import Run

NO_CREDIT = error(429, "You exceeded your current quota", code="insufficient_quota")


def numbered(padding=0):
    """Every reply differs, so that one that is lost or saved twice shows."""
    numbers = itertools.count()
    return lambda request: f"Reply {next(numbers)}. {'.' * padding}\n{RIGHT}"


@pytest.mark.parametrize(
    ("budget", "more"),
    [
        (["--max-tokens-total", 8 * 30_000 + 400], ["--max-tokens-total", 1_000_000]),
        (["--max-cost", 8 * 7.32 + 0.02, "--price-in", 50, "--price-out", 250], []),
    ],
)
def test_a_budget_holds_with_calls_side_by_side_and_over_resumes(batch, budget, more):
    """Each budget pays for eight replies and 400 tokens. Replies are long, so a prompt's own length decides nothing."""
    batch.write_many(8)
    with ScriptedServer(then=say(RIGHT, usage=(900, 29_100))) as server:

        def run(options):
            return batch("ops", "--max-tokens", 29_100, *options, server=server, iters=2)

        ended = run(budget)
        assert (ended.status, len(server.requests), len(batch.replies())) == (0, 8, 8)
        assert "stopped" in ended.column("state")
        assert run(budget).column("kernel") == ended.column("kernel")
        assert len(server.requests) == 8
        assert set(run(more).column("state")) == {"finished"}
        assert len(server.requests) == 16


def test_at_the_time_limit_the_reply_under_way_is_saved(batch):
    batch.write_many(4)
    with ScriptedServer(RIGHT, lambda request: time.sleep(2) or RIGHT, then=RIGHT) as server:
        batch("ops/p00.py", server=server)
        ended = batch("ops", "--max-time", "1.5s", "--model-calls", 1, server=server)
        assert (ended.status, ended.column("state")) == (0, ["finished", "stopped", "stopped", "stopped"])
        assert len(batch.replies()) == len(server.requests)
        batch("ops", server=server)
        assert len(server.requests) == 4


def test_after_the_time_limit_no_request_is_tried_again(batch):
    batch.write_many(1)
    with ScriptedServer(error(503, "busy", headers={"retry-after": "100"}), then=RIGHT) as server:
        ended = batch("ops", "--max-time", 2, server=server)
    assert (ended.status, ended.column("state"), batch.replies()) == (1, ["stopped"], [])


def test_a_spent_quota_pauses_the_batch(batch):
    batch.write_many(6)
    with ScriptedServer(RIGHT, then=NO_CREDIT) as server:
        ended = batch("ops", "--wait", 0, "--model-calls", 1, server=server)
        assert (ended.status, sorted(ended.column("state"))) == (2, ["finished", *["stopped"] * 5])
        assert "quota" in ended.stderr
        assert len(server.requests) == 2
    with ScriptedServer(NO_CREDIT, then=RIGHT) as server:
        ended = batch("ops", "--model-calls", 1, server=server)
        assert (ended.status, ended.column("status"), len(server.requests)) == (0, ["correct"] * 6, 6)


def test_a_refused_prompt_breaks_only_its_problem_and_a_refused_key_none(batch):
    batch.write_many(3)
    with ScriptedServer(then=error(401, "Incorrect API key")) as server:
        ended = batch("ops", server=server)
        assert (ended.status, ended.column("state")) == (2, ["stopped"] * 3)
    with ScriptedServer(WRONG, error(400, "The prompt was filtered"), then=RIGHT) as server:
        ended = batch("ops", "--model-calls", 1, server=server)
        assert (ended.status, sorted(ended.column("state"))) == (0, ["broken", "finished", "finished"])


def test_the_runs_of_a_lost_device_move_to_another(batch):
    batch.write_many(6)
    batch.sandbox.set(devices=2)
    with ScriptedServer(lambda request: batch.sandbox.set(lost=["cuda:0"]) or RIGHT, then=RIGHT) as server:
        ended = batch("ops", server=server)
    assert (ended.status, ended.column("status"), len(server.requests)) == (0, ["correct"] * 6, 6)
    assert "cuda:0 is lost" in ended.stderr


def test_losing_the_only_device_pauses_the_batch_until_it_is_back(batch):
    def lose(request):
        batch.sandbox.set(lost=["cuda:0"])
        return RIGHT

    def lose_for_a_while(request):
        threading.Timer(1, batch.sandbox.set, kwargs={"lost": []}).start()
        return lose(request)

    batch.write_many(3)
    with ScriptedServer(lose, RIGHT, RIGHT, lose_for_a_while, then=RIGHT) as server:
        ended = batch("ops", "--wait", 0, server=server)
        assert (ended.status, ended.column("state")) == (2, ["stopped"] * 3)
        assert "No device works" in ended.stderr
        batch.sandbox.set(lost=[])
        ended = batch("ops", server=server, iters=2)
    assert (ended.status, ended.column("attempts"), len(server.requests)) == (0, [2] * 3, 6)


def test_kill_9_at_random_moments_loses_and_repeats_nothing(batch):
    batch.write_many(12)
    moments, saved = random.Random(6), set()
    with ScriptedServer(then=numbered()) as server:
        for _ in range(4):
            asked = len(server.requests) + moments.randint(1, 4)
            with batch.start("ops", "--model-calls", 2, server=server, iters=4) as process:
                assert eventually(lambda: len(server.requests) >= asked or process.poll() is not None)  # noqa: B023
                time.sleep(moments.uniform(0, 0.05))
                process.kill()
            assert saved <= (saved := set(batch.replies()))
        ended = batch("ops", server=server, iters=4)
    assert (ended.status, ended.column("attempts")) == (0, [4] * 12)
    assert saved <= set(batch.replies())
    assert len(set(batch.replies())) == len(batch.replies()) == 48
    assert len(server.requests) <= 48 + 4 * 2  # only calls that were open at a kill
    for run in ended.column("run"):
        assert all(1 <= len(one.judgements) <= 2 for one in Run(batch.folder / run).attempts.values())
    assert not list(batch.out.rglob("*.partial"))


def test_a_second_process_is_refused_and_ctrl_c_keeps_the_reply_under_way(batch):
    batch.write_many(2)
    go_on = threading.Event()
    with (
        ScriptedServer(lambda request: go_on.wait(60) and RIGHT, then=RIGHT) as server,
        batch.start("ops", "--model-calls", 1, server=server) as first,
    ):
        assert eventually(lambda: server.requests)
        second = batch("ops", server=server)
        assert (second.status, len(server.requests)) == (2, 1)
        assert "Another process" in second.stderr
        first.send_signal(signal.SIGINT)
        assert any("Interrupted" in line for line in first.stderr)
        go_on.set()
        assert (first.wait(60), len(batch.replies())) == (130, 1)
        assert (batch("ops", server=server).column("status"), len(server.requests)) == (["correct"] * 2, 2)


def test_a_full_disk_loses_no_reply(batch):
    if not can_mount():
        pytest.skip("needs a user namespace, for a small file system")
    batch.write_many(12)
    script = 'mount -t tmpfs -o size=1300k none out; "$@"; status=$?; cp -r out kept; exit $status'
    batch.out.mkdir()
    with ScriptedServer(then=numbered(padding=20_000)) as server:
        command = [sys.executable, "-m", "agent", *batch.arguments("ops", "--model-calls", 3, server=server, iters=3)]
        full = subprocess.run(
            ["unshare", "-rm", "sh", "-c", f"export PYTHONPATH={ROOT}; {script}", "sh", *command],
            capture_output=True,
            text=True,
        )
        (batch.folder / "kept").replace(batch.out)
        assert full.returncode == 2
        assert "No space left" in full.stderr or "disk is full" in full.stderr
        assert "Traceback" not in full.stderr
        assert 0 < len(batch.replies()) == len(server.requests) < 36
        ended = batch("ops", server=server, iters=3)
        assert ended.column("attempts") == [3] * 12, ended
        assert len(server.requests) == 36


def test_a_write_that_fails_halfway_leaves_the_records_whole(batch):
    """A limit on the size of files needs no namespace."""
    batch.write_many(2)
    with ScriptedServer(RIGHT, RIGHT, then=numbered(padding=400_000)) as server:
        batch("ops", server=server)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
        try:
            ended = batch("ops", "--model-calls", 1, "--no-stream", server=server, iters=2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ended.status, ended.column("status"), batch.replies()) == (2, ["correct"] * 2, [RIGHT] * 2)
    assert "File too large" in ended.stderr
