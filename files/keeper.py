"""Runs a program in a sandbox, and ends as the program does: `keeper PORCH PLAN PROGRAM...`.

    keeper ─ [bwrap] ─ init ─ program

bwrap would turn a signal into an exit code, and kill what the program leaves with no grace. So an
init of our own adopts those processes, and tells the keeper the program's exact status. Neither
passes a signal on: a worker signals every process, and others can signal the process group.
"""

import errno
import json
import os
import resource
import signal
import sys
from typing import NoReturn, TypedDict

from byway.files import restrictions
from byway.files.home import KEEPER_MODULE, parent_pid
from byway.protocol.errors import EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND, EXIT_REFUSED

SEALED_PREFIX = b"BYWAY_SEALED_"
INIT_WORD = "init"  # In place of the plan, when bwrap starts us again inside.
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}


class Plan(TypedDict):
    bwrap: list[str]  # Its command line, or else
    rules: list[tuple[str, int]]  # Landlock's rights by path.
    folder: str
    env: dict[str, str]
    network: bool
    descriptors: int  # The program gets those below this number.
    linger: bool  # Whether other processes may outlast the program.


def keep(porch: str, plan: Plan, argv: list[str]) -> NoReturn:
    if os.getpgrp() != os.getpid():
        os.setsid()  # A process group reaches across pid namespaces.
    news, telling = os.pipe()
    waiting, go = os.pipe()
    if not os.fork():
        os.close(news)
        os.close(go)
        if not plan["bwrap"]:
            be_init(plan, argv, telling, waiting)
        # bwrap takes fewer arguments than a program may have.
        orders = os.memfd_create("plan")
        os.pwrite(orders, json.dumps([plan, argv, telling, waiting]).encode(), 0)
        for descriptor in orders, telling, waiting:
            os.set_inheritable(descriptor, True)
        init = [sys.executable, "-EPm", KEEPER_MODULE, porch, INIT_WORD, str(orders)]
        os.execv(plan["bwrap"][0], [*plan["bwrap"], "--", *init])
    os.close(telling)
    if not os.read(news, 1):
        _fail(EXIT_REFUSED, "the sandbox could not be made; see `byway doctor`")
    # Until now a TERM ended us, and the program with us. From now on it is there to get its own.
    signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
    os.write(go, b"!")
    status = os.read(news, 16)
    _end_as(int(status) if status.isdigit() else signal.SIGKILL)


def _end_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), number := os.WTERMSIG(status))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os._exit(os.WEXITSTATUS(status))


def be_init(plan: Plan, argv: list[str], telling: int, waiting: int) -> NoReturn:
    restrictions.adopt_orphans()
    restrictions.drop_privileges()
    restrictions.filter_calls(namespaces=bool(plan["bwrap"]), network=plan["network"])
    if plan["bwrap"] and plan["network"] and restrictions.landlock_abi() >= restrictions.SCOPES_ABI:
        restrictions.close_abstract_sockets()
    signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
    if not (program := os.fork()):
        _become_program(plan, argv, telling, waiting)
    while (ended := os.wait())[0] != program:
        pass
    if not plan["linger"]:
        _outlast_all(kill=True)
    try:
        os.write(telling, b"%d" % ended[1])
    except BrokenPipeError:
        pass  # The keeper was killed.
    _outlast_all(kill=False)
    os._exit(0)


def _outlast_all(*, kill: bool) -> None:
    while True:
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if kill else ():
            if parent_pid(pid) == os.getpid():
                os.kill(pid, signal.SIGKILL)
        try:
            os.wait()
        except ChildProcessError:
            return


def _become_program(plan: Plan, argv: list[str], telling: int, waiting: int) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if not plan["bwrap"]:
        restrictions.restrict_to(plan["rules"])  # Only here, so that it cannot signal its init.
    os.chdir(plan["folder"])
    os.write(telling, b"!")
    if not os.read(waiting, 1):
        os._exit(EXIT_REFUSED)
    os.closerange(plan["descriptors"], os.sysconf("SC_OPEN_MAX"))
    for descriptor in telling, waiting:
        if descriptor < plan["descriptors"]:
            os.close(descriptor)
    _execute(argv, _environment(plan))


def _environment(plan: Plan) -> dict[bytes, bytes]:
    sealed = {
        name.removeprefix(SEALED_PREFIX): value
        for name, value in os.environb.items()
        if name.startswith(SEALED_PREFIX)
    }
    ours = {os.fsencode(name): os.fsencode(value) for name, value in plan["env"].items()}
    return sealed or {**os.environb, **ours}


def _execute(argv: list[str], env: dict[bytes, bytes]) -> NoReturn:
    try:
        try:
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *argv], env)  # A script with no `#!`.
    except OSError as error:
        # A folder on PATH that the sandbox hides must not make a missing program look forbidden.
        folders = os.fsdecode(env.get(b"PATH", b"")).split(":")
        found = any(os.path.exists(os.path.join(folder, argv[0])) for folder in folders)
        if isinstance(error, FileNotFoundError) or not (found or "/" in argv[0]):
            _fail(EXIT_NOT_FOUND, f"{argv[0]}: not found in the sandbox")
        _fail(EXIT_CANNOT_EXECUTE, f"cannot execute {argv[0]} in the sandbox: {error.strerror}")


def _fail(code: int, problem: str) -> NoReturn:
    os.write(2, os.fsencode(f"byway: {problem}\n"))
    os._exit(code)


def main(porch: str, plan: str, *argv: str) -> NoReturn:
    for number in signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ:  # Python has changed them.
        signal.signal(number, signal.SIG_DFL)
    try:
        if plan != INIT_WORD:
            keep(porch, json.loads(plan), list(argv))
        with open(int(argv[0]), "rb") as orders:
            arguments = json.load(orders)
        be_init(*arguments)
    except OSError as error:
        _fail(EXIT_REFUSED, f"cannot make the sandbox: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
