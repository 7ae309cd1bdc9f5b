"""`byway policy check` and `report`."""

import datetime
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import Any

from byway.cli.parsing import Commands, add_command, add_group, add_json
from byway.cli.terminal import print_json, print_table, remark
from byway.client.calls import exchange, on_every_node
from byway.files.home import Home, find_home
from byway.protocol.facts import facts_of
from byway.protocol.ids import short
from byway.protocol.policy import Expect, Policy, Rule, decide
from byway.protocol.queries import ReadRules, Rules
from byway.protocol.requests import Ask
from byway.protocol.text import clip

NAME_CHARS_MAX = 60


def register(commands: Commands) -> None:
    summary = "try a policy file, and see which rules earn their place"
    actions = add_group(commands, "policy", summary)
    parser = add_command(actions, "check", check, "validate a file, or try it on a past run")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("run", metavar="RUN", nargs="?", help="an id, `last`, or a gathered file")
    add_json(parser)
    parser = add_command(actions, "report", report, "show how often each rule has applied")
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help="instead of the nodes' own policies"
    )
    add_json(parser)


def _read(path: str) -> Policy:
    from byway.files.policy import read_policy

    return read_policy(path)


def _is_due(entry: Rule | Expect) -> bool:
    return "" < entry.review_after < datetime.date.today().isoformat()


def _warnings(policy: Policy, folder: str) -> Iterator[str]:
    from byway.files.policy import hidden_scripts, sandboxes_all
    from byway.files.visible import CHECKS_FOLDER

    sandboxed = sandboxes_all(policy)
    for rule in policy.rules:
        guards = rule.then in ("ask", "deny")
        if "secret" in rule.globs and guards and not sandboxed:
            yield (
                f"{rule.source} guards a secret, but a task outside the sandbox can read its file; "
                'add a rule with only `then = "sandbox"`'
            )
        for glob in rule.globs.get("command", ()) if guards else ():
            if not glob.startswith("!") and "*" not in glob:
                yield f'{rule.source} matches `{glob}` with nothing after it; try "{glob}*"'
        yield from (f"{rule.source} names {fault}" for fault in _faults_of(rule.check, folder))
        for script in hidden_scripts(rule) if sandboxed else ():
            yield (
                f"{rule.source} names {script}, which a sandbox cannot read if this is a node's "
                f"own policy; move it into ./{CHECKS_FOLDER}/"
            )
    entries: list[Rule | Expect] = [*policy.rules, *policy.expects]
    for entry in filter(_is_due, entries):
        yield f"{entry.source} was to be reviewed after {entry.review_after}"


def _faults_of(checker: list[str], folder: str) -> Iterator[str]:
    for index, word in enumerate(checker):
        path = os.path.join(folder, word)
        if not word.startswith("./"):
            if os.path.isfile(path) and not os.path.isabs(word):
                yield f"{word}, which would not be the file beside the policy; write ./{word}"
        elif not os.path.exists(path):
            apart = "; give each argument as an item of its own" if " " in word else ""
            yield f"{word}, which is not beside the policy{apart}"
        elif index == 0 and not os.access(path, os.X_OK):
            yield f"{word}, which is not executable; run `chmod +x` on it"


def _decisions(policy: Policy, run: str) -> Iterator[dict[str, Any]]:
    from byway.graph.locate import gather

    graph = gather(find_home(), run)
    for gap in graph.gaps:
        remark(f"gap: {gap.detail}")
    for row in graph.tasks():
        if (task := row.defined()) and task.spec.has_process and not task.checking:
            rules = decide([policy], facts_of(task))
            for rule in rules[:1] if rules and rules[0].then == "deny" else rules:
                yield {"task": task.id, "name": task.name, **_described(rule)}


def _described(rule: Rule) -> dict[str, Any]:
    return {"then": rule.then, "rule": rule.text, "why": rule.why, "source": rule.source}


def check(options: Namespace) -> int:
    policy = _read(options.file)
    warnings = list(_warnings(policy, os.path.dirname(options.file)))
    decisions = list(_decisions(policy, options.run)) if options.run else []
    if options.json:
        rules = [_described(rule) for rule in policy.rules]
        counts = {"rules": rules, "expectations": len(policy.expects)}
        print_json({**counts, "warnings": warnings, "decisions": decisions})
        return 0
    if decisions:
        rows = [
            [short(one["task"]), one["then"], one["source"], clip(one["name"], NAME_CHARS_MAX)]
            for one in decisions
        ]
        print_table([["TASK", "THEN", "RULE", "NAME"], *rows])
    elif options.run:
        remark("no rule would have applied to any task of that run")
    else:
        print_table([["RULE", "", "WHY"], *([r.source, r.text, r.why] for r in policy.rules)])
    for warning in warnings:
        remark(f"warning: {warning}")
    remark(f"{options.file} is valid")
    return 0


def _ask_all(home: Home, rules: list[str]) -> dict[str, Rules]:
    answers = on_every_node(
        home, lambda line, peer: exchange(line, Ask(peer.id, ReadRules(rules)), Rules)
    )
    if away := [peer.name for peer, answer in answers if answer is None]:
        remark(f"not seen: {', '.join(away)}")
    return {peer.name: answer for peer, answer in answers if answer}


def report(options: Namespace) -> int:
    own = _read(options.file).rules if options.file else []
    answers = _ask_all(find_home(), [rule.id for rule in own])
    rules, fired = {rule.id: rule for rule in own}, Counter[str]()
    nodes: dict[str, list[str]] = {}
    for name, answer in answers.items():
        fired.update(answer.fired)
        for rule in answer.rules:
            nodes.setdefault(rule.id, []).append(name)
            if not options.file:
                rules.setdefault(rule.id, rule)
    reports = [
        {
            **_described(rule),
            "nodes": nodes.get(key, []),
            "fired": fired[key],
            "review_after": rule.review_after or None,
            "past_review": _is_due(rule),
        }
        for key, rule in rules.items()
    ]
    if options.json:
        print_json(reports)
    elif not reports:
        remark("no node has a policy", "name a file to see how its rules did under --policy")
    else:
        rows = [["FIRED", "RULE", "", "NODES", "REVIEW"]]
        for one in reports:
            review = f"{one['review_after'] or ''}{' (past)' * one['past_review']}"
            times = str(one["fired"] or "never")
            rows.append([times, one["source"], one["rule"], ",".join(one["nodes"]), review])
        print_table(rows)
    return 0
