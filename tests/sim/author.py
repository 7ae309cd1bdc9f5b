"""The workload: which programs a seed runs."""

from msgspec.structs import replace

from byway.protocol.tasks import Batch
from sim.machine import GIB, SECRET
from sim.programs import Fork, Listen, Say, Sleep, Step, Work

LONG_SECONDS = 20.0  # Outlasts the faults, so that it shows if nobody stops it.
TOPICS = ("news", "news", "news", "chat")


class Author:
    """Writes a seed's programs. Each seed leaves some features out, so that others go deep."""

    FEATURES = (
        *("retries", "failures", "timeout", "deadline", "start_within", "max_depth", "max_tasks"),
        *("slots", "on", "where", "key", "detach", "background", "steps", "sleeps", "undo"),
        *("ignores_term", "verbose", "long", "owner", "cancel", "interrupt"),
        *("batches", "bus", "gpus", "memory", "secrets"),
    )

    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._features = {name for name in self.FEATURES if random.random() < 0.6}
        self._machines = list(world.machines.values())
        self.parents_hold_gpus = False

    def uses(self, feature, chance):
        return feature in self._features and self._random.random() < chance

    def root(self):
        shapes = (
            *[self._tree] * 3,
            *[self._workflow] * 2,
            self._chain,
            self._recursion,
            self._crowd,
            *[self._batch] * 4 * ("batches" in self._features),
            *[self._talk] * 4 * ("bus" in self._features),
        )
        return self._random.choice(shapes)(self._random.randint(1, 3))

    def _options(self, leaf=False):
        choice, uses = self._random.choice, self.uses
        options = {"grace": choice((0.5, 2.0)), "lost_after": choice((0.5, 2.0, 4.0, None))}
        if uses("retries", 0.5):
            options["retries"] = choice((1, 2))
            options["retry_on"] = choice(("any", "any", "lost", "failure"))
        for name, chance, values in (
            ("timeout", 0.15, (0.1, 1.0, 4.0)),
            ("deadline", 0.15, (0.1, 1.0, 5.0)),
            ("start_within", 0.15, (0.0, 0.5, 3.0)),
            ("max_depth", 0.15, (1, 2, 3)),
            ("max_tasks", 0.25, (1, 3, 5)),
            ("slots", 0.2, (2, 2, 3)),
            ("on", 0.3, [machine.name for machine in self._machines]),
            ("where", 0.1, ({"gpu": "yes"},)),
            ("gpus", 0.3 if leaf or self.parents_hold_gpus else 0, (1, 1, 1, 2)),
            ("memory", 0.3, (GIB, 2 * GIB, 2 * GIB, 3 * GIB)),
            ("secrets", 0.15, ([SECRET],)),
            ("key", 0.25, (f"key{len(self._world.programs)}",)),
            ("detach", 0.25, (True,)),
        ):
            if uses(name, chance):
                options[name] = choice(values)
        return options

    def _work(self):
        short = self._random.choice((0.01, 0.1, 0.5, 1.0, 3.0))
        return Work(LONG_SECONDS if self.uses("long", 0.08) else short)

    def _tree(self, height):
        random, uses = self._random, self.uses
        program = self._world.program([self._work()], **self._options(leaf=not height))
        for _ in range(random.randint(1, 2) if height > 1 else height):
            program.actions.append(self._fork(height))
        if uses("steps", 0.3):
            program.actions.append(Step("step", random.choice((0.01, 1.0))))
        if uses("sleeps", 0.2):
            program.actions += [Sleep(random.choice((0.5, 2.0)))] * random.randint(1, 2)
        if uses("bus", 0.2):
            program.actions += random.choice((self._speeches, self._listens))()
        random.shuffle(program.actions)
        if uses("undo", 0.3):
            undo = self._world.program([self._work()], undoes="something", grace=0.5)
            if random.random() < 0.3:
                undo.actions.append(Fork([self._tree(0)]))
            program.trap = [Fork([undo, *([self._tree(0)] if random.random() < 0.3 else [])])]
        program.ignores_term = uses("ignores_term", 0.2)
        program.failures = random.randint(1, 2) if uses("failures", 0.35) else 0
        program.verbose = uses("verbose", 0.3)
        return program

    def _fork(self, height):
        random = self._random
        children = [self._tree(random.randrange(height)) for _ in range(random.randint(1, 2))]
        first = children[0]
        if self.uses("batches", 0.2):
            children.append(self._batch(1))
        if random.random() < 0.3:
            children.append(first)
            first.copies = 1 if first.spec.key else 2
        if first.spec.key and random.random() < 0.2:
            children.append(self._world.program([self._work()], key=first.spec.key))
        return Fork(children, wait=not self.uses("background", 0.25))

    def _workflow(self, size):
        """It is likely to run again, and then has much to replay."""
        program = self._tree(max(2, size))
        program.actions[:0] = [Step("first", 0.1), Sleep(0.5)][: size - 1]
        program.spec.retries, program.spec.retry_on, program.spec.lost_after = 2, "any", 1.0
        program.failures = self._random.randint(0, 2)
        return program

    def _batch(self, size):
        random, world = self._random, self._world
        height = int(size > 2)
        batch = Batch(
            "nodes" if random.random() < 0.15 else "items",
            jobs=random.choice((None, 1, 2)),
            fail_fast=random.random() < 0.3,
        )
        program = world.program(batch=batch, **self._options(leaf=not height))
        whole = {"key": "", "detach": False, "deadline": None, "max_depth": None, "max_tasks": None}
        if batch.over == "nodes":
            program.spec.on = ""
            names = [machine.name.encode() for machine in self._machines]
        else:
            names = program.items = [b"%d" % random.randrange(5) for _ in range(2 * size)]
        for name in dict.fromkeys(names):
            item = program.each[name] = self._tree(height if not program.each else 0)
            item.spec = replace(program.spec, argv=item.spec.argv, batch=None, **whole)
            item.spec.on = name.decode() if batch.over == "nodes" else program.spec.on
            item.copies = names.count(name)
        return program

    def swarm(self):
        """A batch that is long and brief enough for convoys, but for a few of its items."""
        random, world = self._random, self._world
        bare = {"slots": 1, "gpus": 0, "memory": 0, "secrets": [], "where": {}, "max_tasks": None}
        options = self._options() | bare | {"deadline": None, "start_within": None, "key": ""}
        options |= {"detach": False, "max_depth": None}
        program = world.program(batch=Batch("items", fail_fast=random.random() < 0.2), **options)
        seconds = random.choice((0.01, 0.05, 0.1))
        program.items = [b"%d" % number for number in range(random.choice((30, 60)))]
        for name in program.items:
            odd = random.random() < 0.04
            item = self._tree(random.randint(0, 1)) if odd else world.program([Work(seconds)])
            item.spec = replace(program.spec, argv=item.spec.argv, batch=None)
            program.each[name] = item
        return program

    def roll_call(self):
        """A plain `delegate --all`."""
        program = self._world.program(batch=Batch("nodes"))
        for machine in self._machines:
            item = self._world.program([Work(0.1)], on=machine.name)
            program.each[machine.name.encode()] = item
        return program

    def _speeches(self):
        choice = self._random.choice
        return [Say(choice(TOPICS), choice((b"a", b"b", b"c"))) for _ in range(choice((1, 2, 4)))]

    def _listens(self):
        choice = self._random.choice
        return [
            Listen(choice(TOPICS), choice((0.0, 0.5, 2.0, 6.0)), choice((*[None] * 5, 0.3)))
            for _ in range(choice((1, 2, 3)))
        ]

    def _talk(self, size):
        """Speakers and listeners side by side, of which many run again."""
        random, children = self._random, []
        for actions in (self._listens, self._speeches, self._listens, self._speeches)[: size + 1]:
            children.append(child := self._tree(0))
            child.actions += actions()
            random.shuffle(child.actions)
            if random.random() < 0.5:
                child.spec.retries, child.failures = 2, 1
        if random.random() < 0.4:  # Only a message or a time-out gets it out of this.
            children[0].actions.append(Listen("chat", None))
            children[0].spec.timeout = 4.0
        return self._world.program([*self._speeches()[:1], Fork(children)], **self._options())

    def _chain(self, size):
        """From host to host, down to a leaf that will have to be stopped."""
        random = self._random
        program = self._world.program([Work(LONG_SECONDS + 10)], **self._options())
        for _ in range(size):
            actions = [Fork([program], wait=random.random() < 0.4), Work(random.choice((0.5, 2.0)))]
            options = self._options() | {"on": random.choice(self._machines).name}
            program = self._world.program(actions, **options)
        return program

    def _recursion(self, size):
        """It always delegates more of itself, so only a limit ends it."""
        options = self._options() | {"key": "", "max_depth": None, "max_tasks": None}
        program = self._world.program([Work(0.05)], **options)
        if self._random.random() < 0.5:
            program.copies, program.spec.max_tasks = size, 3 * size
        else:
            program.copies, program.spec.max_depth = (2, 3) if size > 1 else (1, 5)
        program.actions.append(Fork([program] * program.copies))
        return program

    def _crowd(self, size):
        """More waiting parents than a lane holds."""
        leaf = self._world.program([Work(0.3)], on=self._random.choice(self._machines).name)
        parent = self._world.program([Fork([leaf])], retries=self._random.randint(0, 1))
        parent.copies = 2 + 2 * size
        return self._world.program([Fork([parent] * parent.copies)], **self._options())
