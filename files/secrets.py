"""A node's secrets: one private file each. Everywhere else they go by name.

An attempt keeps a hard link to each file that it was given. To set or remove a secret only changes
a name, so what a running attempt holds stays known, across restarts too.
"""

import os

from byway.files.home import Home, remove, sync, write_durably
from byway.files.removal import remove_tree
from byway.protocol.errors import BywayError
from byway.protocol.limits import SECRET_BYTES_MAX, SECRET_BYTES_MIN, SECRETS_MAX

NAME_CHARS_MAX = 128


def is_secret_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and len(name) <= NAME_CHARS_MAX


def check_secret_name(name: str) -> str:
    if not is_secret_name(name) or name.startswith("BYWAY_"):
        raise BywayError(
            f"{name!r} cannot name a secret",
            "it becomes a variable, so use letters, digits and `_`, and not the prefix BYWAY_",
        )
    return name


def check_secret_value(value: bytes) -> bytes:
    if not SECRET_BYTES_MIN <= len(value) <= SECRET_BYTES_MAX or b"\0" in value:
        raise BywayError(
            f"a secret has from {SECRET_BYTES_MIN} to {SECRET_BYTES_MAX} bytes, none of them NUL",
            "pipe the value in, in base64 if it is binary",
        )
    return value


def _removed(name: str) -> BywayError:
    hint = f"give it with `byway secret set {name} --all`"
    return BywayError(f"the secret {name} has been removed", hint)


class Secrets:
    def __init__(self, home: Home) -> None:
        self._folder = home.secrets

    def names(self) -> list[str]:
        return sorted(filter(is_secret_name, os.listdir(self._folder)))[:SECRETS_MAX]

    def _held(self, attempt: str) -> str:
        return f"{self._folder}/.{attempt}"

    def _path(self, name: str, attempt: str) -> str:
        held = f"{self._held(attempt)}/{name}"
        return held if attempt and os.path.exists(held) else f"{self._folder}/{name}"

    def hold(self, names: list[str], attempt: str) -> None:
        """Fix the values that an attempt gets, until `release`."""
        self.release(attempt)
        os.mkdir(self._held(attempt), 0o700)
        for name in dict.fromkeys(names):
            try:
                os.link(f"{self._folder}/{name}", f"{self._held(attempt)}/{name}")
            except FileNotFoundError:
                raise _removed(name) from None

    def release(self, attempt: str) -> None:
        if os.path.exists(self._held(attempt)):
            remove_tree(self._held(attempt))

    def value(self, name: str, attempt: str) -> bytes:
        try:
            with open(self._path(name, attempt), "rb") as file:
                return check_secret_value(file.read(SECRET_BYTES_MAX + 1))
        except FileNotFoundError:
            raise _removed(name) from None

    def version(self, name: str, attempt: str = "") -> str:
        """New with each `set`, and no clue to the value. Empty if there is none."""
        try:
            status = os.stat(self._path(name, attempt))
        except FileNotFoundError:
            return ""
        return f"{status.st_ino}-{status.st_mtime_ns}"

    def set(self, name: str, value: bytes | None) -> None:
        path = f"{self._folder}/{check_secret_name(name)}"
        if value is None:
            remove(path)
            sync(self._folder)
        elif len({name, *self.names()}) > SECRETS_MAX:
            hint = "take one away with `byway secret remove`"
            raise BywayError(f"a node keeps {SECRETS_MAX} secrets at most", hint)
        else:
            write_durably(path, check_secret_value(value))
