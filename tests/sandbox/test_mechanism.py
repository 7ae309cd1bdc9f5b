"""The choice of mechanism, the refusal, and `confine` as other programs use it."""

import os
import subprocess
import sys

import pytest

from byway.daemon.lines import listen_at
from byway.files import restrictions, sandbox, visible
from byway.files.home import Home
from byway.protocol.errors import BywayError
from lab import enclosure
from sandbox.hosts import break_bwrap, require

# Runs a command as on a kernel that has no Landlock.
WITHOUT_LANDLOCK = """
import ctypes, errno, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
assert not seccomp.seccomp_rule_add(rules, 0x50000 | errno.ENOSYS, 444, 0)
assert not seccomp.seccomp_load(rules)
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def _choose_afresh():
    sandbox.mechanism.cache_clear()
    yield
    sandbox.mechanism.cache_clear()


@pytest.fixture(params=["bubblewrap", "landlock"])
def run(request, tmp_path, monkeypatch):
    """Gives the output of shell text, confined with no daemon."""
    require(request.param)
    if request.param == "landlock":
        monkeypatch.setenv("PATH", break_bwrap(tmp_path, os.environ["PATH"]))
    assert sandbox.mechanism().name == request.param
    folder, temporary = tmp_path / "folder", tmp_path / "temporary"
    folder.mkdir()
    temporary.mkdir()

    def run(script, **options):
        home, options = Home(f"{tmp_path}/opt/node"), {"network": False, "socket": False} | options
        prefix = sandbox.confine(home, str(folder), str(temporary), **options)
        return subprocess.run([*prefix, "sh", "-c", script], stdout=subprocess.PIPE).stdout

    return run


@pytest.mark.parametrize(
    ("abi", "why"), [(5, "cannot stop signals or Unix sockets"), (8, "cannot stop Unix sockets")]
)
def test_a_landlock_that_cannot_keep_the_promises_is_not_used(monkeypatch, abi, why):
    monkeypatch.setenv("PATH", "/no/such")
    monkeypatch.setattr(restrictions, "landlock_abi", lambda: abi)
    with pytest.raises(BywayError, match=f"not installed, and Landlock ABI {abi} {why}"):
        sandbox.mechanism()


def test_with_neither_mechanism_a_task_is_refused_and_never_runs(host):
    host.env["PATH"] = break_bwrap(host.cwd, host.env["PATH"])
    host.run([sys.executable, "-c", WITHOUT_LANDLOCK, "byway", "up"])
    done = host.delegate("--sandbox", "--", "touch", host.cwd / "ran", check=False)
    assert done.returncode == 125 and not (host.cwd / "ran").exists()
    assert b"Permission denied), and there is no Landlock" in done.stderr


def test_a_node_inside_a_system_folder_is_cut_out_of_it(run, tmp_path, monkeypatch):
    opt = tmp_path / "opt"
    (opt / "node").mkdir(parents=True)
    (opt / "node" / "node.key").write_text("key")
    (opt / "tool").write_text("tool")
    (opt / "link").symlink_to("node")
    monkeypatch.setattr(visible, "SYSTEM_FOLDERS", (*visible.SYSTEM_FOLDERS, str(opt)))
    assert run(f"cd {opt}; cat tool node/node.key link/node.key") == b"tool"


def test_the_porch_is_reached_only_with_socket(run, tmp_path):
    (porch := tmp_path / "opt" / "node" / "porch").mkdir(parents=True)
    connect = f"import socket as s; s.socket(s.AF_UNIX).connect('{porch}/socket'); print('in')"
    with listen_at(f"{porch}/socket", 4):
        assert run(f'{sys.executable} -c "{connect}"', socket=True) == b"in\n"
        assert run(f'{sys.executable} -c "{connect}"') == b""


def test_gpu_devices_are_there_only_with_gpus(run, tmp_path, monkeypatch):
    enclosure.require_real_root("making a device")
    os.mknod(device := tmp_path / "nvidia0", 0o20666, os.stat("/dev/zero").st_rdev)
    if os.statvfs(tmp_path).f_flag & os.ST_NODEV:
        pytest.skip("the temporary folder allows no devices")
    monkeypatch.setattr(sandbox, "GPU_DEVICES", (f"{tmp_path}/nvidia*",))
    assert run(f"head -c1 0<>{device}", gpus=True) == b"\0"
    assert run(f"head -c1 {device}") == b""
