"""What surrounds an attempt on its executor: its folders, environment and output files."""

import json
import os
import sys
from functools import partial

import msgspec
from msgspec.structs import replace

from byway.daemon.core.events import Start
from byway.daemon.worker.interpreter import LAUNCHER_MODULE, LINE
from byway.daemon.worker.orders import Call, Run
from byway.files import sandbox
from byway.files.blobs import Blobs
from byway.files.config import Config
from byway.files.home import Home, remove, user_name
from byway.files.removal import remove_tree
from byway.files.scan import scan_changes, scan_folder, scan_globs
from byway.files.secrets import Secrets
from byway.files.trees import Snapshot, Source, check_blobs, read_blobs, read_entries
from byway.files.unpack import unpack
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import attempt_id, content_digest
from byway.protocol.limits import OUTPUT_BYTES_DEFAULT
from byway.protocol.masking import SECRETS_VARIABLE
from byway.protocol.queries import Stream
from byway.protocol.tasks import Outcome, Spec, State
from byway.protocol.text import format_duration, printable
from byway.protocol.tracing import traceparent

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")
GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
SETUP_MODULE = "byway.daemon.setup"
PER_TASK = ("BYWAY_ITEM", "BYWAY_REJECTED")  # Tasks that differ only in these share a setup.
STDIN_NAME = ".stdin"
UNPREPARED_NAME = ".unprepared"  # There until what `--setup` made is in the attempt's folder.


def spool_path(home: Home, attempt: str, stream: Stream) -> str:
    return f"{home.spool}/{attempt}.{stream}"


def value_path(home: Home, attempt: str) -> str:
    return f"{home.spool}/{attempt}.value"


def grants_path(home: Home, attempt: str) -> str:
    return f"{home.spool}/{attempt}.grants"


def clear_spool(home: Home, attempt: str) -> None:
    remove(grants_path(home, attempt))
    remove(value_path(home, attempt))
    for stream in STREAMS:
        remove(spool_path(home, attempt, stream))


class Workspaces:
    def __init__(self, home: Home, config: Config, node_name: str, cgroup: str) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._secrets = Secrets(home)
        self._cgroup = cgroup
        self._node_name = node_name
        self.configure(config)

    def configure(self, config: Config) -> None:
        visible = os.environ.get(GPU_VARIABLE, "").replace(",", " ").split()
        if visible and len(visible) < config.gpus:
            raise BywayError(
                f"--gpus is {config.gpus}, but {GPU_VARIABLE} lists {len(visible)} devices",
                "lower --gpus, or unset that variable",
            )
        self._devices = (visible or [str(number) for number in range(config.gpus)])[: config.gpus]
        path = config.task.path or [os.environ.get("PATH", os.defpath)]
        base = {
            "PATH": ":".join([self._home.bin, *path]),
            "HOME": os.path.expanduser("~"),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
            "USER": user_name(os.getuid()),
            **config.task.env,
        }
        self._base = {os.fsencode(name): os.fsencode(value) for name, value in base.items()}

    def _folders(self, attempt: str) -> tuple[str, str]:
        return f"{self._home.work}/{attempt}", f"{self._home.work}/{attempt}.tmp"

    def _unprepared(self, attempt: str) -> str:
        return f"{self._folders(attempt)[1]}/{UNPREPARED_NAME}"

    def marks(self, start: Start) -> dict[bytes, bytes]:
        """The variables that name an attempt."""
        task = start.definition
        return {
            b"BYWAY_HOME": os.fsencode(self._home.path),
            b"BYWAY_NODE": self._node_name.encode(),
            b"BYWAY_RUN": task.run.encode(),
            b"BYWAY_TASK": task.id.encode(),
            b"BYWAY_ATTEMPT": b"%d" % start.number,
        }

    def folder(self, spec: Spec, attempt: str) -> bytes:
        return spec.cwd or os.fsencode(self._folders(attempt)[0])

    def _versions(self, spec: Spec, attempt: str) -> list[str]:
        return [f"{name} {self._secrets.version(name, attempt)}" for name in sorted(spec.secrets)]

    def _hold_secrets(self, spec: Spec, attempt: str) -> None:
        """A prepared folder's lock file names those that went into it, for `gc` to compare."""
        self._secrets.hold(spec.secrets, attempt)
        if spec.setup:
            lock = f"{self.prepared_folder(spec, attempt)}.lock"
            with open(os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write("\n".join(self._versions(spec, attempt)))

    def prepared_folder(self, spec: Spec, attempt: str) -> str:
        """Where `--setup` leaves its result, for all tasks that agree on what goes into it."""
        given = [
            part for entry in sorted(spec.env.items()) for part in entry if entry[0] not in PER_TASK
        ]
        if spec.secrets:  # It may write them into files. No variable has an empty name.
            given += ["", *self._versions(spec, attempt)]
        # What a sandbox made is not for the unconfined to run, nor for one that was given less.
        rights = [f"{spec.network} {sorted(spec.secrets)}"] if spec.sandbox else []
        key = content_digest(*rights, spec.setup, *(tree.blob for tree in spec.files), "", *given)
        return f"{self._home.setups}/{key}"

    def prepare(self, spec: Spec, attempt: str) -> None:
        """Slow if the spec has blobs. A task gets copies, so it cannot spoil what others use."""
        folder, temporary = self._folders(attempt)
        if spec.files:
            remove_tree(folder)  # An earlier life may have been cut off in this.
        for path in (folder, temporary):
            os.makedirs(path, mode=0o700, exist_ok=True)
        if spec.sandbox and spec.function:  # It may write this file, but not make it.
            os.close(os.open(value_path(self._home, attempt), os.O_CREAT, 0o600))
        if spec.secrets:
            self._hold_secrets(spec, attempt)
        if spec.setup:
            os.close(os.open(self._unprepared(attempt), os.O_CREAT, 0o600))
            if not os.path.exists(f"{self.prepared_folder(spec, attempt)}.done"):
                # The attempt will unpack them, but only we can fetch a damaged one again.
                entries = read_entries(spec.files, self._blobs)
                check_blobs([entry.content for entry in entries], self._blobs)
        elif spec.files:
            unpack(read_entries(spec.files, self._blobs), self._blobs, folder)
        if spec.stdin.blob:
            with open(f"{temporary}/{STDIN_NAME}", "wb") as file:
                for pieces in read_blobs([spec.stdin], self._blobs):
                    file.writelines(pieces)

    def _confine(self, spec: Spec, attempt: str) -> "partial[list[str]]":
        return partial(
            sandbox.confine,
            self._home,
            temporary=self._folders(attempt)[1],
            network=spec.network,
            socket=True,
            gpus=bool(spec.gpus),
        )

    def _sandbox(self, spec: Spec, attempt: str, code_folder: str = "") -> list[str]:
        """The words to put before its program."""
        if not spec.sandbox:
            return []
        confine, folder = self._confine(spec, attempt), os.fsdecode(self.folder(spec, attempt))
        if spec.cwd:
            sandbox.check_writable(self._home, folder)
        prepared = [self.prepared_folder(spec, attempt)] if spec.setup else []
        if not code_folder:
            return confine(folder, readable=prepared)
        readable, value = [*prepared, code_folder], value_path(self._home, attempt)
        return confine(folder, readable=readable, writable=[value], descriptors=LINE + 1)

    def _setup_sandbox(self, spec: Spec, attempt: str) -> list[str]:
        """Nothing of it lingers, so what it made stays as it is while we copy and scan that."""
        if not (spec.sandbox and spec.setup):
            return []
        return self._confine(spec, attempt)(self.prepared_folder(spec, attempt), linger=False)

    def _argv(self, spec: Spec, attempt: str) -> list[bytes]:
        if spec.function:
            return spec.argv
        argv = [*map(os.fsencode, self._sandbox(spec, attempt)), *spec.argv]
        if not spec.setup:
            return argv
        words = [
            sys.executable,
            "-EPm",
            SETUP_MODULE,
            self._home.path,
            self.prepared_folder(spec, attempt),
        ]
        words.append(self._unprepared(attempt))
        layers, confined = msgspec.json.encode(spec.files), self._setup_sandbox(spec, attempt)
        return [*map(os.fsencode, words), layers, spec.setup, json.dumps(confined).encode(), *argv]

    def _env(self, start: Start, temporary: str, asked: dict[bytes, bytes]) -> dict[bytes, bytes]:
        spec = start.definition.spec
        if not spec.sandbox:
            return {b"TMPDIR": os.fsencode(temporary), **self._base, **asked, **self.marks(start)}
        changed = sandbox.variables(self._home, temporary)
        inside = {os.fsencode(name): os.fsencode(value) for name, value in changed.items()}
        env = self._base | inside | asked | self.marks(start)
        env[b"BYWAY_HOME"] = inside[b"BYWAY_HOME"]
        return env if spec.function else sandbox.sealed(self._home, env)  # Its launcher seals it.

    def order(self, start: Start, now: float) -> Run:
        spec, attempt = start.definition.spec, attempt_id(start.definition.id, start.number)
        temporary = self._folders(attempt)[1]
        secrets = {name.encode(): self._secrets.value(name, attempt) for name in spec.secrets}
        span = traceparent(start.definition.run, start.definition.id, start.number)
        asked = {b"TRACEPARENT": span.encode()}  # Unless it was given one.
        asked |= {name.encode(): value for name, value in spec.env.items()} | secrets
        if b"PATH" in asked:
            asked[b"PATH"] += b":" + os.fsencode(self._home.bin)
        if secrets:
            asked[SECRETS_VARIABLE.encode()] = b" ".join(secrets)
        if self._devices:
            devices = (self._devices[gpu] for gpu in start.gpus if gpu < len(self._devices))
            asked[GPU_VARIABLE.encode()] = ",".join(devices).encode()
        limits = []
        if spec.timeout is not None:
            limits.append((spec.timeout, f"it ran for more than {format_duration(spec.timeout)}"))
        if start.deadline is not None:
            limits.append((start.deadline - now, "its deadline passed"))
        limit, limit_reason = min(limits) if limits else (None, "")
        return {
            "kind": "run",
            "attempt": attempt,
            "argv": self._argv(spec, attempt),
            "env": self._env(start, temporary, asked),
            "cwd": self.folder(spec, attempt),
            "stdin": f"{temporary}/{STDIN_NAME}" if spec.stdin.blob else spec.stdin.inline,
            "stdout": spool_path(self._home, attempt, "stdout"),
            "stderr": spool_path(self._home, attempt, "stderr"),
            "grace": spec.grace,
            "limit": limit,
            "limit_reason": limit_reason,
            "output_max": OUTPUT_BYTES_DEFAULT if spec.max_output is None else spec.max_output,
            "memory_max": spec.memory,
            "cgroup": self._cgroup,
            "masks": list(secrets.values()),
        }

    def warmth(self, start: Start) -> tuple[str, str]:
        """What its fork server preloads, and a key for all that its interpreter may depend on."""
        spec, attempt = start.definition.spec, attempt_id(start.definition.id, start.number)
        if not (function := spec.function):
            return "", ""
        secrets = [self._secrets.value(name, attempt) for name in spec.secrets]
        given = (self._base, spec.env, spec.secrets, secrets, start.gpus, spec.cwd, spec.memory)
        code = (function.code, function.python, spec.setup and self.prepared_folder(spec, attempt))
        who = (start.definition.user, spec.sandbox)
        return LAUNCHER_MODULE, content_digest(encode((given, code, who)))

    def call(self, start: Start, key: str, code_folder: str) -> Call:
        spec, attempt = start.definition.spec, attempt_id(start.definition.id, start.number)
        assert spec.function
        return {
            "key": key,
            "home": self._home.path,
            "code": msgspec.json.encode(spec.function.code),
            "code_folder": code_folder,
            "python": spec.function.python,
            "setup": spec.setup,
            "prepared": self.prepared_folder(spec, attempt) if spec.setup else "",
            "layers": msgspec.json.encode(spec.files),
            "module": spec.function.module,
            "name": spec.function.name,
            "loop": spec.function.loop,
            "unprepared": self._unprepared(attempt),
            "value": value_path(self._home, attempt),
            "sandbox": self._sandbox(spec, attempt, code_folder),
            "setup_sandbox": self._setup_sandbox(spec, attempt),
        }

    def harvest(self, spec: Spec, attempt: str, outcome: Outcome) -> Outcome:
        """Slow. The outcome with what `--fetch` and `--patch` ask for, stored as blobs."""
        folder, outcome = os.fsdecode(self.folder(spec, attempt)), replace(outcome)
        if spec.fetch:
            snapshot, unmatched = scan_globs(folder, [os.fsdecode(glob) for glob in spec.fetch])
            outcome.files = self._blobs.take(snapshot, abandoned=not spec.cwd)
            if unmatched and outcome.state is State.SUCCEEDED:
                outcome.reason = printable(f"no file matches --fetch {', '.join(unmatched)}")
        if spec.patch and spec.setup and os.path.exists(self._unprepared(attempt)):
            # The command never began. Its empty folder must not read as "delete everything".
            outcome.changes = self._blobs.store(Snapshot([], {}))
        elif spec.patch:
            before = read_entries(spec.files, self._blobs)
            old: Source = self._blobs
            ask_git = not spec.sandbox  # We are not confined, and git obeys a planted .git/config.
            if spec.setup and os.path.exists(f"{self.prepared_folder(spec, attempt)}.done"):
                kept = [entry.path for entry in before]
                prepared_folder = self.prepared_folder(spec, attempt)
                old = prepared = scan_folder(prepared_folder, keep=kept, ask_git=ask_git)
                before = prepared.entries
                if spec.function:  # It uses the environment where it is.
                    before = [entry for entry in before if entry.path.split(b"/")[0] != b".venv"]
            changes = scan_changes(folder, before, old, ask_git=ask_git)
            outcome.changes = self._blobs.take(changes, abandoned=True)
        return outcome

    def clear(self, attempt: str) -> list[str]:
        """Remove what is quick to remove. Gives the folders that are left for `remove_tree`."""
        self._secrets.release(attempt)
        clear_spool(self._home, attempt)
        left = []
        for folder in self._folders(attempt):
            try:
                os.rmdir(folder)
            except FileNotFoundError:
                pass
            except OSError:
                left.append(folder)
        return left

    def attempts(self) -> set[str]:
        """Those that have folders."""
        return {name.removesuffix(".tmp") for name in os.listdir(self._home.work)}
