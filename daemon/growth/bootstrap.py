"""The start of a job, on a machine that may have only Python. Its text is part of the job's script.

It finds Byway or fetches it from the sponsor, and then becomes `byway.daemon.growth.job`.
"""

import copy
import hashlib
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from typing import IO, Any, NoReturn

EXIT_NO_PYTHON = 70
EXIT_NO_SCRATCH = 71
EXIT_NO_SPONSOR = 72
EXIT_NO_INSTALL = 73
PATIENCE_SECONDS = 60.0  # For a sponsor that is restarting.
CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 300.0
JOB_MODULE = "byway.daemon.growth.job"


def fail(code: int, problem: str) -> NoReturn:
    print(f"byway: {problem}", file=sys.stderr)
    sys.exit(code)


def has_byway(python: str, release: str = "") -> bool:
    test = f"import {JOB_MODULE} as job, sys; sys.exit(sys.argv[1] not in ('', job.RELEASE))"
    try:
        return not subprocess.call([python, "-EPc", test, release], stderr=subprocess.DEVNULL)
    except OSError:
        return False


def installed(release: str) -> str:
    """An interpreter that has the sponsor's release, if there is one."""
    pythons = [sys.executable]
    if program := shutil.which("byway"):
        pythons.append(os.path.join(os.path.dirname(os.path.realpath(program)), "python"))
    return next((python for python in pythons if has_byway(python, release)), "")


def download(plan: dict[str, Any], address: str, file: IO[bytes]) -> None:
    """The request holds the invitation's secret, so it goes only to the sponsor's certificate."""
    host, _, port = address.rpartition(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS)
    with context.wrap_socket(plain) as line, line.makefile("rb") as stream:
        if hashlib.sha256(line.getpeercert(True) or b"").hexdigest() != plan["certificate"]:
            raise OSError("another node answers there")
        line.settimeout(SILENCE_SECONDS)
        line.sendall(bytes.fromhex(plan["request"]))

        def receive() -> bytes:
            payload = stream.read(size := int.from_bytes(header := stream.read(4), "big"))
            if len(header) < 4 or len(payload) < size:
                raise OSError("it hung up, and its log says why")
            return payload

        receive()  # Its credentials.
        file.seek(0)
        file.truncate()
        while piece := receive():
            file.write(piece)


def fetch(plan: dict[str, Any], file: IO[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        causes = []
        for address in plan["addresses"]:
            try:
                return download(plan, address, file)
            except OSError as error:
                causes.append(f"{address}: {error}")
        if time.monotonic() > deadline:
            fail(EXIT_NO_SPONSOR, f"cannot fetch Byway from the sponsor ({'; '.join(causes)})")
        time.sleep(2)


def unpack(bundle: zipfile.ZipFile, venv: str, wanted: tuple[str, ...]) -> None:
    paths = sysconfig.get_paths("venv", {"base": venv, "platbase": venv})
    for entry in map(copy.copy, bundle.infolist()):
        if entry.filename.startswith(wanted):
            top, _, entry.filename = entry.filename.partition("/")
            path = bundle.extract(entry, paths["purelib" if top == "lib" else "scripts"])
            os.chmod(path, 0o755 if entry.external_attr >> 16 & 0o100 else 0o644)


def install(bundle: zipfile.ZipFile, venv: str) -> str:
    """The sponsor's own packages if they work here, and otherwise the same versions from pip."""
    python, make = f"{venv}/bin/python", [sys.executable, "-Im", "venv", "--clear", venv]
    subprocess.run([*make, "--without-pip"], check=True)
    unpack(bundle, venv, ("lib/", "bin/"))
    if not has_byway(python):  # Of any release: the sponsor may have been upgraded since.
        print("byway: the sponsor's packages do not work here, so asking pip", file=sys.stderr)
        subprocess.run(make, check=True)
        pins = bundle.read("requirements.txt").decode().split()
        subprocess.run([python, "-Im", "pip", "install", "--quiet", *pins], check=True)
        unpack(bundle, venv, ("lib/byway/",))
    return python


def bring(plan: dict[str, Any], scratch: str) -> str:
    try:
        with tempfile.TemporaryFile(dir=scratch) as file:
            fetch(plan, file)
            return install(zipfile.ZipFile(file), f"{scratch}/venv")
    except subprocess.CalledProcessError as error:
        fail(EXIT_NO_INSTALL, f"cannot install Byway: `python -m {error.cmd[2]}` failed")
    except OSError as error:
        fail(EXIT_NO_INSTALL, f"cannot install Byway in {scratch}: {error}")


def main(text: str) -> None:
    plan = json.loads(text)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parent = os.path.expandvars(plan["scratch"]) or os.environ.get("SLURM_TMPDIR")
    try:
        scratch = os.path.abspath(tempfile.mkdtemp(prefix=f"byway-{plan['name']}-", dir=parent))
    except OSError as error:
        fail(EXIT_NO_SCRATCH, f"cannot make a scratch folder: {error}")
    try:
        python = installed(plan["release"]) or bring(plan, scratch)
        with open(f"{scratch}/plan.json", "w") as file:
            file.write(text)
        os.execv(python, [python, "-EPm", JOB_MODULE, scratch])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
