"""The script that an engine is given: find a Python, and run the bootstrap with this job's plan."""

import hashlib
import shlex
import sys
from importlib.resources import files

import msgspec
from cryptography.hazmat.primitives.serialization import Encoding

from byway.daemon.growth import bootstrap
from byway.daemon.growth.lenders import Shape
from byway.peers.identity import Identity
from byway.peers.tokens import parse_token
from byway.peers.wire import Wish
from byway.protocol.codec import encode
from byway.protocol.frames import frame
from byway.protocol.growth import Order
from byway.protocol.versions import RELEASE

EXIT_NOT_ADMITTED = 74
EXIT_NO_DAEMON = 75
EXIT_CAUSES = {
    bootstrap.EXIT_NO_PYTHON: "it found no Python 3.11 or later; name one with --python",
    bootstrap.EXIT_NO_SCRATCH: "it could not make its folder; name a place with --scratch",
    bootstrap.EXIT_NO_SPONSOR: "it could not reach this node; give an address with --peer",
    bootstrap.EXIT_NO_INSTALL: "it could not install Byway; install it there, and use --python",
    EXIT_NOT_ADMITTED: "it could not join; give this node's address with --peer",
    EXIT_NO_DAEMON: "its daemon failed",
}
_PYTHONS = ("python3", "python3.14", "python3.13", "python3.12", "python3.11")
_SCRIPT = """\
#!/bin/sh
for python in {pythons} ''; do
    [ -n "$python" ] || {{ echo 'byway: found no Python 3.11 or later' >&2; exit {code}; }}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
done
exec "$python" -I - <<'END_OF_BOOTSTRAP'
{bootstrap}

main({plan!r})
END_OF_BOOTSTRAP
"""


class Plan(msgspec.Struct):
    """A job may wait through an upgrade of its sponsor, so fields may be added, not changed."""

    name: str
    engine: str
    release: str
    shape: tuple[int, int, int]
    labels: dict[str, str]
    idle: float
    drain: float | None
    scratch: str
    seeds: list[str]
    addresses: list[str] = []
    sponsor: str = ""
    certificate: str = ""  # The hash of the sponsor's.
    token: str = ""
    request: str = ""  # The frame that asks for the bundle, in hex.


def write_script(
    order: Order, name: str, shape: Shape, sponsor: Identity | None = None, token: str = ""
) -> str:
    """Without a sponsor and its token, it is only for show."""
    plan = Plan(
        *(name, order.engine, RELEASE, shape, order.labels),
        *(order.idle, order.drain, order.scratch, order.seeds),
    )
    if sponsor and sponsor.membership:
        invitation = parse_token(token)
        certificate = sponsor.membership.certificate.public_bytes(Encoding.DER)
        plan.sponsor, plan.certificate = sponsor.id, hashlib.sha256(certificate).hexdigest()
        plan.token, plan.addresses = token, invitation.addresses
        plan.request = frame(encode(Wish(bundle=invitation.secret))).hex()
    like_ours = f"python3.{sys.version_info.minor}"  # The bundle's compiled packages fit that one.
    pythons = [order.python] if order.python else dict.fromkeys([like_ours, *_PYTHONS])
    return _SCRIPT.format(
        pythons=shlex.join(pythons),
        code=bootstrap.EXIT_NO_PYTHON,
        bootstrap=files(__package__).joinpath("bootstrap.py").read_text(),
        plan=msgspec.json.encode(plan).decode(),
    )
