"""Ray, through its Jobs API, which is plain HTTP.

Anyone who can reach that API can list each job's command, variables and metadata. So the script
travels as the job's working folder, which the API takes in and never gives out.
"""

import http.client
import io
import json
import math
import zipfile
from functools import partial
from urllib.parse import urlsplit

import msgspec
from trio.to_thread import run_sync

from byway.daemon.growth.lenders import ANSWER_SECONDS, REASON_CHARS_MAX, Job, Shape, job_name
from byway.files.home import Home
from byway.files.secrets import Secrets
from byway.protocol.errors import BywayError
from byway.protocol.growth import Order
from byway.protocol.text import clip, printable

TOKEN_SECRET = "RAY_AUTH_TOKEN"
ANSWER_BYTES_MAX = 1 << 20
STOP_SECONDS = 30  # From TERM to KILL. Ray's own 3 leave no time to hand over.
# The script is off the disk before it runs.
_ENTRYPOINT = "exec 3<job.sh && rm job.sh && exec sh /dev/fd/3"
_ADDRESS_HINT = "give the dashboard's address, such as http://head:8265"


class _Details(msgspec.Struct):
    status: str
    message: str | None = None
    driver_exit_code: int | None = None
    driver_agent_http_address: str | None = None


class Ray:
    def __init__(self, order: Order, home: Home) -> None:
        self._order = order
        self._secrets = Secrets(home)
        try:
            self._url = url = urlsplit(order.address.partition("#")[0].rstrip("/"))
            self._port = url.port
        except ValueError:
            url = urlsplit("")
        if url.scheme not in ("http", "https") or not url.hostname or " " in order.address:
            raise BywayError(f"{order.address!r} is not the URL of Ray's Jobs API", _ADDRESS_HINT)
        if "@" in url.netloc or url.query or not order.address.isascii():
            hint = f"give a token with `byway secret set {TOKEN_SECRET}`"
            raise BywayError("Ray's address may hold only a host, a port and a path", hint)

    def shape(self) -> Shape:
        return Shape(self._order.slots or 1, self._order.gpus, self._order.memory)

    def _request(self, name: str) -> dict[str, object]:
        shape = self.shape()
        return {
            "submission_id": job_name(name),
            "entrypoint": _ENTRYPOINT,
            "runtime_env": {
                "working_dir": f"gcs://{_package(name)}",
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)},
            },
            "entrypoint_num_cpus": shape.slots,
            "entrypoint_num_gpus": shape.gpus,
            "entrypoint_memory": shape.memory or None,
        }

    def rehearse(self, name: str) -> str:
        api = f"{self._url.geturl()}/api"
        upload = f"PUT {api}/packages/gcs/{_package(name)} < a zip of job.sh"
        return f"{upload}\nPOST {api}/jobs/ {json.dumps(self._request(name))}"

    async def check(self) -> None:
        await self._call("GET", "jobs/" + job_name("trial"), missing_ok=True)
        if b"ray_version" not in (await self._call("GET", "version") or b""):
            raise BywayError(f"what answers at {self._order.address} is not Ray", _ADDRESS_HINT)

    async def submit(self, name: str, script: str) -> str:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as folder:
            folder.writestr("job.sh", script)
        await self._call("PUT", f"packages/gcs/{_package(name)}", packed.getvalue())
        try:
            await self._call("POST", "jobs/", json.dumps(self._request(name)).encode())
        except BywayError:
            if not await self.look([name]):  # It may have been taken all the same.
                raise
        return job_name(name)

    async def look(self, names: list[str]) -> dict[str, Job]:
        jobs = {}
        for name in names:
            if answer := await self._call("GET", f"jobs/{job_name(name)}", missing_ok=True):
                try:
                    jobs[name] = _job(name, msgspec.json.decode(answer, type=_Details))
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    raise BywayError(f"Ray's answer is not a job: {error}", _ADDRESS_HINT) from None
        return jobs

    async def cancel(self, name: str) -> None:
        await self._call("POST", f"jobs/{job_name(name)}/stop", missing_ok=True)

    async def _call(
        self, method: str, path: str, body: bytes = b"", *, missing_ok: bool = False
    ) -> bytes | None:
        where = f"Ray at {self._order.address}"
        exchange = partial(self._exchange, method, f"{self._url.path}/api/{path}", body)
        try:
            status, answer = await run_sync(exchange, {}, abandon_on_cancel=True)
            # Only on demand, since a Ray that wants no token refuses one.
            if status == http.client.UNAUTHORIZED and TOKEN_SECRET in self._secrets.names():
                token = b"".join(self._secrets.value(TOKEN_SECRET, "").split())
                headers = {"Authorization": b"Bearer " + token}
                status, answer = await run_sync(exchange, headers, abandon_on_cancel=True)
        except http.client.BadStatusLine as error:
            cause = str(error) if isinstance(error, ConnectionError) else "it does not speak HTTP"
            raise BywayError(f"cannot reach {where}: {cause}", _ADDRESS_HINT) from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = printable(getattr(error, "strerror", None) or str(error))
            raise BywayError(f"cannot reach {where}: {cause}", _ADDRESS_HINT) from None
        if status == http.client.OK:
            return answer
        if status == http.client.NOT_FOUND and missing_ok and b"does not exist" in answer:
            return None
        hint = _ADDRESS_HINT if status < 500 else "see Ray's dashboard"
        if status in (http.client.UNAUTHORIZED, http.client.FORBIDDEN):
            hint = f"give this node Ray's token with `byway secret set {TOKEN_SECRET}`"
        said = _last_words(answer.decode(errors="replace"))
        raise BywayError(f"{where} answered {status}: {said}", hint)

    def _exchange(
        self, method: str, path: str, body: bytes, headers: dict[str, bytes]
    ) -> tuple[int, bytes]:
        """With no proxy and no redirect, since either would be given the secrets."""
        secure = self._url.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = kind(self._url.hostname or "", self._port, timeout=ANSWER_SECONDS)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(ANSWER_BYTES_MAX)
        finally:
            connection.close()


def _package(name: str) -> str:
    return f"_ray_pkg_{job_name(name)}.zip"


def _last_words(text: str) -> str:
    """Ray answers with whole tracebacks, and ends a job's message with the end of its log."""
    lines = [line.strip(" .") for line in text.splitlines() if line.strip(" .")]
    told = next((line for line in reversed(lines) if not line.startswith("hint:")), "")
    return clip(printable(told), REASON_CHARS_MAX)


def _job(name: str, details: _Details) -> Job:
    running, over = details.status == "RUNNING", details.status not in ("PENDING", "RUNNING")
    said = _last_words(details.message or "") if over else ""
    if details.status == "PENDING" and "resources" in (details.message or ""):
        said = "it may be waiting for resources"
    return Job(
        job_name(name),
        running,
        over,
        reason=printable(details.status) + (f" ({said})" if said else ""),
        host=printable(urlsplit(details.driver_agent_http_address or "").hostname or ""),
        time_left=math.inf if running else None,
        exit_code=details.driver_exit_code or 0,
    )
