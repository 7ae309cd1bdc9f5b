"""The address of a node that is reached through ssh."""

import re
from typing import NamedTuple

from byway.protocol.errors import BywayError

# Neither a user nor a host may start with a dash, which ssh would take for an option.
_FORM = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@$-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\w:.%]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<home>/.*)?"
)


class SshAddress(NamedTuple):
    user: str
    host: str
    port: int  # 0 leaves it to ssh's own settings, as does an empty user.
    home: str  # The node's folder, if it is not the one that the user has there anyway.


def parse_ssh(text: str) -> SshAddress:
    found = _FORM.fullmatch(text.strip())
    if not found or (port := int(found["port"] or 0)) > 65535:
        raise BywayError(f"{text!r} is not an ssh address", "write ssh://[USER@]HOST[:PORT]")
    home = (found["home"] or "").rstrip("/")
    return SshAddress(found["user"] or "", found["host"] or found["ipv6"], port, home)


def ssh_by_hand(address: SshAddress) -> str:
    """What a person would type to log in there."""
    port = f"-p {address.port} " if address.port else ""
    return f"ssh {port}{address.user}{'@' if address.user else ''}{address.host}"
