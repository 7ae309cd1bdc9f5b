import errno
import random
import socket
import subprocess
import sys
from types import SimpleNamespace

import msgpack
import pytest
import trio

from byway.daemon.lines import listen_at
from byway.daemon.server import serve_clients
from byway.files.home import SocketAddress
from byway.protocol.frames import Deframer, frame
from byway.protocol.versions import PROTOCOL
from lab import wait_until

GREETING = frame(msgpack.packb({"protocol": PROTOCOL}))


def request(**fields):
    return frame(msgpack.packb(fields))


def connect(node):
    connection = socket.socket(socket.AF_UNIX)
    with SocketAddress(str(node.home / "socket")) as address:
        connection.connect(address)
    return connection


def replies(connection):
    deframer = Deframer()
    while data := connection.recv(1 << 16):
        yield from map(msgpack.unpackb, deframer.feed(data))


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"\xff\xff\xff\xff", "over the limit"),
        (frame(b"\xc1"), "malformed"),
        (frame(msgpack.packb({"protocol": 99})), f"protocol 99, and the daemon (0.1.0) {PROTOCOL}"),
        (GREETING + request(kind="levitate"), "malformed"),
        (GREETING + request(kind="delegate", nonce="../x", spec={"argv": [b"true"]}), "nonce"),
        (GREETING + request(kind="chunk", content=b"x"), "no upload"),
        (GREETING + request(kind="upload", size=1 << 50), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_costs_that_connection_only(node, sent, cause):
    with connect(node) as connection:
        connection.sendall(sent)
        (reply,) = replies(connection)
    assert cause in reply["message"]
    assert node.delegate("--", "echo", "fine").stdout == b"fine\n"


def test_a_newer_client_that_still_speaks_this_protocol_is_served(node):
    with connect(node) as connection:
        connection.sendall(request(protocol=99, oldest=PROTOCOL) + request(kind="status"))
        assert next(replies(connection))["name"] == "ash"


def test_junk_truncation_and_silence_disturb_nobody(node):
    generator = random.Random(7)
    silent = [connect(node) for _ in range(50)]
    for _ in range(200):
        with connect(node) as connection:
            junk = frame(generator.randbytes(generator.randrange(64)))
            connection.sendall((GREETING + junk)[: generator.randrange(100)])
    assert node.delegate("--", "echo", "fine").stdout == b"fine\n"
    assert "Traceback" not in node.log()
    for connection in silent:
        connection.close()


def test_a_request_sent_twice_starts_one_task_and_unknown_fields_are_ignored(node):
    spec = {"argv": [b"true"], "colour": "green"}
    with connect(node) as connection:
        connection.sendall(GREETING + request(kind="delegate", nonce="a" * 24, spec=spec) * 2)
        answers = replies(connection)
        assert next(answers) == next(answers)
    assert [task["id"] for task in node.json("byway", "ps", "--all")] == ["a" * 24]


@pytest.mark.parametrize(("number", "transient"), [(errno.EACCES, False), (errno.EMFILE, True)])
def test_an_error_from_the_system_costs_that_connection_only(tmp_path, number, transient):
    async def service(client, request):
        async with trio.open_nursery():
            raise OSError(number, "bad luck")

    def ask():
        with connect(SimpleNamespace(home=tmp_path)) as connection:
            connection.sendall(GREETING + request(kind="status"))
            (reply,) = replies(connection)
        assert "bad luck" in reply["message"] and reply.get("transient", False) == transient

    async def main():
        with listen_at(str(tmp_path / "socket"), 1) as listening:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve_clients, listening, service)
                for _ in range(2):
                    await trio.to_thread.run_sync(ask)
                nursery.cancel_scope.cancel()

    trio.run(main)


def test_a_client_whose_input_is_slow_to_come_connects_again(host):
    impatient = "from byway.daemon import server; server.GREETING_SECONDS = 0.3"
    program = f"{impatient}; from byway.cli.main import main; main()"
    host.spawn([sys.executable, "-c", program, "daemon"])
    wait_until(lambda: not host.byway("status", check=False).returncode)
    for flag, command in ("--stdin", ["tail", "-1"]), ("--each", ["echo"]):
        client = host.spawn(["delegate", flag, "--", *command], stdin=subprocess.PIPE)
        client.stdin.write(b"\n" * 200_000)  # More than a pipe holds, so it has connected.
        client.stdin.flush()
        with connect(host) as later:
            assert "said nothing" in next(replies(later))["message"]
        assert client.communicate(b"hi\n") == (b"hi\n", b"")
