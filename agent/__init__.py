"""Agents and workflows. To its node each is an ordinary client, with no power of its own."""
