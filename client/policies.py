"""`--policy`: the file is read here and now, and travels with the task, with its checkers."""

import os
from typing import Any

import msgspec

from byway.client.bulk import send_tree
from byway.client.session import Session
from byway.files.policy import read_policy
from byway.files.scan import scan_sent


def send_policies(session: Session, paths: list[str]) -> list[Any]:
    policies = [read_policy(path) for path in paths]
    for path, policy in zip(paths, policies, strict=True):
        for rule in policy.rules:
            if scripts := [word for word in rule.check if word.startswith("./")]:
                folder = os.path.dirname(os.path.abspath(path))
                rule.files = send_tree(session, scan_sent(folder, scripts))
    return list(msgspec.to_builtins(policies, builtin_types=[bytes]))
