"""How a user's code reaches a host that has never seen it, and what it runs in there."""

import shutil
import subprocess
import sys

import msgspec
import pytest

from lab import wait_until

REPORT = """
try:
    print({}.result())
except byway.TaskFailed as error:
    print(error.state, error.type, error.message, *getattr(error, "__notes__", [])[-1:], sep="|")
"""


def test_a_script_brings_its_modules_and_packages_and_no_others(lan, python, write):
    ash, birch = lan.cluster(2)
    for name in "agent", "graph", "protocol":
        write(ash, f"{name}.py", f"NAME = 'my {name}'")
    write(ash, "private.py", "PASSWORD = 'unrelated-text'")
    write(ash, "shop/__init__.py", "")
    write(ash, "shop/prices.txt", "42")
    write(
        ash,
        "shop/till.py",
        """
        import dataclasses, pathlib, byway
        @dataclasses.dataclass
        class Bill:
            total: int
        @byway.task
        def bill() -> Bill:
            return Bill(int(pathlib.Path(__file__).with_name("prices.txt").read_text()))
        """,
    )
    definitions = """
    import dataclasses, agent, graph
    from shop.till import Bill, bill
    @dataclasses.dataclass
    class Order:
        bill: Bill
        names: tuple[str, ...] = ()
    @byway.task(on="birch")
    def order(before: Order) -> Order:
        import protocol
        return Order(bill.delegate().result(), (agent.NAME, graph.NAME, protocol.NAME))
    """
    main = """
    print(order.delegate(Order(Bill(0))).result(), bill.options(on="birch").delegate().result())
    """
    assert python(ash, definitions, main) == [
        "Order(bill=Bill(total=42), names=('my agent', 'my graph', 'my protocol')) Bill(total=42)"
    ]
    files = [path for path in birch.home.rglob("*") if path.is_file()]
    assert any(b"my protocol" in path.read_bytes() for path in files)
    assert not any(b"unrelated-text" in path.read_bytes() for path in files)


@pytest.mark.parametrize("command", [["my-job"], ["sub/code.py"], ["-m", "jobs.main"]], ids=str)
def test_a_script_may_have_any_name_or_be_a_module(node, program, write, command):
    write(node, "jobs/__init__.py", "")
    name = "jobs/main.py" if "-m" in command else command[0]
    definitions = "@byway.task\ndef down(n): return n and n + down.delegate(n - 1).result()"
    program(node, definitions, "print(down.delegate(2).result())", name)
    assert node.run([sys.executable, *command]).stdout == b"3\n"


def test_a_run_stays_on_the_code_that_it_started_with(node, python, write):
    write(node, "edition.py", "NUMBER = 1")
    definitions = """
    @byway.task
    def edition(depth: int) -> list[int]:
        import edition as it
        return [it.NUMBER, *(edition.delegate(0).result() if depth else [])]
    """
    main = """
    print(edition.delegate(0).result())
    open("edition.py", "w").write("NUMBER = 22")
    print(edition.options(env={"COLD": "1"}).delegate(1).result())
    """
    assert python(node, definitions, main) == ["[1]", "[1, 1]"]
    assert python(node, definitions, main) == ["[22]", "[22, 22]"]


def test_mistakes_in_a_script_are_explained(node, write):
    task = "import byway\n@byway.task\ndef one(): return 1\n"
    write(node, "unguarded.py", f"{task}print(one.delegate().result())")
    hidden = task.replace("\n", "\n ").replace(
        "import byway\n", "import byway\nif __name__ == '__main__':\n"
    )
    write(node, "hidden.py", f"{hidden}one.delegate().result()")
    for argv, advice in [
        (["unguarded.py"], b'put that part under `if __name__ == "__main__":`'),
        (["hidden.py"], b"importing hidden.py does not define one"),
        (["-c", f"{task}one.delegate()"], b"it is not in a file; put it in a module"),
        (["-c", "import hidden, byway; byway.join([])"], b"put * before it"),
    ]:
        assert advice in node.run([sys.executable, *argv], check=False).stderr


def test_a_missing_module_is_named_and_python_or_setup_supplies_it(lan, python):
    ash, birch = lan.cluster(2)
    site = f"lib/python3.{sys.version_info.minor}/site-packages"
    for host in ash, birch:
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", host.cwd / "env"], check=True
        )
        (host.cwd / "env" / site / "rare.py").write_text(f"WHERE = 'env on {host.name}'")
    definitions = """
    import rare
    @byway.task(on="birch", retries=3)
    def where() -> tuple[str, list[str]]:
        return rare.WHERE, byway.step("look", os.listdir)
    """
    setup = f"""echo x >> {lan.shared}/setups; echo data > made.txt
    {sys.executable} -m venv --without-pip .venv; echo "WHERE = 'setup'" > .venv/{site}/rare.py"""
    calls = [
        "",
        "python='~/env/bin/python'",
        *[f"setup={setup!r}"] * 2,
        "python='/no/python', retries=0",
    ]
    main = "".join(REPORT.format(f"where.options({options}).delegate()") for options in calls)
    lines = python(ash, definitions, main, env={"PYTHONPATH": str(ash.cwd / "env" / site)})
    assert lines == [
        f"refused||{sys.executable} on birch has no module named 'rare'|hint: give the task "
        "python=PATH of an environment that has it, or setup= to install it",
        "('env on birch', [])",
        *["('setup', ['made.txt'])"] * 2,
        "failed||its Python exited with 127 before it returned; "
        "byway: cannot start /no/python: No such file or directory",
    ]
    assert (lan.shared / "setups").read_text() == "x\n"


HARMS = {
    "exit": "os._exit(0)",
    "crash": "os.kill(os.getpid(), 11)",
    "thread": "threading.Thread(target=time.sleep, args=[600]).start()",
    "child": "KEPT.append(subprocess.Popen(['sleep', '86400']))",
    "orphan": "os.system('setsid sleep 86400 &')",
    "memory": "KEPT.append(b'x' * (300 << 20))",
    "descriptors": "KEPT.extend(open(os.devnull) for _ in range(50))",
    "stdout": "sys.stdout.close()",
    "umask": "os.umask(0o777)",
}
HARMLESS = {
    "raise": "1 / 0",
    "sys.exit": "sys.exit(3)",
    "settings": "os.chdir('/usr'), os.environ.update(LEFT='1'), signal.alarm(1), tempfile.mktemp()",
}


@pytest.mark.slots(1)
def test_an_interpreter_is_reused_unless_a_call_may_have_harmed_it(node, python):
    definitions = """
    import signal, subprocess, tempfile, threading
    KEPT = []
    @byway.task
    def do(harm: str) -> None:
        eval(harm)
    @byway.task
    def look() -> int:
        assert "LEFT" not in os.environ and os.environ["BYWAY_TASK"] in os.getcwd()
        assert not signal.alarm(0) and tempfile.gettempdir() == os.environ["TMPDIR"]
        print("fine")
        return os.getpid()
    """
    main = f"""
    for name, harm in {HARMS | HARMLESS}.items():
        before = look.delegate().result()
        try:
            do.delegate(harm).result()
        except byway.TaskFailed as error:
            name += f" ({{error.message}})"
        after = look.delegate()
        print(name, after.result() == before, after.output(), end="")
    """
    assert python(node, definitions, main) == [
        "exit (its Python exited with 0 before it returned) False fine",
        "crash (killed by signal 11 (Segmentation fault)) False fine",
        *(f"{name} False fine" for name in list(HARMS)[2:]),
        "raise (division by zero) True fine",
        "sys.exit (3) True fine",
        "settings True fine",
    ]
    assert not node.processes("sleep 86400")


def test_a_task_may_use_a_process_pool_and_fails_if_it_uses_up_its_descriptors(node, python):
    definitions = """
    import multiprocessing, resource
    def stall() -> None:
        open("begun", "w").close()
        time.sleep(600)
    @byway.task
    def pooled() -> None:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(stall)
            while not os.path.exists("begun"):
                time.sleep(0.02)
    @byway.task
    def leak() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        while True:
            os.open(os.devnull, os.O_RDONLY)
    """
    main = "print(repr(pooled.delegate().output()))" + REPORT.format("leak.delegate()")
    said, failure = python(node, definitions, main)
    assert said == "''" and failure.startswith("failed|") and "Too many open files" in failure


def test_warm_processes_end_with_their_daemon(node, python):
    main = "print(pid.delegate().result())"
    [pid] = python(node, "@byway.task\ndef pid() -> int:\n    return os.getpid()", main)
    interpreter = node.process(int(pid))
    node.kill_daemon()
    wait_until(lambda: not interpreter.is_running())
    node.up()
    wait_until(lambda: not list((node.home / "workers").iterdir()))


def test_a_module_that_git_ignores_travels_only_if_it_is_imported(node, python, write):
    write(node, "shop/.gitignore", "_version.py\nmade/\nprivate.py")
    write(node, "shop/__init__.py", "from ._version import NUMBER")
    write(node, "shop/_version.py", "NUMBER = 7")
    write(node, "shop/made/__init__.py", "from .. import _version\nfrom . import wire")
    write(node, "shop/made/wire.py", "NAME = 'wire'")
    write(node, "shop/private.py", "")
    definitions = """
    import shop.made
    @byway.task
    def look():
        return shop.NUMBER, shop.made.wire.NAME, "private.py" in os.listdir(shop.__path__[0])
    """
    assert python(node, definitions, "print(*look.delegate().result())") == ["7 wire False"]


def test_a_python_that_cannot_use_our_msgspec_is_told_to_get_its_own(node, python):
    """It stands for another version of Python, which the compiled part does not fit."""
    venv = node.cwd / "other"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    shutil.copytree(
        msgspec.__path__[0], packages / "msgspec", ignore=shutil.ignore_patterns("*.so")
    )
    definitions = f"""
    @byway.task(python="{venv}/bin/python")
    def parent():
        print(byway.command(["true"]).result())
        byway.command(["true"], fetch="*")
    """
    [told] = python(node, definitions, REPORT.format("parent.delegate()"))
    assert f"{venv}/bin/python on ash needs the package msgspec" in told
    assert told.endswith("or setup= to install it")


def test_what_c_code_prints_stays_with_its_call_and_spawned_processes_find_the_script(host, python):
    host.env.pop("PYTHONUNBUFFERED", None)
    definitions = """
    import ctypes, multiprocessing, concurrent.futures
    @byway.task
    def shout(text):
        return ctypes.CDLL(None).printf(text)
    @byway.task
    def spawn():
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            return pool.submit(shout, b"four").result()
    """
    main = """
    print(shout.delegate(b"one").output(), shout.delegate(b"two").output())
    print(spawn.delegate().result())
    """
    assert python(host, definitions, main) == ["one two", "4"]
