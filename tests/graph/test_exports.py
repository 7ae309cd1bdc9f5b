"""Diagrams and traces, read by the programs that they are for."""

import hashlib
import http.server
import itertools
import json
import subprocess
import sys
import threading
import urllib.request
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from byway.graph import diagrams, otlp
from byway.graph.diagrams import render_dot, render_mermaid
from byway.graph.model import Graph
from byway.graph.otlp import Endpoint, render_otlp
from byway.graph.perfetto import render_perfetto
from byway.protocol.errors import BywayError
from byway.protocol.text import printable
from byway.protocol.tracing import span_id, trace_id, traceparent
from lab import Unavailable, require, wait_until

TOOLS = Path(__file__).parents[2] / ".venv/tools"  # scripts/readers installs them.
ODD_NAMES = [
    'a"] -> b; }\\',
    "\\N &amp; <b>x</b> #35;",
    "`**x**` $$y$$ fa:fa-user _z_",
    "1. end %%{init: {}}%%",
    "\x1b[2J\x9b\x7f\n\u202eé 漢",
    "style a:b#c; classDef",
]
OWN_SPAN = """import os, sys
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter(sys.argv[1])))
above = extract({"traceparent": os.environ["TRACEPARENT"]})
provider.get_tracer("job").start_span("own", above).end()"""


@pytest.fixture
def odd(story):
    root = story.begin("root")
    for number, name in enumerate(ODD_NAMES):
        task = story.begin(str(number), root, on="birch", name=name, argv=[name.encode()])
        story.end(task, "failed", on="birch", error=name)
    return story.graph()


@pytest.fixture
def wide(story):
    root = story.begin("root")
    for number in range(600):
        story.leaf(str(number), root, name="#" * 50)
    story.leaf("bad", story.leaf("above", root), "failed")
    return story.graph()


def drawn(graph):
    require("dot")
    source = "\n".join(render_dot(graph)).encode()
    done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    assert done.stderr == b""
    return [text.text for text in ElementTree.fromstring(done.stdout).iterfind(".//{*}text")]


def tool(path):
    if not (TOOLS / path).exists():
        raise Unavailable(f"{path} is not installed: run `scripts/readers`")
    return TOOLS / path


def test_graphviz_draws_names_as_they_are(odd):
    assert {printable(name) for name in ODD_NAMES} <= set(drawn(odd))


def test_a_large_diagram_keeps_the_failure_and_counts_the_rest(wide, monkeypatch):
    monkeypatch.setattr(diagrams, "DOT_TASKS_MAX", 10)
    assert {"root", "above", "bad", "593 more tasks"} <= set(drawn(wide))
    assert len(list(render_dot(wide, unfold=True))) > 1200
    assert len("\n".join(render_mermaid(wide))) < diagrams.MERMAID_CHARS_MAX


def test_a_file_leads_from_its_maker_to_its_taker(node):
    script = """delegate --name make --fetch table -- sh -c 'echo rows > table'
        delegate --name use --send table -- delegate --name inherit -- true
        delegate --name later --fetch copy -- sh -c 'echo rows > copy'"""
    node.delegate("--", "sh", "-ec", script)
    require("dot")
    source = node.gather("last", "--format", "dot").stdout
    laid = json.loads(subprocess.check_output(["dot", "-Tjson0"], input=source))
    names = [box["label"].partition("\\n")[0] for box in laid["objects"]]
    lines = [(names[line["tail"]], names[line["head"]]) for line in laid["edges"]]
    expected = [("make", "table"), ("later", "table"), ("table", "use")]
    assert sorted(line for line in lines if "table" in line) == sorted(expected)

    table = hashlib.sha256(b"rows\n").hexdigest() + "  table"
    events = json.loads(node.gather("last", "--format", "perfetto").stdout)["traceEvents"]
    slices = {event["name"]: event for event in events if event.get("cat") == "succeeded"}
    assert slices["make"]["args"]["made"] == slices["use"]["args"]["took"] == [table]
    ends = [
        (flow["ph"], name)
        for flow in events
        for name, one in slices.items()
        if flow.get("cat") == "file" and flow["tid"] == one["tid"]
        if one["ts"] <= flow["ts"] < one["ts"] + one["dur"]
    ]
    assert ends == [("s", "make"), ("f", "use"), ("s", "make"), ("f", "inherit")]

    request = json.loads(node.gather("last", "--format", "otlp").stdout)
    spans = {span["name"]: span for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]}
    (link,) = spans["use"]["links"]
    assert link["spanId"] == span_id(slices["make"]["args"]["task"], 1)
    took = {
        "key": "byway.files.took",
        "value": {"arrayValue": {"values": [{"stringValue": table}]}},
    }
    assert took in spans["use"]["attributes"]


def test_of_many_files_a_trace_names_first_those_that_were_passed_on(node):
    script = """delegate --name make --fetch '*' -- sh -c 'for n in $(seq 20); do echo $n >$n; done'
        delegate --name use --send 9 -- true"""
    node.delegate("--", "sh", "-ec", script)
    events = json.loads(node.gather("last", "--format", "perfetto").stdout)["traceEvents"]
    (made,) = [event["args"]["made"] for event in events if "made" in event.get("args", {})]
    assert (made[0].split()[1], made[8:]) == ("9", ["… 12 more"])


def test_each_attempt_is_told_its_own_span_unless_it_is_given_another(node):
    script = """echo $TRACEPARENT >> "$0"; [ $BYWAY_ATTEMPT = 2 ] || exit 1
        delegate -- printenv TRACEPARENT >> "$0"
        delegate --env TRACEPARENT=mine -- printenv TRACEPARENT"""
    done = node.delegate("--retries", "1", "--", "sh", "-c", script, node.cwd / "told")
    assert done.stdout == b"mine\n"
    request = json.loads(node.gather("last", "--format", "otlp").stdout)
    spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    attempts = [f"00-{s['traceId']}-{s['spanId']}-01" for s in spans if "attempt" in s["name"]]
    assert (node.cwd / "told").read_text().split() == attempts[:3]


@pytest.mark.parametrize("form", ["tree", "json", "html", "dot", "mermaid", "perfetto", "otlp"])
def test_no_format_lets_a_control_character_out(story, odd, form):
    done = story.gather(story.run, "--format", form, "--from", "ash", "birch", check=True)
    assert done.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize("form", ["tree", "html", "dot", "mermaid", "perfetto"])
def test_items_that_share_a_name_are_told_apart(story, form):
    root = story.begin("root")
    for item, name in ("unit", "tests"), ("api", "tests"), ("docs", "check docs"):
        story.leaf(item, root, name=name, item=item.encode())
    done = story.gather(story.run, "--format", form, "--from", "ash", check=True)
    shown = done.stdout.replace("#58;", ":")
    assert "tests: unit" in shown and "tests: api" in shown and "docs: docs" not in shown


@pytest.mark.heavy
@pytest.mark.parametrize("run", ["odd", "wide"])
def test_mermaid_parses_its_file_and_draws_names_as_they_are(request, browser, run):
    source = "\n".join(render_mermaid(request.getfixturevalue(run)))
    with browser.new_page() as page:
        page.add_script_tag(path=tool("node_modules/mermaid/dist/mermaid.min.js"))
        draw = """async (source) => {
            await mermaid.parse(source);
            document.body.innerHTML = (await mermaid.render("drawing", source)).svg;
        }"""
        page.evaluate(draw, source)
        labels = ["".join(text.split()) for text in page.locator("g.node").all_text_contents()]
    for name in ODD_NAMES if run == "odd" else ["bad"]:  # Lines are wrapped, so spaces may go.
        assert any(label.startswith(printable(name).replace(" ", "")) for label in labels), labels


def test_perfetto_gets_no_overlap_on_a_track_and_flows_that_land_in_slices(story):
    root = story.begin("root")
    early, late = story.begin("early", root), story.begin("late", root)
    for task in early, late, root:
        story.end(task)
    events = json.loads(b"".join(render_perfetto(story.graph())))["traceEvents"]
    tracks = {}
    for event in events:
        if event["ph"] == "X":
            tracks.setdefault(event["tid"], []).append((event["ts"], event["ts"] + event["dur"]))
    assert len(tracks) == 4
    for slices in tracks.values():
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(slices)))
    flows = [event for event in events if event["ph"] in "sf"]
    assert len(flows) == 4
    assert all(any(a <= flow["ts"] < b for a, b in tracks[flow["tid"]]) for flow in flows)


def spans_in_file(graph):
    requests = map(json.loads, render_otlp(graph))
    return [
        s for request in requests for s in request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]


def test_spans_follow_the_tree_and_an_attempt_is_what_traceparent_names(story):
    story.spread()
    graph = story.graph()
    spans = {span["spanId"]: span for span in spans_in_file(graph)}
    assert len(spans) == 8
    for task in graph.tasks():
        (attempt,) = graph.attempts()[task.id]
        _, trace, named, _ = traceparent(graph.run, task.id, 1).split("-")
        own = spans[spans[named]["parentSpanId"]]
        assert (spans[named]["traceId"], len(trace), len(named)) == (trace, 32, 16)
        assert int(spans[named]["endTimeUnixNano"]) == attempt.ended * 10**9
        assert own["parentSpanId"] == (span_id(task.parent) if task.parent else "")
        assert (own["name"], own["status"]["code"]) == (task.name, 2 if task.wrong else 1)


@pytest.fixture
def receiver(isolated):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.got.append((self.path, self.headers["Key"], body))
            self.send_response(server.status)
            self.send_header("Content-Type", "application/x-protobuf")
            self.end_headers()
            self.wfile.write(server.answer)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.answer = [], 200, b""
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_endpoint_is_sent_the_same_spans_in_parts(story, receiver, monkeypatch):
    monkeypatch.setattr(otlp, "SPANS_AT_ONCE_MAX", 5)
    story.spread()
    assert Endpoint(receiver.url, "Key=a%20b").send(graph := story.graph()) == 8
    assert [(path, key) for path, key, _ in receiver.got] == [("/v1/traces", "a b")] * 2
    requests = [service.ExportTraceServiceRequest.FromString(body) for *_, body in receiver.got]
    sent = [s for request in requests for s in request.resource_spans[0].scope_spans[0].spans]
    assert [(span.span_id.hex(), span.parent_span_id.hex()) for span in sent] == [
        (span["spanId"], span["parentSpanId"]) for span in spans_in_file(graph)
    ]


def test_what_an_endpoint_does_not_take_is_an_error(story, receiver):
    def complaint(url, headers=""):
        with pytest.raises(BywayError) as raised:
            Endpoint(url, headers).send(story.graph())
        return raised.value.message

    story.spread()
    assert "http or https URL" in complaint("localhost:4318")
    assert "hush" not in complaint(receiver.url, "Key=hush%0Ab")
    partial = {"rejected_spans": 3, "error_message": "too old"}
    answer = service.ExportTraceServiceResponse(partial_success=partial)
    receiver.answer = answer.SerializeToString()
    assert "rejected 3 spans: too old" in complaint(receiver.url)
    receiver.status = 401
    assert "answered 401" in complaint(receiver.url)


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_phoenix_returns_the_same_parents_and_times(isolated, node, tmp_path):
    script = """delegate --fetch told -- sh -c 'echo $TRACEPARENT > told'
        delegate --send told -- delegate -- cat told; ! delegate --retries 1 -- false"""
    told = node.delegate("--", "sh", "-c", script).stdout.decode().strip()
    node.gather("last", "-o", "run.db")
    graph = Graph.open(str(node.cwd / "run.db"))
    url = "http://127.0.0.1:6006"

    def returned():
        try:
            with urllib.request.urlopen(f"{url}/v1/projects/default/spans") as answer:
                return json.load(answer)
        except OSError:
            return None

    def nanoseconds(text):
        return str(round(datetime.fromisoformat(text).timestamp() * 1e6) * 1000)

    env = {"HOME": str(tmp_path), "PHOENIX_HOST": "127.0.0.1", "PHOENIX_TELEMETRY_ENABLED": "false"}
    argv = [tool("phoenix/bin/python"), "-m", "phoenix.server.main", "serve"]
    with subprocess.Popen(argv, env=env, cwd=tmp_path) as phoenix:
        try:
            wait_until(lambda: phoenix.poll() is not None or returned(), timeout=600, interval=1)
            assert phoenix.poll() is None
            gather = Path(sys.executable).with_name("gather")
            subprocess.run([gather, graph.path, "--endpoint", url], check=True)
            own = [tool("phoenix/bin/python"), "-c", OWN_SPAN, f"{url}/v1/traces"]
            subprocess.run(own, env={"TRACEPARENT": told}, check=True)
            wait_until(lambda: len(returned()["data"]) == 12)
            spans = returned()["data"]
        finally:
            phoenix.kill()
    assert {span["context"]["trace_id"] for span in spans} == {trace_id(graph.run)}
    (own,) = [span for span in spans if span["name"] == "own"]
    spans.remove(own)
    assert own["parent_id"] == span_id(list(graph.tasks())[1].id, 1)
    assert {
        span["context"]["span_id"]: (
            span["parent_id"] or "",
            nanoseconds(span["start_time"]),
            nanoseconds(span["end_time"]),
        )
        for span in spans
    } == {
        span["spanId"]: (span["parentSpanId"], span["startTimeUnixNano"], span["endTimeUnixNano"])
        for span in spans_in_file(graph)
    }
