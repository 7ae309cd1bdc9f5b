"""A disk that has spoilt or lost a blob never gives a task wrong files, nor stays in the way."""

import hashlib

import pytest


def damage(host, content):
    blob = host.home / "blobs" / hashlib.sha256(content).hexdigest()
    blob.chmod(0o600)
    blob.write_bytes(content[::-1])
    return blob


@pytest.mark.parametrize("setup", [[], ["--setup", "true"]], ids=["plain", "setup"])
def test_a_damaged_blob_on_the_executor_is_fetched_again(project, setup):
    content = project.path.name.encode()
    project.write({"data": content})
    project.delegate("--send", ".", "--", "true")
    damage(project.birch, content)
    assert project.delegate("--send", ".", *setup, "--", "cat", "data").stdout == content


def test_a_missing_blob_on_the_executor_is_fetched_again(project):
    project.write({"data": "soon missing"})
    project.delegate("--send", ".", "--", "true")
    damage(project.birch, b"soon missing").unlink()
    assert project.delegate("--send", ".", "--", "cat", "data").stdout == b"soon missing"


@pytest.mark.parametrize("executor", ["ash", "birch"])
@pytest.mark.parametrize("copies", [1, 40_000], ids=["small", "large"])
def test_a_damaged_blob_on_the_owner_is_refused_and_can_be_sent_again(project, executor, copies):
    content = f"on the owner, for {executor}".encode() * copies
    project.write({"data": content})
    project.run("delegate", "--on", "ash", "--send", ".", "--", "true")
    damage(project.ash, content)
    command = ["delegate", "--on", executor, "--send", ".", "--", "cat", "data"]
    done = project.run(*command, check=False)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"does not match its hash" in done.stderr
    assert project.run(*command).stdout == content
