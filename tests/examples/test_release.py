"""examples/release, with and without its policy."""

from lab import wait_until


def test_a_policy_adds_a_validator_and_a_gate_to_an_unchanged_script(node, example):
    release = example("release", node)
    assert release.run(0).stdout == b"published: It starts faster.\n"
    release.run(1)
    wait_until(lambda: node.json("byway", "approvals"))
    shown = release.run(2).stdout.decode()
    assert "\npublished: Version 2.0 starts faster.\n" in shown
    assert "gate (Publishing needs a person.) approved by" in shown
