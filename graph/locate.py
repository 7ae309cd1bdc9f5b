"""From what a person types for RUN and after `--from` to a gathered run."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext

from byway.client.calls import UnknownId, find_task
from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home
from byway.graph.contents import add_contents
from byway.graph.merge import merge
from byway.graph.model import Gap, Graph
from byway.graph.schema import APPLICATION_ID, application_of
from byway.graph.sources import Cluster, File, GatheredFile, JournalFile, Source, open_file
from byway.graph.stores import Stores
from byway.journal.reader import Reader
from byway.protocol.errors import BywayError
from byway.protocol.ids import ID_CHARS


def gather(
    home: Home,
    text: str,
    paths: Sequence[str] = (),
    *,
    contents: bool = False,
    routine: bool = True,
) -> Graph:
    """The run that an id, a prefix, `last` or a gathered file stands for.

    A gathered file is taken as it is, or merged with `paths`. For anything else the cluster is
    asked too, or with no daemon, this node's journal. `contents` adds tasks' output and files,
    and `routine` is as for `merge`.
    """
    is_file = names_a_file(text)
    if is_file and not paths:
        return Graph.open(text)
    with ExitStack() as stack:
        live = not is_file and _daemon_runs(home)
        own = [home.journal] if not (is_file or live) and os.path.exists(home.journal) else []
        files, unreadable = _open_files([*own, *paths], stack)
        sources: list[Source] = [*files]
        if is_file:
            sources.insert(0, first := stack.enter_context(closing(GatheredFile(text))))
            run = first.run
        elif live:
            sources.insert(0, Cluster(home))
            run = find_run(home, text, files)
        else:
            run = _find_in_files(text, files) or ""
        if run and not (graph := merge(run, sources, unreadable, routine=routine)).empty:
            if contents:
                _add_contents(graph, home, sources)
            return graph
    if unreadable:
        raise BywayError(
            f"found no run {text!r}, and {unreadable[0].detail}", "check what --from names"
        )
    if live:
        raise UnknownId(text, [node.name for node in graph.nodes if not node.reached])
    raise BywayError(
        f"no daemon is running in {home.path}, and no journal at hand has the run {text!r}",
        "start it with `byway up`, or name a node's folder with --from",
    )


def _add_contents(graph: Graph, home: Home, sources: Sequence[Source]) -> None:
    readers = [source.reader for source in sources if isinstance(source, JournalFile)]
    journals = [reader.path for reader in readers if isinstance(reader, Reader)]
    distant = [reader for reader in readers if not isinstance(reader, Reader)]
    earlier = [source.graph for source in sources if isinstance(source, GatheredFile)]
    up = next((source.holders() for source in sources if isinstance(source, Cluster)), {})
    with Connection(home) if up else nullcontext() as connection:
        add_contents(graph, Stores(journals, connection, up, distant), earlier)


def find_run(home: Home, text: str, files: Sequence[File] = ()) -> str:
    """Ask the cluster. A task stands for its run."""
    try:
        return find_task(home, text).run
    except UnknownId:
        # The nodes that had the root may be down, while others have records of its run.
        with ExitStack() as stack:
            own, _ = _open_files([home.journal], stack)
            if run := _find_in_files(text, [*own, *files]):
                return run
        if len(prefix := _as_prefix(text)) == ID_CHARS:
            return prefix
        raise


def _as_prefix(text: str) -> str:
    """Empty if no id starts so."""
    prefix = text.strip().lower()
    return "" if len(prefix) > ID_CHARS or prefix.strip("0123456789abcdef") else prefix


def names_a_file(text: str) -> bool:
    """A name like 20260301 is a prefix, unless a gathered file has it."""
    if _as_prefix(text):
        return application_of(text) == APPLICATION_ID
    return text != "last" and ("/" in text or "." in text or os.path.exists(text))


def _daemon_runs(home: Home) -> bool:
    try:
        Connection(home).close()
    except NoDaemon:
        if home.via:
            raise
        return False
    return True


def _open_files(paths: Sequence[str], stack: ExitStack) -> tuple[list[File], list[Gap]]:
    files, unreadable = [], []
    for path in paths:
        try:
            files.append(file := open_file(path))
            stack.callback(file.close)
        except BywayError as error:
            unreadable.append(Gap("unreadable", None, error.message))
    return files, unreadable


def _find_in_files(text: str, files: Sequence[File]) -> str | None:
    runs: set[str] = set()
    for file in files:
        try:
            if text == "last" and isinstance(file, JournalFile):
                if latest := file.latest():
                    return latest
            elif prefix := _as_prefix(text):
                runs.update(file.runs(prefix))
        except BywayError:
            continue  # Reading its records will fail too, and name it as a gap.
    if len(runs) > 1:
        raise BywayError(
            f"{text!r} is the start of several ids: {', '.join(sorted(runs)[:4])}",
            "give more of the id",
        )
    return runs.pop() if runs else None
