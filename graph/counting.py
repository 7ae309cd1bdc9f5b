"""Counts as people read them. Every command loads this, so it imports nothing."""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
