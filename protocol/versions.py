"""The version of everything that crosses a process or outlives one."""

RELEASE = "0.1.0"

# Links, the local socket and the workers' sockets. A new optional field needs no new number,
# since every reader ignores the fields that it does not know.
PROTOCOL = 1
PROTOCOL_OLDEST = 1  # This release still speaks every protocol from here up.

FOLDER_FORMAT = 1


def agree(oldest: int, newest: int) -> int | None:
    """The newest protocol that this release shares with one that speaks this range."""
    common = min(newest, PROTOCOL)
    return common if common >= max(oldest, PROTOCOL_OLDEST) else None
