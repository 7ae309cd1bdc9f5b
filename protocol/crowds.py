"""How much less often a node says what it says to all its peers, the more of them it has.

If each of N nodes told every other one something every second, each would hear N things a second.
Stretching those times in step with N keeps what an idle node costs about the same at any size.
"""

PEERS_PER_STRETCH = 5


def stretch(peers: int) -> int:
    """1 in a cluster of up to ten nodes, 5 in one of 30, and 19 in one of 100."""
    return max(1, peers // PEERS_PER_STRETCH)
