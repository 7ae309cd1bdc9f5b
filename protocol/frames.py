"""Framing for every stream: a four-byte big-endian length, then that much msgpack."""

from byway.protocol.errors import Malformed
from byway.protocol.limits import FRAME_BYTES_MAX

HEADER_BYTES = 4


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(HEADER_BYTES, "big") + payload


class Deframer:
    """Cuts a stream into payloads. It never holds more than one unfinished frame."""

    def __init__(self, bytes_max: int = FRAME_BYTES_MAX) -> None:
        self.bytes_max = bytes_max
        self._buffer = bytearray()

    @property
    def mid_frame(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes | bytearray) -> list[bytes]:
        buffer = self._buffer
        buffer += data
        payloads = []
        start = 0
        while len(buffer) - start >= HEADER_BYTES:
            size = int.from_bytes(buffer[start : start + HEADER_BYTES], "big")
            if size > self.bytes_max:
                raise Malformed(f"a frame of {size} bytes is over the limit of {self.bytes_max}")
            end = start + HEADER_BYTES + size
            if end > len(buffer):
                break
            payloads.append(bytes(memoryview(buffer)[start + HEADER_BYTES : end]))
            start = end
        del buffer[:start]
        return payloads
