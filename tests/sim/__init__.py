"""A seeded simulator: the real `Node` and `Backlog`, with everything around them made up.

    World(seed).run()  # Raises Broken, or gives a count of what happened.

author.py and people.py say what runs, and faults.py what goes wrong. agenda, machine, daemon,
network, worker and clients stand in for the real thing. The judges, in judges/, watch from outside.
"""
