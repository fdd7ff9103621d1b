"""The phrases that summaries share."""

import pytest

from agent.batch.meter import described
from agent.batch.outcomes import Outcome
from agent.cli.output import print_verdict
from sandbox.records import Time, Timing, Verdict, WorkloadResult


@pytest.mark.parametrize(
    ("eager_ms", "phrase"), [(0.5, "0.50x eager (slower than eager)"), (1.0, "1.00x eager"), (2.0, "2.00x eager")]
)
def test_a_summary_says_when_a_kernel_is_slower_than_eager(capsys, eager_ms, phrase):
    timing = Timing(Time(1.0, 1.0, 1.0, 20), Time(eager_ms, eager_ms, eager_ms, 20))
    verdict = Verdict("correct", workloads=[WorkloadResult("default", "passed", timing=timing)], speedup=eager_ms)
    print_verdict("relu", verdict, None)
    assert f", {phrase} (precision mode" in capsys.readouterr().out
    assert described(Outcome("finished", status="correct", speedup=eager_ms)) == f"correct, {phrase}"
