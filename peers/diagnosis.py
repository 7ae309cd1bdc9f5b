"""Turns a survey of the network into findings, each with its likely cause and the fix. No I/O."""

from collections.abc import Iterator

from byway.files.config import split_address
from byway.peers.addresses import is_loopback
from byway.peers.handshake import Mismatch
from byway.peers.interfaces import Interface, absent, for_discovery
from byway.peers.probes import Probe
from byway.peers.revocations import Revoked
from byway.peers.survey import Sighting, Survey
from byway.peers.tunnels import is_tunnel
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.growth import BORROWED
from byway.protocol.ids import short
from byway.protocol.operating import Finding
from byway.protocol.text import format_duration, plural
from byway.protocol.versions import RELEASE

SKEW_SECONDS_MAX = 10.0
REFUSED = "Connection refused"
CARRIERS = {"multicast": ("beacon", "UDP port 7477"), "mdns": ("mDNS answer", "UDP port 5353")}


def diagnose(survey: Survey) -> Iterator[Finding]:
    identity = survey.identity
    if verdict := survey.revocations.verdict(identity.id):
        yield _failure("certificate", verdict)
        return
    known = survey.revocations.known.values()
    names = [each.name or short(each.node) for each in known if each.why != BORROWED]
    borrowed = [plural(len(known) - len(names), "borrowed node")] if len(known) > len(names) else []
    revoked = ", ".join(names + borrowed)
    member = f"{identity.name} is a member of cluster {short(identity.cluster or '')}"
    yield Finding("certificate", "ok", member + (f"; revoked: {revoked}" if revoked else ""))
    yield judge_interfaces(survey.interfaces, survey.outlook.config.interfaces)
    for source in CARRIERS:
        yield _discovery(survey, source)
    nodes = sorted(survey.nodes.values(), key=lambda node: node.name)
    yield from _own_port(survey, nodes)
    for probe in survey.configured:
        if probe.error:
            yield _fault(probe.address, probe.address, probe.error, is_up=False)
    if not nodes:
        fix = "if there is one, multicast does not pass: give its address with --peer"
        yield Finding("port", "warn", "no other member is known, or was heard", fix)
    for node in nodes:
        yield _port(survey, node)
    yield from _versions_and_clocks(nodes)


def judge_interfaces(interfaces: list[Interface], names: list[str]) -> Finding:
    if missing := absent(names, interfaces):
        fix = "bring it up, or change --interface or `interfaces` in config.toml"
        return Finding("interfaces", "fail", f"{', '.join(missing)} has no address", fix)
    live = [each for each in interfaces if each.carrier and (names or not is_loopback(each.ip))]
    if not live:
        return Finding("interfaces", "warn", "none but loopback is up", "connect to the network")
    return Finding("interfaces", "ok", ", ".join(f"{each.name} {each.ip}" for each in live))


def _failure(check: str, error: BywayError, node: str = "") -> Finding:
    return Finding(check, "fail", error.message, error.hint, node)


def _discovery(survey: Survey, source: str) -> Finding:
    what, port = CARRIERS[source]
    without = "or do without: `--discovery none --peer HOST`, naming any one member"
    if source not in survey.outlook.config.discovery:
        return Finding(source, "ok", "switched off")
    if not for_discovery(survey.interfaces):
        return Finding(source, "warn", "no interface carries multicast", "use --peer HOST")
    unheard = survey.unheard(source)
    if survey.identity.id in unheard:
        cause = f"not even this node's own {what} arrives: a firewall here blocks multicast"
        return Finding(source, "fail", cause, f"allow {port} on this host, {without}")
    if unheard:
        names = ", ".join(sorted(survey.nodes[node_id].name for node_id in unheard))
        cause = (
            f"no {what} arrives from {names}, up on the same network: "
            "multicast is dropped by a switch, Wi-Fi, a VPN or a firewall"
        )
        return Finding(source, "fail", cause, f"let multicast to {port} pass, {without}")
    heard = sorted(node.name for node in survey.nodes.values() if node.id in survey.heard[source])
    return Finding(source, "ok", f"hears {', '.join(heard) or 'no other member'}")


def _own_port(survey: Survey, nodes: list[Sighting]) -> Iterator[Finding]:
    echoes = {}
    for node in nodes:
        if found := [probe.echo for probe in node.probes if probe.echo and probe.echo.address]:
            echoes[node.name] = found[0]
    is_up, me = survey.outlook.links is not None, survey.identity.name
    # With no daemon, a refusal shows that the way is open.
    harmless = ("",) if is_up else ("", REFUSED)
    if blocked := {name: echo for name, echo in echoes.items() if echo.problem not in harmless}:
        echo = next(iter(blocked.values()))
        cause = (
            f"{', '.join(blocked)} cannot connect to this node at {echo.address} ({echo.problem}): "
            "a firewall blocks the port, so it links only by dialling out"
        )
        fix = f"allow TCP port {split_address(echo.address)[1]} on this host"
        yield Finding("port", "fail", cause, fix, me)
    elif echoes and is_up:
        yield Finding("port", "ok", f"{', '.join(echoes)} can connect to this node", node=me)


def _port(survey: Survey, node: Sighting) -> Finding:
    name, report = node.name, node.report
    good = [each for each in node.probes if each.hello and each.hello.member.id == node.id]
    if not node.probes:
        if node.hello:
            return Finding("port", "ok", f"{name} is linked through an ssh tunnel", node=name)
        return Finding("port", "warn", f"no address of {name} is known", "use --peer HOST", name)
    first = node.probes[0]
    if good:
        detail = f"{name} answers at {good[0].address}, with a good certificate"
        if first.error and not is_tunnel(good[0].address):
            detail += f", but not at {first.address} ({first.error})"
            return Finding("port", "warn", detail, "look for a firewall or a missing route", name)
        return Finding("port", "ok", detail, node=name)
    telling = next((each for each in node.probes if _is_telling(each)), first)
    if telling.error is None:
        assert telling.hello
        detail = f"{telling.hello.member.name} now has {name}'s address, {telling.address}"
        return Finding("port", "fail", detail, f"start {name}, or `byway revoke {name}`", name)
    is_up = bool(node.hello or (report and report.through) or node.id in survey.heard["multicast"])
    if report and report.state == "left" and not is_up and not _is_telling(telling):
        return Finding("port", "warn", f"{name} was stopped", "run `byway up` there", name)
    return _fault(name, telling.address, telling.error, is_up=is_up)


def _is_telling(probe: Probe) -> bool:
    """Whether something was there."""
    return probe.error is not None and not isinstance(probe.error, Unreachable)


def _fault(name: str, address: str, error: BywayError, *, is_up: bool) -> Finding:
    where = address if name == address else f"{name} at {address}"
    if isinstance(error, Mismatch):
        return _failure("version", error, error.member.name)
    if isinstance(error, Revoked) or "certificate" in error.message or "TLS" in error.message:
        fix = error.hint or "no member is there: correct the address, or have that node join"
        return Finding("certificate", "fail", f"{where}: {error}", fix, name)
    if is_tunnel(address) or not isinstance(error, Unreachable):
        fix = error.hint or "run `byway doctor` there"
        return Finding("port", "fail", f"{where}: {error}", fix, name)
    allow = f"allow TCP port {split_address(address)[1]} there"
    if is_up:
        cause, fix = "it is up, so a firewall blocks the port", allow
    elif error.message == REFUSED:
        cause, fix = "its daemon is down, or a firewall rejects the port", f"start it, or {allow}"
    else:
        cause = "it is off or has moved, or a firewall blocks the port"
        fix = f"start it or {allow}; if it is gone for good, see `byway revoke`"
    return Finding("port", "fail", f"cannot connect to {where} ({error}): {cause}", fix, name)


def _versions_and_clocks(nodes: list[Sighting]) -> Iterator[Finding]:
    hellos = {node.name: node.hello for node in nodes if node.hello}
    versions = [
        Finding(
            "version",
            "warn",
            f"{name} runs Byway {hello.release} and this node {RELEASE}; "
            f"they share protocol {hello.protocol}",
            "upgrade the older one",
            name,
        )
        for name, hello in hellos.items()
        if hello.release != RELEASE
    ]
    clocks = [
        Finding(
            "clock",
            "warn",
            f"the clock of {name} is {format_duration(abs(hello.ahead))} "
            f"{'ahead of' if hello.ahead > 0 else 'behind'} this one's",
            "run NTP on both; tasks do not depend on it, but the times in graphs mislead",
            name,
        )
        for name, hello in hellos.items()
        if SKEW_SECONDS_MAX < abs(hello.ahead) < float("inf")
    ]
    if hellos:
        yield from versions or [Finding("version", "ok", f"all that answered run Byway {RELEASE}")]
        yield from clocks or [Finding("clock", "ok", f"all are within {SKEW_SECONDS_MAX:g}s")]
    for node in nodes:  # A node that accepts no connections shows its version only by dialling.
        mismatched = any(isinstance(probe.error, Mismatch) for probe in node.probes)
        if node.report and node.report.problem and not (mismatched or node.hello):
            yield Finding("version", "fail", node.report.problem, node=node.name)
