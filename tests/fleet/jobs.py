"""A task that runs until a test lets it end, and counts its starts."""

import shlex
import uuid

from lab import wait_until

# Its child shows that a task can still delegate, whatever has happened to its daemon.
SCRIPT = 'echo >>"$0.starts"; until [ -e "$0.go" ]; do sleep 0.2; done; delegate -- echo done'


class HeldTask:
    def __init__(self, client, executor):
        self._client = client
        self._executor = executor
        self._path = f"/tmp/{uuid.uuid4().hex}"
        command = f"sh -c {shlex.quote(SCRIPT)} {self._path}"
        self.id = client.text(f"delegate --detach --on {executor.name} -- {command}")
        wait_until(self.starts, "the task to start")

    def starts(self):
        return self._executor.run(f"cat {self._path}.starts", check=False).stdout.count(b"\n")

    def assert_finishes_once(self):
        self._executor.run(f"touch {self._path}.go")
        assert self._client.text(f"byway wait {self.id}") == "done"
        assert self.starts() == 1
