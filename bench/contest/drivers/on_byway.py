"""Byway. An argument names the node that runs the tasks, if that is not this one."""

import subprocess
import sys

from on_shell import each, once
from serving import halves, serve

import byway


@byway.task
def echo(number):
    return number


@byway.task
def tree(size):
    return 1 + sum(child.result() for child in [tree.delegate(half) for half in halves(size)])


def main(node=None):
    placed = echo.options(on=node) if node else echo
    delegate = ["delegate", *(["--on", node] if node else [])]
    serve(
        commands=lambda size: each([*delegate, "--each", "--", "/bin/true"], range(size)),
        naps=lambda size: each([*delegate, "--each", "--", "sleep"], [0.1] * size),
        command=lambda size: once([*delegate, "--", "true"]),
        calls=lambda size: placed.map(range(size)),
        call=lambda size: placed.delegate(size).result(),
        tree=lambda size: tree.delegate(size).result(),
        agent=lambda size: subprocess.check_output([*delegate, "--agent", "Say done."]),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
