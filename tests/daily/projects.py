"""A user's folder on one host, and ways to look at what its tasks were sent and gave back."""

import os
import stat

from lab import require

LIST = ["sh", "-c", "find . -mindepth 1 | cut -c3- | LC_ALL=C sort"]
AWAIT = 'until [ -e "$0" ]; do sleep 0.05; done'


class Project:
    """A folder on one host, from which tasks go to another."""

    def __init__(self, ash, birch, name="project"):
        self.ash, self.birch, self.path = ash, birch, ash.cwd / name
        self.path.mkdir()

    def __truediv__(self, name):
        return self.path / name

    def write(self, files):
        for name, content in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            if name.endswith(".sh"):
                (self / name).chmod(0o755)

    def run(self, *argv, **options):
        return self.ash.run(argv, cwd=self.path, **options)

    def delegate(self, *arguments, **options):
        return self.run("delegate", "--on", "birch", *arguments, **options)

    def spawn(self, *arguments):
        return self.ash.spawn(["delegate", "--on", "birch", *arguments], cwd=self.path)

    def listing(self, *options):
        return self.delegate(*options, "--", *LIST).stdout.decode().split()

    def git(self, *arguments):
        require("git")
        return self.run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments)


def sh(script, *arguments):
    return ["--", "sh", "-c", script, *arguments]


def picture(folder):
    """Each path's mode, with its content or target."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        str(path.relative_to(folder)): (stat.filemode(path.lstat().st_mode), content(path))
        for path in folder.rglob("*")
        if ".git" not in path.parts
    }


def lines(items):
    return "".join(f"{item}\n" for item in items).encode()
