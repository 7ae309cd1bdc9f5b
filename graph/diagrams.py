"""A gathered run in the languages of Graphviz and Mermaid. In both, a task's text stays text."""

import re
from collections.abc import Iterator

from byway.graph.model import Graph
from byway.graph.sketch import Look, Sketch

DOT_TASKS_MAX = 1000
MERMAID_TASKS_MAX = 100  # By default it draws no more than 500 lines, or 50,000 characters.
MERMAID_CHARS_MAX = 50_000

_FILLS_AND_BORDERS: dict[Look, tuple[str, str]] = {
    "good": ("#e3f4ea", "#2f8f5b"),
    "open": ("#fdf3d9", "#b7791f"),
    "wrong": ("#fde5e3", "#cf3b30"),
    "file": ("#e8eefc", "#5674c4"),
    "note": ("#f3f4f6", "#8a919c"),
}
_INK = "#1b1f24"
_DOT_STROKES = {"child": "solid", "file": "dashed", "message": "dotted"}
_MERMAID_STROKES = {"child": "-->", "file": "-.->", "message": "-.->"}
# Mermaid reads Markdown, HTML, icons and formulas in a label, so of ASCII's punctuation only
# commas, slashes and decimal points are left as they are.
_MERMAID_SPECIAL = re.compile(r"(?!(?<=\d)\.\d)[!-+\-.:-@\[-`{-~]")


def render_dot(graph: Graph, *, unfold: bool = False) -> Iterator[str]:
    sketch = Sketch(graph, None if unfold else DOT_TASKS_MAX)
    yield "digraph run {"
    yield "  rankdir=LR"
    yield '  node [shape=box style="filled,rounded" fontname=Helvetica fontsize=11]'
    yield '  edge [color="#8a919c" fontname=Helvetica fontsize=10]'
    for box in sketch.boxes.values():
        fill, border = _FILLS_AND_BORDERS[box.look]
        label = r"\n".join(map(_dot_text, box.lines))
        shape = " shape=note style=filled" if box.look == "file" else ""
        yield f'  {box.id} [label="{label}" fillcolor="{fill}" color="{border}"{shape}]'
    for line in sketch.lines:
        label = f' label="{_dot_text(line.label)}" constraint=false' if line.label else ""
        yield f"  {line.start} -> {line.end} [style={_DOT_STROKES[line.stroke]}{label}]"
    yield "}"


def _dot_text(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def render_mermaid(graph: Graph, *, unfold: bool = False) -> list[str]:
    tasks_max = MERMAID_TASKS_MAX
    lines = list(_mermaid(Sketch(graph, None if unfold else tasks_max)))
    while not unfold and tasks_max and sum(len(line) + 1 for line in lines) > MERMAID_CHARS_MAX:
        tasks_max //= 2
        lines = list(_mermaid(Sketch(graph, tasks_max)))
    return lines


def _mermaid(sketch: Sketch) -> Iterator[str]:
    yield "flowchart LR"
    for box in sketch.boxes.values():
        label = "<br>".join(map(_mermaid_text, box.lines))
        shape = f'[/"{label}"/]' if box.look == "file" else f'("{label}")'
        yield f"  {box.id}{shape}:::{box.look}"
    for line in sketch.lines:
        label = f'|"{_mermaid_text(line.label)}"|' if line.label else ""
        yield f"  {line.start} {_MERMAID_STROKES[line.stroke]}{label} {line.end}"
    for look, (fill, border) in _FILLS_AND_BORDERS.items():
        yield f"  classDef {look} fill:{fill},stroke:{border},color:{_INK}"


def _mermaid_text(text: str) -> str:
    return _MERMAID_SPECIAL.sub(lambda match: f"#{ord(match[0])};", text)
