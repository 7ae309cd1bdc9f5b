"""Messages from outside any run. They reach whoever is listening just then, and are not kept."""

import trio

from byway.daemon.server import Client
from byway.protocol.errors import BywayError
from byway.protocol.queries import Done, Shout

UNREAD_MESSAGES_MAX = 256  # A listener that falls further behind is told so, and cut off.


class Broadcast:
    def __init__(self) -> None:
        self._listeners: dict[trio.MemorySendChannel[Shout], str] = {}

    def shout(self, shout: Shout) -> int:
        """Gives the number of listeners that it reached."""
        reached = 0
        for listener, topic in list(self._listeners.items()):
            if topic == shout.speech.topic:
                try:
                    listener.send_nowait(shout)
                    reached += 1
                except trio.WouldBlock:
                    del self._listeners[listener]
                    listener.close()
        return reached

    async def serve(self, client: Client, topic: str) -> None:
        sender, receiver = trio.open_memory_channel[Shout](UNREAD_MESSAGES_MAX)
        self._listeners[sender] = topic
        try:
            await client.send(Done())
            async for shout in receiver:
                await client.send(shout)
        finally:
            self._listeners.pop(sender, None)
        raise BywayError(
            f"this listener fell more than {UNREAD_MESSAGES_MAX} messages behind",
            "read its output faster, or listen inside a run, where messages are kept",
        )
