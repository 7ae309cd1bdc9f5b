"""The SQL views of a gathered file. Columns are only ever added, and they keep their meaning.

They use nothing beyond SQLite's own functions, so any program that opens the file can read them.
Nor may they use recent syntax: one view that an older SQLite cannot parse spoils the whole file.
"""

import sqlite3


def _iso(column: str) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column}, 'unixepoch')"


def _name(column: str) -> str:
    return f"(SELECT name FROM nodes WHERE nodes.id = {column})"


def _output(stream: str) -> str:
    return f"""(SELECT text FROM outputs WHERE task = tasks.id AND stream = '{stream}'
        AND attempt = (SELECT coalesce(max(number), 0) FROM attempts WHERE task = tasks.id))"""


# Content that somebody had taken before was only passed on, or made again.
_IS_ORIGIN = """made.role = 'made' AND product.size > 0 AND (
    SELECT min(position) FROM records WHERE task = made.task
        AND (kind = 'result' AND attempt = made.attempt OR kind = 'settle')
) < (
    SELECT min((SELECT min(position) FROM records WHERE task = (
        SELECT task FROM handlings WHERE tree = same.tree AND role = 'took'
        ORDER BY position LIMIT 1
    ))) FROM entries AS same WHERE same.hash = product.hash
)"""
# Of several, the first: a parent may fetch what its child made.
_MAKER = f"""SELECT made.task FROM entries AS product
    CROSS JOIN handlings AS made ON made.tree = product.tree
    WHERE product.hash = source.hash AND {_IS_ORIGIN} ORDER BY made.position LIMIT 1"""

VIEWS = {
    "paths": """
        WITH RECURSIVE walk (id, path, depth) AS (
            SELECT id, name, 0 FROM tasks WHERE parent IS NULL
            UNION ALL
            SELECT tasks.id, path || '/' || name, depth + 1 FROM tasks JOIN walk ON parent = walk.id
        )
        SELECT id, path, depth FROM walk""",
    "results": f"""
        SELECT id, parent, name, input, state, exit_code, reason, error, node, seconds,
            (SELECT count(*) FROM attempts WHERE task = tasks.id) AS attempts,
            {_iso("submitted")} AS submitted,
            {_output("stdout")} AS stdout,
            {_output("stderr")} AS stderr
        FROM tasks""",
    "events": f"""
        SELECT position, id, {_iso("time")} AS time, {_name("node_id")} AS node, task, attempt,
            kind, direction, {_name("peer_id")} AS peer, body
        FROM records""",
    "edges": """
        SELECT cause.value AS cause, records.id AS effect
        FROM records, json_each(causes) AS cause""",
    "messages": f"""
        WITH arrivals AS (
            SELECT json_extract(causes, '$[0]') AS twin, id, time, min(position) FROM records
            WHERE direction = 'in' AND peer_id IS NOT NULL GROUP BY twin
        )
        SELECT records.id AS sent, arrivals.id AS received, kind, task, attempt,
            {_name("node_id")} AS sender, {_name("peer_id")} AS receiver,
            {_iso("records.time")} AS sent_at, {_iso("arrivals.time")} AS received_at
        FROM records LEFT JOIN arrivals ON twin = records.id
        WHERE direction = 'out' AND peer_id IS NOT NULL""",
    "workloads": """
        SELECT node, count(*) AS attempts, sum(state = 'succeeded') AS succeeded,
            total(max(ended - started, 0)) AS seconds
        FROM attempts GROUP BY node""",
    # CROSS JOIN fixes the order. Starting from what was taken would list a project for each task.
    "handovers": f"""
        SELECT product.hash, product.size, made.task AS maker, made.attempt,
            product.path AS made_as, took.task AS taker, copy.path AS taken_as
        FROM handlings AS made
        CROSS JOIN entries AS product ON product.tree = made.tree
        CROSS JOIN entries AS copy ON copy.hash = product.hash
        CROSS JOIN handlings AS took ON took.tree = copy.tree AND took.role = 'took'
        WHERE {_IS_ORIGIN}""",
    # The walk is a subquery of each file, so that asking about one file walks from that one only.
    "lineage": f"""
        SELECT file.task, file.attempt, file.path, file.hash, source.task AS taker,
            source.path AS source_path, source.hash AS source_hash, ({_MAKER}) AS maker
        FROM files AS file
        CROSS JOIN json_each((
            WITH RECURSIVE walk (task) AS (
                SELECT file.task
                UNION
                SELECT ({_MAKER}) FROM walk
                CROSS JOIN files AS source ON source.task = walk.task AND source.role = 'took'
            )
            SELECT json_group_array(task) FROM walk
        )) AS upstream
        CROSS JOIN files AS source ON source.task = upstream.value AND source.role = 'took'
        WHERE file.role = 'made'""",
}


def add_views(connection: sqlite3.Connection, *, temporary: bool = False) -> None:
    """Those that it lacks. A file that cannot be written can still have temporary ones."""
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for name, sql in VIEWS.items():
        if name not in present:
            connection.execute(f"CREATE {'TEMP ' * temporary}VIEW {name} AS {sql}")
