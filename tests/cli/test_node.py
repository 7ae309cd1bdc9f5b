import signal
import stat

from lab import wait_until


def test_up_and_down_are_idempotent(host):
    host.up("--slots", 3, "--label", "rack=a")
    first = host.json("byway", "status")
    assert b"already up" in host.byway("up").stderr
    assert host.json("byway", "status")["pid"] == first["pid"]
    assert (first["slots"], first["cluster"], first["port"]) == (3, None, None)
    assert host.peers()["ash"]["labels"]["rack"] == "a"
    host.down()
    host.down()
    assert host.byway("status", check=False).returncode == 125
    wait_until(lambda: not host.processes("byway"), "the fork server to leave")


def test_a_second_daemon_on_one_folder_is_refused(node):
    done = node.byway("daemon", check=False)
    assert done.returncode == 125
    assert done.stderr.startswith(f"byway: a daemon is already running in {node.home}\n".encode())
    assert node.delegate("--", "echo", "still").stdout == b"still\n"


def test_the_foreground_daemon_ends_on_ctrl_c(host):
    daemon = host.spawn(["byway", "daemon"])
    assert b"is up" in daemon.stderr.readline()
    host.daemon().send_signal(signal.SIGINT)
    assert b"Traceback" not in daemon.communicate()[1]
    assert daemon.returncode == 0


def test_up_passes_on_why_the_daemon_did_not_start(host):
    host.home.mkdir()
    (host.home / "config.toml").write_text("slost = 2\n")
    done = host.byway("up", check=False)
    assert done.returncode == 125
    assert b"config.toml" in done.stderr and b"slots" in done.stderr


def test_a_folder_from_a_later_release_is_left_alone(host):
    host.home.mkdir()
    (host.home / "format").write_text("2\n")
    assert b"upgrade Byway" in host.byway("up", check=False).stderr
    assert [path.name for path in host.home.iterdir()] == ["format"]


def test_the_key_socket_and_journal_are_private_in_any_folder(host):
    host.home.mkdir(mode=0o755)
    host.delegate("--", "true")
    for name in ("node.key", "socket", "journal.db", "journal.db-wal", "blobs", "spool", "work"):
        assert not stat.S_IMODE((host.home / name).stat().st_mode) & 0o077, name


def test_waiting_for_peers_gives_up_and_says_how_many_there_are(node):
    done = node.byway("peers", "--wait", "2", "--timeout", "100ms", check=False)
    assert done.returncode == 125
    assert b"only 1 of 2 nodes" in done.stderr
