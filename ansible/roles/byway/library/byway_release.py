"""An Ansible module that installs a bundle of wheels as a release, and makes it the current one.

A release is never changed, since workers that outlive an upgrade still run from theirs. One is
removed once no process uses it, when a later upgrade finds it so. The host needs no pip.
"""

import os
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

PROGRAMS_FOLDER = Path("/usr/local/bin")


def install(module, release):
    archive = release.with_name(f"{release.name}.zip")
    python = str(release / "bin" / "python")
    venv = [module.params["python"], "-m", "venv", "--clear", "--without-pip", str(release)]
    module.run_command(venv, check_rc=True)
    with tempfile.TemporaryDirectory(dir=release) as folder, zipfile.ZipFile(archive) as bundle:
        bundle.extractall(folder)
        [pip] = Path(folder).glob("pip-*.whl")
        wheels = [str(wheel) for wheel in Path(folder).glob("*.whl")]
        offline = ["--isolated", "install", "--no-index", "--no-deps", "--no-cache-dir"]
        module.run_command([python, "-I", f"{pip}/pip", *offline, *wheels], check_rc=True)
    module.run_command([python, "-I", "-c", "import byway.daemon.main"], check_rc=True)
    os.sync()  # Or a power cut could keep the marker and lose what it vouches for.
    (release / "complete").touch()
    archive.unlink()


def points_to(link, target):
    return link.is_symlink() and os.readlink(link) == str(target)


def point(link, target):
    fresh = link.with_name(f".{link.name}.new")
    fresh.unlink(missing_ok=True)
    fresh.symlink_to(target)
    fresh.replace(link)


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            yield os.fsdecode(path.read_bytes())


def prune(releases, keep):
    running = "\n".join(command_lines())
    for release in releases.iterdir():
        if release.is_dir() and release.name not in keep and f"{release}/" not in running:
            (release / "complete").unlink(missing_ok=True)
            shutil.rmtree(release)


def main():
    module = AnsibleModule(
        {
            "python": {"type": "path", "required": True},
            "prefix": {"type": "path", "required": True},
            "release": {"type": "str", "required": True},
            "programs": {"type": "list", "elements": "str", "required": True},
        },
        supports_check_mode=True,
    )
    prefix = Path(module.params["prefix"])
    current, release = prefix / "current", prefix / "releases" / module.params["release"]
    links = {current: release}
    for name in module.params["programs"]:
        links[PROGRAMS_FOLDER / name] = current / "bin" / name
    missing = not (release / "complete").exists()
    changed = missing or not all(points_to(link, target) for link, target in links.items())
    if changed and not module.check_mode:
        os.umask(0o022)
        if missing:
            install(module, release)
        previous = current.resolve()
        for link, target in links.items():
            point(link, target)
        prune(release.parent, keep=[release.name, previous.name])
    module.exit_json(changed=changed)


if __name__ == "__main__":
    main()
