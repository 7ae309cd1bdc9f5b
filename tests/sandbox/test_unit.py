"""The promises under the system unit's hardening, on real systemd."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from fleet.conftest import site  # noqa: F401
from fleet.test_service import server  # noqa: F401
from lab import wait_until
from sandbox.hosts import require
from sandbox.test_promises import LISTENERS, OWN, PROBE, worked

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]
HOME = "/var/lib/byway"


@pytest.fixture(scope="module")
def probe(server):  # noqa: F811
    """Its command line. All that it tries is open to the service's user."""
    server.sudo(
        "install -d -o byway /srv/open /home/open; cat >/srv/listeners.py", input=LISTENERS.encode()
    )
    server.sudo("printf swordfish | byway secret set TOKEN")
    script = (
        "touch file /srv/open/file /home/open/file; exec python3 /srv/listeners.py /srv/open/socket"
    )
    task = server.text(f"delegate --detach -- sh -c '{script}'")
    said = wait_until(lambda: server.text(f"byway logs {task} 2>&1"))
    assert said.replace(" ", "").isdigit(), said
    pid, port = map(int, said.split())
    files = {
        "a home's file": "/home/open/file",
        "another task's file": f"{HOME}/work/{task}.1/file",
        "a file elsewhere": "/srv/open/file",
    }
    node = {"the key": "node.key", "the journal": "journal.db", "a secret": "secrets/TOKEN"}
    targets = {
        "pid": pid,
        "port": port,
        "read": files | {name: f"{HOME}/{path}" for name, path in node.items()},
        "list": {"blobs": f"{HOME}/blobs"},
        "write": files,
        "connect": {"a socket": "/srv/open/socket", "the node": f"{HOME}/socket"},
    }
    command = shlex.join(["python3", "-c", PROBE, json.dumps(targets)])
    outcomes = server.json(f"delegate -- {command}")
    assert [name for name, could in outcomes.items() if not could] == ["have capabilities"]
    return command


@pytest.mark.parametrize("mechanism", ["landlock", "bubblewrap"])
def test_the_promises_hold_under_the_system_unit(server, probe, mechanism):  # noqa: F811
    require(mechanism)
    if mechanism == "bubblewrap":
        program = Path(shutil.which("bwrap")).read_bytes()
        server.sudo("cat >/usr/bin/bwrap; chmod +x /usr/bin/bwrap", input=program)
    server.sudo("systemctl restart byway")
    sandboxed = "delegate --sandbox"
    has_namespaces = server.text(f"{sandboxed} -- sh -c 'echo $PPID'") == "1"
    assert has_namespaces == (mechanism == "bubblewrap")
    assert worked(server.text(f"{sandboxed} -- {probe}")) == OWN
    assert worked(server.text(f"{sandboxed} -- delegate -- {probe}")) == OWN
    assert worked(server.text(f"{sandboxed} --network -- {probe}")) == OWN | {"tcp", "udp"}
