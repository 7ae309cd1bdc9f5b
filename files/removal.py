"""Removing a folder that a task has had its way with."""

import os
import shutil


def remove_tree(path: str) -> None:
    """Also the folders that a task has made read-only. What resists is left for the next start."""
    shutil.rmtree(path, ignore_errors=True)
    if not os.path.isdir(path) or os.path.islink(path):
        return
    try:
        os.chmod(path, 0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
    except OSError:
        pass
    shutil.rmtree(path, ignore_errors=True)
