"""What a worker is told to run for an attempt: its command, its variables and its sandbox."""

import json
import os
import sys
from functools import partial

import msgspec

from byway.daemon.core.events import Start
from byway.daemon.worker.interpreter import AGENT_LAUNCHER_MODULE, LAUNCHER_MODULE, LINE
from byway.daemon.worker.orders import Call, Run
from byway.daemon.workspace import STDIN_NAME, Workspaces, spool_path, value_path
from byway.files import sandbox
from byway.files.config import Config
from byway.files.home import Home, user_name
from byway.files.models import choose
from byway.files.secrets import Secrets
from byway.protocol.briefs import Brief
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import attempt_id, content_digest
from byway.protocol.limits import OUTPUT_BYTES_DEFAULT
from byway.protocol.masking import SECRETS_VARIABLE
from byway.protocol.tasks import Member, Spec
from byway.protocol.text import format_duration
from byway.protocol.tracing import traceparent

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
KEY_BYTES_MIN = 12  # A shorter ANTHROPIC_API_KEY is a word like "local", which must not be masked.
SETUP_MODULE = "byway.daemon.setup"


class Ordering:
    def __init__(
        self, home: Home, config: Config, spaces: Workspaces, me: Member, cgroup: str
    ) -> None:
        self._home = home
        self._spaces = spaces
        self._secrets = Secrets(home)
        self._cgroup = cgroup
        self._me = me
        self.configure(config)

    def configure(self, config: Config) -> None:
        visible = os.environ.get(GPU_VARIABLE, "").replace(",", " ").split()
        if visible and len(visible) < config.gpus:
            raise BywayError(
                f"--gpus is {config.gpus}, but {GPU_VARIABLE} lists {len(visible)} devices",
                "lower --gpus, or unset that variable",
            )
        self._devices = (visible or [str(number) for number in range(config.gpus)])[: config.gpus]
        self._models = config.models
        path = config.task.path or [os.environ.get("PATH", os.defpath)]
        base = {
            "PATH": ":".join([self._home.bin, *path]),
            "HOME": os.path.expanduser("~"),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
            "USER": user_name(os.getuid()),
            **config.task.env,
        }
        self._base = {os.fsencode(name): os.fsencode(value) for name, value in base.items()}

    def marks(self, start: Start) -> dict[bytes, bytes]:
        """The variables that name an attempt."""
        task = start.definition
        return {
            b"BYWAY_HOME": os.fsencode(self._home.path),
            b"BYWAY_NODE": self._me.name.encode(),
            b"BYWAY_RUN": task.run.encode(),
            b"BYWAY_TASK": task.id.encode(),
            b"BYWAY_ATTEMPT": b"%d" % start.number,
        }

    def marked_by(self, start: Start) -> set[bytes]:
        """The same, as entries of a process's environment."""
        return {b"=".join(entry) for entry in self.marks(start).items()}

    def _confine(self, spec: Spec, attempt: str) -> "partial[list[str]]":
        return partial(
            sandbox.confine,
            self._home,
            temporary=self._spaces.folders(attempt)[1],
            network=spec.network,
            socket=True,
            gpus=bool(spec.gpus),
        )

    def _sandbox(self, spec: Spec, attempt: str, code_folder: str = "") -> list[str]:
        """The words to put before its program."""
        if not spec.sandbox:
            return []
        confine, folder = (
            self._confine(spec, attempt),
            os.fsdecode(self._spaces.folder(spec, attempt)),
        )
        if spec.cwd:
            sandbox.check_writable(self._home, folder)
        prepared = [self._spaces.prepared_folder(spec, attempt)] if spec.setup else []
        if spec.agent:  # For each of its commands. Its own process has to reach the model.
            try:
                return confine(folder, readable=prepared, socket=False, linger=False)
            except BywayError as error:
                raise BywayError(error.message, f"{error.hint}; or give --no-sandbox") from None
        if not code_folder:
            return confine(folder, readable=prepared)
        readable, value = [*prepared, code_folder], value_path(self._home, attempt)
        return confine(folder, readable=readable, writable=[value], descriptors=LINE + 1)

    def _setup_sandbox(self, spec: Spec, attempt: str) -> list[str]:
        """Nothing of it lingers, so what it made stays as it is while we copy and scan that."""
        if not (spec.sandbox and spec.setup):
            return []
        return self._confine(spec, attempt)(
            self._spaces.prepared_folder(spec, attempt), linger=False
        )

    def _argv(self, spec: Spec, attempt: str) -> list[bytes]:
        if spec.function:
            return spec.argv
        if spec.agent:
            argv = [b"/bin/true"] if spec.setup else []
        else:
            argv = [*map(os.fsencode, self._sandbox(spec, attempt)), *spec.argv]
        if not spec.setup:
            return argv
        words = [
            sys.executable,
            "-EPm",
            SETUP_MODULE,
            self._home.path,
            self._spaces.prepared_folder(spec, attempt),
        ]
        words.append(self._spaces.unprepared(attempt))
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

    def order(self, start: Start, now: float, key: str, code_folder: str) -> Run:
        order, spec = self._basics(start, now), start.definition.spec
        if spec.function:
            order["call"] = self._call(start, key, code_folder)
        if spec.agent:
            brief = self._brief(start)
            order["brief"] = encode(brief)
            is_secret = brief.model and (brief.model.secret or len(brief.key) >= KEY_BYTES_MIN)
            order["masks"] += [brief.key] if is_secret else []
        return order

    def order_in_convoy(self, start: Start, name: str, worker: str, sector: int) -> Run:
        """It has no deadline, so the time does not matter."""
        order = self.order(start, 0.0, self.warmth(start)[1], f"{worker}.code")
        folders = list(self._spaces.folders(order["attempt"]))
        order["convoy"] = {"name": name, "sector": sector, "folders": folders, "spares": worker}
        return order

    def _brief(self, start: Start) -> Brief:
        task, attempt = start.definition, attempt_id(start.definition.id, start.number)
        model, key = None, b""
        if (agent := task.spec.agent) and not agent.workflow:
            model, key = choose(self._models, self._secrets, agent.model, priced=agent.priced)
        return Brief(
            task=task,
            attempt=start.number,
            home=self._home.path,
            node=self._me.id,
            node_name=self._me.name,
            path=b":".join(one for one in self._base[b"PATH"].split(b":") if one.startswith(b"/")),
            model=model,
            key=key,
            confine=self._sandbox(task.spec, attempt),
            ending=value_path(self._home, attempt),
        )

    def _basics(self, start: Start, now: float) -> Run:
        spec, attempt = start.definition.spec, attempt_id(start.definition.id, start.number)
        temporary = self._spaces.folders(attempt)[1]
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
            "cwd": self._spaces.folder(spec, attempt),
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
        if spec.agent:
            return AGENT_LAUNCHER_MODULE, ""
        if not (function := spec.function):
            return "", ""
        secrets = [self._secrets.value(name, attempt) for name in spec.secrets]
        given = (self._base, spec.env, spec.secrets, secrets, start.gpus, spec.cwd, spec.memory)
        code = (
            function.code,
            function.python,
            spec.setup and self._spaces.prepared_folder(spec, attempt),
        )
        who = (start.definition.user, spec.sandbox)
        return LAUNCHER_MODULE, content_digest(encode((given, code, who)))

    def _call(self, start: Start, key: str, code_folder: str) -> Call:
        spec, attempt = start.definition.spec, attempt_id(start.definition.id, start.number)
        assert spec.function
        return {
            "key": key,
            "home": self._home.path,
            "code": msgspec.json.encode(spec.function.code),
            "code_folder": code_folder,
            "python": spec.function.python,
            "setup": spec.setup,
            "prepared": self._spaces.prepared_folder(spec, attempt) if spec.setup else "",
            "layers": msgspec.json.encode(spec.files),
            "module": spec.function.module,
            "name": spec.function.name,
            "loop": spec.function.loop,
            "unprepared": self._spaces.unprepared(attempt),
            "value": value_path(self._home, attempt),
            "sandbox": self._sandbox(spec, attempt, code_folder),
            "setup_sandbox": self._setup_sandbox(spec, attempt),
        }
