"""Agents, through the real SDK, against a server whose replies are scripted."""
