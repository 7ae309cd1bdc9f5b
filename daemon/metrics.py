"""The node's figures for Prometheus. They are counts, and say nothing of any one task."""

from collections import Counter
from collections.abc import Callable, Iterable

import trio
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from byway.daemon.engine import Engine
from byway.daemon.office import Office
from byway.protocol.errors import BywayError
from byway.protocol.tasks import State

PEER_STATES = ("alive", "suspect", "dead", "left")


class _OnTheLoop(Collector):
    """The library serves from threads, and the core may be read only between its steps."""

    def __init__(self, measure: Callable[[], list[Metric]]) -> None:
        self._measure = measure
        self._token = trio.lowlevel.current_trio_token()

    def collect(self) -> Iterable[Metric]:
        return trio.from_thread.run_sync(self._measure, trio_token=self._token)


def serve_metrics(address: tuple[str, int], engine: Engine, office: Office) -> None:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_OnTheLoop(lambda: _measure(engine, office)))
    try:
        start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise BywayError(
            f"cannot serve metrics on {address[0]}:{address[1]}: {error.strerror}",
            "change `metrics` in config.toml",
        ) from None


def _measure(engine: Engine, office: Office) -> list[Metric]:
    node, context = office.status(), engine.node.context
    gauges = {
        "slots": (node.slots, "Slots of this node."),
        "slots_free": (node.free, "Slots that a new task could have."),
        "attempts_running": (node.running, "Attempts on this node."),
        "tasks_queued": (node.queued, "Tasks of this owner that wait for a node."),
        "tasks_open": (len(context.tables.tasks.open), "Tasks of this owner that have not ended."),
        "outbox_messages": (len(context.tables.outbox.open), "Messages not yet acknowledged."),
        "drained": (node.drained, "1 if the node is drained."),
        "disk_full": (node.disk != "ok", "1 if the node refuses work for lack of room."),
    }
    info = GaugeMetricFamily("byway_info", "Always 1.", labels=["node", "version"])
    info.add_metric([node.name, node.version], 1)
    peers = GaugeMetricFamily("byway_peers", "Other members, by state.", labels=["state"])
    states = Counter[str](peer.state for peer in office.roster()[1:])
    for state in dict.fromkeys([*PEER_STATES, *states]):
        peers.add_metric([state], states[state])
    ended = CounterMetricFamily("byway_tasks_ended", "Tasks of this owner.", labels=["state"])
    for state in State:
        if state.final:
            ended.add_metric([state], context.settled[state])
    plain = (GaugeMetricFamily(f"byway_{name}", text, n) for name, (n, text) in gauges.items())
    return [info, *plain, peers, ended]
