"""Tuning: what a file may declare, the search, and the file that comes of it."""

import dataclasses
import math

import pytest
from sources import HEAD, kernel, problem

from agent.tuning import judge_and_tune
from agent.tuning.comparing import configurations_compared, knobs_compared
from agent.tuning.knobs import find_knobs, with_values
from agent.tuning.pinning import pinned
from sandbox.records import Policy, Program, Tried, Tuned, Verdict

POLICY = Policy(compile_baseline=False)


@pytest.mark.parametrize(
    ("line", "name", "choices", "changed"),
    [
        ("BLOCK = 256  # tune: 128, 256, 512", "BLOCK", ("256", "128", "512"), "BLOCK = 512  #"),
        ("    n: int = 4 #tune: [2, 8]", "n", ("4", "2", "8"), "    n: int = 8 #"),
        ("M, N = 64, 32  # tune: (64,32), (16, 8)", "M, N", ("64, 32", "(16, 8)"), "M, N = (16, 8)  #"),
        ("    num_warps=4,  # tune: 8", "num_warps", ("4", "8"), "    num_warps=8,  #"),
        ("constexpr std::size_t T = 32;  // tune: 16", "T", ("32", "16"), "constexpr std::size_t T = 16;  //"),
        ("k[g](x, B=128, warps=4)  # tune: 8", "warps", ("4", "8"), "k[g](x, B=128, warps=8)  #"),
        ("    B=128, warps=4,  # tune: 8", "warps", ("4", "8"), "    B=128, warps=8,  #"),
        ("B = 64  # tune: 128, 512 (powers of two, at most)", "B", ("64", "128", "512"), "B = 512  #"),
        ("#define TILE 32 // tune: 64", "TILE", ("32", "64"), "#define TILE 64 //"),
    ],
)
def test_a_comment_offers_values(line, name, choices, changed):
    (knob,) = find_knobs(f"import torch\n{line}\n")
    assert (knob.name, knob.choices) == (name, choices)
    assert with_values(f"import torch\n{line}\n", {knob: choices[-1]}).startswith(f"import torch\n{changed}")


@pytest.mark.parametrize(
    "line", ["# tune: 1, 2", "x == 1  # tune: 2", "B = 1  # tune: 1", "# B = 1  # tune: 2", "B = 1"]
)
def test_other_lines_offer_none(line):
    assert find_knobs(line) == []


def timed_at(speedup):
    return Verdict("correct", speedup=speedup, speedup_low=speedup * 0.999, speedup_high=speedup * 1.001)


KNOBS = Program("A = 1  # tune: 2, 4, 8\nB = 1  # tune: 2, 4, 8\n")


def landscape(program, policy):
    """Fastest at A = 4 and B = 8, though A = 8 would be if it were right."""
    exec(program.source, values := {})
    if values["A"] == 8:
        return Verdict("error", log="ValueError: too wide")
    return timed_at(math.log2(values["A"] * values["B"]) + 1)


def test_the_fastest_correct_values_are_written_into_the_file():
    judged = []
    found = judge_and_tune(lambda *job: judged.append(job) or landscape(*job), KNOBS, POLICY)
    assert found.program.source == "A = 4  # tune: 2, 4, 8\nB = 8  # tune: 2, 4, 8\n"
    assert found.verdict.speedup == 6
    assert judged[-1] == (found.program, POLICY), "the winner is judged in full"
    screened = [program.source for program, policy in judged if policy.screen]
    assert len(screened) == len(set(screened))


def test_each_value_that_lost_is_told_at_its_best():
    assert judge_and_tune(landscape, KNOBS, POLICY).comparisons == [
        "A=1 +50%, A=2 +20%, A=8 failed (ValueError: too wide), B=1 +100%, B=2 +50%, B=4 +20%"
    ]
    tried = [Tried({"A": "1"}, 2.0), Tried({"A": "2"}, None)]
    assert knobs_compared(tried, {"A": "1"}, {"A": "132"}) == "A=2 failed, A=3 not tried"


def test_a_value_is_not_blamed_for_the_company_it_was_tried_in():
    times = {"slow 1": 10.0, "slow 2": 10.5, "fast 1": 2.0, "odd 3": 3.0}
    tried = [Tried(dict(zip("AB", key.split(), strict=True)), time) for key, time in times.items()]
    told = knobs_compared(tried, {"A": "fast", "B": "1"}, {"A": ["slow", "odd"], "B": "123"})
    assert told == "A=slow +400%, A=odd +50%, B=2 +5%, B=3 +50%"


def test_a_configuration_that_lost_never_looks_like_a_gain():
    times = {"1 1": 1.0, "2 1": 9.0, "2 2": 1.2}
    tried = [Tried(dict(zip("AB", key.split(), strict=True)), time) for key, time in times.items()]
    assert configurations_compared(Tuned("relu", {}, {"A": 1, "B": 1}, None, tried)) == "A=2 +20%, B=2 +20%"


def test_two_knobs_of_one_name_are_told_apart():
    found = judge_and_tune(landscape, Program("A = 1  # tune: 2\nB = A\nA = 1  # tune: 4\n"), POLICY)
    assert found.choices[0].startswith("A=2, A #2=4 (")


def test_a_choice_of_several_values_is_shown_in_brackets():
    found = judge_and_tune(landscape, Program("A, B = 1, 1  # tune: (4, 2)\nC = 1  # tune: 2\n"), POLICY)
    assert found.choices[0].startswith("(A, B)=(4, 2), C=1 (")


def test_a_winner_that_fails_the_full_check_is_not_kept():
    def judge(program, policy):
        return landscape(program, policy) if policy.screen or program == KNOBS else Verdict("incorrect")

    found = judge_and_tune(judge, KNOBS, POLICY)
    assert (found.program, found.verdict.speedup) == (None, 1)
    assert "failed the full check" in found.choices[0]


@pytest.mark.parametrize(("verdict", "seconds"), [(timed_at(1), 0), (Verdict("correct"), 9), (Verdict("error"), 9)])
def test_nothing_is_tried_without_a_budget_or_a_time(verdict, seconds):
    judged = []
    judge_and_tune(lambda *job: judged.append(job) or verdict, KNOBS, Policy(tune_seconds=seconds))
    assert len(judged) == 1


AUTOTUNED = Program(f"""{HEAD}

# ReLU.
@triton.autotune(
    configs=[triton.Config({{"BLOCK": block}}, num_warps=warps) for block in (64, 256, 1024) for warps in (2, 4)],
    key=["n"],
)
@triton.jit
def relu(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.maximum(tl.load(x_ptr + at, mask=at < n), 0.0), mask=at < n)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        relu[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
        if config := getattr(relu, "values", None):
            print("block", config["BLOCK"]({{"n": x.numel()}}))
        return out
""")


def winner(n, block, warps=2):
    return Tuned("relu", {"n": n}, {"BLOCK": block, "num_warps": warps, "num_ctas": 1, "num_stages": 3})


def test_one_winner_leaves_one_configuration(sandbox):
    source = pinned(AUTOTUNED.source, [winner(100, 256), winner(9000, 256)])
    assert "configs=[triton.Config({'BLOCK': 256}, num_warps=2, num_stages=3, num_ctas=1)], key=[]" in source
    verdict = sandbox.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.tuned) == ("correct", []), verdict.log


def test_another_size_takes_the_nearest_winner(sandbox):
    source = pinned(AUTOTUNED.source, [winner(100, 64), winner(2000, 256), winner(10**6, 1024)])
    assert "triton.autotune" not in source
    assert "# ReLU.\n@tuned_by_size(" in source
    verdict = sandbox.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.tuned) == ("correct", []), verdict.log
    assert "block 256" in verdict.output


TWO_TUNERS = Program(f"""{HEAD}

def hook(args):
    print("hook", args["BLOCK"])


@triton.jit
def relu(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.maximum(tl.load(x_ptr + at, mask=at < n), 0.0), mask=at < n)


small = triton.autotune([triton.Config({{"BLOCK": block}}) for block in (16, 32)], key=["n"])(relu)
large = triton.autotune(
    [triton.Config({{"BLOCK": block}}, pre_hook=hook) for block in (64, 256, 1024)], key=["n"]
)(relu)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        small[lambda meta: (triton.cdiv(64, meta["BLOCK"]),)](x, out, 64)
        large[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
        return out
""")


def test_two_autotuners_of_one_function_each_keep_their_winners_and_hooks(sandbox):
    large = [dataclasses.replace(winner(*at), kernel="large", hook="hook") for at in ((100, 64), (1000, 256))]
    source = pinned(TWO_TUNERS.source, [dataclasses.replace(winner(64, 32), kernel="small"), *large])
    assert "small = triton.autotune(configs=[triton.Config({'BLOCK': 32}," in source
    assert "large = tuned_by_size(" in source
    verdict = sandbox.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.tuned) == ("correct", []), verdict.log
    assert "hook 256" in verdict.output


def test_a_statement_that_shares_its_line_is_left_alone():
    source = TWO_TUNERS.source.replace('"n"])(relu)', '"n"])(relu); more = 1')
    assert pinned(source, [dataclasses.replace(winner(64, 32), kernel="small")]) == source


def test_an_autotuner_that_only_a_knob_reaches_is_pinned_too():
    def judge(program, policy):
        if "PATH = 1" not in program.source:
            return timed_at(1)
        return dataclasses.replace(timed_at(2), tuned=[] if "winner" in program.source else [winner(100, 64)])

    found = judge_and_tune(judge, Program(f"PATH = 0  # tune: 1\n{AUTOTUNED.source}"), POLICY)
    assert (found.verdict.speedup, found.verdict.tuned) == (2, [])
    assert found.program.source.startswith("PATH = 1") and "the winner of tuning" in found.program.source


@pytest.mark.gpu
def test_autotuners_that_are_assigned_are_pinned_on_a_gpu(sandbox):
    task = problem(inputs="torch.randn(4096, 4096)")
    found = judge_and_tune(lambda *job: sandbox.judge(task, *job), TWO_TUNERS, POLICY)
    assert (found.verdict.status, found.verdict.tuned) == ("correct", []), found.verdict.log
    assert found.program.source.count("the winner of tuning") == 2
    assert found.comparisons[1].startswith("`large` at n=16777216: BLOCK=64 +")


@pytest.mark.parametrize("results", [[], [Tuned("relu", {}, {})], [Tuned("other", {}, {"BLOCK": 1})]])
def test_winners_that_cannot_be_written_leave_the_file_alone(results):
    assert pinned(AUTOTUNED.source, results) == AUTOTUNED.source


def pruned(most_block):
    pruner = f"""
def fitting(configs, args, **_):
    return [config for config in configs if config.kwargs["BLOCK"] <= {most_block}]


# ReLU."""
    source = AUTOTUNED.source.replace('key=["n"],', 'key=["n"], prune_configs_by={"early_config_prune": fitting},')
    source = source.replace("\n# ReLU.", pruner)
    return Program(
        source.replace("        return out", '        print("chose", relu.best_config.kwargs)\n        return out')
    )


@pytest.mark.parametrize(("most_block", "chosen"), [(1024, 1024), (256, 256)])
def test_a_pruned_autotuner_takes_the_nearest_winner_that_it_allows(sandbox, most_block, chosen):
    source = pinned(pruned(most_block).source, [winner(2000, 1024), winner(10**6, 256), winner(10**9, 64)])
    verdict = sandbox.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.tuned) == ("correct", []), verdict.log
    assert set(verdict.output.splitlines()) == {f"chose {{'BLOCK': {chosen}}}"}
    assert pinned(source, [winner(100, 64)]) == source


def test_a_pruner_that_allows_no_winner_is_obeyed(sandbox):
    source = pinned(pruned(64).source, [winner(2000, 1024)])
    verdict = sandbox.judge(problem(), Program(source), POLICY)
    assert verdict.status == "correct", verdict.log
    assert set(verdict.output.splitlines()) == {"chose {'BLOCK': 64}"}


@pytest.mark.parametrize("more", ["**{}", "*()", "prune_configs_by=None"])
def test_an_assigned_autotuner_that_may_prune_keeps_its_hook_beside_a_plain_one(sandbox, more):
    source = TWO_TUNERS.source.replace('key=["n"]\n', f'key=["n"], {more}\n')
    small = [dataclasses.replace(winner(*at), kernel="small") for at in ((64, 32), (10, 16))]
    source = pinned(source, [*small, dataclasses.replace(winner(100, 256, warps=4), kernel="large")])
    assert "small = tuned_by_size(" in source and "large = tuned_if_allowed(" in source
    verdict = sandbox.judge(problem(), Program(source), POLICY)
    assert (verdict.status, verdict.tuned) == ("correct", []), verdict.log
    assert set(verdict.output.splitlines()) == {"hook 256"}


@pytest.mark.gpu
def test_a_pruned_autotuner_is_pinned_on_a_gpu(sandbox):
    task = problem(inputs="torch.randn(4096, 4096)")
    found = judge_and_tune(lambda *job: sandbox.judge(task, *job), pruned(256), POLICY)
    assert (found.verdict.status, found.verdict.tuned) == ("correct", []), found.verdict.log
    assert "@tuned_if_allowed(" in found.program.source
    assert set(found.verdict.output.splitlines()) == {"chose {'BLOCK': 256}"}


@pytest.mark.parametrize(
    ("elsewhere", "status"),
    [
        (Verdict("incorrect"), "incorrect"),
        (Verdict("error", log="RuntimeError: CUDA error: an illegal memory access was encountered"), "error"),
        (
            Verdict("error", log="OutOfResources: out of resource: shared memory, Required: 9, Hardware limit: 8"),
            "correct",
        ),
    ],
)
def test_a_winner_that_is_wrong_elsewhere_fails_the_kernel(elsewhere, status):
    free = dataclasses.replace(timed_at(2), tuned=[winner(100, 64)])
    found = judge_and_tune(lambda program, _: free if program == AUTOTUNED else elsewhere, AUTOTUNED, POLICY)
    assert found.verdict.status == status
    assert found.choices == ["`relu` at n=100: BLOCK=64, num_warps=2, num_stages=3"]


@pytest.mark.gpu
def test_autotuning_on_a_gpu_ends_in_a_file_that_does_not_tune(sandbox):
    task = problem(inputs="torch.randn(4096, 4096)")
    found = judge_and_tune(lambda *job: sandbox.judge(task, *job), AUTOTUNED, POLICY)
    assert (found.verdict.status, found.verdict.tuned) == ("correct", []), found.verdict.log
    assert "the winner of tuning" in found.program.source
    assert "'BLOCK': 64}" not in found.program.source, "so small a block starves the device"
    (facts,) = found.verdict.kernels
    assert (facts.name, facts.widest_load, facts.tensor_cores) == ("relu", 16, False)
    assert facts.registers > 0 and facts.programs >= 4096 * 4


def test_a_knob_is_turned_through_the_real_judge(timed):
    top = "BLOCKS = 1  # tune: 2\n"
    slow = kernel("for _ in range(1 if BLOCKS == 2 else 4):\n    y = pointwise(x)\nreturn y", top=top)
    task = problem(inputs="torch.randn(2048, 8192)") if timed.machine.device != "cpu" else problem()
    found = judge_and_tune(lambda *job: timed.judge(task, *job), slow, POLICY)
    assert found.verdict.status == "correct"
    assert "(2 tried)" in found.choices[0]
