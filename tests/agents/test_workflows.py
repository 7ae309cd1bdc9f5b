"""Scripts in Monty, from a file and from the model."""

from collections import Counter

import pytest
import trio

from agents.scripted import call, turns, use
from byway.agents import script as scripts
from byway.agents.stops import Stopped
from lab import wait_until


def run(host, script, *flags, **options):
    (host.cwd / "flow.py").write_text(script)
    return host.delegate(*flags, "--workflow", "flow.py", **options)


def test_a_workflow_fans_out_nests_and_sees_failures(model, ash):
    model.script = lambda request: "[1, 2]"
    script = """
import asyncio
a, b, c, d = await asyncio.gather(
    command("tr a-z A-Z", stdin=stdin),
    command("echo oh >&2; exit 3"),
    workflow("(await command('echo deep'))['output']"),
    agent("count", schema={"type": "array"}),
)
print(a["output"], b["ok"], b["error"])
{"nested": c["output"], "sum": sum(d["value"]), "nowhere": (await command("ls", on="oak"))["ok"]}
"""
    assert run(ash, script, "--stdin", input=b"hi").stdout.decode().splitlines() == [
        "HI False failed on ash: exit code 3",
        "oh",
        '{"nested": "deep\\n", "sum": 3, "nowhere": false}',
    ]


def test_applied_patches_reach_later_jobs_and_the_workflows_own_patch(ash):
    script = """
import asyncio
start = command
made = await asyncio.gather(*[start(c) for c in ["echo a > f", "echo b > f", "echo c > g", "true"]])
for result in made:
    try:
        apply_patch(result["patch"])
    except ValueError:
        print("conflict")
print([bool(result["patch"]) for result in made])
(await command("cat f g"))["output"]
"""
    done = run(ash, script, "--patch", "out")
    assert done.stdout == b"conflict\n[True, True, True, False]\na\nc\n"
    assert (ash.cwd / "out").read_text().count("new file") == 2


def test_an_ill_typed_script_starts_no_task_and_the_model_is_told(model, ash):
    good = "await command('true')\n(await command('echo ran'))['output']\n"
    model.script = turns(
        use(call("run_workflow", script="await command('true')\nawait command(3)")),
        use(call("run_workflow", script=good)),
        lambda request: request.results[0],
    )
    assert ash.delegate("--agent", "go").stdout == b"The workflow succeeded on ash\nran\n"
    assert model.requests[1].failed == [True]
    assert "workflow.py:2" in model.requests[1].results[0]
    assert len(ash.json("gather", "last")["tasks"]) == 4
    saved = ash.byway("workflow", "last").stdout.decode()
    assert saved == good and run(ash, saved).stdout == b"ran\n"


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("await command('ls')\nx: int = await agent('a')", "workflow.py:2"),
        ("def (", "does not pass its check"),
        ("x = 1\nraise ValueError('mine')", "line 2: ValueError: mine"),
        ("open('/etc/passwd').read()", "not available"),
        ("import os\nos.getenv('HOME')", "not available"),
        ("import time\ntime.time()", "not available"),
        ("import asyncio\nawait asyncio.sleep(1)", "not available"),
        ("import subprocess", "import-not-found"),
        ("x = 'a' * 2**30", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("await command('ls', gpus=-1)", "gpus"),
        ("await agent('a', tools=['bash'])", "no tool 'bash'"),
        ("await agent(' ')", "needs a prompt"),
        ("apply_patch('1')", "no patch"),
    ],
)
def test_a_script_has_no_way_out_and_its_mistakes_are_named(ash, script, complaint):
    done = run(ash, script, check=False)
    assert done.returncode == 1 and complaint in done.stderr.decode()
    assert b"Traceback" not in done.stderr and b"> command" not in done.stderr


def test_a_script_that_only_computes_is_stopped(monkeypatch):
    monkeypatch.setattr(scripts, "SECONDS_MAX", 0.5)
    starter = scripts.starter("while True: pass", "", print)
    with starter as start, pytest.raises(Stopped, match="time limit exceeded"):
        trio.run(scripts.step, start)


def test_resume_runs_only_what_failed(ash):
    log = ash.cwd / "log"
    script = f"""
await command("echo first >> {log}")
if not (await command("echo second >> {log}; test -e {ash.cwd}/mended"))["ok"]:
    await command("echo report >> {log}")
    raise ValueError("not yet")
await command("echo third >> {log}")
None
"""
    assert run(ash, script, "--no-sandbox", check=False).returncode == 1
    (ash.cwd / "mended").touch()
    ash.byway("resume", "last")
    assert log.read_text().split() == ["first", "second", "report", "second", "third"]


def test_a_resumed_script_may_take_another_way_to_the_same_calls(ash):
    script = f"""
first = await command("test -e {ash.cwd}/mended")
if first["ok"]:
    apply_patch(first["patch"])
await command("true")
assert first["ok"]
"""
    assert run(ash, script, "--no-sandbox", check=False).returncode == 1
    (ash.cwd / "mended").touch()
    ash.byway("resume", "last", timeout=15)


def test_a_fan_out_of_600_that_is_killed_halfway_repeats_nothing(lan):
    ash, birch = lan.cluster(2, slots=4)
    log, gate = lan.shared / "log", lan.shared / "gate"
    wait = f"until [ -e {gate} ]; do sleep 0.05; done"
    (ash.cwd / "flow.py").write_text(f"""
import asyncio
order: list[int] = []
async def one(n: int) -> None:
    await command(f"[ $(wc -l < {log}) -lt 300 ] || {wait}; echo {{n}} >> {log}", on="ash")
    order.append(n)
    if len(order) % 100 == 0:  # What this asks for depends on the order in which they ended.
        await command(f"echo mark{{len(order)}} >> {log}.marks", stdin=str(order), on="birch")
await asyncio.gather(*[one(n) for n in range(600)])
len(order)
""")
    log.touch()
    marks = lan.shared / "log.marks"
    root = ash.spawn(["delegate", "--on", "birch", "--no-sandbox", "--workflow", "flow.py"])

    def marked():
        return [t for t in ash.json("byway", "ps", "--all", "--limit", 999) if "mark" in t["name"]]

    wait_until(lambda: [task["state"] for task in marked()] == ["succeeded"] * 3, interval=0.5)
    birch.power_off()
    birch.boot()
    birch.up()
    gate.touch()
    assert root.communicate()[0] == b"600\n"
    assert Counter(log.read_text().split()) == Counter(map(str, range(600)))
    assert sorted(marks.read_text().split()) == [f"mark{n}00" for n in range(1, 7)]
