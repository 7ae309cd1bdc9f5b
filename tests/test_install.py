"""What users install works away from the checkout, with only the dependencies that it declares."""

import subprocess
import zipfile

import pytest

from lab import installing, require

RENAMED = {"api": "byway", "agent": "byway/agents"}


@pytest.fixture
def source(tmp_path):
    return installing.copy_source(tmp_path / "source")


def assert_demo_runs(host, programs):
    (host.cwd / "notes").mkdir()
    (host.cwd / "notes" / "one.txt").write_text("line\n" * 321)
    # Nothing of Byway's is on this PATH, so the programs must find each other.
    demo = host.run([programs / "byway", "demo", "notes"], env={"PATH": "/usr/bin:/bin"})
    assert [".txt", "1", "321"] in [line.split() for line in demo.stdout.decode().splitlines()]
    assert '"name":"count notes/"' in (host.cwd / "byway-demo.html").read_text()


def test_the_demo_runs_from_a_wheel(isolated, host, source, tmp_path):
    wheel = installing.build_wheel(source, tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert all(name.startswith(("byway/", "byway-")) for name in names)
    modules = {
        f"{RENAMED.get(name, f'byway/{name}')}/{module.relative_to(package.parent)}"
        for package in source.glob("*/__init__.py")
        for name in [package.parent.name]
        for module in package.parent.rglob("*.py")
    }
    units = {f"byway/systemd/{scope}/byway.service" for scope in ("system", "user")}
    assert (modules | units) - set(names) == set()
    assert_demo_runs(host, installing.install(wheel, tmp_path / "venv"))


def test_the_demo_runs_from_a_git_url(isolated, host, source, tmp_path):
    require("git")
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    unconfigured = host.env | {"GIT_CONFIG_NOSYSTEM": "1"}
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=All"]:
        subprocess.run([*git, *command], env=unconfigured, check=True)
    assert_demo_runs(host, installing.install(f"git+{source.as_uri()}", tmp_path / "venv"))
