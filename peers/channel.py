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
RECEIVE_BYTES = 64 << 10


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
    def __init__(self, transport: trio.abc.Stream, context: ssl.SSLContext) -> None:
        self._transport = transport
        # Frames show where a stream was cut, so TLS need not insist on a closing message.
        self._tls = trio.SSLStream(
            transport,
            context,
            server_side=context.protocol == ssl.PROTOCOL_TLS_SERVER,
            https_compatible=True,
        )
        self._deframer = Deframer(STRANGER_FRAME_BYTES_MAX)
        self._unread: list[bytes] = []

    async def secure(self) -> bytes | None:
        """Shake hands, and give the other side's certificate in DER if it showed one."""
        try:
            await self._tls.do_handshake()
        except trio.BrokenResourceError as error:
            raise _explain(error) from None
        shown: bytes | None = self._tls.getpeercert(binary_form=True)
        return shown

    def allow_frames(self, bytes_max: int) -> None:
        self._deframer.bytes_max = bytes_max

    async def send(self, message: Plain) -> None:
        await self.write(frame(encode(message)))

    async def write(self, data: bytes | bytearray) -> None:
        try:
            await self._tls.send_all(data)
        except trio.BrokenResourceError as error:
            raise _explain(error) from None

    async def receive(self) -> bytes:
        while not self._unread:
            self._unread = await self.read()
        return self._unread.pop(0)

    async def read(self) -> list[bytes]:
        """Wait for any bytes, and give the payloads that they complete, which may be none."""
        if self._unread:
            payloads, self._unread = self._unread, []
            return payloads
        try:
            data = await self._tls.receive_some(RECEIVE_BYTES)
        except trio.BrokenResourceError as error:
            raise _explain(error) from None
        if not data:
            where = " in the middle of a frame" if self._deframer.mid_frame else ""
            raise Unreachable(f"the connection was closed{where}")
        return self._deframer.feed(data)

    async def drain(self) -> None:
        """Wait for the other side to close. To close with bytes unread would reset it."""
        try:
            while await self._transport.receive_some():
                pass
        except trio.BrokenResourceError:
            pass

    async def close(self) -> None:
        await trio.aclose_forcefully(self._transport)


def _explain(error: trio.BrokenResourceError) -> BywayError:
    cause = error.__cause__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Malformed(f"a certificate that is not from this cluster ({cause.verify_message})")
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        reason = str(getattr(cause, "reason", None) or "unknown").lower().replace("_", " ")
        if "eof" not in reason:
            return Malformed(f"TLS 1.3 failed ({reason})")
    return Unreachable("the connection was broken")
