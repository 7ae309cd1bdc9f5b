"""Whatever a task leaves on the disk costs that task at most."""

import os
import sys

from byway.files.removal import remove_tree
from lab import wait_until

DIG = "import os\nfor _ in range(1100): os.mkdir('deep'); os.chdir('deep')\nopen('f', 'w')"


def test_a_folder_of_any_depth_is_cleared_away(node):
    node.delegate("--", sys.executable, "-c", DIG)
    fetched = node.delegate("--fetch", "**/f", "--", sys.executable, "-c", DIG, check=False)
    assert b"could not be fetched" in fetched.stderr
    wait_until(lambda: not os.listdir(node.home / "work"))
    assert node.delegate("--", "echo", "fine").stdout == b"fine\n"


def test_output_that_cannot_be_sealed_loses_that_task_only(node):
    script = 'f=$BYWAY_HOME/spool/$BYWAY_TASK.1.stdout; rm -f "$f"; ln -s "$f" "$f"'
    node.detach("--", "sh", "-c", script)
    wait_until(lambda: node.json("byway", "ps", "--all")[0]["state"] == "lost")
    assert node.delegate("--", "echo", "fine").stdout == b"fine\n"


def test_removal_opens_locked_folders_and_follows_no_link(tmp_path):
    (kept := tmp_path / "kept" / "file").parent.mkdir()
    kept.touch()
    (locked := tmp_path / "top" / "locked").mkdir(parents=True)
    for link in locked / "link", tmp_path / "link":
        link.symlink_to(kept.parent)
    locked.chmod(0)
    for name in "top", "link", "missing":
        remove_tree(str(tmp_path / name))
    assert kept.exists() and sorted(os.listdir(tmp_path)) == ["kept"]
