"""An Ansible module for the controller: it gathers all the wheels that one kind of host needs.

A release is named after the content of its source, so the same checkout is never installed twice.
The controller gets an install of its own, to sign with. Only the cache is written to.
"""

import fcntl
import hashlib
import shutil
import sys
import tempfile
import tomllib
import zipfile
from email import message_from_bytes
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

GLIBC_MINOR_OLDEST = 17  # That of manylinux2014.


def source_files(source):
    """What goes into the wheel, and none of what an earlier build left behind."""
    settings = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["setuptools"]
    names = ["pyproject.toml", "constraints.txt", "README.md", *settings["script-files"]]
    files = [source / name for name in names]
    for folder in settings["package-dir"].values():
        files += [path for path in (source / folder).rglob("*") if path.is_file()]
    paths = sorted({path.relative_to(source) for path in files})
    return [p for p in paths if not any(part.startswith((".", "__pycache__")) for part in p.parts)]


def digest(source, files):
    total = hashlib.sha256()
    for path in files:
        total.update(bytes(path) + b"\0" + hashlib.sha256((source / path).read_bytes()).digest())
    return total.hexdigest()[:12]


def requirements_of(wheel, platform):
    """pip would judge markers by the controller's Python, whatever it is told about the host's."""
    with zipfile.ZipFile(wheel) as archive:
        [name] = (n for n in archive.namelist() if n.partition("/")[2] == "METADATA")
        lines = message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    host = {
        "python_version": platform["python"],
        "python_full_version": f"{platform['python']}.0",
        "platform_machine": platform["machine"],
        "platform_system": "Linux",
        "sys_platform": "linux",
        "extra": "",
    }
    wanted = map(Requirement, lines)
    return [each for each in wanted if not each.marker or each.marker.evaluate(host)]


def platform_flags(platform):
    machine, minor = platform["machine"], int(platform["glibc"].split(".")[1])
    tags = [f"manylinux_2_{older}" for older in range(minor, GLIBC_MINOR_OLDEST - 1, -1)]
    flags = [f"--platform={tag}_{machine}" for tag in [*tags, "manylinux2014"]]
    return [*flags, f"--python-version={platform['python']}", "--only-binary=:all:"]


class Build:
    """One state of the source, and what has been made of it in the cache."""

    def __init__(self, module, source, cache):
        self._module = module
        self._source = source
        self._files = source_files(source)
        self._folder = cache / digest(source, self._files)
        self._pins = ["--constraint", str(source / "constraints.txt")]
        self._folder.mkdir(exist_ok=True)

    def _run(self, *arguments):
        status, _, complaint = self._module.run_command(
            [sys.executable, "-m", *map(str, arguments)]
        )
        if status:
            self._module.fail_json(msg=f"{arguments[0]} failed on the controller: {complaint}")

    def wheel(self):
        if not any(self._folder.glob("*.whl")):
            with tempfile.TemporaryDirectory(dir=self._folder) as copy:
                for path in self._files:
                    (copy / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(self._source / path, copy / path)
                self._run("pip", "wheel", "--no-deps", "--wheel-dir", copy, copy)
                [built] = Path(copy).glob("*.whl")
                built.rename(self._folder / built.name)
        [wheel] = self._folder.glob("*.whl")
        return wheel

    def program(self):
        venv = self._folder / "controller"
        if not (venv / "complete").exists() or not (venv / "bin" / "python").exists():
            self._run("venv", "--clear", "--without-pip", venv)
            self._run("pip", "--python", venv, "install", "--no-compile", *self._pins, self.wheel())
            (venv / "complete").touch()
        return venv / "bin" / "byway"

    def archive(self, platform):
        version = self.wheel().name.split("-")[1]
        folder = self._folder / "{machine}-glibc{glibc}".format(**platform)
        archive = folder / f"{version}-{self._folder.name}-py{platform['python']}.zip"
        if not archive.exists():
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                wheels = self._download(platform, Path(scratch))
                with zipfile.ZipFile(f"{scratch}/bundle", "w", strict_timestamps=False) as bundle:
                    for wheel in wheels:
                        bundle.write(wheel, wheel.name)
                Path(scratch, "bundle").rename(archive)
        return archive

    def _download(self, platform, folder):
        download = ["pip", "download", "--no-deps", "--dest", folder, *platform_flags(platform)]
        wheels, asked = {self.wheel()}, set()
        while True:
            needed = [each for wheel in wheels for each in requirements_of(wheel, platform)]
            fresh = [each for each in needed if canonicalize_name(each.name) not in asked]
            if not fresh:
                return sorted(wheels)
            texts = {f"{each.name}{each.specifier}" for each in fresh}
            self._run(*download, *self._pins, "pip", *sorted(texts))
            asked.update(canonicalize_name(each.name) for each in fresh)
            wheels.update(folder.glob("*.whl"))


def main():
    module = AnsibleModule(
        {
            "source": {"type": "path", "required": True},
            "cache": {"type": "path", "required": True},
            "platform": {"type": "dict", "required": True},
        },
        supports_check_mode=True,
    )
    source, cache = (Path(module.params[name]).resolve() for name in ("source", "cache"))
    if not (source / "systemd" / "system" / "byway.service").exists():
        module.fail_json(msg=f"{source} is not a checkout of Byway; set byway_source to one")
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Ansible runs this for several hosts at once.
        build = Build(module, source, cache)
        archive, program = build.archive(module.params["platform"]), build.program()
    module.exit_json(archive=str(archive), release=archive.stem, program=str(program))


if __name__ == "__main__":
    main()
