"""Functions as tasks, from a user's script on real daemons."""

import copy
import pickle
import signal
import sys

import pytest

import byway
from lab import wait_until

SIZE = """
@byway.task(retries=2)
def size(depth: int) -> int:
    children = [size.delegate(depth - 1) for _ in range(2 if depth else 0)]
    return 1 + sum(child.result() for child in children)
"""
WAIT = """
@byway.task
def wait(gate: str, answer: object = None) -> object:
    open(f"{gate}.reached", "a").write("x")
    while not os.path.exists(gate):
        time.sleep(0.02)
    return answer
"""


def states(host):
    return {task["name"]: task["state"] for task in host.json("gather", "last")["tasks"]}


def test_called_directly_a_task_is_just_a_function():
    @byway.task(retries=1)
    def double(number):
        """Twice as much."""
        return byway.step("once", lambda: 2 * number), byway.random().random() < 1

    assert (double(4), double.__name__, double.__doc__) == ((8, True), "double", "Twice as much.")
    with pytest.raises(byway.Unsendable, match="at the top of a module"):
        double.delegate(4)


def test_a_wrong_option_is_refused_where_it_is_written():
    with pytest.raises(TypeError, match="no option 'retrys'; did you mean 'retries'"):
        byway.task(retrys=1)
    with pytest.raises(ValueError, match="the option timeout: 'soon' is not a duration"):
        byway.task(timeout="soon")
    with pytest.raises(TypeError, match="takes a list"):
        byway.command("ls -l")


@byway.task
def twice(number):
    return 2 * number


def as_a_method():
    class Shop:
        @byway.task
        def price(self):
            pass


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: twice.options(network="no"), "'no' is neither True nor False"),
        (lambda: twice.options(timeout=None), "None is not a duration"),
        (lambda: twice.options(ask="x" * 5000), "'x{,60}… is not text of 1 to 4096"),
        (lambda: twice.delegate(1, on="ash"), r"write twice.options\(on=...\).delegate"),
        (as_a_method, "price is a method; make it a function"),
        (lambda: byway.join(it for it in ()), r"put \* before it"),
        (lambda: byway.command(["sleep", 1]), r"1 is none; put str\(\)"),
        (lambda: byway.command(["cat"], stdin=sys.stdin), "read it first"),
        (lambda: byway.say("news", {}), "takes text, not dict"),
        (lambda: byway.step("key", twice(1)), "a function and then its arguments"),
        (lambda: byway.step("key", byway.aio.sleep, 1), "await byway.aio.step"),
    ],
)
def test_a_mistake_in_a_call_is_answered_with_its_fix(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()


def test_tasks_and_failures_can_be_given_to_a_process_pool():
    assert pickle.loads(pickle.dumps(twice)) is twice
    lost = byway.TaskLost("f", "lost", "silence", node="ash", hint="wait", read=lambda _: b"out")
    for again in copy.copy(lost), pickle.loads(pickle.dumps(lost)):
        assert (type(again), str(again), again.node) == (byway.TaskLost, str(lost), "ash")
        assert again.__notes__ == ["hint: wait"]


def test_a_script_starts_its_own_daemon_and_makes_one_run(host, python):
    main = """
    with byway.run("sizes"):
        print(size.delegate(3).result())
        print(byway.command(["cat"], stdin=b"\\xff").result().stdout)
    """
    assert python(host, SIZE, main) == ["15", r"b'\xff'"]
    graph = host.json("gather", "last")
    assert graph["complete"] and len(graph["tasks"]) == 17
    assert {task["state"] for task in graph["tasks"]} == {"succeeded"}
    assert [task["name"] for task in graph["tasks"][:2]] == ["sizes", "size(3)"]
    assert b"delegate its main function" in host.byway("resume", "last", check=False).stderr


@pytest.mark.slots(1)
def test_recursion_ends_on_one_slot(node, python):
    assert python(node, SIZE, "print(size.delegate(4).result())") == ["31"]


def test_it_works_from_threads_asyncio_and_trio(node, python, write):
    write(
        node,
        "with_trio.py",
        """
        import byway, trio
        @byway.task
        async def below(number: int) -> int:
            await trio.sleep(0)
            return number and 1 + await below.delegate(number - 1)
        """,
    )
    definitions = """
    import asyncio, concurrent.futures
    from with_trio import below
    @byway.task
    def square(number: int) -> int:
        return number * number
    @byway.task
    async def both(a: int, b: int) -> list[int]:
        await asyncio.sleep(0)
        return await asyncio.gather(square.delegate(a), square.delegate(b))
    async def anywhere():
        async with byway.run("async"):
            joined = await byway.aio.join(both.delegate(2, 3), below.delegate(2))
            mapped = await byway.aio.map(square, [4])
            return joined, mapped, await byway.aio.first(square.delegate(5))
    """
    main = """
    import trio
    with byway.run("threads"), concurrent.futures.ThreadPoolExecutor(8) as pool:
        print(sum(pool.map(lambda n: square.delegate(n).result(), range(40))))
    print(len(byway.command(["true"]).id), asyncio.run(anywhere()), trio.run(anywhere))
    """
    answer = "(([4, 9], 2), [16], 25)"
    assert python(node, definitions, main) == ["20540", f"24 {answer} {answer}"]
    runs = [task["run"] for task in node.json("byway", "ps", "--all")]
    assert sorted(map(runs.count, set(runs))) == [1, 9, 9, 41]


def test_map_keeps_order_and_lets_all_end_before_it_raises(node, python):
    definitions = """
    @byway.task
    def divide(a: int, b: int = 1) -> int:
        return a // b
    """
    main = """
    print(divide.map(range(300)) == list(range(300)), divide.map([]))
    try:
        divide.map([4, 5, 6], [2, 0, 3])
    except byway.TaskFailed as error:
        print(error)
    """
    assert python(node, definitions, main) == [
        "True []",
        "divide(5, 0) failed on ash: ZeroDivisionError: integer division or modulo by zero",
    ]
    assert list(states(node).values()) == ["failed", "succeeded", "failed", "succeeded"]


def test_a_failure_brings_its_type_message_traceback_node_and_output(lan, python):
    ash, _ = lan.cluster(2)
    definitions = """
    import logging
    class Overbooked(Exception):
        pass
    @byway.task(on="birch")
    def book(seat: str) -> None:
        print("trying", seat)
        logging.getLogger("desk").info("no luck")
        raise Overbooked(f"{seat} is taken")
    """
    main = """
    try:
        (handle := book.delegate("1A")).result()
    except byway.TaskFailed as error:
        print(error.state, error.type, error.message, error.node, error.task == handle.id, sep="|")
        print(*error.traceback.splitlines()[:2], sep="|")
        print(error.stdout, "INFO desk: no luck" in handle.output())
    nowhere = book.options(where={"gpu": "h100"}).delegate("")
    for handle in nowhere, byway.command(["sh", "-c", "echo no >&2; exit 3"]):
        try:
            handle.result()
        except byway.TaskFailed as error:
            print(error.state, error.exit_code, error.message[:33], error.stderr, sep="|")
    """
    assert python(ash, definitions, main) == [
        "failed|Overbooked|1A is taken|birch|True",
        'Traceback (most recent call last):|  File "app.py", line 11, in book',
        r"b'trying 1A\n' True",
        "refused|None|no node called birch has gpu=h100|b''",
        r"failed|3|exit code 3; no|b'no\n'",
    ]
    [task] = [task for task in ash.json("byway", "ps", "--all") if task["name"] == "book('1A')"]
    assert task["error"] == "Overbooked: 1A is taken"
    assert ash.byway("logs", task["id"]).stdout == b"trying 1A\n"


def test_large_values_and_files_cross_hosts(lan, python, write):
    ash, birch = lan.cluster(2)
    write(ash, "in.txt", "quiet")
    definitions = """
    from pathlib import Path
    @byway.task(on="birch", send="in.txt", fetch="out.txt", out="results")
    def shout(padding: bytes) -> bytes:
        Path("out.txt").write_text(Path("in.txt").read_text().upper())
        return padding[::-1]
    """
    main = "print(shout.delegate(data := os.urandom(5 << 20)).result() == data[::-1])"
    assert python(ash, definitions, main) == ["True"]
    assert (ash.cwd / "results/out.txt").read_text() == "QUIET"
    assert max(len(host.byway("journal").stdout) for host in (ash, birch)) < 100_000


def test_a_secret_stays_out_of_results_and_failures(node, python):
    node.byway("secret", "set", "TOKEN", input=b"correct-horse")
    definitions = """
    @byway.task(secret="TOKEN")
    def leak(how: str) -> str:
        if how == "raise":
            raise ValueError(os.environ["TOKEN"])
        return os.environ["TOKEN"]
    @byway.task
    def peek() -> str | None:
        return os.environ.get("TOKEN")
    """
    main = """
    for how in "raise", "return":
        try:
            leak.delegate(how).result()
        except byway.TaskFailed as error:
            print(error.message)
    print(peek.delegate().result())
    """
    assert python(node, definitions, main) == [
        "***",
        "the result of leak holds a secret's value, and would be journalled",
        "None",
    ]
    assert b"correct-horse" not in node.byway("journal").stdout


def test_cancel_and_time_outs_let_a_task_clean_up(node, python):
    definitions = """
    import asyncio, trio
    @byway.task
    def plain(name: str) -> None:
        try:
            byway.say("up", name)
            time.sleep(600)
        finally:
            print("cleaned")
    @byway.task(loop="asyncio")
    async def looped(name: str) -> None:
        try:
            await byway.aio.say("up", name)
            await (trio if name == "trio" else asyncio).sleep(600)
        finally:
            print("cleaned")
    """
    main = """
    with byway.run("stopping"):
        tasks = {"plain": plain, "asyncio": looped, "trio": looped.options(loop="trio")}
        for name, task in tasks.items():
            handle = task.delegate(name)
            print(byway.listen("up"), end=" ")
            try:
                handle.result(timeout=0.01)
            except TimeoutError:
                handle.cancel()
            try:
                handle.result()
            except byway.TaskFailed as error:
                print(error.state, handle.output(), end="")
        try:
            plain.options(timeout="100ms").delegate("").result()
        except byway.TaskFailed as error:
            print(error.state)
    """
    expected = [f"{name} cancelled cleaned" for name in ("plain", "asyncio", "trio")]
    assert python(node, definitions, main) == [*expected, "timed_out"]


def test_calls_ride_out_restarts_of_both_daemons(lan, program):
    ash, birch = lan.cluster(2)
    gate = lan.shared / "gate"
    main = 'print(sum(wait.options(on="birch").map([sys.argv[1]] * 20, range(20))))'
    script = ash.spawn([*program(ash, WAIT, main), gate])
    wait_until(gate.with_suffix(".reached").exists)
    for host in ash, birch:
        host.kill_daemon()
        host.up()
    gate.touch()
    assert script.communicate(timeout=100)[0] == b"190\n"
    assert gate.with_suffix(".reached").read_text() == "x" * 20


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_run_whose_program_is_stopped(node, program, tmp_path, how):
    gate = tmp_path / "gate"
    main = """
    with byway.run("doomed", lost_after=1):
        wait.options(name="child").delegate(sys.argv[1]).result()
    """
    script = node.spawn([*program(node, WAIT, main), gate])
    wait_until(gate.with_suffix(".reached").exists)
    assert states(node) == {"doomed": "running", "child": "running"}
    node.processes("app.py")[-1].send_signal(how)
    script.wait(60)
    if how == signal.SIGKILL:
        gate.touch()
    ends = {signal.SIGINT: ["cancelled", "cancelled"], signal.SIGKILL: ["lost", "succeeded"]}
    wait_until(lambda: list(states(node).values()) == ends[how])


def test_ctrl_c_cancels_what_is_waited_for_unless_it_is_detached(node, python):
    main = """
    import signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for wait in byway.join, byway.first:
        handles = [byway.command(["sleep", "600"], detach=it) for it in (False, True)]
        attached, detached = (handle.id for handle in handles)
        try:
            signal.setitimer(signal.ITIMER_REAL, 1)
            wait(*handles)
        except KeyboardInterrupt:
            handles[0].output()
            print(attached, detached)
    """
    pairs = [line.split() for line in python(node, "", main)]
    ended = {task["id"]: task["state"] == "cancelled" for task in node.json("byway", "ps", "--all")}
    assert [[ended[task] for task in pair] for pair in pairs] == [[True, False]] * 2


def test_a_script_that_does_not_wait_still_hands_its_task_over(node, program, tmp_path):
    gate = tmp_path / "gate"
    node.run([*program(node, WAIT, "wait.delegate(sys.argv[1])"), gate])
    gate.touch()
    node.byway("wait", "last")


def test_import_byway_loads_nothing_until_it_is_used(node):
    code = "import sys, byway; print(*sys.modules, '|'); byway.task; print(*sys.modules)"
    before, after = node.run([sys.executable, "-c", code]).stdout.decode().split("|")
    assert [name for name in before.split() if name.startswith("byway")] == ["byway"]
    assert not {"msgspec", "trio", "asyncio", "pickle"} & set(after.split())
