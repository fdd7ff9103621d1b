"""Replays the model-written replies in transcripts/ through the exchange and the real judge.

Each was written by a model that saw only the prompt and ran nothing. A `start.py` is the --from kernel.
"""

import shutil
from pathlib import Path

import pytest

from agent.loop import Plan, improve
from agent.models.base import AwaitingReply
from agent.models.exchange import Exchange
from agent.problems import load_problem
from agent.programs import read_program
from agent.progress import Progress
from agent.tasks import open_ledger
from sandbox.records import Policy

TRANSCRIPTS = Path(__file__).with_name("transcripts")


@pytest.mark.parametrize(
    ("op", "outline"),
    [
        ("yolo_box", [("write", "correct")]),
        ("psroi_pooling", [("write", "correct")]),
        ("rms_norm", [("start.py", "error"), ("repair #1", "correct")]),
    ],
)
def test_a_transcript_ends_in_a_correct_kernel(interpreter, tmp_path, op, outline):
    replies, start = sorted((TRANSCRIPTS / op).glob("*.reply.md")), TRANSCRIPTS / op / "start.py"
    plan = Plan(len(replies), Exchange(tmp_path / "mail"), False, read_program(start) if start.exists() else None)
    with open_ledger(interpreter, load_problem(op), Policy(), plan, tmp_path / "run", Progress()) as ledger:
        for reply in replies:
            with pytest.raises(AwaitingReply) as waiting:
                improve(ledger, plan)
            shutil.copy(reply, waiting.value.reply_path)
        improve(ledger, plan)
    assert [(judged.attempt.label, judged.verdict.status) for judged in ledger.history] == outline
    assert "written by claude" in ledger.run.best_path.read_text()
