"""What is done from outside any task: starting, signalling and cancelling."""

from sim.author import TOPICS, Author
from sim.clients import Client

SUBMITTING_SECONDS = 6.0
NODES_PER_EXTRA_RUN = 25


def people(world):
    """Yields (when, machine, script) for all that is done from outside any task."""
    author, random, machines = Author(world), world.random, list(world.machines.values())

    def someone(script, *arguments, latest=SUBMITTING_SECONDS):
        return random.uniform(0.6, latest), random.choice(machines), script, arguments

    if len(machines) >= NODES_PER_EXTRA_RUN:
        yield someone(Client.delegate, author.roll_call(), "")
    for _ in range(random.randint(1, 2) if world.swarms else 0):
        yield someone(Client.delegate, author.swarm(), "")
    for number in range(random.randint(1, 3) + len(machines) // NODES_PER_EXTRA_RUN):
        # Two runs whose waiting parents hold GPUs may block each other, as the docs say.
        author.parents_hold_gpus = number == 0 and author.uses("gpus", 0.7)
        program = author.root()
        if author.uses("bus", 0.4):
            yield someone(_signal_something)
        owner = random.choice(machines).name if author.uses("owner", 0.5) else ""
        if author.uses("interrupt", 0.2):
            yield someone(_interrupt, program, owner, random.choice((0.0, 0.003, 0.5, 2.0)))
            continue
        for _ in range(2 if program.spec.key and not author.parents_hold_gpus else 1):
            yield someone(Client.delegate, program, owner)
        if author.uses("cancel", 0.7):
            yield someone(_cancel_something, latest=2 * SUBMITTING_SECONDS)


def _interrupt(client, program, owner, seconds):
    """Ctrl-C, perhaps before the request has been answered or has even arrived."""
    nonce, foreground = client.world.new_id(), client.subprocess()
    client.world.tell("interruptible", nonce, program)
    foreground.scope.spawn(foreground.delegate(program, owner, nonce), after=0.001)
    yield seconds
    client.scope.later(0.002, foreground.kill)
    yield from client.cancel(nonce=nonce)


def _cancel_something(client):
    tasks = list(client.world.facts.tasks.values())
    if tasks := [task for task in tasks if not task.outcome] or tasks:
        yield from client.cancel(client.world.random.choice(tasks).match)


def _signal_something(client):
    random = client.world.random
    if tasks := [task for task in client.world.facts.tasks.values() if not task.outcome]:
        text = client.world.new_id()[:6].encode()
        yield from client.say(random.choice(TOPICS), text, to=random.choice(tasks))
