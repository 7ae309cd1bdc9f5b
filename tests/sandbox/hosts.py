"""Hosts that confine by either mechanism, as root or as an ordinary user."""

import sys

import pytest

from byway.files import restrictions, visible
from lab import Host, enclosure

ORDINARY = 54321

# Lets everyone through to these paths, on this host only. Python may well be under /root.
OPEN_UP = """
import os, pathlib, subprocess, sys
paths = {pathlib.Path(path): os.open(path, os.O_PATH) for path in sys.argv[1:]}
for path, descriptor in sorted(paths.items()):
    for above in reversed(path.parents):
        if above.exists() and not above.stat().st_mode & 1:
            subprocess.check_call(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", above])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if os.path.isdir(descriptor) else path.touch()
        bind = ["mount", "--no-canonicalize", "--rbind", f"/proc/self/fd/{descriptor}", path]
        subprocess.check_call(bind, pass_fds=[descriptor])
"""
BROKEN_BWRAP = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"


class Box(Host):
    """A host whose `bwrap` may be broken, and whose commands an ordinary user may run."""

    def __init__(self, folder, mechanism, user):
        super().__init__("ash", folder)
        self._as_user = []
        self.elsewhere = folder / "elsewhere"
        self.elsewhere.mkdir()
        if mechanism == "landlock":
            self.env["PATH"] = break_bwrap(self.cwd, self.env["PATH"])
        if user == "user":
            needed = visible.outermost([folder, sys.prefix, sys.base_prefix, *visible.install()])
            self.run([sys.executable, "-c", OPEN_UP, *needed])
            self.run(["chown", "-R", f"{ORDINARY}:{ORDINARY}", folder])
            ids = [f"--reuid={ORDINARY}", f"--regid={ORDINARY}", "--clear-groups"]
            self._as_user = ["setpriv", *ids, "env"]

    def spawn(self, argv, **options):
        return super().spawn([*self._as_user, *argv], **options)

    def sh(self, script, *flags, **options):
        """Run shell text as a sandboxed task."""
        return self.delegate("--sandbox", *flags, "--", "sh", "-ec", script, **options)

    def work(self, task):
        return self.home / "work" / f"{task}.1"


def break_bwrap(folder, path):
    """Gives a PATH on which it fails, as where user namespaces are forbidden."""
    (folder / "bin").mkdir()
    (folder / "bin" / "bwrap").write_text(BROKEN_BWRAP)
    (folder / "bin" / "bwrap").chmod(0o755)
    return f"{folder}/bin:{path}"


def require(mechanism):
    enclosure.require_enclosure()
    if mechanism == "bubblewrap":
        enclosure.require("bwrap")
    elif restrictions.landlock_abi() < restrictions.UNIX_SOCKETS_ABI:
        pytest.skip("this kernel's Landlock is too old")
