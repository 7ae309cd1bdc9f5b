"""What a sandbox may read: the system's programs and Byway's own install, less all that is private.

It is a list of what is allowed, so a folder that nobody thought of is hidden, with its sockets.
"""

import functools
import importlib.util
import os
import pkgutil
import pwd
import sys
from collections.abc import Iterable, Iterator

from byway.files.home import Home

SYSTEM_FOLDERS = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/etc", "/opt", "/sys", "/nix/store"),
    "/etc/resolv.conf",  # Often a link into /run.
)
PYTHON_PARTS = ("bin", "include", "lib", "lib64", "pyvenv.cfg", "ssl")  # A prefix may be ~/.local.
CHECKS_FOLDER = "checks"  # In a node's folder: for the scripts of its policy's checkers.
FIRST_PERSON_UID = 1000  # Lower users have homes like /bin.
LINKS_MAX = 40  # On the way to one file, as in the kernel.


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@functools.cache
def home_folders() -> list[str]:
    people = [user.pw_dir for user in pwd.getpwall() if user.pw_uid >= FIRST_PERSON_UID]
    folders = ["/home", "/root", os.path.expanduser("~"), *people]
    return sorted({os.path.realpath(path) for path in folders if os.path.isabs(path)} - {"/"})


@functools.cache
def install() -> list[str]:
    """This interpreter, what it imports from, and the sources that an editable install links to."""
    prefixes = (sys.prefix, sys.base_prefix)
    paths = [sys.executable, *(f"{prefix}/{part}" for prefix in prefixes for part in PYTHON_PARTS)]
    given = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))
    paths += {*sys.path[0 if sys.flags.safe_path else 1 :]}.difference(given)
    packages = pkgutil.iter_modules(sys.modules["byway"].__path__, "byway.")
    names = {name for name in sys.modules if name.startswith("byway.") and name.count(".") == 1}
    for name in {"byway", *names, *(package.name for package in packages)}:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            paths += map(os.path.dirname, (spec.origin, os.path.realpath(spec.origin)))
    return sorted({path for path in paths if os.path.isabs(path) and os.path.exists(path)})


def shared(home: Home) -> list[str]:
    """What every sandbox of this node may read."""
    private = [os.path.realpath(home.path), *home_folders()]
    checks = os.path.join(home.path, CHECKS_FOLDER)
    roots = [path for path in (*SYSTEM_FOLDERS, *install(), checks) if os.path.exists(path)]
    return [path for root in roots for path in _around(root, private)]


def _around(path: str, private: list[str]) -> Iterator[str]:
    """The path; or, if something private is below it, all else that is there."""
    real = os.path.realpath(path)
    if not any(is_inside(folder, real) for folder in private):
        yield path
    elif real not in private and os.access(real, os.R_OK):
        for entry in os.scandir(real):
            if not entry.is_symlink():
                yield from _around(entry.path, private)


def outermost(paths: Iterable[str]) -> list[str]:
    """Real paths, without those that lie in another."""
    kept: list[str] = []
    for path in sorted(map(os.path.realpath, paths), key=lambda path: path.split("/")):
        if not (kept and is_inside(path, kept[-1])):
            kept.append(path)
    return kept


def links_to(path: str) -> dict[str, str]:
    """The symlinks on the way to a file, with their targets."""
    links: dict[str, str] = {}
    here, names, followed = "/", path.split("/"), 0
    while names and followed < LINKS_MAX:
        step = os.path.normpath(os.path.join(here, names.pop(0)))
        if os.path.islink(step):
            links[step] = target = os.readlink(step)
            here = "/" if target.startswith("/") else here
            names[:0], followed = target.split("/"), followed + 1
        else:
            here = step
    return links
