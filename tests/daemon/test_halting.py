"""A borrowed node halts its engine, and may then wait long for its sponsor."""

import pytest
import trio
import trio.testing

from byway.daemon import folder
from byway.daemon.core.events import Delivered, PeerDown, SecretsChanged
from byway.daemon.engine import INBOX_EVENTS_MAX
from byway.daemon.main import Daemon
from byway.files.config import Config
from byway.files.home import Home
from byway.peers.identity import load_identity
from byway.protocol.errors import Unreachable


def test_a_halted_engine_holds_up_no_link_and_no_reader(tmp_path):
    folder.claim(home := Home(str(tmp_path)))
    engine = Daemon(home, Config(), load_identity(home), restored=False)._engine

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(engine.run, lambda effect: None)
            await engine.halt(None)
        for _ in range(INBOX_EVENTS_MAX):
            engine.post(PeerDown("0" * 24))
        with trio.fail_after(1):
            await engine.wait_for_room()
            assert (await engine.call(Delivered("a" * 24, "b" * 24))).nonce == "a" * 24
            with pytest.raises(Unreachable, match="is leaving"):
                await engine.call(SecretsChanged("c" * 24, []))

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
