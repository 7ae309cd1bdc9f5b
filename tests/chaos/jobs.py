"""Random trees of shell scripts, each of which notes in the ledger what it does.

A job's name is ours and not Byway's, so work that is repeated under a new id still shows.
"""

import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

RETRIES = 100  # More than any run of faults uses up, so a retryable root must succeed.
LEVELS_MAX = 3
CHILDREN_MAX = 3
ITEMS = 150

NOTE = 'echo "$1 $2 $BYWAY_RUN $BYWAY_TASK $BYWAY_ATTEMPT $BYWAY_NODE" >> "${0%/*}/ledger"\n'


class Entry(NamedTuple):
    """A line of the ledger."""

    event: str  # start, step, end, or garbled: a child's output was not what it printed.
    name: str
    run: str
    task: str
    attempt: str
    node: str


@dataclass
class Job:
    name: str
    retryable: bool
    options: list[str]
    lines: int  # Of output.
    body: list[str]
    children: list["Job"] = field(default_factory=list)

    @property
    def output(self):
        return "".join(f"{number}\n" for number in range(1, self.lines + 1)) + f"{self.name}\n"

    def tree(self):
        return [self, *(job for child in self.children for job in child.tree())]

    def arguments(self, folder):
        return [*self.options, "--name", self.name, "--", "sh", f"{folder}/{self.name}.sh"]

    def write(self, folder):
        note = shlex.join(["sh", f"{folder}/note"])
        script = [f"note() {{ {note} $1 {self.name}; }}", "note start"]
        script += [line.replace("@note", note) for line in self.body]
        for child in self.children:
            child.write(folder)
            script.append(
                f"(got=$(delegate {shlex.join(child.arguments(folder))}) || exit\n"
                f' [ "$got" = "$(seq {child.lines}; echo {child.name})" ] || note garbled) &'
            )
        script += ["wait", f"seq {self.lines}", f"echo {self.name}", "note end"]
        (folder / f"{self.name}.sh").write_text("\n".join(script) + "\n")


def make_job(rng, name, nodes, *, levels=LEVELS_MAX, endless=False):
    """Nothing in an `endless` tree ends by itself."""
    retryable = rng.random() < 0.5
    options = ["--grace", "0.5s"]
    if retryable:
        options += ["--retries", str(RETRIES)]
    if rng.random() < (0.8 if retryable else 0.3):
        options += ["--lost-after", f"{rng.randint(0, 3)}s"]
    if rng.random() < 0.5:
        options += ["--on", rng.choice(nodes)]
    body = [f"sleep {rng.uniform(0, 1.5):.2f}"]
    if endless or rng.random() < 0.3:
        body.append("(trap '' TERM; setsid sleep 86400 &)")
    if rng.random() < 0.2:
        body.append(f"byway step once -- @note step {name}")
    if rng.random() < 0.1:
        body.append("byway sleep 1s")
    if rng.random() < 0.1:  # Brief, once-only items, most of which run in convoys.
        item = f"@note step {name}.item{{}}; @note end {name}.item{{}}"
        body.append(f'seq {ITEMS} | delegate --each --lost-after 3s -- sh -c "{item}" 2>/dev/null')
    if retryable and not endless and rng.random() < 0.2:
        body.append('[ "$BYWAY_ATTEMPT" -gt 1 ] || exit 1')
    if endless:
        body.append("sleep 86400 &")
    job = Job(name, retryable, options, rng.choice([0, 10, 20_000]), body)
    for number in range(rng.randint(0, CHILDREN_MAX) if levels > 1 else 0):
        below = rng.randint(1, levels - 1)
        job.children.append(make_job(rng, f"{name}.{number}", nodes, levels=below, endless=endless))
    return job
