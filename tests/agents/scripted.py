"""A Messages server whose replies a test writes, and which is as strict as the real one.

A script is a function from a `Request` to a `Reply`, a `Failure`, or just text.
"""

import itertools
import json
import re
import socketserver
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

KEY = "sk-scripted-0123456789"
PORT = 8900
CACHE_MARKS_MAX = 4


@dataclass
class Reply:
    blocks: list
    stop: str = "end_turn"
    usage: dict = field(default_factory=lambda: {"input_tokens": 100})
    output_tokens: int = 10
    breaks: str = ""  # "early" ends the stream in mid-block. Any other is an error's type there.


@dataclass
class Failure:
    status: int
    kind: str
    message: str = "no"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


def text(words):
    return {"type": "text", "text": words}


def call(tool, /, **arguments):
    return {"type": "tool_use", "name": tool, "input": arguments}


def use(*blocks, **options):
    return Reply(list(blocks), "tool_use", **options)


def turns(*replies):
    """The script that gives these in order. A function among them is given the request."""

    def script(request):
        reply = replies[request.turn]
        return reply(request) if callable(reply) else reply

    return script


@dataclass
class Request:
    host: str
    body: dict

    @property
    def prompt(self):
        return self.body["messages"][0]["content"][0]["text"]

    @property
    def turn(self):
        """How many replies its history holds."""
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def last(self):
        return self.body["messages"][-1]["content"]

    @property
    def results(self):
        return [block["content"] for block in self.last if block["type"] == "tool_result"]

    @property
    def failed(self):
        return [block.get("is_error", False) for block in self.last]

    @property
    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", [])]


class Server:
    """It listens on the loopback of each host that it is plugged into."""

    def __init__(self):
        self.script = None
        self.requests = []
        self.faults = []  # Malformed requests, and mistakes of the script's. A test wants none.
        self._ids = itertools.count()
        self._listeners = []

    def plug(self, host):
        """Again after each boot."""
        listener = socketserver.ThreadingTCPServer(None, _Handler, bind_and_activate=False)
        listener.socket.close()
        listener.socket = host.listen(PORT)
        listener.daemon_threads, listener.owner, listener.host = True, self, host.name
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        self._listeners.append(listener)

    def close(self):
        for listener in self._listeners:
            listener.shutdown()
            listener.server_close()

    def answer(self, request, key):
        if key != KEY:
            return Failure(401, "authentication_error", f"invalid key {key}")
        try:
            _check(request.body)
            self.requests.append(request)
            reply = self.script(request)
        except Exception:  # noqa: BLE001 - the test's own thread reports it
            self.faults.append(traceback.format_exc())
            return Failure(400, "invalid_request_error", "see the server's faults")
        return Reply([text(reply)]) if isinstance(reply, str) else reply

    def events(self, reply, request):
        message = {"id": "msg", "type": "message", "role": "assistant", "content": []}
        usage = reply.usage | {"output_tokens": 1}
        yield "message_start", {"message": message | {"model": "scripted", "usage": usage}}
        for index, block in enumerate(reply.blocks):
            start, deltas = self._pieces(block)
            yield "content_block_start", {"index": index, "content_block": start}
            for delta in deltas:
                yield "content_block_delta", {"index": index, "delta": delta}
                if reply.breaks == "early":
                    return
                if reply.breaks:
                    yield "error", {"error": {"type": reply.breaks, "message": "Overloaded"}}
                    return
            yield "content_block_stop", {"index": index}
        room = request.body["max_tokens"]
        stop = "max_tokens" if reply.output_tokens > room else reply.stop
        used = {"output_tokens": min(room, reply.output_tokens)}
        yield "message_delta", {"delta": {"stop_reason": stop}, "usage": used}
        yield "message_stop", {}

    def _pieces(self, block):
        if block["type"] == "thinking":
            return block | {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": _signature(block)},
            ]
        if block["type"] == "text":
            return text(""), [{"type": "text_delta", "text": it} for it in _halves(block["text"])]
        halves = _halves(json.dumps(block["input"]))
        start = block | {"id": f"toolu_{next(self._ids)}", "input": {}}
        return start, [{"type": "input_json_delta", "partial_json": half} for half in halves]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *ignored):
        pass

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.server.host, body)
        reply = owner.answer(request, self.headers["authorization"].removeprefix("Bearer "))
        try:
            if isinstance(reply, Failure):
                self._begin(reply.status, {"content-type": "application/json", **reply.headers})
                error = {"type": reply.kind, "message": reply.message, "details": reply.details}
                self.wfile.write(json.dumps({"type": "error", "error": error}).encode())
                return
            self._begin(200, {"content-type": "text/event-stream"})
            for name, data in owner.events(reply, request):
                self.wfile.write(
                    f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n".encode()
                )
        except ConnectionError:
            pass  # The test has killed the agent.

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _halves(words):
    return words[: len(words) // 2], words[len(words) // 2 :]


def _signature(block):
    return f"signed:{block['thinking']}"


_FIELDS = {
    "text": {"text", "citations"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input"},
    "tool_result": {"tool_use_id", "content", "is_error"},
}


def _check(body):
    assert body["stream"] and body["max_tokens"] >= 1 and body["model"]
    assert json.dumps(body).count('"cache_control"') <= CACHE_MARKS_MAX
    assert "tools" in body or "tool_choice" not in body
    for tool in body.get("tools", []):
        assert re.fullmatch(r"[\w-]{1,64}", tool["name"]) and tool["description"]
        assert tool["input_schema"]["type"] == "object"
    assert body["messages"][0]["role"] == "user"
    unanswered = []
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks, "a message is empty"
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert answered == unanswered, "each tool_use needs its tool_result in the next message"
        assert all(block["type"] == "tool_result" for block in blocks[: len(answered)])
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            assert set(block) - {"type", "cache_control"} <= _FIELDS[block["type"]], block
            assert block["type"] != "text" or block["text"].strip(), "a text block is blank"
            assert block["type"] != "thinking" or block["signature"] == _signature(block)
    assert not unanswered, "the last message has a tool_use"
