"""The node's decisions, as state machines with no I/O, clock or randomness of their own."""
