"""The node's process: it feeds events to the core, commits, and then acts."""
