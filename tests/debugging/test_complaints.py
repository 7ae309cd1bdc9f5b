"""What is taken for the cause of a failure, when a program says more than that on stderr."""

import pytest

from byway.graph.complaints import telling_line

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    raise error\n'
# Over 16 KiB of log, so that the cause is neither in the outcome nor in what the records hold.
LOGS = 'yes "INFO all is well" | head -n 2000 >&2; echo "error: no ${0#?}" >&2; exit 1'


@pytest.mark.parametrize(
    ("stderr", "expected"),
    [
        ("no header\nin line 7", "no header"),
        ("Starting\nerror: disk full\nmake: *** [all] Error 1", "error: disk full"),
        ("a.c:1: warning: cannot inline\na.c:2: error: no `;`", "a.c:2: error: no `;`"),
        ("12:00 INFO no error yet\n12:01 ERROR bad INFO block", "12:01 ERROR bad INFO block"),
        ('level=info msg="failed once"\nthe disk is full', "the disk is full"),
        ("Loading\ndebug/info.txt: No such file", "debug/info.txt: No such file"),
        (f"ERROR once\n{TRACEBACK}OSError: a\nThen:\n{TRACEBACK}Gone: b\nc", "Gone: b"),
        (f"{TRACEBACK}Busy: a\nINFO retrying\nfatal: no route", "fatal: no route"),
        ("warning: old flag\nwarning: another", "warning: old flag"),
        ("", ""),
    ],
)
def test_the_telling_line_is_found_among_logs(stderr, expected):
    assert telling_line(stderr.splitlines()) == expected


def test_programs_that_log_alike_are_grouped_by_what_went_wrong(node):
    def causes(*items):
        lines = "\n".join(items).encode()
        node.delegate("--each", "--", "sh", "-c", LOGS, input=lines, check=False)
        groups = node.json("byway", "failures", "last")["groups"]
        return [(group["cause"], group["count"], len(group["earlier"])) for group in groups]

    assert causes("1disk") == [("exit 1: error: no disk", 1, 0)]
    assert causes("1disk", "2disk", "3table") == [
        ("exit 1: error: no disk", 2, 1),
        ("exit 1: error: no table", 1, 0),
    ]
    (link,) = node.json("byway", "why", "last", "3table")["chain"]
    assert link["detail"] == "failed on ash: exit 1: error: no table"
    node.gather("last", "-o", "run.db")
    itself = node.json("byway", "failures", "run.db", "--earlier", "last")["groups"]
    assert [group["earlier"] for group in itself] == [[], []]


def test_a_parent_that_put_up_with_a_child_may_fail_for_a_reason_of_its_own(node):
    probe = "delegate -- sh -c 'echo cannot probe >&2; exit 2'"
    node.delegate("--", "sh", "-c", f"{probe}; echo the disk is full >&2; exit 7", check=False)
    report = node.json("byway", "failures", "last")
    causes = [group["cause"] for group in report["groups"]]
    assert causes == ["exit 2: cannot probe", "exit 7: the disk is full"]
    node.delegate("--", "sh", "-c", f"echo Starting >&2; {probe}", check=False)
    report = node.json("byway", "failures", "last")
    assert (len(report["groups"]), report["consequences"]) == (1, 1)
