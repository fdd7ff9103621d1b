"""What a batch takes, prints and reuses. The sandbox is a stand-in, except where a test says otherwise."""

import json
import re
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
from batches import DEFINITION, RIGHT, WRONG
from scripted_server import ScriptedServer

from agent.batch import meter, planning
from agent.batch.request import Devices
from agent.store import Run
from sandbox.records import Machine


@pytest.fixture
def server():
    with ScriptedServer(then=RIGHT) as started:
        yield started


def judged(batch):
    return sorted({one["op"] for one in batch.sandbox.take_log() if one["do"] == "judge"})


def test_problems_come_in_argument_order_and_broken_ones_are_skipped(batch, server):
    batch.write("z.py", "ops/a/relu.py", "ops/b/relu.py")
    batch.write("ops/raises.py", body="raise ValueError")
    (batch.folder / "ops/bad.py").write_text("def (")
    (batch.folder / "ops/helper.py").write_text("SIZE = 3\n")
    ended = batch("z.py", "softmax", "ops", "./z.py", server=server)
    assert (ended.status, ended.column("op")) == (0, ["z", "softmax", "bad", "raises", "relu", "relu", "z"])
    assert ended.column("status") == ["correct", "correct", "error", "error", "correct", "correct", "correct"]
    assert ended.column("speedup")[:3] == [2.0, 2.0, None]
    assert len({*ended.column("kernel")} - {None}) == len(server.requests) == 4
    assert not any(ended.column("reused"))
    assert "ETA" in ended.stderr
    recorded = [json.loads(line) for line in (batch.out / "broken.jsonl").read_text().splitlines()]
    assert [one["source"] for one in recorded] == ["ops/bad.py", "ops/raises.py"]
    assert "does not run" in recorded[1]["reason"]

    batch.sandbox.take_log()
    again = batch("ops/b", "ops/raises.py", "ops/bad.py", "ops/a/relu.py", server=server)
    assert again.column("kernel") == [ended.rows[5]["kernel"], None, None, ended.rows[4]["kernel"]]
    assert all(again.column("reused"))
    assert batch.sandbox.take_log() == []
    assert batch("ops/raises.py", "--retry-broken", server=server).column("reused") == [False]
    batch.write("ops/raises.py")
    assert batch("ops/raises.py", server=server).column("status") == ["correct"]
    assert not (batch.out / "broken.jsonl").exists()


def test_only_what_changed_is_judged_again_and_no_kernel_is_paid_for_twice(batch, server):
    batch.write("ops/a.py", "ops/b.py")
    (batch.folder / "ops/b.py").write_text("import sizes\n" + (batch.folder / "ops/b.py").read_text())
    (batch.folder / "ops/sizes.py").write_text("N = 1\n")
    batch("ops", server=server)
    assert judged(batch) == ["a", "b"]
    batch.write("ops/new.py", size=9)
    assert batch("ops", server=server).column("reused") == [True, True, False]
    assert judged(batch) == ["new"]
    batch("ops", "--precision", "strict", server=server)
    assert judged(batch) == ["a", "b", "new"]
    assert (batch("ops", server=server).column("speedup"), judged(batch)) == ([2.0] * 3, [])
    for change in ({"torch": "2.1"}, {"chip": "another"}):
        batch.sandbox.set(**change)
        assert not any(batch("ops", server=server).column("reused"))
        assert (judged(batch), len(server.requests)) == (["a", "b", "new"], 3)
    (batch.folder / "ops/sizes.py").write_text("N = 2\n")
    assert batch("ops", server=server).column("reused") == [True, False, True]


def test_a_changed_workload_with_its_old_uuid_is_judged_before_the_model_is_asked(batch):
    def write(size):
        record = {"uuid": "first", "axes": {"n": size}, "inputs": {"x": {"type": "random"}}}
        (batch.folder / "gelu/workload.jsonl").write_text(json.dumps(record))

    def answer(request):
        seen.append(judged(batch))
        return RIGHT

    (batch.folder / "gelu").mkdir()
    (batch.folder / "gelu/definition.json").write_text(json.dumps(DEFINITION))
    seen = []
    with ScriptedServer(then=answer) as server:
        write(128)
        batch("./gelu", server=server)
        batch.sandbox.take_log()
        write(256)
        assert batch("gelu/definition.json", server=server).column("reused") == [False]
    assert seen == [[], ["gelu"]]
    assert len({one.problem for one in Run(batch.out / "gelu").attempts[1].judgements}) == 2


def test_moving_problems_or_runs_or_losing_the_index_costs_nothing(batch, server):
    batch.write("ops/a/x.py", "ops/b/x.py")
    kernels = batch("ops", server=server).column("kernel")
    batch.sandbox.take_log()
    (batch.out / "index.sqlite").write_text("not a database, whatever its name")
    assert "Delete it" in batch("ops", server=server).stderr
    (batch.out / "index.sqlite").unlink()
    (batch.out / "x/best.py").unlink()
    assert batch("ops/b", "ops/a", server=server).column("kernel") == kernels[::-1]
    assert (batch.out / "x/best.py").exists()
    shutil.move(batch.out, "elsewhere")
    shutil.copytree("elsewhere", batch.out)
    shutil.move("ops", "moved")
    shutil.move("moved/a/x.py", "moved/a/y.py")
    ended = batch("moved", server=server)
    assert (ended.column("kernel"), ended.column("reused")) == (kernels, [True, True])
    assert (batch.sandbox.take_log(), len(server.requests)) == ([], 2)


def test_samples_are_independent_through_the_exchange(batch):
    batch.write("ops/a.py", "ops/b.py")
    command = ("ops", "--samples", 2, "--model", "exchange:mail")
    ended = batch(*command)
    assert (ended.status, len(list(batch.folder.glob("mail/*.prompt.md")))) == (3, 4)
    replies = [batch.folder / sample["reply"] for row in ended.rows for sample in row["samples"]]
    for path, text in zip(replies, (WRONG, RIGHT, WRONG), strict=False):
        path.write_text(text)
    ended = batch(*command)
    assert (ended.status, ended.column("state"), ended.rows[0]["kernel"]) == (
        3,
        ["finished", "waiting"],
        "out/a@2/best.py",
    )
    replies[3].write_text(WRONG)
    ended = batch(*command)
    assert (ended.status, ended.column("status"), ended.column("attempts")) == (0, ["correct", "incorrect"], [2, 2])
    (result,) = batch.agent("report", "out", "--json").rows[0]["results"]
    assert result["pass_at_k"] == {"1": 0.25, "2": 0.5}
    assert batch.agent("dataset", "out", "--format", "sft", "--out", "sft.jsonl", "--json").rows[0]["rows"] == 1
    exported = batch.agent("export", "out", "--format", "kernelbench", "--out", "kernels", "--json")
    assert (exported.column("out"), exported.rows[0]["run"]) == (["kernels/a.py", None], "out/a@2")


def test_calls_overlap_up_to_their_limit_and_problems_stay_on_one_of_all_devices(batch):
    together, open_calls, most = threading.Barrier(4, timeout=60), [], []

    def answer(request):
        open_calls.append(request)
        most.append(len(open_calls))
        if len(most) <= 4:
            together.wait()
        open_calls.remove(request)
        return RIGHT

    batch.write_many(8)
    batch.sandbox.set(devices=2, seconds=0.05)
    with ScriptedServer(then=answer) as server:
        assert batch("ops", "--samples", 2, "--model-calls", 4, server=server).status == 0
    log = [one for one in batch.sandbox.take_log() if one["do"] == "judge"]
    assert (max(most), max(one["beside"] for one in log)) == (4, 1)
    assert {one["device"] for one in log} == {"cuda:0", "cuda:1"}
    assert len({(one["op"], one["device"]) for one in log}) == 8


def test_the_sandbox_that_is_ready_first_does_not_get_all_the_problems(batch):
    all_begun = threading.Barrier(8, timeout=60)
    batch.write_many(8)
    batch.sandbox.set(lateness=0.5)
    with ScriptedServer(then=lambda request: (all_begun.wait(), RIGHT)[1]) as server:
        assert batch("ops", "--device-runs", 2, server=server).status == 0
    described = Counter(one["pid"] for one in batch.sandbox.take_log() if one["do"] == "describe")
    assert list(described.values()) == [4, 4]


def test_a_worn_sandbox_is_replaced_without_losing_or_repeating_work(batch, server):
    batch.write_many(9)
    batch.sandbox.set(life=3, seconds=0.02)
    assert batch("ops", server=server).column("status") == ["correct"] * 9
    log = batch.sandbox.take_log()
    assert Counter(one["do"] for one in log if one["do"] != "start") == {"describe": 9, "judge": 9}
    assert len({one["pid"] for one in log}) >= 3
    assert not any(Path(f"/proc/{one['pid']}").exists() for one in log)


@pytest.mark.parametrize(
    ("asked", "cores", "device", "gigabytes", "expected"),
    [
        ({}, 16, "cuda:0", 80, (4, 3)),
        ({}, 16, "cuda:0", 24, (1, 8)),
        ({}, 0.5, "cuda:0", 80, (1, 1)),
        ({}, 64, "cpu", 128, (1, 8)),
        ({"compiles": 2}, 16, "cuda:0", 80, (2, 1)),
        ({"compiles": 20, "runs": 1}, 2, "cuda:0", 80, (1, 20)),
        ({"runs": 3}, 2, "cuda:0", 8, (3, 1)),
    ],
)
def test_a_device_gets_sandboxes_by_its_cores_and_memory(asked, cores, device, gigabytes, expected):
    assert Devices(**asked).lanes(cores, Machine(device, "a chip", "sm_90", True, memory=gigabytes << 30)) == expected


def test_a_large_problem_is_not_skipped_for_what_ran_beside_it(batch, server):
    batch.write("big.py", body="return torch.relu(x)  # large")
    batch.sandbox.set(seconds=0.1)
    (row,) = batch("big.py", "--samples", 4, server=server).rows
    assert [sample["status"] for sample in row["samples"]] == ["correct"] * 4
    assert any(one["beside"] for one in batch.sandbox.take_log() if one["do"] == "judge")


def test_runs_share_a_memory_only_on_request(batch, server, monkeypatch):
    monkeypatch.setenv("AGENT_MEMORY", "unasked")
    batch.write("a.py", "b.py")
    batch("a.py", server=server)
    batch("b.py", "--memory", "asked", server=server)
    assert [path.parts[-3] for path in batch.folder.glob("*asked/*/entry.json")] == ["asked"]


def test_a_slow_run_shows_progress_before_it_ends(batch, server, monkeypatch):
    monkeypatch.setattr(meter, "_QUIET_SECONDS", 0.1)
    batch.write("a.py")
    batch.sandbox.set(seconds=0.3)
    assert re.search(r"\[0/1, ETA 0:.*Runs under way: 1", batch("a.py", server=server, iters=2).stderr)


def test_a_newer_generator_is_announced_and_used_on_request(batch, monkeypatch):
    def run(*more):
        return batch.agent(*(one for one in batch.arguments("a.py", *more) if one != "--no-draft"))

    batch.write("a.py")
    assert run().status == 1
    monkeypatch.setattr(planning, "generator_version", lambda: "newer")
    ended = run()
    assert ended.column("reused") == [True]
    assert "--redraft" in ended.stderr
    assert run("--redraft").column("reused") == [False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sofmax"], "Did you mean softmax"),
        (["missing.py"], "There is no file"),
        (["sandbox"], "holds no problem"),
        (["softmax", "--max-cost", "5"], "--price-in"),
        (["softmax", "--max-time", "soon"], "45m"),
        (["softmax", "--device", "cuda,cpu"], "needs its number"),
        (["softmax", "--lang", "fortran"], "Unknown language"),
        (["softmax", "--python", "/no/python"], "Check --python"),
        (["softmax", "--ray", "local", "--device", "cuda:1"], "Ray picks"),
    ],
)
def test_bad_usage_is_refused_before_any_work(batch, server, arguments, cause):
    ended = batch(*arguments, server=server)
    assert (ended.status, ended.rows, server.requests) == (2, [], [])
    assert cause in ended.stderr
