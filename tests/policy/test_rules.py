"""Reading policy files, and which rules apply to what."""

import codecs

import pytest

from byway.files.policy import read_policy
from byway.protocol.errors import BywayError
from byway.protocol.policy import decide

POLICY = """\
# Rules for the release machines.
[[rule]]
command = "git *"
then = "allow"

[[rule]]
secret = "GIT_*"
then = "ask"
why = "Pushing needs a person, même le vendredi."
review_after = 2027-06-01

[[rule]]
user = ["*", "!root", "!ci"]
from = "laptop-*"
then = "deny"

[[rule]]
name = "scan-*"
check = ["./validate.sh", "--strict"]
timeout = "1m"

[[rule]]
tool = "edit"
then = "deny"

[[expect]]
name = "scan-*"
count = { min = 4 }
"""
CASES = [
    ({}, []),
    ({"command": ["git push"], "secret": ["OTHER", "GIT_TOKEN"]}, ["ask", "allow"]),
    ({"command": ["git push"], "user": ["ada"], "from": ["ash", "laptop-1"]}, ["deny", "allow"]),
    ({"user": ["ci"], "from": ["laptop-1"], "name": ["scan-a\nb"]}, ["check"]),
    ({"tool": ["edit"]}, ["deny"]),
    ({"tool": ["shell"], "command": ["git log"], "user": ["a"], "from": ["laptop-1"]}, ["allow"]),
]
SAVED = {
    "plain": POLICY.encode(),
    "crlf": POLICY.replace("\n", "\r\n").encode(),
    "cr": POLICY.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + POLICY.encode(),
    "utf-16": POLICY.encode("utf-16"),
    "tabs and trailing spaces": POLICY.replace(" = ", "\t=\t").replace("\n", "  \n").encode(),
    "capitals and padding": POLICY.replace('"ask"', '"Ask "').replace("GIT_*", " GIT_* ").encode(),
    "quoted date": POLICY.replace("2027-06-01", '"2027-06-01"').rstrip().encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_the_strictest_comes_first_however_the_file_was_saved(tmp_path, content):
    (path := tmp_path / "policy.toml").write_bytes(content)
    policy = read_policy(str(path))
    for facts, expected in CASES:
        assert [rule.then for rule in decide([policy], facts)] == expected
    gate = policy.rules[1]
    assert (gate.source, gate.review_after, gate.id) == (
        "policy.toml:6",
        "2027-06-01",
        "f64015da183b",
    )
    assert (policy.rules[3].timeout, policy.expects[0].min) == (60, 4)


@pytest.mark.parametrize(
    ("before", "after", "complaint"),
    [
        ("secret =", "secrets =", "line 7: unknown key 'secrets'; did you mean 'secret'"),
        ('"ask"', '"aks"', "line 8: then cannot be 'aks'; did you mean 'ask'"),
        ('"ask"', "“ask”", "not valid TOML: .*line 8"),
        ('then = "ask"\n', "", "line 6: a rule needs either then or check"),
        ("[[expect]]", "[[expects]]", "line 26: unknown key 'expects'; did you mean 'expect'"),
        ("[[expect]]", "[expect]", "line 26: write .*two brackets"),
        ("# Rules", 'then = "deny" #', "line 1: unknown key 'then'; put it below"),
        ('"git *"', '"git\N{NO-BREAK SPACE}*"', "line 3: command is empty or holds a no-break"),
        ('command = "git *"', 'kind = "agnet"', "line 3: there is no kind 'agnet'"),
        ('["./validate.sh", "--strict"]', '"./v.sh -s"', "line 19: check takes a list"),
        ('command = "git *"', 'kind = "agent function"', "line 3: there is no kind"),
        ('"GIT_*"', '"$GIT_TOKEN"', "line 7: no secret can be called"),
        ('"laptop-*"', '"ash, birch"', "line 14: from holds a comma"),
        ("./validate.sh", "bin/validate.sh", "line 19: the checker 'bin/validate.sh' would not be"),
        ("./validate.sh", "~/validate.sh", "line 19: the checker '~/validate.sh' would not be"),
        ("./validate.sh", "", "line 19: the checker '' would not be found"),
        ("--strict", "./../rules", "line 19: ./../rules is not in the policy's folder"),
        ("min = 4", "min = 4, max = 2", "line 28: no count can be right"),
        ("2027-06-01", '"2027-06-011"', "line 10: review_after takes a date"),
        ("2027-06-01", '"1/6/27"', "line 10: review_after takes a date"),
        ("min = 4", "least = 4", "line 28: count takes a number, or min and max"),
        ("# Rules", "#" * 70_000, "over the limit of 65536 bytes"),
    ],
    ids=range(22),
)
def test_a_mistake_is_an_error_that_names_its_line(tmp_path, before, after, complaint):
    (path := tmp_path / "policy.toml").write_text(POLICY.replace(before, after, 1))
    with pytest.raises(BywayError, match=complaint):
        read_policy(str(path))
