"""One whole reply from a model, paid for, however many tries that takes."""

import hashlib
import json
import os
import random
import ssl
import time
from collections.abc import Callable
from typing import Any

import anthropic
import httpx2
import trio
from msgspec import Struct

from byway.agents.purse import Purse
from byway.agents.stops import Stopped
from byway.agents.transcript import Transcript
from byway.protocol.agents import Claim, Model, Usage
from byway.protocol.briefs import Brief
from byway.protocol.text import clip, format_duration

TRIES_MAX = 10
BACK_OFF_SECONDS_FIRST = 0.5
BACK_OFF_SECONDS_MAX = 60.0
PAUSE_SECONDS_MAX = 600.0  # Whatever a `retry-after` says.
CALL_SECONDS_MAX = 1200.0
SILENCE_SECONDS_MAX = 300.0
BYTES_PER_TOKEN = 3  # On the low side, for what the server has not counted.
REPLY_TOKENS_LEAST = 256  # With room for less, a call is not worth making.
CACHE_READ_FACTOR, CACHE_WRITE_FACTOR = 0.1, 1.25  # Of the input price, unless they are configured.
TRANSIENT_STATUSES = (200, 408, 409, 429)  # 200 is that of an error in the middle of a stream.
FINAL_KINDS = ("invalid_request_error", "authentication_error", "permission_error", "billing_error")

Message = dict[str, Any]

_TLS: ssl.SSLContext = httpx2.create_ssl_context()  # Slow, so the fork server does it once.


class Reply(Struct):
    content: str  # Its blocks as JSON, exactly as they came, to be sent back unchanged.
    stop_reason: str
    usage: Usage
    claim: str
    shortened: bool = False  # A budget left it less room than the model has.
    summary: bool = False  # It stands for all the history before it.

    @property
    def blocks(self) -> list[Message]:
        return list(json.loads(self.content))

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.blocks if block["type"] == "text")


class TooLong(Stopped):
    """The history does not fit the model."""


class _Again(Exception):
    def __init__(self, cause: str, pause: float | None = None) -> None:
        self.cause = cause
        self.pause = pause  # For a rate limit: how long every agent on this node should wait.


class Oracle:
    def __init__(self, brief: Brief, purse: Purse, transcript: Transcript) -> None:
        assert brief.model
        self.model = model = brief.model
        self._purse = purse
        self._transcript = transcript
        key = brief.key.decode(errors="replace").strip()
        if not (key.isascii() and key.isprintable()):
            hint = f"set {model.secret or 'ANTHROPIC_API_KEY'} again, to the key alone"
            raise Stopped("the model's key is not one line of ASCII", hint)
        self._client = anthropic.AsyncAnthropic(
            api_key=key or "none",
            base_url=model.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(SILENCE_SECONDS_MAX, connect=15),
            # llama.cpp drops a kept connection without a word, and a handshake is cheap here.
            default_headers={"Connection": "close"},
            http_client=anthropic.DefaultAsyncHttpxClient(verify=_TLS),
        )
        name = hashlib.sha256(f"{model.base_url} {model.id}".encode()).hexdigest()[:16]
        self._pause_path = f"{brief.home}/spool/{name}.pause"  # Its time is when the pause ends.

    async def ask(self, request: Message, input_tokens: int, show: Callable[[str], None]) -> Reply:
        """`input_tokens` is an estimate. The caller settles the reply, once that is recorded."""
        for tries in range(1, TRIES_MAX + 1):
            await self._sit_out_pause()
            key, room = await self._purse.claim(self._claim(input_tokens))
            seen = [Usage()]
            try:
                message = await self._stream({**request, "max_tokens": room}, seen, show)
            except _Again as again:
                await self._purse.settle(key, seen[0])
                if tries == TRIES_MAX:
                    raise Stopped(f"{again.cause}, {tries} times in a row", _RESUME) from None
                await self._back_off(again, tries)
            except Stopped:
                await self._purse.settle(key, seen[0])
                raise
            else:
                blocks = json.dumps(message.to_dict()["content"], ensure_ascii=False)
                content = blocks.encode(errors="replace").decode()  # JSON may hold surrogates.
                if not seen[0].input_tokens:  # A server that counts nothing still meets budgets.
                    guess = anthropic.types.Usage(
                        input_tokens=input_tokens, output_tokens=len(content) // BYTES_PER_TOKEN
                    )
                    seen[0] = usage_of(guess, self.model)
                shortened = room < self.model.max_output
                return Reply(content, str(message.stop_reason), seen[0], key, shortened)
        raise AssertionError("the last try either returns or raises")

    def _claim(self, input_tokens: int) -> Claim:
        model = self.model
        dearest = max(model.input_price or 0.0, _write_price(model) if model.cache else 0.0)
        least = min(REPLY_TOKENS_LEAST, model.max_output)
        prices = (dearest / 1e6, (model.output_price or 0.0) / 1e6)
        return Claim(input_tokens, least, model.max_output, *prices)

    async def _stream(
        self, request: Message, seen: list[Usage], show: Callable[[str], None]
    ) -> anthropic.types.Message:
        """Keeps what the call has used so far in `seen`."""
        message, whole = None, False
        try:
            with trio.fail_after(CALL_SECONDS_MAX):
                async with self._client.messages.stream(model=self.model.id, **request) as stream:
                    async for event in stream:
                        message = stream.current_message_snapshot
                        if event.type == "text":
                            show(event.text)
                        elif event.type in ("message_start", "message_delta") and message.usage:
                            seen[0] = usage_of(message.usage, self.model)
                        whole |= event.type == "message_stop"
        except anthropic.APIStatusError as error:
            raise self._judge(error) from None
        except (anthropic.APIError, httpx2.HTTPError, trio.TooSlowError) as error:
            cause = str(error.__cause__ or error) or type(error).__name__
            raise _Again(f"the call to {self.model.base_url} broke ({cause})") from None
        except (ValueError, RuntimeError, LookupError, AssertionError, AttributeError) as error:
            raise _Again(f"the model's reply cannot be read ({error})") from None
        # An early end raises nothing, and a tool's cut-off input would parse as if it were whole.
        if not (whole and message and message.stop_reason):
            raise _Again("the model's reply ended early")
        return message

    def _judge(self, error: anthropic.APIStatusError) -> Exception:
        body = error.body.get("error", {}) if isinstance(error.body, dict) else {}
        details = body if isinstance(body, dict) else {}
        said = clip(str(details.get("message") or error.message), 300)
        status, kind = error.status_code, details.get("type", "")
        cause = f"the model's server said {kind or status}: {said}"
        if "spend_limit" in (error.error_code or "") or status == 402:
            return Stopped(cause, "raise the account's limit, and then `byway resume`")
        if status == 413 or (status == 400 and ("too long" in said or "context" in said + kind)):
            return TooLong(cause, "set `context` for this model in config.toml")
        if status in (401, 403):
            secret = self.model.secret
            return Stopped(cause, f"check {f'the secret {secret}' if secret else 'the key'} there")
        if status == 429:
            after = error.response.headers.get("retry-after", "")
            seconds = float(after) if after.replace(".", "", 1).isdecimal() else 0.0
            return _Again(cause, min(seconds, PAUSE_SECONDS_MAX))
        transient = (status in TRANSIENT_STATUSES or status >= 500) and kind not in FINAL_KINDS
        return _Again(cause) if transient else Stopped(cause, "check [models] in config.toml")

    async def _back_off(self, again: _Again, tries: int) -> None:
        seconds = min(BACK_OFF_SECONDS_FIRST * 2 ** (tries - 1), BACK_OFF_SECONDS_MAX)
        seconds = max(seconds * random.uniform(0.5, 1), again.pause or 0.0)
        if again.pause is not None and seconds > self._pause_left():
            try:
                os.close(os.open(self._pause_path, os.O_CREAT, 0o600))
                os.utime(self._pause_path, (until := time.time() + seconds, until))
            except OSError:
                pass  # Then each agent finds out for itself.
        self._transcript.note(f"{again.cause}; trying again in {format_duration(seconds)}")
        await trio.sleep(seconds)

    def _pause_left(self) -> float:
        try:
            return min(os.stat(self._pause_path).st_mtime - time.time(), PAUSE_SECONDS_MAX)
        except OSError:
            return 0.0

    async def _sit_out_pause(self) -> None:
        if (left := self._pause_left()) > 0.1:
            self._transcript.note(f"this node is rate-limited for {format_duration(left)} more")
            await trio.sleep(left * random.uniform(1, 1.2))


_RESUME = "`byway resume` goes on from here"


def _write_price(model: Model) -> float:
    price = model.cache_write_price
    return (model.input_price or 0.0) * CACHE_WRITE_FACTOR if price is None else price


def usage_of(counted: anthropic.types.Usage, model: Model) -> Usage:
    plain, out = counted.input_tokens or 0, counted.output_tokens or 0
    read, written = counted.cache_read_input_tokens or 0, counted.cache_creation_input_tokens or 0
    usage = Usage(plain + read + written, out)
    if model.input_price is not None and model.output_price is not None:
        read_price = model.cache_read_price
        read_price = model.input_price * CACHE_READ_FACTOR if read_price is None else read_price
        inward = plain * model.input_price + read * read_price + written * _write_price(model)
        usage.cost = (inward + out * model.output_price) / 1e6
    return usage
