"""The manual's `console` blocks are run, and its generated parts are held against the code.

To write the generated parts anew, run this file: `.venv/bin/python tests/test_docs.py`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from byway.cli.main import build_parser
from byway.daemon.core.lifecycle import NEXT

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
SEPARATOR = "--- next command ---"


def reference():
    (commands,) = build_parser()._subparsers._group_actions
    lines = ["# Reference", "", "Generated from each command's `--help`."]
    for command in ["delegate", "gather", *(f"byway {name}" for name in commands.choices)]:
        program, *words = command.split()
        argv = [Path(sys.executable).with_name(program), *words, "--help"]
        text = subprocess.check_output(argv, text=True, env=os.environ | {"COLUMNS": "100"})
        lines += ["", f"## {command}", "", "```", text.rstrip(), "```"]
    return "\n".join(lines) + "\n"


def design():
    arrows = [
        f"    {phase.name.lower()} --> {following.name.lower()}"
        for phase, followers in NEXT.items()
        for following in followers
    ]
    diagram = "\n".join(["```mermaid", "stateDiagram-v2", *arrows, "```"])
    text = (ROOT / "docs/design.md").read_text()
    return re.sub(r"(?s)(<!-- phases -->\n).*(<!-- /phases -->)", rf"\1{diagram}\n\2", text)


def test_the_reference_is_current():
    if sys.version_info >= (3, 13):
        pytest.skip("argparse lays out its help differently from Python 3.13 on")
    assert (ROOT / "docs/reference.md").read_text() == reference()


def test_the_diagram_of_phases_is_current():
    assert (ROOT / "docs/design.md").read_text() == design()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CONSOLE.search(page.read_text())],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_commands_print_what_is_shown(host, page):
    from lab import require

    session = "".join(CONSOLE.findall(page.read_text()))
    if "jq " in session:
        require("jq")
    steps = [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", session)[1:]]
    script = "".join(f"{command}\necho '{SEPARATOR}'\n" for command, _ in steps)
    outputs = host.run(["bash", "-c", script]).stdout.decode().split(f"{SEPARATOR}\n")[:-1]
    for (command, shown), output in zip(steps, outputs, strict=True):
        pattern = ".+".join(map(re.escape, shown.split("…")))
        assert re.fullmatch(pattern, output, re.DOTALL), f"{command} printed {output!r}"


def test_every_field_of_a_gathered_run_is_described(node):
    node.byway("approve", node.detach("--ask", "Go?", "--", "byway", "checkpoint", "-m", "why"))
    node.byway("wait", "last")
    graph = node.json("gather", "last")
    rows = [row for rows in graph.values() if isinstance(rows, list) for row in rows]
    section = (ROOT / "docs/graphs.md").read_text().split("### JSON")[1].split("###")[0]
    assert [field for field in set(graph).union(*rows) if f"`{field}`" not in section] == []


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_anchors_name_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        assert anchor in anchors(page.parent / path if path else page), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


if __name__ == "__main__":
    (ROOT / "docs/reference.md").write_text(reference())
    (ROOT / "docs/design.md").write_text(design())
