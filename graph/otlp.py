"""A gathered run as an OpenTelemetry trace: a span for each task, and under it one per attempt.

Times are as the nodes wrote them, since the spans that tasks send themselves use the same clocks.
"""

import base64
import http.client
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import unquote, urlsplit

from byway.graph.document import ascii_json
from byway.graph.lineage import Lineage
from byway.graph.model import AttemptRow, Graph, TaskRow
from byway.graph.timing import Timing
from byway.protocol.errors import BywayError
from byway.protocol.text import clip, printable
from byway.protocol.tracing import span_id, trace_id
from byway.protocol.versions import RELEASE

SPANS_AT_ONCE_MAX = 250  # With the limits on values, a request stays under the usual 4 MiB.
VALUE_CHARS_MAX = 1000
ANSWER_BYTES_MAX = 64 << 10
ANSWER_SECONDS_MAX = 30.0
HEADERS_VARIABLE = "OTEL_EXPORTER_OTLP_HEADERS"

_INTERNAL = 1
_UNSET, _OK, _ERROR = range(3)
_PROTOBUF = "application/x-protobuf"

Map = dict[str, Any]
Value = str | int | list[str]


def render_otlp(graph: Graph) -> Iterator[bytes]:
    """OTLP/JSON with a request to a line, as the Collector's file receiver reads it."""
    return (ascii_json(request) + b"\n" for request in _requests(graph, str))


def _requests(graph: Graph, spell: Callable[[str], str]) -> Iterator[Map]:
    """`spell` is given each id in hex."""
    gaps = "; ".join(gap.detail for gap in graph.gaps) or None
    about = {"service.name": "byway", "byway.run": graph.run, "byway.gaps": gaps}
    resource, scope = {"attributes": _attributes(about)}, {"name": "byway", "version": RELEASE}
    spans = _spans(graph, spell)
    while some := list(itertools.islice(spans, SPANS_AT_ONCE_MAX)):
        scoped = [{"scope": scope, "spans": some}]
        yield {"resourceSpans": [{"resource": resource, "scopeSpans": scoped}]}


def _spans(graph: Graph, spell: Callable[[str], str]) -> Iterator[Map]:
    trace, lineage = spell(trace_id(graph.run)), Lineage(graph)

    def make(name: str, own: str, parent: str | None, begin: float, end: float) -> Map:
        return {
            "traceId": trace,
            "spanId": spell(own),
            "parentSpanId": spell(parent or ""),
            "name": printable(name),
            "kind": _INTERNAL,
            "startTimeUnixNano": str(round(begin * 1e6) * 1000),
            "endTimeUnixNano": str(round(end * 1e6) * 1000),
        }

    for span in Timing(graph, align=False).spans.values():
        task, own = span.task, span_id(span.task.id)
        parent = task.parent and span_id(task.parent)
        about: dict[str, Value | None] = {
            "byway.task": task.id,
            "byway.state": task.shown_state,
            "byway.key": task.key,
            "byway.input": task.input,
            "byway.reused": task.reused,
            "process.command_line": task.command or None,
            "byway.files.took": lineage.took(task.id) or None,
            "byway.files.made": lineage.made(task.id, 0) or None,
        }
        links = [
            {
                "traceId": trace,
                "spanId": spell(span_id(origin.task, origin.attempt)),
                "attributes": _attributes({"file.path": path}),
            }
            for origin, path in lineage.origins(task.id).items()
        ]
        made = make(task.name or task.id, own, parent, span.begin, span.end)
        yield made | _ending(task, about) | {"links": links}
        for bar in span.bars:
            number = bar.attempt.number
            about = {"byway.task": task.id, "byway.state": bar.attempt.state.value}
            about["byway.files.made"] = lineage.made(task.id, number) or None
            made = make(f"attempt {number}", span_id(task.id, number), own, bar.begin, bar.end)
            yield made | _ending(bar.attempt, about)


def _ending(end: TaskRow | AttemptRow, about: Mapping[str, Value | None]) -> Map:
    status: Map = {"code": _OK if end.state == "succeeded" else _UNSET}
    if end.state.final and end.state != "succeeded":
        status = {
            "code": _ERROR,
            "message": clip(printable(end.note or end.state), VALUE_CHARS_MAX),
        }
    more = {"host.name": end.node, "process.exit.code": end.exit_code}
    return {"status": status, "attributes": _attributes({**about, **more})}


def _attributes(values: Mapping[str, Value | None]) -> list[Map]:
    def typed(value: Value) -> Map:
        if isinstance(value, list):
            return {"arrayValue": {"values": list(map(typed, value))}}
        if isinstance(value, int):
            return {"intValue": str(value)}
        return {"stringValue": clip(printable(value), VALUE_CHARS_MAX)}

    return [{"key": key, "value": typed(v)} for key, v in values.items() if v is not None]


class Endpoint:
    """An OTLP/HTTP receiver. It is sent protobuf, which is all that some of them take."""

    def __init__(self, url: str, headers: str = "") -> None:
        """`headers` are in the form of `HEADERS_VARIABLE`: a=b,c=d."""
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
                raise ValueError
            secure = parts.scheme == "https"
            connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
            port = parts.port or connect.default_port
            self._connection = connect(parts.hostname, port, timeout=ANSWER_SECONDS_MAX)
        except (ValueError, http.client.InvalidURL):
            raise BywayError(
                "--endpoint takes an http or https URL with no user in it",
                f"write it like http://localhost:4318; credentials go in {HEADERS_VARIABLE}",
            ) from None
        self._name = parts.netloc
        self._path = parts.path if parts.path.strip("/") else "/v1/traces"
        self._path += f"?{parts.query}" if parts.query else ""
        pairs = (unquote(pair).partition("=") for pair in headers.split(",") if pair.strip())
        self._headers = {name.strip(): value.strip() for name, _, value in pairs}
        self._headers["Content-Type"] = _PROTOBUF

    def send(self, graph: Graph) -> int:
        """Gives the number of spans."""
        try:
            from google.protobuf.json_format import ParseDict
            from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
        except ImportError:
            raise BywayError(
                "sending OTLP needs the package opentelemetry-proto",
                "install Byway with its extra `otlp`, or write a file with --format otlp -o FILE",
            ) from None
        count = 0
        for request in _requests(graph, lambda id: base64.b64encode(bytes.fromhex(id)).decode()):
            message = ParseDict(request, service.ExportTraceServiceRequest())
            self._check(self._post(message.SerializeToString()))
            count += len(message.resource_spans[0].scope_spans[0].spans)
        return count

    def _post(self, body: bytes) -> bytes:
        hint = "check that it takes OTLP over HTTP, often on port 4318, and send again"
        try:
            with closing(self._connection) as connection:
                connection.request("POST", self._path, body, self._headers)
                answer = connection.getresponse()
                content = answer.read(ANSWER_BYTES_MAX)
        except (OSError, http.client.HTTPException) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise BywayError(
                f"cannot send to {self._name}: {clip(str(cause), 200)}", hint
            ) from None
        except ValueError:  # Its message would show the header, which may be a credential.
            raise BywayError(
                f"the URL or {HEADERS_VARIABLE} has a character that HTTP does not allow",
                "write headers like name=value,name=value",
            ) from None
        if not 200 <= answer.status < 300:
            raise BywayError(f"{self._name} answered {answer.status} {answer.reason}", hint)
        return content if answer.getheader("Content-Type") == _PROTOBUF else b""

    def _check(self, answer: bytes) -> None:
        """A receiver may answer 200 and still drop spans."""
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

        try:
            partial = service.ExportTraceServiceResponse.FromString(answer).partial_success
        except DecodeError:
            raise BywayError(f"{self._name} did not answer in OTLP", "check the URL") from None
        if partial.rejected_spans:
            why = clip(partial.error_message, 200)
            raise BywayError(
                f"{self._name} rejected {partial.rejected_spans:,} spans: {why}", "see its log"
            )
