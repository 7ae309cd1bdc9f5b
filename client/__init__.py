"""The thin client of a node's local socket."""
