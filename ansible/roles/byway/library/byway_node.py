"""An Ansible module that says what kind of host this is, and how much of Byway it has."""

import grp
import json
import os
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

PYTHON_LEAST = [3, 11]
PROBE = """
import json, os, platform, sys
print(json.dumps({
    "python": sys.version_info[:2], "machine": os.uname().machine, "libc": platform.libc_ver()
}))
"""


def platform_of(module, python):
    hint = "install Python 3.11 or later, and name it in byway_python"
    status, said, complaint = module.run_command([python, "-c", PROBE], handle_exceptions=False)
    if status:
        module.fail_json(msg=f"{python} failed: {complaint.strip()}; {hint}")
    found = json.loads(said)
    if found["python"] < PYTHON_LEAST:
        module.fail_json(msg="{} is Python {}.{}; {}".format(python, *found["python"], hint))
    libc, version = found["libc"]
    if libc != "glibc":
        module.fail_json(msg="this host has no glibc, which the wheels need; install by hand")
    python_version = "{}.{}".format(*found["python"])
    return {"python": python_version, "machine": found["machine"], "glibc": version}


def group_members():
    try:
        return grp.getgrnam("byway").gr_mem
    except KeyError:
        return []


def is_outdated(home, inputs):
    """Whether the daemon, which makes its socket as it starts, is older than what it reads."""
    socket = home / "socket"
    times = [path.lstat().st_mtime for path in inputs if os.path.lexists(path)]
    return socket.exists() and any(time > socket.stat().st_mtime for time in times)


def main():
    names = ("python", "prefix", "home", "unit")
    module = AnsibleModule(
        {name: {"type": "path", "required": True} for name in names}, supports_check_mode=True
    )
    prefix, home, unit = (Path(module.params[name]) for name in names[1:])
    python = module.params["python"]
    try:
        platform = platform_of(module, python)
    except OSError as error:
        module.fail_json(msg=f"cannot run {python}: {error.strerror}; set byway_python")
    member = (home / "node.crt").exists()
    inputs = [prefix / "current", home / "config.toml", home / "policy.toml", unit]
    module.exit_json(
        platform=platform,
        releases=sorted(marker.parent.name for marker in prefix.glob("releases/*/complete")),
        installed=unit.exists(),
        users=group_members(),
        authority=(home / "authority.crt").read_text().strip() if member else "",
        may_invite=(home / "authority.key").exists(),
        bubblewrap=bool(module.get_bin_path("bwrap")),
        outdated=is_outdated(home, inputs),
    )


if __name__ == "__main__":
    main()
