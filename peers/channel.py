"""Frames over TLS 1.3, on any stream.

Every failure is `Unreachable` if the other side went away, or `Malformed` if it is at fault.
"""

import ssl

import trio

from byway.files.home import Home
from byway.protocol.codec import Plain, encode
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.frames import Deframer, frame

STRANGER_FRAME_BYTES_MAX = 4 << 10  # Until the other side has proved that it is a member.
RECEIVE_BYTES = 120 << 10  # From 128 KiB on, the C library maps new memory for every read.
RECORD_BYTES_MAX = 16 << 10  # Of TLS.

_BROKEN = "the connection was broken"


def member_context(home: Home, server: bool) -> ssl.SSLContext:
    context = _context(server)
    # A wrong certificate always fails. A server also takes none at all, from a node that joins.
    context.verify_mode = ssl.CERT_OPTIONAL if server else ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(home.authority_certificate)
    context.load_cert_chain(home.certificate, home.key)
    if server:
        context.num_tickets = 0  # So that every connection shows its certificate anew.
    return context


def newcomer_context() -> ssl.SSLContext:
    """Proves only that the server holds its certificate's key. The token vouches for that key."""
    context = _context(server=False)
    context.verify_mode = ssl.CERT_NONE
    return context


def _context(server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # A node is known by its key, wherever it is.
    return context


class Channel:
    """It drives TLS itself: trio's SSLStream goes through the scheduler for every record."""

    def __init__(self, transport: trio.abc.Stream, context: ssl.SSLContext) -> None:
        self._transport = transport
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server)
        self._secured = False
        self._deframer = Deframer(STRANGER_FRAME_BYTES_MAX)
        self._unread: list[bytes] = []

    async def secure(self) -> bytes | None:
        """Shake hands, and give the other side's certificate in DER if it showed one."""
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                if not await self._fill():
                    raise Unreachable(_BROKEN) from None
            except ssl.SSLError as error:
                raise _explain(error) from None
            else:
                self._secured = True
                await self._flush()
                return self._tls.getpeercert(binary_form=True)

    def allow_frames(self, bytes_max: int) -> None:
        self._deframer.bytes_max = bytes_max

    async def send(self, message: Plain) -> None:
        await self.write(frame(encode(message)))

    async def write(self, data: bytes | bytearray) -> None:
        """One at a time. After one that is cancelled, the channel is of no use."""
        if not self._secured:
            await self.secure()
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            raise _explain(error) from None
        await self._flush()

    async def receive(self) -> bytes:
        while not self._unread:
            self._unread = await self.read()
        return self._unread.pop(0)

    async def read(self) -> list[bytes]:
        """Wait for any bytes, and give the payloads that they complete, which may be none."""
        if self._unread:
            payloads, self._unread = self._unread, []
            return payloads
        if not self._secured:
            await self.secure()
        while True:
            if not (self._incoming.pending or await self._fill()):
                raise self._closed()
            if record := self._decrypt():
                break
        payloads = self._deframer.feed(record)
        # Not past the end of a frame, after which the limit may be about to change.
        while self._deframer.mid_frame and (record := self._decrypt()):
            payloads += self._deframer.feed(record)
        return payloads

    def _decrypt(self) -> bytes | None:
        """The next record's content, if all of it is here."""
        try:
            if record := self._tls.read(RECORD_BYTES_MAX):
                return record
        except ssl.SSLWantReadError:
            return None
        except ssl.SSLError as error:
            raise _explain(error) from None
        raise self._closed()

    def _closed(self) -> Unreachable:
        """Frames show where a stream was cut, so TLS need not insist on a closing message."""
        where = " in the middle of a frame" if self._deframer.mid_frame else ""
        return Unreachable(f"the connection was closed{where}")

    async def _fill(self) -> bool:
        """False at the end of the stream."""
        try:
            return bool(self._incoming.write(await self._transport.receive_some(RECEIVE_BYTES)))
        except trio.BrokenResourceError:
            raise Unreachable(_BROKEN) from None

    async def _flush(self) -> None:
        try:
            if data := self._outgoing.read():
                await self._transport.send_all(data)
        except trio.BrokenResourceError:
            raise Unreachable(_BROKEN) from None

    async def drain(self) -> None:
        """Wait for the other side to close. To close with bytes unread would reset it."""
        try:
            while await self._transport.receive_some():
                pass
        except trio.BrokenResourceError:
            pass

    async def close(self) -> None:
        await trio.aclose_forcefully(self._transport)


def _explain(cause: ssl.SSLError) -> BywayError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Malformed(f"a certificate that is not from this cluster ({cause.verify_message})")
    if not isinstance(cause, ssl.SSLEOFError):
        reason = str(getattr(cause, "reason", None) or "unknown").lower().replace("_", " ")
        if "eof" not in reason:
            return Malformed(f"TLS 1.3 failed ({reason})")
    return Unreachable(_BROKEN)
