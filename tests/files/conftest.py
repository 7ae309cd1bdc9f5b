"""Real folders, described as dicts that are built and read back without the code under test."""

import ctypes
import os
import stat
import subprocess
from pathlib import Path

import pytest

from byway.files.blobs import Blobs
from byway.files.home import Home

NAMES = ["a", "a b", "a.b", "-n", "é", "\udcff\udcfe", "new\nline", 'q"\\', "t\tb", ":(x)*", "z "]
CAPABILITY_VERSION = 0x20080522
OVERRIDE_PERMISSIONS = 0b110


class Disk:
    """A value is content, (content, mode), a `Path` for a symlink, or a folder's mode."""

    def __init__(self, top):
        self.top = top

    def make(self, name, layout):
        folder = self.top / name
        folder.mkdir(parents=True, exist_ok=True)
        for place, value in layout.items():
            path = folder / place
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(value, int):
                path.mkdir(exist_ok=True)
            elif isinstance(value, Path):
                path.symlink_to(value)
            else:
                content, mode = value if isinstance(value, tuple) else (value, 0o644)
                path.write_bytes(content.encode() if isinstance(content, str) else content)
                path.chmod(mode)
        for place in sorted(layout, reverse=True):
            if isinstance(layout[place], int):
                (folder / place).chmod(layout[place])
        return folder

    def read(self, folder):
        layout = {}
        for parent, folders, files in os.walk(folder):
            for path in (Path(parent, name) for name in folders + files):
                value = mode = stat.S_IMODE(path.lstat().st_mode)
                if path.is_symlink():
                    value = path.readlink()
                elif path.is_file():
                    value = path.read_bytes(), mode
                layout[str(path.relative_to(folder))] = value
        return layout

    def random_layout(self, random, file_modes=(0o644, 0o755, 0o400), folder_modes=(0o755, 0o555)):
        """Names and contents are few, so two layouts have much in common and much in conflict."""
        contents = [b"", b"no newline", b"\0\xff" * 300, b"crlf\r\n" * 9, b"line\n" * 40]
        layout, folders = {}, [""]
        for _ in range(random.randrange(25)):
            place = random.choice(folders) + random.choice(NAMES)
            if place in layout:
                continue
            if (draw := random.random()) < 0.3:
                layout[place] = random.choice(folder_modes)
                folders.append(place + "/")
            elif draw < 0.45:
                layout[place] = Path(random.choice(NAMES))
            else:
                content = random.choice(contents) + random.choice([b"", b"more\n"])
                layout[place] = content, random.choice(file_modes)
        return layout

    def git(self, folder, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def as_a_user():
    """Permissions bind this thread even if the tests run as root."""
    libc = ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective = sets[0]
    sets[0] &= ~OVERRIDE_PERMISSIONS
    assert libc.capset(header, sets) == 0
    yield
    sets[0] = effective
    assert libc.capset(header, sets) == 0


@pytest.fixture
def disk(tmp_path, monkeypatch, as_a_user):
    disk = Disk(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(disk.make("users/me", {})))
    return disk


@pytest.fixture
def blobs(disk):
    return Blobs(Home(str(disk.make("store", {"blobs": 0o700}))))
