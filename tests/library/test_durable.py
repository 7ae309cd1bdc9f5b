"""What a Python task remembers across attempts, hosts and `resume`."""

import pytest

import byway
from lab import wait_until

MARK = """
def mark(name: str) -> str:
    with open(os.environ["MARKS"], "a") as file:
        print(name, file=file)
    return name
def attempt() -> int:
    return int(os.environ["BYWAY_ATTEMPT"])
"""


def with_marks(hosts, path):
    path.touch()
    for seed, host in enumerate(hosts, 1):
        env = f'{{MARKS = "{path}", PYTHONHASHSEED = "{seed}"}}'
        host.home.mkdir(exist_ok=True)
        (host.home / "config.toml").write_text(f"[task]\nenv = {env}\n")
    return lambda: path.read_text().splitlines()


def test_a_retry_and_a_resume_see_the_same_steps_time_chance_and_messages(host, python, tmp_path):
    marks = with_marks([host], tmp_path / "marks")
    definitions = f"""{MARK}
def refuse() -> None:
    raise KeyError(mark("refuse"))
@byway.task
def speak(text: str) -> None:
    byway.say("news", mark(text))
@byway.task(retries=1)
def flow() -> None:
    seen = [byway.step("one", mark, "step"), byway.now(), byway.random().random()]
    try:
        byway.step("two", refuse)
    except byway.TaskFailed as error:
        seen.append(error.type)
    byway.sleep("10ms")
    speak.delegate(f"child {{seen[2]}}").result()
    mark(f"saw {{seen}} {{byway.listen('news')}}")
    if not os.path.exists(os.environ["MARKS"] + ".mended"):
        os._exit(1)
"""
    python(host, definitions, "flow.delegate().result()", check=False)
    step, refuse, child, saw, again = marks()
    assert (step, refuse, again) == ("step", "refuse", saw) and saw.endswith(f"'KeyError'] {child}")
    (tmp_path / "marks.mended").touch()
    host.byway("resume", "last")
    assert marks()[5:] == ["refuse", saw]


def test_a_step_that_was_cut_off_is_lost_unless_it_is_repeatable(host, python, tmp_path):
    marks = with_marks([host], tmp_path / "marks")
    definitions = f"""{MARK}
def die(name: str) -> str:
    mark(name)
    return name if attempt() > 1 else os._exit(1)
@byway.task(retries=1)
def flow(name: str) -> str:
    try:
        return byway.step("risky", die, name, repeatable=name == "twice")
    except byway.TaskLost as error:
        return error.state
"""
    assert python(host, definitions, "print(flow.map(['once', 'twice']))") == ["['lost', 'twice']"]
    assert sorted(marks()) == ["once", "twice", "twice"]


def test_a_race_has_the_same_winner_with_the_delays_reversed_and_another_hash_seed(lan, program):
    hosts = ash, birch, cedar = lan.enrol(3)
    marks = with_marks(hosts, lan.shared / "marks")
    for host in hosts:
        host.up("--slots", 4, "--label", f"racer={host is not ash}")
    lan.converge()
    definitions = f"""{MARK}
@byway.task(on="ash")
def runner(name: str, others: set[str]) -> str:
    mark(f"{{name}} runs")
    while not os.path.exists(f"{{os.environ['MARKS']}}.{{name}}"):
        time.sleep(0.02)
    return name
@byway.task(retries=1, lost_after=0, where={{"racer": "True"}})
def race() -> str:
    names = {{"hare", "tortoise", "snail"}}
    handles = {{name: runner.delegate(name, names) for name in names}}
    if attempt() > 1:
        byway.join(*handles.values())
    order = sorted(names, key=lambda name: name == "hare")  # Of those that have ended, it is last.
    winner = byway.first(*(handles[name] for name in order), cancel=False)
    mark("{{}} wins on {{BYWAY_NODE}} with seed {{PYTHONHASHSEED}}".format(winner, **os.environ))
    time.sleep(600 if attempt() == 1 else 0)
    return winner
"""
    script = ash.spawn(program(ash, definitions, "print(race.delegate().result())"))
    (lan.shared / "marks.hare").touch()
    wait_until(lambda: len(marks()) == 4)
    for name in "tortoise", "snail":
        (lan.shared / f"marks.{name}").touch()
    (birch if any("on birch" in line for line in marks()) else cedar).power_off()
    assert script.communicate(timeout=100)[0] == b"hare\n"
    assert sorted(marks()) == [
        "hare runs",
        "hare wins on birch with seed 2",
        "hare wins on cedar with seed 3",
        "snail runs",
        "tortoise runs",
    ]


def test_first_passes_over_failures_and_cancels_the_losers(node, python):
    main = """
    fails, slow = byway.command(["false"]), byway.command(["sleep", "600"])
    wins = byway.command(["sh", "-c", f"byway wait {fails.id}; echo won"])
    print(byway.first(fails, slow, wins).stdout)
    try:
        byway.first(slow, fails)
    except byway.TaskFailed as error:
        print(error.state)
    """
    assert python(node, "", main) == [r"b'won\n'", "cancelled"]


SAGA = f"""{MARK}
@byway.task
def book(what: str) -> str:
    return mark(f"book {{what}}")[5:]
@byway.task
def refund(what: str) -> None:
    if os.path.exists(f"{{os.environ['MARKS']}}.{{what}}-is-stuck"):
        raise OSError("the till is shut")
    mark(f"refund {{what}}")
@byway.task
def trip(then: str) -> None:
    with byway.saga() as saga:
        for what in "flight", "hotel", "car":
            saga.step(book, refund, what)
        if not os.path.exists(os.environ["MARKS"] + ".mended"):
            eval(then)
"""
BOOKED = ["book flight", "book hotel", "book car"]
REFUNDED = ["refund car", "refund hotel", "refund flight"]


def test_a_step_is_refused_if_its_compensation_could_not_start():
    def local(result):
        pass

    for undo, why in (local, "at the top of a module"), (with_marks, "missing a required argument"):
        with pytest.raises(TypeError, match=why), byway.saga() as saga:
            saga.step(byway.task(wait_until), byway.task(undo), None)


def test_a_cancelled_saga_rolls_back_and_a_resume_books_again(host, python, tmp_path):
    marks = with_marks([host], tmp_path / "marks")
    python(host, SAGA, """trip.options(grace=100).delegate("mark('idle'), time.sleep(600)")""")
    wait_until(lambda: "idle" in marks())
    host.byway("cancel", "last")
    assert marks() == [*BOOKED, "idle", *REFUNDED]
    (tmp_path / "marks.mended").touch()
    host.byway("resume", "last")
    assert marks()[7:] == BOOKED


def test_a_saga_that_rolled_back_does_not_succeed_on_a_retry(host, python, tmp_path):
    marks = with_marks([host], tmp_path / "marks")
    main = """
    try:
        trip.options(retries=1).delegate("1 / (attempt() - 1)").result()
    except byway.TaskFailed as error:
        print(error.message)
    """
    assert "rolled it back, after ZeroDivisionError" in python(host, SAGA, main)[0]
    assert marks() == BOOKED + REFUNDED


def test_a_resume_books_only_what_was_really_refunded(host, python, tmp_path):
    marks = with_marks([host], tmp_path / "marks")
    (tmp_path / "marks.hotel-is-stuck").touch()
    python(host, SAGA, "trip.delegate('1 / 0').result()", check=False)
    assert marks() == [*BOOKED, "refund car"]
    (tmp_path / "marks.mended").touch()
    host.byway("resume", "last")
    assert marks()[4:] == ["book car"]


def test_an_awaited_step_runs_once_whether_it_returns_or_raises(node, python, tmp_path):
    definitions = f"""
    import asyncio
    async def divide(by):
        await asyncio.sleep(0)
        open("{tmp_path}/calls", "a").write(str(by))
        return 6 // by
    @byway.task(retries=1)
    async def work():
        share = await byway.aio.step("good", divide, 2)
        try:
            await byway.aio.step("bad", divide, 0)
        except byway.TaskFailed as failure:
            assert os.environ["BYWAY_ATTEMPT"] == "2"
            return share, failure.type, failure.traceback.count("File ")
    """
    main = "print(*work.delegate().result())"
    assert python(node, definitions, main) == ["3 ZeroDivisionError 1"]
    assert (tmp_path / "calls").read_text() == "20"


def test_a_cancelled_listen_leaves_its_message_to_the_next(node, python):
    definitions = """
    import asyncio, contextlib, threading
    async def give_up(timeout=None):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(byway.aio.listen("news", timeout), 0.02)
            raise AssertionError("nothing has been said")
    @byway.task
    async def hear():
        for _ in range(10):
            await give_up()
        assert threading.active_count() < 5
        with contextlib.suppress(TimeoutError):
            raise AssertionError(byway.listen("news", timeout=0.01))
        for text in "one", "two":
            byway.say("news", text)
        heard = [await byway.aio.listen("news", "1m"), byway.listen("news", "1m")]
        await give_up(timeout=0.1)
        later = asyncio.create_task(byway.aio.listen("news", "1m"))
        await asyncio.sleep(0.3)
        byway.say("news", "three")
        return [*heard, await later]
    """
    main = """
    print(*hear.delegate().result())
    with byway.run("outside"):
        print(*asyncio.run(hear()))
    """
    assert python(node, definitions, main) == ["one two three"] * 2


def test_what_a_step_asks_for_does_not_shift_what_is_replayed_after_it(node, python, tmp_path):
    definitions = f"""
    def draw():
        return byway.now().isoformat(), byway.random().random()
    @byway.task(retries=1)
    def work():
        drawn = byway.step("inside", draw), draw()
        print(drawn, file=open("{tmp_path}/drawn", "a"), flush=True)
        assert os.environ["BYWAY_ATTEMPT"] == "2"
        try:
            byway.step("deaf", byway.listen, "news", 0)
        except byway.TaskFailed as failure:
            return failure.message
    """
    [refusal] = python(node, definitions, "print(work.delegate().result())")
    assert refusal.startswith("a step cannot listen")
    first, second = (tmp_path / "drawn").read_text().splitlines()
    assert first == second
