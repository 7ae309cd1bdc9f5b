"""`--setup`: once for each node and tree, and a copy of its result for each task."""

import sys

from daily.projects import sh

from lab import wait_until


def test_setup_runs_once_for_each_node_and_tree(project, gate):
    project.write({"data": "1"})
    setup = f'echo "$BYWAY_NODE" >> {gate}; echo noise; sleep 0.5; cp data made'
    options = ["--send", ".", "--setup", setup]
    done = project.delegate(*options, "--each", *sh("cat made; rm made"), input=b"a\nb\nc\nd\n")
    assert (done.stdout, done.stderr) == (b"1111", b"noise\n")
    assert project.run("delegate", "--all", *options, "--", "cat", "made").stdout == b"11"
    project.write({"data": "2"})
    assert project.delegate(*options, "--", "cat", "made").stdout == b"2"
    assert gate.read_text().split() == ["birch", "ash", "birch"]


def test_a_failed_setup_fails_the_task_and_is_not_kept(project, gate):
    options = ["--setup", f"ls; touch half; test -e {gate} || exit 7", "--", "echo", "ran"]
    done = project.delegate(*options, check=False)
    assert (done.returncode, done.stdout) == (126, b"")
    assert b"--setup exited with 7" in done.stderr
    gate.touch()
    done = project.delegate(*options)
    assert (done.stdout, done.stderr) == (b"ran\n", b"")


def test_a_setup_that_was_cut_off_starts_afresh(project, gate):
    options = ["--setup", f"echo x >> log; test -e {gate} || {{ touch {gate}; sleep 600; }}"]
    client = project.spawn(*options, "--", "true")
    wait_until(gate.exists)
    project.run("byway", "cancel", "last")
    assert client.wait() == 125
    assert project.delegate(*options, "--", "cat", "log").stdout == b"x\n"


def test_setup_counts_against_the_timeout(project):
    done = project.delegate("--setup", "sleep 600", "--timeout", "0.3s", "--", "true", check=False)
    assert done.returncode == 124


def test_children_do_not_inherit_setup(project):
    project.write({"data": ""})
    done = project.delegate("--send", ".", "--setup", "touch made", *sh("ls; delegate -- ls"))
    assert done.stdout == b"data\nmade\ndata\n"


def test_a_command_starts_after_setup_as_it_would_without(project):
    project.write({"plain.sh": "echo no first line"})
    assert project.delegate("--setup", ":", "--", "./plain.sh").stdout == b"no first line\n"
    assert project.delegate("--setup", ":", "--", "absent", check=False).returncode == 127


def test_setup_makes_a_virtual_environment_in_place_of_the_local_one(project):
    project.write({".gitignore": ".venv\n", "tool.py": "print('tool')"})
    project.write({".venv/bin/python": "#!/bin/sh\necho local"})
    (project / ".venv/bin/python").chmod(0o755)
    setup = f"""{sys.executable} -m venv --without-pip .venv
        mv tool.py .venv/lib/*/site-packages
        printf '#!%s\\nimport tool' "$PWD/.venv/bin/python" > .venv/bin/tool
        chmod +x .venv/bin/tool"""
    for command in [".venv/bin/python", "-m", "tool"], [".venv/bin/tool"]:
        assert project.delegate("--send", ".", "--setup", setup, "--", *command).stdout == b"tool\n"


def test_a_command_that_setup_does_not_make_is_still_sent(project):
    project.write({".gitignore": "build/\n", "data": "", "job.sh": "echo job"})
    project.write({"build/tool.sh": "echo tool"})
    project.git("init")
    options = ["--send", "data", "--setup", ":"]
    assert project.delegate(*options, "--", "./job.sh").stdout == b"job\n"
    done = project.delegate(*options, "--", "build/tool.sh", check=False)
    assert (done.returncode, b"build/tool.sh" in done.stderr) == (127, True)
    assert project.delegate(*options, "--send", "build", "--", "build/tool.sh").stdout == b"tool\n"
