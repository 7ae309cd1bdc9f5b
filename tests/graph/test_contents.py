"""Output and files in a gathered run."""

import hashlib
import shutil
import sqlite3
from contextlib import closing

from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.files.scan import scan_folder
from byway.graph import contents
from byway.graph.contents import STREAM_BYTES_MAX, add_contents
from byway.graph.stores import Stores
from byway.protocol.tasks import Data

PIPELINE = """
delegate --on birch --name make --fetch table -- sh -c 'seq 100000; echo rows > table' >/dev/null
delegate --on birch --name use --send table --patch p -- sh -c 'echo more >> table; echo oh >&2'
"""
LINEAGE = """SELECT maker.name, made.path, taker.name FROM files AS made
    JOIN files AS took USING (hash)
    JOIN tasks AS maker ON maker.id = made.task JOIN tasks AS taker ON taker.id = took.task
    WHERE made.role = 'made' AND took.role = 'took'"""


def select(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def test_output_and_lineage_come_from_nodes_folders_and_earlier_files(lan):
    ash, birch = lan.cluster(2)
    ash.delegate("--on", "birch", "--", "sh", "-ec", PIPELINE)
    run = ash.json("gather", "last")["run"]
    ash.gather("last", "-o", "live.db")
    birch.down()
    shutil.copytree(birch.home, lan.shared / "birch", ignore=shutil.ignore_patterns("*socket"))
    ash.gather(run, "--from", lan.shared / "birch", "-o", "folder.db")
    ash.gather(run, "--from", "live.db", "-o", "again.db")

    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    digest = hashlib.sha256(whole.encode()).hexdigest()
    for name in "live.db", "folder.db", "again.db":
        path = ash.cwd / name
        assert select(path, "SELECT size, hash, text FROM outputs WHERE stream = 'stdout'") == [
            (len(whole), digest, whole[-STREAM_BYTES_MAX:])
        ]
        assert ("oh\n",) in select(path, "SELECT text FROM outputs WHERE stream = 'stderr'")
        assert select(path, LINEAGE) == [("make", "table", "use")]
        made = select(path, "SELECT path, size FROM files WHERE role = 'made' ORDER BY size")
        assert made == [("table", 5), ("table", 10)]


def test_the_room_for_output_goes_to_failures_and_what_is_absent_says_why(story, monkeypatch):
    monkeypatch.setattr(contents, "OUTPUT_BYTES_MAX", 6000)
    root = story.begin("root")
    story.end(story.begin("good", root), stdout=Data(4000, b"g" * 4000))
    story.end(story.begin("far", root), "failed", stdout=story.blob("far"))
    story.end(story.begin("bad", root), "failed", stderr=Data(4000, b"\xff" + b"b" * 3999))
    graph = story.graph()
    add_contents(graph, Stores([], None, []))
    assert [(row.size, row.lack, (row.text or "")[:5]) for row in graph.outputs()] == [
        (5000, "unreached", ""),
        (4000, None, "\\xffb"),
        (4000, "limit", ""),
    ]


def test_a_tree_is_listed_once_and_whole_or_not_at_all(story, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(contents, "ENTRIES_MAX", 4)
    (story.folder / "ash/blobs").mkdir()
    folder, trees = tmp_path_factory.mktemp("project"), []
    for name in "abc":
        (folder / name).write_text(name)
        trees.append(Blobs(Home(str(story.folder / "ash"))).store(scan_folder(str(folder))))
    root = story.begin("root", files=[trees[1]])
    for key, tree in enumerate([trees[1], trees[2], story.blob("absent"), trees[0]]):
        story.leaf(str(key), root, files=[tree])
    graph = story.graph()
    add_contents(graph, Stores([str(story.folder / "ash/journal.db")], None, []))
    assert [row.count for row in graph.handlings()] == [2, 2, None, None, 1]
    assert [len(rows) for rows in graph.listings().values()] == [2, 1]
