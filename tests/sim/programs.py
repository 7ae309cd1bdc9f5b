"""Small made-up scripts, and the actions that they are made of.

To cover a new feature, add an action here or an option to `Author`, a method to `Client`, and a
judge.
"""

from dataclasses import dataclass, field

from byway.protocol.tasks import Spec


@dataclass
class Work:
    seconds: float

    def run(self, client):
        yield self.seconds


@dataclass
class Step:
    key: str
    seconds: float

    def run(self, client):
        yield from client.step(self.key, self.seconds)


@dataclass
class Sleep:
    seconds: float

    def run(self, client):
        yield from client.sleep(self.seconds)


@dataclass
class Say:
    topic: str
    text: bytes

    def run(self, client):
        yield from client.say(self.topic, self.text)


@dataclass
class Listen:
    topic: str
    timeout: float | None
    killed_after: float | None = None  # As `timeout 1 byway listen` would be.

    def run(self, client):
        listener = client.subprocess()
        done = listener.scope.spawn(listener.listen(self.topic, self.timeout))
        if self.killed_after is not None:
            client.scope.later(self.killed_after, done.set)
        yield done
        listener.kill()


@dataclass
class Fork:
    """`delegate … &` for each child, in an order that differs each time, and perhaps `wait`."""

    children: list
    wait: bool = True

    def run(self, client):
        random = client.world.random
        jobs = [
            client.scope.spawn(client.delegate(child), after=random.uniform(0, 0.02))
            for child in self.children
        ]
        if self.wait:
            while jobs:
                yield jobs.pop()
        else:
            yield 0.05


@dataclass(eq=False, repr=False)
class Program:
    spec: Spec
    actions: list = field(default_factory=list)
    trap: list = field(default_factory=list)  # What it does on TERM.
    ignores_term: bool = False
    failures: int = 0  # So many attempts exit with an error.
    verbose: bool = False  # Its output is a blob.
    copies: int = 1  # How many tasks one parent should get by asking for it.
    items: list = field(default_factory=list)  # Of a batch: its list,
    each: dict = field(default_factory=dict)  # and the program that each item should become.

    def __repr__(self):
        return self.spec.argv[0].decode()

    def run(self, client):
        if client.machine.broken:
            return 127
        for action in self.actions:
            yield from action.run(client)
        return int(client.worker.number <= self.failures)

    def on_term(self, client):
        for action in self.trap:
            yield from action.run(client)
        return 143
