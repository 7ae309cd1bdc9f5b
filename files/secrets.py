"""A node's secrets: one private file each. Everywhere else they go by name."""

import os

from byway.files.home import Home, remove, sync, write_durably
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


class Secrets:
    def __init__(self, home: Home) -> None:
        self._folder = home.secrets

    def names(self) -> list[str]:
        return sorted(filter(is_secret_name, os.listdir(self._folder)))[:SECRETS_MAX]

    def value(self, name: str) -> bytes:
        try:
            with open(f"{self._folder}/{name}", "rb") as file:
                return check_secret_value(file.read(SECRET_BYTES_MAX + 1))
        except FileNotFoundError:
            hint = f"give it with `byway secret set {name} --all`"
            raise BywayError(f"the secret {name} has been removed", hint) from None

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
