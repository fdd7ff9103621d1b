"""Answers the agent's requests, several at a time."""

import contextlib
import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox.channel import Channel, Message
from sandbox.codec import decode, encode
from sandbox.faults import Unusable
from sandbox.judge.bench import Bench
from sandbox.judge.job import Job
from sandbox.judge.sanitizer import sanitizer_command
from sandbox.judge.trials import DeviceSpoiled
from sandbox.records import Policy, Problem, Program


def serve(agent: Channel, forkserver: Channel, folder: Path) -> None:
    hello = agent.receive()
    try:
        bench = Bench(hello, forkserver, folder)
    except Unusable as error:
        agent.send({"unusable": str(error)})
        return
    agent.send({"machine": encode(bench.machine)})
    # One more than the agent uses, so that a job can start while the last one's processes are still ending.
    jobs = ThreadPoolExecutor(hello["jobs"] + 1)
    with contextlib.suppress(EOFError):
        while True:
            jobs.submit(_answer, agent, bench, agent.receive())


def _answer(agent: Channel, bench: Bench, request: Message) -> None:
    def reply(**content: object) -> None:
        agent.send({"id": request["id"], "worn": bench.is_worn, **content})

    try:
        problem, policy = decode(Problem, request["problem"]), decode(Policy, request["policy"])
        if request["do"] == "describe":
            bench.language(policy.language)
            if policy.sanitize:
                sanitizer_command(bench.device)  # says now, and not at the end of a run, that there is none
            study = bench.study(problem, policy, request["shrinks"])
            reply(result=encode(bench.on_device(study.describe, request["graph"])))
        else:
            job = Job(bench, problem, decode(Program, request["program"]), policy)
            job.run(lambda verdict: reply(result=encode(verdict)))
    except DeviceSpoiled as error:
        reply(avoid=str(error))
        os._exit(0)
    except Exception as error:
        text = str(error) if isinstance(error, Unusable) else f"The judge failed:\n{traceback.format_exc(-6)}"
        reply(unusable=text, restart=not _device_works(bench))


def _device_works(bench: Bench) -> bool:
    try:
        bench.on_device(bench.device.synchronize)
    except RuntimeError:
        return False
    return True
