"""`byway service`: run this node under systemd, with the units that ship in the package.

Every command loads this, so handlers do their own imports.
"""

import os
import re
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from typing import NamedTuple

from byway.cli.parsing import Commands, add_command, add_group
from byway.cli.terminal import remark
from byway.client.launch import stop_daemon
from byway.files.home import (
    SYSTEM_HOME,
    Home,
    check_readable,
    find_home,
    remove,
    user_name,
    write_durably,
)
from byway.protocol.errors import BywayError

UNIT = "byway.service"
ACCOUNT = "byway"  # The system unit's user and group.
ACCOUNT_HOME = "/var/lib/byway-home"  # Tasks' HOME, so that their dotfiles are not the node's.


class Scope(NamedTuple):
    name: str  # As systemctl's flag has it.
    folder: str

    @property
    def unit(self) -> str:
        return f"{self.folder}/{UNIT}"

    @property
    def is_ours(self) -> bool:
        return self.name == "user" or os.geteuid() == 0

    def by_hand(self, verb: str) -> str:
        return f"`{'systemctl --user' if self.name == 'user' else 'sudo systemctl'} {verb} byway`"

    def systemctl(self, *arguments: str) -> None:
        if self.name == "user":
            hint = "see `journalctl --user -u byway`; this needs a real login, not su or sudo"
        else:
            hint = "see `journalctl -u byway`"
        _run(["systemctl", f"--{self.name}", *arguments], hint)


SYSTEM_SCOPE = Scope("system", "/etc/systemd/system")


def register(commands: Commands) -> None:
    summary = "run this node under systemd"
    actions = add_group(commands, "service", summary)
    for parser in (
        add_command(actions, "install", install, "start the service, now and at every boot"),
        add_command(actions, "remove", uninstall, "stop and remove it; the node's folder stays"),
    ):
        parser.add_argument("--user", action="store_true", help="your own service; needs no root")
    parser = add_command(actions, "check", check, "say whether a daemon would accept its files")
    parser.add_argument("file", metavar="FILE", nargs="?", help="only this, as its config.toml")
    parser.add_argument("--policy", metavar="FILE", help="only this, as its policy.toml")


def install(options: Namespace) -> int:
    scope = _scope(options)
    home = find_home() if options.user else Home(SYSTEM_HOME)
    text = _unit_text(scope, home)
    if not options.user:
        _prepare_account()
    elif home.path == SYSTEM_HOME:
        raise BywayError(
            f"this machine has a system service, in {SYSTEM_HOME}",
            "use that, or set BYWAY_HOME to a folder of your own for a second node",
        )
    os.makedirs(scope.folder, exist_ok=True)
    write_durably(scope.unit, text.encode(), 0o644)
    scope.systemctl("enable", UNIT)
    scope.systemctl("stop", UNIT)
    stop_daemon(home)  # One from `byway up` would hold the folder.
    scope.systemctl("start", UNIT)
    remark(f"the service is running, with its folder in {home.path}")
    if not options.user:
        remark(f"to let someone use it, run `usermod -aG {ACCOUNT} NAME`; they then log in again")
    elif not os.path.exists(f"/var/lib/systemd/linger/{user_name(os.getuid())}"):
        remark("it and its tasks end when you log out, unless you run `loginctl enable-linger`")
    return 0


def uninstall(options: Namespace) -> int:
    scope = _scope(options)
    if not os.path.exists(scope.unit):
        remark(f"there is no {scope.name} service")
        return 0
    scope.systemctl("disable", "--now", UNIT)
    remove(scope.unit)
    scope.systemctl("daemon-reload")
    hint = "" if options.user else f"commands look for a daemon in {SYSTEM_HOME} while that exists"
    remark("the service is removed; running tasks carry on, and the node's folder stays", hint)
    return 0


def check(options: Namespace) -> int:
    from byway.daemon.checkup import check_config
    from byway.files.policy import read_node_policy

    for path in filter(None, [options.file, options.policy]):
        os.stat(path)  # A missing file is fine for a daemon, but here it is a typo.
    home = find_home()
    if options.file or not options.policy:
        home.config = options.file or home.config
        check_readable(home.config)
        check_config(home)
        remark(f"{home.config} is fine")
    if options.policy:
        home = Home(os.path.dirname(os.path.abspath(options.policy)))
        home.policy = options.policy
    if options.policy or (not options.file and os.path.lexists(home.policy)):
        check_readable(home.policy)
        read_node_policy(home)
        remark(f"{home.policy} is fine")
    return 0


def _scope(options: Namespace) -> Scope:
    if not os.path.isdir("/run/systemd/system"):
        raise BywayError(
            "this machine does not run systemd",
            "use `byway up`, or have your init system run `byway daemon`",
        )
    if options.user:
        return _user_scope()
    if os.geteuid() != 0:
        raise BywayError("the system service needs root", "use sudo, or add --user")
    return SYSTEM_SCOPE


def _user_scope() -> Scope:
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Scope("user", f"{config}/systemd/user")


def service_of(home: Home) -> Scope | None:
    """The one that is installed for this folder."""
    if home.path == SYSTEM_HOME:
        return SYSTEM_SCOPE if os.path.exists(SYSTEM_SCOPE.unit) else None
    scope = _user_scope()
    with suppress(OSError, BywayError), open(scope.unit, errors="replace") as unit:
        if f"{_folder_line(home)}\n" in unit:
            return scope
    return None


def _folder_line(home: Home) -> str:
    return f"Environment={_quote(f'BYWAY_HOME={home.path}')}"


def _unit_text(scope: Scope, home: Home) -> str:
    """The shipped unit, pointed at this install and at that folder."""
    from importlib.resources import files

    text = files("byway").joinpath(f"systemd/{scope.name}/{UNIT}").read_text()
    start = f"ExecStart={_quote(sys.executable)} -P -m byway.cli.main "
    text = re.sub(r"(?m)^Environment=BYWAY_HOME=.*", lambda _: _folder_line(home), text)
    return text.replace("ExecStart=byway ", start)


def _quote(word: str) -> str:
    if not word.isprintable() or set(word) & set("\"'\\$"):
        raise BywayError(
            f"{word!r} cannot go in a systemd unit",
            "use a path without quotes, backslashes, `$` or control characters",
        )
    return '"' + word.replace("%", "%%") + '"'


def _prepare_account() -> None:
    import pwd

    hint = f"make a system user and a group called {ACCOUNT}, and retry"
    _run(["groupadd", "--system", "--force", ACCOUNT], hint)
    try:
        pwd.getpwnam(ACCOUNT)
    except KeyError:
        home = [f"--home-dir={ACCOUNT_HOME}", "--create-home", "--shell=/usr/sbin/nologin"]
        _run(["useradd", "--system", f"--gid={ACCOUNT}", *home, ACCOUNT], hint)
    probe = [sys.executable, "-I", "-c", "import byway.cli.main"]
    try:
        subprocess.run(
            probe, user=ACCOUNT, group=ACCOUNT, extra_groups=[], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise BywayError(
            f"the user {ACCOUNT} cannot run the Byway in {sys.prefix}",
            "install it, and its Python, where everyone may read, such as /opt/byway",
        ) from None


def _run(argv: list[str], hint: str) -> None:
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    done = subprocess.run(
        argv, env=os.environ | {"PATH": path}, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = done.stderr.strip().partition("\n")[0]
        raise BywayError(f"`{' '.join(argv)}` failed: {said}", hint)
