"""What `byway demo` does: form a cluster on the loopback, run `demo_job` there, and gather it.

It uses the programs as a person would. However it ends, its processes and folders go with it,
and only the run's page is left.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from byway.cli import demo_job
from byway.cli.terminal import print_table
from byway.daemon.worker.processes import become_subreaper, children, signal_all
from byway.protocol.errors import BywayError
from byway.protocol.text import clip, printable

NAMES = ("ash", "birch", "cedar")
DAEMON_FLAGS = ("--interface", "lo", "--port", "0", "--slots", "1")
PAGE_NAME = "byway-demo.html"
TYPES_SHOWN_MAX = 5  # The rest are only in the total.
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

NEXT_STEPS = """\
  byway demo FOLDER       # another folder gives another tree
  delegate -- uname -a    # a task of your own, on a private node
  gather last             # its tree
  byway init              # a real cluster; then `byway up`, `invite` and `join`"""


class Node:
    def __init__(self, name: str, folder: str) -> None:
        self.name = name
        inherited = {key: os.environ[key] for key in os.environ if not key.startswith("BYWAY_")}
        self._environment = inherited | {"BYWAY_HOME": f"{folder}/{name}"}

    def run(self, program: str, *arguments: str, stdin: bytes = b"", show: bool = False) -> bytes:
        # By module, since the programs need not be on PATH.
        module = "main" if program == "byway" else program
        launch = f"from byway.cli.{module} import main; main()"
        done = subprocess.run(
            [sys.executable, "-P", "-c", launch, *arguments],
            env=self._environment,
            input=stdin,
            stdout=None if show else subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is ours to handle.
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().removeprefix("byway: ")
            cause, _, hint = said.partition("\nhint: ")
            cause = cause.rpartition("\n")[2] or f"it exited with {done.returncode}"
            raise BywayError(f"the demo's `{program}` failed on {self.name}: {cause}", hint)
        return done.stdout


def tour(named: str | None, page: str | None) -> None:
    folder = os.path.abspath(sysconfig.get_path("stdlib") if named is None else named)
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise BywayError(
            f"cannot read the folder {folder}: {error.strerror}",
            "name another, or none for Python's standard library",
        ) from None
    if page and (os.path.isdir(page) or not _can_write(page)):
        raise BywayError(f"cannot write {page}", "give -o a file in a folder that you may write to")

    with _leaving_no_trace() as homes:
        ash, birch, cedar = (Node(name, homes) for name in NAMES)
        _say("1. Three daemons start on this machine's loopback, and find each other.\n")
        _form_cluster(ash, [birch, cedar])
        ash.run("byway", "peers", show=True)

        _say(f"\n2. ash delegates one task: count the lines in {printable(folder)}")
        _say("   A task that meets a big subfolder calls `delegate` itself.\n")
        _print_totals(json.loads(ash.run("delegate", *demo_job.command(folder))))

        _say("\n3. Nobody declared a graph. `gather` recovers it from the three journals.\n")
        ash.run("gather", "last", show=True)

        page = page or _default_page()
        ash.run("gather", "last", "--format", "html", "-o", os.path.abspath(page))
        _say("\n4. The same run is now a page, with a timeline. Open it in a browser:\n")
        _say(f"  {Path(page).absolute().as_uri()}")
    _say("\nThe three nodes are gone again. To try next:\n")
    if not shutil.which("delegate"):
        programs = os.path.dirname(os.path.abspath(sys.argv[0]))
        _say(f'  export PATH={printable(shlex.quote(programs))}:"$PATH"')
    _say(NEXT_STEPS)


def _can_write(path: str) -> bool:
    folder = os.path.dirname(path) or "."
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


def _default_page() -> str:
    if _can_write(PAGE_NAME):
        return PAGE_NAME
    return os.path.join(tempfile.mkdtemp(prefix="byway-page-"), PAGE_NAME)


def _form_cluster(founder: Node, others: list[Node]) -> None:
    founder.run("byway", "init", "--name", founder.name)
    founder.run("byway", "up", *DAEMON_FLAGS)
    token = founder.run("byway", "invite", "--uses", str(len(others)))
    for node in others:
        node.run("byway", "join", "-", "--name", node.name, stdin=token)
        node.run("byway", "up", *DAEMON_FLAGS)
    founder.run("byway", "peers", "--wait", str(1 + len(others)))


def _print_totals(totals: dict[str, dict[str, int]]) -> None:
    files, lines = Counter(totals["files"]), Counter(totals["lines"])
    rows = [(kind, files[kind], count) for kind, count in lines.most_common(TYPES_SHOWN_MAX)]
    rows.append(("all text", files.total(), lines.total()))
    cells = [[clip(kind, 20), f"{many:>7,}", f"{count:>11,}"] for kind, many, count in rows]
    print_table([["TYPE", "FILES".rjust(7), "LINES".rjust(11)], *cells])


def _say(text: str) -> None:
    print(text, flush=True)  # The programs that we show write to the same place.


@contextmanager
def _leaving_no_trace() -> Iterator[str]:
    """A temporary folder. Afterwards it is gone, and so is every process started meanwhile."""
    # Daemons and their workers detach themselves. This way they still end up as our children.
    become_subreaper()
    inherited = set(children(os.getpid()))  # Such as the `tee` in `byway demo > >(tee log)`.
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="byway-demo-") as folder:
        try:
            yield folder
        finally:
            for number in ENDING_SIGNALS:  # A second Ctrl-C must not cut this short.
                signal.signal(number, signal.SIG_IGN)
            _kill_descendants(sparing=inherited)


def _kill_descendants(sparing: set[int]) -> None:
    """Each round orphans the next generation, which we then adopt."""
    while doomed := sorted(set(children(os.getpid())) - sparing):
        signal_all(doomed, signal.SIGKILL)
        for child in doomed:
            os.waitpid(child, 0)
