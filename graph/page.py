"""A gathered run as one HTML file that needs nothing else: the files in viewer/, and its data.

The data is JSON in which no tag can appear, and the page's policy lets it run only its own script
and fetch nothing.
"""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from string import Template

from byway.graph.document import ascii_json
from byway.graph.exhibit import Exhibit
from byway.graph.model import Graph
from byway.protocol.errors import BywayError

TASKS_MAX = 500_000  # Browsers cannot scroll a list that is much longer.

_STYLES = ("base", "tree", "panel", "page")
_SCRIPTS = ("base", "run", "timeline", "tree", "overview", "details", "main")


def _asset(name: str) -> str:
    return files("byway.graph").joinpath("viewer", name).read_text(encoding="utf-8")


def _embedded(value: object) -> str:
    return ascii_json(value).replace(b"<", rb"\u003c").decode()


def _permit(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def render_page(graph: Graph) -> Iterator[bytes]:
    ((count,),) = graph.select("SELECT count(*) FROM tasks")
    if count > TASKS_MAX:
        raise BywayError(
            f"the run has {count:,} tasks, and a page holds {TASKS_MAX:,}",
            "write a database with -o FILE.db, and query that",
        )
    exhibit = Exhibit(graph)
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    page = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_permit(script)}; style-src {_permit(style)}",
        style=style,
        script=script,
        run=_embedded(exhibit.run()),
        contents=_embedded(exhibit.contents()),
    )
    yield page.encode()
