"""A bug of our own, in an agent's process."""

import trio

from byway.agents.main import Job
from byway.agents.workflow import Workflow
from byway.protocol.agents import Agent
from byway.protocol.briefs import Brief
from byway.protocol.tasks import Spec, Task


def test_an_unexpected_exception_becomes_the_reason_for_failing(monkeypatch, capfd):
    async def broken(*arguments):
        raise ExceptionGroup("from a nursery", [KeyError("x")])

    monkeypatch.setattr(Workflow, "run", broken)
    spec, task = Spec([b"1"], agent=Agent(workflow=True)), "a" * 24
    definition = Task(id=task, run=task, owner=task, spec=spec, user="", run_owner=task)
    brief = Brief(definition, 1, "", task, "ash", b"", None, b"", [], "")
    assert trio.run(Job(brief, {}, b"", []).run).reason == "Byway has a fault: KeyError('x')"
    assert "KeyError" in capfd.readouterr().err
